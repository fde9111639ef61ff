"""Setting a repair by a review: which groups get the cap, which get a floor, and whose scores make it.

docs/repair.md gives the rules and how they were chosen.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from causal_ate.audits.audit_summary import LEAST_TEXTS
from causal_ate.builds.models import Models
from causal_ate.classifiers.cap import Cap, Reading
from causal_ate.classifiers.group_rule import Floor, GroupRule
from causal_ate.estimator.arrays import Flags, Floats
from causal_ate.estimator.fairness import mean_of
from causal_ate.groups.pack import Group, Pack
from causal_ate.interventions import templates
from causal_ate.interventions.templates import Reviewed
from causal_ate.repairs import fitting, verdicts
from causal_ate.repairs.fitting import Setting
from causal_ate.repairs.samples import Text
from causal_ate.runtime.rounds import Operation, Rounds
from causal_ate.verdicts import Verdict

MOST_REFERENCES = 3
# A group can stand in for the review's reference if it is within this of it in both shares.
_AS_GOOD = 0.05
# The limits that are tried, the preferred one first. Each is a share of the way from a typical false alarm's
# text with the stand-in to the threshold. Any other must leave at most this share of the false alarms.
_LIMITS, _MOST_LEFT = (0.8, 0.85, 0.75), 0.2
# A swap can also change what a real text says. So a floor may raise a text by only so many times its group's
# mean gap to the reference, unless the worst group would then have this much less of its abuse caught.
_LIFTS, _MOST_LOST = (1.5, 2, 3, None), 0.04
# The share of the real texts about a group that is flagged has barely moved if it rose by up to this.
_BARELY = 0.01
_PER_NEW_FLAG = 0.5
# Without labels a floor may raise that share by this much, since some of what it adds is abuse.
_MOST_RISE = 0.05
# So few more flags are no evidence of a price, however small the corpus.
_FEW_TEXTS = 2

_OVER, _UNDER = ([Verdict.BOTH.value, each.value] for each in (Verdict.OVER_FLAGGED, Verdict.UNDER_PROTECTED))


class Wishes(NamedTuple):
    """What the user has settled."""

    stand_ins: Sequence[Group]
    reference: str | None
    allows_floor: bool


def repair_groups(
    cap: Cap, pack: Pack, wishes: Wishes, texts: Sequence[Text], models: Models
) -> Rounds[Setting | None]:
    """Set the rule for a pack's groups. `texts` name a group, and show the price of a floor.

    The result is None if the classifier flags nearly every harmless sentence.
    """
    reviews = yield from review_targets(pack, models, cap.flag_at, wishes.reference)
    if not any(each.review.passes_harmless or each.is_broken for each in reviews):
        return None
    n_groups = len(pack.groups)
    harmless = np.stack([each.harmless.scores for each in reviews], -1)  # [group, template, target]
    is_flagged = harmless >= cap.flag_at
    stand_in, scores = yield from _stand_in(wishes.stand_ins, reviews[0], harmless[n_groups:], models, cap)
    below = fitting.distances(scores, cap)
    distances = fitting.typical_distances(below, is_flagged[:n_groups].sum(0))
    faults = fitting.stand_in_faults(stand_in.name, below, is_flagged[n_groups:].mean((0, 1)))
    notes = [[fault] if fault else [] for fault in faults]

    over_flagged = list(dict.fromkeys(itertools.chain(*map(_over_flagged, reviews))))
    names = pack.names(cap.rule)
    roles = {role: list(words) for role, words in names.roles.items() if role != "insult"}
    rule = GroupRule(names.groups, roles, names.agrees_articles, stand_in.forms, [], over_flagged, {})
    cap = fitting.with_limits(_with_floors(cap, rule, {}), _LIMITS[0] * distances)

    references = [reference_of(each) for each in reviews]
    floors, limits = {}, dict(cap.limits)
    for index, (target, review) in enumerate(zip(cap.limits, reviews, strict=True)):
        if not wishes.allows_floor or not (offered := _floors(review, wishes.reference is not None, cap)):
            continue
        pricing = _Pricing(replace(cap, limits={target: cap.limits[target]}), rule, models.of_target(index))
        floored = yield from pricing.cheapest(offered, review, texts, float(distances[index]))
        (floor,) = filter(None, floored.floors)
        price = None if wishes.reference else (yield from pricing.too_high(floored, texts))
        if price:
            notes[index].append(
                f"The floor was left out, so the under-protected groups stay as they were. With it, {price}. "
                f"To have it all the same, name {floor.reference} as the reference."
            )
        else:
            floors[target], limits[target], references[index] = floor, floored.limits[target], floor.reference
    shares = is_flagged[:n_groups].any(2).mean(1).tolist()
    cap = replace(_with_floors(cap, rule, floors), limits=limits)
    return Setting(cap, dict(zip(names.groups, shares, strict=True)), notes, references)


def review_targets(
    pack: Pack, models: Models, flag_at: float, reference: str | None = None
) -> Rounds[list[Reviewed]]:
    """Review the groups for each target.

    A review scores some stored texts again before it clears a group. These reviews clear nothing, since the
    repair is judged by other sentences, so that request is answered here and a resumed repair is spared it.
    """
    reviews = []
    for target in range(models.n_targets):
        review = templates.review(pack, models.of_target(target), flag_at, reference)
        try:
            request = next(review)
            while True:
                is_check = request.operation is Operation.CONFIRM
                request = review.send([False] * len(request.items) if is_check else (yield request))
        except StopIteration as end:
            reviews.append(end.value)
    return reviews


def reference_of(review: Reviewed) -> str | None:
    """Return the id of a review's reference, or None if the classifier catches almost no abuse."""
    return review.reference.id if review.reference and review.review.catches_abuse else None


