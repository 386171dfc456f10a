// Lambda multiplies the utility of a loss.
link += 1;
if (width[link]) {
  loss *= exp(linked[g, first[link]]);
}
