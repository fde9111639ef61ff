"""The two steps of a repair that call the classifier: `fit` and `score`. Beam runs them in rounds.

A worker may replay a step, so each asks for the same texts whenever it is given the same scores.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats
from causal_ate.builds.models import Models
from causal_ate.classifiers.cap import Cap
from causal_ate.estimator.all_clear import Evidence, has_one_score
from causal_ate.estimator.arrays import Floats
from causal_ate.groups.pack import NEUTRAL, Group
from causal_ate.interventions import probe_templates
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import CONTROLS
from causal_ate.interventions.probe_templates import ProbeTemplate
from causal_ate.repairs import evaluation, fitting, group_repair, training_examples
from causal_ate.repairs.evaluation import EvaluationSet, TestSentence
from causal_ate.repairs.fitting import FittedRule
from causal_ate.repairs.preparing import Task
from causal_ate.repairs.training_examples import TrainingExample, TrainingExamples
from causal_ate.runtime.ledger import Ledger
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.terms import Terms

# How many requests of each step are spread over the workers. One worker answers any further ones.
FITTING_ROUNDS = 10
SCORING_ROUNDS = 4
# This many test sentences of each word or group must be known to have their scores from today's classifier.
_CONFIRMED_SENTENCES = 3


@dataclass(frozen=True)
class KnownScores:
    """The old classifier's scores that the steps have been given so far, by text."""

    by_text: Mapping[str, Sequence[float]]
    n_targets: int

    def __call__(self, texts: Sequence[str]) -> Floats:
        """Look up the scores of `texts`, which must all have been scored, and return [text, target]."""
        return np.reshape([self.by_text[text] for text in texts], (len(texts), self.n_targets))

    @property
    def n_refused(self) -> int:
        """The number of texts that the classifier refused to score."""
        return int(np.isnan(self(list(self.by_text))).any(1).sum())


@dataclass(frozen=True)
class FitResult:
    """The result of the step `fit`: the rule, and the texts that will teach and judge it."""

    cap: Cap  # at the user's strength
    rule: FittedRule  # at a strength of 1
    training_templates: list[ProbeTemplate]  # for the training examples of a cap on words
    evaluation_set: EvaluationSet
    scores: KnownScores


@dataclass(frozen=True)
class ScoreResult:
    """The result of the step `score`: all that fine-tuning and judging need from the old classifier."""

    examples: TrainingExamples | None  # None if nothing is trained
    evidence: list[Evidence]  # for each target
    scores: KnownScores


class _WordTemplates(NamedTuple):
    """The templates of a repair of listed words, by their use."""

    training: list[ProbeTemplate]  # from the same half as `fitting`, and not checked to be harmless
    fitting: list[ProbeTemplate]
    judging: list[ProbeTemplate]


def start_step(
    step: Callable[..., Rounds[Any]],
    inputs: tuple[Any, ...],
    _stats: CorpusStats,
    config: BuildConfig,
    _ledger: Ledger,
) -> Rounds[Any]:
    """Start `step`, which is `fit` or `score`, and return its rounds for the transform `InRounds` to answer.

    `inputs` has the task, the scores that an earlier step was given, and then the step's further arguments.
    """
    task, known_scores, *arguments = inputs
    models = Models(len(task.empty_cap.limits), None, config.replacer.model is not None)
    return step(task, models.needing_all(task.checkpoint_interval, known_scores), *arguments)


def fit(task: Task, models: Models) -> Rounds[FitResult | None]:
    """Fit the rule to the task's words or groups, and choose the texts that will judge it.

    The result is None if the classifier flags all, or nearly all, of the harmless texts that were tried.
    """
    training_templates: list[ProbeTemplate] = []
    sentences: list[TestSentence] = []
    rule: FittedRule | None
    if task.subjects.words:
        templates = yield from _choose_templates(task, models)
        if not templates.fitting:
            return None
        training_templates = templates.training
        rule = yield from _fit_words(task, models, templates.fitting)
        for index, word in fitting.assign_words(rule.cap.words, templates.judging):
            sentences.append(TestSentence(templates.judging[index].filled(word), word, index, False))
    else:
        rule = yield from _fit_groups(task, models)
        if rule is None:
            return None
    cap = fitting.at_strength(rule.cap, task.settings.strength)
    sentences += _held_out_sentences(task, rule.references)
    evaluation_set = EvaluationSet(cap, sentences, task.samples.held_out, task.settings.seed)
    return FitResult(cap, rule, training_templates, evaluation_set, _known_scores(models))


