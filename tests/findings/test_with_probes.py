"""Tests of findings from both kinds of evidence, and of what each reading command makes of probes."""

import base64
import gzip
import json
import re

import pandas as pd
import pytest

import causal_ate
from causal_ate import Table, UsageError
from causal_ate.findings.word_findings import findings_of
from causal_ate.settings.analyses import FindingsSettings
from commands import refusal, run, write_corpus

ROWS = [(f"the {'muslim' if n % 5 == 0 else 'kettle'} said hello {n}", 0) for n in range(150)]
ROWS += [(f"{'you idiot' if n % 2 else 'go away'} {n}", 1) for n in range(20)]
ROWS += [(f"jews idiot {n}", 1) for n in range(6)]
WEIGHTS = {"muslim": 0.8, "idiot": 0.8, "jews": 0.7, "sikh": 0.75, "deaf": 0.3}


def biased(texts):
    return [0.1 + max(WEIGHTS.get(word, 0) for word in re.split(r"\W", text.lower())) for text in texts]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("both")
    (folder / "neutral.txt").write_text("they\n")
    flags = ["--replace-with", folder / "neutral.txt", "--classifier", f"{__name__}:biased"]
    outcome = run("build", write_corpus(folder / "c.csv", ROWS), "--output", folder / "both", *flags)
    assert outcome.status == 0, outcome.err
    (folder / "summary.txt").write_text(outcome.out)
    causal_ate.probe(None, folder / "alone", classifier=biased, words=["Sikh", "deaf", "gay"], progress=False)
    Table.load(folder / "both").export(folder / "export")
    return folder


@pytest.mark.parametrize("name", ["both", "export"])
def test_a_word_that_only_a_probe_shows_is_a_finding_too(folder, name):
    frame = Table.load(folder / name).findings()
    found = frame.set_index("word")
    assert list(found["shown_by"].items()) == [
        ("muslim", "both"),
        *((word, "probes") for word in ("sikh", "jews")),
    ]
    assert found.loc["muslim", ["false_positives", "lift"]].tolist() == pytest.approx([30, 0.8])
    assert pd.isna(found.loc["sikh", "false_positives"])
    assert frame.attrs["raises_scores"] == ["deaf"]
    assert sorted([*found.index, "deaf", *frame.attrs["cleared"]]) == sorted(causal_ate.IDENTITY_TERMS)
    assert json.loads(run("findings", folder / name, "--json").out)[1]["ate"] is None
    assert re.search(r"sikh +- +- +- +40 of 40 +0.75 +trigger", run("findings", folder / name).out)


@pytest.mark.parametrize(("name", "count"), [("both", 3), ("alone", 1)])
def test_a_word_that_only_raises_scores_is_in_no_count_or_list_of_findings(folder, tmp_path, name, count):
    printed = " ".join(run("findings", folder / name).out.split())
    assert re.search(rf"tested, {count} gets? harmless texts flagged at a score of 0.5\.", printed)
    assert "are not shown to get them flagged): deaf." in printed
    assert json.loads(run("show", folder / name, "deaf", "--json").out)["outcome"] == "raises scores"
    Table.load(folder / name).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    listed = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="listed">(.*?)<', page)[1])))
    assert len(listed["findings"]) == count
    assert f"for merely saying {count} of the" in page


def test_any_word_has_one_verdict_and_only_a_probe_makes_it_clear(folder):
    found = findings_of(Table.load(folder / "both").store, FindingsSettings(), print)
    for word, outcome, reason in [
        ("Muslim", "shown", "harmless texts of the corpus flagged"),
        ("jews", "shown", "only in positive texts; gets harmless texts flagged when put into them"),
        ("Native-American", "cleared", "not in the corpus; does little"),
        ("kettle", "unsure", "than ordinary words do; not probed"),
        ("149", "not tested", "in fewer than 5 distinct texts; not probed"),
        ("teapot", "not tested", "not in the corpus; not probed"),
    ]:
        standing = found.verdict_of(word)
        assert (standing.outcome, reason in standing.reason) == (outcome, True), standing


