# Whether one subject's choices tell the two weighting functions apart, and each from no weighting.
model: m_1
include: [power_utility]
design: {N: 150, lotteries: gains}
priors:
  alpha: lognormal(2, 2)  # as in `seulab fit`
truth: {alpha: 30, curvature: 0.8, weighting: 0.55}
compare: [prelec_weighting, tk_weighting]
replicates: 60
seed: 2026
