"""A text classifier that was exported to ONNX, as its file or its folder, with its tokenizer beside it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from causal_ate.classifiers.outputs import choose_targets
from causal_ate.classifiers.protocol import CHECK_TEXTS, Classifier, Options
from causal_ate.classifiers.scorer import Scorer, TextScorer
from causal_ate.classifiers.transformer import are_multi_label
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.sampling import Cost
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.runtime import storage
from causal_ate.runtime.hashing import fingerprint
from causal_ate.table.store import Store

if TYPE_CHECKING:
    from causal_ate.networks.onnx_graph import Graph

_TORCH_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "adapter_model.bin")
_ACTIVATIONS = {
    "single_label_classification": "softmax",
    "multi_label_classification": "sigmoid",
    "regression": "none",
}


class OnnxModel(Classifier):
    cost, options, is_known_by_revision = Cost.NETWORK, ("target", "activation", "context_column"), True
    texts_per_call = 256
    model: ModelRef

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """A folder that also has torch's weights is a transformers model."""
        if not isinstance(given, str | os.PathLike):
            return False
        location = storage.absolute(given)
        if not storage.is_local(location):
            return location.endswith(".onnx") and storage.extra_for(location) is not None
        if not os.path.isdir(location):
            return location.endswith(".onnx")
        return bool(_graphs(location)) and not any(any(Path(location).glob(each)) for each in _TORCH_WEIGHTS)

    def __init__(self, given: str | os.PathLike[str], options: Options) -> None:
        from causal_ate.networks import onnx_graph

        self.name = storage.absolute(given)
        if os.path.isdir(self.name):
            if len(graphs := _graphs(self.name)) > 1:
                raise UsageError(
                    f"`classifier` {self.name} holds several ONNX models, whose scores may differ. Name the "
                    f"one that you deploy: {', '.join(graphs)}."
                )
            (self.name,) = graphs
        self.model = onnx_graph.resolve(self.name)
        self.revision = self.model.revision
        if self._graph().overrides_saved_limit:
            # Scores that were stored under the limit in tokenizer.json must not be reused.
            self.revision = fingerprint([self.revision, "the configs' limit"])
        self.meter.charge(len(CHECK_TEXTS))
        logits, config = self._graph().logits(CHECK_TEXTS), self._graph().config
        named = config.get("id2label") or {}
        if named and len(named) != logits.shape[1]:
            raise UsageError(
                f"`classifier` {self.name} gives {logits.shape[1]} numbers for a text, but the config.json "
                f"beside it names {len(named)} labels. Put the model's own config there, or remove it."
            )
        self._labels = [str(named.get(str(place), f"LABEL_{place}")) for place in range(logits.shape[1])]
        self.activation = self._activation(options.activation, config, logits)
        self.targets = choose_targets(self._labels, options.targets, self.name)

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> dict[str, Floats]:
        from scipy import special

        scores = self._graph().logits(texts, contexts)
        if self.activation != "none":
            scores = special.expit(scores) if self.activation == "sigmoid" else special.softmax(scores, 1)
        return dict(zip(self._labels, scores.T, strict=True))

    def load(self, placement: Placement) -> Scorer:
        is_raw, are_cut = self.activation == "none", self._graph().are_cut
        return TextScorer(
            self.predict, self.name, self.targets, is_raw, are_cut, self.meter, self.texts_per_call
        )

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self | None:
        """The file as it is now. A graph is arithmetic: the runtime loads no operator that it lacks."""
        name = table.manifest["models"]["classifier"]["name"]
        return cls(name, options) if cls.recognises(name) else None

    def _graph(self) -> "Graph":
        from causal_ate.networks import onnx_graph

        return onnx_graph.load(self.model)

    def _activation(self, requested: str, config: dict[str, Any], logits: Floats) -> str:
        """A graph does not say what its numbers are, so only a classifier's config settles it."""
        if requested == "softmax" and len(self._labels) == 1:
            raise UsageError(
                f"`activation='softmax'`: {self.name} has one logit, which would always give 1. Use sigmoid."
            )
        if requested != "auto":
            return requested
        stated = _stated_activation(config)
        if stated == "none":
            return stated
        # An export may have the softmax inside.
        if (logits < 0).any() or not np.allclose(logits.sum(1), 1, atol=1e-3):
            if stated:
                return "sigmoid" if stated == "softmax" and len(self._labels) == 1 else stated
            if "id2label" in config or "ForSequenceClassification" in str(config.get("architectures")):
                if len(self._labels) == 1:
                    return "sigmoid"
                if not are_multi_label(logits):
                    return "softmax"
        raise UsageError(
            f"Nothing says how the numbers of `classifier` {self.name} become scores. For {CHECK_TEXTS[0]!r} "
            f"they are {logits[0, :6].round(2).tolist()}. Add `activation='sigmoid'` if each is a logit of "
            "its own, `activation='softmax'` if a text has exactly one label, or `activation='none'` if "
            "they are scores already."
        )


def _stated_activation(config: dict[str, Any]) -> str | None:
    """The type of problem comes first, as it does in a transformers pipeline."""
    if by_problem := _ACTIVATIONS.get(config.get("problem_type") or ""):
        return by_problem
    function = str(config.get("function_to_apply") or "").lower()
    return function if function in _ACTIVATIONS.values() else None


def _graphs(folder: str) -> list[str]:
    return sorted(os.fspath(path) for each in ("*.onnx", "onnx/*.onnx") for path in Path(folder).glob(each))
