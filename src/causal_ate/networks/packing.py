"""Sequences of any lengths laid end to end, and attention in_group each of them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from causal_ate.networks.devices import upload
from causal_ate.networks.kernels import padded_row_count
from causal_ate.networks.tokens import Ids

# A group, once padded, may take up this many times its real tokens. A CPU pays for padding, so it gets none.
_CPU_MAX_PADDING_RATIO = 1
# A GPU pays for each call, so there a batch is one group, unless a few long texts would blow up many short
# ones.
_GPU_MAX_PADDING_RATIO = 4
# These are the attention kernels other than cuDNN's, which torch may prefer, and which plans again for each
# new shape.
_BACKENDS_WITHOUT_CUDNN = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Group:
    """Neighbouring sequences of a packing, which attention sees as one array [sequences, length, width].

    They are padded to the longest if their lengths differ.

    Attributes:
        sequences: Which of the packing's sequences these are.
        is_real: A mask [sequences, 1, 1, length] that is false at padding. It is None if there is no padding.
    """

    def __init__(self, sequences: slice, start: int, lengths: Sequence[int], device: torch.device) -> None:
        """Lay out the `sequences` with these `lengths`, which begin in row `start` of the packing."""
        self.sequences = sequences
        self._tokens = slice(start, start + sum(lengths))
        self._shape = len(lengths), max(lengths)
        self.is_real: Tensor | None = None
        if min(lengths) < max(lengths):
            is_real = np.arange(max(lengths)) < np.array(lengths)[:, None]
            self.is_real = upload(is_real, device, torch.bool)[:, None, None]
            # A padded cell repeats the last real token before it.
            self._row_of_cell = upload(is_real.cumsum() - 1, device)
            self._real_cells = upload(np.flatnonzero(is_real), device)

    def take(self, states: Tensor) -> Tensor:
        """Return this group's tokens from packed `states` [rows, width], as [sequences, length, width]."""
        rows = states[self._tokens]
        return (rows if self.is_real is None else rows[self._row_of_cell]).view(*self._shape, -1)

    def put(self, states: Tensor, block: Tensor) -> None:
        """Write `block` [sequences, length, ...] into this group's rows of `states`, without its padding."""
        rows = block.reshape(-1, states.shape[1])
        states[self._tokens] = rows if self.is_real is None else rows[self._real_cells]

    def softmax(self, scores: Tensor) -> Tensor:
        """Return the softmax of `scores` [sequences, heads, queries, length] over the real tokens."""
        return (scores if self.is_real is None else scores.masked_fill(~self.is_real, -torch.inf)).softmax(-1)


