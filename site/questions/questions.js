// Walks a tree of `seulab adapt` for gains under power utility, and shows its leaf's estimates.
(() => {
  const tree = JSON.parse(document.getElementById("questions-tree").textContent);
  const getElement = (name) => document.getElementById(`questions-${name}`);
  const buttons = [...getElement("menu").children];
  const maxAmount = Math.max(...tree.alternatives.map(({ x1, x2 = x1 }) => x2));
  // The plot area of the SVG, whose viewBox is 340 x 250.
  const PLOT = { left: 44, width: 280, bottom: 206, height: 190 };
  const answers = [];

  const formatAmount = (amount) => `$${Math.round(amount)}`;
  const formatNumber = (value) => String(Number(value.toPrecision(2)));

  function listOutcomes({ x1, p1, x2, p2 }) {
    if (x2 === undefined) return [`${formatAmount(x1)} for sure`];
    return [[p2, x2], [p1, x1]].map(([p, x]) => `${Math.round(100 * p)}% chance of ${formatAmount(x)}`);
  }

  function showQuestion(node) {
    getElement("prompt").textContent =
      `Question ${answers.length + 1} of ${tree.trials}: which would you rather have?`;
    node.menu.forEach((index, position) => {
      const alternative = tree.alternatives[index];
      buttons[position].querySelector(".outcomes").textContent = listOutcomes(alternative).join("\n");
      buttons[position].querySelector(".odds").value = alternative.p2 ?? 1;
    });
  }

  function listCurvePoints(curvature) {
    return Array.from({ length: 61 }, (_, step) => {
      const fraction = (step / 60) ** 2; // The curve is steepest near 0.
      return [PLOT.left + PLOT.width * fraction, PLOT.bottom - PLOT.height * fraction ** curvature];
    });
  }

  function describeAttitude([low, , high]) {
    if (high < 1) return "You chose as someone who is averse to risk.";
    if (low > 1) return "You chose as someone who seeks risk.";
    return "Your answers do not rule out that you are neutral to risk.";
  }

  function showRow(name, formatValue, estimate, prior) {
    const [, median, interval, priorInterval] = getElement(name).cells;
    const formatInterval = ([low, , high]) => `${formatValue(low)} to ${formatValue(high)}`;
    median.textContent = formatValue(estimate[1]);
    interval.textContent = formatInterval(estimate);
    priorInterval.textContent = formatInterval(prior);
  }

  function showEstimates({ alpha, curvature }) {
    // Both are monotone in the curvature, so its quantiles give theirs.
    const [upper, median, lower] = curvature.map(listCurvePoints);
    const toEquivalents = (quantiles) => quantiles.map((r) => maxAmount * 0.5 ** (1 / r));
    getElement("band").setAttribute("points", [...upper, ...lower.reverse()].join(" "));
    getElement("curve").setAttribute("points", median.join(" "));
    getElement("prompt").textContent = describeAttitude(curvature);
    showRow("curvature", formatNumber, curvature, tree.prior.curvature);
    showRow("equivalent", formatAmount, toEquivalents(curvature), toEquivalents(tree.prior.curvature));
    showRow("alpha", formatNumber, alpha, tree.prior.alpha);
  }

  function render() {
    const node = answers.reduce((parent, index) => parent.next[index], tree.root);
    getElement("menu").hidden = !node.menu;
    getElement("result").hidden = !node.estimates;
    getElement("progress").value = answers.length / tree.trials;
    getElement("back").disabled = getElement("restart").disabled = !answers.length;
    if (node.menu) showQuestion(node);
    else showEstimates(node.estimates);
  }

  function update(change) {
    const focused = document.activeElement;
    change();
    render();
    // A control that is now hidden or disabled would drop the keyboard's focus.
    if (focused.disabled || !focused.checkVisibility()) getElement("prompt").focus();
  }

  function recordAnswer(index) {
    if (answers.length < tree.trials) update(() => answers.push(index));
  }

  buttons.forEach((button, index) => button.addEventListener("click", () => recordAnswer(index)));
  getElement("back").addEventListener("click", () => update(() => answers.pop()));
  getElement("restart").addEventListener("click", () => update(() => (answers.length = 0)));
  document.addEventListener("keydown", (event) => {
    const index = ["1", "2"].indexOf(event.key);
    const hasModifier = event.ctrlKey || event.altKey || event.metaKey;
    if (index >= 0 && !hasModifier && !event.repeat && !event.target.closest("input")) recordAnswer(index);
  });
  render();
  getElement("form").hidden = false;
})();