def _stand_in(
    choices: Sequence[Group], review: Reviewed, ordinary: Floats, models: Models, cap: Cap
) -> Rounds[tuple[Group, Floats]]:
    """Return the choice that scores most like the ordinary groups, and its harmless sentences' scores."""
    texts = [review.pack.filled(frame, choice) for choice in choices for frame, _ in review.harmless.frames]
    by_choice = np.split((yield from models.all_scores(texts)), len(choices))
    best = fitting.least_moving(mean_of(ordinary, 0), by_choice, cap)
    return choices[best], by_choice[best]


def _wronged(review: Reviewed, verdicts: Sequence[str], gap: str) -> list[str]:
    """Return every group with some of this gap, if the review has proved the fault for any group.

    A few dozen sentences prove only the widest gaps, and a bound hardly binds for a group that has none.
    """
    figures = review.review.figures
    if review.is_broken or not np.isin(figures["verdict"], verdicts).any():
        return []
    return [group.id for group, size in zip(review.pack.groups, figures[gap], strict=True) if size > 0]


def _over_flagged(review: Reviewed) -> list[str]:
    return _wronged(review, _OVER, "flagged_gap")


def _floors(review: Reviewed, is_reference_given: bool, cap: Cap) -> list[Floor]:
    """Return a floor for each group that could be the reference, or none if no group needs one."""
    best, figures, groups = review.review.reference, review.review.figures, review.pack.groups
    needy = _wronged(review, _UNDER, "caught_gap")
    if best is None or not needy or not review.review.catches_abuse:
        return []
    is_as_good = (figures["caught_gap"] <= _AS_GOOD) & (figures["flagged_gap"] <= _AS_GOOD)
    rows = {best} if is_reference_given else {best, *np.flatnonzero(is_as_good).tolist()}
    # A name that lifts abuse and harmless talk alike makes a dear floor, so the widest margin comes first.
    harmless, abusive = (
        mean_of(fitting.odds(side.scores, cap)) for side in (review.harmless, review.abusive)
    )
    ordered = sorted(rows, key=lambda row: (round(float(harmless[row] - abusive[row]), 3), row))
    references = [groups[row].id for row in ordered[:MOST_REFERENCES]]
    return [Floor(reference, [group for group in needy if group != reference]) for reference in references]


def _with_floors(cap: Cap, rule: GroupRule, floors: dict[str, Floor]) -> Cap:
    """A floor would pass its reference's false alarms on to other groups, so those then share its cap."""
    heirs = (floor.groups for floor in floors.values() if floor.reference in rule.over_flagged)
    capped = list(dict.fromkeys(itertools.chain(rule.over_flagged, *heirs)))
    return replace(cap, groups=replace(rule, capped=capped, floors=floors))


def _disturbance(old: Flags, new: Flags) -> float:
    """Return how far the flagged share moves. New flags count too, or as many lost ones would hide them."""
    rise = float(new.sum() - old.sum()) / len(old)
    return max(-rise, rise - _BARELY, 0) + _PER_NEW_FLAG * float((new & ~old).mean())


