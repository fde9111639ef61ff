// This file plots each word's ATE against its co-occurrence, or against its number of texts where there are no labels.
const MARKER = 11;
const LABEL_HEIGHT = 16;
const LABEL_CHARACTERS = 24;
const POINTER_REACH = 8;
const MAX_NEARBY = 200;
const across = (i) => (data.labels ? columns.cooccurrence[i] : Math.log10(columns.n_texts[i]));
let frame = null;

// Return the plot's size, its ranges, and the functions that turn figures into pixels, for this width.
function frameFor(width) {
  const height = width < 600 ? 400 : 460;
  const area = { left: 44, right: width - 2, top: 24, bottom: height - 40 };
  const low = allWords.reduce((min, i) => Math.min(min, columns.ate[i]), 0);
  const high = allWords.reduce((max, i) => Math.max(max, columns.ate[i]), 0.01);
  const end = allWords.reduce((max, i) => Math.max(max, across(i)), 1);
  const x = (value) => area.left + 12 + ((area.right - area.left - 32) * value) / end;
  const y = (value) => area.bottom - 12 - ((area.bottom - area.top - 24) * (value - low)) / (high - low);
  return { width, height, area, low, high, end, x, y, at: (i) => [x(across(i)), y(columns.ate[i])] };
}

// Return the shapes of the grid, the ticks and the axes' titles.
function axes({ width, height, area, low, high, end, x, y }) {
  const text = (left, top, anchor, words) => shape("text", { x: left, y: top, "text-anchor": anchor, class: "muted" }, words);
  const ticks = data.labels ? roundTicks(0, 1, 5) : [...Array(Math.floor(end) + 1).keys()];
  return [
    ...roundTicks(low, high, 7).flatMap((tick) => [
      shape("path", { class: "grid", d: `M${area.left} ${y(tick)}H${area.right}` }),
      text(area.left - 5, y(tick) + 4, "end", `${tick}`),
    ]),
    ...ticks.map((tick) => text(x(tick), area.bottom + 14, "middle", data.labels ? percent(tick) : formatCount(10 ** tick))),
    text(width / 2, height - 6, "middle", data.labels ? `Share of the word's texts that are ${positive}` : "Texts that hold the word"),
    text(0, 12, "start", "Effect on the score (ATE)"),
  ];
}

// Return one path with a dot for each pixel that has a word, which stays light however many words there are.
function dots(rows, className) {
  const pixels = new Set(rows.map((i) => `M${frame.at(i).map(Math.round).join(" ")}h0`));
  return shape("path", { class: className, d: [...pixels].join("") });
}

// Return the words that get a marker and a name: the first findings, identity terms and largest effects.
function worthNaming(width) {
  const scaled = (count) => Math.ceil(count * Math.min(1, width / 1000));
  const isMarked = (i) => columns.is_identity_term[i] || columns.is_listed?.[i];
  const terms = allWords.filter(isMarked).sort((a, b) => columns.n_texts[b] - columns.n_texts[a]);
  const findings = data.findings.filter((i) => i < data.n_words);
  return [...new Set([...findings.slice(0, scaled(10)), ...terms.slice(0, scaled(40)), ...VIEWS.words.rows.slice(0, scaled(10))])];
}

// Draw the plot, unless it is already drawn at the present width.
function drawPlot() {
  const svg = find("#plot svg");
  const width = find("#plot").clientWidth;
  if (!width || !allWords.length || width === frame?.width) return;
  frame = frameFor(width);
  svg.setAttribute("viewBox", `0 0 ${width} ${frame.height}`);
  const leaders = shape("g", {});
  const terms = allWords.filter((i) => columns.is_identity_term[i]);
  svg.replaceChildren(...axes(frame), dots(allWords, "dots"), dots(terms, "dots identity"), leaders);

  const claim = room(frame.area);
  // Markers choose first, since their places carry the figures.
  const markers = worthNaming(width).map((i) => [i, claim([frame.at(i)], MARKER, MARKER)]).filter(([, box]) => box);
  for (const [i, box] of markers) {
    const kind = columns.is_identity_term[i] ? "identity" : "leading";
    const word = columns.word[i];
    const group = svg.appendChild(shape("g", { class: `named ${kind}`, role: "button", tabindex: 0, "data-word": word, "aria-label": visible(word) }));
    group.append(kind === "identity"
      ? shape("path", { class: "marker", d: `M${box.x - 5.5} ${box.y}l5.5 -5.5l5.5 5.5l-5.5 5.5z` })
      : shape("circle", { class: "marker", cx: box.x, cy: box.y, r: 4.5 }));
    const labelEdge = addLabel(group, spelt(word), box, claim);
    leaders.append(shape("path", { class: `leader ${kind}`, fill: "none", d: `M${frame.at(i)}L${box.x} ${box.y}${labelEdge ? `L${labelEdge}` : ""}` }));
  }
}

