// Draws the charts of `svmcli.report.plots.chart` as SVG. Their coordinates are fractions of the axes.
const DEFAULT_ASPECT_RATIO = 0.75;
const TICK_CHARACTER_WIDTH = 7.5;
const LABEL_CHARACTER_WIDTH = 7.5;
const MARKER_REFERENCE_WIDTH = 480; // Markers have their given size in a plot of this width.
const PAINT_ORDER = ["area", "line", "points"];

function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function traceMarker(marker, x, y, radius) {
  if (marker === "square") return `M${x - radius},${y - radius}h${2 * radius}v${2 * radius}h${-2 * radius}z`;
  if (marker === "triangle") return `M${x},${y - 1.4 * radius}l${1.25 * radius},${2.15 * radius}h${-2.5 * radius}z`;
  const arc = `a${radius},${radius} 0 1 0`;
  return `M${x - radius},${y}${arc} ${2 * radius},0${arc} ${-2 * radius},0`;
}

/** `points` are in pixels, and null separates the parts of a line or an area. */
function drawSeries({ kind, color, size, marker, opacity, is_dashed: isDashed, label }, points) {
  const d = points
    .map((point, index) => {
      if (!point) return "";
      return kind === "points" ? traceMarker(marker, ...point, size) : `${points[index - 1] ? "L" : "M"}${point}`;
    })
    .join("");
  const outlineWidth = kind === "line" ? size : kind === "points" && { ring: 1.6, square: 0.8 }[marker];
  const paint = outlineWidth
    ? { fill: "none", stroke: color, "stroke-width": outlineWidth, "stroke-dasharray": isDashed ? "5 4" : "none" }
    : { fill: color, "fill-rule": kind === "area" ? "evenodd" : "nonzero" };
  return createSvgElement("path", { d, opacity, "stroke-linejoin": "round", "data-label": label, ...paint });
}

function drawLegend(charts) {
  const samples = { line: [[1, 7], [21, 7]], area: [[1, 1], [21, 1], [21, 13], [1, 13]], points: [[11, 7]] };
  // Series of different appearance keep their own entries, even if their labels are equal.
  const entries = new Map(
    charts
      .flatMap((chart) => chart.series.filter((series) => series.label))
      .map((series) => [[series.label, series.kind, series.color, series.marker].join(), series]),
  );
  const items = [...entries.values()].map((series) => {
    const size = series.kind === "points" ? { ring: 5.5, square: 5 }[series.marker] ?? 4 : series.size;
    const sample = createSvgElement("svg", {}, drawSeries({ ...series, size, label: "" }, samples[series.kind]));
    return createElement("span", {}, sample, series.label);
  });
  return createElement("div", { className: "legend" }, ...items);
}

function drawAxisLabel(text, maxWidth, attributes) {
  const maxLength = Math.max(Math.floor(maxWidth / LABEL_CHARACTER_WIDTH), 9);
  const characters = [...text];
  const half = Math.floor((maxLength - 1) / 2);
  const shortened =
    characters.length > maxLength ? [...characters.slice(0, half), "…", ...characters.slice(-half)].join("") : text;
  const title = createSvgElement("title", {}, text);
  return createSvgElement("text", { class: "label", "text-anchor": "middle", ...attributes }, shortened, title);
}

/** Return the SVG, and the conversions between its pixels and fractions of the axes. */
function drawChart(chart, container, width) {
  const style = getComputedStyle(container);
  const aspectRatio = Number(style.getPropertyValue("--aspect-ratio")) || DEFAULT_ASPECT_RATIO;
  const maxHeight = (Number(style.getPropertyValue("--max-height")) || Infinity) * document.documentElement.clientHeight;
  const measureTicks = ({ ticks }) => TICK_CHARACTER_WIDTH * Math.max(1, ...ticks.map(([, text]) => text.length));
  const [top, bottom, right] = [chart.title ? 24 : 8, 40, 12];
  const labelWidth = Math.min(26 + measureTicks(chart.y), 0.45 * width);
  const plotWidth = Math.max(Math.min(width - labelWidth - right, (maxHeight - top - bottom) / aspectRatio), 60);
  const plotHeight = Math.max(plotWidth * aspectRatio, 70);
  const left = labelWidth + (width - labelWidth - right - plotWidth) / 2;
  const baseline = top + plotHeight;
  const roundPixel = (value) => Math.round(10 * value) / 10;
  const toPixels = ([x, y]) => [roundPixel(left + x * plotWidth), roundPixel(baseline - y * plotHeight)];
  const toFractions = ([x, y]) => [(x - left) / plotWidth, (baseline - y) / plotHeight];

  const markerScale = Math.min(Math.max(plotWidth / MARKER_REFERENCE_WIDTH, 0.7), 1.6);
  // A nested <svg> clips the series to the axes.
  const viewBox = [left, top, plotWidth, plotHeight].join(" ");
  const clip = createSvgElement("svg", { x: left, y: top, width: plotWidth, height: plotHeight, viewBox });
  for (const series of PAINT_ORDER.flatMap((kind) => chart.series.filter((item) => item.kind === kind))) {
    const size = series.kind === "points" ? series.size * markerScale : series.size;
    const points = series.points.map((point) => (point.includes(null) ? null : toPixels(point)));
    clip.append(drawSeries({ ...series, size }, points));
  }
  const svg = createSvgElement("svg", { class: "chart", viewBox: `0 0 ${width} ${baseline + bottom}` }, clip);
  let axisPath = `M${left},${top}V${baseline}h${plotWidth}`;
  const stride = Math.ceil(((measureTicks(chart.x) + 4) * chart.x.ticks.length) / plotWidth);
  chart.x.ticks.forEach(([fraction, text], index) => {
    const [x] = toPixels([fraction, 0]);
    axisPath += `M${x},${baseline}v4`;
    if (index % stride) return;
    const anchor = x + (TICK_CHARACTER_WIDTH * text.length) / 2 > width ? "end" : "middle";
    svg.append(createSvgElement("text", { x, y: baseline + 17, "text-anchor": anchor }, text));
  });
  for (const [fraction, text] of chart.y.ticks) {
    const [, y] = toPixels([0, fraction]);
    axisPath += `M${left},${y}h-4`;
    svg.append(createSvgElement("text", { x: left - 7, y: y + 4, "text-anchor": "end" }, text));
  }
  const [centerX, centerY] = toPixels([0.5, 0.5]);
  const rotation = `translate(${left - labelWidth + 12} ${centerY}) rotate(-90)`;
  svg.append(
    createSvgElement("path", { class: "axis", d: axisPath }),
    drawAxisLabel(chart.x.label, plotWidth + 2 * right, { x: centerX, y: baseline + 35 }),
    drawAxisLabel(chart.y.label, plotHeight + 2 * top + 20, { transform: rotation }),
    drawAxisLabel(chart.title, width, { x: centerX, y: 14 }),
  );
  return { svg, toPixels, toFractions };
}

/** Draw each figure below `root` at its present width. */
function drawFigures(root) {
  for (const container of root.querySelectorAll("[data-charts]")) {
    const charts = JSON.parse(container.dataset.charts);
    const cells = charts.map(() => createElement("div"));
    container.replaceChildren(...cells);
    const widths = cells.map((cell) => cell.clientWidth);
    cells.forEach((cell, index) => cell.append(drawChart(charts[index], container, widths[index]).svg));
    container.parentElement.querySelector(".legend")?.remove();
    container.after(drawLegend(charts));
  }
}
