// The views that are lists: the tree that folds, the results of a search, and the changes since the last version.

// A model of so few topics fits on a screen or two with every group unfolded.
const MOST_TOPICS_UNFOLDED = 30;
const unfolded = new Set(topics.length <= MOST_TOPICS_UNFOLDED ? nodes.filter(isGroup) : []);
const added = new Set(page.changes.added);

const badgesOf = (node) => [...node.flags, ...(added.has(node.id) ? [["new", "Added in this version."]] : [])];

/** Its best words that the title does not show, after any that the search found. */
function wordLine(node, hits) {
  const inTitle = new Set([...titleOf(node).split(/,\s*|\s+/), ...hits]);
  const others = shownWords(node, 12).filter((word) => !inTitle.has(word.text));
  return html("span", { class: "words", dir: "auto" }, hits.map((hit) => [html("mark", {}, hit), ", "]), listed(others.slice(0, 8)));
}

function nodeRow(node, scale, hits = [], withPath = false) {
  const badges = badgesOf(node).map(([label, reason]) => html("span", { class: `flag ${label}`, title: reason }, label));
  const size = isGroup(node) && span("size", counted(topicsIn(node).length, page.noun));
  const path = withPath && node.parent !== root && span("path", "in ", html("bdi", {}, titleOf(node.parent)));
  return nodeButton(
    node,
    "row",
    span("id", String(node.id)),
    span("summary", span("title", html("bdi", {}, titleOf(node))), size, badges, wordLine(node, hits), path),
    page.trends && span("spark", sparkline(node, 84, 26)),
    span("share", percent(node.share), bar(node.share / scale)),
  );
}

function rowHeads() {
  const names = { id: "Id", summary: `Name and ${page.term}s`, ...(page.trends && { spark: "Trend" }), share: "Share" };
  return html("div", { class: "row heads" }, Object.entries(names).map(([className, name]) => span(className, name)));
}

function branch(parent) {
  const items = parent.children.map((node) => {
    const item = html("li", {}, nodeRow(node, parent.children[0].share));
    if (isGroup(node)) setFolding(item.firstChild, unfolded.has(node));
    return item;
  });
  const about = parent !== root && html("a", { class: "about", href: `#about-${parent.id}` }, "About this group");
  return html("ul", { class: "rows" }, about && html("li", {}, about), items);
}

/** A group's rows are made when it is unfolded, so the page opens as fast with thousands of topics as with ten. */
function setFolding(row, isOpen) {
  const node = nodeOf(row);
  row.setAttribute("aria-expanded", isOpen);
  row.nextSibling?.remove();
  if (isOpen) row.after(branch(node));
  unfolded[isOpen ? "add" : "delete"](node);
}

function drawList() {
  if (!state.search) return [rowHeads(), branch(root)];
  const { results } = state.search;
  const scale = Math.max(0, ...results.map(({ node }) => node.share));
  return results.length > 0 && [rowHeads(), paged(results, 20, ({ node, hits }) => nodeRow(node, scale, hits, true))];
}

function drawChanges() {
  const { retired, themes } = page.changes;
  const fresh = topics.filter((topic) => added.has(topic.id));
  const moved = sortedBy(topics.filter((topic) => topic.drift), (topic) => -topic.drift);
  const newRow = (topic) => nodeRow(topic, fresh[0].share, [], true);
  return [
    fresh.length > 0 && part(counted(fresh.length, `new ${page.noun}`), rowHeads(), paged(fresh, 20, newRow)),
    retired.length > 0 && part(counted(retired.length, `retired ${page.noun}`), paged(retired, 20, retiredEntry)),
    themes.length > 0 &&
      part(`Themes that no ${page.noun} explains`, themes.map((words) => html("p", { class: "warning", dir: "auto" }, words.join(", ")))),
    moved.length > 0 &&
      part(
        "Drift",
        help(`How far a ${page.noun}'s ${page.term}s have moved since its id was given, from 0 (the same) to 1 (nothing in common).`),
        paged(moved, 20, driftRow),
      ),
  ];
}

const wordsThen = (when, words) => words && span("words", `${when}: `, html("bdi", {}, words.join(", ")));

function retiredEntry({ id, name, words, successor }) {
  const nearest = nodesById.get(successor);
  return html(
    "div",
    { class: "retired" },
    span("label", span("id", String(id)), html("bdi", { class: "title" }, name ?? words?.slice(0, 3).join(", "))),
    wordsThen("Was", words),
    nearest && nodeButton(nearest, "link", "Nearest now: ", nodeLabel(nearest)),
  );
}

function driftRow(topic) {
  const now = topic.earlier && shownWords(topic, topic.earlier.length).map((word) => word.text);
  const title = span("title", html("bdi", {}, titleOf(topic)));
  const summary = span("summary", title, wordsThen("Was", topic.earlier), wordsThen("Now", now));
  return nodeButton(topic, "row", span("id", String(topic.id)), summary, span("share", topic.drift.toFixed(2), bar(topic.drift)));
}
