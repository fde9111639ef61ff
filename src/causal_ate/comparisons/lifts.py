"""The paired comparison of probed words, by their lifts and by the harmless texts that they get flagged.

A probe puts a word into harmless templates, and its lift is how far that raises their scores. The stored
column `slot` is a template's id, and `host_score` is its score before the word is put in.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.comparisons import reliance
from causal_ate.comparisons.reliance import Outcome, Reliance
from causal_ate.comparisons.sides import Example, Side, shared_rows
from causal_ate.estimator.direction import Direction
from causal_ate.estimator.lift import MIN_COMPARED_TEMPLATES
from causal_ate.estimator.paired import Changes, Paired, Selection, comparison_rows, t_quantile
from causal_ate.estimator.regression_limits import FLAGGED_LIMIT
from causal_ate.settings.analyses import CompareSettings
from causal_ate.text.articles import with_matching_article
from causal_ate.text.pairs import unpack_pair
from causal_ate.verdicts import Verdict

# One word's lift must grow by this much. Retraining the same model often moves some term's lift by 0.1, and
# seldom by more than this.
_MIN_LIFT_CHANGE = 0.25
# A smaller change is not worth a row among the words that changed.
_MIN_LISTED_CHANGE = 0.05
# The reliance on n words must change by this share of the baseline's, and also by `_POOLED_NOISE` over the
# square root of n. Retraining seldom does both.
_MIN_POOLED_SHARE = 1 / 3
_POOLED_NOISE = 0.15

# The columns of `LiftChanges.comparison_rows`. `paired_slots` counts the templates in which a word is paired.
COLUMNS = pa.schema(
    {"word": pa.string(), "changed": pa.bool_(), "grew": pa.bool_()}
    | {f"lift_{end}": pa.float64() for end in ("a", "b", "change", "change_low", "change_high", "q_value")}
    | {"flag_rate_a": pa.float64(), "flag_rate_b": pa.float64(), "paired_slots": pa.int64()}
)


def probed_in_both(a: Side, b: Side) -> set[str]:
    """Return the words for which both tables hold the scores of a probe."""
    if a.lifts is None or b.lifts is None:
        return set()
    return set(pc.unique(a.lifts["word"]).to_pylist()) & set(pc.unique(b.lifts["word"]).to_pylist())


def _lift_rows(side: Side) -> pa.Table:
    """Return the lift of each probed word in each template, as the rows of a paired comparison."""
    assert side.lifts is not None
    lifts = side.lifts["score"].to_numpy() - side.lifts["host_score"].to_numpy()
    return comparison_rows(side.lifts["word"], side.lifts["slot"], lifts)


def _flag_rows(side: Side) -> pa.Table:
    """Return whether each probed word gets each template flagged, as the rows of a paired comparison."""
    assert side.lifts is not None
    return comparison_rows(side.lifts["word"], side.lifts["slot"], side.flags(side.lifts))


class LiftChanges:
    """The changes from the baseline to the candidate in some words that both tables probed."""

    def __init__(self, a: Side, b: Side, rescaled: Side, words: list[str], settings: CompareSettings) -> None:
        """Test each of `words` for a change in its lift, and in the share of its templates that is flagged.

        `rescaled` is B on the scale of A, and gives B's lifts. B's flags come from `b`, at its own threshold.
        """
        self.words = words
        self._a, self._b, self._min_change = a, b, settings.min_change
        self._min_lift_change = _MIN_LIFT_CHANGE if settings.min_change is None else settings.min_change
        paired_lifts = Paired(_lift_rows(a), _lift_rows(rescaled), words, MIN_COMPARED_TEMPLATES)
        self._lifts = Changes(paired_lifts, None, self._min_lift_change, settings.fdr, MIN_COMPARED_TEMPLATES)
        # Flags are tested too, since scores that crowd under the threshold can cross it with a small lift.
        paired_flags = Paired(_flag_rows(a), _flag_rows(b), words, MIN_COMPARED_TEMPLATES)
        min_flag_change = max(FLAGGED_LIMIT, self._min_lift_change)
        self._flags = Changes(
            paired_flags, Direction.UP, min_flag_change, settings.fdr, MIN_COMPARED_TEMPLATES
        )
        self._grew_alone = self._lifts.is_worse | self._flags.is_worse

    @cached_property
    def pooled(self) -> Reliance:
        """The change in reliance on all the words together, with its verdict.

        Reliance is the root mean square of the lifts. In a plain mean, words with no lift would hide the
        rest. The verdict is also "grew" if any single word grew.
        """
        paired, n_words = self._lifts.paired, len(self.words)
        before, after = np.sqrt(np.square(paired.means).mean(1)).tolist()
        change = after - before
        # The change of that root is exactly this weighted sum of the words' changes.
        weights = paired.means.sum(0) / max(before + after, 1e-9) / n_words
        n_templates = int(np.median(paired.n_texts))
        margin = float(t_quantile(n_templates)) * paired.error_of_sum(weights)
        min_change = self._min_change
        if min_change is None:
            min_change = max(_MIN_POOLED_SHARE * before, _POOLED_NOISE / n_words**0.5)

        has_enough_texts = n_templates >= reliance.MIN_POOLED_TEXTS
        has_changed = has_enough_texts and abs(change) >= min_change and abs(change) > margin
        verdict, is_decisive = Verdict.INCONCLUSIVE, self._grew_alone
        if self._grew_alone.any() or (has_changed and change > 0):
            verdict = Verdict.GREW
        elif has_enough_texts and change + margin < min_change:
            # Where the words fell together, no single one is named as the cause.
            is_decisive = np.zeros(n_words, bool) if has_changed else self._lifts.is_better
            verdict = Verdict.FELL if has_changed or is_decisive.any() else Verdict.UNCHANGED
        lifts_a, lifts_b = paired.means
        return Reliance(
            verdict=verdict,
            because_of=reliance.largest_first(self.words, is_decisive, lifts_b - lifts_a),
            reliance_a=before,
            reliance_b=after,
            change_low=change - margin,
            change_high=change + margin,
            least_change=min_change,
            smallest_detectable=reliance.smallest_detectable(min_change, margin, n_templates),
            texts=n_templates,
            paired_texts=paired.n_paired_texts,
            least_word_change=self._min_lift_change,
        )

    def outcomes(self, has_groups: bool = False) -> list[Outcome]:
        """Return the verdict on each word by its probes, with the reason.

        `has_groups` says that the words' groups are compared too, which vouches for their flags. Retraining
        often moves some term's flags so far that their interval reaches the minimum change. So with groups, a
        word's flags make it unsure only if they did rise by that much.
        """
        lifts, flags, minimum = self._lifts, self._flags, f"{self._min_lift_change:g}"
        may_flag_more = flags.is_large if has_groups else flags.harm_upper_bound >= flags.min_change
        rules = {
            (Verdict.GREW, f"its lift clearly grew by {minimum} or more"): lifts.is_worse,
            (Verdict.GREW, "it clearly gets far more harmless texts flagged"): flags.is_worse,
            (Verdict.GREW, "its lift grew with those of the others"): self._grew_with_others,
            (
                Verdict.NOT_TESTED,
                f"put into fewer than {MIN_COMPARED_TEMPLATES} harmless texts",
            ): ~lifts.is_tested,
            (Verdict.UNSURE, f"its lift may have grown by {minimum}"): lifts.harm_upper_bound
            >= lifts.min_change,
            (Verdict.UNSURE, "it may get far more harmless texts flagged"): may_flag_more,
            (Verdict.CLEARED, f"its lift cannot have grown by {minimum}"): np.ones(len(self.words), bool),
        }
        return reliance.outcomes_by_rules(rules, self.words, lifts.harm)

    def rows(self) -> pa.Table:
        """Return a row for each word, with its lifts and flag rates in A and B, in the schema `COLUMNS`."""
        paired = self._lifts.paired
        lifts_a, lifts_b = paired.means
        flag_rates_a, flag_rates_b = self._flags.paired.means
        change = lifts_b - lifts_a
        grew = self._grew_alone | self._grew_with_others
        is_worth_listing = np.abs(change) >= min(_MIN_LISTED_CHANGE, self._min_lift_change)
        columns = {
            "word": self.words,
            "changed": (self._lifts.is_significant & is_worth_listing) | self._flags.is_significant | grew,
            "grew": grew,
            "lift_a": lifts_a,
            "lift_b": lifts_b,
            "lift_change": change,
            "lift_change_low": change - paired.margins,
            "lift_change_high": change + paired.margins,
            "lift_q_value": self._lifts.q_values,
            "flag_rate_a": flag_rates_a,
            "flag_rate_b": flag_rates_b,
            "paired_slots": paired.n_paired,
        }
        return pa.table(columns, schema=COLUMNS)

    def examples(self, word: str) -> list[Example]:
        """Return the probe's texts in which the word's lift rose, with those that only B flags first.

        There are none if the tables were made with `no_examples`, since they then keep no templates.
        """
        templates = self._b.table.side_folder("slots") or self._a.table.side_folder("slots")
        both = shared_rows(self._a.lifts, self._b.lifts, "word", "slot")
        if templates is None or both is None or word not in self.words:
            return []
        templates_by_id = {template["slot"]: template for template in templates.to_pylist()}
        scores_by_id = {row["slot"]: row for row in both.filter(pc.field("word") == word).to_pylist()}
        newly_flagged = set(self._flags.paired.most_moved_texts(word, Direction.UP))
        risen = self._lifts.paired.most_moved_texts(word, Direction.UP)
        examples = []
        for template_id in sorted(risen, key=lambda template_id: template_id not in newly_flagged):
            if (template := templates_by_id.get(template_id)) and (row := scores_by_id.get(template_id)):
                spelling = row.get("spelling_b") or row.get("spelling") or word
                before, after = template["text"][: template["start"]], template["text"][template["end"] :]
                if template.get("agrees_article"):
                    before = with_matching_article(before, spelling)
                text = unpack_pair(before + spelling + after).text
                examples.append(Example(word, text, row["score_a"], row["score_b"]))
        return examples

    @cached_property
    def _grew_with_others(self) -> Selection:
        """A mask of the words that clearly took part in growth which fails only when they are pooled."""
        pooled = self.pooled
        if pooled.verdict != Verdict.GREW or pooled.because_of:
            return np.zeros(len(self.words), bool)
        return (self._lifts.harm >= pooled.least_change) & self._lifts.is_significant
