"""A sequence classifier on pairs of a context and a text, in batches and on the build's device."""

from collections.abc import Sequence

import numpy as np
import torch

from causal_ate.estimator.arrays import Floats
from causal_ate.networks.batching import Outputs
from causal_ate.networks.calls import ModelCall, activate
from causal_ate.networks.devices import upload
from causal_ate.networks.network import Network
from causal_ate.networks.packing import split_by_length
from causal_ate.text import pairs
from causal_ate.text.masks import Mask

# The model's arguments for one pair, as (name, values) tuples, so that they can be a dict's key.
_Input = tuple[tuple[str, tuple[int, ...]], ...]


class PairClassifier(Network):
    """A sequence classifier for pairs, whose strings each hold a context and a text packed together.

    It always takes the plain path: it runs the model's own `forward` on its tokenizer's output, which has the
    token types.
    """

    backward_passes = 0

    def __init__(
        self,
        call: ModelCall,
        targets: Sequence[str],
        activation: str,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        """Prepare the model of `call` on `device` in `dtype`, to score `targets` by `activation`."""
        super().__init__(call.pretrained, device, dtype, allow_fast_path=False)
        columns = {label: column for column, label in self.model.config.id2label.items()}
        self._call, self._activation = call, activation
        self._columns = [columns[target] for target in targets]

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Score each mask's text, and the variants in which each of its `words` replaces the masked word.

        Returns:
            The scores [rows, targets], where each mask has a row for its text and then one for each variant.
            Also, for each mask, whether its text was truncated.
        """
        passages = list(dict.fromkeys(mask.passage for mask in masks))
        originals = dict(zip(passages, self._inputs(passages), strict=True))
        known_scores = {originals[mask.passage]: mask.score for mask in masks if mask.score is not None}
        inputs = [
            model_input
            for mask, replacements in zip(masks, words, strict=True)
            for model_input in (originals[mask.passage], *self._inputs(list(map(mask.spliced, replacements))))
        ]
        are_cut = dict(zip(passages, self._call.are_cut(*_texts_and_contexts(passages)), strict=True))
        return self._score(inputs, known_scores), [are_cut[mask.passage] for mask in masks]

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the scores [texts, targets] of packed pairs of a context and a text."""
        return self._score(self._inputs(texts), {})

    def proxy(self, masks: Sequence[Mask]) -> list[tuple[Floats, Floats] | None]:
        """Return None for each mask, since the plain path has no backward pass to give a proxy effect."""
        return [None] * len(masks)

    def _inputs(self, strings: Sequence[str]) -> list[_Input]:
        """Tokenise packed pairs of a context and a text, and return the model's arguments for each."""
        return [
            tuple((name, tuple(values)) for name, values in encoding.items())
            for encoding in self._call.encode(*_texts_and_contexts(strings))
        ]

    def _score(self, inputs: list[_Input], known: dict[_Input, tuple[float, ...]]) -> Floats:
        """Return the scores [inputs, targets], running only the distinct inputs that are not `known`.

        Equal inputs get one score, so a word that is truncated away has an effect of exactly 0.
        """
        distinct = [model_input for model_input in dict.fromkeys(inputs) if model_input not in known]
        lengths = [len(dict(model_input)["input_ids"]) for model_input in distinct]

        def forward(batch: list[int]) -> Outputs:
            """Return the indices in `batch`, and the logits [batch, labels] of those distinct inputs."""
            logits = []
            for run in split_by_length(
                [lengths[index] for index in batch]
            ):  # of one length, so nothing is padded
                rows = [dict(distinct[index]) for index in batch[run]]
                columns = {name: upload([row[name] for row in rows], self.device) for name in rows[0]}
                logits.append(self.model(**columns).logits)
            return upload(batch, self.device), torch.cat(logits).float()

        if distinct:
            (logits,) = self.batcher.run(forward, lengths)
            scores = activate(logits, self._activation)[:, self._columns].tolist()
            known = known | dict(zip(distinct, scores, strict=True))
            self.forward_passes += len(distinct)
        return np.reshape([known[model_input] for model_input in inputs], (len(inputs), len(self._columns)))


def _texts_and_contexts(strings: Sequence[str]) -> tuple[list[str], list[str]]:
    """Unpack strings into a list of texts and a list of contexts. A missing context is an empty string."""
    unpacked = list(map(pairs.unpack_pair, strings))
    return [pair.text for pair in unpacked], [pair.context or "" for pair in unpacked]
