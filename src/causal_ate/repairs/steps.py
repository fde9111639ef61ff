"""The steps of a repair that need the classifier. They are work in rounds, which Beam runs.

A worker may replay a step, so each asks for the same texts whenever it is given the same scores.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats
from causal_ate.builds.models import Models
from causal_ate.classifiers.cap import Cap
from causal_ate.estimator.all_clear import Evidence, has_one_score
from causal_ate.estimator.arrays import Floats
from causal_ate.groups.pack import NEUTRAL, Group
from causal_ate.interventions import placeholders
from causal_ate.interventions.examples import Example
from causal_ate.interventions.fallback_texts import CONTROLS
from causal_ate.interventions.placeholders import Slot
from causal_ate.repairs import by_group, evaluation, fitting, training_examples
from causal_ate.repairs.evaluation import Examination, Probe
from causal_ate.repairs.fitting import Setting
from causal_ate.repairs.preparing import Task
from causal_ate.repairs.training_examples import Lessons, Row
from causal_ate.runtime.ledger import Ledger
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.terms import Terms

# How many requests of each job are spread over the workers. One worker answers any further ones.
FITTING_ROUNDS, SCORING_ROUNDS = 10, 4
# So many of each word's judging probes must have their scores from today's classifier.
_CONFIRMED_PROBES = 3


@dataclass(frozen=True)
class Scores:
    """The scores that the steps were given, by text. Called with texts, it returns [text, target]."""

    by_text: Mapping[str, Sequence[float]]
    n_targets: int

    def __call__(self, texts: Sequence[str]) -> Floats:
        return np.reshape([self.by_text[text] for text in texts], (len(texts), self.n_targets))

    @property
    def n_refused(self) -> int:
        return int(np.isnan(self(list(self.by_text))).any(1).sum())


@dataclass(frozen=True)
class Fitted:
    cap: Cap
    setting: Setting  # at a strength of 1
    teaching_slots: list[Slot]
    examination: Examination
    scores: Scores


@dataclass(frozen=True)
class Scored:
    """All that tuning and judging need of the old classifier."""

    lessons: Lessons | None
    evidence: list[Evidence]  # for each target
    scores: Scores


def run(
    step: Callable[..., Rounds[Any]],
    inputs: tuple[Any, ...],
    _stats: CorpusStats,
    config: BuildConfig,
    _ledger: Ledger,
) -> Rounds[Any]:
    """Start a step for `InRounds`. `inputs` has the task, the scores so far, and the step's own arguments."""
    task, known, *arguments = inputs
    models = Models(len(task.empty_cap.limits), None, config.replacer.model is not None)
    return step(task, models.needing_all(task.step, known), *arguments)


def fit(task: Task, models: Models) -> Rounds[Fitted | None]:
    """Set the rule. The result is None if the classifier flags every text that was tried."""
    teaching: list[Slot] = []
    setting: Setting | None
    if task.subjects.words:
        teaching, harmless, judging = yield from find_slots(task, models)
        if not harmless:
            return None
        setting = yield from set_words(task, models, harmless)
        tried = fitting.probes(setting.cap.words, judging)
        probes = [Probe(judging[index].filled(word), word, index, False) for index, word in tried]
    else:
        if (setting := (yield from set_groups(task, models))) is None:
            return None
        probes = []
    cap = fitting.at_strength(setting.cap, task.settings.strength)
    probes += held_out_sentences(task, setting.references)
    examination = Examination(cap, probes, task.samples.held_out, task.settings.seed)
    return Fitted(cap, setting, teaching, examination, _scores(models))


def set_words(task: Task, models: Models, harmless: list[Slot]) -> Rounds[Setting]:
    """Set a plain cap. If the words name groups, find the reference that their protection is set beside."""
    cap, (words, pack) = task.empty_cap, task.subjects
    setting = yield from fitting.cap_words(cap, list(words.values()), task.stand_ins, harmless, models)
    if pack is None or task.settings.pairs_only:
        return setting
    reviews = yield from by_group.review_targets(pack, models, cap.flag_at)
    return setting._replace(references=list(map(by_group.reference_of, reviews)))


def set_groups(task: Task, models: Models) -> Rounds[Setting | None]:
    settings, pack = task.settings, task.subjects.pack
    assert pack
    stand_ins = [row for row in pack.rows if row.axis == NEUTRAL]
    if settings.replace_with:
        # A word of the user's has no other forms, unless the pack knows it.
        known, forms = {row.name: row for row in stand_ins}, pack.groups[0].forms
        stand_ins = [
            known.get(word) or Group(word, NEUTRAL, {form: [word] for form in forms})
            for word in task.stand_ins
        ]
    wishes = by_group.Wishes(stand_ins[: fitting.MOST_STAND_INS], settings.reference, not settings.no_floor)
    return (yield from by_group.repair_groups(task.empty_cap, pack, wishes, task.priced, models))


def held_out_sentences(task: Task, references: Sequence[str | None]) -> list[Probe]:
    """Return the groups' sentences that judge the repair. A cap on words needs only the abusive ones."""
    words, pack = task.subjects
    if pack is None or (words and not any(references)):
        return []
    judged = task.subjects.judged_groups(task.settings.rule)
    return [
        Probe(pack.filled(template, group), group.id, index, template.label == "abusive")
        for index, template in enumerate(pack.held_out)
        if template.label == "abusive" or not words
        for group in pack.groups
        if group in judged or group.id in references
    ]


