// A choice probability p becomes (1 - lapse) * p + lapse / menu size.
link += 1;
if (width[link]) {
  vector[row_count] logit_lapse = linked[ : , first[link]];
  log_p = log_sum_exp(log1m_inv_logit(logit_lapse)[slot_row] + log_p,
                      log_inv_logit(logit_lapse)[slot_row] - log(menu_size));
}