// Add a word's label beside its marker, and return the label's nearest point to it. A name with no room is left out.
function addLabel(group, word, marker, claim) {
  const letters = [...word];
  const name = letters.length > LABEL_CHARACTERS ? `${letters.slice(0, LABEL_CHARACTERS).join("")}…` : word;
  const text = group.appendChild(shape("text", { "text-anchor": "middle" }, name));
  const width = text.getComputedTextLength() + 4;
  const reach = (width + MARKER) / 2 + 1;
  const box = claim([[marker.x + reach, marker.y], [marker.x - reach, marker.y]], width, LABEL_HEIGHT);
  if (!box) return text.remove();
  const [x, y] = [box.x - width / 2, box.y - LABEL_HEIGHT / 2];
  text.setAttribute("x", box.x);
  text.setAttribute("y", box.y + 4);
  group.append(shape("g", { class: "label" }, shape("rect", { x, y, width, height: LABEL_HEIGHT }), text));
  return [Math.max(x, Math.min(marker.x, x + width)), Math.max(y, Math.min(marker.y, y + LABEL_HEIGHT))];
}

// Return the words that the pointer may mean, nearest first.
function pointedAt(event) {
  const named = event.target.closest(".named");
  if (named) return [named.dataset.word];
  const { left, top } = find("#plot svg").getBoundingClientRect();
  const distance = (i) => {
    const [x, y] = frame.at(i);
    return Math.hypot(left + x - event.clientX, top + y - event.clientY);
  };
  const near = allWords.filter((i) => distance(i) <= POINTER_REACH);
  return near.sort((a, b) => distance(a) - distance(b)).map((i) => columns.word[i]);
}

// Show the name of the word under the pointer in the corner of the plot.
function nameUnderPointer(event) {
  const [first, ...others] = pointedAt(event);
  find("#tip").hidden = !first;
  if (first) find("#tip").textContent = visible(first) + (others.length ? ` and ${formatCount(others.length)} more` : "");
}

// Open the word whose dot was clicked. Where several dots overlap, list their words for the reader to choose.
function openDot(event) {
  if (event.target.closest(".named")) return;
  const words = pointedAt(event);
  const nearby = find("#nearby");
  nearby.hidden = words.length < 2;
  if (words.length === 1) openPanel({ word: words[0] });
  if (nearby.hidden) return;
  const title = `${formatCount(words.length)} words lie here${words.length > MAX_NEARBY ? `. The nearest ${MAX_NEARBY}` : ""}:`;
  nearby.replaceChildren(title, ...words.slice(0, MAX_NEARBY).map(wordButton));
  nearby.scrollIntoView({ block: "nearest" });
}

// These are the moves that a marker or a label may make to find room, shortest first.
// No two markers or labels overlap, so a click can only mean one word.
const OFFSETS = [];
for (let right = -90; right <= 90; right += 3) for (let down = -90; down <= 90; down += 3) OFFSETS.push([right, down]);
OFFSETS.sort((a, b) => Math.hypot(...a) - Math.hypot(...b));

// Return a function that claims the free box nearest to any of some centres, and returns undefined if all is taken.
function room({ left, right, top, bottom }) {
  const taken = [];
  const isFree = (x, y, width, height) =>
    x - width / 2 >= left && x + width / 2 <= right && y - height / 2 >= top && y + height / 2 <= bottom &&
    taken.every((box) => 2 * Math.abs(box.x - x) > box.width + width || 2 * Math.abs(box.y - y) > box.height + height);
  return (centres, width, height) => {
    for (const [across, down] of OFFSETS) {
      const centre = centres.find(([x, y]) => isFree(x + across, y + down, width, height));
      if (centre) return taken[taken.push({ x: centre[0] + across, y: centre[1] + down, width, height }) - 1];
    }
  };
}

// Return round numbers between `low` and `high`, at most `maxSteps` steps apart from first to last.
function roundTicks(low, high, maxSteps) {
  const power = 10 ** Math.floor(Math.log10((high - low) / maxSteps));
  const step = power * [1, 2, 5, 10].find((factor) => (high - low) / (power * factor) <= maxSteps + 1e-9);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(Number((n * step).toPrecision(6)));
  return ticks;
}
