# The directions in which the likelihood is flat, from the Fisher information at each truth.
model: m_1
design: {M: 100, K: 3, D: 5, R: 15}
priors:
  alpha: lognormal(1.5, 1.5)  # 90% of it lies between 0.4 and 53
truth: {alpha: 10}
replicates: 200
seed: 2026
conditions:
  reference:
  few_alternatives: {design: {R: 5}}
  with_lotteries: {design: {M: 50, N: 50, S: 15}}
pipeline: {task: information}
