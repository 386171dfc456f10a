// A table that is wider than the page scrolls beside its row labels, and says that it does.

/** The fraction of the visible width that fixed columns may cover. */
const MAX_LABEL_FRACTION = 0.6;
const MIN_LAPTOP_WIDTH = 768;

/** Return the smallest number of leading columns that tells the rows of `table` apart. */
function countLabelColumns(table) {
  const rows = [...table.tBodies[0].rows].map((row) => [...row.cells].map((c) => c.textContent));
  const isUnique = (count) =>
    new Set(rows.map((row) => row.slice(0, count).join("\t"))).size === rows.length;
  return [1, 2, 3].find(isUnique) ?? 1;
}

function fixLabelColumns(table, visibleWidth) {
  let offset = 0;
  for (let index = 0; index < countLabelColumns(table); index++) {
    const { width } = table.rows[0].cells[index].getBoundingClientRect();
    const isFixed = index === 0 || offset + width <= MAX_LABEL_FRACTION * visibleWidth;
    for (const row of table.rows) {
      row.cells[index].classList.toggle("row-label", isFixed);
      row.cells[index].style.left = `${offset}px`;
    }
    offset += width;
  }
}

/** Let "± error" go below its estimate. */
function allowBreakBeforeErrors(table) {
  for (const cell of table.querySelectorAll("td:not(:has(*))")) {
    cell.textContent = cell.textContent.replaceAll("\u00a0±", " ±");
  }
}

function makeScrollable(table) {
  const scroller = Object.assign(document.createElement("div"), { className: "table-scroller" });
  const hint = Object.assign(document.createElement("div"), {
    className: "scroll-hint",
    textContent: "Scroll for more columns →",
    hidden: true,
  });
  table.replaceWith(hint, scroller);
  scroller.append(table);
  new ResizeObserver(() => {
    const isTooWide = () => scroller.scrollWidth > scroller.clientWidth + 1;
    if (isTooWide() && innerWidth >= MIN_LAPTOP_WIDTH) allowBreakBeforeErrors(table);
    hint.hidden = !isTooWide();
    scroller.tabIndex = hint.hidden ? -1 : 0;
    if (!hint.hidden) fixLabelColumns(table, scroller.clientWidth);
  }).observe(scroller);
}

document.querySelectorAll("main table.table:has(tbody)").forEach(makeScrollable);
