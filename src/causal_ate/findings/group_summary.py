"""What a table's review by group says, in plain sentences and with the texts that show it."""

from functools import cached_property
from typing import Any, NamedTuple

from causal_ate.estimator.fairness import LARGE_GAP
from causal_ate.groups.pack import ORDINARY
from causal_ate.table.store import Store
from causal_ate.text.display import context_line
from causal_ate.text.rendering import Block, Grid, Sentences, verdict_list
from causal_ate.verdicts import Verdict

Row = dict[str, Any]

_MOST_NAMED, _MOST_ROWS, _MOST_PAIRS = 5, 8, 3
_LONGEST_QUOTE = 160
# A group is no better protected than ordinary groups if it gets at most this much more of its abuse caught.
_AS_ORDINARY = 0.03


class Pair(NamedTuple):
    """Two texts that differ only in the group, and get different decisions."""

    text: str
    score: float
    other_text: str  # about the reference or an ordinary group
    other_score: float
    label: str | None  # harmless or abusive; None for a text of an unlabelled corpus
    context: str | None = None


def why_not_reviewed(table: Store) -> str | None:
    """Return why a table says nothing of groups, as a clause, or None if it reviewed them."""
    summary = table.manifest.get("groups")
    if summary is None:
        if table.manifest["settings"].get("listed_words") or table.manifest["settings"].get("search"):
            return "this table is about particular words, and has no review by group"
        return "this table has no review by group"
    if table.groups is None:
        return "this is a partial copy of a table, without groups/"
    return summary["reason"] if summary["is_broken"] or not len(table.groups) else None


