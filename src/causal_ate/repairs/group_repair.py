"""Fitting a repair to a review by group: which groups get the cap, which get a floor, and the reference.

docs/method.md gives the rules and how their constants were chosen.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_auc_score

from causal_ate.audits.audit_summary import MIN_BOOTSTRAP_TEXTS
from causal_ate.builds.models import Models
from causal_ate.classifiers.cap import Cap, RewriteScores
from causal_ate.classifiers.group_rule import Floor, GroupRule
from causal_ate.estimator.arrays import Booleans, Floats
from causal_ate.estimator.fairness import nan_mean
from causal_ate.groups.pack import Group, Pack
from causal_ate.interventions.group_review import ReviewResult, review
from causal_ate.repairs import fitting, verdicts
from causal_ate.repairs.fitting import FittedRule
from causal_ate.repairs.samples import SampledText
from causal_ate.runtime.rounds import Operation, Rounds
from causal_ate.verdicts import Verdict

# The most groups that are tried as the reference of a floor.
MAX_REFERENCES = 3
# A group can replace the review's reference if neither of its gaps, in false alarms and in recall, is wider.
_MAX_REFERENCE_GAP = 0.05
# A limit is a share of the distance from a typical false alarm's score with the stand-in up to the threshold.
_PREFERRED_LIMIT_SHARE = 0.8
_LIMIT_SHARES = (_PREFERRED_LIMIT_SHARE, 0.85, 0.75)
# Any limit but the preferred one may leave at most this share of the review's false alarms.
_MAX_FALSE_ALARMS_LEFT = 0.2
# A swap of names can also change what a real text says. So a group's maximum rise is one of these multiples
# of its mean gap to the reference. None sets no maximum.
_RISE_MULTIPLES = (1.5, 2, 3, None)
# A maximum rise may cost the worst-protected group this much recall, compared with having no maximum.
_MAX_WORST_RECALL_LOST = 0.04
# The flagged share of the real texts that name a group may rise by this much before it counts against a rule.
_FREE_RISE = 0.01
# The weight with which the share of newly flagged texts also counts against a rule.
_NEW_FLAG_WEIGHT = 0.5
# Without labels, a floor may raise the flagged share by this much, since some of what it adds is abuse.
_MAX_UNLABELLED_RISE = 0.05
# This many extra flags are no evidence against a floor, however small the corpus.
_NEGLIGIBLE_FLAGS = 2


class GroupOptions(NamedTuple):
    """The user's choices for a repair by group."""

    stand_ins: Sequence[Group]  # the neutral stand-ins to choose from
    reference: str | None  # the id of the reference group, if the user named one
    allows_floor: bool


def fit_groups(
    cap: Cap, pack: Pack, options: GroupOptions, texts: Sequence[SampledText], models: Models
) -> Rounds[FittedRule | None]:
    """Review the pack's groups, cap the over-flagged ones, and give the under-protected ones a floor.

    Args:
        cap: An empty rule, with the classifier's targets and threshold.
        pack: The groups, and the templates that fit the rule.
        options: The user's choices.
        texts: Real texts that name a group. They choose among the possible floors, and a floor that costs too
            much on them is left out unless the user named its reference.
        models: Gives the scores of all the targets.

    Returns:
        The rule at a strength of 1, or None if the classifier flags nearly every harmless sentence.
    """
    reviews = yield from review_targets(pack, models, cap.flag_at, options.reference)
    if not any(result.review.passes_harmless or result.is_broken for result in reviews):
        return None
    n_groups = len(pack.groups)
    # The shape is [group, template, target], with the ordinary groups last.
    harmless = np.stack([result.harmless.scores for result in reviews], -1)
    is_flagged = harmless >= cap.flag_at
    stand_in, stand_in_scores = yield from _choose_stand_in(
        options.stand_ins, reviews[0], harmless[n_groups:], models, cap
    )
    margins = fitting.margins_below_threshold(stand_in_scores, cap)
    typical_margins = fitting.typical_margins(margins, is_flagged[:n_groups].sum(0))
    notes = fitting.stand_in_notes(stand_in.name, margins, is_flagged[n_groups:].mean((0, 1)))

    over_flagged = list(dict.fromkeys(itertools.chain(*map(_groups_to_cap, reviews))))
    names = pack.name_finder(cap.rule)
    roles = {role: list(words) for role, words in names.roles.items() if role != "insult"}
    rule = GroupRule(names.groups, roles, names.agrees_articles, stand_in.forms, [], over_flagged, {})
    cap = fitting.with_limits(_with_floors(cap, rule, {}), _PREFERRED_LIMIT_SHARE * typical_margins)

    references = [reference_id(result) for result in reviews]
    floors, limits = {}, dict(cap.limits)
    for index, (target, result) in enumerate(zip(cap.limits, reviews, strict=True)):
        if not options.allows_floor:
            continue
        candidates = _candidate_floors(result, options.reference is not None, cap)
        if not candidates:
            continue
        search = _FloorSearch(
            replace(cap, limits={target: cap.limits[target]}), rule, models.of_target(index)
        )
        best = yield from search.least_disturbing(candidates, result, texts, float(typical_margins[index]))
        (floor,) = best.floors
        assert floor
        price = None if options.reference else (yield from search.excessive_price(best, texts))
        if price:
            notes[index].append(
                f"The floor was left out, so the under-protected groups stay as they were. With it, {price}. "
                f"To have the floor anyway, give `reference={floor.reference!r}`."
            )
        else:
            floors[target], limits[target], references[index] = floor, best.limits[target], floor.reference
    flagged_shares = is_flagged[:n_groups].any(2).mean(1).tolist()
    cap = replace(_with_floors(cap, rule, floors), limits=limits)
    return FittedRule(cap, dict(zip(names.groups, flagged_shares, strict=True)), notes, references)


