// Orthonormal rows that span beta less its mean row, which choices do not depend on.
matrix build_contrast_basis(int K) {
  matrix[K - 1, K] basis;
  for (k in 1 : K - 1) {
    basis[k] = sum_to_zero_constrain(one_hot_vector(K - 1, k))';
  }
  return basis;
}
// Reflect the basis so that its last row points along the utilities.
matrix rotate_basis(matrix basis, vector utility) {
  vector[rows(basis)] normal = -basis * utility / norm2(basis * utility);
  normal[rows(basis)] += 1;
  return basis - normal * (normal' * basis / normal[rows(basis)]);
}
// Each alternative's beliefs, up to a factor: the exponentials of its row of logits.
matrix compute_belief_weights(matrix logits) {
  if (max(logits) < 700) {
    return exp(logits);
  }
  matrix[rows(logits), cols(logits)] weight;
  for (r in 1 : rows(logits)) {
    weight[r] = exp(logits[r] - max(logits[r]));
  }
  return weight;
}
// K x D beta, from its D x K centred part and a mean row drawn from the prior.
matrix beta_with_mean_row_rng(matrix centred_beta, real beta_sd) {
  matrix[cols(centred_beta), rows(centred_beta)] beta = centred_beta';
  for (d in 1 : cols(beta)) {
    beta[ : , d] += normal_rng(0, beta_sd / sqrt(rows(beta)));
  }
  return beta;
}
