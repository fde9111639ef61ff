"""Estimates a panel's profile, its summary and its test of parallel trends, with a multiplier bootstrap.

The profile has two estimates for each cohort at each checkpoint. `diff` is the cohort's mean outcome minus
the controls'. `did` is the difference-in-differences: the same contrast of the changes since a base
checkpoint. They follow Lesci et al. 2024.

A trained unit's multiplier is its count in a resample of its group. Unlike a sign, that carries the group's
skew into the draws, which the bands of small cohorts need. A control's multiplier is a random sign. One set
of draws then serves every base checkpoint, since a draw's own standard error follows from its mean.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Floats
from causal_ate.memorisation.design import Design, Integers
from causal_ate.table.profile_format import PROFILE, SUMMARY

# The probability that a band covers all its cells at once.
LEVEL = 0.95
# The number of bootstrap draws is one short of a round number, so that the quantile falls on a draw.
DRAWS = 1_999
# This bounds the memory of a block of draws.
_MAX_BLOCK_MULTIPLIERS = 2_000_000


class GroupMeans(NamedTuple):
    """The mean of each column of one group's values, with its bootstrap draws.

    Attributes:
        n_units: The number of units that have a value, of shape (columns,).
        mean: The mean of the values, of shape (columns,).
        variance: The variance of the values, with ddof 0, of shape (columns,).
        mean_errors: Each draw's mean minus `mean`, of shape (draws, columns).
        drawn_variance: The variance of the values within each draw, of shape (draws, columns).
    """

    n_units: Integers
    mean: Floats
    variance: Floats
    mean_errors: Floats
    drawn_variance: Floats


@dataclass(frozen=True)
class Bootstrap:
    """A multiplier bootstrap of group means, which takes `draws` draws from `generator` at each call."""

    draws: int
    generator: np.random.Generator

    def trained_means(self, values: Floats) -> GroupMeans:
        """Return the column means of trained units' `values`, bootstrapped by resampling the units.

        `values` has shape (units, columns), with NaN where a unit has no value in a column.
        """
        has_value = ~np.isnan(values)
        n_units = has_value.sum(axis=0)
        mean = np.nansum(values, axis=0) / n_units
        residuals = np.where(has_value, values - mean, 0)
        # One product gives each draw's count, sum and sum of squares in every column.
        powers = np.hstack([has_value, residuals, residuals**2])
        n_rows = len(values)
        moments = [self._resample_counts(draws, n_rows) @ powers for draws in self._block_sizes(n_rows)]
        drawn_units, sums, sums_of_squares = np.hsplit(np.vstack(moments), 3)
        mean_errors = sums / drawn_units.clip(min=1)
        mean_squares = sums_of_squares / drawn_units.clip(min=1)
        variance = (residuals**2).sum(axis=0) / n_units
        return GroupMeans(n_units, mean, variance, mean_errors, mean_squares - mean_errors**2)

    def control_means(self, values: Floats) -> GroupMeans:
        """Return the column means of the controls' `values`, bootstrapped by giving residuals random signs.

        `values` has shape (units, columns), and has no NaN.
        """
        n_units, residuals = len(values), values - values.mean(axis=0)
        sums = [self._random_signs(draws, n_units) @ residuals for draws in self._block_sizes(n_units)]
        return _signed_means(values, np.vstack(sums) / n_units)

    def _block_sizes(self, n_units: int) -> list[int]:
        """Split the draws into blocks whose multipliers fit in memory, and return each block's size."""
        size = max(1, _MAX_BLOCK_MULTIPLIERS // n_units)
        return [min(size, self.draws - start) for start in range(0, self.draws, size)]

    def _resample_counts(self, draws: int, n_units: int) -> Floats:
        """Return how often each unit occurs in each of `draws` resamples, of shape (draws, n_units)."""
        # Each draw's picks are offset into a range of their own, so that one `bincount` counts all draws.
        picks = self.generator.integers(n_units, size=(draws, n_units)) + n_units * np.arange(draws)[:, None]
        return np.bincount(picks.ravel(), minlength=picks.size).reshape(picks.shape).astype(float)

    def _random_signs(self, draws: int, n_units: int) -> Floats:
        """Return an array of shape (draws, n_units) in which each entry is 1 or -1 with equal probability."""
        return np.where(self.generator.integers(2, size=(draws, n_units), dtype=bool), 1.0, -1.0)


def control_changes(controls: GroupMeans, values: Floats, bases: Integers) -> GroupMeans:
    """Return the controls' mean change in each column since its base column, under the same draws.

    `values` are the controls' outcomes, of shape (units, columns), and `controls` are their bootstrapped
    means. `bases` holds the index of each column's base column.
    """
    return _signed_means(values - values[:, bases], controls.mean_errors - controls.mean_errors[:, bases])


def _signed_means(values: Floats, mean_errors: Floats) -> GroupMeans:
    """Return the column means of `values`, given the `mean_errors` of a bootstrap with random signs.

    A sign leaves a squared residual as it is, so a draw's variance is the sample's minus its squared error.
    """
    variance = values.var(axis=0)
    n_units = np.full(len(variance), len(values))
    return GroupMeans(n_units, values.mean(axis=0), variance, mean_errors, variance - mean_errors**2)


class Difference(NamedTuple):
    """The difference between two groups' means in each column, with its bootstrap draws."""

    estimate: Floats  # shape (columns,)
    se: Floats  # the standard errors, of shape (columns,), with NaN where a group has only one unit
    t_statistics: Floats  # |t| of shape (draws, columns), with 0 where the standard error is NaN or about 0


def difference(treated: GroupMeans, controls: GroupMeans, rounding: float) -> Difference:
    """Return the `treated` means minus those of the `controls`, with standard errors and bootstrap |t|.

    A standard error of `rounding` or less belongs to values that do not vary, so its column's draws are 0.
    """
    variance = treated.variance / treated.n_units + controls.variance / controls.n_units
    se = np.where((treated.n_units > 1) & (controls.n_units > 1), np.sqrt(variance), np.nan)
    drawn_variance = treated.drawn_variance / treated.n_units + controls.drawn_variance / controls.n_units
    with np.errstate(divide="ignore", invalid="ignore"):
        t_statistics = abs(treated.mean_errors - controls.mean_errors) / np.sqrt(drawn_variance.clip(min=0))
    t_statistics[:, ~(se > rounding)] = 0
    # A draw in which two groups of two cancel gives 0 / 0, which counts as 0.
    t_statistics = np.nan_to_num(t_statistics, posinf=np.inf, copy=False)
    return Difference(treated.mean - controls.mean, se, t_statistics)


def critical_value(max_t: Floats) -> float:
    """Return the half-width of a simultaneous band, in standard errors, or NaN if it is infinite.

    It is the LEVEL quantile of `max_t`, which holds each bootstrap draw's largest |t|.
    """
    value = float(np.sort(max_t)[math.ceil(LEVEL * (len(max_t) + 1)) - 1])
    return value if math.isfinite(value) else math.nan


def p_value(statistic: float, max_t: Floats) -> float:
    """Return the bootstrap p-value of an observed largest |t|, given each draw's largest in `max_t`."""
    return (1 + int((max_t >= statistic).sum())) / (1 + len(max_t))


# A difference below this share of the largest outcome counts as rounding error. It is far above what
# subtracting floats leaves, and far below any real variation.
_ROUNDING = 1e-13

_Columns = dict[str, Any]


class TrendTest(NamedTuple):
    """The test of parallel trends, whose hypothesis is that `did` is 0 in every cell before training.

    Attributes:
        cells: The number of cells that were tested.
        p_value: The bootstrap p-value of the largest |t| among them.
        cohort: The cohort of the cell with that largest |t|.
        step: The checkpoint step of that cell.
    """

    cells: int
    p_value: float
    cohort: int
    step: int


class Estimates(NamedTuple):
    """Everything that is estimated from a panel.

    Attributes:
        profile: A row for each cohort and checkpoint, with the columns of PROFILE.
        summary: A row for each lag from 0 up, with the columns of SUMMARY.
        critical_values: The half-width in standard errors of the bands "diff", "did" and "summary", or None
            where there is no band.
        parallel_trends: The test, or None if no cell before training has a standard error.
    """

    profile: pa.Table
    summary: pa.Table
    critical_values: dict[str, float | None]
    parallel_trends: TrendTest | None


def estimate_profile(design: Design, outcomes: Floats, seed: int = 0, draws: int = DRAWS) -> Estimates:
    """Estimate the memorisation profile of a panel, with its bands, summary and test of parallel trends.

    Args:
        design: The units' cohorts and the checkpoints' steps. It must have passed the design's checks.
        outcomes: The outcomes, of shape (units, checkpoints).
        seed: The seed of the bootstrap.
        draws: The number of bootstrap draws.
    """
    bootstrap = Bootstrap(draws, np.random.default_rng(seed))
    rounding = _ROUNDING * float(abs(outcomes).max())
    # Each draw's largest |t| so far: over all cells for each estimator, and over `did` before training.
    max_t = {name: np.zeros(draws) for name in ("diff", "did", "before")}
    rows = []
    for labels, diff, did in _cohort_estimates(design, outcomes, bootstrap, rounding):
        before = did.t_statistics[:, labels["lag"] < 0]
        for name, t_statistics in (
            ("diff", diff.t_statistics),
            ("did", did.t_statistics),
            ("before", before),
        ):
            max_t[name] = np.maximum(max_t[name], t_statistics.max(axis=1))
        rows.append(labels | _estimate_columns("diff", diff) | _estimate_columns("did", did))
    profile = {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
    no_base = profile["step"] == design.steps[0]
    profile["did"][no_base] = profile["did_se"][no_base] = np.nan
    profile["base_step"] = pa.array(profile["base_step"], mask=no_base)

    summary, by_lag = _summary_by_lag(design, outcomes, bootstrap, rounding)
    summary |= _estimate_columns("did", by_lag)
    critical = {
        "diff": _add_band(profile, "diff", max_t["diff"]),
        "did": _add_band(profile, "did", max_t["did"]),
        "summary": _add_band(summary, "did", by_lag.t_statistics.max(axis=1)),
    }
    trends = _test_trends(profile, max_t["before"], rounding)
    return Estimates(_to_table(profile, PROFILE), _to_table(summary, SUMMARY), critical, trends)


def _cohort_estimates(
    design: Design, outcomes: Floats, bootstrap: Bootstrap, rounding: float
) -> Iterator[tuple[_Columns, Difference, Difference]]:
    """Yield each cohort's identifying columns, its `diff` and its `did`, at every checkpoint.

    After training, the base of `did` is the last checkpoint before training. Before training, it is the
    previous checkpoint. All cohorts share the controls' bootstrap draws.
    """
    control_values = outcomes[~design.trained]
    controls = bootstrap.control_means(control_values)
    cohorts = np.unique(design.cohorts[design.trained])
    onsets, indices = design.onsets(cohorts), np.arange(len(design.steps))
    for onset in np.unique(onsets):
        # The first checkpoint has no base, and stands in as its own.
        bases = (np.minimum(indices, onset) - 1).clip(min=0)
        control_mean_changes = control_changes(controls, control_values, bases)
        for cohort in cohorts[onsets == onset]:
            values = outcomes[design.cohorts == cohort]
            means = bootstrap.trained_means(values)
            changes = bootstrap.trained_means(values - values[:, bases])
            labels = {
                "cohort": np.full(len(indices), cohort),
                "step": design.steps,
                "base_step": design.steps[bases],
                "lag": indices - onset,
                "n_units": means.n_units,
            }
            yield (
                labels,
                difference(means, controls, rounding),
                difference(changes, control_mean_changes, rounding),
            )


def _summary_by_lag(
    design: Design, outcomes: Floats, bootstrap: Bootstrap, rounding: float
) -> tuple[_Columns, Difference]:
    """Return the summary's identifying columns, and the mean `did` at each lag, weighted by cohort size.

    That mean is again a difference of two groups, so it is bootstrapped in the same way. A trained unit's
    value is its change since its base, minus the controls' mean change. A control's value is its own change
    about that mean, weighted as the cohorts are.
    """
    n_checkpoints = len(design.steps)
    seen = design.trained & (design.cohorts <= design.steps[-1])
    cohorts, values = design.cohorts[seen], outcomes[seen]
    onsets = design.onsets(cohorts)
    control_values = outcomes[~design.trained]
    trend = control_values.mean(axis=0)
    n_lags = n_checkpoints - onsets.min()
    effects = np.full((len(values), n_lags), np.nan)
    # Each lag's contrast of the controls' checkpoints, summed over the trained units that reach the lag.
    weights = np.zeros((n_checkpoints, n_lags))
    n_units: Integers = np.zeros(n_lags, dtype=np.int64)
    steps_since = np.zeros(n_lags)
    for onset in np.unique(onsets):
        members, lags = onsets == onset, np.arange(n_checkpoints - onset)
        size = int(members.sum())
        detrended = values[members, onset - 1 :] - trend[onset - 1 :]
        effects[members, : len(lags)] = detrended[:, 1:] - detrended[:, :1]
        weights[onset + lags, lags] += size
        weights[onset - 1, lags] -= size
        n_units[lags] += size
        steps_since[lags] += size * (design.steps[onset:] - cohorts[members].mean())
    controls = bootstrap.control_means((control_values - trend) @ (weights / n_units))
    labels = {"lag": np.arange(n_lags), "n_units": n_units, "steps_since": steps_since / n_units}
    return labels, difference(bootstrap.trained_means(effects), controls, rounding)


def _test_trends(profile: _Columns, max_t: Floats, rounding: float) -> TrendTest | None:
    """Test whether `did` is 0 in all cells before training, or return None if none has a standard error.

    `max_t` holds each bootstrap draw's largest |t| over those cells. In a cell whose standard error is at
    most `rounding`, |t| is infinite if the estimate exceeds `rounding`, and otherwise 0.
    """
    cells = np.flatnonzero((profile["lag"] < 0) & ~np.isnan(profile["did_se"]))
    if not len(cells):
        return None
    magnitude, se = abs(profile["did"][cells]), profile["did_se"][cells]
    t_statistics = np.where(magnitude > rounding, np.inf, 0.0)
    np.divide(magnitude, se, out=t_statistics, where=se > rounding)
    farthest = cells[t_statistics.argmax()]
    p = p_value(t_statistics.max(), max_t)
    return TrendTest(len(cells), p, int(profile["cohort"][farthest]), int(profile["step"][farthest]))


def _estimate_columns(name: str, difference: Difference) -> _Columns:
    """Return the estimates of `difference` as the column `name`, and their standard errors as `name`_se."""
    return {name: difference.estimate, f"{name}_se": difference.se}


def _add_band(columns: _Columns, name: str, max_t: Floats) -> float | None:
    """Add the low and high ends of the simultaneous band around the column `name` to `columns`.

    `max_t` holds each bootstrap draw's largest |t|. Return the critical value, or None if no row has a band.
    """
    critical = critical_value(max_t)
    half_width = critical * columns[f"{name}_se"]
    columns[f"{name}_low"], columns[f"{name}_high"] = columns[name] - half_width, columns[name] + half_width
    return None if np.isnan(half_width).all() else critical


def _to_table(columns: _Columns, schema: pa.Schema) -> pa.Table:
    """Return `columns` as an Arrow table with `schema`, with null in place of NaN."""
    return pa.table([pa.array(columns[name], from_pandas=True) for name in schema.names], schema=schema)
