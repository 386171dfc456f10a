# Risky choices against more uncertain ones, on shared truths.
# The claims are paired differences within thirds of the replicates, hence 450 of them.
model: m_1
design: {M: 25, K: 3, D: 5, R: 15, S: 15}
priors:
  alpha: lognormal(1.5, 1.5)  # 90% of it lies between 0.4 and 53
replicates: 450
seed: 2026
conditions:
  uncertain_25:
    pipeline: {keep: [log_alpha]}
  uncertain_50: {design: {M: 50}}
  risky_25:
    design: {N: 25}
    pipeline: {ranks: true}
  risky_50: {design: {M: 50, N: 50}}
  similar_lotteries: {design: {N: 25, lottery_concentration: 10}}
  sure_vs_gamble: {design: {N: 25, lotteries: sure_vs_gamble}}
