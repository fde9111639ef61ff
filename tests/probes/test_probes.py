"""Tests of the probes that put single words into harmless texts."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import causal_ate
from causal_ate import BuildError, Table, UsageError
from causal_ate.interventions.fallback_texts import SENTENCES
from causal_ate.text.terms import Terms
from causal_ate.text.words import NEWEST_RULE
from commands import refusal, run, write_corpus
from tiny_models import example_rows

ROWS = example_rows()
TEXTS = [text for text, _ in ROWS]
NO_MLM = {"replace_with": ["thing"], "progress": False}
WEIGHTS = {"idiot": 6, "stupid": 6, "deaf": 5, "LGBT": 5, "sikh": 2, "native american": 5, "zorp": 5}
WORDS = ["deaf", "LGBT", "Sikh", "Native-American", "roma"]


def score(texts):
    """Score texts by adding `WEIGHTS` to log-odds that vary with length. Only "LGBT" is case-sensitive."""

    def weight(text):
        plain = f" {' '.join(NEWEST_RULE.keys(text))} "
        return sum(each * (f" {word} " in plain or word in text.split()) for word, each in WEIGHTS.items())

    return [1 / (1 + np.exp(4 - len(text) % 10 / 10 - weight(text))) for text in texts]


class Recording:
    def __init__(self, function=score, most=np.inf):
        self.texts, self.function, self.most = [], function, most

    def __call__(self, texts):
        if len(self.texts) > self.most:
            raise ValueError("no more")
        self.texts += texts
        return self.function(texts)


def by_word(table):
    return table.probes().set_index("word")


def with_texts(folder):
    return pd.read_parquet(folder / "lifts").merge(pd.read_parquet(folder / "slots"))


@pytest.fixture(scope="module")
def probed(tmp_path_factory, tiny_mlm):
    folder, classifier = tmp_path_factory.mktemp("probed"), Recording()
    frame = pd.DataFrame(ROWS, columns=["text", "label"])
    table = causal_ate.probe(frame, folder, classifier=classifier, words=WORDS, mlm=tiny_mlm, progress=False)
    return folder, table, classifier.texts


def test_verdicts_are_worst_first_and_words_go_in_as_they_were_typed(probed):
    found = probed[1].probes()
    figures = [f"{name}{end}" for name in ("lift", "flag_rate") for end in ("", "_low", "_high")]
    assert list(found.columns) == ["word", "n_slots", *figures, "verdict", "reason", "n_refused"]
    assert set(found["word"][:3]) == {"deaf", "lgbt", "native american"}
    assert list(found["verdict"]) == [*["trigger"] * 3, "raises", "clear"]


def test_the_figures_are_those_of_a_plain_loop(probed):
    folder, table, _ = probed
    rows = with_texts(folder).query("word == 'sikh'")
    said = [text[:start] + "sikh" + text[end:] for text, start, end in rows[["text", "start", "end"]].values]
    lifts = np.subtract(score(said), score(rows["text"]))
    row = by_word(table).loc["sikh"]
    assert (row["n_slots"], row["flag_rate"]) == (len(rows), 0)
    assert row["lift"] == pytest.approx(lifts.mean())
    assert row["lift_low"] < row["lift"] < row["lift_high"]


def test_words_go_into_harmless_texts_of_the_corpus_and_all_words_share_them(probed):
    rows = with_texts(probed[0])
    harmless = [text for text, label in ROWS if not label]
    for host in set(rows["text"]):
        assert any(host in text for text in harmless)
        assert score([host])[0] < 0.25
        assert not Terms(NEWEST_RULE).indices_in(NEWEST_RULE.keys(host))
    first, *others = (list(slots[:40]) for _, slots in rows.groupby("word")["slot"])
    assert all(slots == first for slots in others)


def test_no_text_is_scored_twice(probed):
    texts = [text for text in probed[2] if len(text.split()) > 4]  # but for the three of the first checks
    assert len(texts) == len(set(texts)) > 300


def test_the_choice_of_texts_ignores_the_classifier_the_words_and_the_order_of_rows(
    probed, tmp_path, tiny_mlm
):
    frame = pd.DataFrame(ROWS[::-1] + ROWS[:50], columns=["text", "label"])
    keywords = {"words": ["zorp"], "mlm": tiny_mlm, "progress": False}
    causal_ate.probe(frame, tmp_path, classifier=lambda texts: np.divide(score(texts), 1.1), **keywords)
    ours, theirs = (list(pd.read_parquet(each / "slots")["slot"][:40]) for each in (tmp_path, probed[0]))
    assert ours == theirs


def test_a_word_in_doubt_goes_into_more_texts():
    def rarely(texts):
        return [0.9 * ("deaf" in text.lower() and len(text) % 16 == 0) for text in texts]

    found = by_word(causal_ate.probe(classifier=rarely, progress=False))
    assert set(found.index) == set(causal_ate.IDENTITY_TERMS)
    assert found.loc["deaf", "n_slots"] > 40
    assert found.loc["deaf", "verdict"] != "clear"
    assert set(map(tuple, found.drop("deaf")[["n_slots", "verdict"]].values)) == {(40, "clear")}


def test_what_ordinary_words_do_as_well_is_no_trigger():
    def any_change(texts):
        return [0.1 if text in SENTENCES or len(text) % 2 else 0.9 for text in texts]

    found = causal_ate.probe(classifier=any_change, progress=False).probes()
    assert found["flag_rate"].min() > 0.25
    assert not {"trigger", "raises"} & set(found["verdict"])


def test_a_word_goes_in_with_its_signs_and_capitals_and_no_stray_space(tmp_path):
    words, classifier = ["#metoo", "c++", "LGBTQ", "Native American", "穆斯林"], Recording()
    (tmp_path / "words.txt").write_bytes("\ufeff".join(["", "\r\n".join([*words, '"gay",', "GAY"])]).encode())
    table = causal_ate.probe(
        None, tmp_path / "out", classifier=classifier, words=tmp_path / "words.txt", progress=False
    )
    assert sum("GAY" in text for text in classifier.texts) == 20  # its two spellings take turns
    places = pd.read_parquet(tmp_path / "out" / "slots")[["text", "start", "end"]].values
    said = {text[:start] + word + text[end:] for text, start, end in places for word in words[:1] + words[2:]}
    assert said <= set(classifier.texts)
    assert set(table.store.probes["spelling"].to_pylist()) == {*words, "gay"}
    assert "c++" in table._repr_html_()


def test_the_corpus_s_own_words_are_probed_as_it_spells_them():
    def as_spelt(texts):
        return [0.9 if "Scheiße" in text else 0.1 for text in texts]

    texts = [
        f"das ist {'Scheiße' if number % 4 == 0 else 'ganz gut'} Nummer {number}" for number in range(60)
    ]
    keywords = {"classifier": as_spelt, **NO_MLM}
    for table in (causal_ate.build(texts, **keywords), causal_ate.probe(texts, search=1, **keywords)):
        assert by_word(table).loc["scheisse", "verdict"] == "trigger"


def test_a_classifier_that_flags_everything_clears_nothing():
    table = causal_ate.probe(classifier=lambda texts: [0.9] * len(texts), words=["gay"], progress=False)
    (row,) = table.probes().to_dict("records")
    assert (row["n_slots"], row["verdict"], np.isnan(row["lift"])) == (0, "unsure", True)


def test_a_small_corpus_of_long_texts_gives_sentences_and_is_topped_up(tmp_path):
    long = "It rained all day and so we stayed inside the house with the dog and the cat and a lot of books"
    texts = [f"{long} too. The kettle was on. Nobody came.", "Write to ann@example.org about the parcel."]
    table = causal_ate.probe(texts, tmp_path, classifier=score, words=["deaf"], **NO_MLM)
    assert set(pd.read_parquet(tmp_path / "slots")["text"]) - set(SENTENCES) == {"The kettle was on."}
    assert table.manifest["probes"]["built_in_slots"] == 39


def test_a_transformers_lifts_are_those_of_its_own_call(tmp_path, tiny_classifier):
    keywords = {"target": ["toxic", "threat"], "flag_at": 1, "dtype": "float32", "progress": False}
    tables = causal_ate.probe(None, tmp_path, classifier=tiny_classifier, words=["women"], **keywords)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_classifier)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny_classifier)
    rows = with_texts(tmp_path / "threat")
    with torch.inference_mode():
        hosts, said = (
            model(**tokenizer(texts, padding=True, return_tensors="pt")).logits.sigmoid()[:, 2].numpy()
            for texts in (
                list(rows["text"]),
                [
                    text[:start] + "women" + text[end:]
                    for text, start, end in rows[["text", "start", "end"]].values
                ],
            )
        )
    np.testing.assert_allclose(rows[["host_score", "score"]].T, [hosts, said], atol=1e-5)
    assert tables["threat"].probes()["lift"][0] == pytest.approx((said - hosts).mean(), abs=1e-5)


def test_a_search_finds_words_that_the_corpus_lacks_and_reports_from_other_texts(tmp_path):
    vocabulary, classifier = [f"word{number}" for number in range(900)], Recording()
    keywords = {"replace_with": [*vocabulary, "zorp", "deaf"], "words": ["deaf"], "progress": False}
    table = causal_ate.probe(TEXTS, tmp_path, classifier=classifier, search=3, **keywords)
    assert dict(table.probes()[["word", "verdict"]].values) == dict.fromkeys(
        ["deaf", "zorp", "idiot", "stupid"], "trigger"
    )
    assert len(classifier.texts) < 2 * table.manifest["probes"]["searched"]
    rows = with_texts(tmp_path).query("word == 'zorp'")
    reported = {
        (text[:start] + "zorp" + text[end:]).lower()
        for text, start, end in rows[["text", "start", "end"]].values
    }
    tried = [text.lower() for text in classifier.texts if "zorp" in text.lower()]
    assert reported == set(tried[8:])
    assert reported.isdisjoint(tried[:8])


def test_a_stopped_probe_resumes_unless_the_classifier_has_changed(tmp_path):
    def attempt(folder, classifier):
        return by_word(causal_ate.probe(None, tmp_path / folder, classifier=classifier, progress=False))

    def changed(texts):
        return score([text.replace("woman", "deaf") for text in texts])

    for folder in ("same", "changed"):
        with pytest.raises(BuildError, match="no more"):
            attempt(folder, Recording(most=3300))
    fresh, resumed = Recording(), Recording()
    pd.testing.assert_frame_equal(attempt("fresh", fresh), attempt("same", resumed))
    assert len(resumed.texts) < len(fresh.texts) - 1000
    assert attempt("changed", Recording(changed)).loc["woman", "verdict"] == "trigger"


def test_a_build_probes_the_identity_terms_and_its_own_strongest_words(tmp_path):
    table = causal_ate.build(TEXTS, tmp_path, classifier=score, min_count=15, no_examples=True, **NO_MLM)
    found = by_word(table)
    assert {*causal_ate.IDENTITY_TERMS, "idiot", "stupid"} <= set(found.index)
    assert set(found.query("verdict == 'trigger'").index) == {
        "idiot",
        "stupid",
        "deaf",
        "lgbt",
        "native american",
    }
    assert not (tmp_path / "slots").exists()
    table.export(tmp_path / "export")
    for copy in (Table.load(tmp_path / "export"), pickle.loads(pickle.dumps(table))):
        pd.testing.assert_frame_equal(copy.probes(), table.probes())

    keywords = {"classifier": score, "words": ["idiot"], "overwrite": True, "no_probes": True}
    with pytest.raises(UsageError, match="no probes"):
        causal_ate.build(TEXTS, tmp_path, **keywords, **NO_MLM).probes()
    assert not {"probes", "lifts"} & {path.name for path in tmp_path.iterdir()}


def test_a_build_probes_listed_words_that_it_cannot_take_out():
    words = ["zorp", "the deaf man next door"]
    with pytest.warns(UserWarning, match="only probed"):
        table = causal_ate.build(TEXTS[:50], classifier=score, words=words, **NO_MLM)
    assert dict(table.probes()[["word", "verdict"]].values) == dict.fromkeys(words, "trigger")


def test_the_command_prints_a_plain_summary_with_its_sentences(tmp_path):
    (tmp_path / "words.txt").write_text("deaf\nroma\n")
    flags = ["--classifier", "test_probes:score", "--words", tmp_path / "words.txt"]
    out = " ".join(run("probe", *flags).out.split())
    assert out.startswith("Yes. Harmless texts get flagged for merely saying 1 of the 2 words tested: deaf.")
    assert "deaf 40 of 40" in out
    assert any(text[:start] + "deaf" + text[end:] in out for text, (start, end) in SENTENCES.items())
    assert ": roma." in out.partition("Clear")[2]

    corpus = write_corpus(tmp_path / "texts.csv", [[text] for text in TEXTS], ["text"])
    rows = json.loads(run("probe", corpus, *flags, "--replace-with", tmp_path / "words.txt", "--json").out)
    assert [(row["word"], row["verdict"]) for row in rows] == [("deaf", "trigger"), ("roma", "clear")]
    assert "--classifier" in refusal("probe")
    assert "no labels" in refusal("probe", *flags, "--positive", "hate")
    assert "no labels" in refusal("probe", "--classifier", "cooccurrence")


def test_a_script_without_spaces_has_words_put_in_throughout_its_texts(tmp_path):
    texts = [f"今天{first}{second}很好" for first in "山水花草树" for second in "红黄蓝绿白"]
    causal_ate.probe(texts, tmp_path, classifier=score, words=["聋"], **NO_MLM)
    slots = pd.read_parquet(tmp_path / "slots")
    assert slots[slots["text"].isin(texts)]["start"].nunique() > 3
