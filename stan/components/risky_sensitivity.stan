// Each row's log alpha, then its log omega. linked is log omega, or log kappa = log(omega / alpha).
vector append_log_omega(vector log_alpha, vector linked, int is_kappa) {
  return append_row(log_alpha, is_kappa ? log_alpha + linked : linked);
}
