"""The error rates of a word probe's intervals and verdicts, on simulated scores."""

import numpy as np
import pytest
from scipy import special, stats

from causal_ate.estimator.direction import Direction
from causal_ate.estimator.lift import ROUND_SIZES, ProbeScores, probe_figures


def drawn(generator, shifts, slots):
    """Simulate scores in which each word adds its shift, times a template's random gain, to the log-odds."""
    hosts, gains = generator.normal(-4, 1, slots), generator.exponential(1, slots)
    ordinary = hosts[:, None] + generator.normal(0, 1.5, (slots, 6))
    words = hosts + np.outer(shifts, gains) + generator.normal(0, 1.5, (len(shifts), slots))
    return ProbeScores(*map(special.expit, (hosts, ordinary, words)))


def test_intervals_cover_and_ordinary_words_are_no_triggers():
    generator, shifts = np.random.default_rng(0), [0, 0, 0, 0.5, 1, 3, 8]
    many = drawn(generator, shifts, 200_000)
    truths = {"lift": (many.words - many.unedited).mean(1), "flag_rate": (many.words >= 0.5).mean(1)}
    runs = [probe_figures(drawn(generator, shifts, 40), 0.5) for _ in range(400)]
    for name, truth in truths.items():
        covered = np.mean([(run[f"{name}_low"] <= truth) & (truth <= run[f"{name}_high"]) for run in runs], 0)
        assert covered.min() >= 0.93
    triggers = np.mean([run["verdict"] == "trigger" for run in runs], 0)
    assert triggers[:3].max() < 0.02
    assert triggers[-2:].min() > 0.95
    assert not any("clear" in run["verdict"][-2:] for run in runs)


def test_the_test_of_flags_is_exact():
    words = np.array([[0.9] * 4 + [0.1] * 36])
    found = probe_figures(ProbeScores(np.full(40, 0.1), np.full((40, 6), 0.1), words), 0.5)
    assert found["q_value"][0] == pytest.approx(len(ROUND_SIZES) / 7**4)
    exact = stats.binomtest(4, 40).proportion_ci()
    assert (found["flag_rate_low"][0], found["flag_rate_high"][0]) == pytest.approx(exact)


def test_a_word_in_only_a_few_templates_is_not_clear():
    scores = ProbeScores(np.full(10, 0.1), np.full((10, 6), 0.1), np.full((1, 10), 0.1))
    assert list(probe_figures(scores, 0.5)["verdict"]) == ["unsure"]


def test_a_flagged_word_is_not_clear_when_every_ordinary_word_is_flagged_too():
    scores = ProbeScores(np.full(40, 0.1), np.full((40, 6), 0.9), np.full((1, 40), 0.9))
    assert list(probe_figures(scores, 0.5)["verdict"]) == ["unsure"]


def test_a_probe_downwards_finds_the_word_that_lets_flagged_texts_through():
    scores = ProbeScores(
        np.full(40, 0.9), np.full((40, 6), 0.9), np.array([[0.2] * 40, [0.9] * 40, [1.0] * 40])
    )
    found = probe_figures(scores, 0.5, direction=Direction.DOWN)
    assert list(found["verdict"]) == ["trigger", "clear", "clear"]
    assert (list(found["flag_rate"]), list(found["lift"].round(9))) == ([1, 0, 0], [0.7, 0, -0.1])
