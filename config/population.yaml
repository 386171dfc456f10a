# Calibration with a delta per agent, on the design of pooling_cost.
model: h_m01
design: {N: 40, K: 3, S: 15, cells: 6}
pooling: {delta: per_cell}
replicates: 200
seed: 2026
pipeline: {ranks: true}
