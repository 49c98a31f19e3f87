// Search among words, names, ids and flags, and the marking of words in excerpts.

const PLAIN_LETTERS = { ł: "l", ø: "o", đ: "d", ð: "d", ħ: "h", ı: "i", ß: "ss", æ: "ae", œ: "oe", þ: "th" };
const UNSPACED = /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}]/u;
const RUN = /([\p{L}\p{M}\p{N}]+)/u;
// How well a term matches a word. A better kind of match always outranks a likelier word.
const [START, FORM, EXACT] = [1, 2, 3];

/** Without case or accents. */
const folded = (text) =>
  text
    .toLowerCase()
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .replace(/[łøđðħıßæœþ]/g, (letter) => PLAIN_LETTERS[letter])
    .normalize("NFC");

const runsOf = (text) => text.split(RUN).filter((_, place) => place % 2);

/** Without the common English endings, so that "tariffs" finds "tariff". */
const stem = (word) =>
  word
    .replace(/(?<=..)ies$/, "y")
    .replace(/(?<=..[^s])s$/, "")
    .replace(/(?<=...)(ing|ed)$/, "")
    .replace(/(?<=....)e$|(?<=[sxz])e$/, "");

function searchable(text) {
  const whole = folded(text);
  const parts = /^[a-z]+$/.test(whole) ? [whole] : [whole, runsOf(whole).join(""), ...runsOf(whole)];
  return { whole, parts, stems: parts.map(stem), isUnspaced: UNSPACED.test(whole) };
}

function quality(term, word) {
  if (word.whole === term.whole) return EXACT;
  if (word.stems.includes(term.stems[0])) return FORM;
  if (term.isUnspaced && term.whole.includes(word.whole)) return word.whole.length > 1 ? FORM : 0;
  if (term.isUnspaced) return word.whole.includes(term.whole) ? START : 0;
  return word.parts.some((each) => each.startsWith(term.whole)) ? START : 0;
}

let searchIndex;

function prepareSearch() {
  searchIndex ??= {
    words: page.spellings.map(searchable),
    names: nodes.map((node) => runsOf(node.name ?? "").map(searchable)),
    tags: nodes.map((node) => [String(node.id), ...badgesOf(node).map(([label]) => label), node.flags.length && "flagged"]),
  };
}

/** For each node, how well it matches one term, and by which of its words. */
function termMatches(term) {
  const qualities = searchIndex.words.map((word) => quality(term, word));
  return nodes.map((node) => {
    if (searchIndex.tags[node.index].includes(term.whole)) return { score: 2 * EXACT, hits: [] };
    const inName = Math.max(0, ...searchIndex.names[node.index].map((word) => quality(term, word)));
    const found = [];
    node.words.forEach((word, place) => qualities[word] && found.push(place));
    const score = (place) => qualities[node.words[place]] + node.weights[place] / 1e6;
    const best = sortedBy(found, (place) => -score(place)).slice(0, 3);
    const isFound = best.length > 0 || inName > 0;
    const scores = [inName && inName + 0.99, ...best.map(score)];
    return isFound && { score: Math.max(...scores), hits: best.map((place) => page.spellings[node.words[place]]) };
  });
}

/** The nodes that match, best first. Those that have more of the terms come first. */
function searchFor(query) {
  prepareSearch();
  const chunks = folded(query)
    .replace(new RegExp(`(${page.noun}|group)[ -]#?(?=\\d)|#(?=\\d)`, "g"), "")
    .split(/[\s,"]+/)
    .filter(Boolean);
  if (!chunks.length) return null;
  // "health-care" and "health care" may be one word of the model, or two.
  const runs = chunks.flatMap(runsOf);
  const terms = [...new Set([...chunks, ...runs, runs.join("")])].filter(Boolean).slice(0, 12).map(searchable);
  // Only a word that is still being typed may match a start, or "the navy" would find "theatre".
  const isTyped = (term) => chunks.at(-1).endsWith(term.whole) || term.isUnspaced;
  const matches = terms.map((term) => termMatches(term).map((each) => (each.score >= FORM || isTyped(term)) && each));
  const results = nodes.flatMap((node) => {
    const found = matches.map((each) => each[node.index]).filter(Boolean);
    const score = sum(found.map((each) => EXACT + each.score));
    return found.length ? { node, score, hits: [...new Set(found.flatMap((each) => each.hits))] } : [];
  });
  return { terms, results: sortedBy(results, ({ score }) => -score) };
}

/** The text, with marks on the words that match these terms. */
function marked(text, terms) {
  const stems = new Set(terms.flatMap((term) => term.stems));
  // Marks inside a run of a script without spaces take the longest word first.
  const unspaced = terms.filter((term) => term.isUnspaced).flatMap((term) => runsOf(term.whole));
  const inside = unspaced.length && new RegExp(`(${sortedBy(unspaced, (word) => -word.length).join("|")})`);
  const mark = (run) => html("mark", {}, run);
  return text.split(RUN).flatMap((run, place) => {
    if (place % 2 && stems.has(stem(folded(run)))) return mark(run);
    return inside ? run.split(inside).map((piece, at) => (at % 2 ? mark(piece) : piece)) : run;
  });
}
