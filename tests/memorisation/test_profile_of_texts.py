"""`causal-ate memorisation` on texts and checkpoints, including reruns that reuse scores."""

import shutil

import pandas as pd
import pytest

from causal_ate.memorisation import scores
from causal_ate.memorisation.checkpoints import LikelihoodModel
from causal_ate.runtime.hashing import text_id
from commands import refusal, run, write_corpus
from made_checkpoints import plain_log_likelihoods, save_checkpoint
from made_panels import manifest_of, profile

STEPS = (0, 10, 20)
ROWS = [(f"text {n}, {'ab' * n}", ("", 10, 15)[n % 3]) for n in range(12)]
SCORES = len(ROWS) * len(STEPS)


@pytest.fixture(scope="module")
def training_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    for step in (*STEPS, 30):
        save_checkpoint(folder / f"checkpoint-{step}", seed=step)
    return folder


def inputs(folder, training_run, rows=ROWS, steps=STEPS):
    texts = write_corpus(folder / "texts.csv", rows, ("text", "cohort"))
    return [texts, "--checkpoint", f"{','.join(map(str, steps))}={training_run}/checkpoint-{{step}}"]


@pytest.fixture(scope="module")
def finished(tmp_path_factory, training_run):
    folder = tmp_path_factory.mktemp("finished")
    profile(folder / "out", *inputs(folder, training_run))
    return folder / "out"


@pytest.fixture
def scored(monkeypatch):
    """Record the texts of the corpus that a model is asked to score."""
    texts, score = [], LikelihoodModel.score

    def counting(self, some):
        texts.extend(text for text in some if text.startswith("text"))
        return score(self, some)

    monkeypatch.setattr(LikelihoodModel, "score", counting)
    return texts


def assert_same_profile(output, other):
    first, second = (pd.read_parquet(folder / "profile") for folder in (output, other))
    pd.testing.assert_frame_equal(first, second, atol=1e-3, rtol=0)


def test_the_panel_holds_each_text_at_each_checkpoint(finished, training_run):
    panel = pd.read_parquet(finished / "panel").set_index(["step", "text_id"])
    texts = [text for text, _ in ROWS]
    assert len(panel) == SCORES
    for step in STEPS:
        rows = panel.loc[step].loc[[text_id(text).hex() for text in texts]]
        expected = plain_log_likelihoods(training_run / f"checkpoint-{step}", texts)
        assert rows["log_likelihood"].tolist() == pytest.approx(expected, rel=1e-5)
        assert rows["cohort"].tolist() == [cohort or 0 for _, cohort in ROWS]
    assert not (finished / "_work").exists()


def test_the_stored_panel_gives_the_same_profile(tmp_path, finished):
    profile(tmp_path / "out", "--panel", finished / "panel")
    assert_same_profile(tmp_path / "out", finished)
    assert "would be replaced" in refusal(
        "memorisation", "--panel", finished / "panel", "--output", finished, "--overwrite"
    )


def test_row_order_small_pieces_and_repeated_bundles_change_nothing(
    tmp_path, monkeypatch, finished, training_run, scored
):
    monkeypatch.setattr(scores, "_MIN_PIECE_TEXTS", 4)
    arguments = inputs(tmp_path, training_run, ROWS[::-1])
    profile(tmp_path / "out", *arguments, "--", "--direct_runner_bundle_repeat", "1")
    assert_same_profile(tmp_path / "out", finished)
    assert len(scored) == SCORES


def test_a_rerun_scores_only_new_texts_and_checkpoints(tmp_path, finished, training_run, scored):
    output = shutil.copytree(finished, tmp_path / "out")
    arguments = inputs(tmp_path, training_run, [*ROWS, ("text " + "long " * 30, 10)], (*STEPS, 30))
    outcome = profile(output, *arguments, "--overwrite")
    assert len(scored) == 13 * 4 - SCORES
    assert manifest_of(output)["work"] == {"scored": len(scored), "reused": SCORES}
    assert len(pd.read_parquet(output / "panel")) == 13 * 4
    assert "1 too long for the model" in outcome.out


def test_a_rerun_with_nothing_missing_scores_nothing(tmp_path, finished, training_run, scored):
    output = shutil.copytree(finished, tmp_path / "out")
    profile(output, *inputs(tmp_path, training_run), "--overwrite")
    assert scored == []
    assert_same_profile(output, finished)


def test_a_changed_checkpoint_and_a_damaged_shard_are_scored_again(tmp_path, finished, training_run, scored):
    output, moved = (
        shutil.copytree(finished, tmp_path / "out"),
        shutil.copytree(training_run, tmp_path / "run"),
    )
    save_checkpoint(moved / "checkpoint-20", seed=99)
    (output / manifest_of(output)["checkpoints"][0]["shard"]).write_bytes(b"PAR1")
    profile(output, *inputs(tmp_path, moved), "--overwrite")
    assert len(scored) == 2 * len(ROWS)


def test_a_run_that_fails_resumes(tmp_path, monkeypatch, finished, training_run, scored):
    score, arguments = LikelihoodModel.score, inputs(tmp_path, training_run)

    def failing(self, texts):
        if len(scored) >= len(ROWS):
            raise MemoryError("planted")
        return score(self, texts)

    with monkeypatch.context() as patch:
        patch.setattr(LikelihoodModel, "score", failing)
        outcome = run("memorisation", "--output", tmp_path / "out", *arguments)
    assert outcome.status == 1
    assert "run the same command again" in outcome.err
    assert not (tmp_path / "out" / "manifest.json").exists()
    profile(tmp_path / "out", *arguments)
    assert len(scored) == SCORES
    assert_same_profile(tmp_path / "out", finished)


def test_a_row_without_text_is_listed(tmp_path, finished, training_run):
    output = shutil.copytree(finished, tmp_path / "out")
    outcome = profile(output, *inputs(tmp_path, training_run, [*ROWS, (" ", 10)]), "--overwrite")
    assert "1 skipped: no text" in outcome.out
    assert pd.read_parquet(output / "rejected")["position"].tolist() == ["line 14"]


@pytest.mark.parametrize(
    ("rows", "steps", "message"),
    [
        ([row for row in ROWS if row[1]], STEPS, "There are no controls"),
        ([*ROWS, (ROWS[0][0], 10)], STEPS, "duplicate text, 'text 0, '"),
        (ROWS, (10, 20), "Cohort 10 has no earlier checkpoint"),
        ([*ROWS, ("text", 0)], STEPS, "is 0 for 1 texts and empty for 4"),
        ([*ROWS, ("text", "early")], STEPS, "line 14: --cohort cohort is 'early'"),
        ([*ROWS, *[("", 10)] * 5], STEPS, "5 of 17 rows"),
        (ROWS, (0, 10, 99), "checkpoint-99: there is no such folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_faults_stop_the_run_before_any_scoring(tmp_path, training_run, scored, rows, steps, message):
    arguments = inputs(tmp_path, training_run, rows, steps)
    assert message in refusal("memorisation", "--output", tmp_path / "out", *arguments)
    assert scored == []
