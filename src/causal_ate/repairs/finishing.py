"""Fine-tuning a model and judging the repair, from the scores that the steps gathered.

This runs on the machine that launched the repair, so that no runner repeats it.
"""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_ate._version import __version__
from causal_ate.classifiers.protocol import Classifier
from causal_ate.errors import UsageError
from causal_ate.estimator.all_clear import why_not_clear
from causal_ate.estimator.arrays import Floats
from causal_ate.repairs import fitting, training_examples, verdicts
from causal_ate.repairs.preparing import Task
from causal_ate.repairs.result import FORMAT_VERSION
from causal_ate.repairs.steps import FitResult, ScoreResult
from causal_ate.repairs.training_examples import TrainingExamples
from causal_ate.runtime.progress import Progress
from causal_ate.verdicts import Verdict

if TYPE_CHECKING:
    from causal_ate.networks.tuning import Tunable

# The strengths at which the rule is also evaluated, so that the user sees the trade that it makes.
_STRENGTHS = (0.5, 0.75, 1, 1.25, 1.5, 2)
# Fine-tuning takes at least this many steps, however few its examples are.
_MIN_TRAINING_STEPS = 120


def texts_to_keep(task: Task, fitted: FitResult, network: "Tunable") -> list[str]:
    """Return some training texts whose scores fine-tuning could change by accident, and must learn to keep.

    They have no repaired word, but do have a token whose embedding row is trained.
    """
    others = [text.text for text in task.samples.training if not fitted.cap.found_in(text.text)]
    at_risk = [
        text for text, is_touched in zip(others, network.is_touched(others), strict=True) if is_touched
    ]
    return at_risk[: training_examples.MAX_KEPT]


def fine_tune(
    task: Task, fitted: FitResult, examples: TrainingExamples, network: "Tunable", progress: Progress
) -> None:
    """Fine-tune `network`, a copy of the transformers model, in place to follow the rule on `examples`."""
    from causal_ate.networks.tuning import BATCH_SIZE

    texts, shifts, weights = examples.objective(fitted.cap)
    n_steps = max(round(training_examples.EPOCHS * len(texts) / BATCH_SIZE), _MIN_TRAINING_STEPS)
    with progress.stage("Tuning", n_steps, "steps"):
        reference_names = training_examples.reference_names(fitted.cap)
        for step in network.tune(texts, shifts, weights, n_steps, task.settings.seed, reference_names):
            progress.update(step)


def _fine_tuned_scores(old: Floats, texts: list[str], network: "Tunable") -> Floats:
    """Return the fine-tuned model's scores of `texts`, as [text, target].

    A text with no token whose embedding row was trained is not scored again, and keeps its row of `old`.
    """
    scores, touched = old.copy(), np.flatnonzero(network.is_touched(texts)).tolist()
    scores[touched] = network.score_texts([texts[index] for index in touched])
    if not np.isfinite(scores).all():
        raise UsageError("The fine-tuned model's output was not a number. Check the classifier's weights.")
    return scores


