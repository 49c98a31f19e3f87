// Estimates by period and by group, and the bars and line charts that show them.

/** Undo `_packed` of content.py. */
function unpacked(text) {
  const bytes = atob(text);
  const values = new Float32Array(bytes.length / 2);
  for (let at = 0; at < values.length; at++) {
    values[at] = ((bytes.charCodeAt(2 * at) + 256 * bytes.charCodeAt(2 * at + 1)) / 65535) ** 2;
  }
  return values;
}

for (const series of [page.trends, page.groups].filter(Boolean)) {
  for (const name of ["mean", "low", "high"]) series[name] = unpacked(series[name]);
  series.cells = range(series.labels.length);
}

function estimateAt(series, node, cell) {
  const at = node.index * series.cells.length + cell;
  return { mean: series.mean[at], low: series.low[at], high: series.high[at], documents: series.documents[cell] };
}

/** One estimate for several cells together. */
function pooled(series, node, cells) {
  if (cells.length === 1) return estimateAt(series, node, cells[0]);
  let [documents, total, squares] = [0, 0, 0];
  for (const cell of cells) {
    const each = estimateAt(series, node, cell);
    documents += each.documents;
    total += each.documents * each.mean;
    squares += ((each.documents * (each.high - each.low)) / 2) ** 2;
  }
  const [mean, margin] = [total / documents, Math.sqrt(squares) / documents];
  return { mean, low: Math.max(mean - margin, 0), high: Math.min(mean + margin, 1), documents };
}

/** How each node differs between two sets of cells. `least` is the part of the difference that chance cannot explain. */
function differences(series, level, firstCells, secondCells) {
  const bar = page.chance_bars[level.length];
  return level.map((node) => {
    const [first, second] = [firstCells, secondCells].map((cells) => pooled(series, node, cells));
    const [lower, upper] = first.mean < second.mean ? [first, second] : [second, first];
    const margin = bar * Math.hypot(lower.high - lower.mean, upper.mean - upper.low);
    return { node, first, second, rose: second.mean > first.mean, least: upper.mean - lower.mean - margin };
  });
}

const bounds = ({ low, high }) => `${percent(low)} to ${percent(high)}`;
const described = (each) => `${percent(each.mean)} (${bounds(each)}), ${counted(each.documents, page.row)}`;
const width = (part) => `${(100 * Math.min(part, 1)).toFixed(1)}%`;
const bar = (part) => span("bar", html("i", { style: `width:${width(part)}` }));

/** A bar with a dot and an interval, and the same in figures. */
function intervalFigures(estimate, scale) {
  const { mean, low, high } = estimate;
  const band = html("i", { class: "interval", style: `left:${width(low / scale)};width:${width((high - low) / scale)}` });
  const dot = html("i", { class: "estimate", style: `left:${width(mean / scale)}` });
  return [span("bar", band, dot), span("figure", html("b", {}, percent(mean)), html("small", {}, bounds(estimate)))];
}

const median = (values) => sortedBy(values, (value) => value)[values.length >> 1];

/** The periods, in runs that no long gap interrupts. A line across a gap would show a trend that nobody saw. */
function unbrokenRuns(cells, days) {
  const steps = cells.slice(1).map((cell, place) => days[cell] - days[cells[place]]);
  const longGap = Math.max(5 * median(steps), sum(steps) / 20);
  const runs = [[cells[0]]];
  steps.forEach((step, place) => (step > longGap ? runs.push([cells[place + 1]]) : runs.at(-1).push(cells[place + 1])));
  return runs;
}

/** The periods that the lines go through. One with few documents would set the scale and make false peaks. */
const solid = page.trends?.solid;
const trendRuns = page.trends && unbrokenRuns(solid, page.trends.days);
const peakCell = (node) => sortedBy(solid, (cell) => -estimateAt(page.trends, node, cell).mean)[0];

