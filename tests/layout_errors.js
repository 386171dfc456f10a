// Evaluated by browser.py. On a phone, tables and formulae may scroll; elsewhere nothing may.
async () => {
  const PLOT_FONT_POINTS = 9;
  const MIN_FONT_PIXELS = 8.5;
  const errors = [];
  const isPhone = innerWidth < 768;
  const root = document.querySelector("main") ?? document.body;
  const describe = (element) => `"${element.textContent.replace(/\s+/g, " ").slice(0, 50)}"`;
  const isInside = (element, container) => {
    const [inner, outer] = [element, container].map((e) => e.getBoundingClientRect());
    return inner.left >= outer.left - 1 && inner.right <= outer.right + 1;
  };

  /** Return the width in inches of a PNG that states its resolution, as matplotlib's do. */
  async function readInches(url) {
    const bytes = new Uint8Array(await (await fetch(url)).arrayBuffer());
    const index = String.fromCharCode(...bytes.slice(0, 400)).indexOf("pHYs");
    const view = new DataView(bytes.buffer);
    return index < 0 ? null : view.getUint32(16) / view.getUint32(index + 4) / 0.0254;
  }

  // Resize observers and <picture> elements respond to a new width in the next frame.
  for (const _ of [1, 2]) await new Promise(requestAnimationFrame);

  for (const image of root.querySelectorAll("img")) {
    await image.decode().catch(() => {});
    const name = image.currentSrc.slice(-50);
    if (!image.naturalWidth) {
      errors.push(`broken image ${name}`);
    } else if (image.checkVisibility()) {
      const inches = image.currentSrc.startsWith("http") && (await readInches(image.currentSrc));
      const fontPixels = ((PLOT_FONT_POINTS / 72) * image.width) / inches;
      if (inches && fontPixels < MIN_FONT_PIXELS) errors.push(`illegible image ${name}`);
      if (!isInside(image, root)) errors.push(`clipped image ${name}`);
    }
  }

  const { scrollWidth } = document.documentElement;
  if (scrollWidth > innerWidth) errors.push(`the page is ${scrollWidth} pixels wide`);

  for (const element of [root, ...root.querySelectorAll("*")]) {
    const excess = element.scrollWidth - element.clientWidth;
    if (excess <= 1 || element.clientWidth <= 1 || !element.checkVisibility()) continue;
    const { overflowX } = getComputedStyle(element);
    if (overflowX === "visible" && element !== root) continue;
    const table = element.matches("table") ? element : element.querySelector("table");
    if (!isPhone || overflowX !== "auto" || !(table || element.matches("math"))) {
      errors.push(`${excess} pixels are clipped from ${describe(element)}`);
    } else if (table) {
      const hint = element.previousElementSibling;
      if (!(hint?.checkVisibility() && /scroll/i.test(hint.textContent))) {
        errors.push(`no sign of scrolling on ${describe(table)}`);
      }
      element.scrollLeft = excess;
      const { cells } = table.rows[table.rows.length - 1];
      if (!isInside(cells[0], element)) errors.push(`row labels scroll away in ${describe(table)}`);
      if (cells[0].offsetWidth > 0.7 * element.clientWidth) {
        errors.push(`row labels cover the values in ${describe(table)}`);
      }
      element.scrollLeft = 0;
    }
  }
  return errors;
}
