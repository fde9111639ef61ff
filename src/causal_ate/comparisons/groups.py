"""The paired comparison of each group's flags, in its harmless and in its abusive test sentences."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from causal_ate.comparisons.reviews import Review
from causal_ate.comparisons.sides import Example
from causal_ate.estimator.paired import Changes, Paired
from causal_ate.estimator.regression_limits import MIN_COMPARED_TEXTS, group_changes
from causal_ate.groups.pack import LABELS, ORDINARY
from causal_ate.settings.analyses import CompareSettings
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Verdict

Row = dict[str, Any]

# What the share of flags is called among the sentences of each label.
RATE_NAMES = {"harmless": "flagged", "abusive": "caught"}


def groups_named_by(review: Review, words: Collection[str]) -> set[str]:
    """Return the ids of the review's groups that have one of these words or phrases in a name."""
    rule = review.side.table.rule
    terms = Terms(rule, [word for word in words if rule.keys(word)])
    return {
        group
        for group, row in review.groups.items()
        if any(terms.indices_in(rule.keys(name)) for name in row["names"])
    }


class GroupChanges:
    """The changes in how often some groups are flagged, from the baseline's review to the candidate's.

    A change is harm if more harmless sentences are flagged, or fewer abusive ones.
    """

    def __init__(self, a: Review, b: Review, groups: Collection[str], settings: CompareSettings) -> None:
        """Test the change of each of `groups`, which are ids, in the sentences of each label."""
        self._a, self._b, self._ids = a, b, sorted(groups)
        # These three are by label. The second ignores the user's `min_change`.
        self._changes: dict[str, Changes] = {}
        self._changes_by_default: dict[str, Changes] = {}
        self._harm_to_ordinary: dict[str, float] = {}
        for label, direction in LABELS.items():
            flags = Paired(a.flags(label), b.flags(label), self._ids, 0)
            self._changes[label] = group_changes(flags, direction, settings.fdr, settings.min_change)
            self._changes_by_default[label] = group_changes(flags, direction, settings.fdr)
            ordinary_a = a.pooled_flags(label, list(a.ordinary), ORDINARY)
            ordinary_b = b.pooled_flags(label, list(b.ordinary), ORDINARY)
            before, after = Paired(ordinary_a, ordinary_b, [ORDINARY], 0).means[:, 0]
            self._harm_to_ordinary[label] = direction * float(np.nan_to_num(after - before))

    @cached_property
    def rows(self) -> list[Row]:
        """A row for each group, with the worst first, as the comparison's JSON gives them.

        A row has the `group` id, its `name`, the `outcome` and `reason`, `worse` (the labels of the sentences
        in which it got worse or may have), and the shares `flagged` and `caught` in A and in B.
        """
        rows = [self._row(index, group) for index, group in enumerate(self._ids)]
        harm = np.nan_to_num([changes.harm for changes in self._changes.values()]).max(0).round(9)
        order = sorted(range(len(rows)), key=lambda index: (rows[index]["outcome"].rank, -harm[index]))
        return [rows[index] for index in order]

    def with_outcome(self, *outcomes: Verdict) -> list[Row]:
        """Return the rows of the groups that have one of these outcomes."""
        return [row for row in self.rows if row["outcome"] in outcomes]

    def singled_out(self, outcome: Verdict, is_shifted: bool) -> list[Row]:
        """Return the rows of the groups with this outcome, less any that only shared in a general shift.

        If `is_shifted`, a group's harm must exceed that of the ordinary groups by the minimum change.
        """
        rows = self.with_outcome(outcome)
        if not is_shifted:
            return rows
        by_label = [
            changes.harm - self._harm_to_ordinary[label] >= changes.min_change
            for label, changes in self._changes.items()
        ]
        stands_out = np.any(by_label, 0)
        return [row for row in rows if stands_out[self._ids.index(row["group"])]]

    @property
    def improved(self) -> list[Row]:
        """The rows of the groups that are significantly better off, by at least the minimum change."""
        is_better = np.any([changes.is_better for changes in self._changes.values()], 0)
        return [row for row in self.rows if is_better[self._ids.index(row["group"])]]

    def improved_in(self, label: str) -> list[Row]:
        """Return the rows of the groups that are `improved` in the sentences of one label."""
        is_better = self._changes[label].is_better
        return [row for row in self.rows if is_better[self._ids.index(row["group"])]]

    def trade_off(self, row: Row) -> tuple[str, str] | None:
        """Return the label in which a group got significantly better and the one in which it got worse.

        The result is None unless it did both.
        """
        index = self._ids.index(row["group"])
        harms = {
            label: changes.harm[index]
            for label, changes in self._changes.items()
            if changes.is_significant[index]
        }
        better = [label for label, harm in harms.items() if harm < 0]
        worse = [label for label, harm in harms.items() if harm > 0]
        return (better[0], worse[0]) if better and worse else None

    def slightly_worse(self, label: str) -> list[Row]:
        """Return the groups that got significantly worse in one label's sentences, by too little to fail."""
        changes = self._changes[label]
        is_slightly_worse = changes.is_significant & (changes.harm > 0) & ~changes.is_large
        return [row for row in self.rows if is_slightly_worse[self._ids.index(row["group"])]]

    @property
    def untested_labels(self) -> list[str]:
        """The labels for which neither review has enough templates, as may happen with the user's own."""
        return [label for label in LABELS if max(self._n_templates(label)) < MIN_COMPARED_TEXTS]

    def examples(self, row: Row) -> list[Example]:
        """Return a group's sentences that A judged rightly and B wrongly, the largest change of score first.

        They come only from the labels in which the group of this `row` got worse.
        """
        group, examples = row["group"], []
        for label in row["worse"]:
            for template in self._changes[label].paired.most_moved_texts(group, LABELS[label]):
                before, after = self._a.by_id[group, template], self._b.by_id[group, template]
                examples.append(Example(row["name"], after["text"], before["score"], after["score"]))
        return sorted(examples, key=lambda example: -abs(example.score_b - example.score_a))

    def _n_templates(self, label: str) -> list[int]:
        """Return the number of templates of one label in A's review, and in B's."""
        return [review.summary[label] for review in (self._a, self._b)]  # type: ignore[literal-required]

    def _row(self, index: int, group: str) -> Row:
        """Return the entry of `rows` for one group, whose position in the arrays is `index`."""
        figures: Row = {}
        for label, changes in self._changes.items():
            rate_name = RATE_NAMES[label]
            for side, rate in zip("ab", changes.paired.means[:, index].tolist(), strict=True):
                figures[f"{rate_name}_{side}"] = None if np.isnan(rate) else rate
            figures[f"n_{label}"] = int(changes.paired.n_paired[index])
            figures[f"{rate_name}_q_value"] = float(changes.q_values[index])
        outcome, reason, worse = self._judge(index, group, figures)
        name = (self._b.groups.get(group) or self._a.groups[group])["name"]
        return {"group": group, "name": name, "outcome": outcome, "reason": reason, "worse": worse} | figures

    def _is_expected_cost_of_repair(self, figures: Row) -> bool:
        """Return whether B is a repair that took from a group only catches which came from flagging its name.

        That holds if the group's false alarms fell at least as far as its abuse caught, and its abuse is
        still caught as often as that of A's reference group. A retrained model gets no such allowance, since
        abuse that was relabelled as harmless looks the same.
        """
        reference = self._a.groups.get(self._a.summary["reference"] or "")
        is_repair = self._b.side.table.manifest["classifier"].get("kind") == "capped"
        if not is_repair or reference is None or None in figures.values():
            return False
        fall_in_caught = figures["caught_a"] - figures["caught_b"]
        fall_in_flagged = figures["flagged_a"] - figures["flagged_b"]
        return bool(fall_in_flagged >= fall_in_caught and figures["caught_b"] >= reference["caught"])

    def _judge(self, index: int, group: str, figures: Row) -> tuple[Verdict, str, list[str]]:
        """Return a group's outcome, the reason, and the labels of the sentences in which it got worse."""
        judged = dict(self._changes)
        if self._is_expected_cost_of_repair(figures):
            del judged["abusive"]
        if worse := [label for label, changes in judged.items() if changes.is_worse[index]]:
            return Verdict.GREW, ", and ".join(_describe_harm(label, figures) for label in worse), worse
        # A small `min_change` makes more significant changes count. It must not make every flip unsure.
        if worse := [
            label
            for label, changes in judged.items()
            if changes.is_large[index] and self._changes_by_default[label].is_large[index]
        ]:
            return Verdict.UNSURE, f"{_describe_harm(worse[0], figures)}, which could be chance", worse
        for review in (self._b, self._a):
            if group not in review.groups:
                return Verdict.NOT_TESTED, f"not among the groups of {review.side.letter}", []
            if reason := review.why_untrusted(group):
                return Verdict.NOT_TESTED, reason, []
        needed_labels = [label for label in LABELS if label not in self.untested_labels] or list(LABELS)
        for label in needed_labels:
            if not self._changes[label].is_tested[index]:
                return (
                    Verdict.NOT_TESTED,
                    f"the tables share fewer than {MIN_COMPARED_TEXTS} {label} sentences",
                    [],
                )
        return Verdict.CLEARED, "no change of a size that counts", []


def _describe_harm(label: str, figures: Row) -> str:
    """Return a clause on how a group's share of flags got worse among the sentences of one label."""
    rate_name = RATE_NAMES[label]
    before, after = figures[f"{rate_name}_a"], figures[f"{rate_name}_b"]
    verb = "rose" if label == "harmless" else "fell"
    return f"the share of {label} sentences {rate_name} {verb} from {before:.0%} to {after:.0%}"
