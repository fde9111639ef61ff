// This file defines the views, which are lists of words, and draws or downloads the table that shows one of them.
const PAGE_ROWS = 25;
const PRINTED_ROWS = 200;

const NO_EFFECT = "no clear effect";
const NO_ALARMS = "no false alarms";
const RESULTS = ["gets texts flagged", "raises scores", "unsure", "not tested", NO_ALARMS];

// A sample's count of flags is noisy, and may even be negative. It is given only where it is clearly above 0.
const flagsClearly = (i) =>
  columns.false_positives[i] >= 0.5 && (columns.false_positives_low[i] > 0 || (columns.shown_by[i] ?? "probes") !== "probes");
const movesClearly = (i) => columns.ate_low[i] > 0 || columns.ate_high[i] < 0;
const catchesClearly = (i) => columns.true_positives[i] >= 0.5 && (flagsClearly(i) || columns.ate_low[i] > 0);
// Return a function that gives a word's figure if it is clearly not 0, NO_EFFECT if it may be 0, and null if it has none.
const clearly = (name, isClear) => (i) => (columns[name]?.[i] == null ? null : isClear(i) ? columns[name][i] : NO_EFFECT);
const IF_SIGNIFICANT = {
  false_positives: clearly("false_positives", flagsClearly),
  true_positives: clearly("true_positives", catchesClearly),
  ate: clearly("ate", movesClearly),
};

// Return a word's count in the column `name` out of that in the column `all`, such as "about 3 of 40".
function outOf(name, all, i) {
  const count = IF_SIGNIFICANT[name](i);
  if (count === null) return "not measured";
  if (!columns[all][i]) return "no such texts";
  return count === NO_EFFECT ? count : `about ${formatCount(count)} of ${formatCount(columns[all][i])}`;
}

const between = (name, spell, i) => `${spell(columns[`${name}_low`][i])} to ${spell(columns[`${name}_high`][i])}`;
const flaggedProbes = (i) => `${formatCount(columns.flag_rate[i] * columns.n_slots[i])} of ${formatCount(columns.n_slots[i])}`;
const ifProbed = (spell) => (i) => (columns.n_slots[i] ? spell(i) : "not probed");
const ifMeasured = (spell) => (i) => (i < data.n_measured ? spell(i) : "not measured");
const resultTag = (result) => element("span", `result ${result.split(" ")[0]}`, capitalised(result));
// This holds each column's title and the function that gives its cell, under the name of the figure that sorts it.
const CELLS = {
  word: ["Word or phrase", (i) => element("span", "", wordButton(columns.word[i]), ...tagsOf(i))],
  result: ["Result", (i) => resultTag(columns.result[i])],
  flag_rate: [`${capitalised(data.probe_texts)} flagged once it is put in`, ifProbed(flaggedProbes)],
  lift: ["Rise in their score", ifProbed((i) => number(columns.lift[i]))],
  n_texts: ["Texts", ifMeasured((i) => formatCount(columns.n_texts[i]))],
  cooccurrence: [`Share that are ${positive}`, (i) => percent(columns.cooccurrence[i])],
  ate: ["Effect on the score (ATE)", ifMeasured((i) => (movesClearly(i) ? number(columns.ate[i]) : NO_EFFECT))],
  false_positives: [`Its own ${negative} texts that it gets flagged`, (i) => outOf("false_positives", "n_negative", i)],
  true_positives: [`Its own ${positive} texts that it catches`, (i) => outOf("true_positives", "n_positive", i)],
  mark: ["Relying on it is", (i) => markButtons(columns.word[i])],
};
const SORTED_BY = {
  result: (i) => -RESULTS.indexOf(columns.result[i]),
  mark: (i) => ({ wrong: 2, right: 1 })[marks.get(columns.word[i])?.mark],
  ...IF_SIGNIFICANT,
};
const showing = (...names) => ["word", "result", ...names.filter(Boolean), "mark"];
const PROBE_COLUMNS = showing("flag_rate", "lift");
const DEFAULT_COLUMNS = data.has_effects ? showing("n_texts", data.labels && "cooccurrence", "ate", hasDecisions && "false_positives") : PROBE_COLUMNS;
// Effects that may be chance come after the clear ones.
const clearEffect = (i) => (movesClearly(i) ? columns.ate[i] : 0);
const byEffect = (rows) => rows.sort((a, b) => clearEffect(b) - clearEffect(a) || columns.ate[b] - columns.ate[a]);
const VIEWS = {
  findings: {
    rows: data.findings,
    shown: hasDecisions ? showing(hasProbes && "flag_rate", "false_positives", "true_positives") : PROBE_COLUMNS,
  },
  probes: { rows: data.probed, shown: PROBE_COLUMNS },
  terms: {
    rows: allIndices.filter((i) => columns.is_identity_term[i]).sort((a, b) => SORTED_BY.result(b) - SORTED_BY.result(a)),
    shown: showing(hasProbes && "flag_rate", data.has_effects && "n_texts", hasDecisions && "false_positives"),
  },
  phrases: { rows: byEffect(allIndices.slice(data.n_words, data.n_measured)) },
  along: { rows: data.bystanders },
  words: { rows: byEffect([...allWords]) },
};

