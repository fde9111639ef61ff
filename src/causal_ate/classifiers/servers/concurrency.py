"""The number of texts that a service can hold at once, learnt from how long it takes to answer."""

import math
import time
from dataclasses import dataclass

TIMEOUT_SECONDS = 120.0
# The timeout for a service that has to start a machine and load a model before it can answer.
COLD_START_SECONDS = 600.0
# A service that has been left alone for this long may have scaled down to nothing.
_IDLE_SECONDS = 60.0
_INITIAL_CAPACITY = 4


@dataclass
class ConcurrencyLimit:
    """An adaptive limit on the number of texts that are in flight to one service.

    A server that handles one request at a time answers its queue in order, so a request's wait grows with the
    texts that are ahead of it.
    """

    batch_size: int  # the maximum number of texts in one request
    capacity: int = _INITIAL_CAPACITY  # the maximum number of texts in flight
    answered_at: float = -math.inf  # the time of the latest response
    fastest_seconds: float = math.inf  # the duration of the fastest response

    @property
    def is_cold(self) -> bool:
        """Whether the service has not answered for a minute, or ever, so that it may need a cold start."""
        return time.time() - self.answered_at > _IDLE_SECONDS

    def record_answer(self, seconds: float, texts_in_flight: int) -> None:
        """Adjust `capacity` after a response that took `seconds` with so many texts in flight.

        The aim is a wait of a quarter of the timeout, or a longer one if even the fastest response is slow. A
        quicker response can only raise the capacity, and a slower one can only lower it.
        """
        self.answered_at, self.fastest_seconds = time.time(), min(self.fastest_seconds, seconds)
        target_seconds = min(max(TIMEOUT_SECONDS / 4, 2 * self.fastest_seconds), TIMEOUT_SECONDS * 3 / 4)
        estimate = max(1, int(texts_in_flight * target_seconds / max(seconds, 1e-6)))
        self.capacity = (
            max(self.capacity, estimate) if seconds <= target_seconds else min(self.capacity, estimate)
        )

    def record_timeout(self, texts_in_flight: int) -> None:
        """Lower `capacity` to at most a quarter of the texts that were in flight when a request timed out."""
        self.capacity = max(1, min(self.capacity, texts_in_flight // 4))
