"use strict";

// The page's data, its state, and the builders of elements. Text only ever enters the page as text nodes.
// A node is a topic or a group of topics, and a cell is a period or a value of the --by column.

const page = JSON.parse(document.getElementById("data").textContent);

const find = (selector, within = document) => within.querySelector(selector);
const findAll = (selector, within = document) => [...within.querySelectorAll(selector)];
const sum = (values) => values.reduce((total, value) => total + value, 0);
const range = (count) => [...Array(count).keys()];

function sortedBy(items, key) {
  const keyed = Array.from(items, (item) => [key(item), item]);
  return keyed.sort((first, second) => first[0] - second[0]).map(([, item]) => item);
}

const nodes = page.nodes.map((node, index) => ({ flags: [], related: [], examples: [], ...node, index, children: [] }));
const nodesById = new Map(nodes.map((node) => [node.id, node]));
const root = { children: [] };
for (const node of sortedBy(nodes, (each) => -each.share)) {
  node.parent = nodesById.get(node.parent) ?? root;
  node.parent.children.push(node);
}

const isGroup = (node) => node.children.length > 0;
const topicsIn = (node) => (isGroup(node) ? node.children.flatMap(topicsIn) : [node]);
const pathTo = (node) => (node === root ? [] : [...pathTo(node.parent), node]);
const nodeOf = (element) => nodesById.get(Number(element.dataset.topic));
const topics = sortedBy(topicsIn(root), (topic) => -topic.share);

/** The nodes of each level, from the top. The last level is the topics. */
const levels = [root.children];
while (levels.at(-1).some(isGroup)) levels.push(levels.at(-1).flatMap((node) => (isGroup(node) ? node.children : node)));

const state = {
  view: "list",
  chosen: null,
  step: page.slider.start,
  search: null,
  level: Math.max(0, levels.findLastIndex((level) => level.length <= 100)),
};

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const span = (className, ...children) => html("span", { class: className }, children);
const help = (...children) => html("p", { class: "help" }, children);
const part = (heading, ...children) => [html("h3", {}, heading), children];

/** Small shares keep two digits, so that none reads as zero. */
function percent(value) {
  if (value < 1e-5) return value > 0 ? "<0.001%" : "0%";
  return `${(100 * value).toFixed(value < 0.000995 ? 3 : value < 0.00995 ? 2 : 1)}%`;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const nounOf = (node) => (isGroup(node) ? "group" : page.noun);
const titleOf = (node) => node.name ?? node.label;

/** A node's best words at the slider's step, as `anchorflow topics` ranks them. */
function shownWords(node, count = 16) {
  const relevance = (place) => node.weights[place] / page.frequencies[node.words[place]] ** (state.step / page.slider.steps);
  const places = sortedBy(node.words.keys(), (place) => -relevance(place)).slice(0, count);
  return places.map((place) => ({ text: page.spellings[node.words[place]], weight: node.weights[place] / 1e6 }));
}

const listed = (words) => words.map((word) => word.text).join(", ");
const nodeLabel = (node) => span("label", span("id", String(node.id)), html("bdi", {}, titleOf(node)));

/** An item is what the arrow keys move among. */
const nodeButton = (node, className, ...children) =>
  html("button", { class: `item ${className}`, "data-topic": node.id }, children);

/** The first few items, and a button that draws more in its own place. */
function paged(items, size, draw) {
  const drawn = items.slice(0, size).map(draw);
  if (items.length <= size) return drawn;
  const more = html("button", { class: "item more" }, `Show more (${(items.length - size).toLocaleString("en")} left)`);
  more.onclick = () => {
    const next = paged(items.slice(size), 2 * size, draw).flat(Infinity);
    more.replaceWith(...next);
    markChosen();
    (next[0].matches(".item") ? next[0] : find(".item", next[0]))?.focus();
  };
  return [drawn, more];
}

/** A labelled menu. The view is drawn again after a choice, and the menu keeps the focus. */
function menu(id, name, options, chosen, onChoice) {
  const select = html("select", { id }, options.map((text) => html("option", {}, text)));
  select.selectedIndex = chosen;
  select.onchange = () => {
    onChoice(select.selectedIndex);
    showView();
    find(`#${id}`).focus();
  };
  return html("label", {}, html("span", {}, name), select);
}

function levelMenu() {
  const names = levels.map((level) => counted(level.length, level.some(isGroup) ? "group" : page.noun));
  return levels.length > 1 && menu(`${state.view}-level`, "Level", names, state.level, (level) => (state.level = level));
}
