# Six agents whose utilities may differ, fitted with one delta or with one each.
# The choices are all risky, so that beliefs cannot absorb the misfit.
model: h_m01
design: {N: 40, K: 3, S: 15, cells: 6}
replicates: 400
seed: 2026
sweep:
  truth.tau: [0, 0.5, 1]
  pooling.delta: [shared, per_cell]