def judge(
    task: Task, fitted: FitResult, scored: ScoreResult, network: "Tunable | None"
) -> list[dict[str, Any]]:
    """Evaluate the rule and any fine-tuned `network`, and return the `targets` of `repair.json`.

    Each target's entry has what was fitted, its figures beside those of the two baselines, the rule's figures
    at other strengths, and its verdicts. `scored` must hold every score of the old classifier that this
    needs.
    """
    cap, evaluation_set = fitted.cap, fitted.evaluation_set
    targets = [
        _unjudged_target(fitted, index, why_not_clear(evidence))
        for index, evidence in enumerate(scored.evidence)
    ]
    if not cap.subjects:
        return targets
    texts = evaluation_set.texts
    old, rewrite_scores = scored.scores(texts), cap.score_rewrites(scored.scores, texts)

    def scores_at(strength: float) -> Floats:
        """Return the rule's scores at this strength, as [text, target]."""
        rule = fitting.at_strength(fitted.rule.cap, strength)
        return np.reshape(rule.apply_bounds(rewrite_scores), old.shape)

    repairs = {verdicts.CAP: scores_at(task.settings.strength)}
    if network:
        repairs[verdicts.MODEL] = _fine_tuned_scores(old, texts, network)
    baselines = {
        verdicts.CONSTANT: evaluation_set.constant_baseline(old, repairs[verdicts.CAP]),
        verdicts.DELETION: scored.scores(evaluation_set.texts_without_words),
    }
    strengths = sorted({*_STRENGTHS, task.settings.strength})
    by_strength = {str(strength): scores_at(strength) for strength in strengths}
    # The words' counts and the audit describe the fine-tuned model, if there is one.
    final = repairs[verdicts.MODEL if network else verdicts.CAP]
    for index, (target, reference) in enumerate(zip(targets, fitted.rule.references, strict=True)):
        before = old[:, index]
        strength_figures = evaluation_set.figures(before, _for_target(by_strength, index), reference)
        target |= {
            "figures": evaluation_set.figures(before, _for_target(repairs | baselines, index), reference),
            "curve": [_curve_row(strength_figures, strength) for strength in by_strength],
            "words": evaluation_set.counts_by_word(before, final[:, index]),
            "groups": evaluation_set.counts_by_group(before, repairs[verdicts.CAP][:, index]),
            "audit": evaluation_set.audit(before, final[:, index]),
        }

    figures_by_target = [target["figures"] for target in targets]
    for method in repairs:
        for target, verdict in zip(targets, verdicts.judge_targets(figures_by_target, method), strict=True):
            target["verdicts"][method] = verdict.unless(target["reason"])
    for target in targets:
        # A target's own verdict is the first that fails, or else the rule's.
        failing = [verdict for verdict in target["verdicts"].values() if not verdict.passes]
        target["verdict"] = failing[0] if failing else target["verdicts"][verdicts.CAP]
    return targets


def _for_target(scores: dict[str, Floats], index: int) -> dict[str, Floats]:
    """Return one target's column of each array of scores, which are [text, target]."""
    return {name: values[:, index] for name, values in scores.items()}


def _curve_row(figures: dict[str, Any], strength: str) -> dict[str, float]:
    """Return the `strength` as a number, with each figure's value under the method of that name."""
    values = {key: figure[strength]["value"] for key, figure in figures.items() if strength in figure}
    return {"strength": float(strength)} | values


def _unjudged_target(fitted: FitResult, index: int, reason: str | None) -> dict[str, Any]:
    """Return one target's entry in `repair.json`, with what was fitted but no figures, as "did not help".

    That is final for a rule that changes nothing. `reason` says why the evidence could not show a gain.
    """
    cap = fitted.cap
    target, floor = list(cap.limits)[index], cap.floors[index]
    return {
        "target": target,
        "flag_at": cap.flag_at,
        "threshold": cap.flag_at,
        "limit": cap.limits[target],
        "capped": list(cap.groups.capped) if cap.groups else [],
        "floor": asdict(floor) if floor else None,
        "reference": fitted.rule.references[index],
        "notes": fitted.rule.notes[index],
        "reason": reason,
        "verdict": Verdict.NO_HELP,
        "verdicts": {},
        "figures": {},
        "curve": [],
        "words": [],
        "groups": [],
        "audit": None,
    }


def record_header(task: Task, classifier: Classifier, n_scored: int) -> dict[str, Any]:
    """Return the part of `repair.json` that has the versions, the classifier, the settings and the counts.

    `n_scored` is the number of texts that the classifier was given.
    """
    settings, samples = task.settings, task.samples
    keywords = ("strength", "flag_at", "hold_out", "max_texts", "seed", "no_floor", "reference")
    return {
        "format_version": FORMAT_VERSION,
        "causal_ate_version": __version__,
        "classifier": {"name": classifier.name, "revision": classifier.revision},
        "settings": {keyword: getattr(settings, keyword) for keyword in keywords}
        | {"hold_out_seed": settings.split_seed, "words": list(task.subjects.words.values())},
        "counts": {
            "texts": samples.tally.texts,
            "rejected_by_reason": samples.tally.reasons,
            "learnt_from": len(samples.training),
            "held_out": len(samples.held_out),
            "scored": n_scored,
        },
    }
