"""An ONNX text classifier and its tokenizer, on ONNX Runtime. Free of torch."""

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

_TOKENIZER, _TOKENIZER_CONFIG, _CONFIG = "tokenizer.json", "tokenizer_config.json", "config.json"
# Each input that a graph may have, and the field of an `Encoding` that fills it.
_INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}
# How protobuf spells the start of a tensor's entry {key: "location", value: a file's name}, up to its length.
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12([\x01-\x7f])")
# These number their positions from after the padding id.
_LIKE_ROBERTA = ("roberta", "xlm-roberta", "camembert", "mpnet")
_LONGEST_INPUT = 8192  # for a model that states no limit


def resolve(file: str) -> ModelRef:
    """Pins the graph, which is the first of `files`, with its weights and its tokenizer, and nothing else."""
    if not storage.exists(file):
        raise UsageError(f"`classifier` {file} does not exist. Check the path.")
    folder, name = posixpath.split(file)
    graph = storage.read_bytes(file)
    weights = {
        os.fsdecode(graph[found.end() : found.end() + ord(found[1])])
        for found in _EXTERNAL_DATA.finditer(graph)
    }
    # The runtime refuses any other path.
    own = [name, *sorted(each for each in weights if not posixpath.isabs(each) and ".." not in each)]
    if posixpath.basename(folder) == "onnx" and not storage.exists(storage.join(folder, _TOKENIZER)):
        folder, own = posixpath.dirname(folder), [f"onnx/{each}" for each in own]  # as the hub lays them out
    if not storage.exists(storage.join(folder, _TOKENIZER)):
        raise UsageError(
            f"`classifier` {file} has no {_TOKENIZER} beside it. Write one there with "
            "AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)."
        )
    files = (*own, _TOKENIZER, _TOKENIZER_CONFIG, _CONFIG)
    return ModelRef(folder, folders.content_digest(folder, "classifier", files), files=files)


@lru_cache(maxsize=2)
def load(ref: ModelRef) -> "Graph":
    name = storage.join(ref.name, ref.files[0])
    folder = Path(folders.local_copy(ref, "classifier"))
    try:
        return Graph(folder, ref.files[0], name)
    except UsageError:
        raise
    except Exception as error:  # the runtime and the tokenizer raise plain exceptions
        raise UsageError(f"`classifier` {name} cannot be loaded: {str(error).strip():.400}") from error


class Graph:
    """Runs each text alone, as dynamic int8 takes its scales from the whole batch, padding included.

    The cores then work on different texts, so no score depends on their number either.
    """

    def __init__(self, folder: Path, file: str, name: str) -> None:
        self._name, self._session = name, _session(folder / file, name)
        self._inputs = inputs = {each.name: each for each in self._session.get_inputs()}
        if "input_ids" not in inputs or not all(
            each.name in _INPUTS and each.type in _TYPES for each in inputs.values()
        ):
            raise UsageError(
                f"`classifier` {name} takes {', '.join(inputs)}, but a tokenizer gives {', '.join(_INPUTS)}. "
                "Give a function that calls the model."
            )
        outputs = [each.name for each in self._session.get_outputs()]
        self._output = "logits" if "logits" in outputs else outputs[0]
        # A dimension that is free has a name, or nothing.
        rows, width = (size if isinstance(size, int) else 0 for size in inputs["input_ids"].shape or (0, 0))
        self._rows = rows or 1

        self.config, stated = (_json(folder / each) for each in (_CONFIG, _TOKENIZER_CONFIG))
        self._tokenizer = tokenizer = Tokenizer.from_file(os.fspath(folder / _TOKENIZER))
        # tokenizer.json keeps the truncation and the padding of the last call before it was saved.
        # AutoTokenizer takes only their sides from it, and then only where its config names none.
        truncation, padding = tokenizer.truncation or {}, tokenizer.padding or {}
        limit = _stated_limit(self.config, stated) or truncation.get("max_length") or _LONGEST_INPUT
        limit = min(limit, width or limit)
        self.overrides_saved_limit = min(truncation.get("max_length", limit), width or math.inf) != limit
        side = stated.get("truncation_side") or truncation.get("direction", "right")
        tokenizer.enable_truncation(limit, direction=side)
        if width:
            side = stated.get("padding_side") or padding.get("direction", "right")
            pad_id = padding.get("pad_id", self.config.get("pad_token_id") or 0)
            tokenizer.enable_padding(direction=side, pad_id=pad_id, length=width)
        else:
            tokenizer.no_padding()
        self._whole = Tokenizer.from_str(tokenizer.to_str())
        self._whole.no_truncation()
        self._whole.no_padding()
        self._limit = limit

    def logits(self, texts: Sequence[str], contexts: Sequence[str] | None = None) -> Floats:
        with ThreadPoolExecutor(joblib.cpu_count()) as pool:
            return np.array(list(pool.map(self._run, _encoded(self._tokenizer, texts, contexts))), float)

    def are_cut(self, texts: Sequence[str], contexts: Sequence[str] | None = None) -> list[bool]:
        return [len(each) > self._limit for each in _encoded(self._whole, texts, contexts)]

    def _run(self, encoding: Encoding) -> Any:
        feed = {
            name: np.array([getattr(encoding, _INPUTS[name])] * self._rows, _TYPES[each.type])
            for name, each in self._inputs.items()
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
        return np.reshape(output, (self._rows, -1))[0]


def _session(path: Path, name: str) -> Any:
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
    options.log_severity_level = 4  # its errors are raised too
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def _encoded(tokenizer: Tokenizer, texts: Sequence[str], contexts: Sequence[str] | None) -> list[Encoding]:
    inputs = texts if contexts is None else zip(contexts, texts, strict=True)
    return list(tokenizer.encode_batch(list(inputs)))


def _json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


def _stated_limit(config: dict[str, Any], tokenizer_config: dict[str, Any]) -> int:
    """Return the most tokens that the two configs allow, or 0 if neither says."""
    positions = config.get("max_position_embeddings") or 0
    if config.get("model_type") in _LIKE_ROBERTA:
        positions -= config.get("pad_token_id", 1) + 1
    limits = positions, tokenizer_config.get("model_max_length") or 0
    return int(min((limit for limit in limits if 0 < limit < 10**9), default=0))
