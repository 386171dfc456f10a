# The questions of foundations/your-utility.qmd. To rebuild tree.json, delete it and run:
#   ./run seulab adapt site/questions/study.yaml --trials 12 --out site/questions/tree.json
model: auto
design: {N: 100, lotteries: gains, max_amount: 100}
priors:
  alpha: lognormal(2.7, 0.75)
