// All that is known of one topic or group.

const EXAMPLES_OF_GROUP = 4;

function drawDetail(node, outerWidth) {
  return [
    html("p", { class: "eyebrow" }, `${nounOf(node)} ${node.id}`),
    html("h2", { id: "detail-title", dir: "auto" }, titleOf(node)),
    node.parent !== root && trail(node.parent, state.view),
    nodeFacts(node),
    node.flags.map(([, reason]) => html("p", { class: "warning" }, reason)),
    node.earlier && help(wordsThen(`Its first ${page.term}s`, node.earlier)),
    part(`${page.term}s, with their chance in the ${nounOf(node)}`, wordBars(node)),
    page.trends && part(`Prevalence by ${page.trends.unit}`, trendChart(node, outerWidth)),
    page.excerpts && part("Examples", examples(node)),
    page.groups && part(["Prevalence by ", html("bdi", {}, page.by), ", with 95% intervals"], cellBars(node)),
    node.related.length > 0 && relatedTopics(node),
  ];
}

function nodeFacts(node) {
  const within = topicsIn(node);
  const facts = {
    Share: percent(node.share),
    Holds: isGroup(node) && counted(within.length, page.noun),
    [isGroup(node) ? "Its topics lead" : `Main ${page.noun} of`]: counted(sum(within.map((topic) => topic.leading)), page.row),
    Coherence: node.coherence?.toFixed(2),
    Drift: node.drift?.toFixed(2),
    [`Anchor ${page.term}`]: node.anchor,
  };
  const entries = Object.entries(facts).filter(([, value]) => value);
  const items = entries.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", { dir: "auto" }, value)));
  return html("dl", { class: "facts" }, items);
}

function wordBars(node) {
  const words = shownWords(node);
  const scale = Math.max(...words.map((word) => word.weight)) || 1;
  const rows = words.map(({ text, weight }) =>
    html("div", { class: "measure" }, span("label", html("bdi", {}, text)), bar(weight / scale), span("figure", percent(weight))),
  );
  return html("div", { class: "word-bars" }, rows);
}

/** After a search, those that show the searched word come first, with the passage that holds it. */
function examples(node) {
  const largest = sortedBy(topicsIn(node).filter((topic) => topic.examples.length), (topic) => -topic.share);
  const all = isGroup(node) ? largest.slice(0, EXAMPLES_OF_GROUP).map((topic) => topic.examples[0]) : node.examples;
  if (!all.length) return help(`No ${page.row} is mainly about this ${nounOf(node)}.`);
  const hits = state.search?.results.find((result) => result.node === node)?.hits ?? [];
  const sought = [...(state.search?.terms.filter((term) => term.whole.length > 3) ?? []), ...hits.map(searchable)];
  const shows = (text) => marked(text, sought).some((run) => run instanceof Element);
  const terms = [...sought, ...shownWords(node).map((word) => searchable(word.text))];
  const quotes = all.map((each) => ({ ...each, text: [each.excerpt, ...(each.passages ?? []).filter(shows)].join(" ").replaceAll("… …", "… ") }));
  return sortedBy(quotes, ({ text }) => -shows(text)).map(({ document: id, weight, day, text }) => {
    const about = isGroup(node) ? [] : [`${percent(weight)} ${page.noun === "topic" ? "about this topic" : "likely"}`];
    const caption = html("figcaption", {}, [day, ...about, "id "].filter(Boolean).join(" · "), html("bdi", {}, id));
    return html("figure", { class: "example" }, html("blockquote", { dir: "auto" }, marked(text, terms)), caption);
  });
}

function cellBars(node) {
  const estimates = page.groups.labels.map((label, cell) => ({ label, ...estimateAt(page.groups, node, cell) }));
  const scale = Math.max(...estimates.map(({ high }) => high)) || 1;
  // By the low end of the interval, so that a cell of a few documents does not lead.
  return paged(sortedBy(estimates, ({ low }) => -low), 6, (each) =>
    html("div", { class: "measure" }, span("label", html("bdi", {}, each.label)), intervalFigures(each, scale)),
  );
}

function relatedTopics(topic) {
  const rows = topic.related.map(([id, similarity]) => {
    const other = nodesById.get(id);
    return nodeButton(other, "measure", nodeLabel(other), bar(similarity), span("figure", similarity.toFixed(2)));
  });
  return part(page.noun === "topic" ? "Occurs with, by correlation" : "Resembles, by cosine", rows);
}
