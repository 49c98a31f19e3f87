// The map and the tree. Nodes are numbered as in layout.py: topics first, then each join.

const root = topics.length + page.tree.length - 1;
const childrenOf = (node) => (node < topics.length ? [] : page.tree[node - topics.length]);
const leavesOf = (node) => (node < topics.length ? [node] : childrenOf(node).flatMap(leavesOf));

/** A hue for each of the largest branches that are still small, and for all their nodes. */
function branchHues() {
  const mostLeaves = 1.7 * Math.sqrt(topics.length);
  const goldenAngle = 137.5;
  const hues = new Map();
  let next = 0;
  function paint(node, hue) {
    if (hue === undefined && leavesOf(node).length <= mostLeaves) hue = (215 + goldenAngle * next++) % 360;
    hues.set(node, hue);
    for (const child of childrenOf(node)) paint(child, hue);
  }
  paint(root);
  return hues;
}

const hues = branchHues();
const branchStyle = (node) => (hues.get(node) === undefined ? {} : { class: "branch", style: `--hue:${hues.get(node)}` });

function drawMap(width) {
  const height = Math.min(Math.max(width * 0.85, 420), 700);
  const margin = 16;
  const places = page.circles.map(([x, y, radius]) => ({
    x: margin + x * (width - 2 * margin),
    y: margin + y * (height - 2 * margin),
    r: radius * (Math.min(width, height) - 2 * margin),
  }));
  const links = topics.map((topic) =>
    topic.related.slice(0, 2).map(([id]) => {
      const [from, to] = [places[topic.place], places[topicsById.get(id).place]];
      return svg("line", { x1: from.x, y1: from.y, x2: to.x, y2: to.y });
    }),
  );
  const circles = topics.map((topic) => {
    const { x, y, r } = places[topic.place];
    const control = { "data-topic": topic.id, role: "button", tabindex: 0 };
    const title = svg("title", {}, `${topic.id} ${titleOf(topic, 5)}`);
    return svg("circle", { cx: x, cy: y, r, ...control, ...branchStyle(topic.place) }, title);
  });
  return svg("svg", { class: "map", width, height }, links, circles, mapLabels(places, width));
}

/** Larger topics are labelled first, and a label that would cover another is left out. */
function mapLabels(places, width) {
  const taken = [];
  return topics.map((topic) => {
    const text = [...titleOf(topic, 1)].slice(0, 22).join("");
    const half = 3.3 * text.length + 3;
    const { x, y } = places[topic.place];
    const box = { x: Math.max(half, Math.min(x, width - half)), y, half };
    if (taken.some((other) => Math.abs(other.x - box.x) < other.half + half && Math.abs(other.y - y) < 14)) return null;
    taken.push(box);
    return svg("text", { x: box.x, y: y + 4, "aria-hidden": true }, text);
  });
}

function drawTree(outerWidth) {
  const [width, rowHeight] = [Math.min(220, outerWidth * 0.3), 28];
  const leaves = leavesOf(root);
  const points = new Map(leaves.map((leaf, row) => [leaf, { x: width, y: (row + 0.5) * rowHeight }]));
  const paths = page.tree.map(([first, second], join) => {
    const node = topics.length + join;
    const [upper, lower] = [points.get(first), points.get(second)];
    const x = 1 + (width - 12) * (1 - (join + 1) / page.tree.length);
    points.set(node, { x, y: (upper.y + lower.y) / 2 });
    return svg("path", { d: `M${upper.x},${upper.y}H${x}V${lower.y}H${lower.x}`, ...branchStyle(node) });
  });
  const rows = leaves.map((leaf) =>
    fill(topicButton(topics[leaf], "leaf", topicLabel(topics[leaf], 6)), { style: `height:${rowHeight}px` }, []),
  );
  const branches = svg("svg", { width, height: leaves.length * rowHeight, "aria-hidden": true }, paths);
  return html("div", { class: "tree" }, branches, html("div", {}, rows));
}
