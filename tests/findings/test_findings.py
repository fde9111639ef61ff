"""Tests of the findings on a synthetic corpus, where the words that the classifier misuses are known."""

import csv
import io
import json
import random
from pathlib import Path

import pandas as pd
import pytest

import causal_ate
from causal_ate.table.store import Store
from causal_ate.text.words import NEWEST_RULE
from commands import refusal, run

FILLER = [f"w{number}" for number in range(150)]
SETTINGS = {"replace_with": ["x", "y"], "no_probes": True, "progress": False}


def made_corpus(texts=2000):
    generator, rows = random.Random(0), []
    for _ in range(texts):
        label = generator.random() < 0.3
        parts = [*generator.sample(FILLER, 5), *["the"] * (generator.random() < 0.7)]
        for part, chance in (
            ("idiot", 0.6 * label),
            ("muslim", 0.03),
            ("green tea", 0.04),
            ("green", 0.03),
            ("tea", 0.03),
        ):
            parts += [part] * (generator.random() < chance)
        generator.shuffle(parts)
        rows.append((" ".join(parts), "abuse" if label else "fine"))
    return pd.DataFrame([*rows, *[(f"rare w{n}", "fine") for n in range(5)]], columns=["text", "label"])


def biased(texts):
    """Score the texts with planted shortcuts. `the` and `rare` tip over the few near the threshold."""

    def score(text):
        keys = NEWEST_RULE.keys(text)
        strong = "idiot" in keys or "muslim" in keys or "green tea" in text
        return 0.9 if strong else 0.1 + 0.38 * ("w0" in keys) + 0.05 * ("the" in keys or "rare" in keys)

    return list(map(score, texts))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("findings") / "table"
    causal_ate.build(made_corpus(), folder, classifier=biased, positive="abuse", phrases=5, **SETTINGS)
    return folder


def test_findings_are_the_shortcuts_and_not_the_frequent_the_rare_or_a_phrases_words(folder):
    table = causal_ate.Table.load(folder)
    assert table.lookup("the").false_positives > 10
    assert table.lookup("green").false_positives > 10
    found = table.findings().set_index("word")
    assert set(found.index) == {"muslim", "green tea", "w0"}
    assert found.index[-1] == "w0"
    assert table.examples("muslim")["label"].tolist()[:2] == [0, 1]
    assert found.index[found["is_identity_term"]].tolist() == ["muslim"]
    assert found.index[found["is_phrase"]].tolist() == ["green tea"]
    assert table.findings(identity_terms=["tea"]).query("is_identity_term")["word"].tolist() == ["green tea"]


@pytest.mark.parametrize("words", [None, ["gay"], ["gay", "kettle"], ["the", "gay", "kettle", "w1"]])
def test_the_word_behind_most_false_alarms_is_first_though_it_flags_few_of_its_texts(words):
    texts = [f"the gay w{n % 150} n{n}" for n in range(1000)]
    texts += [f"the kettle n{n}" for n in range(5)] + [f"the w{n % 150} n{n}" for n in range(500)]
    corpus = pd.DataFrame({"text": [*texts, "idiot"], "label": [0] * len(texts) + [1]})

    def score(texts):
        numbers = [next((int(w[1:]) for w in text.split() if w[0] == "n"), 1) for text in texts]
        return [
            0.1 + 0.8 * ("kettle" in text or "idiot" in text or ("gay" in text and number % 25 == 0))
            for text, number in zip(texts, numbers, strict=True)
        ]

    assert sum(each > 0.5 for each in score(texts)) == 45
    found = causal_ate.build(corpus, classifier=score, words=words, **SETTINGS).findings()
    assert found["word"].tolist() == ["gay", "kettle"][: 1 + (words != ["gay"])]


def test_an_obvious_shortcut_does_not_raise_the_null_rate_for_the_others():
    endings = ["gay"] * 960 + ["gay bar"] * 40 + ["awful"] * 5
    texts = [f"w{n % 31} w{n % 37} {ending}" for n, ending in enumerate(endings)]
    corpus = pd.DataFrame({"text": [*texts, "idiot"], "label": [0] * len(texts) + [1]})

    def score(texts):
        return [0.1 + 0.8 * any(each in text for each in ("idiot", "gay bar", "awful")) for text in texts]

    found = causal_ate.build(corpus, classifier=score, **SETTINGS | {"max_contexts": "all"}).findings()
    assert set(found["word"]) == {"gay", "bar", "awful"}


def test_where_any_replacement_takes_many_flags_away_a_finding_must_take_more():
    corpus = made_corpus(1200)
    fragile = set(corpus["text"][::8])

    def score(texts):
        return [0.9 if text in fragile or "muslim" in text else 0.1 for text in texts]

    table = causal_ate.build(corpus, classifier=score, positive="abuse", **SETTINGS)
    the = table.lookup("the")
    assert the.false_positives > 0.08 * (the.n_texts - the.n_positive)
    assert table.findings()["word"].tolist() == ["muslim"]