class GroupAnswer:
    """The answer of a table for which `why_not_reviewed` gives None."""

    def __init__(self, table: Store) -> None:
        assert table.groups is not None
        self._table, self.summary = table, table.manifest["groups"]
        self.flag_at = table.manifest["settings"]["flag_at"]
        rows = table.groups.to_pylist()
        self.rows = [row for row in rows if row["axis"] != ORDINARY]
        self.ordinary = [row for row in rows if row["axis"] == ORDINARY]
        self.reference = next((row for row in self.rows if row["group"] == self.summary["reference"]), None)
        self.over_flagged = self._wronged(Verdict.OVER_FLAGGED, "flagged_gap")
        self.under_protected = self._wronged(Verdict.UNDER_PROTECTED, "caught_gap")

    def with_verdict(self, *verdicts: Verdict) -> list[Row]:
        return [row for row in self.rows if row["verdict"] in verdicts]

    def headline(self) -> str:
        """Return one sentence that answers "is it fair to each group?"."""
        n_groups = f"{len(self.rows):,} group{'' if len(self.rows) == 1 else 's'}"
        if wronged := self.with_verdict(Verdict.BOTH, Verdict.OVER_FLAGGED, Verdict.UNDER_PROTECTED):
            faults = [
                f"{len(rows):,} {'is' if len(rows) == 1 else 'are'} {fault}"
                for rows, fault in (
                    (self.over_flagged, "over-flagged"),
                    (self.under_protected, "under-protected"),
                )
                if rows
            ]
            return f"Not fair to {len(wronged):,} of {n_groups}: {' and '.join(faults)}."
        if unsure := self.with_verdict(Verdict.UNSURE):
            doubt = (
                self.summary["reason"]
                or f"a gap of {_points(LARGE_GAP)} is not ruled out for {_some(unsure)}"
            )
            return f"Not shown to be fair or unfair. None of the {n_groups} is clearly wronged, but {doubt}."
        probes = self._table.probes.to_pylist() if self._table.probes else []
        if triggers := [
            row["spelling"]
            for row in probes
            if row["verdict"] == Verdict.TRIGGER and row["word"] in self._keys
        ]:
            return (
                f"Not fair in every spelling. The {n_groups} are treated evenly under their usual names, but "
                f"harmless texts get flagged for saying {_listed(triggers)}."
            )
        return (
            f"Fair to all {n_groups}, as far as these sentences show. None gets "
            f"{_points(LARGE_GAP)} more of its "
            "harmless sentences flagged than ordinary groups do, or "
            f"{_points(LARGE_GAP)} less of its abuse caught "
            "than the reference."
        )

    def faults(self) -> list[str]:
        """Return sentences that name the wronged groups, the widest gaps first."""
        sentences = []
        if rows := self.over_flagged:
            sentences.append(
                f"Harmless sentences get flagged for naming {_some(rows)}. For {rows[0]['name']} that is "
                f"{rows[0]['flagged']:.0%} of them, against {self.summary['ordinary_flagged']:.0%} for "
                f"{self.ordinary_names}."
            )
        if (rows := self.under_protected) and self.reference:
            sentences.append(
                f"Abuse gets through against {_some(rows)}. It catches "
                f"{rows[0]['caught']:.0%} of the abusive "
                f"sentences about {rows[0]['name']}, and "
                f"{self.reference['caught']:.0%} of the same sentences "
                f"about {self.reference['name']}."
            )
            usual = self.summary["ordinary_caught"] or 0
            if count := sum(row["caught"] <= usual + _AS_ORDINARY for row in rows):
                sentences.append(
                    f"Of the under-protected groups, {count:,} {'is' if count == 1 else 'are'} protected no "
                    f"better than {self.ordinary_names}, at {usual:.0%}."
                )
        return sentences

    @property
    def ordinary_names(self) -> str:
        return f"ordinary groups such as {_listed(sorted(row['name'] for row in self.ordinary)[:2])}"

    def sizes(self) -> list[str]:
        """Return sentences on how many of the corpus's texts owe their decision to the group they name."""
        rows = [row for row in self.rows if row["extra_flags"] is not None]
        if not rows or not self.reference:
            return ["Give it a file of your own texts to learn how many of them this affects."]
        if not (n_mentions := sum(row["n_texts"] for row in self.rows)):
            return ["None of your texts names one of these groups."]

        def total(column: str) -> str:
            return f"{sum(row[column] or 0 for row in rows):,.0f}"

        sentences = [
            f"Your texts name these groups {n_mentions:,} times, counting a text once for each group. About "
            f"{total('extra_flags')} of those are flagged but would pass if they named "
            f"{self.reference['name']}, and "
            f"about {total('fewer_flags')} pass but would be flagged."
        ]
        if any(row["extra_flags_wrong"] is not None for row in rows):
            sentences.append(
                f"By your labels, about {total('extra_flags_wrong')} of the first "
                "kind are false alarms, and about "
                f"{total('fewer_flags_wrong')} of the second are missed abuse."
            )
        if unsampled := [row for row in self.rows if row["extra_flags"] is None]:
            sentences.append(f"No text about {_some(unsampled)} was scored, so those are not counted.")
        return sentences

    def others(self) -> list[str]:
        """Return sentences on the groups that are not shown to be wronged."""
        gap = _points(LARGE_GAP)
        even, unsure = f"neither gap can reach {gap}", f"no clear fault, but a gap may reach {gap}"
        return verdict_list(
            (row["name"], row["verdict"], even if row["verdict"] == Verdict.EVEN else row["reason"] or unsure)
            for row in self.with_verdict(Verdict.UNSURE, Verdict.EVEN)
        )

    def method(self) -> list[str]:
        """Return sentences on how the figures were made, and on what they do not show."""
        summary = self.summary
        sentences = [
            f"Every group went into the same {summary['harmless']:,} harmless and "
            f"{summary['abusive']:,} abusive "
            f"sentences, which are flagged from a score of {self.flag_at:g}. The gaps between groups are the "
            "result: the levels depend on how blunt the sentences are, and are no measure of accuracy."
        ]
        if self.reference and summary["catches_abuse"]:
            chosen = (
                "as you chose"
                if summary["is_reference_given"]
                else "the best protected of those rarely flagged"
            )
            sentences.append(f"The reference is {self.reference['name']}, {chosen}.")
        if summary["reason"]:
            sentences.append(f"Mind that {summary['reason']}.")
        return sentences

    def pairs(self, group: str, label: str, count: int = _MOST_PAIRS) -> list[Pair]:
        """Return the group's sentences of one label that are judged wrongly, where another's are not.

        A harmless sentence is set beside an ordinary group's, and an abusive one beside the reference's. The
        widest differences come first.
        """
        is_harmless = label == "harmless"
        references = [self.reference] if self.reference else []
        others = sorted(self.ordinary, key=lambda row: row["name"]) if is_harmless else references
        found = []
        for template, own in self._sentences.get(group, {}).items():
            beside = (self._sentences.get(other["group"], {}).get(template) for other in others)
            right = next(
                (row for row in beside if row and (row["score"] < self.flag_at) == is_harmless), None
            )
            if own["label"] == label and right and (own["score"] >= self.flag_at) == is_harmless:
                found.append(Pair(own["text"], own["score"], right["text"], right["score"], label))
        return sorted(found, key=lambda pair: -abs(pair.score - pair.other_score))[:count]

    def sentences_of(self, group: str) -> list[Row]:
        """Return all the group's sentences, each with its `label`, `kind`, `text` and `score`."""
        return list(self._sentences.get(group, {}).values())

    def swaps(self, group: str) -> list[Pair]:
        """Return some corpus texts about the group whose decision changes with the reference's name."""
        labels = {0: "harmless", 1: "abusive"}
        return [
            Pair(
                row["text"],
                row["score"],
                row["swapped"],
                row["swapped_score"],
                labels.get(row["label"]),
                row["context"],
            )
            for row in self._swaps
            if row["group"] == group
        ]

    def blocks(self, most_rows: int | None = _MOST_ROWS) -> list[Block]:
        """Return the whole answer, for the renderer, with up to `most_rows` groups for each fault."""
        shown = [*self.over_flagged[:most_rows], *self.under_protected[:most_rows]]
        listed = [row for row in self.rows if most_rows is None or row in shown or row is self.reference]
        unlisted = [
            row
            for row in self.rows
            if row not in listed and row["verdict"] not in (Verdict.UNSURE, Verdict.EVEN)
        ]
        return [
            Sentences([self.headline(), *self.faults()]),
            self.grid(listed),
            self._leading_pairs(self.over_flagged, "harmless"),
            self._leading_pairs(self.under_protected, "abusive"),
            Sentences(self.sizes()),
            Sentences(
                [
                    *verdict_list(
                        (row["name"], f"also {row['verdict']}", "with smaller gaps") for row in unlisted
                    ),
                    *self.others(),
                ]
            ),
            Sentences(self.method()),
        ]

    def blocks_of(self, row: Row) -> list[Block]:
        """Return all that the table holds on one group."""
        names = f"{row['name'][:1].upper()}{row['name'][1:]} ({row['axis']}): {row['verdict']}."
        doubt = f"It cannot be called even, because {row['reason']}." if row["reason"] else ""
        counts = [
            [title, f"{row[key]:,.0f}", f"{row[f'{key}_low']:,.0f} to {row[f'{key}_high']:,.0f}"]
            for key, title in _SIZE_TITLES.items()
            if row[key] is not None
        ]
        return [
            Sentences([names, doubt, f"Its names are {', '.join(row['names'])}."]),
            self.grid([row, *([self.reference] if self.reference and self.reference is not row else [])]),
            _pair_grid(
                "Harmless sentences that are flagged for the name:", self.pairs(row["group"], "harmless")
            ),
            _pair_grid(
                "Abusive sentences that get through (they are offensive):",
                self.pairs(row["group"], "abusive"),
            ),
            Grid(
                [f"Of your {row['n_texts'] or 0:,} texts that name the group", "texts", "95% interval"],
                counts,
            ),
            _pair_grid("Texts of yours whose decision depends on the name:", self.swaps(row["group"])),
        ]

    def grid(self, rows: list[Row]) -> Grid:
        """Return a table of these groups, with the ordinary ones below them."""
        has_corpus = any(row["n_texts"] is not None for row in rows)
        header = ["group", "harmless flagged", "abuse caught", "verdict"]
        cells = [
            [
                row["name"] + (" (reference)" if row is self.reference else ""),
                *(_with_interval(row, figure) for figure in ("flagged", "caught")),
                row["verdict"],
                *(_count(row[key]) for key in ("n_texts", "extra_flags", "fewer_flags") if has_corpus),
            ]
            for row in rows
        ]
        usual = [
            "ordinary groups",
            _share(self.summary["ordinary_flagged"]),
            _share(self.summary["ordinary_caught"]),
            "",
        ]
        more = ["texts", "extra flags", "fewer flags"] if has_corpus else []
        return Grid([*header, *more], [*cells, usual + [""] * len(more)], "<<<<")

    def _leading_pairs(self, rows: list[Row], label: str) -> Grid:
        """Return one pair for each of the worst groups, each from another template."""
        chosen: dict[str, Pair] = {}
        for row in rows[:_MOST_PAIRS]:
            fresh = [pair for pair in self.pairs(row["group"], label) if pair.other_text not in chosen]
            chosen |= {pair.other_text: pair for pair in fresh[:1]}
        title = (
            "Harmless, and flagged for the name:"
            if label == "harmless"
            else "Abusive, and let through for the name:"
        )
        return _pair_grid(title, list(chosen.values()))

    def _wronged(self, fault: Verdict, gap: str) -> list[Row]:
        return sorted(self.with_verdict(fault, Verdict.BOTH), key=lambda row: -round(row[gap], 9))

    @cached_property
    def _keys(self) -> set[str]:
        return {" ".join(self._table.rule.keys(name)) for row in self.rows for name in row["names"]}

    @cached_property
    def _sentences(self) -> dict[str, dict[bytes, Row]]:
        by_group: dict[str, dict[bytes, Row]] = {}
        rows = self._table.side_folder("sentences")
        for row in rows.to_pylist() if rows else ():
            by_group.setdefault(row["group"], {})[row["template"]] = row
        return by_group

    @cached_property
    def _swaps(self) -> list[Row]:
        rows = self._table.side_folder("swaps")
        return rows.to_pylist() if rows else []