def review_targets(
    pack: Pack, models: Models, flag_at: float, reference: str | None = None
) -> Rounds[list[ReviewResult]]:
    """Run the review by group for each target, and return the results in the targets' order.

    Before a review calls a group even, it asks for some stored scores to be confirmed by the classifier.
    These reviews only fit the repair, which other sentences judge. So that request is answered here with "not
    confirmed", and a resumed repair is spared its cost.
    """
    results = []
    for target in range(models.n_targets):
        rounds = review(pack, models.of_target(target), flag_at, reference)
        try:
            request = next(rounds)
            while True:
                if request.operation is Operation.CONFIRM:
                    request = rounds.send([False] * len(request.items))
                else:
                    request = rounds.send((yield request))
        except StopIteration as end:
            results.append(end.value)
    return results


def reference_id(result: ReviewResult) -> str | None:
    """Return the id of a review's reference group, or None if the classifier catches almost no abuse."""
    return result.reference.id if result.reference and result.review.catches_abuse else None


def _choose_stand_in(
    choices: Sequence[Group], result: ReviewResult, ordinary_scores: Floats, models: Models, cap: Cap
) -> Rounds[tuple[Group, Floats]]:
    """Return the stand-in that scores most like the ordinary groups in a review's harmless templates.

    `ordinary_scores` has the shape [ordinary group, template, target]. The stand-in is returned with its own
    scores in those templates, of shape [template, target].
    """
    templates = [in_context.template for in_context in result.harmless.templates]
    texts = [result.pack.sentence_about(template, choice) for choice in choices for template in templates]
    scores_by_choice = np.split((yield from models.all_scores(texts)), len(choices))
    best = fitting.closest_choice(nan_mean(ordinary_scores, 0), scores_by_choice, cap)
    return choices[best], scores_by_choice[best]


def _groups_with_gap(result: ReviewResult, fault: Verdict, gap_column: str) -> list[str]:
    """Return the ids of all groups whose gap in `gap_column` is positive, if any group has the `fault`.

    The list is empty if the review has proved that fault for no group. The bar for the other groups is so low
    because a few dozen sentences prove only the widest gaps, and a bound hardly binds for a group with none.
    """
    figures = result.review.figures
    if result.is_broken or not np.isin(figures["verdict"], [Verdict.BOTH.value, fault.value]).any():
        return []
    return [group.id for group, gap in zip(result.pack.groups, figures[gap_column], strict=True) if gap > 0]


def _groups_to_cap(result: ReviewResult) -> list[str]:
    """Return the ids of the groups with more false alarms than ordinary groups, if any is over-flagged."""
    return _groups_with_gap(result, Verdict.OVER_FLAGGED, "flagged_gap")


