"""Computes the log-likelihood of texts under a run's checkpoints, with one in memory at a time."""

import gc
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch

from causal_ate.errors import UsageError
from causal_ate.networks.batching import Batcher, Outputs
from causal_ate.networks.devices import choose_device, upload
from causal_ate.networks.loading import Role, load_uncached
from causal_ate.networks.references import ModelRef
from causal_ate.networks.tokens import Ids, Pretrained, Tokens
from causal_ate.text.display import quoted_excerpt

# Every token has a row of logits, so a larger vocabulary than this shrinks the batches.
_BUDGETED_VOCABULARY = 16_384
# The most padding in a forward pass, as a share of the length of its shortest sequence.
_MAX_PADDING = 0.25


class Likelihood(NamedTuple):
    """The score of one text under one checkpoint."""

    log_likelihood: float  # the sum over its tokens, in nats
    tokens: int  # the number of its tokens, without the start token
    windowed: bool  # whether it was too long for the model, and so was scored in overlapping windows


class _Window(NamedTuple):
    """A sequence that fits the model: the start token, followed by all or part of one text."""

    text_index: int
    ids: Ids
    first_scored: int  # the index in `ids` of the first token to score, before which all are context


class LikelihoodModel:
    """A causal language model that computes the log-likelihood of texts of any length."""

    def __init__(self, pretrained: Pretrained, name: str, device: torch.device) -> None:
        """Move the model of `pretrained` to `device`. `name` is what messages call it.

        This object takes the model over, so the caller must not keep or share it.
        """
        self._name, self._device = name, device
        self._tokens = tokens = Tokens(pretrained)
        self._limit = len(tokens.prefix) + tokens.room + len(tokens.suffix)
        self._start = tokens.prefix or self._start_token(pretrained)
        self._check_tokenizer_fits(pretrained)
        self.network = pretrained.model.to(device)
        self._batcher = Batcher(device)
        self._batcher.budget //= math.ceil(len(pretrained.tokenizer) / _BUDGETED_VOCABULARY)

    def score(self, texts: Sequence[str]) -> list[Likelihood]:
        """Return the log-likelihood of each text, or raise a UsageError if one is not finite."""
        encoded = self._tokens.encode(texts)
        windows = [window for index, ids in enumerate(encoded) for window in self._windows(index, ids)]
        totals = [0.0] * len(texts)
        if windows:
            lengths = [len(window.ids) for window in windows]
            (sums,) = self._batcher.run(lambda indices: self._forward(windows, indices), lengths)
            for window, value in zip(windows, sums.tolist(), strict=True):
                totals[window.text_index] += value
        for text, total in zip(texts, totals, strict=True):
            if not math.isfinite(total):
                raise UsageError(
                    f"{self._name} gives {quoted_excerpt(text, 60)} a log-likelihood of {total} in "
                    f"{self.network.dtype}. Use `dtype='float32'`, and leave out a checkpoint whose training "
                    "had diverged."
                )
        return [
            Likelihood(total, len(ids), len(self._start) + len(ids) > self._limit)
            for total, ids in zip(totals, encoded, strict=True)
        ]

    def _windows(self, text_index: int, ids: Ids) -> Iterator[_Window]:
        """Cut the tokens `ids` of one text into windows that fit the model and score each token once.

        Every window begins with the start token. After the first, half of each window repeats earlier tokens
        as context.
        """
        room = self._limit - len(self._start)
        n_scored = 0
        while n_scored < len(ids):
            begin = max(0, n_scored - room // 2)
            first_scored = len(self._start) + n_scored - begin
            yield _Window(text_index, self._start + ids[begin : begin + room], first_scored)
            n_scored = begin + room

    def _forward(self, windows: Sequence[_Window], indices: list[int]) -> Outputs:
        """Run the model on the `windows` at `indices`, which are sorted by length.

        Return two tensors: the indices, and each of those windows' sum of log-probabilities.
        """
        sums = []
        for group in _group_by_length([windows[index] for index in indices]):
            width = len(group[-1].ids)
            # A causal model never looks right, so padding there needs no mask.
            padded = [window.ids + window.ids[-1:] * (width - len(window.ids)) for window in group]
            ids = upload(padded, self._device)
            logits = self.network(input_ids=ids, use_cache=False).logits
            for row, window in enumerate(group):
                first, end = window.first_scored, len(window.ids)
                predictions, targets = logits[row, first - 1 : end - 1], ids[row, first:end]
                sums.append(-torch.nn.functional.cross_entropy(predictions.float(), targets, reduction="sum"))
        return upload(indices, self._device), torch.stack(sums)

    def _start_token(self, pretrained: Pretrained) -> Ids:
        """Return the token from which a text's first token is predicted, if the tokenizer adds none itself.

        It is the tokenizer's BOS token, or else its EOS token.
        """
        tokenizer = pretrained.tokenizer
        token = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        if token is None:
            raise UsageError(
                f"{self._name} has no token that starts or ends a text, so a first token has no probability. "
                "Save its tokenizer with the bos_token or eos_token that training used."
            )
        return (token,)

    def _check_tokenizer_fits(self, pretrained: Pretrained) -> None:
        """Raise a UsageError if the tokenizer has more entries than the model has embeddings."""
        model, entries = pretrained.model, len(pretrained.tokenizer)
        if entries > (rows := model.get_input_embeddings().num_embeddings):
            raise UsageError(
                f"{self._name} has a tokenizer of {entries:,} entries and a model for {rows:,}. "
                "Save the tokenizer that training used beside the model."
            )


def _group_by_length(windows: list[_Window]) -> Iterator[list[_Window]]:
    """Split `windows`, which are sorted by length, into groups of similar length.

    Each group is padded on its own, so that one long text does not pad many short ones.
    """
    start = 0
    for end, window in enumerate(windows):
        if len(window.ids) > (1 + _MAX_PADDING) * len(windows[start].ids):
            yield windows[start:end]
            start = end
    yield windows[start:]


# The setting by which the loader's messages refer to these models.
ROLE: Role = "checkpoint"


class CheckpointCache:
    """A cache of one loaded checkpoint. One thread at a time uses it, for as long as it needs the model."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loaded: dict[tuple[ModelRef, str, str], LikelihoodModel] = {}

    @contextmanager
    def holding(self, ref: ModelRef, device: str, dtype: str) -> Iterator["CheckpointCache"]:
        """Lock the cache for the `with` block, with the checkpoint `ref` loaded on `device` in `dtype`.

        Any other checkpoint is freed before this one is loaded.
        """
        with self._lock:
            if (ref, device, dtype) not in self._loaded:
                self._free()
                self._loaded[ref, device, dtype] = _load(ref, device, dtype)
            yield self

    def score(self, texts: list[str]) -> list[Likelihood]:
        """Return the log-likelihood of each text under the loaded checkpoint. Call this inside `holding`.

        Callers never get the model itself, so none can keep it in memory.
        """
        (model,) = self._loaded.values()
        return model.score(texts)

    def empty(self) -> None:
        """Wait until no thread uses the loaded checkpoint, if there is one, and free it."""
        with self._lock:
            self._free()

    def _free(self) -> None:
        """Drop the loaded checkpoint, if any, and release its memory. The caller must hold the lock."""
        if self._loaded:
            (model,) = self._loaded.values()
            network = weakref.ref(model.network)
            del model
            self._loaded.clear()
            # A network that is still alive refers to itself. Collect garbage only then, since a collection
            # takes longer than loading a small model.
            if network() is not None:
                gc.collect()
            torch.cuda.empty_cache()


CHECKPOINT_CACHE = CheckpointCache()


def check_checkpoint(ref: ModelRef, dtype: str) -> None:
    """Load a checkpoint on the CPU and score one word, so that an unusable one raises its error early."""
    try:
        with CHECKPOINT_CACHE.holding(ref, "cpu", dtype) as slot:
            slot.score(["the"])
    finally:
        CHECKPOINT_CACHE.empty()


def _load(ref: ModelRef, device: str, dtype: str) -> LikelihoodModel:
    """Load the checkpoint `ref` on `device` in `dtype`, bypassing the shared cache of models."""
    # Load it directly in `dtype`: a later cast would also round the buffers that a model keeps in float32.
    pretrained = load_uncached(ref, ROLE, getattr(torch, dtype))
    return LikelihoodModel(pretrained, f"`{ROLE}` {ref.name}", choose_device(device))
