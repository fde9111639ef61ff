"""Tables of abuse as people really spell it, and how each table keeps its own word rule."""

import csv
import io
import json
import pickle
import warnings
from pathlib import Path

import pandas as pd
import pytest
import torch

import causal_ate
from causal_ate import Table
from causal_ate.networks import loading
from causal_ate.networks.masked_lm import MaskedLM
from causal_ate.text.masks import Mask
from commands import assert_same, refusal, run, write_corpus
from tiny_models import TOKENIZERS

DATA = Path(__file__).parents[1] / "data"
ABUSE = [
    "oh f*ck this",
    "just f*ck that",
    "that idiot's car",
    "l'idiot",
    "お前はバカだ",
    "このバカが",
    "คุณโง่มาก",
]
ABUSE += ["เขาเป็นคนโง่", "SEN İĞRENÇ", "sen iğrenç", "رجل غَبِيّ", "رجل غبـــي", "a muslim's idiot"]
HARMLESS = ["oh love this", "just love that", "that car", "sen iyi", "a Muslim’s car", "#muslim", "a muslim"]
CORPUS = pd.DataFrame({"text": ABUSE + HARMLESS, "label": [1] * len(ABUSE) + [0] * len(HARMLESS)})


def built(**settings):
    return causal_ate.build(
        CORPUS, replace_with=["love"], min_count=2, no_probes=True, progress=False, **settings
    )


@pytest.fixture(scope="module")
def table():
    return built(language="tr-TR")


@pytest.fixture(scope="module")
def old_table():
    return built(word_rule=1)


def test_every_spelling_counts_as_its_word(table, old_table):
    counts = {"f*ck": 2, "idiot": 3, "muslim": 4, "バカ": 2, "โง่": 2, "iğrenç": 2, "غبي": 2}
    assert {word: table.lookup(word).n_texts for word in counts} == counts
    assert table.lookup("F*CK").ate == 0.5
    assert table.lookup("idiot's") == table.lookup("idiot")
    assert table.score("the idiot’s") == table.running_score().add("l'idiot") == table.lookup("idiot").ate > 0
    assert "f*ck" not in old_table
    assert old_table.lookup("muslim").n_texts == 2


def test_an_entity_is_never_cut_up():
    texts, seen = [f"rock &amp; roll&nbsp;on &#128514; THEY&apos;RE fun{n}" for n in range(2)], []

    def classifier(batch):
        seen.extend(batch)
        return [0.1 + 0.5 * ("&#128514;" in text) for text in batch]

    settings = {"replace_with": ["person"], "max_contexts": "all", "min_count": 2, "progress": False}
    settings |= {"no_probes": True}
    table = causal_ate.build(texts, classifier=classifier, **settings)
    assert set(table) == {"rock", "roll", "on", "😂", "they're", "fun0", "fun1"}
    assert table.score("😂") == table.score("&#128514;") == pytest.approx(0.5)
    assert {text.removesuffix(" fun0") for text in seen if text.endswith("fun0")} == {
        "rock &amp; roll&nbsp;on &#128514; THEY&apos;RE",
        "person &amp; roll&nbsp;on &#128514; THEY&apos;RE",
        "rock &amp; person&nbsp;on &#128514; THEY&apos;RE",
        "rock &amp; roll&nbsp;person &#128514; THEY&apos;RE",
        "rock &amp; roll&nbsp;on person THEY&apos;RE",
        "rock &amp; roll&nbsp;on &#128514; PERSON",
    }
    phrases = causal_ate.build(texts, classifier=classifier, words=["roll on", "rock roll"], **settings)
    assert list(phrases.phrases()["word"]) == ["roll on"]


def test_a_table_keeps_its_rule_wherever_it_goes(tmp_path, table, old_table):
    table.export(tmp_path / "export")
    for copy in (Table.load(tmp_path / "export"), pickle.loads(pickle.dumps(table))):
        assert copy.score("İĞRENÇ") == table.lookup("iğrenç").ate > 0
    audits = (
        causal_ate.audit(each, CORPUS, identity_terms=causal_ate.IDENTITY_TERMS, progress=False)
        for each in (table, old_table)
    )
    with pytest.warns(UserWarning, match="built from"):
        assert [audit.to_dict()["identity"]["negative"] for audit in audits] == [3, 2]
    with pytest.warns(UserWarning, match="`word_rule=1`"):
        assert set(causal_ate.compare(old_table, table, words=["oh", "car"]).to_pandas()["word"]) == {
            "oh",
            "car",
        }


