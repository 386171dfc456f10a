# What each preset, under its own priors, expects choices to look like.
design: {M: 25, K: 3, D: 5, R: 15}
replicates: 1000
seed: 2026
conditions:
  m_0: {model: m_0}
  m_03: {model: m_03, priors: {delta_concentration: 5}}
  m_1: {model: m_1, design: {N: 25, S: 15}}
  m_2: {model: m_2, design: {N: 25, S: 15}}
  m_3: {model: m_3, design: {N: 25, S: 15}}
  h_m01:
    model: h_m01
    design: &cells {M: 20, D: 2, R: 10, cells: {agent: 6, prompt: 3}}
  h_m02: {model: h_m02, design: *cells, priors: {delta_concentration: 5}}
pipeline: {task: prior_predictive}
