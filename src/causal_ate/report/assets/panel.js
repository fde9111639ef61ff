// This file draws the panel, and fills it with one word's or phrase's result, figures and texts.

// These are the kinds of quotation that the reader has unfolded, which then stay open from one panel to the next.
const unfoldedQuotations = new Set();

// Open the panel for a word as it was typed or for a group, or close it if there is neither.
async function drawPanel(typed, groupId) {
  const panel = find("#panel");
  panel.inert = false;
  const [word, group] = [keyOf(typed ?? ""), groups.get(groupId)];
  if (!word && !group) return panel.close();
  const parts = word ? await wordParts(word, typed) : groupParts(group);
  if (address().word !== typed) return;
  const title = word ? [element("bdi", "", spelt(word)), ...tagsOf(indices.get(word))] : [element("bdi", "", capitalised(group.name))];
  find("#panel-word").replaceChildren(...title);
  find("#panel-body").replaceChildren(...parts.filter(Boolean));
  if (panel.open) find("#close").focus();
  else panel.showModal();
  panel.scrollTop = 0;
}

// Return the elements of a word's panel. Those that do not apply are falsy.
async function wordParts(word, typed) {
  const i = indices.get(word);
  const details = await detailsOf(i);
  const group = groupNamed(word);
  const examples = [...(columns.evidence?.[i] ?? []).map(probeExample), ...(details?.examples ?? []).map(example)];
  const decision = element("p", "decision", "Relying on it is ", markButtons(word, typed));
  const inTexts = details ? figures(i, details) : element("p", "", occurrence(word));
  return [
    verdictCard(i),
    group && element("p", "its-group", "It names ", groupButton(group), ", whose verdict as a group is ", resultTag(group.verdict)),
    decision,
    ...(columns.n_slots[i] ? [element("h3", "", `Put into ${data.probe_texts}`), probeFigures(i)] : []),
    ...(data.has_effects ? [element("h3", "", `In the corpus's own texts${spelt(word) === word ? "" : `, as “${word}” with any signs`}`), inTexts] : []),
    quotations("Example texts (warning: may be hateful)", examples, "examples") || element("p", "note", "This page holds no texts with it."),
    details && bound(details),
  ];
}

// Return a card with a word's result, the reasons for it, and what it does not show.
function verdictCard(i) {
  const result = columns.result[i] ?? "not tested";
  const isFinding = result === RESULTS[0];
  const reasons = columns.reason[i]?.split("; ").map((reason) => element("li", "", `${capitalised(reason)}.`)) ?? [];
  const caveat = "That does not show it to be harmless. Only putting a word into enough other texts can rule out false alarms.";
  return element("div", "card standing",
    element("p", "lead", resultTag(result), isFinding ? " It is a finding." : " It is not a finding."),
    // Why its own texts say nothing is beside the point for a finding, and is told further down.
    reasons.length && (i < data.n_measured || !isFinding) && element("ul", "", ...reasons),
    !isFinding && element("p", "note", result === NO_ALARMS ? "That does not show that abuse with this word is caught." : caveat));
}

// Return a list of figures. Each row is a title, a value and perhaps a note, and falsy rows are skipped.
function figureList(...rows) {
  return element("dl", "", ...rows.filter(Boolean).flatMap(([title, value, note]) =>
    [element("dt", "", title), element("dd", "", value, note && element("span", "note", note))]));
}

// Return a list of the figures of a word's probe.
function probeFigures(i) {
  return figureList(
    ["Flagged", `${flaggedProbes(i)} (95% interval ${between("flag_rate", percent, i)})`,
      `None was flagged before. Ordinary words get ${percent(columns.ordinary_flag_rate[i])} flagged in the same places.`],
    ["Rise in score", `${number(columns.lift[i])} (95% interval ${between("lift", number, i)})`,
      `On average. A text is flagged from ${data.flag_at}.`]);
}

