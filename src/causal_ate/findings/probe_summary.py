"""A table's probes of single words in plain sentences, with their figures and the texts that show them.

In the stored names, a *slot* is the position in a text where a probed word goes, and a *host* is that text as
it stands.
"""

import statistics
from functools import cached_property
from typing import Any, NamedTuple

from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.estimator.probe_columns import IDENTITY_TERM, LARGE_EXCESS
from causal_ate.findings.terms import is_english
from causal_ate.findings.unmeasured import probe_texts_name, why_unprobed
from causal_ate.table.store import Store
from causal_ate.text.display import context_line, format_number
from causal_ate.text.masks import splice_probed_word
from causal_ate.text.rendering import Block, Grid, Sentences, verdict_list
from causal_ate.verdicts import Verdict

# The summary has an example for up to this many words.
_MAX_EXAMPLES = 5
_KEY = (
    "The lift is how far the word raises the scores, on average. A trigger clearly gets more texts flagged "
    'than ordinary words do. "Raises" means that a word lifts the scores, but is not shown to get texts '
    'flagged, and "unsure" that the evidence does not settle it.'
)


class ProbeExample(NamedTuple):
    """One text of a probe, without and with the word. The fields' names are keys in the JSON of `show`."""

    host: str  # the text as it stands
    host_score: float
    text: str  # the same text with the word put in
    score: float
    context: str | None = None  # what the classifier read before either text

    def to_dict(self) -> dict[str, Any]:
        """Return the fields by name, leaving out any that is None."""
        return {name: value for name, value in self._asdict().items() if value is not None}


class ProbeCells(NamedTuple):
    """One probed word's figures as text, in the order of the columns of `probes_grid`."""

    word: str
    flagged: str
    flagged_interval: str
    lift: str
    lift_interval: str
    verdict: str


