# Three plans. Each is checked by fitting `replicates` further studies at its recommended size, and
# as many at the largest size that it exceeds by over 15%.
model: m_1
design: {N: 40, K: 3, S: 15}
priors:
  alpha: lognormal(2.3, 0.5)
seed: 2026
conditions:
  width:
    replicates: 1000
    pipeline: {task: plan, target: {parameter: delta, width: 0.15}}
  power:
    replicates: 500
    pipeline: {task: plan, target: {ratio: 2, power: 0.8}}
  subjects:
    model: auto
    design: {N: 30, K: null, S: null, lotteries: gains}
    priors: null
    truth: {alpha: 30}
    replicates: 200
    pipeline: {task: plan, target: {parameter: curvature, effect: 0.4, vary: subjects, within: true}}
