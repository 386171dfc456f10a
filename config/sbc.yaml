# Simulation-based calibration at each concentration, on both engines.
# These are the concentration sweep's fits, which the pipeline computes once.
model: m_03
design: {M: 25, K: 3, D: 5, R: 15}
replicates: 1000
seed: 2026
conditions:
  delta_concentration-1: {priors: {delta_concentration: 1}, pipeline: {stan_replicates: 200}}
  delta_concentration-2: {priors: {delta_concentration: 2}}
  delta_concentration-5: {priors: {delta_concentration: 5}}
  delta_concentration-10: {priors: {delta_concentration: 10}, pipeline: {stan_replicates: 200}}
pipeline: {ranks: true, stan_replicates: 50}
