// All that is known of one topic.

const GROUPS_UNFOLDED = 6;

const part = (heading, ...children) => [html("h3", {}, heading), children];

function drawDetail(topic, width) {
  return [
    html("p", { class: "eyebrow" }, `${page.noun} ${topic.id}`),
    html("h2", { id: "detail-title", dir: "auto" }, titleOf(topic)),
    topicFacts(topic),
    topicWarnings(topic).map((warning) => html("p", { class: "warning" }, warning)),
    part(`${page.term}s`, wordBars(topic)),
    page.trends && part(`By ${page.trends.unit}`, trendChart(topic, width)),
    page.excerpts && part("Examples", examples(topic)),
    page.groups && part(`By ${page.by}`, groupBars(topic)),
    topic.related.length > 0 && part(page.noun === "topic" ? "Occurs with" : "Resembles", relatedTopics(topic)),
  ];
}

function topicFacts(topic) {
  const facts = {
    Share: percent(topic.share),
    [`Main ${page.noun} of`]: counted(topic.leading, page.row),
    Coherence: topic.coherence.toFixed(2),
    Anchor: topic.anchor,
    Drift: page.drift[topic.id]?.toFixed(3),
  };
  const entries = Object.entries(facts).filter(([, value]) => value);
  const items = entries.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", { dir: "auto" }, value)));
  return html("dl", { class: "facts" }, items);
}

function topicWarnings(topic) {
  const late = `${counted(topic.unscored, page.row)} were scored before it was added, and count as having none of it.`;
  return [...topic.flags.map(([, reason]) => reason), ...(topic.unscored ? [late] : [])];
}

function wordBars(topic) {
  const words = shownWords(topic);
  const scale = Math.max(...words.map((word) => word.weight)) || 1;
  const rows = words.map(({ text, weight }) => {
    const label = html("span", { class: "label", title: text }, html("bdi", {}, text));
    return html("div", { class: "measure" }, label, bar(weight / scale), html("span", {}, percent(weight)));
  });
  return html("div", { class: "word-bars" }, rows);
}

function examples(topic) {
  if (!topic.examples.length) return html("p", { class: "help" }, `No example of this ${page.noun} was found.`);
  const words = new Set(shownWords(topic).map((word) => folded(word.text)));
  return topic.examples.map(({ document: id, weight, excerpt }) => {
    const runs = excerpt.split(/([\p{L}\p{M}\p{N}_]+)/u);
    const marked = runs.map((run) => (words.has(folded(run)) ? html("mark", {}, run) : run));
    const caption = html("figcaption", {}, `${percent(weight)} · `, html("bdi", {}, id));
    return html("figure", { class: "example" }, html("blockquote", { dir: "auto" }, marked), caption);
  });
}

function groupBars(topic) {
  const scale = Math.max(...page.groups.high[topic.place]) || 1;
  const estimates = page.groups.labels.map((label, cell) => ({ label, ...estimateAt(page.groups, topic, cell) }));
  const rows = sortedBy(estimates, (estimate) => -estimate.mean).map((estimate) => {
    const label = html("span", { class: "label", title: estimate.label }, html("bdi", {}, estimate.label));
    return html("div", { class: "measure" }, label, intervalFigures(estimate, scale));
  });
  const rest = rows.splice(GROUPS_UNFOLDED);
  return [rows, rest.length > 0 && html("details", {}, html("summary", {}, `${rest.length} more`), rest)];
}

function relatedTopics(topic) {
  return topic.related.map(([id, similarity]) => {
    const other = topicsById.get(id);
    return topicButton(other, "measure", topicLabel(other), bar(similarity), html("span", {}, similarity.toFixed(2)));
  });
}
