// The utilities of K consequences, from 0 to 1, given their K - 1 increments.
vector to_utilities(vector delta) {
  return append_row(0, cumulative_sum(delta));
}
// Utilities that may pass each other: the first is 0, the last is 1, and the rest are real.
vector to_unordered_utilities(vector inner) {
  return append_row(append_row(0, (1 + sinh(inner)) / 2), 1);
}
// The log Jacobian from inner to the increments of the sorted utilities, rescaled to sum to 1.
real compute_unordered_log_determinant(vector inner) {
  vector[rows(inner) + 2] utility = to_unordered_utilities(inner);
  return sum(log(cosh(inner))) - (rows(inner) + 1) * log(max(utility) - min(utility));
}
// Delta's link: its K - 2 isometric log ratios, in an orthonormal basis of contrasts.
row_vector to_log_ratios(vector delta, data matrix basis) {
  return (basis * log(delta))';
}
vector to_increments(row_vector log_ratios, data matrix basis) {
  return softmax((log_ratios * basis)');
}