def _candidate_floors(result: ReviewResult, is_reference_given: bool, cap: Cap) -> list[Floor]:
    """Return a floor for each group that could be the reference, best first, or none if no group needs one.

    The review's own reference is the only candidate if the user named it. The floors have no maximum rises
    yet.
    """
    reference, figures, groups = result.review.reference, result.review.figures, result.pack.groups
    under_protected = _groups_with_gap(result, Verdict.UNDER_PROTECTED, "caught_gap")
    if reference is None or not under_protected or not result.review.catches_abuse:
        return []
    indices = {reference}
    if not is_reference_given:
        wider_gap = np.maximum(figures["caught_gap"], figures["flagged_gap"])
        indices.update(np.flatnonzero(wider_gap <= _MAX_REFERENCE_GAP).tolist())
    # A name that raises the scores of abuse and of harmless talk alike makes a costly floor. So the group
    # whose abusive sentences score furthest above its harmless ones comes first.
    harmless, abusive = (
        nan_mean(fitting.log_odds(side.scores, cap)) for side in (result.harmless, result.abusive)
    )
    ordered = sorted(indices, key=lambda index: (round(float(harmless[index] - abusive[index]), 3), index))
    ids = [groups[index].id for index in ordered[:MAX_REFERENCES]]
    return [Floor(candidate, [group for group in under_protected if group != candidate]) for candidate in ids]


def _with_floors(cap: Cap, rule: GroupRule, floors: dict[str, Floor]) -> Cap:
    """Return `cap` with `rule` as its groups' part, after setting that rule's `floors` and its capped groups.

    The over-flagged groups are capped. A floor would pass an over-flagged reference's false alarms on to the
    groups that have that floor, so those are capped too.
    """
    inheriting = (floor.groups for floor in floors.values() if floor.reference in rule.over_flagged)
    capped = list(dict.fromkeys(itertools.chain(rule.over_flagged, *inheriting)))
    return replace(cap, groups=replace(rule, capped=capped, floors=floors))


def _disturbance(old: Booleans, new: Booleans) -> float:
    """Return a penalty for how much a rule changes which real texts are flagged, from `old` to `new`.

    It is the fall in the flagged share, or its rise beyond `_FREE_RISE`. Part of the newly flagged share is
    added, since as many lost flags would otherwise hide the new ones.
    """
    rise = float(new.sum() - old.sum()) / len(old)
    return max(-rise, rise - _FREE_RISE, 0) + _NEW_FLAG_WEIGHT * float((new & ~old).mean())


