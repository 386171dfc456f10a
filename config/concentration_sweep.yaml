# A tighter prior on delta, with truths drawn from that same prior.
model: m_03
design: {M: 25, K: 3, D: 5, R: 15}
replicates: 1000
seed: 2026
sweep:
  priors.delta_concentration: [1, 2, 5, 10]
pipeline:
  keep: ["beta[1,1]", "delta[1]"]
