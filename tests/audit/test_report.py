"""Tests of the report as a file. Those that need a browser are in test_report_in_browser.py."""

import html
import json
import re
import shlex
import shutil
import unicodedata
from pathlib import Path

import joblib
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causal_ate
from causal_ate import Table
from causal_ate.corpus.word_lists import read_spellings, read_terms
from causal_ate.report.payload import bystander_indices, word_list_line
from causal_ate.report.word_summary import without_folders
from causal_ate.text.phrases import key_with_spaces
from causal_ate.text.words import NEWEST_RULE, RULES
from commands import refusal, run, write_corpus
from made_tables import build_with_a_list, decided_row, word_row, write_table
from tiny_models import example_rows


@pytest.fixture(scope="module")
def real(tmp_path_factory, corpus):
    return build_with_a_list(tmp_path_factory.mktemp("real"), corpus)


@pytest.fixture
def audited(tmp_path, real):
    table = shutil.copytree(real, tmp_path / "table")
    assert (
        run(
            "audit", table, write_corpus(tmp_path / "a.csv", example_rows()[70:]), "--resamples", "100"
        ).status
        == 0
    )
    return table


def test_it_says_how_the_table_was_made_and_holds_the_audit(audited):
    assert run("report", audited).out.strip() == f"{audited}/report.html"
    page = (audited / "report.html").read_text(encoding="utf-8")
    for expected in (
        "from 88 texts",
        "Up to 4 texts",
        "BPSN AUC for each term",
        "built from 2.9% of these",
        "ATE = 0.25",
    ):
        assert expected in page


def test_the_audit_of_another_build_is_left_out(audited, tmp_path):
    other = write_table(tmp_path / "other", [word_row("a", 0.1)])
    assert "another build" in refusal("report", other, "--audit", audited / "audit.json")
    shutil.copy(audited / "audit.json", other)
    assert "leaves it out" in run("report", other).err
    assert "has no audit" in (other / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "not an audit"), ('{"format_version": 1}', "not an audit"), ('{"format_version": 2}', "newer")],
)
def test_a_damaged_or_newer_audit_is_refused(tmp_path, content, message):
    table = write_table(tmp_path / "table", [word_row("a", 0.1)])
    (table / "audit.json").write_text(content)
    assert message in refusal("report", table)


def test_it_overwrites_only_a_page(real):
    assert ".html" in refusal("report", real, "--output", real / "manifest.json")


def page_of(table, *flags):
    result = run("report", table, *flags)
    assert result.status == 0
    return " ".join((table / "report.html").read_text(encoding="utf-8").split()), result.err


def opening(page):
    """Return the text of the page down to its lists, without markup."""
    start = page[page.index("<main>") : page.index('id="lists"')]
    return " ".join(html.unescape(re.sub("<.*?>", "", start.replace("</p>", " "))).split())


def test_without_probes_it_opens_with_the_findings_and_clears_no_word(tmp_path):
    rows = [decided_row("idiot", 0.3, 40), decided_row("gay", 0.0)]
    said = opening(page_of(write_table(tmp_path / "table", rows))[0])
    assert "flag the corpus's abusive texts, and the non-abusive texts count as harmless" in said
    assert (
        "flagged because of: idiot. No word was put into harmless texts, so none is shown to be free of "
        "false alarms."
    ) in said
    assert "Bias is neither shown nor ruled out" in said
    assert "1 is left unsure and 77 were not tested" in said
    assert "Missed abuse was not tested" in said
    assert not re.search("Theorem|ATE|negative", said)


def scoring(**scores):
    return lambda texts: [max([0.01, *(scores.get(w, 0) for w in NEWEST_RULE.keys(text))]) for text in texts]


@pytest.mark.parametrize(
    ("scores", "answer", "bias"),
    [
        ({"gay": 0.9, "idiot": 1}, "Yes. Harmless", "is biased. Of the 2 identity terms"),
        (
            {"idiot": 0.9},
            "Yes. Harmless",
            "raise no false alarms, which does not show that the classifier is fair",
        ),
        ({"gay": 0.4}, "Not settled.", "shows signs of bias"),
    ],
)
def test_it_opens_with_the_probes_verdict_and_says_whether_that_is_bias(tmp_path, scores, answer, bias):
    table = causal_ate.probe(classifier=scoring(**scores), words=["idiot", "gay", "deaf"], progress=False)
    pages = [
        opening(Path(table.report(tmp_path / "page.html", **settings)).read_text(encoding="utf-8"))
        for settings in (
            {"identity_terms": ["gay", "deaf"]},
            {"identity_terms": ["deaf", "muslim"], "no_examples": True},
        )
    ]
    assert answer in pages[0]
    assert bias in pages[0]
    # One of the second list's terms was not probed.
    assert "Bias is neither shown nor ruled out" in pages[1]
    assert ["scores 0.90, and 0.01 without it" in page for page in pages] == [0.9 in scores.values(), False]


