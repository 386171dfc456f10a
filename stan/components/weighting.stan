// The cumulative probabilities of gains, then of losses, are weighted. 0 and 1 stay as they are.
for (is_loss in 0 : 1) {
  link += 1;
  if (width[link]) {
    real exponent = exp(linked[g, first[link]]);
    matrix[n, K - 1] weight = is_loss ? loss_weight : gain_weight;
    for (k in 1 : K - 1) {
      for (s in 1 : n) {
        real p = weight[s, k];
        if (p > 0 && p < 1) {
          weight[s, k] = weighting_form == 1 ? compute_prelec_weight(p, exponent)
                                             : compute_tk_weight(p, exponent);
        }
      }
    }
    if (is_loss) {
      loss_weight = weight;
    } else {
      gain_weight = weight;
    }
  }
}
