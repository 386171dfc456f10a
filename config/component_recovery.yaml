# Whether each component recovers from one subject's choices, with truths over a realistic range.
model: m_1
design: {N: 150, lotteries: gains}
priors:
  alpha: lognormal(2, 2)  # as in `seulab fit`
truth:
  alpha: lognormal(3.4, 0.4)  # 90% of it lies between 16 and 58
  curvature: lognormal(-0.25, 0.25)  # 0.52 to 1.17
replicates: 200
seed: 2026
pipeline: {scores: false}
conditions:
  power_utility:
    include: [power_utility]
    pipeline: {keep: [log_alpha, curvature]}
  loss_aversion:
    include: [power_utility]
    design: {lotteries: [gains, losses, mixed]}
    truth:
      loss_aversion: &loss_aversion lognormal(0.55, 0.35)  # 0.97 to 3.1
    pipeline: {keep: [loss_aversion]}
  prelec_weighting:
    include: [power_utility, prelec_weighting]
    truth:
      weighting: &weighting lognormal(-0.4, 0.25)  # 0.44 to 1.01
    pipeline: {keep: [weighting]}
  tk_weighting:
    include: [power_utility, tk_weighting]
    truth: {weighting: *weighting}
    pipeline: {keep: [weighting]}
  ambiguity_aversion:
    include: [power_utility, ambiguity_aversion]
    design: {ambiguous_fraction: 0.5}
    truth:
      ambiguity_aversion: &ambiguity_aversion normal(0.4, 0.35)  # -0.18 to 0.98
    pipeline: {keep: [ambiguity_aversion]}
  combined:
    include: [power_utility, prelec_weighting, ambiguity_aversion]
    design: {lotteries: [gains, losses, mixed], ambiguous_fraction: 0.25}
    truth:
      loss_aversion: *loss_aversion
      weighting: *weighting
      loss_weighting: *weighting
      ambiguity_aversion: *ambiguity_aversion
    pipeline:
      keep: [log_alpha, curvature, loss_aversion, weighting, loss_weighting, ambiguity_aversion]
