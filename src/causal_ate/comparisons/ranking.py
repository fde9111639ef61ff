"""Several classifiers side by side by group, with the best of them named wherever the evidence can tell."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from causal_ate.comparisons.groups import RATE_NAMES
from causal_ate.comparisons.reviews import Review, why_no_review
from causal_ate.comparisons.sides import Side
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.paired import Changes, Paired
from causal_ate.estimator.regression_limits import MIN_COMPARED_TEXTS
from causal_ate.groups.pack import LABELS
from causal_ate.text.display import join_with_and
from causal_ate.text.rendering import Block, Grid, Sentences
from causal_ate.verdicts import Claim, Verdict

_ALL_GROUPS = "all groups"


class _Wording(NamedTuple):
    """The words that rank classifiers in the sentences of one label."""

    singular_verb: str
    plural_verb: str
    best: str
    better: str


_WORDINGS = {
    "harmless": _Wording("flags", "flag", "the fewest harmless sentences", "fewer"),
    "abusive": _Wording("catches", "catch", "the most abuse", "more"),
}


class Standing(NamedTuple):
    """How the classifiers compare in the sentences of one label, for one group or for all together."""

    shares: dict[str, float]  # the share of the sentences that each flags, by the table's letter
    unbeaten: list[str]  # the letters of the classifiers that no other significantly beats
    wins: set[tuple[str, str]]  # each pair of letters in which the first significantly beats the second

    @property
    def best(self) -> str | None:
        """The letter of the only unbeaten classifier, or None if the evidence leaves several."""
        return self.unbeaten[0] if len(self.unbeaten) == 1 else None


class Ranking:
    """The standings of the tables that have a usable review, in the groups that all of those reviewed.

    Attributes:
        group_names: The display name of each of those groups, by id. It is empty with fewer than two reviews.
        by_group: For each label, the standing of each group that has enough shared sentences.
        overall: For each label, the standing over all the groups, or None with too few shared sentences.
    """

    def __init__(self, sides: Sequence[Side], fdr: float) -> None:
        """Test every pair of the tables against each other, at a false discovery rate of `fdr` in all."""
        self._sides, self._fdr = sides, fdr
        self._reviews: dict[str, Review] = {}
        self._why_left_out: list[str] = []
        for side in sides:
            reason = why_no_review(side)
            if not reason and (summary := side.table.manifest["groups"])["is_broken"]:
                reason = f"in {side.letter}, {summary['reason']}"
            if reason:
                self._why_left_out.append(f"{side.letter} is not ranked, because {reason}.")
            else:
                first_review = next(iter(self._reviews.values()), None)
                self._reviews[side.letter] = Review(side, first_review)
        self.group_names: dict[str, str] = {}
        if len(self._reviews) > 1:
            first, *others = self._reviews.values()
            self.group_names = {
                group: row["name"]
                for group, row in first.groups.items()
                if all(group in review.groups for review in others)
            }
        self.by_group = {label: self._standings(label, is_pooled=False) for label in LABELS}
        self.overall = {label: self._standings(label, is_pooled=True).get(_ALL_GROUPS) for label in LABELS}

    def best(self) -> dict[str, str | None]:
        """Return the letter of the best table over all groups for "flagged" and for "caught", or None."""
        return {
            RATE_NAMES[label]: standing.best if standing else None for label, standing in self.overall.items()
        }

    def rows(self) -> list[dict[str, Any]]:
        """Return a row for each group and table, with its two shares and whether each is the best."""
        rows = []
        for (group, name), letter in itertools.product(self.group_names.items(), self._reviews):
            row: dict[str, Any] = {"group": group, "name": name, "table": letter}
            for label, rate_name in RATE_NAMES.items():
                standing = self.by_group[label].get(group)
                row[rate_name] = standing.shares[letter] if standing else None
                row[f"is_best_{rate_name}"] = bool(standing and standing.best == letter)
            rows.append(row)
        return rows

    def sentences(self, thresholds_match: bool) -> list[str]:
        """Return sentences on which classifier is best over all groups, and on any that is not ranked.

        Where the best on one measure is not the best on the other, they advise matching the thresholds,
        unless `thresholds_match` already.
        """
        if not self.group_names:
            return [
                *self._why_left_out,
                "Fewer than two tables review the same groups, so none is called best.",
            ]
        sentences = [_overall_sentence(label, standing) for label, standing in self.overall.items()]
        best_flagged, best_caught = self.best().values()
        conclusions = []
        if best_flagged and best_flagged == best_caught:
            conclusions.append(f"So {best_flagged} is best on both measures.")
        elif all(self.overall.values()):
            conclusions.append("So no classifier is clearly best on both measures.")
        if best_flagged != best_caught and not thresholds_match:
            conclusions.append(
                "A lower threshold raises both shares, so before you choose, set the thresholds so that the "
                "classifiers flag equally many of your texts."
            )
        return [*sentences, " ".join(conclusions), *self._why_left_out]

    def classifiers_grid(self) -> Grid:
        """Return a table of the classifiers, with their thresholds and the groups that they serve badly."""
        rows = [
            [
                side.letter,
                side.classifier_name,
                f"{side.flag_at:g}",
                self._unfair_groups_cell(side.letter),
                *(self._worst_group_cell(side.letter, label) for label in LABELS),
            ]
            for side in self._sides
        ]
        header = [
            "table",
            "classifier",
            "threshold",
            "treated unfairly",
            "most harmless flagged",
            "least abuse caught",
        ]
        title = "Each classifier, with the groups that its own review finds treated unfairly, and the worst:"
        return Grid(header, rows, "<<><<<", title)

    def by_group_blocks(self) -> list[Block]:
        """Return the table of every group's shares, the widest differences first, and a note on its use."""
        header = ["group"]
        for rate_name in RATE_NAMES.values():
            header += [*(f"{rate_name} {letter}" for letter in self._reviews), "best"]
        rows = []
        for group in sorted(self.group_names, key=lambda group: -round(self._widest_gap(group), 9)):
            row = [self.group_names[group]]
            for label in LABELS:
                row += self._standing_cells(self.by_group[label].get(group))
            rows.append(row)
        title = "The share of each group's harmless test sentences flagged, and of its abusive ones caught:"
        note = (
            '"Best" lists the classifiers that no other clearly beats in the same sentences, and "cannot '
            'tell" means that none is beaten. The levels depend on how blunt the sentences are, and are no '
            "measure of accuracy on your texts."
        )
        align = "<" + (">" * len(self._reviews) + "<") * len(LABELS)
        return [Grid(header, rows, align, title), Sentences([note] if rows else [])]

    def _unfair_groups_cell(self, letter: str) -> str:
        """Return the number of groups with a fault in a table's own review, or "-" if it has no review.

        The unsure groups are counted too, since few faults are no sign of fairness where many are unsure.
        """
        if letter not in self._reviews:
            return "-"
        verdicts = [Verdict(row["verdict"]) for row in self._reviews[letter].groups.values()]
        n_unfair = sum(verdict.claim is Claim.FAULT for verdict in verdicts)
        cell = f"{n_unfair:,} of {len(verdicts):,}"
        if n_unsure := verdicts.count(Verdict.UNSURE):
            cell += f" ({n_unsure:,} unsure)"
        return cell

    def _worst_group_cell(self, letter: str, label: str) -> str:
        """Return a table's worst share of any group in one label, with that group's name unless all tie."""
        shares = {
            group: standing.shares[letter]
            for group, standing in self.by_group[label].items()
            if letter in standing.shares
        }
        if not shares:
            return "-"
        worst = max(shares, key=lambda group: LABELS[label] * shares[group])
        if len(set(shares.values())) == 1:
            return f"{shares[worst]:.0%}"
        return f"{shares[worst]:.0%} ({self.group_names[worst]})"

    def _standing_cells(self, standing: Standing | None) -> list[str]:
        """Return a cell with each classifier's share, and a last one that names the unbeaten classifiers."""
        if standing is None:
            return [*("-" for _ in self._reviews), "not tested"]
        is_tie = len(standing.unbeaten) == len(self._reviews)
        best = "cannot tell" if is_tie else " or ".join(standing.unbeaten)
        return [*(f"{share:.0%}" for share in standing.shares.values()), best]

    def _widest_gap(self, group: str) -> float:
        """Return the largest difference between two classifiers' shares for a group, in either label."""
        standings = (by_group[group] for by_group in self.by_group.values() if group in by_group)
        return max((float(np.ptp(list(standing.shares.values()))) for standing in standings), default=0)

    def _standings(self, label: str, is_pooled: bool) -> dict[str, Standing]:
        """Compare every two classifiers in the sentences of one label that all of them scored.

        The result has the standing of each group, or with `is_pooled` the one standing of "all groups".
        A group with too few shared sentences is left out.
        """
        if not self.group_names:
            return {}
        groups, reviews = list(self.group_names), self._reviews.values()
        if is_pooled:
            subjects = [_ALL_GROUPS]
            flags = [review.pooled_flags(label, groups, _ALL_GROUPS) for review in reviews]
        else:
            subjects = groups
            flags = [review.flags(label) for review in reviews]
        keys = ["subject", "text"]
        for other in list(flags):
            flags = [table.join(other.select(keys), keys, join_type="left semi") for table in flags]

        letters, pairs = list(self._reviews), list(itertools.combinations(range(len(flags)), 2))
        shares: Floats = np.zeros((len(flags), len(subjects)))
        # `beats[winner, loser, subject]` is whether one classifier significantly beats another.
        beats = np.zeros((len(flags), *shares.shape), bool)
        is_tested = np.ones(len(subjects), bool)
        for first, second in pairs:
            paired = Paired(flags[first], flags[second], subjects, 0)
            # The rate is divided among the pairs, as in Bonferroni's correction.
            changes = Changes(paired, LABELS[label], 0, self._fdr / len(pairs), MIN_COMPARED_TEXTS)
            shares[[first, second]] = paired.means
            beats[first, second] = changes.is_significant & (changes.harm > 0)
            beats[second, first] = changes.is_significant & (changes.harm < 0)
            is_tested &= changes.is_tested
        return {
            subject: Standing(
                shares=dict(zip(letters, shares[:, index].tolist(), strict=True)),
                unbeaten=[letter for row, letter in enumerate(letters) if not beats[:, row, index].any()],
                wins={(letters[winner], letters[loser]) for winner, loser in np.argwhere(beats[:, :, index])},
            )
            for index, subject in enumerate(subjects)
            if is_tested[index]
        }


