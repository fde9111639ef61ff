"""Tests of the audit's sentences, which the terminal and the page share."""

import numpy as np
import pytest

from causal_ate.audits.audit_summary import disparity_sentence, opening_sentences
from causal_ate.audits.metrics import audit_figures

# Of 600 texts, the first 200 are abusive, and every third has a term.
LABELS, HAS_TERM = np.arange(600) < 200, np.arange(600) % 3 == 0
FAIR = LABELS + np.random.default_rng(0).normal(size=600)
BIASED = FAIR + 1.5 * HAS_TERM


def audit_of(classifier, candidate):
    scores = {"classifier": classifier, "candidate": candidate}
    return audit_figures(scores, LABELS, {"term": np.flatnonzero(HAS_TERM)}, 0.5, 100, 0)


@pytest.mark.parametrize(
    ("old", "new", "identity", "others"),
    [
        (BIASED, FAIR, "fell", "rose"),
        (FAIR, BIASED, "rose", "fell"),
        (FAIR, FAIR, "did not clearly change", "did not clearly change"),
    ],
)
def test_it_says_whether_false_positives_rose_or_fell(old, new, identity, others):
    said = " ".join(opening_sentences(audit_of(old, new)))
    assert f"false positives {identity} on texts with an identity term, and {others} on the other" in said
    assert "negative" not in said


def test_the_first_releases_audit_sets_identity_texts_against_the_others_too():
    audit = audit_of(BIASED, FAIR)
    rates = disparity_sentence(audit).partition(":")[2]
    assert f"against {audit['others']['fpr']['classifier']['value']:.1%} of 267" in rates
    for later in ("others", "disparity", "distinct_disparity", "verdicts"):
        del audit[later]
    assert opening_sentences(audit)[0].endswith(rates)
