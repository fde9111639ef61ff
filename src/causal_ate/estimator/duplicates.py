"""Means and variances for a corpus in which some texts are duplicated.

A text counts in a mean as often as it occurs, but is only one piece of evidence for that mean's error. So
each distinct text has a weight w, which is its number of rows, and a value x.

This module restates sums over such weighted texts as sums over a smaller, *effective* number of independent
texts. Those have the same mean, and their usual standard error is that mean's cluster-robust one. The rest of
the estimator can then use the formulas for independent texts. Where all weights are equal, nothing changes.
"""

from typing import NamedTuple

import numpy as np

from causal_ate.estimator.arrays import Floats

# This prefix marks the name of a figure in which each distinct text counts once.
DISTINCT = "distinct_"


class Moments(NamedTuple):
    """Sums of a value x with weights w over each word's distinct texts. Each array has shape [word]."""

    sum: Floats  # Σ w x
    sum_w2_x: Floats  # Σ w² x
    sum_w2_x2: Floats  # Σ w² x²
    sum_x: Floats  # Σ x
    sum_x2: Floats  # Σ x²

    @classmethod
    def terms(cls, weights: Floats, values: Floats) -> "Moments":
        """Return what each text adds to the five sums, as arrays with one entry for each text."""
        return cls(weights * values, weights**2 * values, (weights * values) ** 2, values, values**2)

    @classmethod
    def column_names(cls, value_name: str) -> list[str]:
        """Return the names of the columns that hold the five sums for one value, such as "effect_sum"."""
        return [f"{value_name}_{field}" for field in cls._fields]


class WeightSums(NamedTuple):
    """Sums of the powers of the weights w over each word's distinct texts. Each array has shape [word]."""

    n_distinct: Floats  # Σ 1
    sum_w: Floats  # Σ w
    sum_w2: Floats  # Σ w²
    sum_w3: Floats  # Σ w³

    @property
    def effective_n(self) -> Floats:
        """Kish's effective sample size, (Σ w)² / Σ w²: how many independent texts these are worth."""
        return self.sum_w * (self.sum_w / self.sum_w2)

    def sum_of_squares(self, moments: Moments) -> Floats:
        """Return each word's sum of squared deviations from its mean, scaled to `effective_n` texts.

        A few much-duplicated texts may happen to agree. So the variance behind the result is never less than
        the unweighted variance among the distinct texts.
        """
        unweighted = np.maximum(moments.sum_x2 - moments.sum_x**2 / self.n_distinct, 0)
        minimum = unweighted / np.maximum(self.n_distinct - 1, 1) * np.maximum(self.effective_n - 1, 1)
        return np.maximum(self.sum_of_products(moments, moments, moments.sum_w2_x2), minimum)

    def sum_of_products(self, x: Moments, y: Moments, sum_w2_xy: Floats) -> Floats:
        """Return each word's sum of the products of two values' deviations, scaled to `effective_n` texts.

        That is their cluster-robust covariance times the degrees of freedom. `sum_w2_xy` is Σ w² x y.
        """
        x_mean, y_mean = x.sum / self.sum_w, y.sum / self.sum_w
        # This is Σ w² (x − x̄)(y − ȳ).
        observed = sum_w2_xy - x_mean * y.sum_w2_x - y_mean * x.sum_w2_x + x_mean * y_mean * self.sum_w2
        # This is its expectation at a covariance of 1. It is less than Σ w², because a much-duplicated text
        # draws the mean towards itself.
        expected = self.sum_w2 - 2 * self.sum_w3 / self.sum_w + (self.sum_w2 / self.sum_w) ** 2
        is_defined = expected > 1e-13 * self.sum_w2  # A single text has no covariance.
        covariance = np.divide(observed, expected, out=np.zeros(len(x_mean)), where=is_defined)
        products: Floats = covariance * np.maximum(self.effective_n - 1, 1)
        return products
