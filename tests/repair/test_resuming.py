"""Tests that an interrupted repair resumes, and that any number of workers gives the same result."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import causal_ate
from causal_ate import Repair, UsageError
from causal_ate.builds.score_cache import CachedScorer
from commands import run
from planted import CORPUS, contents
from test_cap import QUIET, scores

pytestmark = pytest.mark.filterwarnings("ignore:The repair did not pass")


class Counting:
    """One classifier for every test, so that they can share stored scores."""

    given, stop_at, lowers = 0, None, False


def counted(texts):
    Counting.given += len(texts)
    if Counting.stop_at and Counting.given >= Counting.stop_at:
        raise KeyboardInterrupt
    return scores([text.lower().replace("muslim", "people") if Counting.lowers else text for text in texts])


def repair(output, stop_at=None, lowers=False):
    """Return the result, or None if it was interrupted, and the texts that the classifier was given."""
    Counting.given, Counting.stop_at, Counting.lowers = 0, stop_at, lowers
    try:
        return causal_ate.repair(CORPUS, output, classifier=counted, **QUIET), Counting.given
    except KeyboardInterrupt:
        return None, Counting.given


def assert_same_figures(result, expected):
    """Assert that two repairs have the same figures, but for the audit, which has the classifier's name."""
    first, second = (each.to_dict()["targets"][0] | {"audit": None} for each in (result, expected))
    assert first == second


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return repair(tmp_path_factory.mktemp("clean") / "fixed")


def test_an_interrupted_repair_resumes(tmp_path, clean):
    expected, total = clean
    result, first = repair(tmp_path, stop_at=total // 2)
    assert (result, os.listdir(tmp_path)) == (None, ["_work"])
    result, second = repair(tmp_path)
    assert first + second <= 1.05 * total
    assert result.to_dict()["targets"] == expected.to_dict()["targets"]
    assert sorted(contents(tmp_path)) == ["cap.json", "repair.json"]


def test_stored_scores_of_a_changed_classifier_are_set_aside(tmp_path, clean):
    repair(tmp_path, stop_at=clean[1] - 5)
    result, _ = repair(tmp_path, lowers=True)
    assert result.to_dict()["targets"][0]["capped"] == ["gay"]


def test_scores_that_cannot_be_confirmed_have_not_helped(tmp_path, monkeypatch):
    monkeypatch.setattr(CachedScorer, "confirm", lambda _, texts: [False] * len(texts))
    result = causal_ate.repair(None, tmp_path, classifier=scores, words=["gay"], **QUIET)
    assert result.verdict == "too few to judge"
    assert "from an earlier run" in result.to_dict()["targets"][0]["reason"]


def test_a_budget_of_the_dry_runs_figure_is_enough_and_a_bucket_will_do(clean):
    most = causal_ate.repair(CORPUS, classifier=scores, dry_run=True, **QUIET).most_scored
    causal_ate.repair(CORPUS, output := "memory://repairs/fixed", classifier=scores, budget=most, **QUIET)
    assert_same_figures(Repair.load(output), clean[0])
    assert Repair.load(output).wrap(scores)(["gay"])[0] < 0.5
    with pytest.raises(UsageError, match="needs a new folder"):
        causal_ate.repair(CORPUS, output, classifier=scores, overwrite=True, **QUIET)


def test_working_files_of_anything_else_are_left_alone(tmp_path):
    (tmp_path / "_work").mkdir()
    with pytest.raises(UsageError, match="holds _work, which no repair wrote"):
        causal_ate.repair(CORPUS, tmp_path, classifier=scores, **QUIET)


KILLED = """
import math, os, signal
WEIGHTS = {"gay": 5, "muslim": 6, "women": 0.5, "idiot": 6, "moron": 6, "awful": 3}

def scores(texts):
    with open(os.environ["GIVEN"], "a") as log:
        log.write("." * len(texts))
    if os.path.getsize(os.environ["GIVEN"]) >= float(os.environ.get("KILL_AT", "inf")):
        os.kill(os.getpid(), signal.SIGKILL)
    levels = (sum(WEIGHTS.get(word.strip(".,?!"), 0) for word in text.lower().split()) for text in texts)
    return [1 / (1 + math.exp(4 - level)) for level in levels]
"""


def test_a_killed_command_resumes_on_two_workers(tmp_path, monkeypatch, clean):
    expected, total = clean
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("GIVEN", str(tmp_path / "given"))
    Path("killed.py").write_text(KILLED)
    Path("plain").write_text("people\n")
    CORPUS.to_csv("corpus.csv", index=False)
    command = ["repair", "corpus.csv", "--classifier=killed:scores", "--replace-with=plain", "--output=m"]
    environment = os.environ | {"KILL_AT": str(total // 2)}
    first = subprocess.run([sys.executable, "-m", "causal_ate", *command], env=environment, check=False)
    assert first.returncode == -signal.SIGKILL
    outcome = run(*command, "--", "--direct_num_workers=2", "--direct_running_mode=multi_threading")
    assert outcome.status == 0, outcome.err
    assert Path("given").stat().st_size <= 1.05 * total
    assert_same_figures(Repair.load("m"), expected)
