"""The audit command: its scorers, held-out texts, precomputed scores, saved files and refusals."""

import json
import shutil

import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import reference
from causal_ate import Table
from commands import assert_same, build, refusal, run, write_corpus
from tiny_models import EXAMPLE, example_rows

ROWS = example_rows()
UNSEEN = ROWS[80:]


@pytest.fixture
def table(tmp_path, built):
    return shutil.copytree(built, tmp_path / "table")


@pytest.fixture
def unseen(tmp_path):
    return write_corpus(tmp_path / "unseen.csv", UNSEEN)


@pytest.fixture
def listed(tmp_path):
    """Return the flags for a build that needs no masked LM."""
    (tmp_path / "neutral.txt").write_text("thing\n")
    return ["--replace-with", tmp_path / "neutral.txt", "--max-contexts", "2", "--no-probes"]


def audit(*arguments):
    outcome = run("audit", *arguments, "--json", "--resamples", "100")
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def assert_auc(found, name, score, rows=UNSEEN):
    expected = roc_auc_score([label for _, label in rows], [score(text) for text, _ in rows])
    assert found["overall"]["auc"][name]["value"] == pytest.approx(expected, abs=1e-4)


def test_the_scorers_stand_beside_the_tables_classifier(table, unseen, rows):
    found, loaded = audit(table, unseen), Table.load(table)
    assert_auc(found, "classifier", reference.cooccurrence_classifier(rows, 2))
    assert_auc(found, "paper", loaded.score)
    assert_auc(found, "pooled", lambda text: loaded.score(text, scorer="pooled"))
    assert (found["seen_share"], found["warnings"]) == (0, [])
    muslim = next(term for term in found["terms"] if term["term"] == "muslim")
    assert muslim["positive"] == sum(label for text, label in UNSEEN if "muslim" in reference.keys(text))
    cut = found["thresholds"]["pooled"]
    flagged = [loaded.score(text, scorer="pooled") >= cut["threshold"] for text, label in UNSEEN if label]
    assert sum(flagged) / len(flagged) == cut["recall"] >= 0.5
    assert json.loads((table / "audit.json").read_text()) == found
    lines = run("audit", table, unseen, "--resamples", "100").out.splitlines()
    printed = float(next(line for line in lines if line.startswith("Threshold")).split()[-1])
    assert cut["threshold"] * (1 - 1e-5) < printed <= cut["threshold"]


def test_it_warns_of_texts_that_the_table_has_seen(table, tmp_path):
    mixed = write_corpus(tmp_path / "mixed.csv", [(f" {t.upper()}!", label) for t, label in ROWS[60:160]])
    assert "built from 20.0% of these texts" in run("audit", table, mixed, "--resamples", "100").err
    Table.load(table).export(tmp_path / "export")
    assert "cannot tell" in audit(tmp_path / "export", mixed)["warnings"][0]


def test_held_out_texts_play_no_part_in_the_table(tmp_path, listed):
    rows = ROWS + ROWS[:50] + [(text.upper(), 1 - label) for text, label in ROWS[:50]] + [(ROWS[1][0], 1)]
    table = build(tmp_path / "out", write_corpus(tmp_path / "all.csv", rows), *listed, "--hold-out", "0.3")
    held = pd.read_parquet(tmp_path / "out/held_out")
    wordings = {tuple(reference.keys(text)) for text in held["text"]}
    aside = [row for row in rows if tuple(reference.keys(row[0])) in wordings]
    assert sorted(held.itertuples(index=False, name=None)) == sorted(aside)
    assert 0.2 < len(held) / len(rows) < 0.4
    rest = write_corpus(tmp_path / "rest.csv", [row for row in rows if row not in aside])
    plain = build(tmp_path / "rest", rest, *listed)
    assert_same(table, plain)
    assert table.manifest["counts"] == plain.manifest["counts"] | {"held_out": len(held)}

    found = audit(tmp_path / "out")
    assert (found["seen_share"], found["overall"]["positive"]) == (0, held["label"].sum())
    assert audit(tmp_path / "out", tmp_path / "out/held_out") == found
    build(tmp_path / "other", tmp_path / "all.csv", *listed, "--hold-out", "0.3", "--hold-out-seed", "1")
    assert len(set(pd.read_parquet(tmp_path / "other/held_out")["text"]) & set(held["text"])) < len(held) / 2


