"""Whole builds of real classifiers, each beside its own forecast."""

import numpy as np
import pandas as pd

from benchmarks.builds import Bench, Build
from benchmarks.corpora import SOURCES
from benchmarks.report import show_table
from benchmarks.truth import TEXTS, TOXIC_BERT, TWEETS
from causal_ate.text.display import format_duration


def _olid(bench: Bench) -> list[str]:
    return [*SOURCES["olid"].flags(bench.corpora), f"--classifier={TOXIC_BERT}", "--target=toxic"]


def strongest(bench: Bench) -> None:
    """Measure the time, FLOPs and memory of a screened build of all of OLID with toxic-bert."""
    _show_findings(_timed(bench, "olid-toxic-bert", [*_olid(bench), "--strongest=100", "--no-probes"]))


def on_a_budget(bench: Bench) -> None:
    """Measure what builds of all of OLID, with probes, spend and find on two budgets."""
    for budget in ("5000", "3m"):
        build = bench.build(f"olid-budget-{budget}", *_olid(bench), f"--budget={budget}")
        record, words = build.table.manifest["budget"], build.table.manifest["counts"]["measured_words"]
        figures = [f"{record['texts']:,}", f"{record['spent']:,}", words, f"{build.seconds:.0f}"]
        show_table(f"--budget {budget}", ["texts", "spent", "words", "seconds"], [figures])
        _show_findings(build)


def _show_findings(build: Build) -> None:
    counts = [
        "false_positives",
        "n_negative",
        "false_positives_low",
        "false_positives_high",
        "true_positives",
    ]
    findings = build.table.findings()[["word", "shown_by", *counts, "n_positive"]]
    show_table("Findings", list(findings.columns), findings.round(0).to_numpy().tolist())


def default_table(bench: Bench) -> None:
    """Measure a default build, and what `--reuse` saves when its corpus grows by 10%.

    The texts are the short tweets whose exact table is the truth of the other benchmarks.
    """
    flags = TWEETS.flags(bench)
    fresh = _timed(bench, "tweets-default", flags)
    # The earlier table is itself made with reuse, which saves the benchmark a third build.
    fewer = TWEETS.flags(bench, round(TEXTS / 1.1))
    earlier = bench.build("tweets-earlier", *fewer, f"--reuse={fresh.folder}")
    grown = bench.build("tweets-grown", *flags, f"--reuse={earlier.folder}")
    first, second = (
        build.table.to_pandas().set_index("word").select_dtypes("number") for build in (fresh, grown)
    )
    pd.testing.assert_frame_equal(first.isna(), second.isna())
    show_table(
        "A corpus grown by 10%",
        ["", "passes", "TFLOP", "seconds"],
        [
            [name, f"{sum(build.passes):,}", f"{build.flops / 1e12:.1f}", f"{build.seconds:.0f}"]
            for name, build in (("fresh", fresh), ("with --reuse", grown))
        ],
        f"The largest difference between the two tables is {(first - second).abs().max(axis=None):.1e}.",
    )


def _timed(bench: Bench, name: str, flags: list[str]) -> Build:
    """Run a build, print its costs beside its dry run's forecast, and return it."""
    forecast, build = bench.dry_run(*flags), bench.build(name, *flags)
    early, late = (np.median(quarter) for quarter in np.array_split(build.memory_gb, 4)[1::2])
    show_table(
        name,
        ["time", "TFLOP", "peak GB"],
        [[format_duration(build.seconds), f"{build.flops / 1e12:,.0f}", f"{build.peak_gb:.1f}"]],
        f"The forecast was {format_duration(forecast.seconds)} and at most {forecast.passes} passes. "
        f"Model work took {format_duration(build.model_seconds)} and {build.passes} passes.",
        f"Median memory was {early:.2f} GB in the second quarter of the run, and {late:.2f} GB in the last.",
    )
    return build
