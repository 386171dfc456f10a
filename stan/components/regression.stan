// Terms x entries, from the z-scores at index. The other coefficients equal their location.
matrix to_coefficients(vector score, data array[] int index, data matrix location,
                       data matrix cholesky_factor) {
  vector[size(location)] scores = zeros_vector(size(location));
  scores[index] = score;
  return location + cholesky_factor * to_matrix(scores, rows(location), cols(location));
}
// Rows x entries on the link scale, before any random effect.
matrix compute_linear_predictor(row_vector intercept, data matrix X, matrix coefficient) {
  if (cols(X) == 0) {
    return rep_matrix(intercept, rows(X));
  }
  return rep_matrix(intercept, rows(X)) + X * coefficient;
}
// The subjects' effects on one entry. If centred, effect includes location; else it is a z-score.
vector to_subject_effects(vector effect, vector location, real scale, int centred) {
  return centred ? effect - location : scale * effect;
}
real random_effect_lpdf(vector effect, vector location, real scale, int centred) {
  return centred ? normal_lupdf(effect | location, scale) : std_normal_lupdf(effect);
}

// Logarithms, unchanged between the bounds and approaching them smoothly beyond. The bounds widen
// so as to allow a factor of the upper one around the population's value.
vector bend_into_bounds(vector log_value, real log_population, data array[] real bounds) {
  real sharpness = 8;
  real low = fmin(log(bounds[1]), log_population - log(bounds[2]));
  real high = log(bounds[2]) + fmax(log_population, 0);
  return low + (log1p_exp(sharpness * (log_value - low))
                - log1p_exp(sharpness * (log_value - high))) / sharpness;
}
