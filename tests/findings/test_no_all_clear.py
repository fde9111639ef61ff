"""Tests that every output repeats why a table's evidence cannot carry an all-clear."""

import json

import pytest

import causal_ate
from commands import run

REASON = "the classifier gave every text the same score"


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_findings_show_and_the_report_repeat_that_a_classifier_is_constant(tmp_path):
    table = causal_ate.probe(
        None, tmp_path / "t", classifier=lambda texts: [0.1] * len(texts), words=["gay"], progress=False
    )
    printed = " ".join(run("findings", tmp_path / "t").out.split())
    assert printed.startswith(f"Not tested: {REASON}.")
    assert f"Not tested ({REASON}): gay." in printed
    assert REASON in run("findings", tmp_path / "t", "--json").err
    attrs = table.findings().attrs
    assert (attrs["cleared"], attrs["not_tested"][REASON], len(attrs["doubts"])) == ([], ["gay"], 1)

    shown = json.loads(run("show", tmp_path / "t", "gay", "--json").out)
    assert (shown["outcome"], shown["reason"]) == ("not tested", REASON)

    table.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert f'<p class="lead">Not tested: {REASON}.' in page
    assert f"False alarms could not be ruled out, because {REASON}." in page
    assert "raise no false alarms" not in page