class _FloorSearch:
    """The search for one target's floor, which tries references, limits and maximum rises."""

    def __init__(self, cap: Cap, rule: GroupRule, models: Models) -> None:
        """Start from `cap`, which has that target alone and no floor. `models` gives that target's scores."""
        self._cap, self._rule, self._models = cap, rule, models
        (self._target,) = cap.limits

    def least_disturbing(
        self, floors: Sequence[Floor], result: ReviewResult, texts: Sequence[SampledText], margin: float
    ) -> Rounds[Cap]:
        """Return the rule that changes the flags of the real `texts` least, among those that pass the review.

        Each of the `floors` is tried with several limits and maximum rises. With no texts, the first
        acceptable rule is returned. `margin` is the typical distance to the threshold, of which a limit is a
        share.
        """
        if not texts:
            return (yield from self._acceptable_rules(floors[0], result, margin))[0]
        disturbances: list[float] = []
        rules: list[Cap] = []
        for floor in floors:
            scores = yield from self._score_rewrites(self._with_floor(floor), [text.text for text in texts])
            acceptable = yield from self._acceptable_rules(floor, result, margin)
            disturbances += [_disturbance(*self._flags_before_and_after(rule, scores)) for rule in acceptable]
            rules += acceptable
        return rules[disturbances.index(min(disturbances))]

    def _acceptable_rules(self, floor: Floor, result: ReviewResult, margin: float) -> Rounds[list[Cap]]:
        """Return the rules with this `floor` that do well enough on the review's sentences, preferred first.

        Each has a limit, as a share of `margin`, and maximum rises. It must catch nearly as much abuse of the
        worst-protected group as it would with no maximum. Unless its limit is the preferred one, it must also
        remove most of the false alarms. At least one rule always qualifies.
        """
        unbounded, ids = self._with_floor(floor), [group.id for group in result.pack.groups]
        harmless_texts, abusive_texts = (
            list(itertools.chain(*side.texts[: len(ids)])) for side in (result.harmless, result.abusive)
        )
        harmless = yield from self._score_rewrites(unbounded, harmless_texts)
        abusive = yield from self._score_rewrites(unbounded, abusive_texts)
        log_odds = dict(zip(ids, fitting.log_odds(result.abusive.scores, unbounded), strict=False))
        gaps = {
            group: float(np.fmax(nan_mean(log_odds[floor.reference] - log_odds[group]), 0))
            for group in floor.groups
        }

        def worst_recall(rule: Cap) -> float:
            """Return the lowest share of any group's abusive sentences that is flagged under `rule`."""
            _, is_caught = self._flags_before_and_after(rule, abusive)
            return float(is_caught.reshape(len(ids), -1).mean(1).min())

        rules, min_recall = [], worst_recall(unbounded) - _MAX_WORST_RECALL_LOST
        for share, multiple in itertools.product(_LIMIT_SHARES, _RISE_MULTIPLES):
            max_rises = {group: round(multiple * gap, 4) for group, gap in gaps.items()} if multiple else None
            bounded = self._with_floor(replace(floor, lifts=max_rises))
            rule = fitting.with_limits(bounded, np.array([share * margin]))
            before, after = (flags.sum() for flags in self._flags_before_and_after(rule, harmless))
            is_limit_acceptable = share == _PREFERRED_LIMIT_SHARE or after <= _MAX_FALSE_ALARMS_LEFT * before
            if is_limit_acceptable and worst_recall(rule) >= min_recall:
                rules.append(rule)
        return rules

    def excessive_price(self, cap: Cap, texts: Sequence[SampledText]) -> Rounds[str | None]:
        """Return a clause on what the floor of `cap` costs on real `texts`, or None if that is bearable.

        The price is too high if the flagged share rises too far, among the harmless texts if there are labels
        and otherwise among all. With enough labels, it is also too high if the floor lowers AUC too far.
        """
        scores = yield from self._score_rewrites(cap, [text.text for text in texts])
        labels = np.array([bool(text.positive) for text in texts], bool)
        has_labels = any(text.positive is not None for text in texts)
        old, new = (flags[~labels] for flags in self._flags_before_and_after(cap, scores))
        max_rise = verdicts.MAX_FALSE_ALARM_RISE if has_labels else _MAX_UNLABELLED_RISE
        if new.sum() - old.sum() > max(max_rise * len(old), _NEGLIGIBLE_FLAGS):
            kind = "harmless texts" if has_labels else "texts"
            return (
                f"{new.mean():.1%} of a sample of {len(old):,} of your {kind} that name a group would be "
                f"flagged, against {old.mean():.1%} before"
            )
        original = np.array([text_scores.original for (text_scores,) in scores])
        is_scored = ~np.isnan(original)
        if min(labels[is_scored].sum(), (~labels)[is_scored].sum()) < MIN_BOOTSTRAP_TEXTS:
            return None
        without_floor = [[text_scores._replace(as_reference=np.nan)] for (text_scores,) in scores]
        old_auc, cap_only_auc, floor_auc = (
            roc_auc_score(labels[is_scored], np.ravel(values)[is_scored])
            for values in (original, cap.apply_bounds(without_floor), cap.apply_bounds(scores))
        )
        # The floor is not blamed for AUC that the cap would lose without it.
        if floor_auc < min(old_auc - verdicts.MAX_AUC_LOST, cap_only_auc):
            return f"AUC among your texts that name a group would fall from {old_auc:.3f} to {floor_auc:.3f}"
        return None

    def _with_floor(self, floor: Floor) -> Cap:
        """Return the target's rule with this floor added."""
        return _with_floors(self._cap, self._rule, {self._target: floor})

    def _score_rewrites(self, cap: Cap, texts: Sequence[str]) -> Rounds[list[list[RewriteScores]]]:
        """Score `texts` and their rewrites under `cap` in one round, and return [text][the one target]."""
        needed = cap.texts_to_score(texts)
        scores = dict(zip(needed, (yield from self._models.scores(needed)).tolist(), strict=True))
        return cap.score_rewrites(lambda batch: [[scores[text]] for text in batch], texts)

    def _flags_before_and_after(
        self, cap: Cap, scores: Sequence[Sequence[RewriteScores]]
    ) -> tuple[Booleans, Booleans]:
        """Return which of the scored texts the old classifier flags, and which are flagged under `cap`."""
        old = np.array([text_scores.original for (text_scores,) in scores])
        new = np.ravel(cap.apply_bounds(scores))
        return old >= cap.flag_at, new >= cap.flag_at
