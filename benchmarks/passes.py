"""The exact path beside its baselines. Needs only torch and transformers."""

import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.arithmetic import multiply_adds
from benchmarks.baselines import PipelineLoop, matrix_rate
from benchmarks.report import show_table, timed
from causal_ate.networks.encoder import PackedEncoder
from causal_ate.networks.layers import Tape
from causal_ate.networks.tokens import Ids
from causal_ate.text.masks import Mask


class FlopCounter:
    """Counts the multiply-adds that the fast path needs: no padding, no unread row, no repeat."""

    def __init__(self) -> None:
        self._batches: list[tuple[Any, int, Sequence[Ids], int]] = []

    def watch(self, encoder: PackedEncoder | None, config: Any, outputs: int, targets: int = 1) -> None:
        """Patch `encoder` to record each batch that it runs.

        A proxy pass goes backward once for each of its `targets`.
        """
        assert encoder
        rows = encoder.rows

        def counted(
            sequences: Sequence[Ids], positions: Sequence[int], tape: Tape | None = None
        ) -> torch.Tensor:
            self._batches.append((config, outputs, sequences, 0 if tape is None else targets))
            return rows(sequences, positions, tape)

        encoder.rows = counted  # type: ignore[method-assign]

    def take(self) -> float:
        """Return the FLOPs recorded since the last call, and reset the count."""
        batches, self._batches = self._batches, []
        return 2 * sum(multiply_adds(*batch) for batch in batches)


def compare(
    title: str,
    texts: list[list[Mask]],
    exact: Callable[[list[Mask]], object],
    loop: PipelineLoop,
    flops: FlopCounter,
    device: torch.device,
    dtype: torch.dtype,
    rounds: int = 5,
    baseline_step: int = 1,
) -> None:
    """Time the exact path against the baselines, and print their speeds.

    `texts` holds each text's masks. Contenders take turns, so that a noisy machine slows them alike.
    """
    for warm_up in (exact, loop.one_by_one, loop.batched):
        warm_up(texts[0])
    flops.take()
    seconds: dict[str, float] = dict.fromkeys(("exact", "a", "b"), 0.0)
    done: Counter[str] = Counter()
    rates = []
    for round_index in range(rounds):
        masks = [mask for text in texts[round_index::rounds] for mask in text]
        # (b) gets whole texts, as it would in use: their masks need no padding against each other.
        for name, run, run_masks in (
            ("exact", exact, masks),
            ("a", loop.one_by_one, masks[::baseline_step]),
            ("b", loop.batched, masks),
        ):
            seconds[name] += timed(lambda: run(run_masks))  # noqa: B023
            done[name] += len(run_masks)
        rates.append(matrix_rate(device, dtype))
    speed = {name: done[name] / seconds[name] for name in seconds}
    needed, limit = flops.take() / seconds["exact"], statistics.mean(rates)
    names = {
        "a": "(a) pipelines, one call for each mask",
        "b": "(b) the same, `batch_size=32`",
        "exact": "exact path",
    }
    show_table(
        title,
        ["", "masks timed", "masks/s", "exact path's speed-up"],
        [
            [label, f"{done[name]:,}", f"{speed[name]:,.1f}", f"{speed['exact'] / speed[name]:.2f}"]
            for name, label in names.items()
        ],
        f"Needed arithmetic ran at {needed / 1e9:,.0f} GFLOP/s, {needed / limit:.0%} of (c), the "
        f"matrix-product rate of {limit / 1e9:,.0f} GFLOP/s ({min(rates) / 1e9:,.0f} to "
        f"{max(rates) / 1e9:,.0f} over the rounds).",
        *[f"(a) was timed on every {baseline_step}th mask."] * (baseline_step > 1),
    )
