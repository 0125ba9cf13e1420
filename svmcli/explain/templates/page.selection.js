// The plot of a machine, the tables of its rows and the explanation of one row, linked by the selection.
const MARKER_RADIUS = 13;
const MAX_POINTER_DISTANCES = { mouse: 12, pen: 16, touch: 24 }; // In pixels.

class RowSelection extends EventTarget {
  plot = document.getElementById("plot");
  selectedRow = null; // Row numbers, as in the tables.
  #hoveredRow = null;
  #reason = document.getElementById("reason");
  #view = null;
  #drawing = null;
  #hint;

  /** `hint` replaces the explanation while no row is selected. */
  constructor(hint) {
    super();
    this.#hint = hint;
    const findTableRow = ({ target }) => Number(target.closest?.("tr[data-row]")?.dataset.row) || null;
    document.addEventListener("pointermove", (event) => {
      if (event.pointerType === "touch") return;
      this.#hoverRow(this.plot.contains(event.target) ? this.findRow(event) : findTableRow(event));
    });
    document.addEventListener("click", (event) => {
      const row = findTableRow(event);
      if (row) this.selectRow(row, event.target.closest("tr"));
    });
    document.addEventListener("keydown", (event) => this.#handleKey(event));
    document.getElementById("deselect").addEventListener("click", () => this.selectRow(null));
    new ResizeObserver(() => this.#view && requestAnimationFrame(() => this.#drawPlot())).observe(document.documentElement);
  }

  /** `view` has `chart`, and `row_numbers` and `reasons` in the order of the chart's rows. */
  showView(view, selectedRow = this.selectedRow) {
    this.#view = view;
    this.selectedRow = view.row_numbers.includes(selectedRow) ? selectedRow : null;
    this.#drawPlot();
  }

  /** `tableRow` is the element through which the row was selected, if any. */
  selectRow(row, tableRow = null) {
    this.selectedRow = row;
    this.#markRows();
    this.revealSelectedRow();
    this.dispatchEvent(new CustomEvent("select", { detail: tableRow }));
  }

  /** Select the row that is `step` after the selected one in `rows`, by default from left to right. */
  selectAdjacentRow(step, rows = this.#sortRowsByPosition()) {
    const index = rows.indexOf(this.selectedRow);
    const next = index < 0 && Number.isFinite(step) ? (step > 0 ? 0 : rows.length - 1) : index + step;
    this.selectRow(rows[Math.min(Math.max(next, 0), rows.length - 1)] ?? null);
  }

  /** Scroll each table, but not the page, to the selected row. */
  revealSelectedRow() {
    for (const row of document.querySelectorAll("tr.marked")) {
      const table = row.closest(".table");
      const [rowBox, tableBox] = [row.getBoundingClientRect(), table.getBoundingClientRect()];
      const headerBottom = tableBox.top + table.querySelector("thead").offsetHeight;
      if (rowBox.top < headerBottom || rowBox.bottom > tableBox.bottom) {
        table.scrollTop += rowBox.top - (headerBottom + tableBox.bottom - rowBox.height) / 2;
      }
    }
  }

  /** Return the number of the row nearest to a pointer event, or null if none is near. */
  findRow(event) {
    if (!this.#view) return null;
    const [x, y] = this.#getPointerPixels(event);
    const distances = this.#view.chart.rows.map(this.#drawing.toPixels).map(([u, v]) => Math.hypot(u - x, v - y));
    const minDistance = Math.min(...distances);
    const isNear = minDistance < (MAX_POINTER_DISTANCES[event.pointerType] ?? MAX_POINTER_DISTANCES.mouse);
    return isNear ? this.#view.row_numbers[distances.indexOf(minDistance)] : null;
  }

  /** Return the position of a pointer event, as fractions of the axes. */
  getPointerFractions(event) {
    return this.#drawing.toFractions(this.#getPointerPixels(event));
  }

  /** Draw a crosshair at `fractions`, or none for null. */
  drawCursor(fractions) {
    this.cursor = fractions;
    this.#drawing.svg.querySelector(".cursor")?.remove();
    if (!fractions) return;
    const [x, y] = this.#drawing.toPixels(fractions);
    const d = `M${x - 9},${y}h18M${x},${y - 9}v18`;
    this.#drawing.svg.append(createSvgElement("path", { class: "cursor marker", d }));
  }

  #getPointerPixels({ clientX, clientY }) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.#drawing.svg.getScreenCTM().inverse());
    return [x, y];
  }

  #sortRowsByPosition() {
    const { chart, row_numbers: rows } = this.#view;
    return [...rows.keys()].sort((a, b) => chart.rows[a][0] - chart.rows[b][0]).map((index) => rows[index]);
  }

  #handleKey(event) {
    if (event.key === "Escape") return this.selectRow(null);
    const step = { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity }[event.key];
    const tableRows = event.target.matches(".table") ? [...event.target.querySelectorAll("tr[data-row]")] : [];
    if (!step || !tableRows.length) return;
    event.preventDefault();
    this.selectAdjacentRow(step, tableRows.map((row) => Number(row.dataset.row)));
    this.dispatchEvent(new CustomEvent("select", { detail: event.target.querySelector("tr.marked") }));
  }

  #hoverRow(row) {
    if (row === this.#hoveredRow || !this.#view) return;
    this.#hoveredRow = row;
    this.plot.classList.toggle("over-row", row !== null);
    this.#markRow(row, "hovered", "hover-marker");
  }

  #drawPlot() {
    this.#drawing = drawChart(this.#view.chart, this.plot, this.plot.clientWidth);
    this.plot.replaceChildren(this.#drawing.svg, drawLegend([this.#view.chart]));
    this.#hoveredRow = null;
    this.drawCursor(this.cursor);
    this.#markRows();
  }

  #markRows() {
    if (!this.#view) return;
    const index = this.#markRow(this.selectedRow, "marked", "marker");
    document.body.classList.toggle("has-selection", index >= 0);
    if (index < 0) this.#reason.textContent = this.#hint;
    else this.#reason.innerHTML = this.#view.reasons[index]; // The templates escaped it.
  }

  /** Return the index of `row` in the view, or -1. */
  #markRow(row, rowClass, markerClass) {
    for (const element of document.querySelectorAll(`tr.${rowClass}`)) element.classList.remove(rowClass);
    for (const element of document.querySelectorAll(`tr[data-row="${row}"]`)) element.classList.add(rowClass);
    document.getElementById(markerClass)?.remove();
    const index = this.#view.row_numbers.indexOf(row);
    if (index >= 0) {
      const [cx, cy] = this.#drawing.toPixels(this.#view.chart.rows[index]);
      const attributes = { id: markerClass, class: markerClass, cx, cy, r: MARKER_RADIUS };
      this.#drawing.svg.append(createSvgElement("circle", attributes));
    }
    return index;
  }
}

/** Replace the HTML of `element`, and keep the focus and the scroll position of its tables. */
function replaceHtml(element, html) {
  const findTables = () => [...element.querySelectorAll(".table[tabindex]")];
  const states = findTables().map((table) => [table.scrollTop, table === document.activeElement]);
  element.innerHTML = html;
  findTables().forEach((table, index) => {
    const [scrollTop, hasFocus] = states[index] ?? [];
    if (scrollTop) table.scrollTop = scrollTop;
    if (hasFocus) table.focus({ preventScroll: true });
  });
}
