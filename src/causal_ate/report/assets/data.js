// This file makes elements, formats numbers, unpacks the table, keeps the address and looks words up.
// Corpus text only ever becomes text nodes, through `element` and `shape`.
const UNSAFE = /[\u0000-\u0008\u000b-\u001f\u007f-\u009f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;
const find = (selector) => document.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];
const visible = (text) => text.replace(UNSAFE, (unsafe) => `\\u${unsafe.charCodeAt(0).toString(16).padStart(4, "0")}`);

// Append the children to the node and return it. Falsy children are skipped, and strings become text.
function filled(node, children) {
  node.append(...children.filter(Boolean).map((child) => (typeof child === "string" ? visible(child) : child)));
  return node;
}

// Return a new HTML element with this class and these children.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  return filled(node, children);
}

// Return a new SVG element with these attributes and children.
function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return filled(node, children);
}

// Return a button that opens a word. A click on anything with `data-word` does that.
function wordButton(word) {
  const button = element("button", "link", element("bdi", "", spelt(word)));
  button.dataset.word = word;
  return button;
}

const number = (value) => (value == null ? "–" : value.toFixed(3).replace(/^-(0\.0+)$/, "$1"));
const percent = (share) => (share == null ? "–" : `${(100 * share).toFixed(0)}%`);
// Halves go to the even number, as in the terminal.
const COUNT_FORMAT = { maximumFractionDigits: 0, roundingMode: "halfEven", signDisplay: "negative" };
const formatCount = (count) => (count == null ? "–" : count.toLocaleString("en", COUNT_FORMAT));
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const texts = (count) => `${formatCount(count)} ${count === 1 ? "text" : "texts"}`;

