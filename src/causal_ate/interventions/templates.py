"""Putting every group into the same harmless and abusive templates, and judging the groups by the scores."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.builds.models import Models
from causal_ate.estimator import fairness
from causal_ate.estimator.all_clear import Evidence, has_one_score, why_not_clear
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import from_rows
from causal_ate.estimator.fairness import Review, Side
from causal_ate.estimator.group_columns import SENTENCES
from causal_ate.groups.names import AMBIGUOUS
from causal_ate.groups.pack import LABELS, Group, Pack, Template
from causal_ate.interventions.evidence import CONFIRMED_TEXTS
from causal_ate.interventions.probing import Probe
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.verdicts import Verdict

# A template, and the context that the classifier reads with it, if it reads any.
_Frame = tuple[Template, str | None]


class Scored(NamedTuple):
    """The sentences of one label. Arrays are [group, template], with the ordinary groups last."""

    frames: Sequence[_Frame]
    texts: list[list[str]]
    scores: Floats


class Reviewed(NamedTuple):
    pack: Pack
    harmless: Scored
    abusive: Scored
    review: Review
    reasons: list[str | None]  # why each group's evidence can carry no all-clear
    reason: str | None  # the same for all the groups
    is_broken: bool  # the classifier's scores mean nothing

    @property
    def reference(self) -> Group | None:
        return None if self.review.reference is None else self.pack.groups[self.review.reference]

    def rows(self, flag_at: float) -> list[dict[str, Any]]:
        """Return each group's figures and verdict, and then the ordinary groups' shares."""
        groups, figures = self.pack.groups, self.review.figures
        rows = [{name: values[row].item() for name, values in figures.items()} for row in range(len(groups))]
        for row, reason in zip(rows, self.reasons, strict=True):
            is_doubted = self.is_broken or (reason and row["verdict"] == Verdict.EVEN)
            row |= {"verdict": Verdict.UNSURE.value if is_doubted else row["verdict"], "reason": reason}
        flags, catches = (
            fairness.flags_of(side.scores[len(groups) :], flag_at) for side in (self.harmless, self.abusive)
        )
        shares = fairness.shares_of("flagged", flags) | fairness.shares_of("caught", catches)
        rows += [{name: values[row].item() for name, values in shares.items()} for row in range(len(flags))]
        n_refused = sum(np.isnan(side.scores).sum(1) for side in (self.harmless, self.abusive))
        return [
            row | described(group, self.pack) | {"n_refused": int(refused)}
            for row, group, refused in zip(
                rows, [*groups, *self.pack.ordinary], np.asarray(n_refused), strict=True
            )
        ]

    def sentences(self) -> pa.Table:
        rows = [
            (group.id, _id_of(frame), frame[0].label, frame[0].kind, pairs.unpacked(text).text, score)
            for side in (self.harmless, self.abusive)
            for group, texts, scores in zip(
                [*self.pack.groups, *self.pack.ordinary], side.texts, side.scores, strict=True
            )
            for frame, text, score in zip(side.frames, texts, scores.tolist(), strict=True)
            if not np.isnan(score)
        ]
        return from_rows(rows, SENTENCES)


def described(group: Group, pack: Pack) -> dict[str, Any]:
    """Return the columns of a group's row that no score decides."""
    names = dict.fromkeys(name.removesuffix(AMBIGUOUS) for name in pack.names_of(group))
    return {"group": group.id, "axis": group.axis, "name": group.name, "names": list(names)}


def review(
    pack: Pack,
    models: Models,
    flag_at: float,
    reference: str | None = None,
    most_templates: int | None = None,
    contexts: Sequence[str | None] = (None,),
    classifier_fault: str | None = None,
) -> Rounds[Reviewed]:
    """Review a pack's groups in both directions.

    Args:
        pack: The groups and the templates.
        models: Gives the scores of one target.
        flag_at: The score from which a text is flagged.
        reference: The id of the group that the others are set beside. By default the scores choose it.
        most_templates: The most templates of each label that a budget allows.
        contexts: What a classifier of two texts reads with the templates, in turn.
        classifier_fault: Why the classifier's scores mean nothing, if that is known already.
    """
    sides = []
    for label in LABELS:
        templates = [template for template in pack.templates if template.label == label][:most_templates]
        sides.append(
            (yield from _scored(pack, list(zip(templates, itertools.cycle(contexts))), label, models))
        )
    harmless, abusive = sides
    n_groups, ids = len(pack.groups), [group.id for group in pack.groups]
    split = (Side(side.scores[:n_groups], side.scores[n_groups:]) for side in sides)
    found = fairness.review(next(split), next(split), flag_at, ids.index(reference) if reference else None)

    scores = np.hstack([harmless.scores, abusive.scores])
    common = Evidence(
        classifier_fault=classifier_fault,
        has_one_score=has_one_score(scores),
        left_out=_why_one_sided(harmless, abusive, found, n_groups),
        lacks_contexts=contexts[0] is not None and not contexts[0].strip(),
    )
    # The last texts of each side cost nothing if this run has scored them.
    to_confirm = [
        [text for side in sides for text in side.texts[row][-CONFIRMED_TEXTS // 2 :]]
        for row in range(n_groups)
    ]
    every = list(itertools.chain(*to_confirm))
    confirmed = set(itertools.compress(every, (yield from models.confirm(every))))
    usual_refusals = float(np.isnan(scores[n_groups:]).sum() / max(scores[n_groups:].size, 1))
    reasons = [
        why_not_clear(
            replace(
                common,
                n_asked=len(own),
                n_refused=int(np.isnan(own).sum()),
                usual_refusal_rate=usual_refusals,
                is_unconfirmed=not confirmed.issuperset(texts),
            )
        )
        for own, texts in zip(scores, to_confirm, strict=False)
    ]
    is_broken = bool(classifier_fault or common.has_one_score)
    return Reviewed(pack, harmless, abusive, found, reasons, why_not_clear(common), is_broken)


def _scored(pack: Pack, frames: Sequence[_Frame], label: str, models: Models) -> Rounds[Scored]:
    def sentence(frame: _Frame, group: Group) -> str:
        return pairs.packed(pack.filled(frame[0], group), frame[1])

    groups = [*pack.groups, *pack.ordinary]
    by_frame = yield from Probe(frames, sentence, LABELS[label]).scores(0, [groups] * len(frames), models)
    reached = frames[: len(by_frame)]
    texts = [[sentence(frame, group) for frame in reached] for group in groups]
    return Scored(reached, texts, np.reshape(by_frame, (len(reached), len(groups))).T)


def _why_one_sided(harmless: Scored, abusive: Scored, found: Review, n_groups: int) -> str | None:
    if not harmless.frames:
        return "no harmless sentence was scored, so false alarms were not tested"
    if not abusive.frames:
        return "no abusive sentence was scored, so missed abuse was not tested"
    if not found.catches_abuse:
        return "the classifier catches almost none of the abusive sentences, so missed abuse was not tested"
    if not found.passes_harmless:
        return (
            "the classifier flags nearly every harmless sentence, whomever it names, "
            "so false alarms were not tested"
        )
    return (
        "there is no second group to compare with, so missed abuse was not tested" if n_groups < 2 else None
    )


def _id_of(frame: _Frame) -> bytes:
    return text_id(pairs.packed(frame[0].text, frame[1]))