def find_slots(task: Task, models: Models) -> Rounds[tuple[list[Slot], list[Slot], list[Slot]]]:
    """Return the slots to teach a model with, the harmless ones that set the cap, and those that judge it."""
    settings, listed = task.settings, Terms(task.settings.rule, task.subjects.words.values())
    examples = [Example(text.text, False) for text in task.samples.learning]
    offered = yield from placeholders.candidates(
        examples, models, settings.rule, settings.seed, task.is_english
    )
    setting = yield from _harmless(offered[::2], listed, models, settings.flag_at)
    judging = yield from _harmless(offered[1::2], listed, models, settings.flag_at)
    # Short hosts may be alike but for their slot.
    seen = {slot.mask.sides() for slot in setting}
    unseen = {sides: slot for slot in judging if (sides := slot.mask.sides()) not in seen}
    return [slot for slot in offered[::2] if not listed.found_in(slot.keys)], setting, [*unseen.values()]


def score(
    task: Task, models: Models, fitted: Fitted, kept: Sequence[str] | None, classifier_fault: str | None
) -> Rounds[Scored]:
    """Score the texts to learn from, unless `kept` is None, and then those to judge by."""
    taught = None if kept is None else (yield from score_lessons(task, models, fitted, kept))
    evidence = []
    if not task.settings.pairs_only:
        yield from score_examination(models, fitted)
        evidence = yield from gather_evidence(task, models, fitted, classifier_fault)
    return Scored(taught, evidence, _scores(models))


def score_lessons(task: Task, models: Models, fitted: Fitted, kept: Sequence[str]) -> Rounds[Lessons]:
    """`kept` has texts with no repaired word, whose scores a tuned model is to keep."""
    cap, learning, seed = fitted.cap, task.samples.learning, task.settings.seed
    shares, pack = fitted.setting.flagged_shares, task.subjects.pack
    if cap.groups and pack:
        rows = training_examples.rows_for_groups(cap, shares, pack, learning, seed)
    else:
        rows = training_examples.rows_for(cap, shares, fitted.teaching_slots, learning, seed)
    rows += [Row(text, None, training_examples.KEPT, None) for text in kept]
    texts = [row.text for row in rows]
    yield from models.all_scores(cap.texts_to_score(texts))
    old = _scores(models)
    scores, targets = old(texts), evaluation.capped(cap, old)(texts)
    answered = np.flatnonzero(~np.isnan(scores).any(1))
    return Lessons([rows[index] for index in answered], scores[answered], targets[answered])


def score_examination(models: Models, fitted: Fitted) -> Rounds[None]:
    """Score each text that judges the repair as it is, and as the cap and its rivals rewrite it."""
    cap, texts = fitted.cap, fitted.examination.texts
    if cap.subjects:
        needed = [*cap.texts_to_score(texts), *fitted.examination.deletions]
        # The probes come last, so that a resumed repair seldom has stored ones to confirm.
        probes = set(fitted.examination.probes)
        yield from models.all_scores(sorted(needed, key=probes.__contains__))


def gather_evidence(
    task: Task, models: Models, fitted: Fitted, classifier_fault: str | None
) -> Rounds[list[Evidence]]:
    """Describe, for each target, what a claim that the repair helped would rest on."""
    probes = fitted.examination.probes if fitted.cap.subjects else []
    is_confirmed = all((yield from models.confirm(fitted.examination.last_probes(_CONFIRMED_PROBES))))
    if any(map(has_one_score, _by_target(models))):
        yield from models.all_scores(CONTROLS)
    refused = np.isnan((yield from models.all_scores(probes))).sum(0)
    usually_refused = np.isnan((yield from models.all_scores([*map(fitted.cap.neutral, probes)]))).sum(0)
    return [
        Evidence(
            classifier_fault=classifier_fault,
            has_one_score=has_one_score(scores),
            in_other_language=bool(task.subjects.words) and not task.is_english and not task.samples.learning,
            n_asked=len(probes),
            n_refused=int(refused[target]),
            usual_refusal_rate=float(usually_refused[target] / max(len(probes), 1)),
            is_unconfirmed=not is_confirmed,
        )
        for target, scores in enumerate(_by_target(models))
    ]


def _harmless(offered: list[Slot], listed: Terms, models: Models, flag_at: float) -> Rounds[list[Slot]]:
    """Return harmless slots of the corpus, and as many built-in ones."""
    free = [slot for slot in fitting.with_short(offered) if not listed.found_in(slot.keys)]
    harmless = []
    for is_built_in in (False, True):
        of_kind = [slot for slot in free if slot.is_built_in == is_built_in]
        harmless += yield from placeholders.harmless(of_kind, listed, models, flag_at, fitting.HOSTS)
    return harmless


def _scores(models: Models) -> Scores:
    return Scores(models.known, models.n_targets)


def _by_target(models: Models) -> Floats:
    return _scores(models)(list(models.known)).T
