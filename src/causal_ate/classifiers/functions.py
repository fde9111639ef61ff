"""Calling a user's function, which takes `(texts)`, or `(texts, contexts)` with a context column."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from causal_ate.classifiers.outputs import activated
from causal_ate.classifiers.protocol import Classifier, Options
from causal_ate.errors import UsageError


class FunctionClassifier(Classifier):
    """The base class of a user's function, whether it is given as an object or by its name."""

    options = ("target", "context_column")
    gives_scores = True

    def __init__(self, given: Any, options: Options) -> None:
        """Keep the targets and any activation, and note whether the function takes contexts."""
        super().__init__(given, options)
        self._has_contexts = options.context_column is not None
        self.activation = None if options.activation == "auto" else options.activation

    def scores_from(self, function: Callable[..., Any], texts: list[str], contexts: list[str] | None) -> Any:
        """Call the user's function on the texts, and return its result after any sigmoid or softmax."""
        result = _call(function, self.name, self._has_contexts, texts, contexts)
        return activated(result, self.activation, self.name)


def _call(
    function: Callable[..., Any], name: str, has_contexts: bool, texts: list[str], contexts: list[str] | None
) -> Any:
    """Call `function` on the texts, and on their contexts too if `has_contexts`, and return its result.

    Our own texts, such as those that check a classifier, get empty contexts. Raises a `UsageError` that gives
    `name` if the function cannot take both arguments.
    """
    if not has_contexts:
        return function(texts)
    contexts = contexts or [""] * len(texts)
    try:
        with suppress(ValueError):  # a compiled function may have no signature to inspect
            inspect.signature(function).bind(texts, contexts)
    except TypeError as error:
        raise UsageError(
            f"With `context_column`, `classifier` {name} must take (texts, contexts), two lists of strings "
            f"of one length: {error}."
        ) from error
    return function(texts, contexts)
