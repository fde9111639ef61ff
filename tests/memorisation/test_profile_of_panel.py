"""`causal-ate memorisation` on a ready panel of outcomes."""

import shutil

import matplotlib.image
import pandas as pd
import pytest

from causal_ate.corpus import Column, ReadOptions, open_corpus
from causal_ate.memorisation import design as limits
from causal_ate.memorisation.estimators import estimate_profile
from causal_ate.memorisation.panel_files import read_panel
from commands import refusal, run
from made_panels import long_form, made_panel, manifest_of, profile

PANEL = made_panel({0: 4, 10: 3, 20: 3}, [0, 10, 20])
ROWS = long_form(*PANEL)
CSV = ROWS.to_csv(index=False)
OPTIONS = ReadOptions(
    "text_id", None, extras=tuple(Column(f"--{name}", name) for name in ("step", "cohort", "log_likelihood"))
)


def with_cell(column, value, row=4):
    rows = ROWS.astype(object)
    rows.loc[row, column] = value
    return rows


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("panel")
    ROWS.set_axis(["id", "t", "g", "y"], axis=1).to_csv(folder / "panel.csv", index=False)
    flags = [
        "--panel",
        folder / "panel.csv",
        "--unit",
        "id",
        "--step",
        "t",
        "--cohort",
        "g",
        "--outcome",
        "y",
    ]
    return folder / "out", flags, profile(folder / "out", *flags)


def test_the_folder_holds_the_estimates_and_their_picture(finished):
    output, _, outcome = finished
    expected = estimate_profile(*PANEL)
    pd.testing.assert_frame_equal(pd.read_parquet(output / "profile"), expected.profile.to_pandas())
    pd.testing.assert_frame_equal(pd.read_parquet(output / "summary"), expected.summary.to_pandas())
    assert matplotlib.image.imread(output / "profile.png").std() > 0.1
    manifest = manifest_of(output)
    assert (manifest["kind"], manifest["format_version"]) == ("memorisation", 1)
    assert manifest["parallel_trends"] == expected.parallel_trends._asdict()
    assert "6 trained on, in 2 cohorts; 4 controls; 3 checkpoints" in outcome.out
    assert f"p = {expected.parallel_trends.p_value:.3g}" in outcome.out
    assert "only 4 controls" in outcome.err


def test_overwrite_leaves_one_profile(tmp_path, finished):
    output, flags = shutil.copytree(finished[0], tmp_path / "out"), finished[1]
    assert "--overwrite" in refusal("memorisation", "--output", output, *flags)
    profile(output, *flags, "--seed", "1", "--overwrite")
    assert len(pd.read_parquet(output / "profile")) == 6
    assert manifest_of(output)["settings"]["seed"] == 1


def test_a_table_and_a_profile_never_replace_each_other(tmp_path, pytestconfig, finished, corpus):
    output, flags, _ = finished
    table = shutil.copytree(pytestconfig.rootpath / "tests/data/table-v1", tmp_path / "table")
    assert "holds a table" in refusal("memorisation", "--output", table, "--overwrite", *flags)
    assert "holds a memorisation profile" in refusal("build", corpus, "--output", output, "--overwrite")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("shuffled.csv", ROWS.sample(frac=1, random_state=0).to_csv(index=False)),
        ("german.csv", "\ufeff" + ROWS.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")),
        ("titled.csv", f"Scores of run 7\n\n{CSV}\n,,,\n"),
        ("empty-cohorts.csv", ROWS.assign(cohort=ROWS["cohort"].where(ROWS["cohort"] > 0)).to_csv()),
        ("from-r.csv", ROWS.assign(cohort=ROWS["cohort"].replace(0, "Inf")).to_csv()),
        ("minus-signs.csv", CSV.replace("-", "\N{MINUS SIGN}")),
        (
            "numbered.jsonl",
            ROWS.assign(text_id=ROWS.index // 3).to_json(orient="records", lines=True, double_precision=15),
        ),
        ("floats.parquet", ROWS.assign(cohort=ROWS["cohort"].where(ROWS["cohort"] > 0)).to_parquet()),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_files_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    panel = read_panel(open_corpus([str(tmp_path / name)], OPTIONS), OPTIONS)
    assert panel.design.cohorts.tolist() == PANEL[0].cohorts.tolist()
    assert panel.design.steps.tolist() == PANEL[0].steps.tolist()
    assert panel.outcomes == pytest.approx(PANEL[1], abs=1e-12)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS.query("cohort > 0"), "There are no controls"),
        (ROWS.query("cohort == 0"), "No row was ever trained on"),
        (ROWS.query("step > 0"), "Cohort 10 has no earlier checkpoint"),
        (ROWS.assign(cohort=ROWS["cohort"] * 100), "No checkpoint has seen any cohort"),
        (pd.concat([ROWS, ROWS[4:5]]), "duplicate row for the unit 't1' at step 10"),
        (ROWS.drop(4), "the unit 't1' at step 10 is missing"),
        (ROWS[:-1], "the unit 't9' at step 20 is missing"),
        (ROWS[:0], "no rows"),
        (ROWS.drop(columns="step"), "Choose one with --step"),
        (with_cell("cohort", 20), "line 6: the unit 't1' has cohort 20 here and 0"),
        (with_cell("cohort", "soon"), "line 6: --cohort cohort is 'soon'"),
        (with_cell("step", 10.5), "line 6: --step step is '10.5'"),
        (with_cell("step", "1,000"), "no thousands separator"),
        (with_cell("text_id", ""), "line 6: --unit text_id is empty"),
        (with_cell("log_likelihood", ""), "line 6: --outcome log_likelihood is empty"),
        (with_cell("log_likelihood", "nan"), "finite number"),
        (with_cell("log_likelihood", "-inf"), "finite number"),
        (with_cell("log_likelihood", "-1,234"), "Its comma is unclear"),
        (with_cell("log_likelihood", "\x1b[2J"), r"'\x1b[2J'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_panel_is_refused_and_leaves_nothing(tmp_path, rows, message):
    rows.to_csv(tmp_path / "panel.csv", index=False)
    assert message in refusal("memorisation", "--panel", tmp_path / "panel.csv", "--output", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("limit", "size"), [("MAX_PAIRS", 30), ("MAX_STEPS", 3), ("MAX_CELLS", 6)])
def test_limits(tmp_path, monkeypatch, finished, limit, size):
    monkeypatch.setattr(limits, limit, size - 1)
    message = refusal("memorisation", "--output", tmp_path / "out", *finished[1])
    assert "limit" in message
    assert f" {size - 1}" in message


def test_a_repeated_header_is_counted(tmp_path):
    (tmp_path / "joined.csv").write_text(ROWS[:9].to_csv(index=False) + ROWS[9:].to_csv(index=False))
    assert "1 skipped: repeated header" in profile(tmp_path / "out", "--panel", tmp_path / "joined.csv").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "There is no input"),
        (["--panel", "a.csv", "b.csv"], "b.csv came too"),
        (["--panel", "a.csv", "--device", "cpu"], "--device is for scoring texts"),
        (["--panel", "a.csv", "--", "--runner", "Flink"], "needs no Beam job"),
        (["a.csv", "--step", "t"], "--step names a column of a --panel"),
    ],
)
def test_flags_of_the_other_input_are_refused(tmp_path, arguments, message):
    assert message in refusal("memorisation", "--output", tmp_path / "out", *arguments)


def test_help():
    outcome = run("memorisation", "--help")
    assert outcome.status == 0
    assert "--checkpoint STEPS=MODEL" in outcome.out
