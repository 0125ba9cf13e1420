// The state with its history, and the requests that solve it.
const MAX_HISTORY_LENGTH = 500;

/**
 * States are immutable. One request is in flight at a time, and `showView` receives each response with the
 * state that was sent, so a late response can never be combined with newer points.
 */
class Store {
  #past = [];
  #future = [];
  #gesture = null;
  #isSolving = false;

  constructor(state, { showState, showView, showFailure }) {
    Object.assign(this, { state, showState, showView, showFailure });
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  get canRedo() {
    return this.#future.length > 0;
  }

  /** Consecutive updates with the same `gesture`, such as a drag, are one step of the history. */
  update(changes, gesture = null) {
    const state = { ...this.state, ...changes };
    if (JSON.stringify(state) === JSON.stringify(this.state)) return;
    if (gesture === null || gesture !== this.#gesture) this.#past = [...this.#past.slice(-MAX_HISTORY_LENGTH), this.state];
    [this.state, this.#gesture, this.#future] = [state, gesture, []];
    this.solve();
  }

  endGesture() {
    this.#gesture = null;
  }

  undo() {
    this.#restoreState(this.#past, this.#future);
  }

  redo() {
    this.#restoreState(this.#future, this.#past);
  }

  #restoreState(source, destination) {
    if (!source.length) return;
    destination.push(this.state);
    [this.state, this.#gesture] = [source.pop(), null];
    this.solve();
  }

  async solve() {
    this.showState(this.state);
    if (this.#isSolving) return;
    this.#isSolving = true;
    const main = document.querySelector("main");
    try {
      for (let state; state !== this.state; ) {
        main.ariaBusy = "true";
        state = this.state;
        this.showView(await this.#requestView(state), state);
      }
      main.ariaBusy = "false";
    } catch (error) {
      this.showFailure(error);
    } finally {
      this.#isSolving = false;
    }
  }

  async #requestView(state) {
    const body = JSON.stringify({ ...state, points: state.points.map(({ x, y, label }) => [x, y, label]) });
    const response = await fetch("solve", { method: "POST", headers: { "Content-Type": "application/json" }, body });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    return response.json();
  }
}
