// The size of an amount's utility is that of the amount, to the power of the curvature.
link += 1;
if (width[link]) {
  real curvature = exp(linked[g, first[link]]);
  gain = pow(fmax(amount[from : to], 0), curvature);
  loss = pow(fmax(-amount[from : to], 0), curvature);
}
