# The routes to learning utilities, alone and combined, at 100 choices in all.
# gamma0 and sigma together give each cell's log alpha the single-level models' mean and SD.
model: m_1
design: {M: 100, K: 3, D: 5, R: 15}
priors:
  alpha: lognormal(1.5, 1.5)  # 90% of it lies between 0.4 and 53
replicates: 200
seed: 2026
conditions:
  none_noisy: {truth: {alpha: 2}}
  none_sharp: {truth: {alpha: 10}}
  prior_noisy: {priors: {delta_concentration: 5}, truth: {alpha: 2, delta_concentration: 1}}
  prior_sharp: {priors: {delta_concentration: 5}, truth: {alpha: 10, delta_concentration: 1}}
  true_prior_noisy: {priors: {delta_concentration: 5}, truth: {alpha: 2}}
  true_prior_sharp: {priors: {delta_concentration: 5}, truth: {alpha: 10}}
  risky_noisy:
    design: &risky {M: 50, N: 50, S: 15, lotteries: sure_vs_gamble}
    truth: {alpha: 2}
  risky_sharp: {design: *risky, truth: {alpha: 10}}
  pooling_noisy: &pooling
    model: h_m01
    design: {M: 25, cells: 4}
    priors: &pooled_priors {alpha: null, gamma0: "normal(1.5, 1.47)"}
    truth: &noisy {gamma0: 0.693147, sigma: 0}
  pooling_sharp:
    <<: *pooling
    truth: &sharp {gamma0: 2.302585, sigma: 0}
  risky_pooling_noisy: &risky_pooling
    <<: *pooling
    design: {<<: *risky, M: [13, 13, 12, 12], N: [12, 12, 13, 13], cells: 4}
  risky_pooling_sharp:
    <<: *risky_pooling
    truth: *sharp
  all_noisy: &all
    <<: *risky_pooling
    priors: {<<: *pooled_priors, delta_concentration: 5}
    truth: {<<: *noisy, delta_concentration: 1}
  all_sharp:
    <<: *all
    truth: {<<: *sharp, delta_concentration: 1}