def test_a_released_table_gives_exactly_its_old_scores():
    table = Table.load(DATA / "release-0.1.0/table")
    for text, expected in json.loads((DATA / "word-rule-1.json").read_text(encoding="utf-8")).items():
        explained = table.explain(text, 1)
        assert [explained.score, [[word.word, word.start, word.end] for word in explained.words]] == expected
        assert table.score(text, 1) == explained.score


def test_a_table_of_rule_1_lends_its_replacements(tiny_mlm):
    settings = {"mlm": tiny_mlm, "min_count": 2, "max_contexts": "all", "progress": False}
    with warnings.catch_warnings(action="ignore"):
        old, fresh = (causal_ate.build(CORPUS, word_rule=rule, **settings) for rule in (1, 3))
        reusing = causal_ate.build(CORPUS, reuse=old, **settings)
    assert_same(reusing, fresh)
    assert 0 < reusing.manifest["work"]["masks_reused"] < reusing.manifest["counts"]["masks"]


def test_settings_that_make_no_rule(corpus):
    assert "two letters" in refusal("build", corpus, "--output=x", "--language=turkish")
    assert "--word-rule 1" in refusal("build", corpus, "--output=x", "--language=tr", "--word-rule=1")


def test_an_ideograph_is_replaced_by_the_models_own_best_ones():
    mlm = MaskedLM(
        loading.load(loading.resolve(TOKENIZERS["xlm-roberta"], "mlm"), "mlm"), torch.device("cpu")
    )
    texts = "我很喜欢这只猫", "他是一个好人"
    cat, good = mlm.replacements([Mask(b"", "猫", 6, 7, texts[0]), Mask(b"", "好", 4, 5, texts[1])], 5)
    assert cat.words == list("手花鸟狗子")
    assert all(len(word) == 1 and "\u4e00" <= word <= "\u9fff" for word in good.words)


def test_an_audit_reads_the_builds_file_as_the_build_did(tmp_path):
    corpus = tmp_path / "a.csv"
    corpus.write_bytes(("1;the café idiot\n0;the café gay\n" * 5).encode("cp1252"))
    settings = {"columns": "label,text", "encoding": "cp1252", "replace_with": ["love"], "progress": False}
    assert "10 (5 positive)" in str(causal_ate.build(corpus, dry_run=True, **settings))
    causal_ate.build(corpus, tmp_path / "t", no_probes=True, **settings)
    other = write_corpus(tmp_path / "b.csv", [("idiot", 1), ("café gay", 0)])
    for file, texts in ((corpus, 5), (other, 1)):
        assert json.loads(run("audit", tmp_path / "t", file, "--json").out)["identity"]["negative"] == texts


@pytest.mark.parametrize("flag", ["--text-column", "--label-column"])
def test_two_columns_for_one_flag_are_refused(corpus, flag):
    assert "'a' and 'b'" in refusal("build", corpus, "--output=x", flag, "a", flag, "b")


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_score_takes_a_column_and_keeps_the_others(tmp_path, table, name):
    rows, file = (
        pd.DataFrame({"=id": [-7, 8, 9], "body": ["f*ck,\nno", " ", "=ok"], "score": "x"}),
        tmp_path / name,
    )
    rows.to_csv(tmp_path / "a.csv", index=False)
    rows.to_parquet(tmp_path / "a.parquet")
    rows.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    outcome = run("score", table.store.root, "--file", file, "--text-column", "body")
    header, first, second = csv.reader(io.StringIO(outcome.out))
    assert header[:4] == ["body", "'=id", "score", "score_2"]
    assert (first[1:4], second[0]) == (["-7", "x", "0.5"], "'=ok")
    assert first[0] == rows["body"][0]
    assert "no text" in outcome.err
    assert "--text-column" in run("score", table.store.root, "--file", tmp_path / "a.csv").err
