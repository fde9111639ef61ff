"""A transformers sequence classifier, by its hub name or its folder."""

import os
from typing import TYPE_CHECKING, Any, Self

from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.transformer import Transformer
from causal_ate.networks.references import ModelRef
from causal_ate.table.store import Store

if TYPE_CHECKING:
    from causal_ate.networks.calls import ModelCall


class NamedModel(Transformer):
    """A transformers sequence classifier that each worker loads from the hub or from a folder."""

    is_fallback = True  # any other kind's name could be a folder too
    model: ModelRef

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave a string or a path, either of which may name a model."""
        return isinstance(given, str | os.PathLike)

    def __init__(self, given: str | os.PathLike[str] | ModelRef, options: Options) -> None:
        """Resolve the name or the folder to one revision of the model, and read its labels."""
        from causal_ate.networks import loading

        if not isinstance(given, ModelRef):
            given = loading.resolve(os.fspath(given), "classifier", options.trust_remote_code)
        self.model, self.name, self.revision = given, given.name, given.revision
        super().__init__(given, options)

    def call(self) -> "ModelCall":
        """Load the model and its tokenizer, and return the object that calls them."""
        from causal_ate.networks import calls, loading

        return calls.ModelCall(*loading.load(self.model, "classifier"))

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self:
        """Reopen a table's classifier: a hub model at the recorded commit, or a folder as it is now."""
        record = table.manifest["models"]["classifier"]
        pinned = ModelRef(record["name"], record["revision"], options.trust_remote_code)
        return cls(pinned.name if pinned.is_folder else pinned, options)
