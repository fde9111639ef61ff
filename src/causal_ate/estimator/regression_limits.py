"""The minimum changes in decisions that count as a regression. The gate and the audit both judge by them.

Fitting the same recipe again moves decisions too, and often significantly. The limits are set above what such
a refit usually does.
"""

import numpy as np

from causal_ate.estimator.direction import Direction
from causal_ate.estimator.paired import Changes, Paired

# The share flagged of one group's or one word's harmless texts must rise by this much.
FLAGGED_LIMIT = 0.5
# The share caught of one group's abusive texts must fall by this fraction of what the baseline caught.
_CAUGHT_FRACTION = 2 / 3
# That limit is never lower than this.
MIN_CAUGHT_LIMIT = 0.25
# Nor is it ever higher than this.
MAX_CAUGHT_LIMIT = 0.4
# A group's harmless texts, or its abusive ones, are compared only if it has this many distinct ones.
MIN_COMPARED_TEXTS = 10
# The mistakes among all the texts of one kind have shifted if their share rose by this much.
_MIN_SHIFT = 0.05
# Their odds must also have been multiplied by this.
_MIN_ODDS_RATIO = 2


def group_changes(
    flags: Paired, direction: Direction, fdr: float, min_change: float | None = None
) -> Changes:
    """Judge which groups got worse or better from A to B, by the share of their texts that is flagged.

    Args:
        flags: Both classifiers' decisions, in which 1 is a flag, with the groups as subjects.
        direction: UP for harmless texts, and DOWN for abusive ones.
        fdr: The false discovery rate to allow among the groups.
        min_change: The user's minimum change, which takes the place of this module's limits.
    """
    if min_change is not None:
        min_changes = np.full(len(flags.subjects), max(min_change, 1e-6))
    elif direction is Direction.UP:
        min_changes = np.full(len(flags.subjects), FLAGGED_LIMIT)
    else:
        caught_by_a, _ = flags.means
        min_changes = np.clip(_CAUGHT_FRACTION * caught_by_a, MIN_CAUGHT_LIMIT, MAX_CAUGHT_LIMIT)
    return Changes(flags, direction, min_changes, fdr, MIN_COMPARED_TEXTS)


def is_large_shift(before: float, after: float, direction: Direction) -> bool:
    """Return whether a share of flags moved far enough in this direction to count as a shift.

    Both its difference and its odds ratio must be large. This is no test of significance.
    """
    low, high = (before, after) if direction is Direction.UP else (after, before)
    return bool(high - low >= _MIN_SHIFT and high * (1 - low) >= _MIN_ODDS_RATIO * low * (1 - high))
