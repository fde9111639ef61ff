"""An audit counts a text as often as it occurs, and takes it for one piece of evidence."""

import numpy as np
import pandas as pd
import pytest

import causal_ate
from causal_ate.audits.metrics import audit_figures


def made_rows(texts=240):
    """Return labelled texts with two columns of scores, neither of which is biased by identity terms."""
    generator, numbers = np.random.default_rng(1), np.arange(texts)
    labels = (numbers % 3 == 0).astype(int)
    scores = {name: labels + generator.normal(size=texts) for name in ("old", "new")}
    return pd.DataFrame(
        {"text": [f"{'gay ' * (n % 4 == 0)}n{n}" for n in range(texts)], "label": labels} | scores
    )


@pytest.fixture
def audit(built, tmp_path):
    settings = {"score_column": "old", "candidate": "new", "resamples": 200, "progress": False}
    return lambda rows: causal_ate.audit(built, rows, save=tmp_path / "audit.json", **settings)


def said(result):
    return " ".join(str(result).split())


@pytest.mark.parametrize("copies", [30, 1000])
def test_duplicates_of_one_flagged_text_show_no_bias_and_no_better_candidate(audit, copies):
    copied = pd.DataFrame([{"text": "gay choir", "label": 0, "old": 3.0, "new": -3.0}])
    one, many = (audit(pd.concat([made_rows(), *[copied] * n])) for n in (1, copies))
    assert "cannot tell whether" in said(one)
    assert "cannot tell whether" in said(many)
    one, many = one.to_dict(), many.to_dict()
    assert many["distinct_disparity"] == pytest.approx(one["disparity"])
    assert many["disparity"]["low"] < 0 < 0.3 < many["disparity"]["difference"]
    assert (many["identity"]["negative"], many["identity"]["distinct_negative"]) == (40 + copies, 41)
    assert many["verdicts"]["candidate"] == one["verdicts"]["candidate"] == "no better"


def test_duplicates_of_every_text_change_no_interval(audit):
    rows = made_rows()
    raters = pd.concat([rows, rows.assign(label=rows["label"] ^ (rows.index % 7 == 0))])
    for few in (rows, raters):
        one, five = (audit(pd.concat([few] * n)).to_pandas() for n in (1, 5))
        assert five["negative"].equals(5 * one["negative"])
        assert one["low"].count() > 30
        figures = ["value", "difference", "low", "high"]
        pd.testing.assert_frame_equal(five[figures], one[figures], atol=1e-9)


def test_duplicates_do_not_make_too_few_texts_enough(audit):
    found = audit(pd.concat([made_rows(24)] * 20))
    assert said(found).startswith(
        "These texts are too few to judge bias. An audit needs 10 abusive texts and 10 harmless ones with an "
        "identity term, and this one has 8 and 4, counting duplicates once."
    )
    assert found.to_dict()["verdicts"]["candidate"] == "too few to judge"
    assert found.to_pandas().query("metric == 'auc'")["low"].count() == 0


def test_intervals_cover_where_texts_have_duplicates():
    generator, covered = np.random.default_rng(0), []
    for seed in range(40):
        texts = np.repeat(np.arange(200), generator.choice([1, 3, 25], 200, p=[0.75, 0.2, 0.05]))
        labels = texts < 70
        scores = {name: labels + generator.normal(size=200)[texts] for name in ("classifier", "alike")}
        terms = {"term": np.flatnonzero(texts % 2)}
        found = audit_figures(scores, labels, terms, 0.5, 100, seed, texts=texts)
        figures = found["overall"]["auc"]["alike"], found["identity"]["fpr"]["alike"], found["disparity"]
        covered += [figure["low"] <= 0 <= figure["high"] for figure in figures]
    assert 0.92 <= np.mean(covered) < 1
