// The map: a tile for each member of one group, which zooms to the group that is chosen.

// The room that a tile gets on average, in square pixels. It holds a short label.
const TILE_ROOM = 7000;
// However small its share, a tile has this part of the average size, so that it can be read and chosen.
const SMALLEST_TILE = 0.35;

/** The group whose members the map shows. */
const mapFocus = () => (!state.chosen ? root : isGroup(state.chosen) ? state.chosen : state.chosen.parent);

/** Cut a box in two, again and again, so that nodes that are neighbours in the order stay neighbours. */
function tiled(members, box) {
  const least = (SMALLEST_TILE * sum(members.map((node) => node.share))) / members.length || 1;
  const size = (some) => sum(some.map((node) => Math.max(node.share, least)));
  function cut(some, { x, y, w, h }) {
    if (some.length === 1) return [{ node: some[0], x, y, w, h }];
    const whole = size(some);
    let [count, before] = [1, size(some.slice(0, 1))];
    while (count < some.length - 1 && before + size([some[count]]) / 2 < whole / 2) before += size([some[count++]]);
    const at = before / whole;
    // Labels read across, so tiles are better wide than tall.
    const boxes =
      w > 1.5 * h
        ? [{ x, y, w: w * at, h }, { x: x + w * at, y, w: w * (1 - at), h }]
        : [{ x, y, w, h: h * at }, { x, y: y + h * at, w, h: h * (1 - at) }];
    return [...cut(some.slice(0, count), boxes[0]), ...cut(some.slice(count), boxes[1])];
  }
  return cut(sortedBy(members, (node) => node.place), box);
}

const ruler = document.createElement("canvas").getContext("2d");

/** As many whole words of a title as fit in a box, in the largest type that fits the first. */
function fitted(title, w, h, largest) {
  const words = title.split(" ");
  ruler.font = `600 100px ${getComputedStyle(document.body).fontFamily}`;
  const length = (text) => ruler.measureText(text).width / 100;
  const size = Math.min(largest, w / length(words[0]), h / 1.25);
  if (size < 9) return null;
  const lines = [""];
  for (const word of words) {
    const longer = `${lines.at(-1)} ${word}`.trim();
    if (length(longer) * size <= w + 0.01) lines[lines.length - 1] = longer;
    else if (length(word) * size <= w && (lines.length + 1) * 1.25 * size <= h) lines.push(word);
    else break;
  }
  const text = lines.join("\n").replace(/,$/, "");
  return { height: lines.length * 1.25 * size, element: html("bdi", { style: `font-size:${size}px` }, text) };
}

const placed = ({ x, y, w, h }) => `left:${x}px;top:${y}px;width:${w}px;height:${h}px`;

function mapTile(tile) {
  const { node, w, h } = tile;
  const label = fitted(titleOf(node), w - 14, isGroup(node) ? Math.min(h - 8, 36) : h - 8, 14);
  const room = { x: 3, y: (label?.height ?? 0) + 7, w: w - 9, h: h - (label?.height ?? 0) - 13 };
  const inner = isGroup(node) && room.h > 14 && tiled(node.children, room).map(innerTile);
  const figure = !isGroup(node) && room.h > 14 && w > 56 && html("small", {}, percent(node.share));
  const top = pathTo(node)[0];
  const hue = 200 + (330 * sortedBy(root.children, (each) => each.place).indexOf(top)) / root.children.length;
  const name = `${nounOf(node)} ${node.id}: ${titleOf(node)}, ${percent(node.share)}`;
  const button = nodeButton(node, "tile", label?.element ?? html("small", {}, String(node.id)), figure, inner);
  return fill(button, { style: `${placed(tile)};--hue:${hue}`, title: name, "aria-label": name }, []);
}

function innerTile(tile) {
  const label = tile.w > 40 && tile.h > 15 && fitted(titleOf(tile.node), tile.w - 8, tile.h - 4, 11);
  return html("span", { class: "inner", style: placed(tile) }, label?.element);
}

function drawMap(w) {
  const focus = mapFocus();
  const h = Math.max(Math.min(0.8 * w, 560), (TILE_ROOM * focus.children.length) / w);
  const tiles = tiled(focus.children, { x: 0, y: 0, w, h }).map(mapTile);
  return [levels.length > 1 && trail(focus, "map"), html("div", { class: "map", style: `height:${h}px` }, tiles)];
}

/** Links to the groups above a node, from the top. */
function trail(node, view) {
  const link = (to, text) => html("a", { href: addressOf(view, to) }, html("bdi", {}, text));
  const steps = pathTo(node).map((each) => [" › ", link(each, titleOf(each))]);
  return html("p", { class: "trail" }, link(null, `All ${page.noun}s`), steps);
}
