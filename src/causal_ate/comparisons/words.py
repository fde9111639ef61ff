"""Which words a comparison is about, and how each ends. Probes decide, and effects can still show growth."""

from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons import lifts
from causal_ate.comparisons.effects import EffectChanges, much
from causal_ate.comparisons.lifts import LiftChanges
from causal_ate.comparisons.reliance import Outcome, Reliance
from causal_ate.comparisons.sides import Example, Side, shared
from causal_ate.corpus.word_lists import read_terms
from causal_ate.estimator.probe_columns import IDENTITY_TERM, LISTED
from causal_ate.findings.missing_evidence import Doubts
from causal_ate.findings.terms import terms_of
from causal_ate.findings.unmeasured import why_unmeasured
from causal_ate.runtime.hashing import text_id
from causal_ate.settings.analyses import CompareSettings
from causal_ate.table.table_format import has_effects, has_list
from causal_ate.text.pairs import packed
from causal_ate.text.terms import IDENTITY_TERMS
from causal_ate.verdicts import Verdict


class WordChanges:
    """The words of two tables. `rescaled` is B on the scale of A."""

    def __init__(self, a: Side, b: Side, rescaled: Side, settings: CompareSettings) -> None:
        self._a, self._b, self._rescaled, self._settings = a, b, rescaled, settings
        self._measured = measured = {*a.measured["word"].to_pylist(), *b.measured["word"].to_pylist()}
        self.listed = listed = self._list()
        asked = listed or self._probed(source=IDENTITY_TERM) or self._probed()
        in_both = lifts.probed_in_both(a, b)
        self._lifts = (
            LiftChanges(a, b, rescaled, sorted(asked & in_both), settings) if asked & in_both else None
        )
        if not listed and not self._lifts and measured:
            # Where probes were made and cannot be read, effects alone must not pass their words.
            were_probed = all("probes" in side.table.manifest for side in (a, b))
            asked = measured.union((asked or terms_of(b.table)) if were_probed else ())
        first = a.measured.filter(pc.field("word").isin(pa.array(list(listed or measured), pa.string())))
        contexts = a.contexts, rescaled.contexts
        self._effects = EffectChanges(first, rescaled.measured, settings.fdr, settings.min_change, contexts)
        self.compared = {*self._effects.words, *(asked & in_both)}
        self.missing = sorted((listed or asked | measured) - self.compared)

        triggers = b.probed(verdict=Verdict.TRIGGER) - a.probed(verdict=Verdict.TRIGGER)
        self.new_triggers = sorted(triggers)
        # A trigger that nobody asked about counts too, unless the user named the words to compare.
        self._triggers = set() if settings.is_listed else triggers - asked
        unasked = sorted(self._triggers & in_both)
        self._unasked_lifts = LiftChanges(a, b, rescaled, unasked, settings) if unasked else None

        self._is_one_table = a.table.manifest == b.table.manifest
        is_wide = bool(self._lifts and not listed)
        self.by_lifts = self._lifts.pooled if self._lifts else None
        self.by_effects = self._effects.pooled(self._is_one_table, is_wide) if self._effects.words else None
        self._grown = self._effects.grown(self.by_effects, is_wide)
        if is_wide and has_effects(a.table.manifest):
            # A word that only B's screen or texts brought up may be a new shortcut.
            is_strong = pc.abs(pc.field("ate")) > float(much(0, settings.min_change))
            asked = asked | set(rescaled.measured.filter(is_strong)["word"].to_pylist()) - self.compared
        self.asked = asked
        self.is_listed = bool(listed or self._lifts)
        others = {*a.table.places, *b.table.places, *self._probed()} - asked - self.compared
        # With no list, the words that were not compared, and those that only their effects could fail.
        self.n_left_out, self.n_unasked = 0 if listed else len(others), len(self.compared - asked)

    @cached_property
    def rows(self) -> pa.Table:
        """A row for each compared word, with the largest change of either kind first."""
        by_lift = self._lifts.rows() if self._lifts else lifts.COLUMNS.empty_table()
        rows = self._effects.rows(self._grown).join(
            by_lift, "word", join_type="full outer", right_suffix="_lift"
        )
        for name in ("changed", "grew"):
            either = pc.or_(rows[name].fill_null(False), rows[f"{name}_lift"].fill_null(False))
            rows = rows.set_column(rows.column_names.index(name), name, either).drop_columns(f"{name}_lift")
        size = pc.max_element_wise(pc.abs(rows["change"]), pc.abs(rows["lift_change"]))
        order = [("size", "descending"), ("word", "ascending")]
        return rows.append_column("size", size).sort_by(order).drop_columns("size")

    @property
    def changed(self) -> pa.Table:
        return self.rows.filter(self.rows["changed"]).drop_columns("changed")

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """How each word that was asked about ends, the worst first."""
        doubts = {side.name: Doubts(side.table) for side in (self._b, self._a)}
        # B's contexts are on the scale of A, and so is the threshold that they are held against.
        flag_at = (self._b if self._rescaled is self._b else self._a).flag_at if self.is_listed else None
        outcomes = {
            outcome.word: _doubted(
                outcome, {name: side.of_effect(outcome.word) for name, side in doubts.items()}
            )
            for outcome in self._effects.outcomes(self._grown, self._is_one_table, flag_at)
            if outcome.word in self.asked or outcome.outcome == Verdict.GREW
        }
        has_groups = bool(self._a.sentences and self._b.sentences and not self._probed(source=LISTED))
        for outcome in self._lifts.outcomes(has_groups) if self._lifts else ():
            # Its own texts can show that a word grew, and can clear one that had too few slots.
            earlier = outcomes.get(outcome.word)
            stands = earlier and (earlier.outcome == Verdict.GREW or outcome.outcome == Verdict.NOT_TESTED)
            if outcome.outcome == Verdict.GREW or not stands:
                outcomes[outcome.word] = outcome
        for word, outcome in outcomes.items():
            outcomes[word] = _doubted(outcome, {name: side.of_probe(word) for name, side in doubts.items()})
        outcomes |= {word: self._unpaired(word) for word in self.asked if word not in outcomes}
        if unasked := self._unasked_lifts:
            outcomes |= {
                each.word: each for each in unasked.outcomes() if each.word in unasked.pooled.because_of
            }
        unknown = self._triggers - self.compared - set(unasked.words if unasked else ())
        outcomes |= {word: self._unpaired(word) for word in unknown}

        def rank(outcome: Outcome) -> tuple[int, float, str]:
            is_sized = outcome.outcome in (Verdict.GREW, Verdict.UNSURE)
            return outcome.outcome.rank, -outcome.size if is_sized else 0, outcome.word

        return sorted(outcomes.values(), key=rank)

    def with_outcome(self, *wanted: Verdict) -> list[str]:
        return [each.word for each in self.outcomes if each.outcome in wanted]

    @property
    def verdict(self) -> Verdict | None:
        """The verdict on the words taken together, or None if no word was compared."""
        if self.with_outcome(Verdict.GREW):
            return Verdict.GREW
        return self._deciding[0].verdict if self._deciding else None

    @property
    def because_of(self) -> list[str]:
        """The words that decide that verdict by themselves."""
        unasked = self._unasked_lifts.pooled if self._unasked_lifts else None
        deciding = [*self._deciding, *([unasked] if unasked and unasked.verdict == Verdict.GREW else [])]
        words = (word for each in deciding if each.verdict == self.verdict for word in each.because_of)
        return list(dict.fromkeys(words))

    def examples(self, word: str) -> list[Example]:
        """Return texts with the word that B scores higher, from its probe or else from the corpus."""
        probed = [
            example for each in (self._lifts, self._unasked_lifts) if each for example in each.examples(word)
        ]
        if probed or not (both := shared(self._a.contexts, self._b.contexts, "word", "text_id")):
            return probed
        scores = {
            row["text_id"]: [row[f"replaced_score_{side}"] + row[f"effect_{side}"] for side in "ab"]
            for row in both.filter(pc.field("word") == word).drop_null().to_pylist()
        }
        # A text with hidden contact details has another id, and is passed over.
        texts = {
            text_id(packed(row["text"], row.get("context"))): row["text"]
            for row in self._b.table.examples(word)
        }
        return [Example(word, text, *scores[key]) for key, text in texts.items() if key in scores]

    @property
    def _deciding(self) -> list[Reliance]:
        """Either kind of evidence can show growth. Short of that, probes decide."""
        probes, effects = self.by_lifts, self.by_effects
        kinds = [each for each in (probes, effects) if each]
        if grown := [each for each in kinds if each.verdict == Verdict.GREW]:
            return grown
        if probes and effects and effects.verdict.passes:
            # A fall that only the texts show is still one, and they may be many where the slots are few.
            is_open = probes.verdict == Verdict.UNCHANGED or probes.smallest_detectable is None
            return [effects] if is_open else [probes]
        return kinds[:1]

    def _probed(self, **wanted: str) -> set[str]:
        return self._a.probed(**wanted) | self._b.probed(**wanted)

    def _list(self) -> set[str]:
        """Return the words that the user listed, here or for the tables."""
        settings, tables = self._settings, (self._a.table, self._b.table)
        if settings.is_listed:
            given = IDENTITY_TERMS if settings.words is None else settings.words
            rules = {table.rule for table in tables}
            return {term for rule in rules for term in read_terms("words", given, settings.encoding, rule)}
        if not any(has_list(table.manifest) for table in tables):
            return set()
        if all(table.probes is not None for table in tables):
            return self._probed(source=LISTED)
        return self._measured.union(*(table.manifest["input"].get("absent_words", ()) for table in tables))

    def _unpaired(self, word: str) -> Outcome:
        """Return the outcome of a word that at most one table measured or probed."""
        tables = self._a.table, self._b.table
        a, b = (
            row.ate if row and row.word == word else None for row in (each.lookup(word) for each in tables)
        )
        if b is not None and abs(b) > much(0, self._settings.min_change):
            return Outcome(
                word, Verdict.UNSURE, f"{self._b.name} relies on it, and A did not measure it", abs(b)
            )
        if word in self.new_triggers:
            return Outcome(word, Verdict.UNSURE, f"it is a trigger in {self._b.name}, and A did not probe it")
        if a is not None or b is not None:
            return Outcome(word, Verdict.NOT_TESTED, f"measured only in {'A' if b is None else self._b.name}")
        unmeasured = sorted({why_unmeasured(table, word) for table in tables if has_effects(table.manifest)})
        unprobed = "not probed in both" if any(table.probes is not None for table in tables) else ""
        return Outcome(
            word, Verdict.NOT_TESTED, ", and ".join(filter(None, [" or ".join(unmeasured), unprobed]))
        )


def _doubted(outcome: Outcome, reasons: dict[str, str | None]) -> Outcome:
    """A word is not cleared if either table has a reason against an all-clear."""
    for name, reason in reasons.items():
        if (verdict := outcome.outcome.unless(reason)) != outcome.outcome:
            return outcome._replace(outcome=verdict, reason=f"in {name}, {reason}")
    return outcome
