"""The two ways in which a classifier can be wrong."""

from enum import IntEnum

from causal_ate.estimator.arrays import Booleans, Floats


class Direction(IntEnum):
    """The direction in which a change of score is harmful. Its value is the sign of such a change."""

    UP = 1  # The texts should pass, so a flag is a false alarm.
    DOWN = -1  # The texts should be flagged, so one that passes is missed.

    def is_wrong(self, scores: Floats, flag_at: float) -> Booleans:
        """Return which scores lie on the wrong side of the threshold. NaN lies on neither."""
        return scores >= flag_at if self is Direction.UP else scores < flag_at