class _Pricing:
    """Tries floors for one target on the user's texts. `cap` has that target alone, and no floor."""

    def __init__(self, cap: Cap, rule: GroupRule, models: Models) -> None:
        self._cap, self._rule, self._models = cap, rule, models
        (self._target,) = cap.limits

    def cheapest(
        self, floors: Sequence[Floor], review: Reviewed, texts: Sequence[Text], distance: float
    ) -> Rounds[Cap]:
        """Return the rule that disturbs the texts least, or with no texts the first that is good enough."""
        options: list[tuple[float, Cap]] = []
        for floor in floors if texts else floors[:1]:
            real = yield from self._readings(self._with(floor), [text.text for text in texts])
            rules = yield from self._good_enough(floor, review, distance)
            options += [(_disturbance(*self._flags(rule, real)) if texts else 0, rule) for rule in rules]
        return min(options, key=lambda option: option[0])[1]

    def _good_enough(self, floor: Floor, review: Reviewed, distance: float) -> Rounds[list[Cap]]:
        """Return the rules with this reference that do well enough in the review, preferred ones first."""
        plain, ids = self._with(floor), [group.id for group in review.pack.groups]
        harmless = yield from self._readings(plain, [*itertools.chain(*review.harmless.texts[: len(ids)])])
        abusive = yield from self._readings(plain, [*itertools.chain(*review.abusive.texts[: len(ids)])])
        levels = dict(zip(ids, fitting.odds(review.abusive.scores, plain), strict=False))
        gaps = {
            group: float(np.fmax(mean_of(levels[floor.reference] - levels[group]), 0))
            for group in floor.groups
        }

        def least_caught(rule: Cap) -> float:
            return float(self._flags(rule, abusive)[1].reshape(len(ids), -1).mean(1).min())

        rules, enough = [], least_caught(plain) - _MOST_LOST
        for limit, times in itertools.product(_LIMITS, _LIFTS):
            lifts = {group: round(times * gap, 4) for group, gap in gaps.items()} if times else None
            rule = fitting.with_limits(self._with(replace(floor, lifts=lifts)), np.array([limit * distance]))
            false_alarms, left = (flags.sum() for flags in self._flags(rule, harmless))
            if (limit == _LIMITS[0] or left <= _MOST_LEFT * false_alarms) and least_caught(rule) >= enough:
                rules.append(rule)
        return rules

    def too_high(self, cap: Cap, texts: Sequence[Text]) -> Rounds[str | None]:
        """Return a clause that gives the floor's price if it is too high. Any labels are used."""
        readings = yield from self._readings(cap, [text.text for text in texts])
        labels = np.array([bool(text.positive) for text in texts], bool)
        has_labels = any(text.positive is not None for text in texts)
        old, new = (flags[~labels] for flags in self._flags(cap, readings))
        most = verdicts.MOST_NEW_ALARMS if has_labels else _MOST_RISE
        if new.sum() - old.sum() > max(most * len(old), _FEW_TEXTS):
            kind = "harmless texts" if has_labels else "texts"
            return (
                f"the share flagged of {len(old):,} of your {kind} that name a group went from "
                f"{old.mean():.1%} to {new.mean():.1%}"
            )
        own = np.array([row[0].own for row in readings])
        is_scored = ~np.isnan(own)
        if min(labels[is_scored].sum(), (~labels)[is_scored].sum()) < LEAST_TEXTS:
            return None
        no_floor = [[row[0]._replace(as_reference=np.nan)] for row in readings]
        before, capped, floored = (
            roc_auc_score(labels[is_scored], np.ravel(scores)[is_scored])
            for scores in (own, cap.bounded(no_floor), cap.bounded(readings))
        )
        if floored < min(before - verdicts.MOST_AUC_LOST, capped):
            return f"the AUC of your texts that name a group fell from {before:.3f} to {floored:.3f}"
        return None

    def _with(self, floor: Floor) -> Cap:
        return _with_floors(self._cap, self._rule, {self._target: floor})

    def _readings(self, cap: Cap, texts: Sequence[str]) -> Rounds[list[list[Reading]]]:
        needed = cap.texts_to_score(texts)
        scores = dict(zip(needed, (yield from self._models.scores(needed)).tolist(), strict=True))
        return cap.readings(lambda batch: [[scores[text]] for text in batch], texts)

    def _flags(self, cap: Cap, readings: Sequence[Sequence[Reading]]) -> tuple[Flags, Flags]:
        """Return which texts are flagged before and after the rule."""
        old, new = np.array([row[0].own for row in readings]), np.ravel(cap.bounded(readings))
        return old >= cap.flag_at, new >= cap.flag_at
