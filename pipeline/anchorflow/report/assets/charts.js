// Bars and line charts.

const bar = (part) => html("span", { class: "bar" }, html("i", { style: `width:${percent(part)}` }));

/** One topic in one cell (a period or a group) of `series`. */
function estimateAt(series, topic, cell) {
  const [mean, low, high] = [series.mean, series.low, series.high].map((values) => values[topic.place][cell]);
  return { mean, low, high, overall: series.overall[topic.place], documents: series.documents[cell] };
}

const described = ({ mean, low, high, documents }) =>
  `${percent(mean)} (${percent(low)} to ${percent(high)}), ${counted(documents, page.row)}`;

function intervalBar(estimate, scale) {
  const at = (value) => percent(value / scale);
  return html(
    "span",
    { class: "bar", role: "img", title: described(estimate) },
    html("i", { class: "interval", style: `left:${at(estimate.low)};width:${at(estimate.high - estimate.low)}` }),
    html("i", { class: "overall", style: `left:${at(estimate.overall)}` }),
    html("i", { class: "estimate", style: `left:${at(estimate.mean)}` }),
  );
}

/** The top of a topic's scale. The wide interval of a thin period may not flatten the line. */
function trendCeiling(topic) {
  const { mean, high } = page.trends;
  return Math.max(0.001, Math.min(Math.max(...high[topic.place]), 1.4 * Math.max(...mean[topic.place])));
}

/** The periods, in runs that no long gap interrupts. A line across a gap would show a trend that nobody saw. */
function unbrokenRuns(days) {
  const steps = days.slice(1).map((day, cell) => day - days[cell]);
  const longGap = Math.max(5 * sortedBy(steps, (step) => step)[steps.length >> 1], (days.at(-1) - days[0]) / 20);
  const runs = [[0]];
  steps.forEach((step, cell) => (step > longGap ? runs.push([cell + 1]) : runs.at(-1).push(cell + 1)));
  return runs;
}

const trendRuns = page.trends && unbrokenRuns(page.trends.days);

/** A topic's line and interval band in a box, and the box's scales. */
function trendShapes(topic, width, height, ceiling = trendCeiling(topic)) {
  const { days, mean, low, high } = page.trends;
  const span = days.at(-1) - days[0];
  const x = (cell) => (span ? (width * (days[cell] - days[0])) / span : width / 2);
  const y = (value) => height * (1 - Math.min(value / ceiling, 1));
  const points = (run, values) => run.map((cell) => [x(cell).toFixed(1), y(values[topic.place][cell]).toFixed(1)]);
  const band = trendRuns.map((run) => `M${[...points(run, high), ...points(run, low).reverse()].join(" ")}Z`);
  // The closing "h0" leaves a dot where a run has only one period.
  const line = trendRuns.map((run) => `M${points(run, mean).join(" ")}h0`);
  const path = (kind, parts) => svg("path", { class: kind, d: parts.join("") });
  return { x, y, shapes: [path("band", band), path("line", line)] };
}

function sparkline(topic, width, height) {
  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" };
  return svg("svg", { class: "trend", "aria-hidden": true, ...frame }, trendShapes(topic, width, height).shapes);
}

/** By the low end of the interval, so that a few documents do not make a peak. */
function peakCell(topic) {
  const lows = page.trends.low[topic.place];
  return lows.indexOf(Math.max(...lows));
}

/** A step of 1, 2 or 5 times a power of ten that reaches `top` in at most four. */
function tickStep(top) {
  const power = 10 ** Math.floor(Math.log10(top / 4));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => 4 * step >= top);
}

function trendAxes(x, y, width, step, ticks) {
  const { labels } = page.trends;
  const last = labels.length - 1;
  const levels = Array.from({ length: ticks + 1 }, (_, tick) => [
    svg("line", { class: "rule", x1: 0, x2: width, y1: y(tick * step), y2: y(tick * step) }),
    svg("text", { x: -6, y: y(tick * step) + 4, "text-anchor": "end" }, `${Number((100 * tick * step).toFixed(3))}%`),
  ]);
  const label = (cell, anchor) => svg("text", { x: x(cell), y: y(0) + 16, "text-anchor": anchor }, labels[cell]);
  const middle = Math.round(last / 2);
  const hasRoom = Math.min(x(middle), width - x(middle)) > 110;
  return [levels, label(0, "start"), hasRoom && label(middle, "middle"), last > 0 && label(last, "end")];
}

/** The full chart. Pointing at it, or the arrow keys, read out a period. */
function trendChart(topic, outerWidth) {
  const { labels } = page.trends;
  const [left, width, height] = [40, outerWidth - 44, 110];
  const step = tickStep(trendCeiling(topic));
  const ticks = Math.ceil(trendCeiling(topic) / step);
  const { x, y, shapes } = trendShapes(topic, width, height, ticks * step);
  const dot = svg("circle", { r: 4 });
  const readout = html("p", { class: "readout", "aria-live": "polite" });
  const frame = { width: outerWidth, height: height + 28, viewBox: `${-left} -6 ${outerWidth} ${height + 28}` };
  const name = `Share by ${page.trends.unit}. The arrow keys read out each ${page.trends.unit}.`;
  const axes = trendAxes(x, y, width, step, ticks);
  const chart = svg("svg", { class: "trend", role: "img", "aria-label": name, tabindex: 0, ...frame }, axes, shapes, dot);

  let current;
  function point(cell) {
    current = Math.max(0, Math.min(cell, labels.length - 1));
    const estimate = estimateAt(page.trends, topic, current);
    fill(dot, { cx: x(current), cy: y(estimate.mean) }, []);
    readout.textContent = `${labels[current]}: ${described(estimate)}`;
  }
  chart.onpointermove = chart.onpointerdown = (event) => {
    const across = event.clientX - chart.getBoundingClientRect().left - left;
    point(sortedBy(labels.keys(), (cell) => Math.abs(x(cell) - across))[0]);
  };
  chart.onkeydown = (event) => point(current + ({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0));
  point(peakCell(topic));
  return [chart, readout];
}
