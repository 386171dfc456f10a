# Posterior draws for the first three replicates of the reference study in learning.yaml.
model: m_0
design: {M: 100, K: 3, D: 5, R: 15}
priors:
  alpha: lognormal(1.5, 1.5)  # 90% of it lies between 0.4 and 53
truth: {alpha: 10}
replicates: 3
seed: 2026
pipeline:
  task: posterior_draws
  keep: [beta_contrast, "delta[1]"]
