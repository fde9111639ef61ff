"""Cutting model work into steps of a few seconds, so that a killed worker loses little on any device."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from causal_ate.text.masks import Mask

_STEP_SECONDS = 10.0
_FIRST_STEP = 2_000
# About 512 tokens: past that a text is seen through a window.
_LONGEST_COST = 2_000
_LEAST_COST = 16

_Item = TypeVar("_Item")


def mask_cost(text_length: int) -> int:
    """A mask's cost, in characters that a model reads."""
    return min(text_length, _LONGEST_COST) + _LEAST_COST


class Pacer:
    def __init__(self) -> None:
        # For what a window holds, and for whole passages, which a function or a long-context model reads.
        self._budgets = np.full(2, float(_FIRST_STEP))

    def steps(self, masks: Sequence[Mask], most: int | None = None) -> Iterator[Sequence[Mask]]:
        return self.slices(masks, lambda mask: len(mask.passage), most)

    def slices(
        self, items: Sequence[_Item], length: Callable[[_Item], int], most: int | None = None
    ) -> Iterator[Sequence[_Item]]:
        """Slices of `items`, each sized by how long the caller took over the one before."""
        start = 0
        while start < len(items):
            end, costs = start, np.zeros(2)
            while end < min(len(items), start + (most or len(items))) and (costs < self._budgets).all():
                costs += mask_cost(length(items[end])), length(items[end])
                end += 1
            began = time.monotonic()
            yield items[start:end]
            seconds = max(time.monotonic() - began, 1e-6)
            # A piece's short last step says little.
            if (costs >= self._budgets).any() or seconds > _STEP_SECONDS:
                self._budgets = np.minimum(costs * _STEP_SECONDS / seconds, 4 * self._budgets)
            start = end