/** A node's line and interval band in a box, and the box's scales. */
function trendShapes(node, boxWidth, height, ceiling = 1.1 * estimateAt(page.trends, node, peakCell(node)).mean) {
  const { days } = page.trends;
  const [start, length] = [days[solid[0]], days[solid.at(-1)] - days[solid[0]]];
  const x = (cell) => (length ? (boxWidth * (days[cell] - start)) / length : boxWidth / 2);
  const y = (value) => height * (1 - Math.min(value / (ceiling || 1), 1));
  const points = (run, name) => run.map((cell) => [x(cell).toFixed(1), y(estimateAt(page.trends, node, cell)[name]).toFixed(1)]);
  const band = trendRuns.map((run) => `M${[...points(run, "high"), ...points(run, "low").reverse()].join(" ")}Z`);
  // The closing "h0" leaves a dot where a run has only one period.
  const line = trendRuns.map((run) => `M${points(run, "mean").join(" ")}h0`);
  const path = (kind, parts) => svg("path", { class: kind, d: parts.join("") });
  return { x, y, shapes: [path("band", band), path("line", line)] };
}

/** A small chart, shaded from the period `since` on. */
function sparkline(node, boxWidth, height, since) {
  const { x, shapes } = trendShapes(node, boxWidth, height);
  const left = since && Math.max(0, Math.min(x(since), boxWidth - 3));
  const shade = since && svg("rect", { class: "shade", x: left, width: boxWidth - left, height });
  const frame = { width: boxWidth, height, viewBox: `0 0 ${boxWidth} ${height}`, preserveAspectRatio: "none" };
  return svg("svg", { class: "trend", "aria-hidden": true, ...frame }, shade, shapes);
}

/** A step of 1, 2 or 5 times a power of ten that reaches `top` in at most four. */
function tickStep(top) {
  const power = 10 ** Math.floor(Math.log10(top / 4));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => 4 * step >= top);
}

function trendAxes(x, y, boxWidth, step, ticks) {
  const rules = range(ticks + 1).map((tick) => [
    svg("line", { class: "rule", x1: 0, x2: boxWidth, y1: y(tick * step), y2: y(tick * step) }),
    svg("text", { x: -6, y: y(tick * step) + 4, "text-anchor": "end" }, `${Number((100 * tick * step).toFixed(3))}%`),
  ]);
  const label = (cell, anchor) => svg("text", { x: x(cell), y: y(0) + 16, "text-anchor": anchor }, page.trends.labels[cell]);
  const middle = solid[solid.length >> 1];
  const hasRoom = Math.min(x(middle), boxWidth - x(middle)) > 110;
  return [rules, label(solid[0], "start"), hasRoom && label(middle, "middle"), solid.length > 1 && label(solid.at(-1), "end")];
}

/** The full chart. Pointing at it, or the arrow keys, read out a period. */
function trendChart(node, outerWidth) {
  const { labels, unit } = page.trends;
  const [left, boxWidth, height] = [44, outerWidth - 48, 110];
  const peak = estimateAt(page.trends, node, peakCell(node));
  const top = Math.max(0.0001, Math.min(peak.high, 1.4 * peak.mean));
  const step = tickStep(top);
  const ticks = Math.ceil(top / step);
  const { x, y, shapes } = trendShapes(node, boxWidth, height, ticks * step);
  const dot = svg("circle", { r: 4 });
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const frame = { width: outerWidth, height: height + 28, viewBox: `${-left} -6 ${outerWidth} ${height + 28}` };
  const name = `Prevalence by ${unit}. The arrow keys read out each ${unit}.`;
  const axes = trendAxes(x, y, boxWidth, step, ticks);
  const chart = svg("svg", { class: "trend", role: "img", "aria-label": name, tabindex: 0, ...frame }, axes, shapes, dot);

  let current;
  function point(place) {
    current = Math.max(0, Math.min(place, solid.length - 1));
    const estimate = estimateAt(page.trends, node, solid[current]);
    fill(dot, { cx: x(solid[current]), cy: y(estimate.mean) }, []);
    readout.textContent = `${labels[solid[current]]}: ${described(estimate)}`;
  }
  chart.onpointermove = chart.onpointerdown = (event) => {
    const across = event.clientX - chart.getBoundingClientRect().left - left;
    point(sortedBy(solid.keys(), (place) => Math.abs(x(solid[place]) - across))[0]);
  };
  chart.onkeydown = (event) => point(current + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0));
  point(solid.indexOf(peakCell(node)));
  return [chart, readout];
}