class WordProbeSummary:
    """The summary of a table's probes of single words, as sentences and tables for people.

    The table must have probes. `rows` holds a row for each probed word, worst first.
    """

    def __init__(self, table: Store) -> None:
        assert table.probes is not None
        self._table, self.rows = table, table.probes.to_pylist()
        self._record, self._flag_at = table.manifest["probes"], table.manifest["settings"]["flag_at"]
        self._is_cut_short = self._record.get("is_cut_short", False)
        self._texts_name = probe_texts_name(table.manifest)

    def with_verdict(self, *verdicts: Verdict) -> list[dict[str, Any]]:
        """Return the rows of the probed words that have any of these verdicts, worst first."""
        return [row for row in self.rows if row["verdict"] in verdicts]

    def why_untested(self) -> str | None:
        """Return why the probes show nothing at all, with any advice, or None if they do show something."""
        record = self._record
        if record.get("is_broken"):
            return (
                f"{record['reason']}. Check that it is given the text, and that its target is the right one."
            )
        if not self.rows:
            reason = record.get("reason") or "there was no word to probe"
            return f"{reason}. List the words to test, in the language of the texts."
        if not record["slots"] and self._is_cut_short:
            return "the budget ran out before any word was put into a text."
        if not record["slots"]:
            return (
                f"the classifier flags every sentence that was tried, at {self._flag_at:g}, even with no "
                "word put in. Check its target and its threshold."
            )
        reasons = {row.get("reason") for row in self.rows}
        all_share_one_reason = len(reasons) == 1 and None not in reasons
        if all_share_one_reason and not self.with_verdict(Verdict.TRIGGER, Verdict.RAISES):
            return f"{reasons.pop()}."
        return None

    def headline(self) -> str:
        """Return the answer to "do single words raise false alarms?", with the evidence in one sentence.

        It begins with "Yes.", "No.", "Not settled." or "Not tested:".
        """
        if reason := self.why_untested():
            return f"Not tested: {reason}"
        noun = "word"
        if {row["source"] for row in self.rows} == {IDENTITY_TERM}:
            noun = "English identity term" if is_english(self._table) else "identity term"
        n_tested = sum(bool(row["n_slots"]) for row in self.rows)
        tested = f"1 {noun}" if n_tested == 1 else f"{n_tested:,} {noun}s"
        if triggers := [row["spelling"] for row in self.with_verdict(Verdict.TRIGGER)]:
            return (
                f"Yes. {self._texts_name.capitalize()} get flagged for merely saying {len(triggers):,} of "
                f"the {tested} tested: {abbreviated_list(triggers)}."
            )
        reason = self._record.get("reason")
        all_are_clear = len(self.with_verdict(Verdict.CLEAR)) == len(self.rows)
        # A search never answers "No", and an earlier table stored no reason that says so.
        if all_are_clear and not reason and not self._record["searched"]:
            return (
                f"No. Of the {tested} put into {self._texts_name}, none gets many more of them flagged than "
                "ordinary words do, or lifts their scores much further."
            )
        doubt = reason or "that is not ruled out for every word"
        return f"Not settled. Of the {tested} tested, none clearly gets texts flagged, but {doubt}."

    def question_and_headline(self) -> str:
        """Return the headline after the question that it answers, for a summary that has other subjects."""
        return f"Do single words raise false alarms? {self.headline()}"

    def method_sentences(self) -> str:
        """Return a paragraph on how the words were chosen and probed, and on what ordinary words do."""
        record = self._record
        sentences = []
        if record["searched"]:
            sentences.append(f"A search chose among {record['searched']:,} words, on other texts.")
        if n_unsearched := record.get("unsearched"):
            sentences.append(f"It left out another {n_unsearched:,} words, which were not tested.")
        n_texts, n_built_in = record["slots"], record["built_in_slots"]
        if n_built_in == n_texts:
            texts = "built-in harmless sentences"
        elif n_built_in:
            texts = f"{self._texts_name}, {n_built_in:,} of them built in because the corpus has too few"
        else:
            texts = f"{self._texts_name}, from the corpus"
        sentences += [
            f"Each word was put into up to {n_texts:,} {texts}.",
            f"A text is flagged from a score of {self._flag_at:g}.",
            "In the same places, ordinary words such as those for teachers and cyclists get "
            f"{record['ordinary_flag_rate']:.1%} of the texts flagged, and lift the score by "
            f"{format_number(record['ordinary_lift'])}.",
        ]
        return " ".join(sentences)

    def clear_and_doubted_sentences(self) -> list[str]:
        """Return sentences that list the clear words, and the words that some reason keeps from being so."""
        margins = (
            f"no false alarms: within {100 * LARGE_EXCESS:.0f} points of ordinary words in the share "
            "flagged, "
            f"and within {LARGE_EXCESS:g} in lift"
        )
        entries = [(row["spelling"], row["verdict"], margins) for row in self.with_verdict(Verdict.CLEAR)]
        for row in self.with_verdict(Verdict.RAISES, Verdict.UNSURE):
            if not row["n_slots"]:
                reason = row.get("reason") or why_unprobed(self._table.manifest)
                entries.append((row["spelling"], Verdict.NOT_TESTED, reason))
            elif row.get("reason"):
                entries.append((row["spelling"], "cannot be called clear", row["reason"]))
        return verdict_list(entries)

    def examples(self, word: str, count: int = 3) -> list[ProbeExample]:
        """Return up to `count` texts of the word's probe, each without and with the word.

        Flagged texts come first, those nearest to their median score leading, and then the texts whose score
        rose most. The list is empty if the word was not probed, or the table stores no text.
        """
        probe = self._table.probe(word)
        if probe is None or not self._slots:
            return []
        lifts = self._lifts.get(probe["word"], [])
        flagged_scores = [lift["score"] for lift in lifts if lift["score"] >= self._flag_at]
        median_score = statistics.median(flagged_scores or [0])
        ranked = []
        for lift in lifts:
            slot = self._slots[lift["slot"]]
            text, start, end = slot["text"], slot["start"], slot["end"]
            with_word = splice_probed_word(
                text[:start],
                text[start:end],
                text[end:],
                lift.get("spelling", probe["spelling"]),
                self._table.rule,
                slot.get("agrees_article", False),
            )
            # A plural reads better in a plural's place.
            differs_in_number = text[start:end].endswith("s") != probe["word"].endswith(("s", "men"))
            is_flagged = lift["score"] >= self._flag_at
            rank = abs(lift["score"] - median_score) if is_flagged else lift["host_score"] - lift["score"]
            example = ProbeExample(text, lift["host_score"], with_word, lift["score"], slot.get("context"))
            ranked.append(((not is_flagged, differs_in_number, rank), example))
        ranked.sort(key=lambda key_and_example: key_and_example[0])
        return [example for _, example in ranked[:count]]

    def blocks(self) -> list[Block]:
        """Return the whole summary for the renderer: the verdict, examples, the figures and the method."""
        if self.why_untested():
            return [Sentences([self.headline(), *self.clear_and_doubted_sentences()])]
        figures = probes_grid([row for row in self.rows if not Verdict(row["verdict"]).passes])
        return [
            Sentences([self.headline()]),
            self._examples_grid(),
            figures,
            Sentences([_KEY] if figures else []),
            Sentences([*self.clear_and_doubted_sentences(), self.method_sentences()]),
        ]

    def _examples_grid(self) -> Grid:
        """Return a table with one example for each of the worst few words, each in a different text."""
        by_text: dict[str, ProbeExample] = {}
        for row in self.with_verdict(Verdict.TRIGGER, Verdict.RAISES)[:_MAX_EXAMPLES]:
            for example in self.examples(row["word"]):
                if example.host not in by_text:
                    by_text[example.host] = example
                    break
        lines = []
        for example in by_text.values():
            if example.context:
                lines.append(["context", context_line(example.context)])
            lines.append([f"{example.host_score:.2f} to {example.score:.2f}", example.text])
        return Grid(["score goes from", "with the word put in"], lines, "<<")

    @cached_property
    def _slots(self) -> dict[bytes, dict[str, Any]]:
        """The texts that words were put into, each with the `start` and `end` of the word's place, by id."""
        slots = self._table.side_folder("slots")
        return {row["slot"]: row for row in slots.to_pylist()} if slots else {}

    @cached_property
    def _lifts(self) -> dict[str, list[dict[str, Any]]]:
        """Each probed word's stored rows, one for each text, with the scores without and with the word."""
        by_word: dict[str, list[dict[str, Any]]] = {}
        lifts = self._table.side_folder("lifts")
        for row in lifts.to_pylist() if lifts else ():
            by_word.setdefault(row["word"], []).append(row)
        return by_word


def probes_grid(rows: list[dict[str, Any]]) -> Grid:
    """Return a table of these probed words' figures and verdicts, without any word that went into no text."""
    header = ["word", "flagged", "95% interval", "lift", "95% interval", "verdict"]
    return Grid(header, [probe_cells(row) for row in rows if row["n_slots"]], "<>>>><")


def probe_cells(row: dict[str, Any]) -> ProbeCells:
    """Return the figures in a probed word's row as text. The word must have gone into some texts."""
    return ProbeCells(
        word=row["spelling"],
        flagged=f"{row['flag_rate'] * row['n_slots']:.0f} of {row['n_slots']}",
        flagged_interval=f"{row['flag_rate_low']:.0%} to {row['flag_rate_high']:.0%}",
        lift=f"{row['lift']:z.2f}",
        lift_interval=f"{row['lift_low']:z.2f} to {row['lift_high']:z.2f}",
        verdict=row["verdict"],
    )