def test_logistic_and_the_builds_label_flags(tmp_path, listed):
    def named(name, rows):
        return write_corpus(
            tmp_path / name, [(t, "rude" if y else "civil") for t, y in rows], ("body", "kind")
        )

    flags = [
        "--text-column",
        "body",
        "--label-column",
        "kind",
        "--positive",
        "rude",
        "--classifier",
        "logistic",
    ]
    table = build(tmp_path / "out", named("a.csv", ROWS[:80]), *listed, *flags)
    counter, model = CountVectorizer(analyzer=reference.keys, min_df=5), LogisticRegression(tol=1e-10)
    model.fit(counter.fit_transform([text for text, _ in ROWS[:80]]), [label for _, label in ROWS[:80]])
    found = audit(tmp_path / "out", named("b.csv", UNSEEN))
    assert_auc(found, "classifier", lambda text: model.predict_proba(counter.transform([text]))[0, 1])
    table.export(tmp_path / "export")
    assert "--score-column" in refusal("audit", tmp_path / "export", tmp_path / "b.csv")


def test_a_model(tmp_path, corpus, listed, tiny_classifier):
    build(tmp_path / "out", corpus, *listed, "--classifier", tiny_classifier, "--target", "insult")
    found = audit(tmp_path / "out", write_corpus(tmp_path / "a.csv", UNSEEN[:40]))
    assert_auc(found, "classifier", reference.model_classifier(tiny_classifier, "insult", True), UNSEEN[:40])
    long = write_corpus(tmp_path / "b.csv", [*UNSEEN[:40], ("so long " * 500, 0)])
    assert "a part of 1 texts" in audit(tmp_path / "out", long)["warnings"][0]


def test_a_function_runs_only_when_the_user_names_it(tmp_path, monkeypatch, corpus, unseen, listed):
    (tmp_path / "audited.py").write_text("def score(texts):\n    return [len(t) % 9 / 9 for t in texts]\n")
    monkeypatch.syspath_prepend(tmp_path)
    build(tmp_path / "out", corpus, *listed, "--classifier", "audited:score")
    assert "--classifier audited:score" in refusal("audit", tmp_path / "out", unseen)
    found = audit(tmp_path / "out", unseen, "--classifier", "audited:score")
    assert_auc(found, "classifier", lambda text: len(text) % 9)


def test_precomputed_scores_and_the_users_terms(table, tmp_path):
    rows = [(text, label, f"{len(text)},5") for text, label in UNSEEN] + [("no score", 1, ""), ("", 0, "1")]
    scored = write_corpus(tmp_path / "scored.csv", rows, ("text", "label", "Our Score"))
    (tmp_path / "terms.txt").write_text("\ufeffThank you\r\n\r\ncouncil\r\n", encoding="utf-8")
    found = audit(table, scored, "--score-column", "our_score", "--identity-terms", tmp_path / "terms.txt")
    assert_auc(found, "classifier", len)
    assert {term["term"] for term in found["terms"]} == {"thank you", "council"}
    assert found["rejected"] == {"no text": 1, "score is not a number": 1}
    assert len(pd.read_parquet(table / "audit-rejected.parquet")) == 2
    audit(table, write_corpus(tmp_path / "clean.csv", UNSEEN))
    assert not (table / "audit-rejected.parquet").exists()


def test_only_an_audit_and_its_own_list_of_skipped_rows_are_replaced(table, tmp_path, unseen):
    config, beside = tmp_path / "config.json", tmp_path / "mine-rejected.parquet"
    for content in ('{"format_version": 1}', "[]", "no JSON"):
        config.write_text(content)
        assert "is not an audit" in refusal("audit", table, unseen, "--save", config)
        assert config.read_text() == content
    pd.DataFrame({"text": ["mine"]}).to_parquet(beside)
    for _ in range(2):
        audit(table, unseen, "--save", tmp_path / "mine.json")
    faulty = write_corpus(tmp_path / "faulty.csv", [*UNSEEN, ("", 0)])
    assert "no audit wrote" in refusal("audit", table, faulty, "--save", tmp_path / "mine.json")
    assert pd.read_parquet(beside)["text"].tolist() == ["mine"]


def test_refusals(table, tmp_path, unseen):
    (tmp_path / "terms.txt").write_text("gay, muslim, black\n")
    civil = write_corpus(tmp_path / "civil.csv", [row for row in UNSEEN if not row[1]])
    for arguments, message in [
        ([], "--hold-out"),
        ([civil], "needs both kinds"),
        ([unseen, "--recall", "80"], "--recall"),
        ([unseen, "--score-column", "absent"], "--score-column"),
        ([unseen, "--classifier", "logistic"], "not the table's"),
        ([unseen, "--identity-terms", tmp_path / "terms.txt"], "line 1"),
        ([unseen, "--save", tmp_path / "folder.json"], "--save"),
        ([unseen, "--save", unseen], "--save"),
        ([unseen, "--save", table / "manifest.json"], "--save"),
    ]:
        (tmp_path / "folder.json").mkdir(exist_ok=True)
        assert message in refusal("audit", table, *arguments)
    assert "--hold-out" in refusal("build", EXAMPLE, "--output", tmp_path / "out", "--hold-out", "20")