class Packing:
    """The layout of a batch whose sequences are laid end to end, with no padding between them.

    Packed states are [rows, width]: the tokens of every sequence, and then a few spare rows that nothing
    reads.

    Attributes:
        bounds: The row at which each sequence starts, and then the number of tokens [sequences + 1].
        tokens: The token id in each row [rows].
        positions: The position of each row's token within its sequence [rows].
        groups: The runs of neighbouring sequences on which attention is computed in one call.
    """

    def __init__(self, sequences: Sequence[Ids], n_heads: int, device: torch.device) -> None:
        """Lay out `sequences` of token ids, for a model with `n_heads` attention heads on `device`."""
        self._n_heads, self._device = n_heads, device
        lengths = list(map(len, sequences))
        self._max_length = max(lengths)
        self.bounds = np.cumsum([0, *lengths])
        self._n_tokens = n_tokens = int(self.bounds[-1])
        self.tokens, self.positions = np.zeros((2, padded_row_count(n_tokens)), np.int64)
        self.tokens[:n_tokens] = np.fromiter(itertools.chain.from_iterable(sequences), np.int64, n_tokens)
        self.positions[:n_tokens] = np.arange(n_tokens) - np.repeat(self.bounds[:-1], lengths)
        self._device_bounds = upload(self.bounds, device, torch.int32)
        max_ratio = _CPU_MAX_PADDING_RATIO if device.type == "cpu" else _GPU_MAX_PADDING_RATIO
        self.groups = [
            Group(part, int(self.bounds[part.start]), lengths[part], device)
            for part in split_by_length(lengths, max_ratio)
        ]

    def join(self, blocks: Iterable[Tensor], like: Tensor) -> Tensor:
        """Return packed states [rows, width] from one padded array for each group, in `blocks`.

        The result has the shape, dtype and device of `like`, and its spare rows are zero.
        """
        states = torch.empty_like(like)
        states[self._n_tokens :] = 0
        for group, block in zip(self.groups, blocks, strict=True):
            group.put(states, block)
        return states

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Return multi-head attention within each sequence. The inputs and the result are [rows, width]."""
        if varlen := _varlen_kernel(self._device, query.dtype, query.shape[1] // self._n_heads):
            packed = (
                states[: self._n_tokens].unflatten(1, (self._n_heads, -1)) for states in (query, key, value)
            )
            bounds = self._device_bounds
            with _without_cudnn(self._device):
                attended = varlen(*packed, bounds, bounds, self._max_length, self._max_length)
            return functional.pad(attended.flatten(1), (0, 0, 0, len(query) - self._n_tokens))

        def in_group(group: Group) -> Tensor:
            """Return one group's attention, as [sequences, length, heads, head width]."""
            q, k, v = (self._by_head(group, states) for states in (query, key, value))
            return functional.scaled_dot_product_attention(q, k, v, group.is_real).transpose(1, 2)

        with _without_cudnn(self._device):
            return self.join(map(in_group, self.groups), query)

    def attend_backward(self, query: Tensor, key: Tensor, gradient: Tensor) -> Tensor:
        """Return the gradient at the values, from the `gradient` at attention's result.

        The attention weights are computed again from `query` and `key`, and held constant. The inputs and the
        result are [rows, width].
        """

        def in_group(group: Group) -> Tensor:
            """Return the gradient at one group's values, as [sequences, length, heads, head width]."""
            q, k, g = (self._by_head(group, states).float() for states in (query, key, gradient))
            if group.is_real is not None:
                g = g * group.is_real.mT
            return (group.softmax((q @ k.mT).mul_(q.shape[-1] ** -0.5)).mT @ g).transpose(1, 2)

        return self.join(map(in_group, self.groups), query)

    def _by_head(self, group: Group, states: Tensor) -> Tensor:
        """Return a group's rows of the packed `states`, as [sequences, heads, length, head width]."""
        return torch.unflatten(group.take(states), 2, (self._n_heads, -1)).transpose(1, 2)


def split_by_length(lengths: Sequence[int], max_padding_ratio: int = 1) -> list[slice]:
    """Cut a list of sequence `lengths` into runs of neighbours that need little padding, as slices.

    A run, padded to its longest, takes at most `max_padding_ratio` times its real tokens. By default, the
    sequences of a run all have one length.
    """
    starts, longest, n_tokens = [0], 0, 0
    index = 0
    for length, equal in itertools.groupby(lengths):
        count = len(list(equal))
        longest, n_tokens = max(longest, length), n_tokens + count * length
        if (index + count - starts[-1]) * longest > max_padding_ratio * n_tokens:
            starts.append(index)
            longest, n_tokens = length, count * length
        index += count
    return list(itertools.starmap(slice, itertools.pairwise([*starts, index])))


def _without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which attention does not use cuDNN. It does nothing except on CUDA."""
    return sdpa_kernel(_BACKENDS_WITHOUT_CUDNN) if device.type == "cuda" else nullcontext()


@cache
def _varlen_kernel(device: torch.device, dtype: torch.dtype, head_width: int) -> Callable[..., Tensor] | None:
    """Return torch's attention kernel for packed sequences of varying lengths, or None if it cannot run.

    It needs torch 2.10, half precision and a recent CUDA card, so it is tried once on a tiny input.
    """
    if device.type != "cuda" or dtype == torch.float32:
        return None
    try:
        from torch.nn.attention.varlen import varlen_attn

        kernel: Callable[..., Tensor] = varlen_attn  # type: ignore[assignment]
        states = torch.zeros(3, 1, head_width, device=device, dtype=dtype)
        bounds = upload([0, 1, 3], device, torch.int32)
        with _without_cudnn(device):
            kernel(states, states, states, bounds, bounds, 2, 2)
    except (ImportError, RuntimeError):
        return None
    return kernel
