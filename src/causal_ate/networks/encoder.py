"""The fast path: an exact, faster forward pass for BERT-family models, when one output row is wanted.

Sequences of any lengths are laid end to end, so no padding is computed. The arithmetic is the model's own,
reordered, and tests hold it equal to the model's `forward`. The model is only read.
"""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from causal_ate.networks.devices import upload
from causal_ate.networks.families import blocks, label_head, vocabulary_head
from causal_ate.networks.kernels import Dense, on_padded_rows
from causal_ate.networks.layers import LastLayer, Layer, Norm, Tape, TensorPlacement
from causal_ate.networks.packing import Packing
from causal_ate.networks.tokens import Ids


class PackedEncoder:
    """The embeddings and layers of a BERT-family model, run on sequences that are packed end to end."""

    def __init__(self, model: Any, placement: TensorPlacement) -> None:
        """Take the weights from `model`, copying only those that `placement` moves or converts."""
        self.placement = placement
        self._n_heads: int = model.config.num_attention_heads
        *full_blocks, last_block = blocks(model)
        self._layers = [Layer(block, placement) for block in full_blocks]
        self._last_layer = LastLayer(last_block, self._n_heads, placement.precise)

        tables, convert = model.base_model.embeddings, placement.precise.convert
        self._token_table = convert(tables.word_embeddings.weight)
        # RoBERTa numbers its positions from after the padding id.
        padding_id = tables.position_embeddings.padding_idx
        first_position = 0 if padding_id is None else padding_id + 1
        self._position_table = convert(tables.position_embeddings.weight)[first_position:]
        # Every token of a single text has type 0.
        type_table = getattr(tables, "token_type_embeddings", None)
        self._type_embedding = None if type_table is None else convert(type_table.weight)[0]
        self._norm = Norm(tables.LayerNorm, placement)

    def rows(self, sequences: Sequence[Ids], positions: Sequence[int], tape: Tape | None = None) -> Tensor:
        """Return the last hidden state of one token of each sequence, as [sequences, width].

        Args:
            sequences: The token ids, with special tokens. The pass is fastest when they are sorted by length.
            positions: The index of the wanted token in each sequence.
            tape: If given, it collects the backward steps. In reverse, they take a gradient at the result to
                each token's relevance g·(e − ē), where g is the gradient at the token's embedding e, and ē is
                the vocabulary's mean embedding.
        """
        device = self.placement.device
        packing = Packing(sequences, self._n_heads, device)
        hidden = self._before_last(packing, tape)
        return self._last_layer(hidden, upload(packing.bounds[:-1] + positions, device), packing, tape)

    def states(self, sequences: Sequence[Ids]) -> Tensor:
        """Return every token's state before the last layer, end to end and then spare rows: [rows, width]."""
        return self._before_last(Packing(sequences, self._n_heads, self.placement.device))

    def _before_last(self, packing: Packing, tape: Tape | None = None) -> Tensor:
        """Run the embeddings and every layer but the last, and return the states [rows, width]."""
        device = self.placement.device
        tokens = upload(packing.tokens, device)
        if tape is not None:
            tape.append(partial(self._relevance, tokens))
        hidden = self._norm(self._embed(tokens, upload(packing.positions, device)), tape)
        for index, layer in enumerate(self._layers):
            # With a GPU, finding the distinct tokens would cost the CPU more time than it saves the card.
            deduplicate = index == 0 and device.type == "cpu"
            projected = _project_distinct(layer, hidden, packing) if deduplicate else layer.project(hidden)
            hidden = layer(hidden, projected, packing, tape)
        return hidden

    def _embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """Return the sum of the token, type and position embeddings [rows, width], before their norm."""
        summed = self._token_table.index_select(0, tokens)
        if self._type_embedding is not None:
            summed += self._type_embedding
        return summed.add_(self._position_table.index_select(0, positions))

    def _relevance(self, tokens: Tensor, gradient: Tensor) -> Tensor:
        """Return each token's relevance [rows], from the `gradient` [rows, width] at its embedding."""
        return (gradient.float() * (self._token_table[tokens] - self._mean_embedding)).sum(1)

    @cached_property
    def _mean_embedding(self) -> Tensor:
        """The mean of the vocabulary's token embeddings [width], from which relevance is measured."""
        return self._token_table.mean(0, dtype=torch.float32)


def _project_distinct(layer: Layer, hidden: Tensor, packing: Packing) -> list[Tensor]:
    """Return the first layer's queries, keys and values, computing each distinct token and position once.

    Until the first attention, a state depends on its token and its position alone, and the variants of a text
    share most of those. `hidden` and each result are [rows, width].
    """
    keys = packing.positions << 32 | packing.tokens
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    distinct = hidden.index_select(0, torch.from_numpy(first))
    return [states.index_select(0, torch.from_numpy(inverse)) for states in layer.project(distinct)]


class VocabularyHead:
    """A masked LM's head, which computes logits only for the token ids in `entries`."""

    def __init__(self, model: Any, entries: list[int], placement: TensorPlacement) -> None:
        placement = placement.precise
        transform, self._activation, norm, projection = vocabulary_head(model)
        self._transform, self._norm = placement.dense(transform), Norm(norm, placement)
        self._projection = Dense(projection.weight[entries], projection.bias[entries], *placement)

    def __call__(self, rows: Tensor) -> Tensor:
        """Return the logits [sequences, entries] for the hidden states `rows` [sequences, width]."""
        return self._projection(self._norm(on_padded_rows(self._activation, self._transform(rows))))


class LabelHead:
    """A sequence classifier's head, which turns the state of a text's first token into logits."""

    def __init__(self, model: Any, placement: TensorPlacement) -> None:
        pool, self._activation, labels = label_head(model)
        self._pool, self._labels = map(placement.precise.dense, (pool, labels))

    def __call__(self, rows: Tensor, tape: Tape | None = None) -> Tensor:
        """Return the logits [sequences, labels] for the hidden states `rows` [sequences, width].

        The head's backward step is added to `tape`, if there is one.
        """
        activated = self._activation(self._pool(rows))
        if tape is not None:
            # This is the true slope of tanh or ReLU. Holding tanh's gate constant, as the layers do for their
            # activation, gives worse proxy effects.
            slope = 1 - activated**2 if self._activation is torch.tanh else activated > 0
            tape.append(lambda gradient: self._pool.backward(self._labels.backward(gradient) * slope))
        return self._labels(activated)
