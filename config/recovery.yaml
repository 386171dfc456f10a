# Parameter recovery on the base design, and on two ways of doubling it.
model: m_0
design: {M: 25, K: 3, D: 5, R: 15}
replicates: 1000
seed: 2026
conditions:
  base:
    pipeline: {keep: [alpha, log_alpha, beta, beta_contrast, "delta[1]", "delta[2]"]}
  more_problems:
    design: {extensions: [{M: 25}]}
  new_alternatives:
    design: {extensions: [{M: 25, R: 15}]}
pipeline: {stan_replicates: 50}