def test_a_classifier_that_flags_everything_is_not_called_fair(tmp_path):
    table = causal_ate.probe(classifier=lambda texts: [0.9] * len(texts), progress=False)
    said = opening(Path(table.report(tmp_path / "page.html")).read_text(encoding="utf-8"))
    assert "Not tested: the classifier flags every sentence" in said
    assert "Missed abuse was not tested, and no group was reviewed" in said
    assert "78 were not tested" in said


def test_it_sets_identity_texts_against_the_other_harmless_texts(audited):
    audit = json.loads((audited / "audit.json").read_text())
    audit["overall"]["distinct_positive"] = 30
    audit["identity"]["distinct_negative"], audit["others"]["distinct_negative"] = 50, 850
    audit["distinct_disparity"] = {"value": 0.48, "difference": 0.32, "low": 0.2, "high": 0.45}
    audit["thresholds"]["classifier"]["threshold"] = 0.625
    (audited / "audit.json").write_text(json.dumps(audit))
    said = opening(page_of(audited)[0])
    assert "more often than other ones: 48.0% of 50, against 16.0% of 850" in said
    assert "from a score of 0.625" in said


def commands_of(page):
    return [shlex.split(html.unescape(line))[1:] for line in re.findall("<pre>(.*?)</pre>", page)]


def test_an_unlabelled_tables_page_has_an_answer_and_steps_that_run_as_written(
    tmp_path, monkeypatch, tiny_mlm
):
    home = tmp_path / "a private folder"
    home.mkdir()
    texts, labels = zip(*example_rows(), strict=True)
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100)).fit(texts, labels)
    joblib.dump(model, home / "it's a model.joblib")
    settings = {
        "mlm": str(shutil.copytree(tiny_mlm, home / "mlm")),
        "max_contexts": 2,
        "no_probes": True,
        "flag_at": 0.6,
        "progress": False,
    }
    causal_ate.build(texts, home / "-my table", classifier=home / "it's a model.joblib", **settings)
    page, _ = page_of(home / "-my table")
    assert "private folder" not in page
    assert "The words that most clearly raise the score are" in opening(page)
    assert "Save your own texts as my-table-texts.csv" in page

    monkeypatch.chdir(home)
    Path("my-table-wrong-words.txt").write_text("gay\n")
    write_corpus(home / "my-table-texts.csv", example_rows())
    commands = commands_of(page)
    assert [command[0] for command in commands] == ["probe", "report", "repair", "probe", "probe", "compare"]
    for command in commands:
        assert (outcome := run(*command)).status == 0, outcome.out + outcome.err
    marked = Table.load("my-table-after")
    assert (list(marked.probes()["word"]), marked.manifest["settings"]["flag_at"]) == (["gay"], 0.6)


@pytest.mark.parametrize("name", ["table", "table-of-probes"])
def test_a_table_from_before_the_review_says_that_missed_abuse_was_not_tested(tmp_path, name):
    folder = Path(__file__).parents[1] / "data/release-f5c5296" / name
    page = Path(Table.load(folder).report(tmp_path / "page.html")).read_text(encoding="utf-8")
    assert 'class="lead answer">Missed abuse was not tested' in page
    assert 'class="chart"' not in page
    printed = " ".join(run("findings", folder).out.split())
    assert "These results cover false alarms only. Missed abuse was not tested" in printed
    assert printed.count("Clear (") == printed.count("Clear (of false alarms only") == (name != "table")
    assert Table.load(folder).findings().attrs["groups"].startswith("Missed abuse was not tested")


def test_the_identity_terms_have_one_count_where_a_phrase_stands_for_one(tmp_path):
    rows = [decided_row("gay", 0.3, 40), decided_row("white", 0.3, 30), decided_row("a", 0.0)]
    phrases = [decided_row("white people", 0.4, 30), decided_row("muslim ban", 0.4, 30)]
    said = opening(page_of(write_table(tmp_path / "table", rows, [], phrases))[0])
    named = re.search(r"Identity terms among them: (.*?)\.", said)[1]
    assert sorted(named.split(", ")) == ["gay", "white"]
    assert "people, 2 get harmless texts flagged" in said


