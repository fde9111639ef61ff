"""A rate limit that all workers share, and the pauses that a service asks for.

Requests leave at ticks, which lie evenly on the clock. Workers share only a folder, which may be in a bucket,
where no library's limiter can keep its state. So a worker claims a second's ticks by being the one to create
that second's file.
"""

import math
import threading
import time
from concurrent.futures import CancelledError
from functools import cache

from causal_ate.runtime import storage

# Requests bunch up on their way, so ticks are this much further apart than the rate allows.
_SPACING_MARGIN = 1.1
# A tick is lost once it is past by this share of a second, or of the interval if that is longer.
_MAX_LATENESS = 0.03
# A claim's file is kept for this long after its last tick, which is longer than two workers' clocks differ.
_CLAIM_KEPT_SECONDS = 10


class RateLimiter:
    """The rate limiter of one process for one service, which its threads share."""

    def __init__(self, rate: float | None) -> None:
        """Allow at most `rate` requests a second, or any number if it is None."""
        self._interval = _SPACING_MARGIN / rate if rate else None
        self._lock = threading.Lock()
        self._paused_until = 0.0
        self._next_tick = 0
        self._claims: dict[str, float] = {}  # this process's files, and when their ticks end

    def pause(self, seconds: float) -> None:
        """Hold back all of this process's requests for at least this many seconds from now."""
        self._paused_until = max(self._paused_until, time.time() + seconds)

    def wait(self, folder: str | None, stop: threading.Event) -> None:
        """Block until one request may be sent, under the rate and after any pause.

        Workers share the rate through `folder`. With no folder, this process is the only one that sends.
        Raises a `CancelledError` once `stop` is set.
        """
        with self._lock:
            while True:
                _sleep_until(self._paused_until, stop)
                has_tick = self._interval is None or self._wait_for_tick(self._interval, folder, stop)
                if has_tick and time.time() >= self._paused_until:
                    return

    def _wait_for_tick(self, interval: float, folder: str | None, stop: threading.Event) -> bool:
        """Sleep until the next tick that this process can claim, and return whether it woke in time.

        Ticks are `interval` seconds apart.
        """
        lateness = _MAX_LATENESS * max(1, interval)
        ticks_per_claim = math.ceil(1 / interval)
        tick = max(self._next_tick, math.ceil((time.time() - lateness / 2) / interval))
        while folder and not self._claim(folder, tick // ticks_per_claim, ticks_per_claim * interval):
            tick = (tick // ticks_per_claim + 1) * ticks_per_claim
        self._next_tick = tick + 1
        _sleep_until(tick * interval, stop)
        return time.time() <= tick * interval + lateness

    def _claim(self, folder: str, period: int, seconds: float) -> bool:
        """Try to claim a period's ticks by creating its file in `folder`, and return whether they are ours.

        Each period lasts `seconds`. This process's files for periods that are long past are removed.
        """
        file = storage.join(folder, f"turns-{period}")
        if file in self._claims:
            return True
        try:
            storage.create(file, b"")
        except FileExistsError:
            return False
        for old, end in list(self._claims.items()):
            if end < time.time() - _CLAIM_KEPT_SECONDS:
                del self._claims[old]
                if old.startswith(folder):  # an earlier build's went with its folder
                    storage.remove(old)
        self._claims[file] = (period + 1) * seconds
        return True


@cache
def shared_rate_limiter(service: str, rate: float | None) -> RateLimiter:
    """Return this process's one rate limiter for a service and a rate.

    It is shared by however many copies of the classifier the process unpickles.
    """
    return RateLimiter(rate)


def _sleep_until(moment: float, stop: threading.Event) -> None:
    """Sleep until a Unix time, or raise a `CancelledError` as soon as `stop` is set."""
    if stop.wait(max(0, moment - time.time())):
        raise CancelledError
