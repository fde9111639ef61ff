"""An encoder's layers, each with the backward pass that carries relevance.

That pass holds attention weights, LayerNorm's scale and an activation's gate constant, as layer-wise
relevance propagation does. A plain gradient says almost nothing about the effect of a whole word.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from causal_ate.networks.families import Activation, Block
from causal_ate.networks.kernels import Dense, on_padded_rows
from causal_ate.networks.packing import Packing

# A forward pass that is given a tape adds its backward steps to it. Each maps a gradient to a gradient.
Tape = list[Callable[[Tensor], Tensor]]


class TensorPlacement(NamedTuple):
    """The torch device and dtype in which the fast path holds weights and computes."""

    device: torch.device
    dtype: torch.dtype  # of the matrix products over all tokens, which are most of the work

    @property
    def precise(self) -> "TensorPlacement":
        """The placement for sums, norms and whatever runs only once for a sequence.

        On a CPU it is float32, which costs little there. On any other device it is this placement.
        """
        return TensorPlacement(self.device, torch.float32) if self.device.type == "cpu" else self

    def convert(self, weight: Tensor) -> Tensor:
        """Return `weight` on this device and in this dtype, detached. It is copied only if need be."""
        return weight.detach().to(self.device, self.dtype)

    def dense(self, linear: nn.Linear) -> Dense:
        """Return `linear` as a `Dense` layer on this device and in this dtype."""
        return Dense(linear.weight, linear.bias, self.device, self.dtype)


class Norm:
    """A LayerNorm whose backward step holds the scale, 1 / standard deviation, constant."""

    def __init__(self, norm: nn.LayerNorm, placement: TensorPlacement) -> None:
        self._weight, self._bias = map(placement.precise.convert, (norm.weight, norm.bias))
        self._epsilon = norm.eps

    def __call__(self, states: Tensor, tape: Tape | None = None) -> Tensor:
        """Return the normalised `states` [rows, width], and add the backward step to any `tape`."""
        weight = self._weight
        normed, _, scale = torch.native_layer_norm(states, weight.shape, weight, self._bias, self._epsilon)

        def backward(gradient: Tensor) -> Tensor:
            """Take a gradient back through the norm, with its scale held constant."""
            gradient = gradient * weight
            return gradient.sub_(gradient.mean(1, keepdim=True)).mul_(scale)

        if tape is not None:
            tape.append(backward)
        return normed


def _in_place(activation: Activation) -> Activation:
    """Return the in-place GELU if `activation` is GELU, and otherwise `activation` itself.

    The feed-forward network's states are the largest array of a pass, and a second such array would push the
    first out of the cache.
    """
    return torch.ops.aten.gelu_ if getattr(activation, "act", None) is functional.gelu else activation


class _Layer:
    """What every encoder layer has: the query projection, and all that follows attention."""

    def __init__(self, block: Block, placement: TensorPlacement) -> None:
        self._dtype = placement.dtype
        self._query = placement.dense(block.query)
        self._attention_output = placement.dense(block.attention_output)
        self._intermediate = placement.dense(block.intermediate)
        self._output = placement.dense(block.output)
        self._activation = _in_place(block.activation)
        self._attention_norm = Norm(block.attention_norm, placement)
        self._output_norm = Norm(block.output_norm, placement)

    def _finish(self, hidden: Tensor, attended: Tensor, tape: Tape | None) -> Tensor:
        """Apply attention's output projection and the feed-forward network, each with its residual and norm.

        Args:
            hidden: The layer's input [rows, width], which is overwritten.
            attended: The result of attention [rows, width].
            tape: If given, it collects the backward steps.

        Returns:
            The layer's output [rows, width].
        """
        hidden = self._attention_norm(hidden.add_(self._attention_output(attended)), tape)
        widened = self._intermediate(hidden)
        activated = on_padded_rows(self._activation, widened if tape is None else widened.clone())
        if tape is not None:
            # An activation's gate is its output divided by its input.
            gates = torch.div(activated, widened, out=widened).nan_to_num_(0.0, 0.0, 0.0)

            def backward(gradient: Tensor) -> Tensor:
                """Take a gradient back through the feed-forward network, with its gates held constant."""
                return gradient.add_(self._intermediate.backward(self._output.backward(gradient).mul_(gates)))

            tape.append(backward)
        return self._output_norm(hidden.add_(self._output(activated)), tape)


class Layer(_Layer):
    """An encoder layer that computes the state of every token."""

    def __init__(self, block: Block, placement: TensorPlacement) -> None:
        super().__init__(block, placement)
        self._key, self._value = placement.dense(block.key), placement.dense(block.value)

    def project(self, hidden: Tensor) -> list[Tensor]:
        """Return the queries, the keys and the values of the states `hidden`. All are [rows, width]."""
        hidden = hidden.to(self._dtype)
        return [projection(hidden) for projection in (self._query, self._key, self._value)]

    def __call__(
        self, hidden: Tensor, projected: list[Tensor], packing: Packing, tape: Tape | None
    ) -> Tensor:
        """Run attention and the feed-forward network, and return the next states [rows, width].

        Args:
            hidden: The layer's input [rows, width], which is overwritten.
            projected: The queries, keys and values, as `project` returns them.
            packing: Says which rows belong to which sequence.
            tape: If given, it collects the backward steps.
        """
        query, key, value = projected

        def backward(gradient: Tensor) -> Tensor:
            """Take a gradient back through attention's values and residual, with its weights constant."""
            value_gradient = packing.attend_backward(query, key, self._attention_output.backward(gradient))
            return gradient.add_(self._value.backward(value_gradient))

        if tape is not None:
            tape.append(backward)
        return self._finish(hidden, packing.attend(query, key, value), tape)


