# Recovery and calibration of the other risky presets and kinds of menu.
design: {M: 50, K: 3, D: 5, R: 15, N: 50, S: 15}
priors:
  alpha: lognormal(1.5, 1.5)  # 90% of it lies between 0.4 and 53
replicates: 200
seed: 2026
conditions:
  m_2:
    model: m_2
    priors:
      omega: lognormal(1.5, 1.5)
    pipeline: {keep: [log_alpha, log_omega]}
  m_3:
    model: m_3
    pipeline: {keep: [log_alpha, log_omega, kappa]}
  mixed_menus: {model: m_1, design: {M: 0, N: 0, mixed_problems: 50}}
  all_risky: {model: m_1, design: {M: 0, R: 0, D: 0}}
pipeline: {ranks: true}
