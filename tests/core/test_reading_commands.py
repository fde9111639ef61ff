"""`top`, `show`, `score` and `export`."""

import csv
import io
import json
import os
import subprocess
from pathlib import Path

import pytest

import causal_ate
from causal_ate import Table
from commands import COMMAND, build, refusal, run, write_corpus

STORED = Path(__file__).parents[1] / "data" / "table-v1"


def test_top():
    lines = run("top", STORED, "-n", "2").out.splitlines()
    assert lines[0].split()[:4] == ["word", "texts", "co-occurrence", "ATE"]
    assert lines[1].split()[:4] == ["dreadful", "3", "1.000", "0.278"]
    assert len(lines) == 3


def test_top_by_gap():
    rows = json.loads(run("top", STORED, "--by", "gap", "-n", "all", "--min-texts", "3", "--json").out)
    words = [row["word"] for row in rows]
    # Both of the first two co-occur in 2 of 3 texts. The last has the largest of both figures.
    assert words.index("acting") < words.index("french") < words.index("dreadful")
    assert run("top", STORED, "--by", "gap", "--min-texts", "99", "--json").out == "[]\n"
    assert min(row["n_texts"] for row in rows) == 3


def test_show():
    shown = json.loads(run("show", STORED, "Dreadful", "--json").out)
    assert shown["ate"] == pytest.approx(0.278, abs=1e-3)
    assert [example["original"] for example in shown["examples"]] == ["dreadful"] * 3
    assert "That French film was [dreadful]." in run("show", STORED, "dreadful").out
    assert "not measured: it is in fewer than 2 distinct texts" in run("show", STORED, "cinema").out
    assert "Similar words: dreadful" in refusal("show", STORED, "dredful")


def _table(folder, **settings):
    texts = [f"learn 😂 asian w{n % 8} rare{n}" for n in range(16)]

    def classifier(batch):
        return [0.1 + 0.8 * ("😂" in text) for text in batch]

    causal_ate.build(
        texts, folder, classifier=classifier, replace_with=["a"], no_probes=True, progress=False, **settings
    )
    return folder


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    with pytest.warns(UserWarning, match="lesbian"):
        return _table(tmp_path_factory.mktemp("listed") / "t", words=["😂", "Lesbian", "native american"])


def test_show_and_top_say_why_a_word_has_no_figures(listed, tmp_path):
    for word in ("lesbian", "Native-American"):
        message = refusal("show", listed, word)
        assert "not in the corpus, and it was not probed. That does not show it to be harmless" in message
        assert "Similar" not in message
    assert "it is not in the corpus" in refusal("show", listed, "sikh")
    assert "not measured as a phrase" in refusal("show", listed, "asian w1")
    assert json.loads(run("show", listed, "asian", "--json").out)["not_measured"] == "it is not listed"
    assert run("top", listed, "--json").err == (
        "Some of the corpus's words were not measured, so their effect is unknown: 26 are not listed. "
        "These listed words are not in the corpus, so their effect is unknown: lesbian, native american.\n"
    )
    Table.load(listed).export(tmp_path / "export")
    assert "not in this export" in refusal("show", tmp_path / "export", "asian")
    assert "this export left out" in run("top", tmp_path / "export").err


def test_a_screen_is_told_from_rarity(tmp_path):
    table = _table(tmp_path / "t", min_count=2, strongest=1)
    passed_over = Table.load(table).to_pandas().query("ate.isna() and n_texts >= 2")["word"]
    assert "passed over by the screen" in run("show", table, passed_over.iloc[0]).out
    assert "fewer than 2 distinct texts" in run("show", table, "rare3").out
    note = run("top", table).err
    assert f"16 are in fewer than 2 distinct texts; {len(passed_over)} are passed over" in note


def test_a_file_gets_every_line_where_stdout_is_cp1252(listed, tmp_path):
    (tmp_path / "in.csv").write_text("text\ncafé\nso 😂\nend\n", encoding="utf-8")
    scoring = ["score", listed, "--file", tmp_path / "in.csv"]
    for arguments, lines in (
        (["top", listed, "--csv"], 2),
        ([*scoring, "--text-column", "text"], 4),
        (scoring, 4),
    ):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        printed = subprocess.run([*COMMAND, *arguments], env=environment, capture_output=True, check=True)
        assert len(printed.stdout.splitlines()) == lines
        assert "😂" in printed.stdout.decode()


def test_score_takes_arguments_a_file_or_stdin(tmp_path):
    texts = ["so dreadful", "", "-zzz"]
    content = "\ufeff" + "\r\n".join(texts)
    (tmp_path / "texts.txt").write_bytes(content.encode())
    piped = subprocess.run([*COMMAND, "score", STORED, "--json"], input=content.encode(), capture_output=True)
    for printed in (
        run("score", STORED, "--json", "--", *texts).out,
        run("score", STORED, "--json", "--file", tmp_path / "texts.txt").out,
        piped.stdout.decode(),
    ):
        results = [json.loads(line) for line in printed.splitlines()]
        assert [result["text"] for result in results] == texts
        assert [result["score"] for result in results] == pytest.approx([0.278, 0, 0], abs=1e-3)
        assert [result["n_unknown"] for result in results] == [0, 0, 1]


def test_export(tmp_path):
    assert run("export", STORED, tmp_path / "copy").status == 0
    assert Table.load(tmp_path / "copy").score("dreadful") == Table.load(STORED).score("dreadful")
    assert "largest effects" not in run("show", tmp_path / "copy", "dreadful").out


def test_mistakes(tmp_path):
    assert "does not exist" in refusal("top", tmp_path / "absent")
    assert "'0.5' is not a number of 1 or more" in refusal("score", STORED, "text", "-p", "0.5")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_a_formula_stays_text_in_csv(text):
    (row,) = csv.DictReader(io.StringIO(run("score", STORED, "--csv", "--", text).out))
    assert row["text"][0] in "'\\"
    assert row["text"].endswith(text.strip())


def test_escapes_and_markup_stay_text_in_a_terminal(tmp_path, tiny_mlm):
    text = "\x1b[2J\x9b\u202e [bold]idiot[/bold]\r\x07"
    build(
        tmp_path / "out",
        write_corpus(tmp_path / "c.csv", [(text, 1), ("you", 0)]),
        "--mlm",
        tiny_mlm,
        "--min-count",
        "1",
    )
    for printed in (run("show", tmp_path / "out", "idiot").out, run("score", tmp_path / "out", text).out):
        assert "\\x1b[2J\\x9b\\u202e [bold]" in printed
        assert printed.replace("\n", "").isprintable()
    assert refusal("show", tmp_path / "out", "\x1b[2Jzz zz").rstrip("\n").isprintable()
