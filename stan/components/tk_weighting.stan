// The weighting function of Tversky and Kahneman (1992), for p strictly between 0 and 1.
real compute_tk_weight(real p, real exponent) {
  return p ^ exponent / (p ^ exponent + (1 - p) ^ exponent) ^ inv(exponent);
}
