// The page's controls and results. Every number comes from the server.
const choices = JSON.parse(document.getElementById("choices").textContent);

{% include "page.chart.js" %}
{% include "page.selection.js" %}
{% include "playground.store.js" %}
{% include "playground.parameters.js" %}
{% include "playground.editing.js" %}
{% include "playground.matrix.js" %}

const getElement = (id) => document.getElementById(id);
const selection = new RowSelection(
  "Click or tap an empty spot to add a point. Drag a point to move it; select it to see why it is or is not a support vector.",
);
const store = new Store(loadPreset(0), { showState, showView, showFailure });
const editor = new PointEditor(store, selection);
let shownView = {};

function loadPreset(index) {
  const { state } = choices.presets[index];
  return { ...state, points: state.points.map(createPoint) };
}

/** Update the controls. The results follow in `showView`. */
function showState(state) {
  for (const name of ["preset", "machine", "kernel"]) getElement(name).value = state[name];
  getElement("scale").checked = state.scale;
  getElement("undo").disabled = !store.canUndo;
  getElement("redo").disabled = !store.canRedo;
  getElement("classes").hidden = getElement("relabel").hidden = !editor.isClassifier;
  getElement("classes").querySelectorAll("span").forEach((span, index) => {
    span.textContent = choices.presets[state.preset].classes[index];
  });
  showParameters(state, shownView.parameters ?? {});
}

/** Replace all results at once by `view`, the solution of `state`. */
function showView(view, state) {
  [shownView, editor.shownState] = [view, state];
  showText("error", view.error ? `No solution: ${view.error}` : "");
  showText("warnings", view.warnings?.join(" ") ?? "");
  getElement("summary").innerHTML = view.summary ?? "";
  getElement("details").hidden = Boolean(view.error);
  replaceHtml(getElement("table"), view.table ?? "");
  drawKernelMatrix(view.kernel_matrix ?? []);
  // A line may break between the arguments, but not after the hyphens of a flag.
  getElement("command").replaceChildren(...view.command.split(/(?<= )/).map((word) => createElement("span", {}, word)));
  getElement("copy").disabled = !view.command;
  getElement("count").textContent = `${state.points.length} points; the limit is ${choices.max_point_count}.`;
  selection.showView(view, state.points.findIndex(({ id }) => id === editor.selectedId) + 1);
  selection.revealSelectedRow();
  showSelection();
  showParameters(store.state, view.parameters ?? {});
}

function showFailure(error) {
  const cause = `The server did not solve the last change (${error.message}).`;
  showText("error", `${cause} The dimmed results are those before it. Is svmcli playground still running?`);
}

function showText(id, text) {
  Object.assign(getElement(id), { textContent: text, hidden: !text });
}

function showSelection() {
  getElement("relabel").disabled = getElement("delete").disabled = selection.selectedRow === null;
  markHeatMapRow(selection.selectedRow);
}

function selectMachine(machine) {
  const { parameters } = store.state;
  const isInvalid = parameters.C === "inf" && !choices.machines[machine].has_hard_margin;
  store.update({ machine, parameters: isInvalid ? { ...parameters, C: "" } : parameters });
}

function downloadCsv() {
  const href = URL.createObjectURL(new Blob([shownView.csv], { type: "text/csv" }));
  createElement("a", { href, download: getElement("download").dataset.fileName }).click();
  URL.revokeObjectURL(href);
}

const listeners = {
  "preset change": ({ target }) => store.update(loadPreset(Number(target.value))),
  "machine change": ({ target }) => selectMachine(Number(target.value)),
  "kernel change": ({ target }) => store.update({ kernel: target.value }),
  "scale change": ({ target }) => store.update({ scale: target.checked }),
  "undo click": () => store.undo(),
  "redo click": () => store.redo(),
  "reset click": () => store.update(loadPreset(store.state.preset)),
  "download click": downloadCsv,
  "copy click": () => navigator.clipboard.writeText(shownView.command),
};
for (const [key, listener] of Object.entries(listeners)) {
  const [id, type] = key.split(" ");
  getElement(id).addEventListener(type, listener);
}
document.addEventListener("keydown", (event) => {
  const key = event.key?.toLowerCase();
  if (!(event.ctrlKey || event.metaKey) || !["z", "y"].includes(key) || event.target.type === "text") return;
  event.preventDefault();
  if (key === "y" || event.shiftKey) store.redo();
  else store.undo();
});
selection.addEventListener("select", showSelection);
connectParameters(store);
store.solve();