// Return the value that payload.py packed into a script element.
function unpack(script) {
  const bytes = Uint8Array.from(atob(script.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// This is the table. A word or a phrase is known by its index `i` in each of the `columns`.
const data = await unpack(find("#listed"));
const { columns } = data;
const indices = new Map(columns.word.map((word, i) => [word, i]));
const allIndices = [...columns.word.keys()];
const allWords = allIndices.slice(0, data.n_words);
const [negative, positive] = data.labels ?? ["harmless", "abusive"];
const hasDecisions = Boolean(data.has_effects && data.labels && columns.false_positives);
const hasProbes = data.probed.length > 0;

columns.is_phrase = columns.word.map((word) => word.includes(" "));
columns.n_negative = data.labels ? columns.n_texts.map((count, i) => count - columns.n_positive[i]) : [];

// A word that was probed with signs, such as c++, is shown with them.
const spelt = (word) => columns.spelling[indices.get(word)] ?? word;

// Return a measured word's replacements, examples and bounds, or null for any other word.
async function detailsOf(i) {
  if (!(i < data.n_measured)) return null;
  return (await unpack(findAll(".block")[Math.floor(i / data.block_words)]))[i % data.block_words];
}

// Return the tags that mark a word as an identity term, or as being on the user's list.
function tagsOf(i) {
  return [
    columns.is_identity_term[i] && element("span", "tag identity", "◆ identity term"),
    columns.is_listed?.[i] && element("span", "tag muted", "■ your list"),
  ].flatMap((tag) => (tag ? [" ", tag] : []));
}

// All that the page shows is a function of the address after its #, so links, reloads and Back work.
const FIRST_VIEW = data.findings.length ? "findings" : hasProbes ? "probes" : "words";

// Return the state that the address holds, such as the view, the search and the open word.
function address() {
  return { view: FIRST_VIEW, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
}

// Apply the changes to the address, and draw the page again.
// An empty value drops its key. `replace` keeps a change, such as one keystroke, out of the history.
function go(changes, replace = false, state = null) {
  const entries = Object.entries({ ...address(), ...changes }).filter(([, value]) => value);
  history[replace ? "replaceState" : "pushState"](state, "", `#${new URLSearchParams(entries)}`);
  show();
}

// Open the panel of the `word` or the `group` in `subject`.
// Each entry of the history counts the panels that lead to it, so that closing can step back over them all.
function openPanel(subject) {
  const { word, group } = address();
  const below = word || group ? history.state?.panels : 0;
  go({ word: "", group: "", ...subject }, below === undefined, below === undefined ? null : { panels: below + 1 });
}

// Close the panel, by stepping back to the entry of the history before the first one was opened.
function closePanel() {
  const panels = history.state?.panels;
  if (!panels) return go({ word: "", group: "" }, true);
  // Stepping back takes a moment, in which a second click must not step further.
  find("#panel").inert = true;
  history.go(-panels);
}

// Return the key, which is the normalised form that the table stores, of a word or phrase as it was typed.
function keyOf(typed) {
  if (indices.has(typed)) return typed;
  const lower = typed.trim().normalize("NFKC").toLowerCase().replaceAll("’", "'");
  // A key is case-folded, which also turns ß into ss and a final sigma into the usual one.
  const key = lower.replace(/\p{Default_Ignorable_Code_Point}/gu, "").replaceAll("ß", "ss").replaceAll("ς", "σ");
  // From word rule 2 on, a key has no possessive and no Arabic vowel mark, and may have Turkish casing.
  const bare = key.replace(/'s$|[\u0640\u064b-\u0652]/g, "");
  const turkish = typed.trim().normalize("NFKC").toLocaleLowerCase("tr");
  const known = [key, bare, turkish].find((form) => indices.has(form) || unmeasuredTexts(form) !== undefined);
  if (known !== undefined) return known;
  const spaced = key.replace(/\p{Ideographic}/gu, " $& ");
  return spaced.match(/[\p{L}\p{M}\p{N}]+(?:'[\p{L}\p{M}\p{N}]+)*|\p{Extended_Pictographic}/gu)?.join(" ") ?? key;
}

function crc32(text) {
  let sum = ~0;
  for (const byte of new TextEncoder().encode(text)) {
    sum ^= byte;
    for (let bit = 0; bit < 8; bit++) sum = (sum >>> 1) ^ (sum & 1 ? 0xedb88320 : 0);
  }
  return ~sum >>> 0;
}

// Return the number of texts that hold an unmeasured word, or undefined if the page has no checksum of it.
function unmeasuredTexts(key) {
  const checksum = crc32(key);
  const entry = Object.entries(data.unmeasured ?? {}).find(([, checksums]) => checksums.includes(checksum));
  return entry && Number(entry[0]);
}

// Return the indices that match a search: the word itself, then those that begin with it, then those that hold it.
function matches(key) {
  const rank = (i) => (columns.word[i] === key ? 0 : columns.word[i].startsWith(key) ? 1 : 2);
  const holding = allIndices.filter((i) => columns.word[i].includes(key));
  return holding.sort((a, b) => rank(a) - rank(b) || (columns.n_texts[b] ?? 0) - (columns.n_texts[a] ?? 0));
}

// Return a sentence on how many texts hold a word, or on why it has no figures.
function occurrence(key) {
  const i = indices.get(key);
  const name = `“${data.has_effects ? key : spelt(key)}”`;
  if (i < data.n_measured) return `${name} is in ${texts(columns.n_texts[i])}.`;
  if (!data.has_effects) return `${name} was ${columns.n_slots[i] ? `put into ${texts(columns.n_slots[i])}` : "not probed"}.`;
  const count = unmeasuredTexts(key);
  if (count >= data.min_count) return `${name} is in ${texts(count)}, but was not among those chosen for measuring.`;
  if (count) return `${name} is in only ${texts(count)}, too rare to measure: that takes ${data.min_count}.`;
  if (data.exported) return `${name} was not measured, or is not in this export, which keeps neither phrases nor unmeasured words.`;
  if (count === undefined && key.includes(" ")) return `${name} was not measured as a phrase. It may still occur.`;
  if (!data.unmeasured || /\p{Nd}{3}/u.test(key)) return `${name} was not measured. This page does not say whether it occurs.`;
  return `${name} is in none of the table's texts.`;
}

// Return the word that Enter opens. A rare word opens as itself, never as a longer word that looks like it.
function bestMatch(key, rows) {
  if (indices.has(key) || unmeasuredTexts(key)) return key;
  return rows.map((i) => columns.word[i]).find((word) => word.startsWith(key)) ?? key;
}
