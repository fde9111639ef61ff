"""Reading the targets' probabilities from whatever a function returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from causal_ate.classifiers.layouts import CONTRACT, as_lists, columns_of, parsing_result
from causal_ate.corpus.labels import label_value
from causal_ate.errors import TargetError, UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.text.display import quoted_excerpt

# Rounding, or a guard against log(0) such as fastText's, can take a probability this far outside 0 to 1.
_OVERSHOOT = 1e-3
ACTIVATION_ADVICE = (
    "For logits, add `activation=sigmoid` or `activation=softmax`. For levels or another scale, add "
    "`activation=none` and the `flag_at` from which you flag."
)


class WithRefusals(dict[str, Floats]):
    """Columns of scores by label, in which NaN marks a text that the classifier refused.

    Only a kind that sets `may_refuse` returns these. In any other result, NaN is an error.
    """


def target_scores(
    result: Any, texts: Sequence[str], targets: Sequence[str], name: str, is_raw: bool = False
) -> Floats:
    """Return the targets' scores from a classifier's result, with shape [text, target].

    Args:
        result: A number, a row or a dictionary for each text, or a dictionary of columns.
        texts: The texts that were scored, for counting and for messages.
        targets: The labels whose scores are wanted, or none for the only score.
        name: The classifier's name, for messages.
        is_raw: Whether a score may be any finite number, and not only a probability.

    Raises:
        UsageError: If the result cannot be read, has the wrong length, or holds a value that is not a score.
    """
    with parsing_result(result, name):
        columns = columns_of(result)
        chosen = choose_targets(list(columns), targets, name, ordered=False)
        scores = np.array([as_lists(columns[label]) for label in chosen], dtype=np.float64).T
    if scores.shape != (len(texts), len(chosen)):
        raise UsageError(
            f"`classifier` {name} returned {len(scores):,} scores for {len(texts)} texts. {CONTRACT}"
        )
    is_score = np.isfinite(scores) if is_raw else abs(scores - 0.5) <= 0.5 + _OVERSHOOT
    if isinstance(result, WithRefusals):
        is_score |= np.isnan(scores)
    if not is_score.all():
        row, column = np.argwhere(~is_score)[0]
        value = scores[row, column]
        fault = f"`classifier` {name} returned {value} for the text {quoted_excerpt(texts[row])}"
        if np.isfinite(value):
            raise UsageError(f"{fault}. {CONTRACT} {ACTIVATION_ADVICE}")
        raise UsageError(f"{fault}, which is not a number. {CONTRACT}")
    return scores


def activated(result: Any, activation: str | None, name: str) -> Any:
    """Apply a sigmoid or a softmax to a classifier's logits, and return the probabilities by label.

    With any other `activation`, the result is returned unchanged.
    """
    if activation not in ("sigmoid", "softmax"):
        return result
    with parsing_result(result, name):
        columns = columns_of(result)
        logits = np.array(list(columns.values()), dtype=np.float64)
    if activation == "softmax" and len(logits) == 1:
        raise TargetError(
            f"`classifier` {name} gives one score, whose softmax is 1. Use `activation=sigmoid`."
        )
    log_denominators = np.logaddexp(0, logits) if activation == "sigmoid" else np.logaddexp.reduce(logits)
    return dict(zip(columns, np.exp(logits - log_denominators), strict=True))


def labels_of(result: Any, name: str) -> list[str]:
    """Return the labels for which a classifier's result has scores."""
    with parsing_result(result, name):
        return list(columns_of(result))


def choose_targets(
    labels: Sequence[str], requested: Sequence[str], name: str, ordered: bool = True
) -> tuple[str, ...]:
    """Return the classifier's own spelling of each `requested` label, without repeats.

    A request matches one of the `labels` whatever its case, or by its value as a number. If the labels are
    `ordered`, it may also be an index. With no request, the only label is chosen. Raises a `TargetError` that
    gives the classifier's `name` if there is no match, or several labels and no request.
    """
    choices = ", ".join(labels)
    if not requested:
        if len(labels) == 1:
            return (labels[0],)
        raise TargetError(f"`classifier` {name} has several labels: {choices}. Choose with `target=LABEL`.")
    # Where labels are numbers themselves, an index would be mistaken for one.
    has_indices = ordered and not any(isinstance(label_value(label), float) for label in labels)
    by_index = {str(index): label for index, label in enumerate(labels)} if has_indices else {}
    targets = []
    for target in requested:
        alike = [label for label in labels if label_value(label) == label_value(target)]
        if target in labels:
            targets.append(target)
        elif len(alike) == 1:
            targets.append(alike[0])
        elif target in by_index:
            targets.append(by_index[target])
        elif list(labels) == ["0"]:  # a bare score, with no label
            raise TargetError(
                f"`classifier` {name} gives one score, so there is no `target` {target}. To say which "
                "labels of the corpus are positive, use `positive`."
            )
        elif len(labels) == 1 and not ordered:
            raise TargetError(
                f"`target` {target} is not a label of {name}. Choose from: {choices}. If it gives only the "
                "likeliest label of each text, ask it for all of them, as with top_k=None."
            )
        else:
            raise TargetError(f"`target` {target} is not a label of {name}. Choose from: {choices}.")
    return tuple(dict.fromkeys(targets))
