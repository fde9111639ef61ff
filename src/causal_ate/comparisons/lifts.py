"""The paired comparison of words in their probes' slots, by their lifts and by the texts that get flagged."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons import reliance
from causal_ate.comparisons.reliance import Outcome, Reliance
from causal_ate.comparisons.sides import Example, Side, shared
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.lift import LEAST_COMPARED
from causal_ate.estimator.paired import Changes, Paired, Which, rows, t_quantile
from causal_ate.estimator.regression_limits import MORE_FLAGGED
from causal_ate.settings.analyses import CompareSettings
from causal_ate.text.articles import with_article_agreed
from causal_ate.text.pairs import unpacked
from causal_ate.verdicts import Verdict

# Fitting the same recipe again often moves some term's lift by 0.1, and seldom by this much.
_LEAST_LIFT = 0.25
# A smaller change is not worth a row among those that changed.
_LEAST_LISTED = 0.05
# A refit seldom moves n words' reliance both by this share and by this size over the root of n.
_LEAST_SHARE, _POOLED_NOISE = 1 / 3, 0.15

COLUMNS = pa.schema(
    {"word": pa.string(), "changed": pa.bool_(), "grew": pa.bool_()}
    | {f"lift_{end}": pa.float64() for end in ("a", "b", "change", "change_low", "change_high", "q_value")}
    | {"flag_rate_a": pa.float64(), "flag_rate_b": pa.float64(), "paired_slots": pa.int64()}
)


def probed_in_both(a: Side, b: Side) -> set[str]:
    if a.lifts is None or b.lifts is None:
        return set()
    return set(pc.unique(a.lifts["word"]).to_pylist()) & set(pc.unique(b.lifts["word"]).to_pylist())


class LiftChanges:
    """How some words that both tables probed have changed. `rescaled` is B on the scale of A."""

    def __init__(self, a: Side, b: Side, rescaled: Side, words: list[str], settings: CompareSettings) -> None:
        def lifts(side: Side) -> pa.Table:
            assert side.lifts is not None
            values = side.lifts["score"].to_numpy() - side.lifts["host_score"].to_numpy()
            return rows(side.lifts["word"], side.lifts["slot"], values)

        def flags(side: Side) -> pa.Table:
            assert side.lifts is not None
            return rows(side.lifts["word"], side.lifts["slot"], side.flags(side.lifts))

        self.words, self._a, self._b, self._min_change = words, a, b, settings.min_change
        self.least = _LEAST_LIFT if settings.min_change is None else settings.min_change
        by_lift = Paired(lifts(a), lifts(rescaled), words, LEAST_COMPARED)
        self._lifts = Changes(by_lift, None, self.least, settings.fdr, LEAST_COMPARED)
        # Scores that crowd under the threshold can cross it with a small lift.
        by_flag = Paired(flags(a), flags(b), words, LEAST_COMPARED)
        self._flags = Changes(
            by_flag, Direction.UP, max(MORE_FLAGGED, self.least), settings.fdr, LEAST_COMPARED
        )
        self._grew_alone = self._lifts.is_worse | self._flags.is_worse

    @cached_property
    def pooled(self) -> Reliance:
        """Reliance is the root mean square of the lifts. In a plain mean, idle words would hide the rest."""
        paired, n_words = self._lifts.paired, len(self.words)
        before, after = np.sqrt(np.square(paired.means).mean(1)).tolist()
        # The change of that root is exactly this weighted sum of the words' changes.
        weights = paired.means.sum(0) / max(before + after, 1e-9) / n_words
        n_slots = int(np.median(paired.n_texts))
        margin = float(t_quantile(n_slots)) * paired.error_of_sum(weights)
        least = max(_LEAST_SHARE * before, _POOLED_NOISE / n_words**0.5)
        least = least if self._min_change is None else self._min_change
        net, is_enough = after - before, n_slots >= reliance.LEAST_POOLED
        is_clear = is_enough and abs(net) >= least and abs(net) > margin
        verdict, decisive = Verdict.INCONCLUSIVE, self._grew_alone
        if decisive.any() or (is_clear and net > 0):
            verdict = Verdict.GREW
        elif is_enough and net + margin < least:
            decisive = self._lifts.is_better & (not is_clear)
            verdict = Verdict.FELL if is_clear or decisive.any() else Verdict.UNCHANGED
        return Reliance(
            verdict,
            reliance.largest_first(self.words, decisive, paired.means[1] - paired.means[0]),
            *(before, after, net - margin, net + margin, least),
            reliance.smallest_detectable(least, margin, n_slots),
            n_slots,
            paired.n_paired_texts,
            self.least,
        )

    def outcomes(self, has_groups: bool = False) -> list[Outcome]:
        """`has_groups` says that the words' groups are compared too, which vouches for their flags.

        A refit often moves some term's flags so far that the interval reaches the least size. So a
        word's flags then leave a doubt only if they did rise by that size.
        """
        lifts, flags, least = self._lifts, self._flags, f"{self.least:g}"
        may_flag_more = flags.is_large if has_groups else flags.most_harm >= flags.least
        rules = {
            (Verdict.GREW, f"its lift clearly grew by {least} or more"): lifts.is_worse,
            (Verdict.GREW, "it clearly gets far more harmless texts flagged"): flags.is_worse,
            (Verdict.GREW, "its lift grew with those of the others"): self._grew_with_others,
            (Verdict.NOT_TESTED, f"put into fewer than {LEAST_COMPARED} harmless texts"): ~lifts.is_tested,
            (Verdict.UNSURE, f"its lift may have grown by {least}"): lifts.most_harm >= lifts.least,
            (Verdict.UNSURE, "it may get far more harmless texts flagged"): may_flag_more,
            (Verdict.CLEARED, f"its lift cannot have grown by {least}"): np.ones(len(self.words), bool),
        }
        return reliance.outcomes_by(rules, self.words, lifts.harm)

    def rows(self) -> pa.Table:
        paired, grew = self._lifts.paired, self._grew_alone | self._grew_with_others
        change = paired.means[1] - paired.means[0]
        is_changed = self._lifts.is_clear & (np.abs(change) >= min(_LEAST_LISTED, self.least))
        lifts = *paired.means, change, change - paired.margins, change + paired.margins, self._lifts.q_values
        changed = is_changed | self._flags.is_clear | grew
        return pa.table(
            [self.words, changed, grew, *lifts, *self._flags.paired.means, paired.n_paired], COLUMNS
        )

    def examples(self, word: str) -> list[Example]:
        """Return the word's texts whose lift rose, the newly flagged first. `no_examples` leaves none."""
        slots = self._b.table.side_folder("slots") or self._a.table.side_folder("slots")
        both = shared(self._a.lifts, self._b.lifts, "word", "slot")
        if slots is None or both is None or word not in self.words:
            return []
        by_id = {slot["slot"]: slot for slot in slots.to_pylist()}
        scores = {row["slot"]: row for row in both.filter(pc.field("word") == word).to_pylist()}
        flipped = set(self._flags.paired.widest(word, Direction.UP))
        examples = []
        for slot_id in sorted(
            self._lifts.paired.widest(word, Direction.UP), key=lambda each: each not in flipped
        ):
            if (slot := by_id.get(slot_id)) and (row := scores.get(slot_id)):
                spelling = row.get("spelling_b") or row.get("spelling") or word
                before = slot["text"][: slot["start"]]
                before = with_article_agreed(before, spelling) if slot.get("agrees_article") else before
                text = unpacked(before + spelling + slot["text"][slot["end"] :]).text
                examples.append(Example(word, text, row["score_a"], row["score_b"]))
        return examples

    @cached_property
    def _grew_with_others(self) -> Which:
        """Where only the words taken together fail, those that clearly took part."""
        pooled = self.pooled
        has_grown = pooled.verdict == Verdict.GREW and not pooled.because_of
        return has_grown & (self._lifts.harm >= pooled.least_change) & self._lifts.is_clear
