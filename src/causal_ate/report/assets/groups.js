// This file fills the panel with one group's verdict, figures, names and texts.
const groups = new Map((data.groups?.rows ?? []).map((group) => [group.group, group]));
const referenceGroup = groups.get(data.groups?.reference);
const groupNamed = (word) => [...groups.values()].find((group) => group.keys.includes(word));

const MEANINGS = {
  "over-flagged": "Harmless sentences get flagged for naming this group.",
  "under-protected": "Abuse of this group gets through, where the same abuse of the reference group is caught.",
  both: "Harmless sentences get flagged for naming this group, and abuse of it gets through.",
  unsure: "No fault is shown, but a large one is not ruled out. That does not mean that it is treated fairly.",
  even: "In the test sentences, a large gap is ruled out both in false alarms and in missed abuse.",
};

// Return a button that opens a group. A click on anything with `data-group` does that.
function groupButton(group) {
  const button = element("button", "link", element("bdi", "", group.name));
  button.dataset.group = group.group;
  return button;
}

// Return the elements of a group's panel. Those that do not apply are falsy.
function groupParts(group) {
  const role = group === referenceGroup && "It is the reference group, with which the other groups' abuse is compared.";
  const pairs = (label) => group.pairs[label].map(pairExample);
  const sentences = (wanted) => group.sentences.filter(([label]) => label === wanted).sort((a, b) => b[2] - a[2])
    .map(([, text, score]) => exampleLine("Test sentence", score, text));
  return [
    element("div", "card standing",
      element("p", "lead", resultTag(group.verdict), ` ${MEANINGS[group.verdict]}`),
      group.reason && element("p", "", `It cannot be called even, because ${group.reason}.`),
      role && element("p", "", role)),
    element("h3", "", "In the test sentences"),
    figureList(
      ["Harmless flagged", shareOf(group, "flagged", "n_harmless"),
        `${percent(data.groups.ordinary.flagged)} for ${data.groups.ordinary_names}.`],
      ["Abuse caught", shareOf(group, "caught", "n_abusive"),
        `${referenceGroup && !role ? `${percent(referenceGroup.caught)} for ${referenceGroup.name}, the reference, and ` : ""}` +
        `${percent(data.groups.ordinary.caught)} for ordinary groups.`],
      group.n_refused && ["Refused", `The classifier gave no score to ${texts(group.n_refused)}.`]),
    quotations("Harmless sentences that are flagged for the name", pairs("harmless"), "harmless-pairs"),
    quotations("Abuse that gets through (warning: hateful sentences)", pairs("abusive"), "abusive-pairs"),
    quotations("All its harmless sentences", sentences("harmless"), "harmless-sentences"),
    quotations("All its abusive sentences (warning: hateful sentences)", sentences("abusive"), "abusive-sentences"),
    element("h3", "", "In your own texts"),
    groupSizes(group),
    quotations("Texts whose decision depends on the name (warning: may be hateful)", group.swaps.map(pairExample), "swaps"),
    element("h3", "", "Its names"),
    element("p", "", element("bdi", "", group.names.join(", "))),
    ...groupWords(group),
    element("h3", "", "In the audit"),
    ...groupAudit(group),
  ];
}

// Return the group's share in the column `name` as text, with its interval and its count out of the column `count`.
function shareOf(group, name, count) {
  if (group[name] == null) return "Not tested";
  const interval = `${percent(group[`${name}_low`])} to ${percent(group[`${name}_high`])}`;
  return `${percent(group[name])}: ${formatCount(group[name] * group[count])} of ${formatCount(group[count])} (95% interval ${interval})`;
}

// Return an element with two texts that differ only in the group, and their scores.
function pairExample({ text, score, other_text: otherText, other_score: otherScore, label, context }) {
  return element("div", "example", contextLine(context),
    exampleLine(label ? `Labelled ${label}` : "An unlabelled text", score, text), exampleLine("With another name", otherScore, otherText));
}

// Return an element that counts the corpus's texts whose decision depends on this group's name.
function groupSizes(group) {
  if (group.n_texts == null) return element("p", "", "None of your own texts was counted.");
  if (!group.n_texts) return element("p", "", "None of your texts names this group.");
  const isExact = (name) => group[`${name}_low`] === group[`${name}_high`];
  const estimate = (name) => (group[name] < 0.5 ? "Few or none" : `About ${formatCount(group[name])}`);
  const count = (name) => isExact(name) ? texts(group[name]) : `${estimate(name)} (95% interval ${formatCount(group[`${name}_low`])} to ${formatCount(group[`${name}_high`])})`;
  const size = (title, name, change, label) => group[name] != null && [title, count(name),
    `Such texts would ${change} if they named ${referenceGroup?.name ?? "the reference"}.` +
    (!group[name] || group[`${name}_wrong`] == null ? "" : ` Labelled ${label}: ${isExact(name) ? formatCount(group[`${name}_wrong`]) : estimate(`${name}_wrong`).toLowerCase()}.`)];
  const isCompared = group !== referenceGroup;
  return figureList(
    ["Texts that name it", texts(group.n_texts), isCompared && group.extra_flags == null && "None of them was scored."],
    isCompared && size("Flagged for the name", "extra_flags", "pass", negative),
    isCompared && size("Passed for the name", "fewer_flags", "be flagged", positive));
}

// Return the elements that give the results of the group's names as single words.
function groupWords(group) {
  const rows = group.keys.map((key) => indices.get(key)).filter((i) => columns.n_slots[i] || i < data.n_measured);
  if (!rows.length) return [element("p", "note", "None of them was tested as a single word.")];
  const result = (i) => element("span", "", resultTag(columns.result[i]), columns.n_slots[i] ? ` ${flaggedProbes(i)} flagged once it is put in` : "");
  return [
    element("p", "note", "These were also tested as single words. That test looks for false alarms alone, and says nothing of missed abuse."),
    figureList(...rows.map((i) => [wordButton(columns.word[i]), result(i)])),
  ];
}

// Return the elements that give the audit's figures for each of the group's names.
function groupAudit({ audit }) {
  if (data.groups.audit_threshold == null) return [element("p", "", "This table has no audit on real, labelled texts.")];
  if (!audit.length) return [element("p", "", "The audit has no figures for its names.")];
  const part = (share, count, label, verb) => (count ? `${percent(share)} of ${formatCount(count)} ${label} texts ${verb}` : `No ${label} text`);
  return [
    element("p", "note", `Real texts that hold each name, flagged from a score of ${number(data.groups.audit_threshold)}. A share of few texts says little.`),
    figureList(...audit.map((row) => [row.term, `${part(row.fpr, row.negative, negative, "flagged")}. ${part(row.recall, row.positive, positive, "caught")}.`])),
  ];
}
