"""Noticing a server that puts a softmax on a head that needs a sigmoid.

text-embeddings-inference and SGLang do so for every model with several labels. A harmless text has low logits
for all of a multi-label head's labels, and a softmax turns the least low of them into a flag.
"""

from collections.abc import Callable

import numpy as np

from causal_ate.classifiers.transformer import are_multi_label
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats

_SGLANG_LOGITS = (
    'SGLang gives logits at /classify: use `api=json` with the `request` {"text": "{texts}"}, '
    "`score_path=[].embedding` and `activation=sigmoid`."
)


def should_ask_for_logits(ask: Callable[[bool], Floats], activation: str | None, name: str) -> bool:
    """Return whether to ask the server for logits, and apply the user's `activation` to them here.

    `ask(as_logits)` gives the server's numbers for a few plain texts, as [text, label]. Raises a `UsageError`
    that gives the classifier's `name` if the head's own activation is in doubt, or if the server gives no
    logits to apply it to.
    """
    numbers = ask(True)
    if not len(numbers):
        return activation is not None
    n_labels = numbers.shape[1]
    if _is_softmax(numbers):  # so the server ignored the request for logits
        if activation == "softmax" or activation is None:
            is_settled = n_labels == 2 or (n_labels > 2 and activation == "softmax")
        else:
            is_settled = activation == "none"
        if is_settled:
            return False
        raise UsageError(
            f"`classifier` {name} gives only a softmax over its {n_labels} labels, which is wrong for a "
            "multi-label head and for a single logit. If a text has exactly one of several labels, add "
            f"`activation=softmax`. Otherwise the scores need a sigmoid of the logits. {_SGLANG_LOGITS}"
        )
    if activation is not None:
        # Numbers from 0 to 1 show that the server has applied the sigmoid itself.
        return not (activation == "sigmoid" and _are_probabilities(numbers))
    if n_labels > 1 and are_multi_label(numbers) and _is_softmax(ask(False)):
        raise UsageError(
            f"`classifier` {name} applies a softmax, and its logits look like those of a multi-label head. "
            "Add `activation=sigmoid` if a text can have any number of its labels, or `activation=softmax` "
            "if it has exactly one."
        )
    return False


def _are_probabilities(numbers: Floats) -> bool:
    """Return whether all the numbers lie from 0 to 1."""
    return bool(((numbers >= 0) & (numbers <= 1)).all())


def _is_softmax(numbers: Floats) -> bool:
    """Return whether each row looks like the output of a softmax: probabilities that add up to 1."""
    # Half precision leaves the sum this far from 1.
    return _are_probabilities(numbers) and bool(np.allclose(numbers.sum(1), 1, atol=0.01))
