"""An ONNX text classifier and its tokenizer, run on ONNX Runtime. This module does not import torch."""

import json
import math
import os
import posixpath
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from tokenizers import Encoding, Tokenizer

from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.networks import folders
from causal_ate.networks.references import ModelRef
from causal_ate.runtime import storage

_TOKENIZER = "tokenizer.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_CONFIG = "config.json"
# Each input that a graph may have, and the field of an `Encoding` that fills it.
_INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
# How protobuf spells the start of a tensor's entry {key: "location", value: a file's name}, up to its length.
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
# These types of model number their positions from after the padding id.
_LIKE_ROBERTA = ("roberta", "xlm-roberta", "camembert", "mpnet")
# The token limit of a model that states none.
_DEFAULT_TOKEN_LIMIT = 8192
# transformers writes a number above this for a tokenizer that has no limit.
_NO_LIMIT = 10**9


def resolve(file: str) -> ModelRef:
    """Return a reference that pins the ONNX graph in `file`, with its weights, tokenizer and configs.

    The graph is the first of the reference's `files`. No other file in the folder counts towards its digest.
    """
    if not storage.exists(file):
        raise UsageError(f"`classifier` {file} does not exist. Check the path.")
    folder, name = posixpath.split(file)
    graph = storage.read_bytes(file)
    weight_files = {
        os.fsdecode(graph[match.end() : match.end() + ord(match[1])])
        for match in _EXTERNAL_DATA.finditer(graph)
    }
    # The runtime refuses weights that lie outside the graph's folder.
    model_files = [
        name,
        *sorted(path for path in weight_files if not posixpath.isabs(path) and ".." not in path),
    ]
    if posixpath.basename(folder) == "onnx" and not storage.exists(storage.join(folder, _TOKENIZER)):
        # The hub keeps the graph in onnx/, and the tokenizer one folder up.
        folder, model_files = posixpath.dirname(folder), [f"onnx/{path}" for path in model_files]
    if not storage.exists(storage.join(folder, _TOKENIZER)):
        raise UsageError(
            f"`classifier` {file} has no {_TOKENIZER} beside it. Write one there with "
            "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
        )
    files = (*model_files, _TOKENIZER, _TOKENIZER_CONFIG, _CONFIG)
    return ModelRef(folder, folders.content_digest(folder, "classifier", files), files=files)


@lru_cache(maxsize=2)
def load(ref: ModelRef) -> "Graph":
    """Open the ONNX model that `ref` pins, or raise `UsageError`. The process caches the last two."""
    name = storage.join(ref.name, ref.files[0])
    folder = Path(folders.local_copy(ref, "classifier"))
    try:
        return Graph(folder, ref.files[0], name)
    except UsageError:
        raise
    except Exception as error:  # the runtime and the tokenizer raise plain exceptions
        raise UsageError(f"`classifier` {name} cannot be loaded: {str(error).strip():.400}") from error