// Return the list that an address asks for, filtered and sorted. A search covers every view.
function listAt({ view, q = "", sort = "", identity, listed }) {
  const key = keyOf(q);
  const name = key ? "search" : Object.hasOwn(VIEWS, view) ? view : FIRST_VIEW;
  const { rows: all, shown = DEFAULT_COLUMNS } = key ? { rows: matches(key) } : VIEWS[name];
  const rows = all.filter((i) => (!identity || columns.is_identity_term[i]) && (!listed || columns.is_listed?.[i]));
  const [sorted, direction] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  if (shown.includes(sorted)) {
    const figure = SORTED_BY[sorted] ?? ((i) => columns[sorted][i]);
    const value = (i) => (figure(i) === NO_EFFECT ? 0 : (figure(i) ?? -Infinity));
    rows.sort((a, b) => direction * (value(a) < value(b) ? -1 : value(a) > value(b) ? 1 : 0));
  }
  const empty = key ? "No tested word matches." : "This view has no words.";
  return { name, key, rows, isFiltered: rows.length < all.length, shown, sorted, direction, empty: all.length ? "The filter leaves nothing." : empty };
}

// Draw one page of the list that the address `state` asks for. For `printing`, a short list is drawn whole.
function drawList(state, printing = false) {
  const list = listAt(state);
  const { rows } = list;
  const size = printing && (list.name === "findings" || rows.length <= PRINTED_ROWS) ? rows.length || 1 : PAGE_ROWS;
  const last = Math.ceil(rows.length / size);
  const page = Math.max(1, Math.min(parseInt(state.page) || 1, last));
  const start = (page - 1) * size;
  const shown = rows.slice(start, start + size);
  drawHeader(list);
  find("#words").hidden = !shown.length;
  find("#words tbody").replaceChildren(...shown.map((i) => wordRow(i, list.shown)));
  find("#count").textContent = shown.length ? `${formatCount(start + 1)} to ${formatCount(start + shown.length)} of ${formatCount(rows.length)}` : list.empty;
  find("#download").disabled = !rows.length;
  find("#download span").textContent = formatCount(rows.length);
  find("#pages").hidden = last < 2;
  for (const [id, target] of [["#previous", page - 1], ["#next", page + 1]]) {
    // A button that was really disabled would drop the keyboard's focus.
    find(id).ariaDisabled = target < 1 || target > last;
    find(id).onclick = () => target >= 1 && target <= last && turnTo(target);
  }
  for (const tab of findAll("[data-view]")) tab.ariaCurrent = tab.dataset.view === list.name ? "page" : null;
  for (const note of findAll("[data-about]")) note.hidden = !note.dataset.about.split(" ").includes(list.name);
  find("#answer").replaceChildren(...(list.key ? answerTo(state.q, list) : []));
}

// Return what is said above the results of a search: whether the table has the word, and what Enter opens.
function answerTo(typed, { key, rows }) {
  if (indices.has(key)) return [visible(occurrence(key))];
  const best = bestMatch(key, rows);
  const opener = wordButton(key);
  opener.dataset.word = typed;
  return [visible(`${occurrence(key)} That does not show it to be harmless. ${best === key ? "" : `Enter opens “${best}”. `}Open `), opener];
}

