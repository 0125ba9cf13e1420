// Adding, dragging, relabelling and deleting points, by pointer or keyboard.
const MIN_DRAG_DISTANCE = 4; // In pixels; a shorter movement is a click.
const KEY_STEPS = { small: 1 / 80, large: 1 / 8 }; // Fractions of the horizontal axis.
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -4 / 3], ArrowUp: [0, 4 / 3] };

let lastPointId = 0;

/** A point's id identifies it across states, in which its row number may differ. */
function createPoint([x, y, label]) {
  return { id: ++lastPointId, x, y, label };
}

class PointEditor {
  selectedId = null;
  shownState = null; // The state that the plot shows, which may be older than the store's.
  #store;
  #selection;
  #press = null;

  constructor(store, selection) {
    [this.#store, this.#selection] = [store, selection];
    const { plot } = selection;
    plot.addEventListener("pointerdown", (event) => this.#startPress(event));
    plot.addEventListener("pointermove", (event) => this.#dragPoint(event));
    plot.addEventListener("pointerup", (event) => this.#endPress(event));
    plot.addEventListener("pointercancel", () => this.#endPress(null));
    plot.addEventListener("keydown", (event) => this.#handleKey(event));
    plot.addEventListener("keyup", () => store.endGesture());
    plot.addEventListener("focus", () => this.#showCursor());
    plot.addEventListener("blur", () => this.shownState && selection.drawCursor(null));
    selection.addEventListener("select", () => {
      this.selectedId = this.shownState?.points[selection.selectedRow - 1]?.id ?? null;
      this.#showCursor();
    });
    document.getElementById("relabel").addEventListener("click", () => this.#relabelPoint());
    document.getElementById("delete").addEventListener("click", () => this.#deletePoint());
  }

  get isClassifier() {
    return choices.machines[this.#store.state.machine].task === "classification";
  }

  get #preset() {
    return choices.presets[this.#store.state.preset];
  }

  get #selectedPoint() {
    return this.#store.state.points.find(({ id }) => id === this.selectedId);
  }

  /** Convert fractions of the axes to coordinates within the limits, with no more digits than a pixel needs. */
  #toCoordinates(fractions) {
    const [x, y] = this.#preset.limits.map(([lower, upper], axis) => {
      const decimals = this.#preset.decimals[axis];
      const steps = Math.round((lower + fractions[axis] * (upper - lower)) * 10 ** decimals);
      return Math.min(Math.max(Number(`${steps}e${-decimals}`), lower), upper);
    });
    return { x, y };
  }

  #changePoint(changes, gesture) {
    const points = this.#store.state.points.map((point) => (point.id === this.selectedId ? { ...point, ...changes } : point));
    this.#store.update({ points }, gesture);
  }

  #movePoint(fractions, gesture) {
    const { x, y } = this.#toCoordinates(fractions);
    // With one feature, a classifier's plot has f on its vertical axis.
    this.#changePoint(this.isClassifier && this.#preset.has_one_feature ? { x } : { x, y }, gesture);
  }

  #addPoint(fractions, usesOtherClass) {
    const { points } = this.#store.state;
    if (fractions.some((fraction) => fraction < 0 || fraction > 1)) return;
    if (points.length >= choices.max_point_count) {
      this.#selection.selectRow(null);
      document.getElementById("reason").textContent = `The limit is ${choices.max_point_count} points; delete one first.`;
      return;
    }
    const label = Number(document.querySelector("#classes :checked").value) ^ usesOtherClass;
    const { x, y } = this.#toCoordinates(fractions);
    const point = createPoint([x, this.isClassifier && this.#preset.has_one_feature ? 2 * label - 1 : y, label]);
    this.selectedId = point.id;
    this.#store.update({ points: [...points, point] });
  }

  #relabelPoint() {
    if (this.#selectedPoint && this.isClassifier) this.#changePoint({ label: 1 - this.#selectedPoint.label });
  }

  #deletePoint() {
    this.#store.update({ points: this.#store.state.points.filter(({ id }) => id !== this.selectedId) });
  }

  #startPress(event) {
    if (event.button || !event.isPrimary || !this.shownState || !event.target.closest(".chart")) return;
    const row = this.#selection.findRow(event);
    this.#press = { event, isOnPoint: row !== null, isDrag: false };
    // Each response replaces the SVG, so the container receives the rest of the gesture.
    this.#selection.plot.setPointerCapture(event.pointerId);
    if (row !== null) this.#selection.selectRow(row);
    this.#selection.drawCursor(null);
  }

  #dragPoint(event) {
    const press = this.#press;
    if (press?.event.pointerId !== event.pointerId) return;
    press.isDrag ||= Math.hypot(event.clientX - press.event.clientX, event.clientY - press.event.clientY) > MIN_DRAG_DISTANCE;
    if (press.isDrag && press.isOnPoint) this.#movePoint(this.#selection.getPointerFractions(event), press);
  }

  #endPress(event) {
    const press = this.#press;
    if (!press || (event && event.pointerId !== press.event.pointerId)) return;
    this.#press = null;
    if (event && !press.isOnPoint && !press.isDrag) this.#addPoint(this.#selection.getPointerFractions(event), event.shiftKey);
  }

  #showCursor() {
    if (!this.shownState) return;
    const isVisible = this.#selection.plot.matches(":focus-visible") && !this.#selectedPoint;
    this.#selection.drawCursor(isVisible ? this.#cursor : null);
  }

  #cursor = [0.5, 0.5];

  #handleKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || !this.shownState) return;
    const actions = {
      n: () => this.#selection.selectAdjacentRow(1),
      p: () => this.#selection.selectAdjacentRow(-1),
      l: () => this.#relabelPoint(),
      delete: () => this.#deletePoint(),
      backspace: () => this.#deletePoint(),
      enter: () => (this.#selectedPoint ? this.#selection.selectRow(null) : this.#addPoint(this.#cursor, event.shiftKey)),
    };
    const action = event.key in DIRECTIONS ? () => this.#moveByKey(event) : actions[event.key.toLowerCase()];
    if (!action) return;
    event.preventDefault();
    action();
    this.#selection.drawCursor(this.#selectedPoint ? null : this.#cursor);
  }

  #moveByKey({ key, shiftKey }) {
    const point = this.#selectedPoint;
    const start = point
      ? this.#preset.limits.map(([lower, upper], axis) => ([point.x, point.y][axis] - lower) / (upper - lower))
      : this.#cursor;
    const step = shiftKey ? KEY_STEPS.large : KEY_STEPS.small;
    this.#cursor = start.map((fraction, axis) => Math.min(Math.max(fraction + step * DIRECTIONS[key][axis], 0), 1));
    if (point) this.#movePoint(this.#cursor, key);
  }
}