class Graph:
    """An ONNX classifier with its tokenizer, which turns texts into logits.

    It runs each text alone, because dynamic int8 takes its scales from the whole batch, padding included. The
    cores then work on different texts, so no score depends on their number either.

    Attributes:
        config: The content of the model's config.json, or an empty dict.
        overrides_saved_limit: Whether texts are truncated at another length than tokenizer.json asks for.
    """

    def __init__(self, folder: Path, file: str, name: str) -> None:
        """Open the graph `file` in `folder`, and set the tokenizer's truncation and padding to suit it.

        `name` is the model's name in error messages.
        """
        self._name, self._session = name, _open_session(folder / file, name)
        self._inputs = inputs = {argument.name: argument for argument in self._session.get_inputs()}
        if "input_ids" not in inputs or not all(
            argument.name in _INPUTS and argument.type in _TYPES for argument in inputs.values()
        ):
            raise UsageError(
                f"`classifier` {name} takes {', '.join(inputs)}, but a tokenizer gives {', '.join(_INPUTS)}. "
                "Give a function that calls the model."
            )
        outputs = [argument.name for argument in self._session.get_outputs()]
        self._output = "logits" if "logits" in outputs else outputs[0]
        # A fixed dimension has a number. A free one has a name or nothing, and becomes 0 here.
        fixed_batch_size, fixed_length = (
            size if isinstance(size, int) else 0 for size in inputs["input_ids"].shape or (0, 0)
        )
        self._batch_size = fixed_batch_size or 1

        self.config = _read_json(folder / _CONFIG)
        tokenizer_config = _read_json(folder / _TOKENIZER_CONFIG)
        self._tokenizer = tokenizer = Tokenizer.from_file(os.fspath(folder / _TOKENIZER))
        # tokenizer.json keeps the truncation and the padding of the last call before it was saved.
        # AutoTokenizer takes only their sides from it, and then only where its config names none.
        truncation, padding = tokenizer.truncation or {}, tokenizer.padding or {}
        limit = (
            _stated_limit(self.config, tokenizer_config)
            or truncation.get("max_length")
            or _DEFAULT_TOKEN_LIMIT
        )
        limit = min(limit, fixed_length or limit)
        self.overrides_saved_limit = (
            min(truncation.get("max_length", limit), fixed_length or math.inf) != limit
        )
        side = tokenizer_config.get("truncation_side") or truncation.get("direction", "right")
        tokenizer.enable_truncation(limit, direction=side)
        if fixed_length:
            side = tokenizer_config.get("padding_side") or padding.get("direction", "right")
            pad_id = padding.get("pad_id", self.config.get("pad_token_id") or 0)
            tokenizer.enable_padding(direction=side, pad_id=pad_id, length=fixed_length)
        else:
            tokenizer.no_padding()
        self._untruncated_tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self._untruncated_tokenizer.no_truncation()
        self._untruncated_tokenizer.no_padding()
        self._limit = limit

    def logits(self, texts: Sequence[str], contexts: Sequence[str] | None = None) -> Floats:
        """Return the graph's output [texts, labels] for the texts, each paired with any context."""
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            return np.array(list(pool.map(self._run, _encode(self._tokenizer, texts, contexts))), float)

    def are_cut(self, texts: Sequence[str], contexts: Sequence[str] | None = None) -> list[bool]:
        """Return, for each text with any context, whether it is too long and so is truncated."""
        return [
            len(encoding) > self._limit for encoding in _encode(self._untruncated_tokenizer, texts, contexts)
        ]

    def _run(self, encoding: Encoding) -> Any:
        """Run the graph on one encoded text, and return its output [labels].

        A graph with a fixed batch size gets the text that many times.
        """
        feed = {
            name: np.array([getattr(encoding, _INPUTS[name])] * self._batch_size, _TYPES[argument.type])
            for name, argument in self._inputs.items()
        }
        try:
            (output,) = self._session.run([self._output], feed)
        except Exception as error:  # it would fail again, so it must not be retried
            raise UsageError(
                f"`classifier` {self._name} failed on a text of {len(encoding):,} tokens: {error!s:.400} "
                f"Check that the tokenizer is the model's, and model_max_length in {_TOKENIZER_CONFIG}."
            ) from error
        if np.ndim(output) > 2:
            raise UsageError(
                f"`classifier` {self._name} gives {self._output} for each token, not scores for the text. "
                "Export the model for text classification, with its head."
            )
        return np.reshape(output, (self._batch_size, -1))[0]


def _open_session(path: Path, name: str) -> Any:
    """Open a one-thread ONNX Runtime session on the CPU, or raise `UsageError` if the runtime is missing."""
    # Otherwise the runtime reports its use to its makers, as soon as it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError as error:
        raise UsageError(
            f"`classifier` {name} is an ONNX model, which needs an extra: {storage.install_command('onnx')}"
        ) from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # log only fatal errors, since the others are raised too
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _encode(tokenizer: Tokenizer, texts: Sequence[str], contexts: Sequence[str] | None) -> list[Encoding]:
    """Tokenise the texts, as pairs (context, text) if there are `contexts`."""
    inputs = texts if contexts is None else zip(contexts, texts, strict=True)
    return list(tokenizer.encode_batch(list(inputs)))


def _read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in the file at `path`, or an empty dict if there is no such file."""
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _stated_limit(config: dict[str, Any], tokenizer_config: dict[str, Any]) -> int:
    """Return the most tokens that the two configs allow, or 0 if neither says."""
    positions = config.get("max_position_embeddings") or 0
    if config.get("model_type") in _LIKE_ROBERTA:
        positions -= config.get("pad_token_id", 1) + 1
    limits = positions, tokenizer_config.get("model_max_length") or 0
    return int(min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=0))
