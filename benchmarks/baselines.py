"""What people write today, and the hardware's limit. Needs only torch and transformers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers

from benchmarks.report import timed
from causal_ate.networks.kernels import onednn_product, pack_for_onednn
from causal_ate.networks.tokens import Pretrained
from causal_ate.text.masks import Mask

Classify = Callable[[list[str], int], list[float]]

# A square product, and the widest of a BERT layer.
_CPU_SHAPES = [(2048, 2048, 2048), (2048, 768, 3072)]


class PipelineLoop:
    """transformers' `fill-mask` pipeline for each occurrence, then the classifier on six strings."""

    def __init__(self, mlm: Pretrained, classify: Classify, device: torch.device) -> None:
        self._fill: Any = transformers.pipeline(
            "fill-mask", model=mlm.model, tokenizer=mlm.tokenizer, device=device, top_k=5
        )
        self._mask_token = mlm.tokenizer.mask_token
        self._classify = classify

    def one_by_one(self, masks: Sequence[Mask]) -> list[float]:
        """Return each mask's effect, calling the pipelines once for each mask. This is baseline (a)."""
        return [effect for mask in masks for effect in self.batched([mask], 1)]

    def batched(self, masks: Sequence[Mask], batch_size: int = 32) -> list[float]:
        """Return each mask's effect, calling the pipelines in batches. This is baseline (b)."""
        filled = self._fill([self._mask_token.join(mask.sides()) for mask in masks], batch_size=batch_size)
        filled = [filled] if len(masks) == 1 else filled
        texts = [
            word.join(mask.sides())
            for mask, entries in zip(masks, filled, strict=True)
            for word in (mask.original, *(entry["token_str"] for entry in entries))
        ]
        scores = torch.tensor(self._classify(texts, batch_size)).view(len(masks), -1)
        weights = torch.tensor([[entry["score"] for entry in entries] for entries in filled])
        return (scores[:, 0] - (weights * scores[:, 1:]).sum(1) / weights.sum(1)).tolist()


def by_pipeline(classifier: Pretrained, label: str, device: torch.device) -> Classify:
    """Return a function that scores texts for `label` with transformers' classification pipeline."""
    classify: Any = transformers.pipeline(
        "text-classification",
        model=classifier.model,
        tokenizer=classifier.tokenizer,
        device=device,
        top_k=None,
    )
    return lambda texts, batch_size: [
        next(entry["score"] for entry in entries if entry["label"] == label)
        for entries in classify(texts, batch_size=batch_size)
    ]


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Return the FLOP/s of the fastest large matrix product by any library at hand.

    Each is sustained briefly. This is baseline (c).
    """
    shapes, repeats = (_CPU_SHAPES, 8) if device.type == "cpu" else ([(8192, 8192, 8192)], 200)
    rates = []
    for rows, inner, columns in shapes:
        left, right = (torch.randn(count, inner, device=device, dtype=dtype) for count in (rows, columns))
        for product in _products(left, right):
            _repeat(product, 1)
            rates.append(repeats * 2 * rows * inner * columns / timed(partial(_repeat, product, repeats)))
    return max(rates)


def _products(left: torch.Tensor, right: torch.Tensor) -> Iterator[Callable[[], Any]]:
    """Yield a function for each available library that multiplies `left` by `right` transposed."""
    out = left.new_empty(len(left), len(right))
    yield partial(torch.mm, left, right.T, out=out)
    if left.device.type != "cpu":
        return
    if left.dtype == torch.float32:
        yield partial(np.matmul, left.numpy(), right.numpy().T, out=out.numpy())
    try:
        packed = pack_for_onednn(right)
    except (AttributeError, RuntimeError):  # no oneDNN for this type here
        return
    yield partial(onednn_product, left, packed)


def _repeat(product: Callable[[], Any], times: int) -> None:
    for _ in range(times - 1):
        product()
    float(product()[0, 0])  # waits for a GPU
