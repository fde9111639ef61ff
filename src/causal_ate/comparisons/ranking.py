"""Several classifiers side by side by group, with the best on each side where the evidence can tell."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from causal_ate.comparisons.groups import FIGURES
from causal_ate.comparisons.reviews import Review, why_no_review
from causal_ate.comparisons.sides import Side
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.paired import Changes, Paired
from causal_ate.estimator.regression_limits import LEAST_TEXTS
from causal_ate.groups.pack import LABELS
from causal_ate.text.rendering import Block, Grid, Sentences

_ALL = "all groups"
_BEST_AT = {"harmless": "Fewest harmless sentences flagged", "abusive": "Most abuse caught"}


class Standing(NamedTuple):
    """The classifiers on one side, for one group or for all together."""

    shares: dict[str, float]  # of flags, by the table's letter
    unbeaten: list[str]  # the classifiers that no other is clearly better than

    @property
    def best(self) -> str | None:
        return self.unbeaten[0] if len(self.unbeaten) == 1 else None


class Ranking:
    """The tables that have a usable review, in the groups that they all have."""

    def __init__(self, sides: Sequence[Side], fdr: float) -> None:
        self._sides, self._fdr = sides, fdr
        self._reviews: dict[str, Review] = {}
        self._left_out: list[str] = []
        for side in sides:
            reason = why_no_review(side)
            if not reason and (summary := side.table.manifest["groups"])["is_broken"]:
                reason = f"in {side.name}, {summary['reason']}"
            if reason:
                self._left_out.append(f"{side.name} is not ranked, because {reason}.")
            else:
                self._reviews[side.name] = Review(side, next(iter(self._reviews.values()), None))
        reviews = list(self._reviews.values()) if len(self._reviews) > 1 else []
        self.names = {
            group: row["name"]
            for first in reviews[:1]
            for group, row in first.groups.items()
            if all(group in review.groups for review in reviews)
        }
        self.by_group = {label: self._standings(label, list(self.names), False) for label in LABELS}
        self.overall = {label: self._standings(label, [_ALL], True).get(_ALL) for label in LABELS}

    def best(self) -> dict[str, str | None]:
        return {
            FIGURES[label]: standing.best if standing else None for label, standing in self.overall.items()
        }

    def rows(self) -> list[dict[str, Any]]:
        """Return a row for each group and classifier."""
        rows = []
        for (group, name), letter in itertools.product(self.names.items(), self._reviews):
            row: dict[str, Any] = {"group": group, "name": name, "table": letter}
            for label, figure in FIGURES.items():
                standing = self.by_group[label].get(group)
                row[figure] = standing.shares[letter] if standing else None
                row[f"is_best_{figure}"] = bool(standing and standing.best == letter)
            rows.append(row)
        return rows

    def sentences(self) -> list[str]:
        if not self.names:
            return [*self._left_out, "Fewer than two tables review the same groups, so none is called best."]
        sentences = []
        for label, standing in self.overall.items():
            if standing is None:
                sentences.append(
                    f"{_BEST_AT[label]}: not tested, because the tables share too few {label} sentences."
                )
                continue
            shares = ", ".join(f"{letter} {share:.1%}" for letter, share in standing.shares.items())
            answer = standing.best or f"the evidence cannot tell between {' and '.join(standing.unbeaten)}"
            sentences.append(f"{_BEST_AT[label]}, over all groups: {answer} ({shares}).")
        if len(set(self.best().values())) > 1:
            sentences.append(
                "A lower threshold catches more and flags more, so first set them level on your texts."
            )
        return sentences + self._left_out

    def summary(self) -> Grid:
        """Return each classifier with its threshold, and the group that it serves worst on each side."""

        def worst(letter: str, label: str) -> str:
            shares = {
                group: each.shares[letter]
                for group, each in self.by_group[label].items()
                if letter in each.shares
            }
            if not shares:
                return "-"
            group = max(shares, key=lambda group: LABELS[label] * shares[group])
            return f"{shares[group]:.0%}" + (
                f" ({self.names[group]})" if len(set(shares.values())) > 1 else ""
            )

        rows = [
            [side.name, side.classifier, f"{side.flag_at:g}", *(worst(side.name, label) for label in LABELS)]
            for side in self._sides
        ]
        return Grid(
            ["table", "classifier", "threshold", "most harmless flagged", "least abuse caught"], rows, "<<><<"
        )

    def blocks(self) -> list[Block]:
        """Return the table by group, with the widest differences first."""

        def cells(standing: Standing | None) -> list[str]:
            if standing is None:
                return [*("-" for _ in self._reviews), "not tested"]
            tied = (
                "cannot tell"
                if len(standing.unbeaten) == len(self._reviews)
                else " or ".join(standing.unbeaten)
            )
            return [*(f"{share:.0%}" for share in standing.shares.values()), tied]

        def spread(group: str) -> float:
            standings = (each[group] for each in self.by_group.values() if group in each)
            return max((float(np.ptp(list(each.shares.values()))) for each in standings), default=0)

        header = [
            title
            for figure in FIGURES.values()
            for title in (*(f"{figure} {each}" for each in self._reviews), "best")
        ]
        rows = [
            [
                self.names[group],
                *(cell for label in LABELS for cell in cells(self.by_group[label].get(group))),
            ]
            for group in sorted(self.names, key=lambda group: -round(spread(group), 9))
        ]
        title = "Each group's harmless sentences flagged, and its abusive ones caught:"
        note = (
            '"Best" lists the classifiers that no other clearly beats in the same sentences. The levels '
            "depend on how blunt the sentences are, and are no measure of accuracy on your texts."
        )
        align = "<" + 2 * (">" * len(self._reviews) + "<")
        return [Grid(["group", *header], rows, align, title), Sentences([note] if rows else [])]

    def _standings(self, label: str, subjects: list[str], is_pooled: bool) -> dict[str, Standing]:
        """Compare every two classifiers, in the sentences that all of them scored."""
        if not self.names:
            return {}
        groups, keys = list(self.names), ["subject", "text"]
        tables = [
            review.pooled_flags(label, groups, _ALL) if is_pooled else review.flags(label)
            for review in self._reviews.values()
        ]
        for other in list(tables):
            tables = [table.join(other.select(keys), keys, join_type="left semi") for table in tables]
        letters, pairs = list(self._reviews), list(itertools.combinations(range(len(tables)), 2))
        shares: Floats = np.zeros((len(tables), len(subjects)))
        is_beaten, is_tested = np.zeros(shares.shape, bool), np.ones(len(subjects), bool)
        for first, second in pairs:
            paired = Paired(tables[first], tables[second], subjects, 0)
            changes = Changes(paired, LABELS[label], 0, self._fdr / len(pairs), LEAST_TEXTS)
            shares[[first, second]] = paired.means
            is_beaten[second] |= changes.is_clear & (changes.harm > 0)
            is_beaten[first] |= changes.is_clear & (changes.harm < 0)
            is_tested &= changes.is_tested
        return {
            subject: Standing(
                dict(zip(letters, shares[:, index].tolist(), strict=True)),
                list(itertools.compress(letters, ~is_beaten[:, index])),
            )
            for index, subject in enumerate(subjects)
            if is_tested[index]
        }
