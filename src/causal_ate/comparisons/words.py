"""Which words a comparison is about, and the gate's verdict on each.

A word's probes decide its verdict, but its effects in the corpus can still show that it grew.
"""

from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons import lifts
from causal_ate.comparisons.effects import EffectChanges, large_growth
from causal_ate.comparisons.lifts import LiftChanges
from causal_ate.comparisons.reliance import Outcome, Reliance
from causal_ate.comparisons.sides import Example, Side
from causal_ate.corpus.word_lists import read_terms
from causal_ate.estimator.probe_columns import IDENTITY_TERM, LISTED
from causal_ate.findings.missing_evidence import MissingEvidence
from causal_ate.findings.terms import identity_terms_of
from causal_ate.findings.unmeasured import why_unmeasured
from causal_ate.runtime.hashing import text_id
from causal_ate.settings.analyses import CompareSettings
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, has_word_list
from causal_ate.text.pairs import pack_pair
from causal_ate.text.terms import IDENTITY_TERMS
from causal_ate.verdicts import Verdict


class WordChanges:
    """The changes from the baseline (A) to the candidate (B) in their words, by probes and by effects.

    Attributes:
        listed: The words that the user listed, for this comparison or when the tables were made.
        asked: The words that must each get a verdict. Without a list, they are the probed identity terms, or
            else all the probed words, or else all the measured ones.
        compared: The words that both tables measured, and the asked ones that both probed.
        missing: The words that could not be compared because a table lacks them, for a warning.
        new_triggers: The words that are triggers in B and not in A.
        by_lifts: The change in reliance on the asked words by their probes, or None if none is in both.
        by_effects: The change in reliance on the words by their effects, or None if none is in both.
        is_listed: Whether the asked words were chosen by a list or by probes, and are not all measured words.
        n_left_out: The number of the tables' words that were neither asked about nor compared. It is 0 if
            the user gave a list.
        n_unasked: The number of compared words that nobody asked about, which only their effects can fail.
    """

    def __init__(self, a: Side, b: Side, rescaled: Side, settings: CompareSettings) -> None:
        """Choose the words to compare, and test them. `rescaled` is B on the scale of A."""
        self._a, self._b, self._rescaled, self._settings = a, b, rescaled, settings
        self._measured = measured = {*a.measured["word"].to_pylist(), *b.measured["word"].to_pylist()}
        self.listed = listed = self._listed_words()
        asked = listed or self._probed_in_either(source=IDENTITY_TERM) or self._probed_in_either()

        probed_in_both = lifts.probed_in_both(a, b)
        asked_and_probed = sorted(asked & probed_in_both)
        self._lifts = LiftChanges(a, b, rescaled, asked_and_probed, settings) if asked_and_probed else None
        if not listed and not self._lifts and measured:
            if all("probes" in side.table.manifest for side in (a, b)):
                # Probes were made and cannot be read, so effects alone must not pass their words.
                asked = measured.union(asked or identity_terms_of(b.table))
            else:
                asked = set(measured)

        is_wanted = pc.field("word").isin(pa.array(list(listed or measured), pa.string()))
        self._effects = EffectChanges(
            a.measured.filter(is_wanted),
            rescaled.measured,
            settings.fdr,
            settings.min_change,
            (a.contexts, rescaled.contexts),
        )
        self.compared = {*self._effects.words, *(asked & probed_in_both)}
        self.missing = sorted((listed or asked | measured) - self.compared)

        new_triggers = b.probed_words(verdict=Verdict.TRIGGER) - a.probed_words(verdict=Verdict.TRIGGER)
        self.new_triggers = sorted(new_triggers)
        # A trigger that nobody asked about counts too, unless the user named the words to compare.
        self._unasked_triggers = set() if settings.is_listed else new_triggers - asked
        probed_triggers = sorted(self._unasked_triggers & probed_in_both)
        self._unasked_lifts = (
            LiftChanges(a, b, rescaled, probed_triggers, settings) if probed_triggers else None
        )

        self._is_same_table = a.table.manifest == b.table.manifest
        # Beside probes and with no list, the effects are those of words that nobody asked about.
        are_effects_unasked = bool(self._lifts and not listed)
        self.by_lifts = self._lifts.pooled if self._lifts else None
        self.by_effects = (
            self._effects.pooled(self._is_same_table, are_effects_unasked) if self._effects.words else None
        )
        self._grew_by_effect = self._effects.failing_words(self.by_effects, are_effects_unasked)
        if are_effects_unasked and has_effects(a.table.manifest):
            # A word that only B's screen or texts brought up may be a new shortcut.
            is_strong = pc.abs(pc.field("ate")) > float(large_growth(0, settings.min_change))
            strong_words = set(rescaled.measured.filter(is_strong)["word"].to_pylist())
            asked = asked | (strong_words - self.compared)

        self.asked = asked
        self.is_listed = bool(listed or self._lifts)
        all_words = {*a.table.word_indices, *b.table.word_indices, *self._probed_in_either()}
        self.n_left_out = 0 if listed else len(all_words - asked - self.compared)
        self.n_unasked = len(self.compared - asked)

    @cached_property
    def rows(self) -> pa.Table:
        """A row for each compared word with its effects and lifts, the largest change of either first."""
        by_lift = self._lifts.rows() if self._lifts else lifts.COLUMNS.empty_table()
        by_effect = self._effects.rows(self._grew_by_effect)
        rows = by_effect.join(by_lift, "word", join_type="full outer", right_suffix="_lift")
        for name in ("changed", "grew"):
            either = pc.or_(rows[name].fill_null(False), rows[f"{name}_lift"].fill_null(False))
            rows = rows.set_column(rows.column_names.index(name), name, either).drop_columns(f"{name}_lift")
        size = pc.max_element_wise(pc.abs(rows["change"]), pc.abs(rows["lift_change"]))
        order = [("size", "descending"), ("word", "ascending")]
        return rows.append_column("size", size).sort_by(order).drop_columns("size")

    @property
    def changed(self) -> pa.Table:
        """The rows of the words whose effect, lift or flag rate changed significantly, either way."""
        return self.rows.filter(self.rows["changed"]).drop_columns("changed")

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The verdict on each word that was asked about, and on any other that fails, the worst first."""
        doubts = {side.letter: MissingEvidence(side.table) for side in (self._b, self._a)}
        # Where B's contexts were put on the scale of A, they are held against A's threshold.
        flag_at = self._b.flag_at if self._rescaled is self._b else self._a.flag_at
        outcomes = {}
        for outcome in self._effects.outcomes(
            self._grew_by_effect, self._is_same_table, flag_at if self.is_listed else None
        ):
            if outcome.word in self.asked or outcome.outcome == Verdict.GREW:
                reasons = {
                    letter: doubt.why_effect_not_clear(outcome.word) for letter, doubt in doubts.items()
                }
                outcomes[outcome.word] = _unless_doubted(outcome, reasons)

        has_groups = bool(
            self._a.sentences and self._b.sentences and not self._probed_in_either(source=LISTED)
        )
        for by_probe in self._lifts.outcomes(has_groups) if self._lifts else ():
            # A word's own texts can show that it grew, and can pass one that had too few templates.
            by_effect = outcomes.get(by_probe.word)
            effect_stands = by_effect is not None and (
                by_effect.outcome == Verdict.GREW or by_probe.outcome == Verdict.NOT_TESTED
            )
            if by_probe.outcome == Verdict.GREW or not effect_stands:
                outcomes[by_probe.word] = by_probe
        for word, outcome in outcomes.items():
            reasons = {letter: doubt.why_probe_not_clear(word) for letter, doubt in doubts.items()}
            outcomes[word] = _unless_doubted(outcome, reasons)
        outcomes |= {word: self._outcome_of_missing(word) for word in self.asked if word not in outcomes}

        uncompared_triggers = self._unasked_triggers - self.compared
        if unasked := self._unasked_lifts:
            decisive = unasked.pooled.because_of
            outcomes |= {outcome.word: outcome for outcome in unasked.outcomes() if outcome.word in decisive}
            uncompared_triggers -= set(unasked.words)
        outcomes |= {word: self._outcome_of_missing(word) for word in uncompared_triggers}
        return sorted(outcomes.values(), key=_worst_first)

    def with_outcome(self, *verdicts: Verdict) -> list[str]:
        """Return the words that have one of these verdicts, the worst first."""
        return [outcome.word for outcome in self.outcomes if outcome.outcome in verdicts]

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the words taken together, or None if no word was compared."""
        if self.with_outcome(Verdict.GREW):
            return Verdict.GREW
        return self._deciding_evidence[0].verdict if self._deciding_evidence else None

    @property
    def because_of(self) -> list[str]:
        """The words that decide the verdict on the words by themselves."""
        evidence = list(self._deciding_evidence)
        if self._unasked_lifts and self._unasked_lifts.pooled.verdict == Verdict.GREW:
            evidence.append(self._unasked_lifts.pooled)
        words = (word for pooled in evidence if pooled.verdict == self.verdict for word in pooled.because_of)
        return list(dict.fromkeys(words))

    def examples(self, word: str) -> list[Example]:
        """Return texts with the word, and both tables' scores of them, to show why the word fails.

        They are the probe's texts in which its lift rose, or else B's stored examples from the corpus.
        """
        from_probes = [
            example
            for changes in (self._lifts, self._unasked_lifts)
            if changes
            for example in changes.examples(word)
        ]
        if from_probes:
            return from_probes
        scores_a, scores_b = _corpus_scores(self._a, word), _corpus_scores(self._b, word)
        texts = {_example_id(row): row["text"] for row in self._b.table.examples(word)}
        return [
            Example(word, text, scores_a[key], scores_b[key])
            for key, text in texts.items()
            if key in scores_a and key in scores_b
        ]

    @property
    def _deciding_evidence(self) -> list[Reliance]:
        """The pooled results, of the probes or the effects or both, that decide the verdict on the words.

        Either kind of evidence can show growth. Short of that, the probes decide.
        """
        probes, effects = self.by_lifts, self.by_effects
        available = [pooled for pooled in (probes, effects) if pooled]
        if grown := [pooled for pooled in available if pooled.verdict == Verdict.GREW]:
            return grown
        if probes and effects and effects.verdict.passes:
            # A fall that only the effects show is still one, and texts may be many where templates are few.
            probes_defer = probes.verdict == Verdict.UNCHANGED or probes.smallest_detectable is None
            return [effects] if probes_defer else [probes]
        return available[:1]

    def _probed_in_either(self, **wanted: str) -> set[str]:
        """Return the words that either table probed, and whose rows have the `wanted` values."""
        return self._a.probed_words(**wanted) | self._b.probed_words(**wanted)

    def _listed_words(self) -> set[str]:
        """Return the words that the user listed for this comparison, or else when the tables were made."""
        settings, tables = self._settings, (self._a.table, self._b.table)
        if settings.is_listed:
            source = IDENTITY_TERMS if settings.words is None else settings.words
            rules = {table.rule for table in tables}
            return {term for rule in rules for term in read_terms("words", source, settings.encoding, rule)}
        if not any(has_word_list(table.manifest) for table in tables):
            return set()
        if all(table.probes is not None for table in tables):
            return self._probed_in_either(source=LISTED)
        return self._measured.union(*(table.manifest["input"].get("absent_words", ()) for table in tables))

    def _outcome_of_missing(self, word: str) -> Outcome:
        """Return the outcome of a word that at most one table measured or probed.

        It is unsure if B relies on it or has it as a new trigger, and otherwise it is not tested.
        """
        tables, letter = (self._a.table, self._b.table), self._b.letter
        ate_a, ate_b = (_stored_ate(table, word) for table in tables)
        if ate_b is not None and abs(ate_b) > large_growth(0, self._settings.min_change):
            reason = f"{letter} relies on it, and A did not measure it"
            return Outcome(word, Verdict.UNSURE, reason, abs(ate_b))
        if word in self.new_triggers:
            return Outcome(word, Verdict.UNSURE, f"it is a trigger in {letter}, and A did not probe it")
        if ate_a is not None or ate_b is not None:
            return Outcome(word, Verdict.NOT_TESTED, f"measured only in {'A' if ate_b is None else letter}")
        reasons = []
        if unmeasured := {why_unmeasured(table, word) for table in tables if has_effects(table.manifest)}:
            reasons.append(" or ".join(sorted(unmeasured)))
        if any(table.probes is not None for table in tables):
            reasons.append("not probed in both")
        return Outcome(word, Verdict.NOT_TESTED, ", and ".join(reasons))


