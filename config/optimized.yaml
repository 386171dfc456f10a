# Optimised menus against random menus of random lotteries, for three seeds.
# A seed changes the random design, the search and the truths.
model: m_1
design: {N: 160, K: 4, S: 30}
priors:
  alpha: lognormal(2.3, 0.5)
replicates: 200
conditions:
  random_160:
  random_40: {design: {N: 40}}
  delta_40:
    design: {N: 40}
    pipeline: {task: optimization, target: delta}
  alpha_80:
    design: {N: 80}
    pipeline: {task: optimization, target: alpha}
sweep:
  seed: [1, 2, 3]
