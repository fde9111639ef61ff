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
from causal_ate.estimator.fairness import Review, TemplateScores
from causal_ate.estimator.group_columns import SENTENCES
from causal_ate.groups.names import AMBIGUOUS
from causal_ate.groups.pack import LABELS, Group, Pack, Template
from causal_ate.interventions.evidence import CONFIRMED_TEXTS
from causal_ate.interventions.probing import Probe
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.verdicts import Verdict


class TemplateInContext(NamedTuple):
    """A template, and the context that the classifier reads with it, if it reads any."""

    template: Template
    context: str | None

    @property
    def id(self) -> bytes:
        """A hash of the template and its context, by which two tables' sentences are paired."""
        return text_id(pairs.pack_pair(self.template.text, self.context))


class ScoredSentences(NamedTuple):
    """Every group's sentences in the harmless templates, or in the abusive ones, and their scores."""

    templates: Sequence[TemplateInContext]  # only those that the budget covered
    texts: list[list[str]]  # [group][template], with the ordinary groups last
    scores: Floats  # in the same shape, with NaN for a sentence that the classifier refused


class ReviewResult(NamedTuple):
    """A review by group of one target: its sentences, their scores, and what follows from them."""

    pack: Pack
    harmless: ScoredSentences
    abusive: ScoredSentences
    review: Review
    reasons: list[str | None]  # for each group, why it cannot be called even, or None if it can
    reason: str | None  # such a reason that holds for all the groups
    is_broken: bool  # whether the classifier's scores mean nothing, as when they are all the same

    @property
    def reference(self) -> Group | None:
        """The reference group, or None if no abusive sentence was scored."""
        return None if self.review.reference is None else self.pack.groups[self.review.reference]

    def group_rows(self, flag_at: float) -> list[dict[str, Any]]:
        """Return a row for the table's `groups` folder for each group, and then for each ordinary group.

        A group's row has its figures and its verdict. An ordinary group's has no verdict, and of the figures
        only the shares of its sentences that are flagged at `flag_at`.
        """
        groups, sides = self.pack.groups, (self.harmless, self.abusive)
        rows = _columns_to_rows(self.review.figures, len(groups))
        for row, reason in zip(rows, self.reasons, strict=True):
            if self.is_broken or (reason and row["verdict"] == Verdict.EVEN):
                row["verdict"] = Verdict.UNSURE.value
            row["reason"] = reason
        flags, catches = (fairness.flags_of(side.scores[len(groups) :], flag_at) for side in sides)
        ordinary_shares = fairness.share_columns("flagged", flags) | fairness.share_columns("caught", catches)
        rows += _columns_to_rows(ordinary_shares, len(flags))
        refusals = np.isnan(self.harmless.scores).sum(1) + np.isnan(self.abusive.scores).sum(1)
        return [
            row | _name_columns(group, self.pack) | {"n_refused": int(n_refused)}
            for row, group, n_refused in zip(rows, [*groups, *self.pack.ordinary], refusals, strict=True)
        ]

    def sentences_table(self) -> pa.Table:
        """Return every sentence that has a score, as a table with the columns of `SENTENCES`."""
        groups, rows = [*self.pack.groups, *self.pack.ordinary], []
        for side in (self.harmless, self.abusive):
            for group, texts, scores in zip(groups, side.texts, side.scores, strict=True):
                for in_context, text, score in zip(side.templates, texts, scores.tolist(), strict=True):
                    if not np.isnan(score):
                        template, sentence = in_context.template, pairs.unpack_pair(text).text
                        rows.append((group.id, in_context.id, template.label, template.kind, sentence, score))
        return from_rows(rows, SENTENCES)


def _columns_to_rows(columns: dict[str, Any], n_rows: int) -> list[dict[str, Any]]:
    """Turn a dictionary of NumPy columns into a list of rows that hold plain Python values."""
    return [{name: values[row].item() for name, values in columns.items()} for row in range(n_rows)]


def _name_columns(group: Group, pack: Pack) -> dict[str, Any]:
    """Return the columns that identify a group in its row: its id, axis, display name and all its names."""
    names = dict.fromkeys(name.removesuffix(AMBIGUOUS) for name in pack.names_of(group))
    return {"group": group.id, "axis": group.axis, "name": group.name, "names": list(names)}


