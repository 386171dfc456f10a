# How many choices tell a component from its absence, with the truths of omitted_components.yaml.
model: m_1
include: [power_utility]
design: {lotteries: gains}
priors:
  alpha: lognormal(2, 2)  # as in `seulab fit`
truth: {alpha: 30, curvature: 0.8}
replicates: 100
seed: 2026
conditions:
  weighting-25:
    <<: &weighting {compare: [prelec_weighting], truth: {weighting: 0.55}}
    design: {N: 25}
  weighting-50: {<<: *weighting, design: {N: 50}}
  weighting-100: {<<: *weighting, design: {N: 100}}
  weighting-200: {<<: *weighting, design: {N: 200}}
  loss_aversion-150:
    design: {N: 150, lotteries: [gains, losses, mixed]}
    truth: {loss_aversion: 2}
    compare: [no_loss_aversion]
    replicates: 50
  ambiguity_aversion-150:
    design: {N: 150, ambiguous_fraction: 0.5}
    truth: {ambiguity_aversion: 0.5}
    compare: [ambiguity_aversion]
    replicates: 50