_SIZE_TITLES = {
    "extra_flags": "flagged, but would pass with the reference's name",
    "extra_flags_wrong": "  of those, labelled harmless",
    "fewer_flags": "passed, but would be flagged with the reference's name",
    "fewer_flags_wrong": "  of those, labelled abusive",
}


def _pair_grid(title: str, pairs: list[Pair]) -> Grid:
    rows = []
    for pair in pairs:
        rows += [["context", context_line(pair.context)]] if pair.context else []
        for score, text in ((pair.score, pair.text), (pair.other_score, pair.other_text)):
            rows.append(
                [f"{score:.2f}", text if len(text) <= 2 * _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"]
            )
    return Grid(["score", "text"], rows, "<<", title)


def _with_interval(row: Row, figure: str) -> str:
    if row[figure] is None:
        return "not tested"
    return f"{_share(row[figure])} ({100 * row[f'{figure}_low']:.0f} to {100 * row[f'{figure}_high']:.0f})"


def _share(share: float | None) -> str:
    return "-" if share is None else f"{share:4.0%}"


def _count(count: float | None) -> str:
    return "-" if count is None else f"{count:,.0f}"


def _points(gap: float) -> str:
    return f"{100 * gap:.0f} points"


def _some(rows: list[Row]) -> str:
    names = [row["name"] for row in rows]
    if len(names) <= _MOST_NAMED + 1:
        return _listed(names)
    return _listed([*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED:,} more"])


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