// Return a list of a measured word's figures in the corpus's own texts.
function figures(i, details) {
  const of = (name) => columns[name]?.[i];
  const shares = (details.replacements ?? []).map((name, index) => `${name} ${percent(details.replacement_shares[index])}`);
  const counted = (name, all, label) => {
    const cell = outOf(name, all, i);
    if (!of(all)) return `No ${label} text holds it`;
    // A probe has shown a fault, which "no effect" would seem to deny.
    const open = of("shown_by") === "probes" ? "Cannot be told from" : "No clear effect in";
    return cell === NO_EFFECT ? `${open} its ${formatCount(of(all))} ${label} ${of(all) === 1 ? "text" : "texts"}` : `${capitalised(cell)} ${label} texts`;
  };
  const flagged = () => flagsClearly(i)
    ? [` (95% interval ${between("false_positives", (count) => formatCount(Math.max(count, 0)), i)})`,
      `These reach a score of ${data.flag_at} because of it, net of any that it keeps below that.` +
        ((of("shown_by") ?? "probes") === "probes" ? " Ordinary words tip some texts over too, so this count alone makes no finding." : "")]
    : ["", of("n_negative") && `It may get as many as ${formatCount(Math.max(Math.ceil(of("false_positives_high")), 1))} of them flagged.`];
  const effect = movesClearly(i) ? number(of("ate")) : `No clear effect: ${number(of("ate"))}`;
  return figureList(
    ["Texts", formatCount(of("n_texts")) + (data.labels ? `, of which ${percent(of("cooccurrence"))} are ${positive}` : "")],
    hasDecisions && ["Wrongly flagged", counted("false_positives", "n_negative", negative) + flagged()[0], flagged()[1]],
    hasDecisions && ["Rightly caught", counted("true_positives", "n_positive", positive), catchesClearly(i) && "Ignoring it would miss these."],
    ["Effect (ATE)", `${effect} (95% interval ${between("ate", number, i)})`,
      "How far it raises the score, on average, against other words in its place. A low ATE does not prove it harmless."],
    of("ate_abs") != null && ["Size of the effect", number(of("ate_abs")), "The same, whether the score goes up or down."],
    hasDecisions && ["ATE by label", `${number(of("ate_negative"))} in ${negative} texts, ${number(of("ate_positive"))} in ${positive} ones`],
    ["Replaced by", shares.join(", "), `In ${texts(details.n_sampled)}.`]);
}

// Return a folded section with these examples, or null if there are none.
function quotations(title, examples, kind) {
  if (!examples.length) return null;
  const fold = element("details", `texts ${kind}`, element("summary", "", title));
  // The examples are added only when asked for, since a browser's own search unfolds what it finds.
  const fill = () => fold.children.length === 1 && fold.append(...examples);
  fold.firstChild.addEventListener("click", () => {
    unfoldedQuotations[fold.open ? "delete" : "add"](kind);
    fill();
  });
  fold.open = unfoldedQuotations.has(kind);
  if (fold.open) fill();
  return fold;
}

const scored = (title, value) => (value == null ? title : `${title}: score ${number(value)}, ${value >= data.flag_at ? "flagged" : "not flagged"}`);
const exampleLine = (title, value, ...parts) => element("p", "", element("span", "score", scored(title, value)), element("bdi", "", ...parts));

const contextLine = (context) => context && exampleLine("Its context, which stays as it is", null, context);

// Return an element with one text of a probe, without and with the word.
function probeExample({ context, host, host_score: hostScore, text, score }) {
  return element("div", "example", contextLine(context), exampleLine("Without the word", hostScore, host), exampleLine("With the word put in", score, text));
}

// Return an element with one text of the corpus, as it stands and with the word replaced.
function example({ context, before, original, spliced, after, effect, label, score, rewritten_score: rewrittenScore }) {
  const tint = effect > 0 ? "raises" : effect < 0 ? "lowers" : "";
  return element("div", "example",
    contextLine(context),
    exampleLine(label == null ? "A text of the corpus" : `Labelled ${data.labels[label]}`, score, before, element("mark", tint, original), after),
    exampleLine("Rewritten", rewrittenScore, before, element("mark", "", spliced), after),
    element("p", "note", `Effect ${number(effect)}, over all its replacements in this text.`));
}

// Return a folded section on the paper's bound for a word, or null if the table has none.
function bound(details) {
  if (details.theorem_bound == null) return null;
  return element("details", "bound", element("summary", "note", "For researchers: the paper's bound"), element("p", "note",
    `The figures above are measured, and do not rest on this. Theorem 1: ${details.theorem}. ` +
    `ATE ≤ U = ${number(details.deletion_bound)} ≤ p(1 − p + v) = ${number(details.theorem_bound)}. ` +
    `Assumption 1 fails for ${percent(details.assumption_1_fails)} of replacements, ` +
    `and assumption 2 in ${percent(details.assumption_2_fails)} of texts.`));
}
