# What omitting a component does to alpha. The conditions of a component fit the same choices.
model: m_1
design: {N: 150, lotteries: gains}
priors:
  alpha: lognormal(2, 2)  # as in `seulab fit`
truth: {alpha: 30, curvature: 0.8}
replicates: 200
seed: 2026
pipeline: {keep: [log_alpha, curvature], scores: false}
conditions:
  weighting_included:
    <<: &weighting {truth: {weighting: 0.55}}
    include: [power_utility, prelec_weighting]
  weighting_omitted:
    <<: *weighting
    include: [power_utility]
  # The default model has a lapse rate, which could absorb some of the misfit.
  weighting_omitted_with_lapse:
    truth: {weighting: 0.55, lapse: 0}
    include: [power_utility, lapse]
    pipeline: {keep: [log_alpha, curvature, lapse]}
  loss_aversion_included:
    <<: &loss_aversion
      design: {lotteries: [gains, losses, mixed]}
      truth: {loss_aversion: 2}
      include: [power_utility]
  loss_aversion_omitted:
    <<: *loss_aversion
    exclude: [loss_aversion]
  ambiguity_aversion_included:
    <<: &ambiguity_aversion
      design: {ambiguous_fraction: 0.5}
      truth: {ambiguity_aversion: 0.5}
    include: [power_utility, ambiguity_aversion]
  ambiguity_aversion_omitted:
    <<: *ambiguity_aversion
    include: [power_utility]
