# Glöckner and Pachur (2012). The table's own column `condition` is the order of its problem sets.
# seulab fit cpttest.RData --wide two_outcome_gambles.yaml --column condition=repetition --column trial=order
choice: decision
alternatives:
  first: {chosen_if: 1, x: [o1, o2], p: [p1, p2]}
  second: {chosen_if: 2, x: [o3, o4], p: [p3, p4]}