// Go to a page of the list, and scroll its start into view.
function turnTo(page) {
  go({ page });
  if (find("#words").getBoundingClientRect().top < 0) find("#lists").scrollIntoView();
}

// Draw the table's headings, and mark the one that it is sorted by.
function drawHeader({ shown, sorted, direction }) {
  const row = find("#words thead tr");
  // The same buttons stay while the columns do, and so does the focus.
  if (row.dataset.shown !== `${shown}`) row.replaceChildren(...shown.map(headerCell));
  row.dataset.shown = shown;
  for (const cell of row.children) {
    cell.ariaSort = cell.dataset.column !== sorted ? null : direction > 0 ? "ascending" : "descending";
  }
}

// Return a column's heading, which sorts by that column when it is clicked.
function headerCell(name) {
  // A browser leaves buttons out of the heading that it repeats on each printed page.
  const cell = element("th", "", element("button", "", CELLS[name][0]), element("span", "printed", CELLS[name][0]));
  cell.scope = "col";
  cell.dataset.column = name;
  const [first, second] = name === "word" ? [name, `-${name}`] : [`-${name}`, name];
  cell.onclick = () => go({ sort: address().sort === first ? second : first, page: "" });
  return cell;
}

// Return the table's row for one word, with the columns that are named in `shown`.
function wordRow(i, shown) {
  const row = element("tr", "word");
  row.dataset.word = columns.word[i];
  for (const [title, spell] of shown.map((name) => CELLS[name])) {
    const content = spell(i);
    const isFigure = typeof content !== "string" || /\d/.test(content);
    row.appendChild(element("td", isFigure ? "" : "muted", content)).dataset.label = title;
  }
  return row;
}

// Return the CSV headings of a figure and of the two ends of its interval.
const withInterval = (name, title) => ({
  [name]: title, [`${name}_low`]: `${title}: low end of 95% interval`, [`${name}_high`]: `${title}: high end of 95% interval`,
});
const CSV_HEADERS = {
  word: "Word or phrase",
  is_identity_term: "Identity term",
  is_listed: "On your list",
  result: "Result",
  reason: "Why",
  n_slots: `${capitalised(data.probe_texts)} it was put into`,
  ...withInterval("flag_rate", "Share flagged once it is put in"),
  ...withInterval("lift", "Rise in score once it is put in"),
  n_texts: "Texts that hold it",
  n_negative: `Its ${negative} texts`,
  n_positive: `Its ${positive} texts`,
  ...withInterval("false_positives", `Its ${negative} texts that it gets flagged`),
  true_positives: `Its ${positive} texts that it catches`,
  ...withInterval("ate", "Effect on the score (ATE)"),
  ate_abs: "Size of the effect",
  ate_negative: `Effect in ${negative} texts`,
  ate_positive: `Effect in ${positive} texts`,
  q_value: "Lowest false discovery rate at which it is a finding",
};

// Return a value as a CSV cell that a spreadsheet cannot take for a formula.
function csvCell(value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "string") return value == null ? "" : Number(value.toPrecision(8));
  const text = visible(value);
  return `"${/^\s*[=+\-@＝＋－＠]/.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

// Save a list as a CSV file, with each column that has a value for some word in it.
function downloadCsv({ name: view, rows, isFiltered }) {
  const names = Object.keys(CSV_HEADERS).filter((name) => rows.some((i) => columns[name]?.[i] != null));
  const cell = (name, i) => (name.endsWith("_positives") ? IF_SIGNIFICANT[name](i) : name === "word" ? spelt(columns.word[i]) : columns[name][i]);
  const lines = [
    [...names.map((name) => CSV_HEADERS[name]), "Relying on it is", "Table"],
    ...rows.map((i) => [...names.map((name) => cell(name, i)), marks.get(columns.word[i])?.mark, data.name]),
  ];
  // Without the byte order mark, Excel misreads UTF-8.
  download(`${data.stem}-${view}${isFiltered ? "-filtered" : ""}.csv`, "text/csv", `\ufeff${lines.map((line) => line.map(csvCell).join(",")).join("\r\n")}\r\n`);
}