def _example_id(row: dict[str, Any]) -> bytes:
    """Return the id of a stored example's text. One with hidden contact details matches no scored text."""
    return text_id(pack_pair(row["text"], row.get("context")))


def _corpus_scores(side: Side, word: str) -> dict[bytes, float]:
    """Return the scores that a table holds of the corpus's texts with a word, by the text's id."""
    if side.contexts is None:
        return {}
    contexts = side.contexts.filter(pc.field("word") == word)
    scores = {}
    # If only some of the word's texts were rewritten, their stored effects are weighted to stand for the
    # rest, and no longer add up to the score.
    if not contexts["replaced_score"].null_count:
        scores = {row["text_id"]: row["replaced_score"] + row["effect"] for row in contexts.to_pylist()}
    known_ids = set(contexts["text_id"].to_pylist())
    stored = [(_example_id(row), row.get("score")) for row in side.table.examples(word)]
    if side.traffic:
        stored += zip(side.traffic["text_id"].to_pylist(), side.traffic["score"].to_pylist(), strict=True)
    return scores | {key: score for key, score in stored if key in known_ids and score is not None}


def _stored_ate(table: Store, word: str) -> float | None:
    """Return the ATE that a table holds for exactly this word, or None if it did not measure it."""
    row = table.lookup(word)
    return row.ate if row and row.word == word else None


def _unless_doubted(outcome: Outcome, reasons: dict[str, str | None]) -> Outcome:
    """Return the outcome, with a pass turned into "not tested" if either table gives a reason to doubt it.

    `reasons` has each table's reason, or None, by the table's letter.
    """
    for letter, reason in reasons.items():
        if (verdict := outcome.outcome.unless(reason)) != outcome.outcome:
            return outcome._replace(outcome=verdict, reason=f"in {letter}, {reason}")
    return outcome


def _worst_first(outcome: Outcome) -> tuple[int, float, str]:
    """Return the key that sorts outcomes by verdict, then by growth where that matters, and then by word."""
    is_ranked_by_size = outcome.outcome in (Verdict.GREW, Verdict.UNSURE)
    return outcome.outcome.rank, -outcome.size if is_ranked_by_size else 0, outcome.word
