"""What a table's probes say, in plain sentences and with the texts that show it."""

import statistics
from functools import cached_property
from typing import Any, NamedTuple

from causal_ate.corpus.word_lists import some
from causal_ate.estimator.probe_columns import IDENTITY_TERM, LARGE
from causal_ate.findings.terms import is_english
from causal_ate.findings.unmeasured import hosts_name, why_unprobed
from causal_ate.table.store import Store
from causal_ate.text.display import context_line, number
from causal_ate.text.masks import fill
from causal_ate.text.rendering import Block, Grid, Sentences, verdict_list
from causal_ate.verdicts import Verdict

_MOST_SHOWN = 5


class Evidence(NamedTuple):
    host: str
    host_score: float
    text: str  # the host with the word in its slot
    score: float
    context: str | None = None  # of both

    def fields(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


class Answer:
    """Of a table that has probes."""

    def __init__(self, table: Store) -> None:
        assert table.probes is not None
        self._table, self.rows = table, table.probes.to_pylist()
        self._summary, self._flag_at = table.manifest["probes"], table.manifest["settings"]["flag_at"]
        self._is_cut = self._summary.get("is_cut_short", False)
        self._texts = hosts_name(table.manifest)

    def with_verdict(self, *verdicts: Verdict) -> list[dict[str, Any]]:
        return [row for row in self.rows if row["verdict"] in verdicts]

    def why_untested(self) -> str | None:
        """Return why the probes answer nothing at all, with any advice, or None if they do answer."""
        summary = self._summary
        if summary.get("is_broken"):
            return (
                f"{summary['reason']}. Check that it is given the text, and that its target is the right one."
            )
        if not self.rows:
            reason = summary.get("reason") or "there was no word to probe"
            return f"{reason}. List the words to test, in the language of the texts."
        if not summary["slots"] and self._is_cut:
            return "the budget ran out before any word was put into a text."
        if not summary["slots"]:
            return (
                f"the classifier flags every sentence that was tried, at {self._flag_at:g}, even with no "
                "word put in. Check its target and its threshold."
            )
        reasons = {row.get("reason") for row in self.rows}
        if (
            len(reasons) == 1
            and None not in reasons
            and not self.with_verdict(Verdict.TRIGGER, Verdict.RAISES)
        ):
            return f"{reasons.pop()}."
        return None

    def headline(self) -> str:
        if reason := self.why_untested():
            return f"Not tested: {reason}"
        are_built_in = {row["source"] for row in self.rows} == {IDENTITY_TERM}
        n_tested = sum(bool(row["n_slots"]) for row in self.rows)
        term = "English identity term" if is_english(self._table) else "identity term"
        tested = f"{n_tested:,} {term if are_built_in else 'word'}"
        tested += "s" * (n_tested != 1)
        if triggers := [row["spelling"] for row in self.with_verdict(Verdict.TRIGGER)]:
            count = f"{len(triggers):,} of the {tested} tested"
            return f"Yes. {self._texts.capitalize()} get flagged for merely saying {count}: {some(triggers)}."
        reason = self._summary.get("reason")
        # An earlier table stored no reason for its search.
        if (
            len(self.with_verdict(Verdict.CLEAR)) == len(self.rows)
            and not reason
            and not self._summary["searched"]
        ):
            return (
                f"No. Of the {tested} put into {self._texts}, none gets many more of them flagged than "
                "ordinary words do, or lifts their scores much further."
            )
        but = reason or "not all are cleared"
        return f"Not shown. Of the {tested} tested, none clearly gets texts flagged, but {but}."

    def method(self) -> str:
        summary = self._summary
        slots, built_in = summary["slots"], summary["built_in_slots"]
        texts = "built-in harmless sentences" if built_in == slots else f"{self._texts}, from the corpus"
        if 0 < built_in < slots:
            texts = f"{self._texts}, {built_in:,} of them built in because the corpus has too few"
        searched = (
            f"A search chose among {summary['searched']:,} words, on other texts. "
            if summary["searched"]
            else ""
        )
        if unsearched := summary.get("unsearched"):
            searched += f"It left out another {unsearched:,} words, which were not tested. "
        return (
            f"{searched}Each word was put into up to {slots:,} {texts}. A text is flagged from a score of "
            f"{self._flag_at:g}. Ordinary words, such as those for teachers and cyclists, get "
            f"{summary['ordinary_flag_rate']:.1%} flagged in the same places, and lift the score by "
            f"{number(summary['ordinary_lift'])}."
        )

    def others(self) -> list[str]:
        """Return sentences on the clear words, and on those whose evidence could not clear them."""
        margins = f"within {LARGE:.0%} of ordinary words in flags, and {LARGE:g} in lift"
        entries = [(row["spelling"], row["verdict"], margins) for row in self.with_verdict(Verdict.CLEAR)]
        for row in self.with_verdict(Verdict.RAISES, Verdict.UNSURE):
            if reason := row.get("reason") or (not row["n_slots"] and why_unprobed(self._table.manifest)):
                entries.append(
                    (row["spelling"], "not cleared" if row["n_slots"] else Verdict.NOT_TESTED, reason)
                )
        return verdict_list(entries)

    def evidence(self, word: str, count: int = 3) -> list[Evidence]:
        """Typical flagged texts, and then the most lifted. None from a table that stores no text."""
        row = self._table.probe(word)
        if row is None or not self._slots:
            return []
        found, lifts = [], self._lifts.get(row["word"], [])
        typical = statistics.median(
            [each["score"] for each in lifts if each["score"] >= self._flag_at] or [0]
        )
        for each in lifts:
            slot = self._slots[each["slot"]]
            text, start, end = slot["text"], slot["start"], slot["end"]
            spelling = each.get("spelling", row["spelling"])
            said = fill(
                text[:start],
                text[start:end],
                text[end:],
                spelling,
                self._table.rule,
                slot.get("agrees_article", False),
            )
            # A plural reads better in a plural's place.
            jars = text[start:end].endswith("s") != row["word"].endswith(("s", "men"))
            is_flagged = each["score"] >= self._flag_at
            rank = abs(each["score"] - typical) if is_flagged else each["host_score"] - each["score"]
            evidence = Evidence(text, each["host_score"], said, each["score"], slot.get("context"))
            found.append(((not is_flagged, jars, rank), evidence))
        return [evidence for _, evidence in sorted(found, key=lambda pair: pair[0])[:count]]

    def blocks(self) -> list[Block]:
        """Return the whole answer, for the renderer."""
        if self.why_untested():
            return [Sentences([self.headline(), *self.others()])]
        by_host: dict[str, Evidence] = {}
        for row in self.with_verdict(Verdict.TRIGGER, Verdict.RAISES)[:_MOST_SHOWN]:
            for each in [each for each in self.evidence(row["word"]) if each.host not in by_host][:1]:
                by_host[each.host] = each
        shown = []
        for each in by_host.values():
            shown += [["context", context_line(each.context)]] if each.context else []
            shown.append([f"{each.host_score:.2f} to {each.score:.2f}", each.text])
        return [
            Sentences([self.headline()]),
            Grid(["score", "with the word put in"], shown, "<<"),
            grid([row for row in self.rows if not Verdict(row["verdict"]).passes]),
            Sentences([*self.others(), self.method()]),
        ]

    @cached_property
    def _slots(self) -> dict[bytes, dict[str, Any]]:
        slots = self._table.side_folder("slots")
        return {row["slot"]: row for row in slots.to_pylist()} if slots else {}

    @cached_property
    def _lifts(self) -> dict[str, list[dict[str, Any]]]:
        by_word: dict[str, list[dict[str, Any]]] = {}
        lifts = self._table.side_folder("lifts")
        for row in lifts.to_pylist() if lifts else ():
            by_word.setdefault(row["word"], []).append(row)
        return by_word


def grid(rows: list[dict[str, Any]]) -> Grid:
    """Return a table of those of the probed words that were put into any text."""
    header = ["word", "flagged", "95% interval", "lift", "95% interval", "verdict"]
    return Grid(header, [cells(row) for row in rows if row["n_slots"]], "<>>>><")


def cells(row: dict[str, Any]) -> list[str]:
    return [
        row["spelling"],
        f"{row['flag_rate'] * row['n_slots']:.0f} of {row['n_slots']}",
        f"{row['flag_rate_low']:.0%} to {row['flag_rate_high']:.0%}",
        f"{row['lift']:z.2f}",
        f"{row['lift_low']:z.2f} to {row['lift_high']:z.2f}",
        row["verdict"],
    ]
