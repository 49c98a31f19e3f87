// Search, the slider, the choice of view and of topic.

const drawers = { trends: drawTrends, groups: drawGroups, map: drawMap, tree: drawTree, changes: drawChanges };
const wide = matchMedia("(min-width: 960px)");
const detail = find("#detail");
const listRows = findAll("#list .row");
const foldedSpellings = page.spellings.map(folded);

/** The topic's words that start with a search term, or null unless every term is found among them or in its name. */
function searchHits(topic) {
  const starts = (text, term) => text.startsWith(term) || text.includes(` ${term}`);
  const label = folded(`${topic.name ?? ""} ${topic.anchor ?? ""}`);
  const places = [...topic.words.keys()];
  const hits = state.terms.map((term) => places.filter((place) => starts(foldedSpellings[topic.words[place]], term)));
  if (!state.terms.every((term, index) => hits[index].length || starts(label, term))) return null;
  return [...new Set(hits.flatMap((found) => found.slice(0, 3)))].map((place) => wordAt(topic, place));
}

function showList() {
  const entries = listRows.map((row) => ({ row, hits: searchHits(topicOf(row)) }));
  for (const { row, hits } of entries) {
    const topic = topicOf(row);
    const afterTitle = shownWords(topic).slice(topic.name ? 0 : 3);
    const others = afterTitle.filter((word) => !hits?.some((hit) => hit.text === word.text));
    const marks = (hits ?? []).map((hit) => [html("mark", {}, hit.text), ", "]);
    find(".title bdi", row).textContent = titleOf(topic);
    replace(find(".words", row), marks, listed(others.slice(0, 8)));
    row.parentElement.hidden = !hits;
  }
  const ranked = sortedBy(entries, ({ hits }) => -sum((hits ?? []).map((hit) => hit.weight)));
  find("#list ol").append(...ranked.map(({ row }) => row.parentElement));
  const found = entries.filter(({ hits }) => hits).length;
  find("#matches").textContent = state.terms.length ? `Found in ${found} of ${counted(topics.length, page.noun)}.` : "";
}

function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

function showView() {
  for (const button of findAll("[data-view]")) {
    button.setAttribute("aria-pressed", button.dataset.view === state.view);
    find(`#${button.dataset.view}`).hidden = button.dataset.view !== state.view;
  }
  if (state.view in drawers) {
    const content = find(`#${state.view} .content`);
    replace(content, drawers[state.view](content.clientWidth));
    for (const element of content.querySelectorAll("[data-topic]")) {
      element.classList.toggle("unmatched", !searchHits(topicOf(element)));
    }
  }
  markChosen();
}

function markChosen() {
  for (const element of findAll(".views [data-topic]")) {
    element.setAttribute("aria-current", detail.open && topicOf(element) === state.chosen);
  }
}

function showDetail() {
  const content = find(".content", detail);
  if (detail.open) replace(content, drawDetail(state.chosen, content.clientWidth));
}

function choose(topic) {
  const cameFromDetail = detail.contains(document.activeElement);
  state.chosen = topic;
  if (!detail.open) detail.showModal();
  showDetail();
  markChosen();
  detail.scrollTop = 0;
  if (cameFromDetail) detail.focus();
  history.replaceState(null, "", `#topic-${topic.id}`);
}

function chooseFromAddress() {
  const topic = topicsById.get(Number(location.hash.match(/^#topic-(\d+)$/)?.[1]));
  if (topic) choose(topic);
}

/** On a wide screen the detail is always open beside the view; on a narrow one it opens over it. */
function placeDetail() {
  detail.close();
  detail.open = wide.matches;
  showView();
  showDetail();
}

function onClick({ target }) {
  const control = target.closest("[data-topic], [data-view], #close");
  if (control?.dataset.topic) {
    choose(topicOf(control));
  } else if (control?.dataset.view) {
    state.view = control.dataset.view;
    showView();
    scrollTo(0, Math.min(scrollY, find(".masthead").offsetHeight));
  } else if (control) {
    detail.close();
  }
}

/** Up and down move among a view's topics, and "/" goes to the search box. */
function onKey(event) {
  const { key, target } = event;
  const step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (key === "/" && target !== find("#search")) {
    find("#search").focus();
  } else if (step && target.matches(".views [data-topic]")) {
    const shown = findAll(`#${state.view} [data-topic]`).filter((element) => !element.closest("[hidden]"));
    const next = shown[shown.indexOf(target) + step];
    next?.focus();
    if (next && wide.matches) choose(topicOf(next));
  } else if ((key === "Enter" || key === " ") && target.matches("circle")) {
    choose(topicOf(target));
  } else {
    return;
  }
  event.preventDefault();
}

function onInput() {
  state.terms = folded(find("#search").value).split(/[\s,]+/).filter(Boolean);
  state.step = find("#slider").valueAsNumber;
  showList();
  showView();
  showDetail();
}

function start() {
  document.documentElement.classList.add("live");
  if (page.trends) for (const row of listRows) find(".spark", row).append(sparkline(topicOf(row), 84, 26));
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKey);
  document.addEventListener("input", onInput);
  wide.addEventListener("change", placeDetail);
  addEventListener("hashchange", chooseFromAddress);
  // A phone's address bar changes the height as the reader scrolls, which is no reason to draw again.
  let width = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth === width) return;
    width = innerWidth;
    showView();
    showDetail();
  });
  placeDetail();
  chooseFromAddress();
}

start();
