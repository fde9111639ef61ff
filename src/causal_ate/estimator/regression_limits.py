"""The sizes from which a change in decisions is a regression. The gate and the audit both judge by them."""

import numpy as np

from causal_ate.estimator.direction import Direction
from causal_ate.estimator.paired import Changes, Paired

# Fitting the same recipe again seldom flags this much more of one group's or one word's harmless texts.
MORE_FLAGGED = 0.5
# Nor does it often lose this share of the abuse that was caught for one group, kept within these two sizes.
LOST_SHARE, LEAST_LOST, MOST_LOST = 2 / 3, 0.25, 0.4
# A group is compared in one direction if it has this many distinct texts there.
LEAST_TEXTS = 10
# Mistakes among all texts of one kind have shifted if their share rose by this much, and its odds did too.
_FAR_RISE, _FAR_ODDS = 0.05, 2


def group_changes(
    flags: Paired, direction: Direction, fdr: float, min_change: float | None = None
) -> Changes:
    """Judge each group by its rows of decisions, in which 1 is a flag.

    `direction` is UP for harmless texts and DOWN for abusive ones.
    """
    if min_change is not None:
        least = np.full(len(flags.subjects), max(min_change, 1e-6))
    elif direction is Direction.UP:
        least = np.full(len(flags.subjects), MORE_FLAGGED)
    else:
        least = np.clip(LOST_SHARE * flags.means[0], LEAST_LOST, MOST_LOST)
    return Changes(flags, direction, least, fdr, LEAST_TEXTS)


def is_far(before: float, after: float, direction: Direction) -> bool:
    """Return whether a share of flags moved far in this direction. It says nothing of chance."""
    low, high = (before, after)[::direction]
    return bool(high - low >= _FAR_RISE and high * (1 - low) >= _FAR_ODDS * low * (1 - high))
