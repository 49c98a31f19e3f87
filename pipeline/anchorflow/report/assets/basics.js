"use strict";

// The page's data, its state, and the builders of elements. Text only ever enters the page as text nodes.

const page = JSON.parse(document.getElementById("data").textContent);
const topics = page.topics.map((topic, place) => ({ ...topic, place }));
const topicsById = new Map(topics.map((topic) => [topic.id, topic]));
const state = { view: "list", chosen: topics[0], step: page.slider.start, terms: [] };

const find = (selector, within = document) => within.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const topicOf = (element) => topicsById.get(Number(element.dataset.topic));

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const percent = (value) => `${(100 * value).toFixed(value > 0 && value < 0.001 ? 2 : 1)}%`;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const sortedBy = (items, key) => [...items].sort((first, second) => key(first) - key(second));

/** Without case or accents, for searching. */
const folded = (text) => text.toLowerCase().normalize("NFD").replace(/[\u0300-\u036f]/g, "").replaceAll("_", " ");

const wordAt = (topic, place) => ({ text: page.spellings[topic.words[place]], weight: topic.weights[place] / 1e6 });
const shownWords = (topic) => topic.orders[state.step].map((place) => wordAt(topic, place));
const listed = (words) => words.map((word) => word.text).join(", ");
const titleOf = (topic, count = 3) => topic.name ?? listed(shownWords(topic).slice(0, count));

function topicLabel(topic, count) {
  const id = html("span", { class: "id" }, String(topic.id));
  return html("span", { class: "label" }, id, html("bdi", {}, titleOf(topic, count)));
}

const topicButton = (topic, className, ...children) =>
  html("button", { class: className, "data-topic": topic.id }, children);
