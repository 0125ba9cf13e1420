// The slider replaces the whole document by the frame of its value.
const slider = document.getElementById("slider");
const explorer = document.getElementById("explorer");
const sections = document.getElementById("sections");
const resetButton = document.getElementById("reset");
const selection = new RowSelection("Select a point or a table row to see why it is or is not a support vector.");

async function loadFrames() {
  const bytes = Uint8Array.from(atob(document.getElementById("frames").textContent), (byte) => byte.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const frames = await loadFrames();

function showFrame() {
  const frame = frames[slider.value];
  // In one column the introduction is above the slider, which must not move under the pointer.
  const sliderTop = slider.getBoundingClientRect().top;
  document.getElementById("value").textContent = frame.value;
  slider.setAttribute("aria-valuetext", frame.value);
  resetButton.disabled = slider.value === slider.defaultValue;
  for (const id of ["introduction", "caption", "sections"]) replaceHtml(document.getElementById(id), frame[id]);
  drawFigures(sections);
  selection.showView(frame);
  selection.revealSelectedRow();
  scrollBy(0, slider.getBoundingClientRect().top - sliderTop);
}

/** Scroll the page until `tableRow` is in view and not under the figure. */
function revealTableRow(tableRow) {
  tableRow.scrollIntoView({ block: "nearest" });
  const [rowBox, explorerBox] = [tableRow.getBoundingClientRect(), explorer.getBoundingClientRect()];
  if (rowBox.right > explorerBox.left && rowBox.top < explorerBox.bottom) {
    scrollBy(0, rowBox.top - explorerBox.bottom - rowBox.height);
  }
}

selection.addEventListener("select", ({ detail: tableRow }) => tableRow && revealTableRow(tableRow));
selection.plot.addEventListener("pointerup", (event) => selection.selectRow(selection.findRow(event)));
selection.plot.addEventListener("keydown", (event) => {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Home: -Infinity, End: Infinity }[event.key];
  if (!step) return;
  event.preventDefault();
  selection.selectAdjacentRow(step);
});
slider.addEventListener("input", showFrame);
resetButton.addEventListener("click", () => {
  slider.value = slider.defaultValue;
  showFrame();
  slider.focus();
});
addEventListener("resize", () => drawFigures(sections));
showFrame();
slider.disabled = false;