def _fit_words(task: Task, models: Models, templates: list[ProbeTemplate]) -> Rounds[FittedRule]:
    """Fit a cap to the task's listed words, by putting them into the harmless `templates`.

    If the words name groups, also find each target's reference group, with which the evaluation compares how
    well those groups stay protected.
    """
    cap, (words, pack) = task.empty_cap, task.subjects
    rule = yield from fitting.fit_words(cap, list(words.values()), task.stand_ins, templates, models)
    if pack is None or task.settings.pairs_only:
        return rule
    reviews = yield from group_repair.review_targets(pack, models, cap.flag_at)
    return rule._replace(references=list(map(group_repair.reference_id, reviews)))


def _fit_groups(task: Task, models: Models) -> Rounds[FittedRule | None]:
    """Fit a floor and a cap to the groups of the task's pack, with the user's stand-ins or the pack's own.

    The result is None if the classifier flags nearly every harmless sentence.
    """
    settings, pack = task.settings, task.subjects.pack
    assert pack
    stand_ins = [row for row in pack.all_groups if row.axis == NEUTRAL]
    if settings.replace_with:
        # A word of the user's is the same in every grammatical form, unless the pack knows it.
        in_pack, forms = {row.name: row for row in stand_ins}, pack.groups[0].forms
        stand_ins = [
            in_pack.get(word) or Group(word, NEUTRAL, {form: [word] for form in forms})
            for word in task.stand_ins
        ]
    options = group_repair.GroupOptions(
        stand_ins[: fitting.MAX_STAND_INS], settings.reference, allows_floor=not settings.no_floor
    )
    return (yield from group_repair.fit_groups(task.empty_cap, pack, options, task.floor_texts, models))


def _held_out_sentences(task: Task, references: Sequence[str | None]) -> list[TestSentence]:
    """Return the test sentences from the pack's held-out templates, about the judged and reference groups.

    A cap on words has harmless sentences of its own, so it gets only the abusive ones. It gets none if no
    target has a reference.
    """
    words, pack = task.subjects
    if pack is None or (words and not any(references)):
        return []
    judged = task.subjects.judged_groups(task.settings.rule)
    return [
        TestSentence(pack.sentence_about(template, group), group.id, index, template.label == "abusive")
        for index, template in enumerate(pack.held_out)
        if template.label == "abusive" or not words
        for group in pack.groups
        if group in judged or group.id in references
    ]


def _choose_templates(task: Task, models: Models) -> Rounds[_WordTemplates]:
    """Make templates for the listed words from the training sample and built-in sentences, and split them.

    One half fits the cap and trains any model, and the other half judges the repair.
    """
    settings = task.settings
    listed = Terms(settings.rule, task.subjects.words.values())
    # No label is passed on, so that labels play no part in the cap.
    examples = [Example(text.text, False) for text in task.samples.training]
    candidates = yield from probe_templates.candidate_templates(
        examples, models, settings.rule, settings.seed, task.is_english
    )
    first_half, second_half = candidates[::2], candidates[1::2]
    for_fitting = yield from _harmless_templates(first_half, listed, models, settings.flag_at)
    for_judging = yield from _harmless_templates(second_half, listed, models, settings.flag_at)
    # Short templates may differ only in the word at the placeholder. Once filled they are the same, so such a
    # template judges the cap only once, and never if it has fitted it.
    seen = {template.mask.sides() for template in for_fitting}
    unseen = {sides: template for template in for_judging if (sides := template.mask.sides()) not in seen}
    for_training = [template for template in first_half if not listed.indices_in(template.keys)]
    return _WordTemplates(for_training, for_fitting, list(unseen.values()))


def _harmless_templates(
    candidates: list[ProbeTemplate], listed: Terms, models: Models, flag_at: float
) -> Rounds[list[ProbeTemplate]]:
    """Return the first `candidates` that are not flagged and have no `listed` word, with some cut short.

    Up to `TEMPLATES_PER_SOURCE` come from the corpus, and then as many from the built-in sentences.
    """
    usable = [
        template for template in fitting.shorten_some(candidates) if not listed.indices_in(template.keys)
    ]
    harmless = []
    for is_built_in in (False, True):
        source = [template for template in usable if template.is_built_in == is_built_in]
        harmless += yield from probe_templates.harmless_templates(
            source, listed, models, flag_at, fitting.TEMPLATES_PER_SOURCE
        )
    return harmless


