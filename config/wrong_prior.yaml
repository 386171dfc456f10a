# What a wrong concentration costs: every true one against every fitted one.
model: m_03
design: {M: 25, K: 3, D: 5, R: 15}
replicates: 1000
seed: 2026
sweep:
  truth.delta_concentration: [1, 2, 5, 10]
  priors.delta_concentration: [1, 2, 5, 10]
pipeline: {scores: false}
