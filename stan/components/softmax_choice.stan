// Each menu's log sum of exp(value). offered is menus x options, or empty if that is too large.
vector compute_log_totals(vector value, data array[] int option, data array[] int start,
                          data matrix offered, data vector ones) {
  int menu_count = size(start) - 1;
  if (max(value) > 700) {                  // one exponential per option would overflow
    vector[menu_count] log_total;
    for (m in 1 : menu_count) {
      log_total[m] = log_sum_exp(value[option[start[m] : start[m + 1] - 1]]);
    }
    return log_total;
  }
  if (rows(offered)) {
    return log(offered * exp(value));
  }
  return log(csr_matrix_times_vector(menu_count, rows(value), ones, option, start, exp(value)));
}
