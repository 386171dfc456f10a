// Each option's value: the sensitivity that applies to it, times its expected utility.
vector compute_values(vector log_sensitivity, vector eta, data array[] int option_sensitivity,
                      data array[] int option_alternative) {
  return exp(log_sensitivity)[option_sensitivity] .* eta[option_alternative];
}
