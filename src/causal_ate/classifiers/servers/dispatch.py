"""Sending one call's texts in batches, as many at once as the service can hold."""

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from causal_ate.classifiers.servers.client import (
    CONNECTIONS,
    THREAD_NAME,
    Client,
    FilteredError,
    OverloadedError,
    RefusedError,
)
from causal_ate.estimator.arrays import Floats
from causal_ate.text.pairs import Pair

Outcome = Floats | RefusedError  # a text's row of scores, or why it has none


def dispatch(
    client: Client, pairs: list[Pair], score: Callable[[list[Pair]], Floats], is_rate_limited: bool
) -> list[Outcome]:
    """Send the texts in concurrent batches, and return for each its row of scores or its refusal.

    A refused batch is halved, down to the texts that are refused alone. A batch that timed out among others
    is sent again. The caller has charged each text once, and every text that is sent again is charged here or
    by the client.

    Args:
        client: The client, whose limit on concurrency sets the size and the number of batches in flight.
        pairs: The texts with their contexts.
        score: Sends one batch, and returns its scores with shape [text, target].
        is_rate_limited: Whether requests are limited, so that each should be as full as it can be.
    """
    concurrency = client.concurrency
    # Full requests get the most from a rate limit, and many small ones the most from the connections.
    preferred_size = len(pairs) if is_rate_limited else math.ceil(len(pairs) / CONNECTIONS)
    waiting = deque([range(len(pairs))] if pairs else [])
    in_flight: dict[Future[Floats], range] = {}
    outcomes: dict[int, Outcome] = {}
    refused_batches = []
    threads = ThreadPoolExecutor(CONNECTIONS, THREAD_NAME)
    try:
        while waiting or in_flight:
            while waiting and len(in_flight) < (1 if client.is_starting else CONNECTIONS):
                batch = waiting[0][: min(preferred_size, concurrency.batch_size, concurrency.capacity)]
                if in_flight and sum(map(len, in_flight.values())) + len(batch) > concurrency.capacity:
                    break
                if rest := waiting.popleft()[len(batch) :]:
                    waiting.appendleft(rest)
                in_flight[threads.submit(score, pairs[batch.start : batch.stop])] = batch
            for future in wait(in_flight, return_when=FIRST_COMPLETED).done:
                batch = in_flight.pop(future)
                try:
                    outcomes.update(zip(batch, future.result(), strict=True))
                except OverloadedError:
                    client.meter.charge(len(batch))
                    waiting.append(batch)
                except RefusedError as refusal:
                    if len(batch) == 1:
                        outcomes[batch.start] = refusal
                        continue
                    client.meter.charge(len(batch))
                    middle = math.ceil(len(batch) / 2)
                    waiting.extend([batch[:middle], batch[middle:]])
                    if not isinstance(refusal, FilteredError):
                        refused_batches.append(batch)
    finally:
        client.stop.set()
        threads.shutdown(wait=False, cancel_futures=True)
    for batch in refused_batches:
        # If none of its texts was refused alone, the batch was refused for its size.
        if not any(isinstance(outcomes[index], RefusedError) for index in batch):
            concurrency.batch_size = min(concurrency.batch_size, math.ceil(len(batch) / 2))
    return [outcomes[index] for index in range(len(pairs))]
