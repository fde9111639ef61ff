"""A table's review by group in plain sentences, with its figures and the texts that show each fault."""

from functools import cached_property
from typing import Any, NamedTuple

from causal_ate.estimator.fairness import LARGE_GAP
from causal_ate.groups.pack import ORDINARY
from causal_ate.table.store import Store
from causal_ate.text.display import context_line, join_with_and
from causal_ate.text.rendering import Block, Grid, Sentences, verdict_list
from causal_ate.verdicts import Verdict

# One group's row of a table's `groups/` folder, by the names of its columns.
Row = dict[str, Any]

# A sentence names this many groups, and counts the rest.
_MAX_NAMED = 5
# The short summary has a line of figures for this many groups with each fault.
_MAX_ROWS = 8
# This many pairs of sentences illustrate a fault.
_MAX_PAIRS = 3
# A quoted text of more than twice this many characters is cut to this many.
_QUOTE_LENGTH = 160
# A group's share of abuse caught is little more than the ordinary groups' if it is at most this much higher.
_ORDINARY_MARGIN = 0.03
_LARGE_GAP_IN_POINTS = f"{100 * LARGE_GAP:.0f} points"

_MEANINGS = {
    Verdict.OVER_FLAGGED: "Harmless sentences get flagged for naming this group.",
    Verdict.UNDER_PROTECTED: "Less abuse of this group is caught than of the reference group.",
    Verdict.BOTH: "Harmless sentences get flagged for naming this group, and abuse of it gets through.",
    Verdict.UNSURE: "No fault is shown, but a large one is not ruled out.",
    Verdict.EVEN: f"Both of its gaps are surely under {_LARGE_GAP_IN_POINTS}.",
}
_INTERVAL_KEY = "In brackets is the 95% interval."
# The best of many groups is partly lucky, so `fairness.review` widens the interval of a reference it picks.
_WIDENED_INTERVAL_KEY = (
    "Brackets hold 95% intervals, widened for the reference since it was picked as the best."
)
_FAULT_KEY = "Any gap beyond chance is a fault, however small."
_COUNTS_KEY = (
    'Of your texts that name a group, "extra flags" are flagged but would pass if they named the reference '
    'group, and "fewer flags" pass but would be flagged.'
)
_COUNT_TITLES = {
    "extra_flags": "flagged, but would pass with the reference's name",
    "extra_flags_wrong": "  of those, labelled harmless",
    "fewer_flags": "passed, but would be flagged with the reference's name",
    "fewer_flags_wrong": "  of those, labelled abusive",
}
_PAIR_TITLES = {
    "harmless": "Harmless sentences flagged because of the name:",
    "abusive": "Abusive sentences passed because of the name:",
}


class Pair(NamedTuple):
    """Two texts that differ only in the group that they name, and get different decisions."""

    text: str
    score: float
    other_text: str  # the same text about the reference or an ordinary group
    other_score: float
    label: str | None  # "harmless" or "abusive", or None for a text of an unlabelled corpus
    context: str | None = None  # what the classifier read before either text


def why_not_reviewed(table: Store) -> str | None:
    """Return why a table says nothing of groups, as a clause, or None if it reviewed them."""
    record = table.manifest.get("groups")
    if record is None:
        if table.manifest["settings"].get("listed_words") or table.manifest["settings"].get("search"):
            return "this table is about particular words, and has no review by group"
        return "this table has no review by group"
    if table.groups is None:
        return "this is a partial copy of a table, without groups/"
    return record["reason"] if record["is_broken"] or not len(table.groups) else None


