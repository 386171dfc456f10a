// The weighting function of Prelec (1998), for p strictly between 0 and 1.
real compute_prelec_weight(real p, real exponent) {
  return exp(-(-log(p)) ^ exponent);
}
