// Sensitivity to subjective expected utility. Every model is this program with other data.
//
// A link is a parameter on its unconstrained scale, where a regression adds to each of its entries.
// A row of the regressions is a cell, or a cell at given values of the trial-level predictors.
// An option is one alternative, in one row, under one sensitivity; a slot is an option on a menu.
functions {
  #include components/regression.stan
  #include components/ordinal_utility.stan
  #include components/softmax_beliefs.stan
  #include components/prelec_weighting.stan
  #include components/tk_weighting.stan
  #include components/expected_utility.stan
  #include components/sensitivity.stan
  #include components/risky_sensitivity.stan
  #include components/softmax_choice.stan
}
data {
  int<lower=2> K;                          // consequences, worst to best
  int<lower=0> D;                          // features
  int<lower=1> J;                          // cells; a single-level model has one

  // Utilities and beliefs
  real<lower=0> delta_concentration;
  int<lower=0, upper=1> is_delta_fixed;
  vector<lower=0>[is_delta_fixed * (K - 1)] fixed_delta;
  real<lower=0> beta_sd;
  int<lower=0, upper=1> cell_beta;         // each cell has an independent beta
  int<lower=0, upper=1> rotated;           // rotate beta's basis with the utilities; same posterior
  int<lower=0, upper=rotated> unordered;   // let consequences pass each other too; same posterior

  // Links: log alpha, log omega, log kappa, beta, delta, and the value and choice terms' parameters
  int<lower=5> link_count;
  int<lower=0, upper=link_count - 5> value_link_count;
  array[link_count] int<lower=0> width;    // entries; for beta and delta, 0 without a regression
  int<lower=sum(width), upper=sum(width)> E;
  array[2] row_vector[E] intercept_prior;  // normal: location, scale; a fixed value is its location
  int<lower=0, upper=E> free_intercept_count;
  array[free_intercept_count] int<lower=1, upper=E> free_intercept_index;
  array[link_count] int<lower=0, upper=1> is_bounded;        // a cell's value stays within bounds
  array[2] real<lower=0> bounds;

  // Coefficients
  int<lower=J> row_count;                  // the first J rows are the cells
  array[row_count] int<lower=1, upper=J> row_cell;
  int<lower=0> P;                          // terms, of all links
  matrix[row_count, P] X;
  matrix[P, E] coefficient_location;       // the prior mean; 0 where term and entry differ in link
  matrix[P, P] coefficient_factor;         // the Cholesky factor of an entry's prior covariance
  int<lower=0> coefficient_count;
  array[coefficient_count] int<lower=1, upper=P * E> coefficient_index;    // the free ones

  // Random effects. Each is on one entry, with one of the SDs.
  int<lower=0> sd_count;
  array[2] vector<lower=0>[sd_count] sd_prior;    // half-normal: a fixed value or 0, and the scale
  int<lower=0, upper=sd_count> free_sd_count;
  array[free_sd_count] int<lower=1, upper=sd_count> free_sd_index;
  int<lower=1, upper=J> subject_count;     // unless subjects are paired, each cell is one
  array[row_count] int<lower=1, upper=subject_count> row_subject;
  matrix[subject_count, P] subject_X;      // the mean of X over a subject's cells
  int<lower=0, upper=E> subject_width;     // effects per subject
  array[subject_width] int<lower=1, upper=E> subject_entry;
  array[subject_width] int<lower=1, upper=sd_count> subject_sd;
  array[subject_width] int<lower=0, upper=1> centred;    // same posterior
  int<lower=0, upper=E> interaction_width; // effects per subject and condition
  array[interaction_width] int<lower=1, upper=E> interaction_entry;
  array[interaction_width] int<lower=1, upper=sd_count> interaction_sd;

  // Alternatives, grouped by the row that has their utilities and beliefs
  int<lower=1, upper=row_count> group_count;
  int<lower=0> R;                          // uncertain alternatives
  matrix[R, D] w;                          // their features
  array[group_count + 1] int<lower=1, upper=R + 1> w_start;
  int<lower=0> S;                          // lotteries
  matrix<lower=0>[S, K] x;                 // their probabilities
  array[group_count + 1] int<lower=1, upper=S + 1> x_start;

  // Value terms. With any, each group's last lottery has every consequence as an outcome.
  int<lower=0, upper=1> has_value_terms;
  matrix[has_value_terms * S, K] amount;   // of each outcome, ascending
  vector<lower=0, upper=1>[has_value_terms * S] ambiguity;
  int<lower=0, upper=2> weighting_form;    // none, Prelec, or Tversky-Kahneman

  // Menus
  int<lower=1> option_count;
  array[option_count] int<lower=1, upper=R + S> option_alternative;
  array[option_count] int<lower=1, upper=2 * row_count> option_sensitivity;   // alpha, then omega
  int<lower=1> menu_count;                 // distinct menus
  int<lower=2> slot_count;
  array[slot_count] int<lower=1, upper=option_count> option;
  array[menu_count + 1] int<lower=1, upper=slot_count + 1> start;    // each menu's first slot
  vector<lower=1>[menu_count] repeats;     // problems with each menu

  // Choices: of each option, which suffices for a plain softmax, or of each slot
  int<lower=0, upper=1> has_terms;         // the model has a value or choice term
  vector<lower=0>[has_terms ? slot_count : option_count] count;
  array[has_terms * slot_count] int<lower=1, upper=row_count> slot_row;
  int<lower=0> position_count;             // positions but the first
  matrix<lower=0, upper=1>[slot_count, position_count] slot_position;    // 1 where it is shown
  vector<lower=0>[has_terms * slot_count] showing;           // earlier showings of the slot's menu
  vector<lower=0>[has_terms * slot_count] previous_count;    // those that chose its alternative
}
transformed data {
  int ALPHA = 1, OMEGA = 2, KAPPA = 3, BETA = 4, DELTA = 5;
  array[link_count] int last = cumulative_sum(width);        // each link's entries
  array[link_count] int first;
  for (link in 1 : link_count) {
    first[link] = last[link] - width[link] + 1;
  }
  int risky = width[KAPPA] ? KAPPA : OMEGA;                  // the link of all-risky menus
  int B = cell_beta ? J : 1;
  matrix[K - 1, K] basis = build_contrast_basis(K);
  matrix[K - 2, K - 1] delta_basis = build_contrast_basis(K - 1);
  // On a small pool, a matrix product sums over menus faster.
  int is_dense = !has_terms && 1.0 * menu_count * option_count <= 20 * slot_count;
  matrix[is_dense * menu_count, option_count] offered;
  offered = rep_matrix(0, rows(offered), option_count);
  array[slot_count] int menu;              // each slot's menu, and its size
  vector[slot_count] menu_size;
  for (m in 1 : menu_count) {
    for (i in start[m] : start[m + 1] - 1) {
      menu[i] = m;
      menu_size[i] = start[m + 1] - start[m];
      if (is_dense) {
        offered[m, option[i]] += 1;
      }
    }
  }
  // At each boundary between outcomes: the probabilities of a better and of a worse one
  matrix[rows(amount), K - 1] better, worse, hidden;
  for (s in 1 : rows(amount)) {
    for (k in 1 : K - 1) {
      real upper_sum = sum(x[s, k + 1 : K]), lower_sum = sum(x[s, 1 : k]);
      better[s, k] = upper_sum / (upper_sum + lower_sum);
      worse[s, k] = lower_sum / (upper_sum + lower_sum);
      hidden[s, k] = ambiguity[s] * (upper_sum > 0 && lower_sum > 0);
    }
  }
  array[slot_count] int slots = linspaced_int_array(slot_count, 1, slot_count);
  vector[slot_count] ones = ones_vector(slot_count);
}
parameters {
  simplex[unordered || is_delta_fixed ? 1 : K - 1] increments;    // delta, if neither
  vector[unordered * (K - 2)] inner;                 // utilities of beta's inner rows, if unordered
  array[B] matrix[D, K - 1] beta_free;               // beta less its mean row, in beta_basis
  row_vector[free_intercept_count] free_intercept;   // the other links, such as log alpha
  vector[coefficient_count] coefficient_score;       // z-scores
  vector<lower=0>[free_sd_count] free_sd;
  array[subject_width] vector[subject_count] subject_effect;
  array[interaction_width] vector[J] interaction_score;           // z-scores
}
transformed parameters {
  vector[K - 1] delta;                     // utility increments
  matrix[K - 1, K] beta_basis = basis;
  if (unordered) {
    // Where two utilities meet, their rows of beta can swap. Sorting joins those two modes.
    vector[K] utility = to_unordered_utilities(inner);
    array[K] int order = sort_indices_asc(utility);
    delta = (utility[order[2 : K]] - utility[order[1 : K - 1]]) / (max(utility) - min(utility));
    beta_basis = rotate_basis(basis, utility)[ : , order];
  } else {
    delta = is_delta_fixed ? fixed_delta : increments;
    if (rotated) {
      beta_basis = rotate_basis(basis, to_utilities(delta));
    }
  }

  row_vector[E] intercept = intercept_prior[1];
  intercept[free_intercept_index] = free_intercept;
  if (width[BETA]) {
    intercept[first[BETA] : last[BETA]] = to_row_vector(beta_free[1]);
  }
  if (width[DELTA]) {
    intercept[first[DELTA] : last[DELTA]] = to_log_ratios(delta, delta_basis);
  }
  matrix[P, E] coefficient;
  if (P) {
    coefficient = to_coefficients(coefficient_score, coefficient_index, coefficient_location,
                                  coefficient_factor);
  }
  vector[sd_count] effect_sd = sd_prior[1];
  effect_sd[free_sd_index] = free_sd;

  matrix[J, E] cell_linked;                // each cell's parameters, on the link scale
  real log_lik;
  {
    matrix[row_count, E] linked = compute_linear_predictor(intercept, X, coefficient);
    if (subject_width) {
      matrix[subject_count, E] mu = compute_linear_predictor(intercept, subject_X, coefficient);
      for (i in 1 : subject_width) {
        int e = subject_entry[i];
        linked[ : , e] += to_subject_effects(subject_effect[i], mu[ : , e],
                                             effect_sd[subject_sd[i]], centred[i])[row_subject];
      }
    }
    for (i in 1 : interaction_width) {
      int e = interaction_entry[i];
      linked[ : , e] += (effect_sd[interaction_sd[i]] * interaction_score[i])[row_cell];
    }
    cell_linked = linked[1 : J];
    for (link in 1 : link_count) {
      if (is_bounded[link]) {
        vector[J] unbounded = cell_linked[ : , first[link]];
        vector[J] bounded = bend_into_bounds(unbounded, intercept[first[link]], bounds);
        linked[ : , first[link]] += (bounded - unbounded)[row_cell];
      }
    }

    vector[R + S] eta;                     // expected utilities
    for (g in 1 : group_count) {
      vector[K] utility = to_utilities(
        width[DELTA] ? to_increments(linked[g, first[DELTA] : last[DELTA]], delta_basis) : delta);
      int from = x_start[g], to = x_start[g + 1] - 1;
      if (has_value_terms) {
        int link = DELTA, n = to - from + 1;         // the value terms, in the registry's order
        matrix[n, K] gain = rep_matrix(utility', n), loss = rep_matrix(0, n, K);
        matrix[n, K - 1] gain_weight = better[from : to], loss_weight = worse[from : to];
        #include components/power_utility.stan
        #include components/loss_aversion.stan
        #include components/ambiguity_aversion.stan
        #include components/weighting.stan
        if (link != DELTA + value_link_count) {
          fatal_error(value_link_count, " value links are registered, not ", link - DELTA);
        }
        utility = (gain[n] - loss[n])';
        real worst = utility[1], span = utility[K] - worst;
        utility = (utility - worst) / span;
        eta[R + from : R + to] = (compute_ranked_values(gain, loss, gain_weight, loss_weight)
                                  - worst) / span;
      } else if (from <= to) {
        eta[R + from : R + to] = x[from : to] * utility;
      }
      from = w_start[g];
      to = w_start[g + 1] - 1;
      if (from <= to) {
        matrix[D, K - 1] coordinates = width[BETA]
          ? to_matrix(linked[g, first[BETA] : last[BETA]], D, K - 1)
          : beta_free[cell_beta ? row_cell[g] : 1];
        // A product with data is faster, so use the fixed basis where that is the same.
        matrix[D, K] centred_beta = rotated ? coordinates * beta_basis : coordinates * basis;
        eta[from : to] = compute_expected_utilities(
          compute_belief_weights(w[from : to] * centred_beta), utility);
      }
    }
    vector[row_count] log_alpha = linked[ : , first[ALPHA]];
    vector[option_count] value = compute_values(
      width[risky] ? append_log_omega(log_alpha, linked[ : , first[risky]], width[KAPPA])
                   : log_alpha,
      eta, option_sensitivity, option_alternative);

    if (has_terms) {
      int link = DELTA + value_link_count;           // the choice terms, in the registry's order
      vector[slot_count] logits = value[option];
      #include components/position_bias.stan
      vector[menu_count] log_total = compute_log_totals(logits, slots, start, offered, ones);
      vector[slot_count] log_p = logits - log_total[menu];
      #include components/lapse.stan
      #include components/repeat_correlation.stan
      if (link != link_count) {
        fatal_error(link_count, " links are registered, but the program includes ", link);
      }
      log_lik = dot_product(count, log_p);
    } else {
      log_lik = dot_product(count, value)
                - dot_product(repeats, compute_log_totals(value, option, start, offered, ones));
    }
  }
}
model {
  delta ~ dirichlet(rep_vector(delta_concentration, K - 1));
  if (unordered) {
    target += compute_unordered_log_determinant(inner);
  }
  for (b in 1 : B) {
    to_vector(beta_free[b]) ~ normal(0, beta_sd);
  }
  free_intercept ~ normal(intercept_prior[1, free_intercept_index],
                          intercept_prior[2, free_intercept_index]);
  coefficient_score ~ std_normal();
  if (subject_width) {
    free_sd ~ normal(0, sd_prior[2, free_sd_index]);
    matrix[subject_count, E] mu = compute_linear_predictor(intercept, subject_X, coefficient);
    for (i in 1 : subject_width) {
      subject_effect[i] ~ random_effect(mu[ : , subject_entry[i]], effect_sd[subject_sd[i]],
                                        centred[i]);
    }
  }
  for (i in 1 : interaction_width) {
    interaction_score[i] ~ std_normal();
  }
  target += log_lik;
}
generated quantities {
  array[B] matrix[K, D] beta;
  for (b in 1 : B) {
    beta[b] = beta_with_mean_row_rng(beta_free[b] * beta_basis, beta_sd);
  }
}
