"""Tuning a model and judging the repair, from the scores that the steps gathered. Each happens once."""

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
from causal_ate.repairs.steps import Fitted, Scored
from causal_ate.repairs.training_examples import Lessons
from causal_ate.runtime.progress import Progress
from causal_ate.verdicts import Verdict

if TYPE_CHECKING:
    from causal_ate.networks.tuning import Tunable

_STRENGTHS = (0.5, 0.75, 1, 1.25, 1.5, 2)
_LEAST_STEPS = 120


def texts_to_keep(task: Task, fitted: Fitted, network: "Tunable") -> list[str]:
    """Return texts with no repaired word that reach an embedding row which tuning will change."""
    others = [text.text for text in task.samples.learning if not fitted.cap.found_in(text.text)]
    reached = [text for text, is_hit in zip(others, network.is_touched(others), strict=True) if is_hit]
    return reached[: training_examples.MOST_KEPT]


def tune(task: Task, fitted: Fitted, examples: Lessons, network: "Tunable", progress: Progress) -> None:
    """Teach the cap's scores to a copy of a transformers model."""
    from causal_ate.networks.tuning import BATCH

    texts, shifts, weights = examples.aims(fitted.cap)
    steps = max(round(training_examples.PASSES * len(texts) / BATCH), _LEAST_STEPS)
    with progress.stage("Tuning", steps, "steps"):
        for step in network.tune(
            texts, shifts, weights, steps, task.settings.seed, training_examples.shared_rows(fitted.cap)
        ):
            progress.update(step)


def by_model(old: Floats, texts: list[str], network: "Tunable") -> Floats:
    """Return the tuned model's scores. A text that reaches no tuned row keeps its old ones."""
    scores, touched = old.copy(), np.flatnonzero(network.is_touched(texts)).tolist()
    scores[touched] = network.score_texts([texts[index] for index in touched])
    if not np.isfinite(scores).all():
        raise UsageError("The tuned model's output was not a number. Check the classifier's weights.")
    return scores


def judge(task: Task, fitted: Fitted, scored: Scored, network: "Tunable | None") -> list[dict[str, Any]]:
    """Return each target's part of the record."""
    cap, examination, texts = fitted.cap, fitted.examination, fitted.examination.texts
    targets = [_unjudged(fitted, index, why_not_clear(each)) for index, each in enumerate(scored.evidence)]
    if not cap.subjects:
        return targets
    old, readings = scored.scores(texts), cap.readings(scored.scores, texts)

    def at_strength(strength: float) -> Floats:
        return np.reshape(fitting.at_strength(fitted.setting.cap, strength).bounded(readings), old.shape)

    made = {verdicts.CAP: at_strength(task.settings.strength)}
    if network:
        made[verdicts.MODEL] = by_model(old, texts, network)
    rivals = {
        verdicts.CONSTANT: examination.by_constant(old, made[verdicts.CAP]),
        verdicts.DELETION: scored.scores(examination.deletions),
    }
    by_strength = {str(each): at_strength(each) for each in sorted({*_STRENGTHS, task.settings.strength})}
    for index, (target, reference) in enumerate(zip(targets, fitted.setting.references, strict=True)):
        figures, others = (
            examination.figures(
                old[:, index], {name: each[:, index] for name, each in scores.items()}, reference
            )
            for scores in (made | rivals, by_strength)
        )
        compared = old[:, index], [*made.values()][-1][:, index]
        target |= {
            "figures": figures,
            "curve": [
                {"strength": float(name)}
                | {key: each[name]["value"] for key, each in others.items() if name in each}
                for name in by_strength
            ],
            "words": examination.by_word(*compared),
            "groups": examination.by_group(old[:, index], made[verdicts.CAP][:, index]),
            "audit": examination.audit(*compared),
        }
    by_method = [verdicts.of_targets([target["figures"] for target in targets], method) for method in made]
    for target, *given in zip(targets, *by_method, strict=True):
        given = [verdict.unless(target["reason"]) for verdict in given]
        target["verdicts"] = dict(zip(made, given, strict=True))
        target["verdict"] = min(given, key=verdicts.PASSING.__contains__)
    return targets


def _unjudged(fitted: Fitted, index: int, reason: str | None) -> dict[str, Any]:
    """Return what was set for one target, with the verdict of a repair that changes nothing."""
    cap = fitted.cap
    (target, limit), floor = list(cap.limits.items())[index], cap.floors[index]
    return {
        "target": target,
        "flag_at": cap.flag_at,
        "threshold": cap.flag_at,
        "limit": limit,
        "capped": list(cap.groups.capped) if cap.groups else [],
        "floor": asdict(floor) if floor else None,
        "reference": fitted.setting.references[index],
        "notes": fitted.setting.notes[index],
        "reason": reason,
        "verdict": Verdict.NO_HELP,
        "verdicts": {},
        "figures": {},
        "curve": [],
        "words": [],
        "groups": [],
        "audit": None,
    }


def record(task: Task, classifier: Classifier, n_scored: int) -> dict[str, Any]:
    """Return `repair.json` without its targets."""
    settings, samples = task.settings, task.samples
    chosen = ("strength", "flag_at", "hold_out", "max_texts", "seed", "no_floor", "reference")
    return {
        "format_version": FORMAT_VERSION,
        "causal_ate_version": __version__,
        "classifier": {"name": classifier.name, "revision": classifier.revision},
        "settings": {keyword: getattr(settings, keyword) for keyword in chosen}
        | {"hold_out_seed": settings.split_seed, "words": list(task.subjects.words.values())},
        "counts": {
            "texts": samples.tally.texts,
            "rejected_by_reason": samples.tally.reasons,
            "learnt_from": len(samples.learning),
            "held_out": len(samples.held_out),
            "scored": n_scored,
        },
    }
