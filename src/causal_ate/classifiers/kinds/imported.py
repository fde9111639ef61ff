"""A function that the user names as `package.module:function`."""

import importlib
import re
from operator import attrgetter
from typing import Any

from causal_ate.classifiers.functions import FunctionClassifier
from causal_ate.classifiers.protocol import Options, check_scores
from causal_ate.errors import UsageError
from causal_ate.runtime import shipping
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.shipping import Shipped


class Imported(FunctionClassifier):
    """A function that is imported by its name, here and on each worker."""

    is_fallback = True  # another kind may be spelt name:argument too
    shipped: Shipped[str]

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave a string of the form `package.module:function`."""
        return isinstance(given, str) and re.fullmatch(r"[\w.]+:[\w.]+", given) is not None

    def __init__(self, given: str, options: Options) -> None:
        """Import the function, check that it scores, and take its revision from its package's source."""
        super().__init__(given, options)
        self.name, module = given, given.partition(":")[0]
        # Opening it on a worker brings the module's source there.
        self.shipped = Shipped(given, module)
        check_scores(self)  # which imports it
        sources = {path: content.hex() for path, content in shipping.sources(module).items()}
        self.revision = fingerprint(sources)

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> Any:
        """Import the function, call it on the texts, and return its result after any activation."""
        module, _, attribute = self.shipped.open().partition(":")
        try:
            shipping.make_importable(module)
            function = attrgetter(attribute)(importlib.import_module(module))
        except Exception as error:
            raise UsageError(
                f"`classifier` {self.name} cannot be imported: {error!r}. Check the name, and that the "
                "module is installed, on PYTHONPATH or in the working folder."
            ) from error
        return self.scores_from(function, texts, contexts)
