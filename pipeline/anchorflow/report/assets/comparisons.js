// The views that compare: later periods with earlier ones, and one value of the --by column with another.

/** The period from which on the last quarter of the documents lies. */
function lastQuarter({ cells, documents }) {
  let later = 0;
  const whole = sum(documents);
  return Math.max(1, cells.findLast((cell) => (later += documents[cell]) >= whole / 4));
}

let since = page.trends && lastQuarter(page.trends);
// The second may be one past the last cell, which stands for all the others.
const compared = page.groups && sortedBy(page.groups.cells, (cell) => -page.groups.documents[cell]).slice(0, 2);

const clearest = (found) => sortedBy(found.filter(({ least }) => least > 0), ({ least }) => -least);

function trendCard(node, caption, shadedFrom) {
  const axis = [solid[0], solid.at(-1)].map((cell) => html("span", {}, page.trends.labels[cell]));
  return nodeButton(node, "card", nodeLabel(node), span("caption", caption), sparkline(node, 200, 52, shadedFrom), html("small", {}, axis));
}

const cards = (id, items, size, draw) => html("div", { id, class: "cards" }, paged(items, size, draw));

function drawTrends() {
  const { cells, labels, unit } = page.trends;
  const level = levels[state.level];
  const peakCard = (node) => {
    const peak = peakCell(node);
    return trendCard(node, `Peak ${percent(estimateAt(page.trends, node, peak).mean)} in ${labels[peak]}`);
  };
  const sinceMenu = cells.length > 1 && menu("since", "Since", labels.slice(1), since - 1, (choice) => (since = choice + 1));
  const thin = cells.length - solid.length;
  return [
    html("div", { class: "menus" }, sinceMenu, levelMenu()),
    cells.length > 1 && risesAndFalls(level),
    part("All, by when they peak", cards("peaks", sortedBy(level, peakCell), 12, peakCard)),
    thin > 0 && help(`The lines leave out ${counted(thin, "period")} with too few ${page.row}s. The prevalence table has every ${unit}.`),
  ];
}

function risesAndFalls(level) {
  const { cells, labels } = page.trends;
  const changesOf = (some) => clearest(differences(page.trends, some, cells.slice(0, since), cells.slice(since)));
  const isNew = ({ first, second }) => first.mean < page.trends.new_part * second.mean;
  const changes = changesOf(level);
  // A new theme is often too small to move its group.
  const ofTopics = level.some(isGroup) ? changesOf(topics) : changes;
  const card = ({ node, first, second }) => trendCard(node, `${percent(first.mean)} before, ${percent(second.mean)} since`, since);
  const section = (id, heading, found) =>
    part(`${heading} since ${labels[since]}`, found.length ? cards(id, found, 6, card) : help("None, beyond what chance explains."));
  return [
    section("rose", "Rose", changes.filter((each) => each.rose && (isGroup(each.node) || !isNew(each)))),
    section("fell", "Fell", changes.filter((each) => !each.rose)),
    section("new", "New", ofTopics.filter(isNew)),
  ];
}

const othersThan = (cell) => page.groups.cells.filter((other) => other !== cell);

function drawGroups() {
  const { cells, labels, documents } = page.groups;
  if (cells.length < 2) return help(`Every ${page.row} has the same value, so there is nothing to compare.`);
  const options = labels.map((label, cell) => `${label} (${documents[cell].toLocaleString("en")})`);
  const [first, second] = compared;
  const isRest = second === cells.length;
  const names = [labels[first], isRest ? "all the others" : labels[second]];
  const found = clearest(differences(page.groups, levels[state.level], [first], isRest ? othersThan(first) : [second]));
  const scale = Math.max(0, ...found.flatMap((each) => [each.first.high, each.second.high]));
  const side = (which) => {
    const rows = found.filter(({ rose }) => rose === Boolean(which));
    const drawn = rows.length ? paged(rows, 5, (each) => comparisonRow(each, names, scale)) : help("None, beyond what chance explains.");
    return part(["More in ", html("bdi", {}, names[which])], html("div", { id: ["more-first", "more-second"][which] }, drawn));
  };
  return [
    html(
      "div",
      { class: "menus" },
      menu("first", "Compare", options, first, (cell) => (compared[0] = cell)),
      menu("second", "With", [...options, "all the others"], second, (cell) => (compared[1] = cell)),
      levelMenu(),
    ),
    side(0),
    side(1),
    cells.length > 2 && part("What stands out in each", paged(sortedBy(cells, (cell) => -documents[cell]), 8, standingOut)),
  ];
}

function comparisonRow({ node, first, second }, names, scale) {
  const line = (estimate, which) =>
    span(`measure side-${which}`, span("label", html("bdi", {}, names[which])), intervalFigures(estimate, scale));
  return nodeButton(node, "comparison", nodeLabel(node), [first, second].map(line));
}

function standingOut(cell) {
  const { labels, documents } = page.groups;
  const found = clearest(differences(page.groups, levels[state.level], othersThan(cell), [cell]));
  const best = found.filter(({ rose }) => rose).slice(0, 3);
  const scale = Math.max(0, ...best.map(({ second }) => second.high));
  const rows = best.map(({ node, second }) => nodeButton(node, "measure", nodeLabel(node), intervalFigures(second, scale)));
  const heading = html("h4", {}, html("bdi", {}, labels[cell]), html("small", {}, counted(documents[cell], page.row)));
  return html("div", { class: "cell" }, heading, rows.length ? rows : help("Nothing, beyond what chance explains."));
}
