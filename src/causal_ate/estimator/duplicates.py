"""Copies of a text weigh in a mean as often as they occur, and are one piece of evidence for its error.

Sums over weighted texts are restated here as those of so many independent texts, with the same mean and
that mean's cluster-robust error. Where all weights are equal, the texts stand for themselves.
"""

from typing import NamedTuple

import numpy as np

from causal_ate.estimator.arrays import Floats

# Before the name of a figure in which each distinct text counts once.
DISTINCT = "distinct_"


class Moments(NamedTuple):
    """Sums of a value x over each word's distinct texts, whose weights are w."""

    sum: Floats  # of w x
    cross: Floats  # of w² x
    squares: Floats  # of w² x²
    plain: Floats  # of x
    plain_squares: Floats

    @classmethod
    def terms(cls, weights: Floats, values: Floats) -> "Moments":
        return cls(weights * values, weights**2 * values, (weights * values) ** 2, values, values**2)

    @classmethod
    def names(cls, value: str) -> list[str]:
        return [f"{value}_{field}" for field in cls._fields]


class Weights(NamedTuple):
    """Sums of 1, w, w² and w³ over each word's distinct texts."""

    texts: Floats
    total: Floats
    squares: Floats
    cubes: Floats

    @property
    def n(self) -> Floats:
        """The number of independent texts that they are worth, by Kish's formula."""
        return self.total * (self.total / self.squares)

    def scatter(self, values: Moments) -> Floats:
        """The sum of squared deviations of those `n` texts.

        The few much-copied texts may happen to agree, so the variance is at least that of one copy of each.
        """
        plain = np.maximum(values.plain_squares - values.plain**2 / self.texts, 0)
        least = plain / np.maximum(self.texts - 1, 1) * np.maximum(self.n - 1, 1)
        return np.maximum(self.joint_scatter(values, values, values.squares), least)

    def joint_scatter(self, first: Moments, second: Moments, products: Floats) -> Floats:
        """The sum of products of two values' deviations. `products` is the sum of w² x y."""
        x, y = first.sum / self.total, second.sum / self.total
        found = products - x * second.cross - y * first.cross + x * y * self.squares
        # What is expected of that at a variance of 1. A much-copied text draws the mean towards itself.
        expected = self.squares - 2 * self.cubes / self.total + (self.squares / self.total) ** 2
        variance = np.divide(found, expected, out=np.zeros(len(x)), where=expected > 1e-13 * self.squares)
        scatter: Floats = variance * np.maximum(self.n - 1, 1)
        return scatter
