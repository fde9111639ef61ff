"""The default estimator's errors and intervals, against the truth of short texts."""

from functools import cache

import numpy as np

from benchmarks import truth
from benchmarks.builds import Bench
from benchmarks.replay import Replay
from benchmarks.report import show_table
from causal_ate.estimator.sampling import DEFAULTS, Cost
from causal_ate.text.masks import Depth

_TRIALS = 200
_STRONG = 0.05


@cache
def _whole_text(bench: Bench) -> dict[str, Replay]:
    """Return a replay for each pair of a whole-text classifier and a corpus, by name."""
    masks = {
        "toxic-bert, tweets": (truth.with_proxies(bench, truth.TWEETS), DEFAULTS[Cost.NETWORK]),
        "TF-IDF, tweets": (truth.under_tf_idf(bench, truth.TWEETS), DEFAULTS[Cost.CALL]),
        "SST-2 DistilBERT, reviews": (truth.with_proxies(bench, truth.REVIEWS), DEFAULTS[Cost.NETWORK]),
        "tuned MiniLM, forum": (truth.with_proxies(bench, truth.held_out(bench)), DEFAULTS[Cost.NETWORK]),
        "toxic-bert, forum": (truth.with_proxies(bench, truth.POSTS), DEFAULTS[Cost.NETWORK]),
    }
    return {name: Replay.of(rows, policy) for name, (rows, policy) in masks.items()}


@cache
def _word_level(bench: Bench) -> dict[str, Replay]:
    """Return a replay for each pair of a word-level classifier and a corpus, by name."""
    replays = {}
    for classifier in ("cooccurrence", "logistic"):
        for case in (truth.TWEETS, truth.REVIEWS, truth.held_out(bench)):
            rows, lexicon = truth.under_word_level(bench, case, classifier)
            replays[f"{classifier}, {case.name}"] = Replay.of(rows, DEFAULTS[Cost.FREE], lexicon)
    return replays


def errors(bench: Bench) -> None:
    """Measure the default table's RMSE, bias and cost against the exact table's.

    A word's true mean is that of texts like its own, so even its exact ATE is off by sd / √N.
    """
    generator, rows = np.random.default_rng(0), []
    for name, words in (_whole_text(bench) | _word_level(bench)).items():
        runs = [words.measure(words.shuffled(generator), generator) for _ in range(_TRIALS)]
        deviations = np.array([run.found.ate for run in runs]) - words.means
        sampling, exact = (deviations**2).mean(0), words.variances / words.sizes
        strong = np.abs(words.means) > _STRONG
        figures = (f"{np.sqrt(each.mean()):.4f}" for each in (exact, exact + sampling, sampling))
        changes = (
            f"{np.sqrt(1 + sampling[which].mean() / exact[which].mean()) - 1:+.0%}"
            for which in (slice(None), strong)
        )
        costs = np.mean([(run.masks.sum(), run.variants.sum()) for run in runs], axis=0)
        shares = (
            f"{share:.0%}"
            for share in costs / [words.occurrences.sum(), words.variants[Depth.ALL_REPLACEMENTS, 0].sum()]
        )
        rows.append([name, len(exact), *figures, *changes, f"{deviations.mean():+.5f}", *shares])
    header = ["", "words", "exact table's RMSE", "RMSE", "RMSE from the exact table", "change"]
    show_table(
        "Errors of the default table",
        [*header, "for strong words", "bias", "masks", "variants"],
        rows,
        "Masks and variants are shares of the exact table's.",
    )


def intervals(bench: Bench) -> None:
    """Measure the coverage and width of the default estimator's 95% intervals.

    Corpora are drawn with replacement from the real effects of each word in 16 or more texts.
    """
    generator, rows = np.random.default_rng(0), []
    for name, words in (_whole_text(bench) | _word_level(bench)).items():
        judged = words.sizes >= 16
        strong = judged & (np.abs(words.means) > _STRONG)
        for n in (16, 32, 64, None):
            sizes = np.where(judged, n or words.sizes, words.sizes).clip(max=words.policy.max_contexts)
            estimates = [
                words.measure(words.resampled(sizes, generator), generator).found for _ in range(_TRIALS)
            ]
            covered = np.mean(
                [(estimate.low <= words.means) & (words.means <= estimate.high) for estimate in estimates],
                axis=0,
            )
            widths = np.mean([estimate.high - estimate.low for estimate in estimates], axis=0)
            rows.append([name, n or "its own"])
            for which in (judged, strong):
                shares = f"{covered[which].mean():.1%} of {which.sum()}", f"{covered[which].min():.0%}"
                rows[-1] += [*shares, f"{np.median(widths[which]):.3f}"]
    figures = ["worst word's", "median width"]
    header = ["", "texts", "coverage", *figures, "of strong words", *figures]
    show_table("95% intervals", header, rows)
