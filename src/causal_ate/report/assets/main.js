// This file ties the controls to the address, and the address to the page.
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const THEME_KEY = "causal-ate theme";
let drawnList = null;
// The theme is no part of the address, so that Back leaves it alone.
let theme = null;

// Apply the theme that is `chosen` now, or else the one that was chosen before, or else the system's.
function drawTheme(chosen) {
  try {
    if (chosen) localStorage.setItem(THEME_KEY, chosen);
    theme = localStorage.getItem(THEME_KEY);
  } catch {
    // A browser may forbid storage. The choice then lasts until the page is loaded again.
    theme = chosen ?? theme;
  }
  const isDark = theme ? theme === "dark" : prefersDark.matches;
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  find("#theme").ariaPressed = isDark;
}

// Draw the list and the panel that the address asks for.
function show() {
  const { word, group, ...list } = address();
  // Opening a word leaves the list alone, so that the focus can return to it.
  if (drawnList !== JSON.stringify(list)) {
    drawnList = JSON.stringify(list);
    if (find("#search").value !== (list.q ?? "")) find("#search").value = list.q ?? "";
    for (const box of findAll("[id^=only-]")) box.checked = Boolean(list[box.id.replace("only-", "")]);
    drawList(list);
  }
  drawPanel(word, group);
}

for (const tab of findAll("[data-view]")) {
  const count = VIEWS[tab.dataset.view].rows.length;
  tab.querySelector("span").textContent = formatCount(count);
  tab.hidden = !count;
  tab.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    go({ view: tab.dataset.view, q: "", sort: "", page: "" });
  });
}
for (const box of findAll("[id^=only-]")) {
  box.addEventListener("change", () => go({ [box.id.replace("only-", "")]: box.checked && "1", page: "" }));
}
find("#search").addEventListener("input", ({ target }) => go({ q: target.value, sort: "", page: "" }, Boolean(address().q)));
find("#search").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  // Otherwise the same keystroke could go on to press the panel's Close.
  event.preventDefault();
  const { key, rows } = listAt(address());
  const word = key && bestMatch(key, rows);
  // Only the table's own words have a key that is sure to be read back.
  if (word) openPanel({ word: indices.has(word) ? word : address().q });
});
find("#download").addEventListener("click", () => downloadCsv(listAt(address())));
find("#download-marked").addEventListener("click", downloadMarked);
// Another tab may show the same table.
addEventListener("storage", () => {
  loadMarks();
  drawMarks();
});
find("#theme").addEventListener("click", () => drawTheme(find("#theme").ariaPressed === "true" ? "light" : "dark"));
prefersDark.addEventListener("change", () => drawTheme());

// Bring a view, or the table of all groups, onto the screen with no filter.
function showWholeList(view) {
  if (view === "groups") find("#every-group").open = true;
  else go({ view, q: "", sort: "", page: "", identity: "", listed: "" });
  const target = find(view === "groups" ? "#every-group summary" : `[data-view=${view}]`);
  target.scrollIntoView();
  target.focus();
}

document.body.addEventListener("click", (event) => {
  const { word, group, more } = event.target.closest("[data-word], [data-group], [data-more]")?.dataset ?? {};
  if (!(word || group || more) || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  if (more) showWholeList(more);
  else openPanel({ word, group });
});
find("#plot").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" && event.key !== " ") return;
  event.preventDefault();
  openPanel({ word: event.target.dataset.word });
});
find("#plot").addEventListener("click", openDot);
find("#plot").addEventListener("pointermove", nameUnderPointer);
find("#plot").addEventListener("pointerleave", () => (find("#tip").hidden = true));

find("#close").addEventListener("click", closePanel);
find("#panel").addEventListener("cancel", (event) => {
  event.preventDefault();
  if (!find("#panel").inert) closePanel();
});
// The sheet fills the dialog, so only a click on the backdrop has the dialog as its target.
find("#panel").addEventListener("click", ({ target }) => target.id === "panel" && closePanel());

let unfolded = [];
addEventListener("beforeprint", () => {
  // Quotations and the parts for researchers are printed only if the reader has unfolded them.
  unfolded = findAll("main details:not([open], .quoted, .research)");
  for (const fold of unfolded) fold.open = true;
  drawList(address(), true);
});
addEventListener("afterprint", () => {
  for (const fold of unfolded) fold.open = false;
  drawList(address());
});
addEventListener("popstate", show);
addEventListener("resize", drawPlot);
loadMarks();
drawTheme();
show();
drawMarks();
drawPlot();
