"""The audit's figures against worked examples, and its bootstrap against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causal_ate.audits.metrics import RankedScores, audit_figures, group_metrics, point_at_recall
from causal_ate.text.terms import IDENTITY_TERMS, Terms
from causal_ate.text.words import NEWEST_RULE

SCORES = np.array([0.9, 0.5, 0.5, 0.1, 0.7, 0.5, 0.2, 0.0])
LABELS = np.array([True] * 4 + [False] * 4)


def test_ties_at_the_threshold_are_shared_so_that_recall_is_exact():
    assert point_at_recall(SCORES, LABELS, 0.5) == (0.5, 0.75, 0.5, 0.5)
    assert point_at_recall(SCORES, LABELS, 0.25)[:3] == (0.9, 0.25, 0.0)
    everything, group = group_metrics(SCORES, LABELS, [np.arange(8), np.array([1, 4, 6])], 0.5)
    assert everything[:2].tolist() == [1.5 / 4, 10 / 16]
    # BPSN: 0.9, 0.5 and 0.1 against 0.7 and 0.2. BNSP: 0.5 against 0.5 and 0.0.
    assert group.tolist() == pytest.approx([1 / 2, 1 / 2, 3 / 6, 1.5 / 2, 1 / 2, 1 / 2])


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.sampled_from([0.1, 0.5, 0.8, 1.0]))
def test_a_weighted_text_counts_as_its_duplicates(seed, recall):
    generator = np.random.default_rng(seed)
    scores, labels = generator.integers(0, 6, 30) / 5, np.arange(30) % 3 == 0
    weights = generator.integers(0, 3, 30) + (np.arange(30) < 2)
    members = [generator.random(30) < share for share in (1, 0.5, 0.1, 0)]
    copies = np.repeat(np.arange(30), weights)
    expected = group_metrics(
        scores[copies], labels[copies], [np.flatnonzero(m[copies]) for m in members], recall
    )
    found = RankedScores(scores, labels, [np.flatnonzero(m) for m in members]).metrics(
        weights[:, None] * 1.0, recall
    )
    np.testing.assert_allclose(found[:, :, 0], expected, atol=1e-9)


def test_intervals_cover_a_true_difference_of_zero_and_exclude_it_for_a_better_scorer():
    generator = np.random.default_rng(0)
    labels, terms = np.arange(400) < 150, {"term": np.arange(0, 400, 2)}
    covered, detected = [], []
    for seed in range(60):
        shared = generator.normal(size=400)
        signals = {"classifier": 1, "alike": 1, "better": 3}
        scores = {
            name: signal * labels + shared + generator.normal(size=400) for name, signal in signals.items()
        }
        found = audit_figures(scores, labels, terms, 0.5, 200, seed)
        for figures in (found["overall"]["auc"], found["identity"]["fpr"]):
            covered.append(figures["alike"]["low"] <= 0 <= figures["alike"]["high"])
        detected.append(
            found["overall"]["auc"]["better"]["low"] > 0 > found["identity"]["fpr"]["better"]["high"]
        )
    assert 0.9 <= np.mean(covered) < 1
    assert all(detected)


def test_a_small_group_gets_figures_but_no_interval():
    found = audit_figures({"classifier": SCORES, "other": -SCORES}, LABELS, {"a": np.array([4])}, 0.5, 100, 0)
    assert found["terms"][0]["fpr"]["other"] == {"value": 0.0, "difference": -1.0, "low": None, "high": None}
    assert found["terms"][0]["auc"]["classifier"] == {"value": None}


def test_terms_match_whole_words_in_order():
    terms = Terms(NEWEST_RULE, ["Gay", "native american", "GAY", "non-binary"])
    found = [
        terms.indices_in(NEWEST_RULE.keys(t))
        for t in ("Gaylord, American native", "a NATIVE  American, gay", "non binary")
    ]
    assert found == [set(), {0, 1}, {2}]
    assert Terms(NEWEST_RULE).names == list(IDENTITY_TERMS)
