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
_ACTIVATION_BY_PROBLEM = {
    "single_label_classification": "softmax",
    "multi_label_classification": "sigmoid",
    "regression": "none",
}


class OnnxModel(Classifier):
    """A text classifier that ONNX Runtime runs on the CPU."""

    cost = Cost.NETWORK
    options = ("target", "activation", "context_column")
    is_known_by_revision = True
    texts_per_call = 256
    model: ModelRef

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave an .onnx file, or a folder that holds one.

        A folder that also has torch's weights is a transformers model, and is not recognised here.
        """
        if not isinstance(given, str | os.PathLike):
            return False
        location = storage.absolute(given)
        if not storage.is_local(location):
            return location.endswith(".onnx") and storage.extra_for(location) is not None
        if not os.path.isdir(location):
            return location.endswith(".onnx")
        if not _onnx_files(location):
            return False
        return not any(any(Path(location).glob(pattern)) for pattern in _TORCH_WEIGHTS)

    def __init__(self, given: str | os.PathLike[str], options: Options) -> None:
        """Find and load the graph, read its labels, and choose its activation and its targets.

        Raises a `UsageError` if a folder holds several graphs, or if the config's labels do not fit the
        graph.
        """
        from causal_ate.networks import onnx_graph

        self.name = storage.absolute(given)
        if os.path.isdir(self.name):
            if len(files := _onnx_files(self.name)) > 1:
                raise UsageError(
                    f"`classifier` {self.name} holds several ONNX models, whose scores may differ. Name the "
                    f"one that you deploy: {', '.join(files)}."
                )
            (self.name,) = files
        self.model = onnx_graph.resolve(self.name)
        self.revision = self.model.revision
        if self._graph().overrides_saved_limit:
            # Scores that were stored under the limit in tokenizer.json must not be reused.
            self.revision = fingerprint([self.revision, "the configs' limit"])
        self.meter.charge(len(CHECK_TEXTS))
        logits, config = self._graph().logits(CHECK_TEXTS), self._graph().config
        id_to_label = config.get("id2label") or {}
        if id_to_label and len(id_to_label) != logits.shape[1]:
            raise UsageError(
                f"`classifier` {self.name} gives {logits.shape[1]} numbers for a text, but the config.json "
                f"beside it names {len(id_to_label)} labels. Put the model's own config there, or remove it."
            )
        self._labels = [
            str(id_to_label.get(str(index), f"LABEL_{index}")) for index in range(logits.shape[1])
        ]
        self.activation = self._choose_activation(options.activation, config, logits)
        self.targets = choose_targets(self._labels, options.targets, self.name)

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> dict[str, Floats]:
        """Run the graph on the texts, and return a column of scores for each label, after the activation."""
        from scipy import special

        scores = self._graph().logits(texts, contexts)
        if self.activation != "none":
            scores = special.expit(scores) if self.activation == "sigmoid" else special.softmax(scores, 1)
        return dict(zip(self._labels, scores.T, strict=True))

    def load(self, placement: Placement) -> Scorer:
        """Return a scorer that calls `predict` and knows which texts are truncated, always on the CPU."""
        is_raw, are_cut = self.activation == "none", self._graph().are_cut
        return TextScorer(
            self.predict, self.name, self.targets, is_raw, are_cut, self.meter, self.texts_per_call
        )

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self | None:
        """Reopen the file that a table records, as it is now, or return None if that names no ONNX model.

        This runs none of the user's code, since a graph is arithmetic: the runtime loads no operator that it
        lacks.
        """
        name = table.manifest["models"]["classifier"]["name"]
        return cls(name, options) if cls.recognises(name) else None

    def _graph(self) -> "Graph":
        """Return the loaded ONNX graph, with its tokenizer and its config."""
        from causal_ate.networks import onnx_graph

        return onnx_graph.load(self.model)

    def _choose_activation(self, requested: str, config: dict[str, Any], logits: Floats) -> str:
        """Return how the graph's numbers become scores: "sigmoid", "softmax" or "none".

        A graph does not say what its numbers are. So unless the user `requested` an activation, only a
        classifier's `config` settles it, and only if the `logits` of the check texts fit. Otherwise a
        `UsageError` asks the user.
        """
        if requested == "softmax" and len(self._labels) == 1:
            raise UsageError(
                f"`activation='softmax'`: {self.name} has one logit, which would always give 1. Use sigmoid."
            )
        if requested != "auto":
            return requested
        stated = _stated_activation(config)
        if stated == "none":
            return stated
        # An export may have the softmax inside, so numbers that look like probabilities are left to the user.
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
    """Return the activation that a config states by `problem_type` or `function_to_apply`, or None.

    The type of problem comes first, as it does in a transformers pipeline.
    """
    if by_problem := _ACTIVATION_BY_PROBLEM.get(config.get("problem_type") or ""):
        return by_problem
    function = str(config.get("function_to_apply") or "").lower()
    return function if function in _ACTIVATION_BY_PROBLEM.values() else None


def _onnx_files(folder: str) -> list[str]:
    """Return the sorted paths of the .onnx files in a folder and in its subfolder `onnx`."""
    return sorted(
        os.fspath(path) for pattern in ("*.onnx", "onnx/*.onnx") for path in Path(folder).glob(pattern)
    )
