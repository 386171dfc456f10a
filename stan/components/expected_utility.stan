// Each alternative's expected utility, under probabilities proportional to its row of weights.
vector compute_expected_utilities(matrix weight, vector utility) {
  return (weight * utility) ./ (weight * ones_vector(cols(weight)));
}

// Each lottery's rank-dependent value. gain and loss are the sizes of its outcomes' utilities, and
// the weights are those of a better and of a worse outcome than each boundary.
vector compute_ranked_values(matrix gain, matrix loss, matrix gain_weight, matrix loss_weight) {
  vector[rows(gain)] zeros = zeros_vector(rows(gain)), ones = ones_vector(rows(gain));
  return rows_dot_product(gain, append_col(ones, gain_weight) - append_col(gain_weight, zeros))
         - rows_dot_product(loss, append_col(loss_weight, ones) - append_col(zeros, loss_weight));
}
