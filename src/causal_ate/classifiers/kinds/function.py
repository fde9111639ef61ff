"""Any callable from texts to scores, a lambda or a notebook's closure included."""

from types import CodeType
from typing import Any

from causal_ate.classifiers.functions import FunctionClassifier
from causal_ate.classifiers.protocol import Options
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.shipping import Shipped


class Function(FunctionClassifier):
    """A callable that the user gives as an object."""

    is_fallback = True  # a transformers pipeline is callable too
    shipped: Shipped[Any]

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave something callable."""
        return callable(given)

    def __init__(self, given: Any, options: Options) -> None:
        """Keep the function for the workers, and take its revision from its bytecode."""
        super().__init__(given, options)
        self.name = getattr(given, "__name__", type(given).__name__)
        self.shipped = Shipped(given, getattr(given, "__module__", None) or "")
        code = getattr(given, "__code__", None) or getattr(type(given).__call__, "__code__", None)
        self.revision = fingerprint(_stable_description(code))

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> Any:
        """Call the function on the texts and any contexts, and return its result after any activation."""
        return self.scores_from(self.shipped.open(), texts, contexts)


def _stable_description(value: object) -> object:
    """Describe a code object or a constant in a form that is the same in every process, for hashing.

    A code object gives its instructions, names and constants, without the cell or the line that it came from.
    """
    if isinstance(value, CodeType):
        return [
            value.co_code.hex(),
            value.co_names,
            [_stable_description(constant) for constant in value.co_consts],
        ]
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
