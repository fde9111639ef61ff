"""When a request may leave: under one rate for all workers, and not while the service asks for a pause.

Turns lie evenly on the clock. Workers share only a folder, which may be in a bucket, where no library's
limiter can keep its state. So a worker claims a second's turns by being the one to create that second's file.
"""

import math
import threading
import time
from concurrent.futures import CancelledError
from functools import cache

from causal_ate.runtime import storage

# Requests bunch up on their way, so turns are this much further apart than the rate allows.
_SPACING = 1.1
# A turn is lost once it is past by this share of a second, or of the gap if that is longer.
_LATENESS = 0.03
# Longer than the clocks of two workers differ.
_CLAIM_KEPT_SECONDS = 10


class Turns:
    def __init__(self, rate: float | None) -> None:
        self._gap = _SPACING / rate if rate else None
        self._lock = threading.Lock()
        self._paused_until = 0.0
        self._next = 0
        self._claims: dict[str, float] = {}  # this process's files, and when their turns end

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.time() + seconds)

    def wait(self, folder: str | None, stop: threading.Event) -> None:
        """With no `folder`, this process is the only one that asks."""
        with self._lock:
            while True:
                _sleep_until(self._paused_until, stop)
                has_turn = self._gap is None or self._take(self._gap, folder, stop)
                if has_turn and time.time() >= self._paused_until:
                    return

    def _take(self, gap: float, folder: str | None, stop: threading.Event) -> bool:
        lateness, in_claim = _LATENESS * max(1, gap), math.ceil(1 / gap)
        turn = max(self._next, math.ceil((time.time() - lateness / 2) / gap))
        while folder and not self._claim(folder, turn // in_claim, in_claim * gap):
            turn = (turn // in_claim + 1) * in_claim
        self._next = turn + 1
        _sleep_until(turn * gap, stop)
        return time.time() <= turn * gap + lateness

    def _claim(self, folder: str, number: int, seconds: float) -> bool:
        file = storage.join(folder, f"turns-{number}")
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
        self._claims[file] = (number + 1) * seconds
        return True


@cache
def turns_at(service: str, rate: float | None) -> Turns:
    """One for a process, however many copies of the classifier it unpickles."""
    return Turns(rate)


def _sleep_until(moment: float, stop: threading.Event) -> None:
    if stop.wait(max(0, moment - time.time())):
        raise CancelledError
