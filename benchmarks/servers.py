"""Builds against a mock service on loopback: their speed and their intervals."""

import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from unittest import mock

import pandas as pd

import causal_ate
from benchmarks.builds import Bench
from benchmarks.corpora import NEUTRAL_WORDS, SOURCES
from benchmarks.report import show_table, timed
from causal_ate.classifiers.servers import client, dispatch
from tests.servers.mock_service import Service, score

_SETTINGS = {"replace_with": NEUTRAL_WORDS, "progress": False}


def _tweets(bench: Bench, count: int) -> list[str]:
    return random.Random(0).sample(SOURCES["olid"].read(bench.corpora)[0], count)


def _build(texts: list[str], service: Service, **settings: Any) -> Any:
    return causal_ate.build(
        texts, classifier=service.url, api="moderations", target="toxic", **_SETTINGS, **settings
    )


def speed(bench: Bench) -> None:
    """Measure a build's time against a slow service, with concurrent requests and with one at a time."""
    texts, rows = _tweets(bench, 1000), []
    with Service() as service:  # for the imports
        _build(texts[:100], service, budget=500)
    for name, threads in (("Concurrent", client.CONNECTIONS), ("One at a time", 1)):
        pool = partial(lambda count, _, prefix: ThreadPoolExecutor(count, prefix), threads)
        with Service(latency=0.1) as service, mock.patch.object(dispatch, "ThreadPoolExecutor", pool):
            seconds = timed(partial(_build, texts, service))
        rows.append([name, len(service.billed), len(service.requests), f"{seconds:.1f}"])
    show_table(
        "A default build of 1,000 tweets, with 100 ms of latency",
        ["Requests", "Texts sent", "Requests sent", "Seconds"],
        rows,
        "The mock runs in the build's process, which counts against the concurrent build.",
    )


def intervals(bench: Bench, seeds: int = 1) -> None:
    """Measure the coverage and width of intervals when a service's scores are coarse or noisy.

    The truth takes every text of every word, from the service without its noise.
    """
    texts, noise, rows = _tweets(bench, 1000), random.Random(0), []

    def base(text: str) -> float:
        """Return the mock's score, which is nearly always low, rescaled to lie on both sides of a half."""
        odds = 12 * score(text) / (1 - score(text))
        return odds / (1 + odds)

    services: dict[str, tuple[Callable[[str], float], float]] = {
        "Yes or no": (lambda text: float(base(text) > 0.5), 0),
        "Four levels": (lambda text: round(3 * base(text)) / 3, 0),
        "Noise of 0.005": (base, 0.005),
    }
    for name, (exact, spread) in services.items():
        truth = causal_ate.build(
            texts,
            classifier=lambda texts, f=exact: list(map(f, texts)),
            max_contexts="all",
            no_probes=True,
            **_SETTINGS,
        )
        true, tables = truth.to_pandas().set_index("word")["ate"], []
        for seed in range(seeds):
            with Service(
                score=lambda text, f=exact, s=spread: min(max(f(text) + noise.gauss(0, s), 0), 1)
            ) as service:
                tables.append(_build(texts, service, seed=seed, no_probes=True).to_pandas().set_index("word"))
        words = pd.concat(tables).dropna(subset="ate")
        covers = true[words.index].between(words["ate_low"] - 1e-9, words["ate_high"] + 1e-9)
        rows.append(
            [
                name,
                len(words),
                f"{covers.mean():.1%}",
                f"{(words['ate_high'] - words['ate_low']).median():.3f}",
            ]
        )
    show_table(
        "95% intervals under the default budget",
        ["Service", "Intervals", "Hold the truth", "Median width"],
        rows,
    )
