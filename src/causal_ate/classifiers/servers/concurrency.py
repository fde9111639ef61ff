"""How many texts a service can hold at once, learnt from how long it takes to answer."""

import math
import time
from dataclasses import dataclass

TIMEOUT_SECONDS = 120.0
# For a service that has to start a machine and load a model before it can answer.
COLD_START_SECONDS = 600.0
# A service that has been left alone for this long may have scaled down to nothing.
_IDLE_SECONDS = 60.0
_FIRST_CAPACITY = 4


@dataclass
class Pace:
    """A server with one slot answers its queue in turn, so a wait grows with the texts that are ahead."""

    batch_size: int  # the most texts in one request
    capacity: int = _FIRST_CAPACITY  # the most texts in flight
    answered_at: float = -math.inf
    fastest_seconds: float = math.inf

    @property
    def is_cold(self) -> bool:
        return time.time() - self.answered_at > _IDLE_SECONDS

    def record_answer(self, seconds: float, texts_in_flight: int) -> None:
        """Aim for waits of a quarter of the timeout, or longer ones if even the fastest answer is slow."""
        self.answered_at, self.fastest_seconds = time.time(), min(self.fastest_seconds, seconds)
        aim = min(max(TIMEOUT_SECONDS / 4, 2 * self.fastest_seconds), TIMEOUT_SECONDS * 3 / 4)
        estimate = max(1, int(texts_in_flight * aim / max(seconds, 1e-6)))
        self.capacity = max(self.capacity, estimate) if seconds <= aim else min(self.capacity, estimate)

    def record_timeout(self, texts_in_flight: int) -> None:
        self.capacity = max(1, min(self.capacity, texts_in_flight // 4))
