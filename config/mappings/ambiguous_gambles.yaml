# Marc-Lluis Vives' choices between a sure 1 and a gamble whose odds may be partly hidden.
# seulab fit risk_amb_gambling.csv --wide ambiguous_gambles.yaml --column subject=sub_id
choice: choice
alternatives:
  sure: {chosen_if: 0, x: 1}
  gamble: {chosen_if: 1, x: [gamble_amount, 0], p: [p_win, rest], ambiguity: amb_level}