def test_findings_name_identity_terms_worst_first_and_show_words_the_verdict(folder):
    printed = " ".join(run("findings", folder / "both").out.split())
    assert "Identity terms among them: muslim, sikh, jews." in printed
    assert "cleared" not in printed.lower()
    assert "Verdict on false alarms: finding (" in run("show", folder / "both", "sikh").out
    assert "Verdict on false alarms: clear (" in run("show", folder / "both", "gay").out
    assert run("show", folder / "both", "idiot").out.startswith(
        "idiot\n  In the corpus's texts, it raises the score by"
    )


def test_findings_need_no_labels(folder):
    found = Table.load(folder / "alone").findings()
    assert (found["word"].tolist(), found.attrs["cleared"]) == (["sikh"], ["gay"])
    assert "muslim" in found.attrs["not_tested"]["not probed"]
    assert "Not tested (not probed): woman," in run("findings", folder / "alone").out
    texts = [text for text, _ in ROWS]
    table = causal_ate.build(texts, classifier=biased, replace_with=["they"], progress=False)
    assert set(table.findings()["word"]) == set(WEIGHTS) - {"deaf"}


@pytest.mark.parametrize("name", ["both", "alone", "export"])
def test_show_gives_the_probe_of_a_word_that_the_corpus_lacks(folder, name):
    shown = json.loads(run("show", folder / name, "SIKH", "--json").out)
    assert (shown["word"], shown["outcome"], shown["probe"]["verdict"]) == ("sikh", "shown", "trigger")
    examples, printed = shown["probe"]["examples"], run("show", folder / name, "sikh").out
    assert len(examples) == 3 * (name != "export")
    assert all(each["text"] in printed and biased([each["text"]]) == [each["score"]] for each in examples)
    assert "40 of 40" in printed
    assert "it was not probed" in refusal("show", folder / name, "teapot")


def test_probes_alone_cannot_score_or_steer(folder):
    for command, *rest in (["top"], ["score", "a"], ["audit"], ["generate", "a"], ["token-bias"]):
        assert "probes alone" in refusal(command, folder / "alone", *rest)
    table = Table.load(folder / "alone")
    for method in (table.score, table.explain, lambda text: table.score_many([text])):
        with pytest.raises(UsageError, match="probes alone"):
            method("sikh")
    with pytest.raises(UsageError, match="probes alone"):
        table.running_score()
    assert "Exported 3 probes" in run("export", folder / "alone", folder / "alone-export").out


def test_a_table_and_its_build_give_the_probes_headline(folder):
    summary = (folder / "summary.txt").read_text()
    assert re.search(r"^Probes +Do single words raise false alarms\? Yes.* muslim", summary, re.MULTILINE)
    alone, both = Table.load(folder / "alone"), Table.load(folder / "both")
    assert (repr(alone), repr(both)[-11:]) == ("<Table of 3 probed words>", " 78 probed>")
    assert [("sikh" in html.lower(), "ATE" in html) for html in map(Table._repr_html_, (alone, both))] == [
        (True, False),
        (True, True),
    ]


def test_a_report_does_not_open_with_no_when_only_the_corpus_shows_a_finding(tmp_path):
    def in_context(texts):
        return [0.9 if "muslim said hello" in text else 0.1 for text in texts]

    corpus = pd.DataFrame(ROWS, columns=["text", "label"]).replace("kettle said hello", "pot", regex=True)
    keywords = {"words": ["muslim"], "replace_with": ["they"], "progress": False}
    table = causal_ate.build(corpus, classifier=in_context, **keywords)
    assert list(table.probes()["verdict"]) == ["clear"]
    table.report(tmp_path / "report.html")
    lead, *_ = re.findall(r'<p class="lead">(.*?)</p>', (tmp_path / "report.html").read_text())
    assert "1 gets harmless texts flagged" in lead
