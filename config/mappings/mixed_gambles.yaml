# Tom, Fox, Trepel and Poldrack (2007), OpenNeuro ds000005.
# seulab fit DIRECTORY --wide mixed_gambles.yaml --path-pattern 'sub-(?P<subject>\d+)'
choice: respcat
unanswered: -1
alternatives:
  reject: {chosen_if: 0, x: 0, position: 1}
  accept: {chosen_if: 1, x: [gain, -loss], p: [0.5, 0.5], position: 2}