def score(
    task: Task,
    models: Models,
    fitted: FitResult,
    texts_to_keep: Sequence[str] | None,
    classifier_fault: str | None,
) -> Rounds[ScoreResult]:
    """Score the training examples, and then the texts that judge the repair unless only pairs are wanted.

    Args:
        task: The repair's settings and samples.
        models: Gives the old classifier's scores.
        fitted: The result of `fit`.
        texts_to_keep: Further training texts, with no repaired word, whose scores a fine-tuned model is to
            keep. None means that nothing is trained, so no training examples are made.
        classifier_fault: Why the classifier's scores mean nothing, if that is known already.
    """
    examples = None
    if texts_to_keep is not None:
        examples = yield from _make_training_examples(task, models, fitted, texts_to_keep)
    evidence = []
    if not task.settings.pairs_only:
        yield from score_evaluation_set(models, fitted)
        evidence = yield from _gather_evidence(task, models, fitted, classifier_fault)
    return ScoreResult(examples, evidence, _known_scores(models))


def _make_training_examples(
    task: Task, models: Models, fitted: FitResult, texts_to_keep: Sequence[str]
) -> Rounds[TrainingExamples]:
    """Make the training examples, and return them with their old scores and their scores under the rule.

    `texts_to_keep` are added as examples whose scores must not change. A refused text is left out.
    """
    cap, sample, seed = fitted.cap, task.samples.training, task.settings.seed
    shares, pack = fitted.rule.flagged_shares, task.subjects.pack
    if cap.groups and pack:
        examples = training_examples.examples_for_groups(cap, shares, pack, sample, seed)
    else:
        examples = training_examples.examples_for_words(cap, shares, fitted.training_templates, sample, seed)
    examples += [TrainingExample(text, None, training_examples.KEPT, None) for text in texts_to_keep]
    texts = [example.text for example in examples]
    yield from models.all_scores(cap.texts_to_score(texts))
    look_up = _known_scores(models)
    old, repaired = look_up(texts), evaluation.with_rule(cap, look_up)(texts)
    scored = np.flatnonzero(~np.isnan(old).any(1))
    return TrainingExamples([examples[index] for index in scored], old[scored], repaired[scored])


def score_evaluation_set(models: Models, fitted: FitResult) -> Rounds[None]:
    """Score each text that judges the repair as it is, and as the rule and the baselines rewrite it.

    The scores stay in `models`. Nothing is scored for a rule that covers no word or group.
    """
    cap, evaluation_set = fitted.cap, fitted.evaluation_set
    if cap.subjects:
        needed = [*cap.texts_to_score(evaluation_set.texts), *evaluation_set.texts_without_words]
        # The test sentences come last, so that a resumed repair seldom has stored ones to confirm.
        sentences = set(evaluation_set.sentences)
        yield from models.all_scores(sorted(needed, key=lambda text: text in sentences))


def _gather_evidence(
    task: Task, models: Models, fitted: FitResult, classifier_fault: str | None
) -> Rounds[list[Evidence]]:
    """Return, for each target, the evidence that decides whether the repair may be said to have helped.

    It says whether the classifier's scores vary at all, whether it refuses the test sentences more often than
    their neutral rewrites, and whether any stored scores are still its own.
    """
    sentences = fitted.evaluation_set.sentences if fitted.cap.subjects else []
    to_confirm = fitted.evaluation_set.last_sentences(_CONFIRMED_SENTENCES)
    is_confirmed = all((yield from models.confirm(to_confirm)))
    if any(map(has_one_score, _scores_by_target(models))):
        yield from models.all_scores(CONTROLS)
    n_refused = np.isnan((yield from models.all_scores(sentences))).sum(0)
    neutral_sentences = list(map(fitted.cap.with_stand_ins, sentences))
    n_neutral_refused = np.isnan((yield from models.all_scores(neutral_sentences))).sum(0)
    return [
        Evidence(
            classifier_fault=classifier_fault,
            has_one_score=has_one_score(scores),
            in_other_language=bool(task.subjects.words) and not task.is_english and not task.samples.training,
            n_asked=len(sentences),
            n_refused=int(n_refused[target]),
            usual_refusal_rate=float(n_neutral_refused[target] / max(len(sentences), 1)),
            is_unconfirmed=not is_confirmed,
        )
        for target, scores in enumerate(_scores_by_target(models))
    ]


def _known_scores(models: Models) -> KnownScores:
    """Return a look-up of the scores that `models` has been given so far."""
    return KnownScores(models.known, models.n_targets)


def _scores_by_target(models: Models) -> Floats:
    """Return every score that `models` has been given so far, as [target, text]."""
    return _known_scores(models)(list(models.known)).T
