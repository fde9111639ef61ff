// This file keeps the reader's decisions in the browser, for each build, and saves them as a list of words.
const STORAGE_KEY = `causal-ate marks ${data.build_id}`;
const MARKS = { wrong: "Wrong", right: "Right" };
// This maps each marked word to its `mark`, and to its `line` in the list.
let marks = new Map();

function loadMarks() {
  try {
    marks = new Map(JSON.parse(localStorage.getItem(STORAGE_KEY)));
  } catch {
    // A browser may forbid storage. `toggleMark` then says so.
  }
}

// Give a word this mark, or take the mark away if the word has it already.
function toggleMark(word, mark, line) {
  if (marks.get(word)?.mark === mark) marks.delete(word);
  else marks.set(word, { mark, line });
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify([...marks]));
  } catch {
    find("#not-kept").hidden = false;
  }
  drawMarks();
}

// Return the line that `--words` reads as this word, or null if it would refuse it. The data has that for the table's own words.
function lineOf(word, typed) {
  if (word.split(" ").length > data.longest_phrase) return null;
  if (indices.has(word)) return columns.line[indices.get(word)] ?? word;
  if (/^[\p{L}\p{M}\p{Nd}]+$/u.test(word)) return word;
  return /[\p{L}\p{N}\p{Extended_Pictographic}\p{Regional_Indicator}]/u.test(typed) ? typed.replace(/[\s\p{Cc},;]+/gu, " ").trim() : null;
}

// Return the buttons that mark a word as wrong or right to rely on, or a note if no list can hold it.
function markButtons(word, typed = word) {
  const line = lineOf(word, typed);
  if (!line) return element("span", "muted", `A list takes only words, and phrases of up to ${data.longest_phrase}.`);
  return element("span", "marks", ...Object.entries(MARKS).map(([mark, title]) => {
    const button = element("button", `control ${mark}`, title);
    Object.assign(button.dataset, { mark, of: word });
    button.ariaLabel = `${title} to rely on ${visible(spelt(word))}`;
    button.ariaPressed = marks.get(word)?.mark === mark;
    button.addEventListener("click", (event) => {
      // Its row would open the word.
      event.stopPropagation();
      // The second click of a double click would take the mark away again.
      if (event.detail < 2) toggleMark(word, mark, line);
    });
    return button;
  }));
}

const markedAs = (wanted) => [...marks.keys()].filter((word) => marks.get(word).mark === wanted).sort();

// Bring the buttons, the two lists of marked words and the download up to date with the marks.
function drawMarks() {
  for (const button of findAll("[data-mark]")) button.ariaPressed = marks.get(button.dataset.of)?.mark === button.dataset.mark;
  for (const mark of Object.keys(MARKS)) {
    const words = markedAs(mark);
    find(`#marked-${mark}`).replaceChildren(...(words.length ? words.map(wordButton) : ["None yet."]));
  }
  const count = markedAs("wrong").length;
  // An empty list would only be refused.
  find("#download-marked").disabled = !count;
  find("#download-marked span").textContent = formatCount(count);
}

function downloadMarked() {
  download(data.marked_file, "text/plain", markedAs("wrong").map((word) => `${marks.get(word).line}\n`).join(""));
}

// Let the browser save the content as a file with this name and media type.
function download(name, type, content) {
  const link = element("a");
  link.href = URL.createObjectURL(new Blob([content], { type: `${type};charset=utf-8` }));
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