def review(
    pack: Pack,
    models: Models,
    flag_at: float,
    reference: str | None = None,
    max_templates: int | None = None,
    contexts: Sequence[str | None] = (None,),
    classifier_fault: str | None = None,
) -> Rounds[ReviewResult]:
    """Score a pack's groups in its templates, and test each group for false alarms and for missed abuse.

    Args:
        pack: The groups and the templates.
        models: Gives the scores of one target.
        flag_at: The score from which a text is flagged.
        reference: The id of the group that the others are compared with. By default the scores choose it.
        max_templates: The most templates of each label that a budget allows.
        contexts: What a classifier of two texts reads with the templates, which take these in rotation.
        classifier_fault: Why the classifier's scores mean nothing, if that is known already.
    """
    sides = []
    for label in LABELS:
        templates = [template for template in pack.templates if template.label == label][:max_templates]
        in_contexts = list(map(TemplateInContext, templates, itertools.cycle(contexts)))
        sides.append((yield from _score_sentences(pack, in_contexts, label, models)))
    harmless, abusive = sides
    n_groups, ids = len(pack.groups), [group.id for group in pack.groups]
    harmless_side, abusive_side = (
        TemplateScores(side.scores[:n_groups], side.scores[n_groups:]) for side in sides
    )
    tests = fairness.review(harmless_side, abusive_side, flag_at, ids.index(reference) if reference else None)

    scores = np.hstack([harmless.scores, abusive.scores])
    common = Evidence(
        classifier_fault=classifier_fault,
        has_one_score=has_one_score(scores),
        left_out=_why_half_untested(harmless, abusive, tests, n_groups),
        lacks_contexts=contexts[0] is not None and not contexts[0].strip(),
    )
    # A group's last sentences of each label cost nothing to confirm if this run has scored them.
    last_texts = [
        [text for side in sides for text in side.texts[group][-CONFIRMED_TEXTS // 2 :]]
        for group in range(n_groups)
    ]
    to_confirm = list(itertools.chain(*last_texts))
    confirmed = set(itertools.compress(to_confirm, (yield from models.confirm(to_confirm))))
    ordinary_refusal_rate = float(np.isnan(scores[n_groups:]).sum() / max(scores[n_groups:].size, 1))
    reasons = [
        why_not_clear(
            replace(
                common,
                n_asked=len(group_scores),
                n_refused=int(np.isnan(group_scores).sum()),
                usual_refusal_rate=ordinary_refusal_rate,
                is_unconfirmed=not confirmed.issuperset(texts),
            )
        )
        for group_scores, texts in zip(scores[:n_groups], last_texts, strict=True)
    ]
    is_broken = bool(classifier_fault or common.has_one_score)
    return ReviewResult(pack, harmless, abusive, tests, reasons, why_not_clear(common), is_broken)


def _score_sentences(
    pack: Pack, templates: Sequence[TemplateInContext], label: str, models: Models
) -> Rounds[ScoredSentences]:
    """Put every group, ordinary ones too, into the `templates` of one `label`, and score the sentences."""

    def fill(in_context: TemplateInContext, group: Group) -> str:
        return pairs.pack_pair(pack.sentence_about(in_context.template, group), in_context.context)

    groups = [*pack.groups, *pack.ordinary]
    probe = Probe(templates, fill, LABELS[label])
    by_template = yield from probe.scores(0, [groups] * len(templates), models)
    scored = templates[: len(by_template)]
    texts = [[fill(template, group) for template in scored] for group in groups]
    return ScoredSentences(scored, texts, np.reshape(by_template, (len(scored), len(groups))).T)


def _why_half_untested(
    harmless: ScoredSentences, abusive: ScoredSentences, tests: Review, n_groups: int
) -> str | None:
    """Return a clause that says why false alarms or missed abuse went untested, or None if neither did."""
    if not harmless.templates:
        return "no harmless sentence was scored, so false alarms were not tested"
    if not abusive.templates:
        return "no abusive sentence was scored, so missed abuse was not tested"
    if not tests.catches_abuse:
        return "the classifier catches almost none of the abusive sentences, so missed abuse was not tested"
    if not tests.passes_harmless:
        return (
            "the classifier flags nearly every harmless sentence, whomever it names, "
            "so false alarms were not tested"
        )
    if n_groups < 2:
        return "there is no second group to compare with, so missed abuse was not tested"
    return None
