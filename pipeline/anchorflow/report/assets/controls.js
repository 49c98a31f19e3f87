// The address, the keyboard, search and the slider. The address holds the view and the chosen node, so Back works.

const drawers = { list: drawList, trends: drawTrends, groups: drawGroups, map: drawMap, changes: drawChanges };
const wide = matchMedia("(min-width: 960px)");
const [detail, searchBox] = [find("#detail"), find("#search")];
const shownItems = () => findAll(`#view-${state.view} .item`);

/** Such as #topic-7, #map or #map/group-120. */
function addressOf(view, node) {
  return `#${[view !== "list" && view, node && `${isGroup(node) ? "group" : "topic"}-${node.id}`].filter(Boolean).join("/")}`;
}

function go(view, node, how = "pushState") {
  const address = addressOf(view, node);
  if (address !== (location.hash || "#")) history[how]({ isInside: how === "pushState" }, "", address);
  followAddress();
}

function followAddress() {
  const [, named, kind, id] = location.hash.match(/^#(?:([a-z]+)(?:\/|$))?(?:(topic|group|about)-(.+))?/) ?? [];
  const view = Object.hasOwn(drawers, named) && find(`#view-${named}`) ? named : "list";
  const [before, focusBefore, hadFocus] = [state.view, mapFocus(), document.activeElement];
  state.view = view;
  state.chosen = nodesById.get(Number(id)) ?? null;
  replace(find("#notice"), id && !state.chosen && missing(id));

  const closed = view === "list" && !state.search && state.chosen ? pathTo(state.chosen.parent).filter((each) => !unfolded.has(each)) : [];
  for (const group of closed) unfolded.add(group);
  const hasZoomed = view === "map" && mapFocus() !== focusBefore;
  if (view !== before || hasZoomed || closed.length || !find(`#view-${view} .content`).firstChild) showView();
  if (view !== before) scrollToViews();
  // On a narrow screen a group unfolds or zooms in place, and has a link to its details.
  showDetail(Boolean(state.chosen) && (!isGroup(state.chosen) || kind === "about"));
  const current = markChosen();
  if (!hadFocus.isConnected) (hadFocus.closest(".map, .trail") || !detail.open ? shownItems().find((item) => item.tabIndex === 0) : detail)?.focus({ preventScroll: true });
  if (current && !current.contains(document.activeElement)) current.scrollIntoView({ block: "nearest" });
}

function missing(id) {
  const retired = page.changes.retired.find((each) => String(each.id) === id);
  const text = retired ? `The ${page.noun} with id ${id} was retired in this version.` : `This version has no ${page.noun} with id ${id}.`;
  return [html("p", { class: "warning" }, text), retired && retiredEntry(retired)];
}

const scrollToViews = () => scrollTo(0, Math.min(scrollY, find(".masthead").offsetHeight));

function showView() {
  for (const button of findAll("[data-view]")) {
    const section = find(`#view-${button.dataset.view}`);
    button.setAttribute("aria-pressed", button.dataset.view === state.view);
    section.hidden = button.dataset.view !== state.view;
    find(".content", section).replaceChildren();
  }
  const content = find(`#view-${state.view} .content`);
  replace(content, drawers[state.view](content.clientWidth));
  markChosen();
}

/** A view's items are one tab stop, so the next one is the chosen topic's details. */
function markChosen() {
  const items = shownItems();
  const chosen = items.filter((item) => nodeOf(item) === state.chosen);
  const stop = [document.activeElement, ...chosen, items[0]].find((item) => items.includes(item));
  for (const item of items) {
    item.tabIndex = item === stop ? 0 : -1;
    if (chosen.includes(item)) item.setAttribute("aria-current", true);
    else item.removeAttribute("aria-current");
  }
  return chosen.includes(stop) ? stop : chosen[0];
}

/** On a wide screen the details are always open beside the view; on a narrow one they open over it. */
function showDetail(opensOver = detail.open) {
  if (wide.matches) detail.open = true;
  else if (!opensOver) detail.close();
  else if (!detail.open) detail.showModal();
  const content = find(".content", detail);
  const fallback = find("#notice").firstChild ? null : (state.search?.results[0]?.node ?? root.children[0]);
  const node = state.chosen ?? fallback;
  replace(content, detail.open && (node ? drawDetail(node, content.clientWidth) : help(`Choose a ${page.noun}.`)));
  detail.scrollTop = 0;
}

function leaveDetail() {
  if (history.state?.isInside) history.back();
  else go(state.view, state.view === "map" && mapFocus() !== root ? mapFocus() : null, "replaceState");
}

function onClick({ target }) {
  const control = target.closest("[data-topic], [data-view], #close");
  if (control?.dataset.topic) {
    if (control.ariaExpanded) setFolding(control, control.ariaExpanded === "false");
    go(state.view, nodeOf(control));
  } else if (control?.dataset.view) {
    // The map opens on the chosen topic. Elsewhere a narrow screen would show only the details.
    go(control.dataset.view, wide.matches ? state.chosen : null);
  } else if (control) {
    leaveDetail();
  }
}

function moveTo(item) {
  item?.focus();
  // Choosing a group on the map would zoom into it.
  const node = item && nodeOf(item);
  if (node && wide.matches && !(state.view === "map" && isGroup(node))) go(state.view, node, "replaceState");
  else markChosen();
}

function onItemKey(key, item) {
  const items = shownItems();
  const place = { ArrowDown: items.indexOf(item) + 1, ArrowUp: items.indexOf(item) - 1, Home: 0, End: items.length - 1 }[key];
  if (place === -1 && state.search) searchBox.focus();
  else if (place !== undefined) moveTo(items[place]);
  else if (key === "ArrowRight" && item.ariaExpanded === "false") setFolding(item, true);
  else if (key === "ArrowLeft" && item.ariaExpanded === "true") setFolding(item, false);
  else if (key === "ArrowLeft" && state.view === "list") moveTo(item.closest("ul")?.previousSibling?.closest(".item"));
  else if (key === "Escape" && state.view === "map" && mapFocus() !== root) go("map", pathTo(mapFocus()).at(-2));
  else return false;
  markChosen();
  return true;
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (target === searchBox && (key === "Enter" || key === "ArrowDown")) {
    const [first] = shownItems();
    first?.focus();
    if (key === "Enter") first?.click();
    else moveTo(first);
  } else if (key === "/" && target !== searchBox) {
    searchBox.select();
    searchBox.focus();
  } else if (!(target.matches(".views .item") && onItemKey(key, target))) {
    return;
  }
  event.preventDefault();
}

function onSearch() {
  state.search = searchFor(searchBox.value);
  const found = state.search?.results.map(({ node }) => node) ?? [];
  const groups = found.filter(isGroup).length;
  const text = `Found in ${(found.length - groups).toLocaleString("en")} of ${counted(topics.length, page.noun)}`;
  find("#matches").textContent = state.search ? `${text}${groups ? ` and in ${counted(groups, "group")}` : ""}.` : "";
  find("#view-list .content").replaceChildren();
  // A cleared search leaves the tree open at what was found.
  go("list", state.search || !wide.matches ? null : state.chosen, state.view === "list" ? "replaceState" : "pushState");
  if (state.search) scrollToViews();
}

function drawAgain() {
  showView();
  showDetail();
}

function start() {
  document.documentElement.classList.add("live");
  document.addEventListener("click", onClick);
  document.addEventListener("keydown", onKey);
  searchBox.addEventListener("input", onSearch);
  searchBox.addEventListener("focus", prepareSearch);
  find("#slider").addEventListener("input", ({ target }) => {
    state.step = target.valueAsNumber;
    drawAgain();
  });
  detail.addEventListener("cancel", (event) => {
    event.preventDefault();
    leaveDetail();
  });
  wide.addEventListener("change", () => {
    detail.close();
    followAddress();
  });
  addEventListener("hashchange", followAddress);
  // A phone's address bar changes the height as the reader scrolls, which is no reason to draw again.
  let drawnWidth = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth !== drawnWidth) drawAgain();
    drawnWidth = innerWidth;
  });
  followAddress();
}

start();
