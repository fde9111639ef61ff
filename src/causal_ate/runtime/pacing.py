"""Cuts model work into steps of a few seconds, so that a killed worker loses little on any device."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from causal_ate.text.masks import Mask

# A step should take about this long.
_STEP_SECONDS = 10.0
# Nothing has been timed before the first step, so it is kept to about this many characters.
_FIRST_STEP_CHARACTERS = 2_000
# A step's size may grow by at most this factor from one step to the next.
_MAX_GROWTH = 4
# This is about 512 tokens. A model reads a longer text through a window, so the cost stops growing.
_WINDOW_CHARACTERS = 2_000
# Even the shortest text has a fixed cost, which is counted as this many characters.
_OVERHEAD_CHARACTERS = 16

_Item = TypeVar("_Item")


def mask_cost(text_length: int) -> int:
    """Return the cost of a mask in a text of this length, as the characters that a model reads for it."""
    return min(text_length, _WINDOW_CHARACTERS) + _OVERHEAD_CHARACTERS


class Pacer:
    """Cuts a sequence of work into steps of about ten seconds, by timing the steps so far."""

    def __init__(self) -> None:
        # A step has two limits in characters. The first counts only what fits in a model's window. The second
        # counts whole passages, which a function or a long-context model reads.
        self._max_costs = np.full(2, float(_FIRST_STEP_CHARACTERS))

    def steps(self, masks: Sequence[Mask], max_items: int | None = None) -> Iterator[Sequence[Mask]]:
        """Yield consecutive slices of `masks`, each of about ten seconds of work and at most `max_items`."""
        return self.slices(masks, lambda mask: len(mask.passage), max_items)

    def slices(
        self, items: Sequence[_Item], length: Callable[[_Item], int], max_items: int | None = None
    ) -> Iterator[Sequence[_Item]]:
        """Yield consecutive slices of `items`, each sized by how long the caller took over the one before.

        `length` gives the characters of an item. `max_items`, if given, limits the items of a slice.
        """
        start = 0
        while start < len(items):
            end, costs = start, np.zeros(2)
            max_end = min(len(items), start + (max_items or len(items)))
            while end < max_end and (costs < self._max_costs).all():
                costs += mask_cost(length(items[end])), length(items[end])
                end += 1
            began = time.monotonic()
            yield items[start:end]
            seconds = max(time.monotonic() - began, 1e-6)
            # A step that ended before its limit, as a piece's last one does, says little about the speed.
            if (costs >= self._max_costs).any() or seconds > _STEP_SECONDS:
                self._max_costs = np.minimum(costs * _STEP_SECONDS / seconds, _MAX_GROWTH * self._max_costs)
            start = end