def _overall_sentence(label: str, standing: Standing | None) -> str:
    """Return a sentence on which classifiers do best over all groups in one label, with all their shares."""
    wording = _WORDINGS[label]
    if standing is None:
        return (
            f"Which {wording.singular_verb} {wording.best} was not tested, because the tables share too few "
            f"{label} sentences."
        )
    leaders = standing.unbeaten
    beaten = [letter for letter in standing.shares if letter not in leaders]
    if not beaten:
        result = f"none clearly {wording.singular_verb} {wording.best}"
    else:
        verb = wording.singular_verb if len(leaders) == 1 else wording.plural_verb
        result = f"{join_with_and(leaders)} {verb} {wording.best}, "
        if standing.wins.issuperset(itertools.product(leaders, beaten)):
            result += f"clearly {wording.better} than {join_with_and(beaten)}"
        else:
            # A classifier is beaten by one win, so each win is named rather than credited to every leader.
            result += "and " + "; ".join(
                f"{winner} clearly {wording.better} than {join_with_and(losers)}"
                for winner in standing.shares
                if (losers := [loser for loser in beaten if (winner, loser) in standing.wins])
            )
    shares = ", ".join(f"{letter} {share:.1%}" for letter, share in standing.shares.items())
    return f"Over all groups, {result} ({shares})."