class LastLayer(_Layer):
    """The last encoder layer, which computes one token's state for each sequence.

    It computes no keys or values for the tokens. q·(Wx + b) is (Wᵀq)·x plus a constant that softmax ignores,
    and the weighted mean of Wx + b is W times the weighted mean of x, plus b. So both matrices are applied
    only once for each sequence.
    """

    def __init__(self, block: Block, n_heads: int, placement: TensorPlacement) -> None:
        super().__init__(block, placement)
        # Each is [heads, head width, width].
        self._key_weights, self._value_weights = (
            placement.convert(projection.weight).unflatten(0, (n_heads, -1))
            for projection in (block.key, block.value)
        )
        self._value_bias = placement.convert(block.value.bias)

    def __call__(self, hidden: Tensor, rows: Tensor, packing: Packing, tape: Tape | None) -> Tensor:
        """Return the layer's output for the wanted token of each sequence, as [sequences, width].

        Args:
            hidden: The states of all the tokens [rows, width].
            rows: The index in `hidden` of each sequence's wanted token [sequences].
            packing: Says which rows belong to which sequence.
            tape: If given, it collects the backward steps.
        """
        wanted, groups = hidden[rows], packing.groups
        # These are each head's Wᵀq, [sequences, heads, width].
        folded_queries = _per_head(
            self._query(wanted) * self._key_weights.shape[1] ** -0.5, self._key_weights
        )
        weights, means = [], []
        for group in groups:
            states = group.take(hidden)
            scores = folded_queries[group.sequences] @ states.mT  # [sequences, heads, length]
            weights.append(group.softmax(scores[:, :, None])[:, :, 0])
            means.append(weights[-1] @ states)
        by_head = torch.einsum("nhw,hdw->nhd", torch.cat(means), self._value_weights)
        attended = by_head.flatten(1) + self._value_bias

        def backward(gradient: Tensor) -> Tensor:
            """Take a gradient at the wanted tokens back through attention, to that at every token."""
            mean_gradient = _per_head(self._attention_output.backward(gradient), self._value_weights)
            blocks = (
                attention.mT @ mean_gradient[group.sequences]
                for group, attention in zip(groups, weights, strict=True)
            )
            return packing.join(blocks, hidden).index_add_(0, rows, gradient)

        if tape is not None:
            tape.append(backward)
        return self._finish(wanted, attended, tape)


def _per_head(rows: Tensor, weight: Tensor) -> Tensor:
    """Multiply each head's slice of `rows` by that head's slice of a projection's `weight`.

    This takes it back through the projection. `rows` is [sequences, heads × head width], `weight` is
    [heads, head width, width], and the result is [sequences, heads, width].
    """
    return torch.einsum("nhd,hdw->nhw", rows.unflatten(1, weight.shape[:2]), weight)
