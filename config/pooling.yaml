# Recovery and calibration of the hierarchical presets, on 6 x 3 cells of 20 problems.
design: {M: 20, K: 3, D: 2, R: 10, cells: {agent: 6, prompt: 3}}
replicates: 200
seed: 2026
conditions:
  h_m01: {model: h_m01}
  h_m02: {model: h_m02, priors: {delta_concentration: 5}}
pipeline:
  ranks: true
  keep: [gamma0, "gamma[1]", sigma, "log_alpha[1]", "delta[1]"]
