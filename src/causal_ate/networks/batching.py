"""Running sequences through a model in batches of about equal token counts."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

from causal_ate.networks.devices import is_out_of_memory, release_memory

# Tensors that each have one row for each sequence.
Outputs = tuple[torch.Tensor, ...]
# Runs a model on the sequences that have the given indices. See `Batcher.run`.
Forward = Callable[[list[int]], Outputs]

# The tokens in one batch, by the type of device. A CPU's batch should about fit in its cache, and a GPU
# needs far more to be kept busy.
TOKEN_BUDGETS = {"cpu": 2048, "mps": 8192, "cuda": 65536}
# A row of probabilities over the vocabulary takes the memory of about this many tokens, so a shorter
# sequence counts as this long.
_MIN_TOKEN_COST = 8
# The number of batches that a CPU runs side by side, each on its share of the cores.
_CPU_STREAMS = 2


class Batcher:
    """Cuts sequences into batches that fit a device, and runs a model on them.

    Attributes:
        budget: The number of tokens to aim for in a batch. It is halved whenever the device runs out of
            memory.
    """

    def __init__(self, device: torch.device, overlap: bool = False) -> None:
        """Set the token budget that suits `device`.

        With `overlap`, a batch starts as soon as enough sequences are known, so that a GPU works on it while
        the CPU tokenises the next. Without it, all the sequences are sorted by length first.
        """
        self.device = device
        self.budget = TOKEN_BUDGETS[device.type]
        self._overlap = overlap

    def run(self, forward: Forward, lengths: Iterable[int]) -> Outputs:
        """Run `forward` on every sequence, in batches, and return its outputs in the sequences' order.

        Args:
            forward: Takes the indices of a batch's sequences, sorted by length. Its first output is each
                row's position in the result, and its other outputs are the rows themselves.
            lengths: The number of tokens in each sequence. It may be a lazy iterator.

        Returns:
            The outputs of `forward` after the first, each [rows, ...] and on the CPU. The tuple is empty if
            there are no sequences.
        """
        results: list[Outputs] = []
        known_lengths: list[int] = []
        n_started = waiting_tokens = 0
        for length in lengths:
            cost = max(length, _MIN_TOKEN_COST)
            if self._overlap and waiting_tokens and waiting_tokens + cost > self.budget:
                results += self._dispatch(forward, known_lengths, n_started)
                n_started, waiting_tokens = len(known_lengths), 0
            known_lengths.append(length)
            waiting_tokens += cost
        if not known_lengths:
            return ()
        results += self._dispatch(forward, known_lengths, n_started)
        # The one point at which the host waits for the device.
        positions, *outputs = (torch.cat(parts).cpu() for parts in zip(*results, strict=True))
        order = positions.argsort()
        return tuple(output[order] for output in outputs)

    def _dispatch(self, forward: Forward, lengths: list[int], first: int) -> list[Outputs]:
        """Start the batches of the sequences from index `first` on, and return each batch's outputs.

        The outputs stay on the device. If it runs out of memory, the budget is halved and all these batches
        run again, until the budget is no more than the shortest sequence.
        """
        order = sorted(range(first, len(lengths)), key=lengths.__getitem__)
        while True:
            try:
                return self._run_batches(torch.inference_mode()(forward), self._cut_batches(order, lengths))
            except RuntimeError as error:
                if not is_out_of_memory(error) or self.budget <= max(_MIN_TOKEN_COST, lengths[order[0]]):
                    raise
                self.budget //= 2
            # The error holds the batch's tensors until its `except` block ends, so they are freed only here.
            release_memory(self.device)

    def _n_streams(self) -> int:
        """Return how many batches run side by side: two on a CPU whose threads divide evenly, else one."""
        if self.device.type == "cpu" and torch.get_num_threads() % _CPU_STREAMS == 0:
            return _CPU_STREAMS
        return 1

    def _cut_batches(self, order: list[int], lengths: Sequence[int]) -> list[list[int]]:
        """Cut the sequence indices in `order` into consecutive batches of about equal token counts.

        The number of batches is rounded up to a multiple of the streams, so that no stream is left idle.
        """
        costs = [max(lengths[index], _MIN_TOKEN_COST) for index in order]
        total, n_streams = sum(costs), self._n_streams()
        n_batches = math.ceil(total / self.budget / n_streams) * n_streams
        batches: list[list[int]] = [[] for _ in range(n_batches)]
        tokens_so_far = 0
        for index, cost in zip(order, costs, strict=True):
            batches[tokens_so_far * n_batches // total].append(index)
            tokens_so_far += cost
        return [batch for batch in batches if batch]

    def _run_batches(self, forward: Forward, batches: list[list[int]]) -> list[Outputs]:
        """Return the outputs of `forward` for each batch. On a CPU, two batches may run at once."""
        if self._n_streams() == 1 or len(batches) == 1:
            return [forward(batch) for batch in batches]
        # Two batches side by side, each on half the cores, never wait for each other, and one's Python
        # overlaps the other's arithmetic.
        threads = torch.get_num_threads()

        def run_on_half(batch: list[int]) -> Outputs:
            """Run `forward` on one batch, with half of torch's threads."""
            if torch.get_num_threads() != threads // _CPU_STREAMS:
                torch.set_num_threads(threads // _CPU_STREAMS)
            return forward(batch)

        try:
            return list(_stream_pool().map(run_on_half, batches))
        finally:
            torch.set_num_threads(threads)  # new threads inherit the last value that any thread set


@cache
def _stream_pool() -> ThreadPoolExecutor:
    """Return the process's one pool of threads on which CPU batches run side by side."""
    return ThreadPoolExecutor(_CPU_STREAMS, thread_name_prefix="causal-ate-stream")