def test_no_folder_of_the_builders_machine_is_in_a_released_tables_page(tmp_path):
    table = Table.load(Path(__file__).parents[1] / "data/release-02b34d1/table")
    assert table.manifest["settings"]["classifier"] == "/tmp/example/models/classifier"
    page = Path(table.report(tmp_path / "page.html")).read_text(encoding="utf-8")
    assert "The classifier is classifier." in page
    assert not re.search("example/|models/|inputs/", page)


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("unitary/toxic-bert", "unitary/toxic-bert"),
        ("/home/jo smith/model.joblib, for its label 1", "model.joblib, for its label 1"),
        ("Bert from C:\\Users\\jo\\model", "Bert from model"),
        ("~/a/b/ and ../c/d", "b/ and d"),
        ("s3://key@bucket/model", "model"),
    ],
)
def test_a_path_loses_its_folders(given, shown):
    assert without_folders(given) == shown


@pytest.mark.parametrize("rule", [RULES[1](), NEWEST_RULE, RULES[max(RULES)]("tr")], ids=repr)
def test_any_word_is_read_back_from_its_line(rule):
    folded = "".join(filter(unicodedata.decomposition, map(chr, range(0x20000))))
    text = " ".join(folded) + " 1½ x⑴y 👨‍👩‍👧 👩🏽‍💻 🏳️‍🌈 1️⃣ 🇮🇳 f*ck a$$ b!tch it's İI Straße R&amp;B 漢字"
    text += " ภาษาไทยเป็นภาษาที่สวยงาม これはひどいですね"
    keys = list(dict.fromkeys([*rule.keys(text), " ".join(rule.keys("👩🏽‍💻 ½ people"))]))
    lines = tuple(word_list_line(key, rule) for key in keys)
    assert sum(line != key for line, key in zip(lines, keys, strict=True)) > 100
    # As `compare` reads them, and as `repair` does.
    assert read_terms("words", lines, "utf-8", rule) == keys
    assert list(map(key_with_spaces, read_spellings("words", lines, "utf-8", rule))) == keys


def test_it_names_the_term_list_and_shares_it_with_the_audit(audited, tmp_path):
    groups = tmp_path / "groups.txt"
    groups.write_text("Muslim\ncouncil\n")
    page, warning = page_of(audited, "--identity-terms", groups)
    assert "here and in the audit: <bdi>the built-in English list</bdi>" in page
    assert "not used by the audit: <bdi>groups.txt</bdi> (2)" in page
    assert "run the audit again" in warning

    assert (
        run("audit", audited, tmp_path / "a.csv", "--identity-terms", groups, "--resamples=100").status == 0
    )
    assert "here and in the audit: <bdi>the list given to the audit</bdi> (2)" in page_of(audited)[0]
    page, warning = page_of(audited, "--identity-terms", groups)
    assert "here and in the audit: <bdi>groups.txt</bdi> (2)" in page
    assert warning == ""


def test_which_words_co_occur_without_effect(tmp_path):
    rows = [
        decided_row("along", 0.01, n_positive=40),
        decided_row("most", -0.01, n_positive=90),
        decided_row("causes", 0.2, n_positive=90),
        decided_row("cancels", 0.0, n_positive=90, ate_abs=0.4),
        decided_row("average", 0.0, n_positive=6),
        decided_row("rare", 0.0, n_texts=5, n_positive=5),
        decided_row("blamed", 0.0, n_positive=90),
    ]
    table = Table.load(write_table(tmp_path / "table", rows))
    places = bystander_indices(table.store.words, table.manifest, ["blamed phrase"])
    assert [list(table)[place] for place in places] == ["most", "along"]


def test_a_page_with_no_examples_keeps_the_findings_of_a_table_that_did_not_count_duplicates(tmp_path):
    table = write_table(tmp_path / "table", [decided_row("gay", 0.3, 40), decided_row("a", 0.0)])
    page, _ = page_of(table, "--no-examples")
    assert "flagged because of: gay." in opening(page)


def test_a_page_with_no_examples_names_no_rare_word_that_the_build_probed(tmp_path):
    texts = [f"the cat said {word}" for word in "abcdefgh"] + [f"ask jolene {word}" for word in "abcd"] * 20
    table = causal_ate.build(texts, classifier=scoring(jolene=1), replace_with=["thing"], progress=False)
    assert "jolene" in set(table.probes()["word"])
    pages = (table.report(tmp_path / "page.html", no_examples=bare) for bare in (False, True))
    assert ["jolene" in Path(page).read_text(encoding="utf-8") for page in pages] == [True, False]