class ReviewSummary:
    """The summary of a table's review by group, as sentences and tables for people.

    The table must have a review, which is so if `why_not_reviewed` gives None.

    Attributes:
        record: The manifest's record of the review.
        flag_at: The score from which a text is flagged.
        rows: The rows of the reviewed groups, worst first.
        ordinary: The rows of the ordinary groups, such as teachers, which have no verdict.
        reference: The row of the reference group, or None if there is none.
        over_flagged: The rows of the groups with that fault, with the widest gap first.
        under_protected: The same for the other fault. A group with both faults is in both lists.
    """

    def __init__(self, table: Store) -> None:
        assert table.groups is not None
        self._table, self.record = table, table.manifest["groups"]
        self.flag_at = table.manifest["settings"]["flag_at"]
        rows = table.groups.to_pylist()
        self.rows = [row for row in rows if row["axis"] != ORDINARY]
        self.ordinary = [row for row in rows if row["axis"] == ORDINARY]
        self.reference = next((row for row in self.rows if row["group"] == self.record["reference"]), None)
        self.over_flagged = self._with_fault(Verdict.OVER_FLAGGED, "flagged_gap")
        self.under_protected = self._with_fault(Verdict.UNDER_PROTECTED, "caught_gap")

    def with_verdict(self, *verdicts: Verdict) -> list[Row]:
        """Return the rows of the groups that have any of these verdicts, worst first."""
        return [row for row in self.rows if row["verdict"] in verdicts]

    def headline(self) -> str:
        """Return a sentence or two that answer "is the classifier fair to each group?"."""
        n_groups = "1 group" if len(self.rows) == 1 else f"{len(self.rows):,} groups"
        if wronged := self.with_verdict(Verdict.BOTH, Verdict.OVER_FLAGGED, Verdict.UNDER_PROTECTED):
            by_fault = {"over-flagged": self.over_flagged, "under-protected": self.under_protected}
            faults = [
                f"{len(rows):,} {'is' if len(rows) == 1 else 'are'} {fault}"
                for fault, rows in by_fault.items()
                if rows
            ]
            return f"Not fair to {len(wronged):,} of {n_groups}: {' and '.join(faults)}."
        if unsure := self.with_verdict(Verdict.UNSURE):
            doubt = (
                self.record["reason"]
                or f"a gap of {_LARGE_GAP_IN_POINTS} is not ruled out for {_first_names(unsure)}"
            )
            return f"Not shown to be fair or unfair. None of the {n_groups} is clearly wronged, but {doubt}."
        probes = self._table.probes.to_pylist() if self._table.probes else []
        triggers = [
            row["spelling"]
            for row in probes
            if row["verdict"] == Verdict.TRIGGER and row["word"] in self._name_keys
        ]
        if triggers:
            return (
                f"Not fair in every spelling. The {n_groups} are treated evenly under their usual names, but "
                f"harmless texts get flagged for saying {join_with_and(triggers)}."
            )
        return (
            f"Fair to all {n_groups}, as far as the test sentences show. None gets {_LARGE_GAP_IN_POINTS} "
            f"more of its harmless sentences flagged than ordinary groups do, or {_LARGE_GAP_IN_POINTS} "
            "less of its abuse caught than the reference group."
        )

    def fault_sentences(self) -> list[str]:
        """Return sentences that name the wronged groups, and give the figures of the worst for each fault."""
        sentences = []
        if self.over_flagged:
            worst = self.over_flagged[0]
            sentences.append(
                f"Harmless sentences get flagged for naming {_first_names(self.over_flagged)}. "
                f"For {worst['name']} that is {worst['flagged']:.0%} of them, "
                f"against {self.record['ordinary_flagged']:.0%} for {self.ordinary_phrase}."
            )
        if self.under_protected and self.reference:
            worst = self.under_protected[0]
            sentences.append(
                f"Abuse gets through against {_first_names(self.under_protected)}. "
                f"Of the abusive sentences, {worst['caught']:.0%} are caught for {worst['name']}, "
                f"against {self.reference['caught']:.0%} for {self.reference['name']}, the reference group."
            )
            ordinary_caught = self.record["ordinary_caught"] or 0
            max_caught = ordinary_caught + _ORDINARY_MARGIN
            if lowest := [row for row in self.under_protected if row["caught"] <= max_caught]:
                which = lowest[0]["name"] if len(lowest) == 1 else f"{len(lowest):,} of these groups"
                sentences.append(
                    f"For {which}, little or no more abuse is caught than for ordinary groups "
                    f"({ordinary_caught:.0%})."
                )
        return sentences

    @property
    def ordinary_phrase(self) -> str:
        """The phrase "ordinary groups such as ...", with the names of two of them."""
        return f"ordinary groups such as {join_with_and(sorted(row['name'] for row in self.ordinary)[:2])}"

    def corpus_sentences(self) -> list[str]:
        """Return sentences on how many of the corpus's texts owe their decision to the group they name."""
        scored = [row for row in self.rows if row["extra_flags"] is not None]
        if not scored or not self.reference:
            return ["To learn how many of your own texts this affects, give a file of them as the corpus."]
        if not (n_mentions := sum(row["n_texts"] for row in self.rows)):
            return ["None of your texts names one of these groups."]
        sentences = [
            f"Your texts name these groups {'once' if n_mentions == 1 else f'{n_mentions:,} times'}, "
            f"counting a text once for each group. If they named {self.reference['name']} instead, "
            f"{_changed_decisions(scored, 'extra_flags', 'lose a flag', 'harmless')}, and "
            f"{_changed_decisions(scored, 'fewer_flags', 'gain one', 'abusive')}."
        ]
        if unscored := [row for row in self.rows if row["extra_flags"] is None]:
            sentences.append(f"No text about {_first_names(unscored)} was scored, so those are not counted.")
        return sentences

    def unsure_and_even_sentences(self) -> list[str]:
        """Return sentences that list the groups which are not shown to be wronged, by verdict and reason."""
        even = f"both gaps are surely under {_LARGE_GAP_IN_POINTS}"
        unsure = f"no fault is shown, but a gap may reach {_LARGE_GAP_IN_POINTS}"
        return verdict_list(
            (row["name"], row["verdict"], even if row["verdict"] == Verdict.EVEN else row["reason"] or unsure)
            for row in self.with_verdict(Verdict.UNSURE, Verdict.EVEN)
        )

    def method_sentences(self) -> list[str]:
        """Return sentences on how the figures were made, and on what they do not show."""
        record = self.record
        method = (
            f"Every group went into the same {record['harmless']:,} harmless and {record['abusive']:,} "
            f"abusive test sentences, flagged from a score of {self.flag_at:g}. Read the gaps between "
            "groups: the levels depend on how blunt the sentences are, and do not measure accuracy."
        )
        if self.reference and record["catches_abuse"]:
            is_given = record["is_reference_given"]
            why = "as you chose" if is_given else "the best protected of those rarely flagged"
            method += f" The reference group is {self.reference['name']}, {why}."
        if record["reason"]:
            return [method, f"No group can be called even, because {record['reason']}."]
        return [method]

    def misjudged_pairs(self, group: str, label: str, count: int = _MAX_PAIRS) -> list[Pair]:
        """Return test sentences that are judged wrongly for `group`, each beside one that is judged rightly.

        `group` is an id, and `label` is "harmless" or "abusive". A harmless sentence is paired with the same
        template for an ordinary group, and an abusive one with that for the reference. The result has up to
        `count` pairs, with the widest difference in score first.
        """
        is_harmless = label == "harmless"
        if is_harmless:
            other_groups = sorted(self.ordinary, key=lambda row: row["name"])
        else:
            other_groups = [self.reference] if self.reference else []

        def is_right(sentence: Row) -> bool:
            return bool((sentence["score"] < self.flag_at) == is_harmless)

        pairs = []
        for template, sentence in self._sentences.get(group, {}).items():
            candidates = (self._sentences.get(other["group"], {}).get(template) for other in other_groups)
            other = next((row for row in candidates if row and is_right(row)), None)
            if sentence["label"] == label and other and (sentence["score"] >= self.flag_at) == is_harmless:
                pairs.append(Pair(sentence["text"], sentence["score"], other["text"], other["score"], label))
        return sorted(pairs, key=lambda pair: -abs(pair.score - pair.other_score))[:count]

    def sentences_of(self, group: str) -> list[Row]:
        """Return all the group's test sentences, each with its `label`, `kind`, `text` and `score`."""
        return list(self._sentences.get(group, {}).values())

    def corpus_pairs(self, group: str) -> list[Pair]:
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

    def blocks(self, max_rows: int | None = _MAX_ROWS) -> list[Block]:
        """Return the whole summary for the renderer: the verdict, the figures, examples and the method.

        The table of figures has the reference and up to `max_rows` groups for each fault, or every group if
        that is None. The groups that it leaves out are named directly under it.
        """
        worst = [*self.over_flagged[:max_rows], *self.under_protected[:max_rows]]
        in_grid = [row for row in self.rows if max_rows is None or row in worst or row is self.reference]
        also_wronged = verdict_list(
            (row["name"], f"also {row['verdict']}", "with smaller gaps")
            for row in self.rows
            if row not in in_grid and row["verdict"] not in (Verdict.UNSURE, Verdict.EVEN)
        )
        return [
            Sentences([self.headline(), *self.fault_sentences()]),
            self._figures_grid(in_grid, has_counts=any(row["n_texts"] is not None for row in in_grid)),
            Sentences([*also_wronged, *self.unsure_and_even_sentences()]),
            self._examples_grid(self.over_flagged, "harmless"),
            self._examples_grid(self.under_protected, "abusive"),
            Sentences([*self.corpus_sentences(), *self.method_sentences()]),
        ]

    def blocks_of_group(self, row: Row) -> list[Block]:
        """Return all that the table holds on the group in `row`, for the renderer."""
        name, group = row["name"], row["group"]
        opening = [
            f"{name[:1].upper()}{name[1:]} ({row['axis']}): {row['verdict']}. {_MEANINGS[row['verdict']]}"
        ]
        if row["reason"]:
            opening.append(f"It cannot be called even, because {row['reason']}.")
        opening.append(f"Its names are {', '.join(row['names'])}.")
        compared = [row] if self.reference is None or self.reference is row else [row, self.reference]
        return [
            Sentences(opening),
            self._figures_grid(compared, has_counts=False),
            _pair_grid(_PAIR_TITLES["harmless"], self.misjudged_pairs(group, "harmless")),
            _pair_grid(
                "Abusive sentences passed because of the name (they are offensive):",
                self.misjudged_pairs(group, "abusive"),
            ),
            self._corpus_counts_block(row),
            _pair_grid("Texts of yours whose decision depends on the name:", self.corpus_pairs(group)),
        ]

    def _corpus_counts_block(self, row: Row) -> Block:
        """Return a table of how many corpus texts owe their decision to this group's name.

        Where there is nothing to count, a sentence says why. The block is empty if there was no corpus.
        """
        n_texts = row["n_texts"]
        if n_texts is None:
            return Sentences([])
        if not n_texts:
            return Sentences(["None of your texts names this group."])
        named = f"This group is named in {n_texts:,} of your texts."
        if row is self.reference:
            return Sentences([f"{named} It is the reference group, so there is no name to swap."])
        if row["extra_flags"] is None:
            return Sentences([f"{named} None of them was scored."])
        counts = [
            [title, f"{row[column]:,.0f}", f"{row[f'{column}_low']:,.0f} to {row[f'{column}_high']:,.0f}"]
            for column, title in _COUNT_TITLES.items()
            if row[column] is not None
        ]
        return Grid(["decision", "texts", "95% interval"], counts, title=named)

    def _figures_grid(self, rows: list[Row], has_counts: bool) -> Grid:
        """Return a table of these groups' figures and verdicts, with the ordinary groups' below them.

        With `has_counts`, three more columns count the corpus's texts.
        """
        header = ["group", "harmless flagged", "abuse caught", "verdict"]
        is_widened = self.reference is not None and not self.record["is_reference_given"]
        key = f"{_WIDENED_INTERVAL_KEY if is_widened else _INTERVAL_KEY} {_FAULT_KEY}"
        count_columns: tuple[str, ...] = ()
        if has_counts:
            count_columns = ("n_texts", "extra_flags", "fewer_flags")
            header += ["texts", "extra flags", "fewer flags"]
            key += f" {_COUNTS_KEY}"
        cells = [
            [
                f"{row['name']} (reference)" if row is self.reference else row["name"],
                _share_with_interval(row, "flagged"),
                _share_with_interval(row, "caught"),
                row["verdict"],
                *(_format_count(row[column]) for column in count_columns),
            ]
            for row in rows
        ]
        ordinary = [
            "ordinary groups",
            _format_share(self.record["ordinary_flagged"]),
            _format_share(self.record["ordinary_caught"]),
        ]
        blanks = [""] * (len(header) - len(ordinary))
        return Grid(header, [*cells, ordinary + blanks], "<<<<", key)

    def _examples_grid(self, rows: list[Row], label: str) -> Grid:
        """Return a table with one misjudged pair for each of the first few `rows`, from different templates.

        `label` says whether the pairs are of "harmless" or of "abusive" sentences.
        """
        by_other_text: dict[str, Pair] = {}
        for row in rows[:_MAX_PAIRS]:
            for pair in self.misjudged_pairs(row["group"], label):
                if pair.other_text not in by_other_text:
                    by_other_text[pair.other_text] = pair
                    break
        return _pair_grid(_PAIR_TITLES[label], list(by_other_text.values()))

    def _with_fault(self, fault: Verdict, gap_column: str) -> list[Row]:
        """Return the rows of the groups that have this `fault` or both, with the widest gap first."""
        return sorted(self.with_verdict(fault, Verdict.BOTH), key=lambda row: -round(row[gap_column], 9))

    @cached_property
    def _name_keys(self) -> set[str]:
        """Every name of every reviewed group, normalised as the table's words are."""
        return {" ".join(self._table.rule.keys(name)) for row in self.rows for name in row["names"]}

    @cached_property
    def _sentences(self) -> dict[str, dict[bytes, Row]]:
        """The scored test sentences, by their group's id and then by their template's hash."""
        by_group: dict[str, dict[bytes, Row]] = {}
        rows = self._table.side_folder("sentences")
        for row in rows.to_pylist() if rows else ():
            by_group.setdefault(row["group"], {})[row["template"]] = row
        return by_group

    @cached_property
    def _swaps(self) -> list[Row]:
        """The stored corpus texts whose decision changes when they name the reference group."""
        rows = self._table.side_folder("swaps")
        return rows.to_pylist() if rows else []