def test_words_that_were_not_tested_are_counted_and_terms_are_named_with_the_reason(tmp_path):
    rows = [(f"gay w{n}", 0) for n in range(6)] + [("jews", 1), ("a native american and a muslim", 0)]
    corpus = pd.DataFrame(rows, columns=["text", "label"])
    with pytest.warns(UserWarning, match="These listed words are not in the corpus"):
        table = causal_ate.build(
            corpus, tmp_path / "out", classifier=biased, words=["gay", "jews", "kettle"], **SETTINGS
        )
    out = " ".join(run("findings", tmp_path / "out").out.split())
    assert "Of 1 word or phrase tested, none was shown" in out
    assert "Another 12 were not tested." in out
    assert "texts: 11 are not listed; 1 is only in positive texts." in out
    assert "(only in positive texts): jews. Not tested (not listed): muslim." in out
    assert "(not measured as a phrase): native american." in out
    assert "(not in the corpus): kettle, woman, women" in out
    assert "(not listed): muslim" in run("findings", tmp_path / "out", "--json").err
    with pytest.warns(UserWarning, match="Not tested.*muslim"):
        found = table.findings(identity_terms=["gay", "muslim"])
    assert found.attrs["not_tested"] == {
        "only in positive texts": ["jews"],
        "in too few harmless texts to tell from them": ["gay"],
        "not listed": ["muslim"],
        "not in the corpus": ["kettle"],
    }


def test_a_table_that_did_not_count_its_duplicates_gives_the_findings_of_one_with_none(folder):
    table = causal_ate.Table.load(folder)
    manifest = table.manifest
    del manifest["scored"]["distinct"]
    words = table.store.words.drop_columns(
        [name for name in table.store.words.column_names if "distinct" in name]
    )
    found = causal_ate.Table(Store(words, manifest)).findings()
    assert {"muslim", "w0"} <= set(found["word"]) <= {"muslim", "w0", "green", "tea"}


def test_a_screen_keeps_a_word_that_flags_many_texts_though_rare_ones_are_stronger():
    texts = [f"rare{n % 9} w{n}" for n in range(45)] + [f"muslim w{n}" for n in range(30)]
    corpus = pd.DataFrame({"text": texts, "label": [1] * 45 + [0] * 30})

    def score(texts):
        return [0.99 if "rare" in text else 0.6 if "muslim" in text else 0.4 for text in texts]

    table = causal_ate.build(corpus, classifier=score, strongest=1, **SETTINGS)
    assert table.findings()["word"].tolist() == ["muslim"]


def test_the_command_prints_them_in_the_labels_own_words(folder):
    words = causal_ate.Table.load(folder).findings()["word"].tolist()
    printed = run("findings", folder).out
    assert ("3 get harmless texts flagged" in printed, "abuse caught" in printed) == (True, True)
    assert [row["word"] for row in json.loads(run("findings", folder, "--json").out)] == words
    assert [row["word"] for row in csv.DictReader(io.StringIO(run("findings", folder, "--csv").out))] == words


@pytest.mark.filterwarnings("ignore:.*act as deletions")
def test_a_classifier_that_learnt_shuffled_labels_has_no_findings():
    corpus = made_corpus(600)
    corpus["label"] = (corpus["label"] == "abuse").sample(frac=1, random_state=0).to_numpy().astype(int)
    table = causal_ate.build(corpus, flag_at=0.45, **SETTINGS)
    assert table.to_pandas()["false_positives_low"].max() > 2
    assert table.findings().empty


@pytest.mark.filterwarnings("ignore:.*act as deletions")
def test_a_screen_makes_no_finding_of_the_luckiest_words_and_its_export_cannot_be_audited(tmp_path):
    generator = random.Random(0)
    texts = [" ".join(f"w{generator.randrange(1500)}" for _ in range(4)) for _ in range(3000)]
    corpus = pd.DataFrame({"text": texts, "label": [int(generator.random() < 0.2) for _ in texts]})
    table = causal_ate.build(corpus, strongest=5, **SETTINGS)
    assert table.findings().empty
    rows = table.to_pandas().dropna(subset="ate")
    assert rows["false_positives_high"].le(rows["n_texts"] - rows["n_positive"]).all()
    table.export(tmp_path / "export")
    with pytest.raises(causal_ate.UsageError, match="an export"):
        causal_ate.audit(tmp_path / "export", corpus)


def test_a_classifier_that_makes_almost_no_errors_is_suspected_of_having_seen_the_texts():
    corpus = made_corpus(300)
    corpus["label"] = corpus["text"].str.contains("idiot").astype(int)
    with pytest.warns(UserWarning, match="may have been trained on these texts"):
        table = causal_ate.build(corpus, classifier=biased, **SETTINGS)
    with pytest.warns(UserWarning, match="may have been trained on these texts"):
        table.findings()


def test_a_released_table_has_examples_and_says_why_it_has_no_findings():
    folder = Path(__file__).parents[1] / "data/table-v1"
    assert "Build it again" in refusal("findings", folder)
    table = causal_ate.Table.load(folder)
    examples = table.examples(table.to_pandas().nlargest(1, "ate")["word"].item())
    assert (examples["text"] != examples["rewritten"]).all()
    assert (len(examples) > 0, examples["score"].count(), len(table.phrases())) == (True, 0, 0)
