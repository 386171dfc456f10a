# Wyngaarden, Yang, Dennison and Smith (doi:10.5281/zenodo.15122334). Each task has its own columns.
# seulab fit DIRECTORY --wide risk_ambiguity.yaml --path-pattern 'sub-(?P<subject>\d+)_task-(?P<task>[a-z]+)'
# The key f chooses the left side and j the right. Position 1 is the left side, and 0 the right.
choice: response
unanswered: No_resp
alternatives:
  lottery:
    available: task=risk
    chosen_if: [{response: f, LotisLeft: 1}, {response: j, LotisLeft: 0}]
    x: [Lot_mon, 0]
    p: [Lot_per / 100, rest]
    position: LotisLeft
  sure:
    available: task=risk
    chosen_if: [{response: f, LotisLeft: 0}, {response: j, LotisLeft: 1}]
    x: Sure_mon
    position: rest
  known:
    available: task=ambiguity
    chosen_if: [{response: f, RiskisLeft: 1}, {response: j, RiskisLeft: 0}]
    x: [Money, 0]
    p: [Risk_per / 100, rest]
    position: RiskisLeft
  ambiguous:
    available: task=ambiguity
    chosen_if: [{response: f, RiskisLeft: 0}, {response: j, RiskisLeft: 1}]
    x: [Money, 0]
    p: [0.5, 0.5]
    ambiguity: Amb / 100
    position: rest
