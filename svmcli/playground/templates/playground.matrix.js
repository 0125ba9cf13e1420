// The kernel matrix: as numbers if it is small, otherwise as a heat map.
const MAX_NUMERIC_MATRIX_SIZE = 8;
const [POSITIVE_COLOR, NEGATIVE_COLOR] = [[0, 114, 178], [213, 94, 0]];

const formatKernelValue = (value, digits) =>
  String(Math.abs(value) < 1e-99 ? 0 : Number(value.toPrecision(digits))).replace(/^0\.0000\d+/, () => value.toExponential(digits - 1)).replace(/^-/, "−");

function computeColor(fraction) {
  return (fraction < 0 ? NEGATIVE_COLOR : POSITIVE_COLOR).map((channel) => 255 + Math.abs(fraction) * (channel - 255));
}

function drawKernelMatrix(matrix) {
  const values = matrix.flat();
  const range = [values.reduce((a, b) => Math.min(a, b), 0), values.reduce((a, b) => Math.max(a, b), 0)];
  const scale = Math.max(-range[0], range[1]) || 1;
  document.getElementById("kernel-value").textContent = "";
  const element = matrix.length > MAX_NUMERIC_MATRIX_SIZE ? drawHeatMap(matrix, scale, range) : drawMatrixTable(matrix, scale);
  document.getElementById("kernel-matrix").replaceChildren(element);
}

function drawMatrixTable(matrix, scale) {
  const createCell = (tag, text) => createElement(tag, { className: "number" }, text);
  const texts = matrix.map((row) => row.map((value) => formatKernelValue(value, 3)));
  const rows = matrix.map((row, i) => {
    const cells = row.map((value, j) => {
      const cell = createCell("td", texts[i][j]);
      cell.style.background = `rgb(${computeColor((0.4 * value) / scale)})`;
      return cell;
    });
    const element = createElement("tr", {}, createCell("th", i + 1), ...cells);
    element.dataset.row = i + 1;
    return element;
  });
  const header = createElement("tr", {}, ...["", ...matrix.map((_, j) => j + 1)].map((text) => createCell("th", text)));
  const table = createElement("table", {}, createElement("thead", {}, header), createElement("tbody", {}, ...rows));
  const frame = createElement("div", { className: "table" }, table);
  const width = texts.reduce((total, row) => total + 0.8 + 0.64 * Math.max(...row.map((text) => text.length)), 2);
  frame.style.setProperty("--width", width);
  return createElement("div", { className: "table-container" }, frame);
}

function drawHeatMap(matrix, scale, [min, max]) {
  const size = matrix.length;
  const image = new ImageData(size, size);
  matrix.flat().forEach((value, index) => image.data.set([...computeColor(value / scale), 255], 4 * index));
  const canvas = createElement("canvas", { width: size, height: size, role: "img", ariaLabel: "The kernel matrix" });
  canvas.getContext("2d").putImageData(image, 0, 0);
  for (const type of ["pointermove", "pointerdown"]) {
    canvas.addEventListener(type, ({ offsetX, offsetY }) => {
      const toIndex = (offset) => Math.min(Math.max(Math.floor((offset / canvas.clientWidth) * size), 0), size - 1);
      const [i, j] = [offsetY, offsetX].map(toIndex);
      document.getElementById("kernel-value").textContent = `K(${i + 1}, ${j + 1}) = ${formatKernelValue(matrix[i][j], 6)}`;
    });
  }
  const labels = [max, min].map((value) => createElement("span", {}, formatKernelValue(value, 3)));
  const colorScale = createElement("div", { className: "color-scale hint" }, ...labels);
  const stops = `rgb(${computeColor(max / scale)}), white ${(100 * max) / (max - min || 1)}%, rgb(${computeColor(min / scale)})`;
  colorScale.style.setProperty("--gradient", `linear-gradient(${stops})`);
  const band = createElement("div", { className: "band", hidden: true });
  return createElement("div", { className: "heat-map" }, createElement("div", {}, canvas, band), colorScale);
}

function markHeatMapRow(rowNumber) {
  const band = document.querySelector(".heat-map .band");
  if (!band) return;
  const percentage = 100 / band.previousSibling.height;
  band.hidden = rowNumber === null;
  Object.assign(band.style, { left: 0, right: 0, top: `${(rowNumber - 1) * percentage}%`, height: `${percentage}%` });
}
