"""Tests of effects by label and on decisions, of phrases and of examples, against the plain reference."""

import json
import math
import pickle
from dataclasses import asdict

import pandas as pd
import pytest

import causal_ate
import reference
from causal_ate.text.phrases import find_phrases, key_with_spaces
from causal_ate.text.words import NEWEST_RULE
from commands import assert_same, refusal, run

TERMS = ["idiot", "the", "gay", "the gay", "on the", "What a", "you are an idiot"]
EXTRA = [
    ("You are an idiot, you ARE  an-idiot.", 1),
    ("on, the gay\nbus on the on the", 0),
    ("What a day for the gay choir", 0),
    ("What a day for the gay choir", 1),
]


def by_length(texts):
    return [min(1, 0.3 * ("idiot" in text) + 0.3 * ("gay" in text) + len(text) % 7 / 14) for text in texts]


def logistic_of(table):
    weights = table.store.side_folder("classifier").to_pandas().fillna("").set_index("word")["coefficient"]
    return lambda text: 1 / (1 + math.exp(-sum(weights.get(key, 0) for key in ["", *NEWEST_RULE.keys(text)])))


@pytest.fixture(scope="module")
def labelled(rows):
    return [(text, int(label)) for text, label in rows] + EXTRA


@pytest.fixture(scope="module")
def build(labelled, tiny_mlm):
    corpus = pd.DataFrame(labelled, columns=["text", "label"])
    settings = {"mlm": tiny_mlm, "min_count": 2, "max_contexts": "all", "no_probes": True, "progress": False}
    return lambda **more: causal_ate.build(corpus, **settings | more)


@pytest.fixture(scope="module")
def table(build):
    return build(classifier=by_length, words=TERMS, flag_at=0.4)


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        ("a b, c-d  e\nf", ["a b", "c d", "d e", "c d e"]),
        ("a - b", []),
        ("Ha ha HA", ["ha ha", "ha ha", "ha ha ha"]),
        ("白人", ["白 人"]),
    ],
)
def test_a_phrase_has_only_spaces_or_a_hyphen_between_its_words(text, phrases):
    assert [
        key_with_spaces(found.key) for found in find_phrases(text, NEWEST_RULE.find(text), NEWEST_RULE)
    ] == phrases
    assert (
        max(
            len(key_with_spaces(found.key).split())
            for found in find_phrases("a " * 9, NEWEST_RULE.find("a " * 9), NEWEST_RULE)
        )
        == 4
    )


@pytest.mark.parametrize("kind", ["function", "network", "cooccurrence", "whole distribution", "logistic"])
def test_an_exact_build_equals_the_reference(build, table, labelled, tiny_mlm, tiny_classifier, kind):
    flag_at, options, classify = 0.4, {}, lambda text: by_length([text])[0]
    if kind == "network":
        classify = reference.model_classifier(tiny_classifier, "toxic", sigmoid=True)
        flag_at = pd.Series([classify(text) for text, _ in labelled]).median() + 1e-4
        table = build(classifier=tiny_classifier, target="toxic", words=TERMS, flag_at=flag_at)
    elif kind == "logistic":
        table = build(classifier="logistic", words=TERMS, flag_at=flag_at)
        classify = logistic_of(table)
    elif kind != "function":
        flag_at, classify = 0.7, reference.cooccurrence_classifier(labelled, 2)
        options = {"top_k": None} if kind == "whole distribution" else {}
        table = build(words=TERMS, flag_at=flag_at, top_k="all" if options else 5)
    replacer, flips = reference.Replacer(tiny_mlm), 0
    for term in TERMS[2:] if options or kind == "network" else TERMS:
        expected = reference.columns(labelled, term.lower(), replacer, classify, flag_at, **options)
        row = asdict(table.lookup(term))
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=2e-5), term
        assert row["false_positives_low"] <= row["false_positives"] <= row["false_positives_high"]
        flips += abs(row["false_positives"]) + abs(row["true_positives"])
    assert flips > 0.5


def test_phrases_stay_out_of_the_words_and_of_the_scores(build):
    plain, both = build(max_contexts=None), build(max_contexts=None, phrases=4)
    assert_same(plain, both, 1e-9)
    assert len(both.phrases()) == both.manifest["counts"]["phrases"] == 4
    assert list(both.phrases().columns) == list(both.to_pandas().columns)
    assert both.score(both.phrases()["word"][0]) == plain.score(both.phrases()["word"][0])


def test_an_example_has_the_classifiers_own_scores_and_a_flipped_decision_comes_first(table, labelled):
    for term in ("gay", "the gay"):
        examples = table.examples(term)
        assert list(examples.columns) == ["text", "label", "score", "rewritten", "rewritten_score"]
        assert examples["score"].tolist() == by_length(examples["text"])
        assert examples["rewritten_score"].tolist() == by_length(examples["rewritten"])
        assert examples["text"].is_unique
        assert set(zip(examples["text"], examples["label"], strict=True)) <= set(labelled)
        first = examples.iloc[0]
        assert first["score"] >= 0.4 > first["rewritten_score"]


def test_the_reading_commands_know_phrases(table, build, tmp_path):
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(table)).phrases(), table.phrases())
    table.save(folder := tmp_path / "table")
    pd.testing.assert_frame_equal(causal_ate.Table.load(folder).phrases(), table.phrases())
    shown = json.loads(run("show", folder, "The  GAY", "--json").out)
    assert (shown["word"], shown["ate"]) == ("the gay", table.lookup("the-gay").ate)
    assert f"{shown['examples'][0]['rewritten_score']:.3f}" in run("show", folder, "the gay").out
    assert "you are an idiot" in run("top", folder, "--phrases").out
    assert "you are an idiot" not in run("top", folder).out
    assert "not measured as a phrase" in refusal("show", folder, "the idiot")
    compared = causal_ate.compare(table, build(words=TERMS), words=["the gay"]).to_pandas()
    assert compared["word"].tolist() == ["the gay"]


def test_a_list_may_hold_only_phrases_and_names_those_it_cannot_measure(build):
    with pytest.warns(UserWarning, match="not measured") as caught:
        table = build(words=["the gay", "no such pair", "one two three four five"])
    assert {"one two three four five", "no such pair"} <= {
        str(each.message).rpartition(": ")[2] for each in caught
    }
    assert (table.to_pandas()["ate"].count(), table.phrases()["word"].tolist()) == (0, ["the gay"])


def test_without_labels_only_the_size_is_known(build):
    table = build(classifier=by_length, words=["gay"], no_labels=True)
    row = table.lookup("gay")
    assert row.ate_abs >= abs(row.ate) > 0
    assert row.ate_negative is row.false_positives is row.true_positives is None
    assert table.examples("gay")["label"].isna().all()
    with pytest.raises(causal_ate.UsageError, match="need labels"):
        table.findings()
