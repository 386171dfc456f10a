# Posterior draws for the first replicate of the concentration sweep.
model: m_03
design: {M: 25, K: 3, D: 5, R: 15}
replicates: 1
seed: 2026
sweep:
  priors.delta_concentration: [1, 5, 10]
pipeline:
  task: posterior_draws
  keep: ["beta[1,1]", "delta[1]"]
