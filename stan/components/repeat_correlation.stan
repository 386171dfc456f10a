// After n showings, of which c chose it, p becomes ((1 - rho) p + rho c) / (1 - rho + rho n).
// With the odds o = rho / (1 - rho), that is (p + o c) / (1 + o n).
link += 1;
if (width[link]) {
  vector[slot_count] log_odds = linked[slot_row, first[link]];
  log_p = log_sum_exp(log_p, log_odds + log(previous_count)) - log1p_exp(log_odds + log(showing));
}
