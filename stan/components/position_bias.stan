// Each position but the first adds its bias to the logit of the alternative shown there.
link += 1;
for (i in 1 : width[link]) {
  logits += linked[slot_row, first[link] + i - 1] .* slot_position[ : , i];
}