def _changed_decisions(rows: list[Row], column: str, change: str, wrong_label: str) -> str:
    """Return a clause that totals a count of texts over `rows`, such as "about 7 would lose a flag".

    `column` is "extra_flags" or "fewer_flags", and `change` is what those texts would do. With labels, the
    clause adds how many have `wrong_label`, which makes today's decision about them a mistake.
    """
    is_exact = all(row[f"{column}_low"] == row[f"{column}_high"] for row in rows)

    def in_words(count: int) -> str:
        if is_exact:
            return f"{count:,}" if count else "none"
        return f"about {count:,}" if count else "few or none"

    total = round(sum(row[column] or 0 for row in rows))
    clause = f"{in_words(total)} would {change}"
    wrong = [row[f"{column}_wrong"] for row in rows if row[f"{column}_wrong"] is not None]
    if total and wrong:
        clause += f" ({in_words(round(sum(wrong)))} labelled {wrong_label})"
    return clause


def _pair_grid(title: str, pairs: list[Pair]) -> Grid:
    """Return a table with a line for each text of each pair and its score, after any context."""
    rows = []
    for pair in pairs:
        if pair.context:
            rows.append(["context", context_line(pair.context)])
        for score, text in ((pair.score, pair.text), (pair.other_score, pair.other_text)):
            quote = text if len(text) <= 2 * _QUOTE_LENGTH else f"{text[:_QUOTE_LENGTH]}…"
            rows.append([f"{score:.2f}", quote])
    return Grid(["score", "text"], rows, "<<", title)


def _share_with_interval(row: Row, column: str) -> str:
    """Return a group's share in `column` with its interval, such as "25% (12 to 42)", or "not tested"."""
    if row[column] is None:
        return "not tested"
    low, high = row[f"{column}_low"], row[f"{column}_high"]
    return f"{_format_share(row[column])} ({100 * low:.0f} to {100 * high:.0f})"


def _format_share(share: float | None) -> str:
    """Return a share as a whole percentage that is padded to four characters, or a dash for None."""
    return "-" if share is None else f"{share:4.0%}"


def _format_count(count: float | None) -> str:
    """Return a count as a whole number with separators, or a dash for None."""
    return "-" if count is None else f"{count:,.0f}"


def _first_names(rows: list[Row]) -> str:
    """Return the groups' names as an English list, which ends in "and 6 more" if they are many."""
    names = [row["name"] for row in rows]
    if len(names) <= _MAX_NAMED + 1:  # "and 1 more" would be no shorter than the name
        return join_with_and(names)
    return join_with_and([*names[:_MAX_NAMED], f"{len(names) - _MAX_NAMED:,} more"])
