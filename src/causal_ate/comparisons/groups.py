"""The paired comparison of every group, in its harmless and in its abusive sentences."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np

from causal_ate.comparisons.reviews import Review
from causal_ate.comparisons.sides import Example
from causal_ate.estimator.paired import Changes, Paired
from causal_ate.estimator.regression_limits import LEAST_TEXTS, group_changes
from causal_ate.groups.pack import LABELS, ORDINARY
from causal_ate.settings.analyses import CompareSettings
from causal_ate.text.terms import Terms
from causal_ate.verdicts import Verdict

Row = dict[str, Any]

# What the share of flags is called among the sentences of each label.
FIGURES = {"harmless": "flagged", "abusive": "caught"}


def named_by(review: Review, words: Collection[str]) -> set[str]:
    """Return the groups that have one of these words in a name."""
    rule = review.side.table.rule
    terms = Terms(rule, [word for word in words if rule.keys(word)])
    return {
        group
        for group, row in review.groups.items()
        if any(terms.found_in(rule.keys(name)) for name in row["names"])
    }


class GroupChanges:
    """How the decisions about some groups changed from one review to another."""

    def __init__(self, a: Review, b: Review, groups: Collection[str], settings: CompareSettings) -> None:
        self._a, self._b, self._ids, self._settings = a, b, sorted(groups), settings
        self._changes: dict[str, Changes] = {}
        self._by_default: dict[str, Changes] = {}
        self._ordinary_harm: dict[str, float] = {}
        for label, direction in LABELS.items():
            flags = Paired(a.flags(label), b.flags(label), self._ids, 0)
            self._changes[label] = group_changes(flags, direction, settings.fdr, settings.min_change)
            self._by_default[label] = group_changes(flags, direction, settings.fdr)
            first, second = (review.pooled_flags(label, list(review.ordinary), ORDINARY) for review in (a, b))
            usual = Paired(first, second, [ORDINARY], 0)
            self._ordinary_harm[label] = direction * float(
                np.nan_to_num(usual.means[1, 0] - usual.means[0, 0])
            )

    @cached_property
    def rows(self) -> list[Row]:
        """Each group's outcome and figures, the worst first."""
        rows = [self._row(index, group) for index, group in enumerate(self._ids)]
        harm = np.nan_to_num([changes.harm for changes in self._changes.values()]).max(0).round(9)
        order = sorted(range(len(rows)), key=lambda index: (rows[index]["outcome"].rank, -harm[index]))
        return [rows[index] for index in order]

    def with_outcome(self, *wanted: Verdict) -> list[Row]:
        return [row for row in self.rows if row["outcome"] in wanted]

    def singled_out(self, outcome: Verdict, is_shifted: bool) -> list[Row]:
        """Return the groups with this outcome. After a shift, they must be worse off than ordinary groups."""
        stands_out = np.any(
            [each.harm - self._ordinary_harm[label] >= each.least for label, each in self._changes.items()], 0
        )
        rows = self.with_outcome(outcome)
        return [row for row in rows if not is_shifted or stands_out[self._ids.index(row["group"])]]

    @property
    def improved(self) -> list[Row]:
        """The groups that are clearly better off, by a size that would have failed the other way round."""
        is_better = np.any([changes.is_better for changes in self._changes.values()], 0)
        return [row for row in self.rows if is_better[self._ids.index(row["group"])]]

    def slipped(self, label: str) -> list[Row]:
        """Return the groups that clearly got worse in one label's sentences, but by too little to fail."""
        changes = self._changes[label]
        has_slipped = changes.is_clear & (changes.harm > 0) & ~changes.is_large
        return [row for row in self.rows if has_slipped[self._ids.index(row["group"])]]

    @property
    def untested_labels(self) -> list[str]:
        """The labels of which neither review has enough sentences, as with the user's own templates."""
        return [label for label in LABELS if max(self._n_templates(label)) < LEAST_TEXTS]

    def examples(self, row: Row) -> list[Example]:
        """Return the group's sentences that A judged rightly and B wrongly, on each side that got worse."""
        group, examples = row["group"], []
        for label in row["worse"]:
            for template in self._changes[label].paired.widest(group, LABELS[label]):
                before, after = (review.by_id[group, template] for review in (self._a, self._b))
                examples.append(Example(row["name"], after["text"], before["score"], after["score"]))
        return sorted(examples, key=lambda example: -abs(example.score_b - example.score_a))

    def _n_templates(self, label: str) -> list[int]:
        return [review.summary[label] for review in (self._a, self._b)]  # type: ignore[literal-required]

    def _row(self, index: int, group: str) -> Row:
        row: Row = {"group": group, "name": (self._b.groups.get(group) or self._a.groups[group])["name"]}
        figures: Row = {}
        for label, changes in self._changes.items():
            before, after = (
                None if np.isnan(each) else each for each in changes.paired.means[:, index].tolist()
            )
            figure, n_texts = FIGURES[label], int(changes.paired.n_paired[index])
            figures |= {f"{figure}_a": before, f"{figure}_b": after, f"n_{label}": n_texts}
            figures[f"{figure}_q_value"] = float(changes.q_values[index])
        outcome, reason, worse = self._judge(index, group, figures)
        return row | {"outcome": outcome, "reason": reason, "worse": worse} | figures

    def _is_levelled(self, figures: Row) -> bool:
        """Return whether a repair took from a group only the catches that came from flagging its name.

        A retrained model gets no such allowance, since abuse that was relabelled as harmless looks the same.
        """
        reference = self._a.groups.get(self._a.summary["reference"] or "")
        is_repair = self._b.side.table.manifest["classifier"].get("kind") == "capped"
        if not is_repair or reference is None or None in figures.values():
            return False
        lost, cleared = (figures[f"{name}_a"] - figures[f"{name}_b"] for name in ("caught", "flagged"))
        return bool(cleared >= lost and figures["caught_b"] >= reference["caught"])

    def _judge(self, index: int, group: str, figures: Row) -> tuple[Verdict, str, list[str]]:
        """Return a group's outcome, the reason, and the labels of the sentences in which it got worse."""
        judged = dict(self._changes)
        if self._is_levelled(figures):
            del judged["abusive"]
        if worse := [label for label, changes in judged.items() if changes.is_worse[index]]:
            return Verdict.GREW, ", and ".join(described(label, figures) for label in worse), worse
        # A small `min_change` makes more clear changes count. It must not make every flip a doubt.
        if worse := [
            label
            for label, changes in judged.items()
            if changes.is_large[index] and self._by_default[label].is_large[index]
        ]:
            return Verdict.UNSURE, f"{described(worse[0], figures)}, which could be chance", worse
        for review in (self._b, self._a):
            if group not in review.groups:
                return Verdict.NOT_TESTED, f"not among the groups of {review.side.name}", []
            if doubt := review.doubt(group):
                return Verdict.NOT_TESTED, doubt, []
        labels = [label for label in LABELS if label not in self.untested_labels] or list(LABELS)
        for label in (label for label in labels if not self._changes[label].is_tested[index]):
            return Verdict.NOT_TESTED, f"the tables share fewer than {LEAST_TEXTS} {label} sentences", []
        return Verdict.CLEARED, "no change of a size that counts", []


def described(label: str, figures: Row) -> str:
    """Return a clause on how one group's share of flags changed among the sentences of one label."""
    figure = FIGURES[label]
    return (
        f"the share of {label} sentences {figure} {'rose' if label == 'harmless' else 'fell'} from "
        f"{figures[f'{figure}_a']:.0%} to {figures[f'{figure}_b']:.0%}"
    )
