// With a fraction A of the odds hidden, the better outcome's p is p - a A / 2, within [0, 1].
link += 1;
if (width[link]) {
  matrix[n, K - 1] shift = linked[g, first[link]] / 2 * hidden[from : to];
  gain_weight = fmin(fmax(gain_weight - shift, 0), 1);
  loss_weight = fmin(fmax(loss_weight + shift, 0), 1);
}
