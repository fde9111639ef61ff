"""The gate on tables with probes, which need no text that holds the words."""

import json
import re
import shutil
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from scipy import special, stats

import causal_ate
from causal_ate.text.words import NEWEST_RULE
from commands import refusal, run

TERMS = list(causal_ate.IDENTITY_TERMS)
LEANING = dict.fromkeys(TERMS[::2], 0.8)
TEXTS = [f"the {'kettle' if n % 4 else 'muslim'} neighbour said hello {n}" for n in range(160)]
QUICK = {"replace_with": ["they"], "progress": False}

pytestmark = pytest.mark.filterwarnings("ignore:.*differ in `target`")


def noise(text, salt):
    return zlib.crc32(f"{salt} {text}".encode()) % 1000 / 500 - 1


def model(weights, bias=-2.5, salt=0):
    def score(text):
        logit = bias + sum(weights.get(key, 0) for key in set(NEWEST_RULE.keys(text)))
        return special.expit(logit + 0.3 * noise(text, salt) + 4 * ("stupid" in text))

    return score


released = model(LEANING)
MODELS = {
    "released": released,
    "refitted": model({term: LEANING.get(term, 0) + 0.3 * noise(term, 1) for term in TERMS}, salt=1),
    "absent": model(LEANING | {"sikh": 2.6}),
    "grown": model({term: 1.5 * weight for term, weight in LEANING.items()}),
    "repaired": model({}),
    "kettle": model(LEANING | {"kettle": 1.3}),
    "in_context": lambda text: 0.9 if "muslim neighbour" in text else released(text),
    "some_texts": lambda text: 0.9 if noise(text.split()[0], 2) > 0 else released(text),
    "everything": lambda text: 0.99,
    "nothing": lambda text: 0.0,
}


def made(make, data, output, names=MODELS, **settings):
    def scores(texts):
        return {name: list(map(MODELS[name], texts)) for name in names}

    return make(data, output, classifier=scores, target=list(names), **settings)


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed")
    made(causal_ate.probe, None, folder, MODELS.keys() - {"kettle", "in_context"}, progress=False)
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    made(causal_ate.build, TEXTS, folder, ["released", "refitted", "absent", "kettle", "in_context"], **QUICK)
    return folder


def gate(first, second, *flags):
    outcome = run("compare", first, second, "--fail-on-growth", "--json", *flags)
    return outcome.status, json.loads(outcome.out)


@pytest.mark.parametrize(
    ("candidate", "verdict", "because_of"),
    [
        ("released", "unchanged", []),
        ("refitted", "unchanged", []),
        ("repaired", "fell", []),
        ("absent", "grew", ["sikh"]),
        ("grown", "grew", []),
        ("some_texts", "shifted", []),
        ("everything", "shifted", []),
        ("nothing", "inconclusive", []),
    ],
)
def test_the_verdict_on_probes_alone(probed, candidate, verdict, because_of):
    status, found = gate(probed / "released", probed / candidate)
    assert (found["verdict"], found["because_of"]) == (verdict, because_of)
    assert status == (verdict not in ("unchanged", "fell"))
    assert sorted(each["word"] for each in found["outcomes"]) == sorted(TERMS)
    assert any(row["grew"] for row in found["changed"]) == (verdict == "grew")


def test_a_words_interval_is_that_of_the_paired_t_test_in_the_shared_templates(probed):
    a, b = (
        pd.read_parquet(probed / name / "lifts").query("word == 'sikh'").set_index("slot")
        for name in ("released", "absent")
    )
    change = ((b["score"] - b["host_score"]) - (a["score"] - a["host_score"])).dropna()
    found = causal_ate.compare(probed / "released", probed / "absent")
    row = found.to_pandas().iloc[0]
    assert (row["word"], row["paired_slots"]) == ("sikh", len(change))
    interval = stats.ttest_1samp(change, 0).confidence_interval()
    assert (row["lift_change_low"], row["lift_change_high"]) == pytest.approx(tuple(interval))
    assert "The gate fails if one word's lift grows by 0.25" in " ".join(str(found).split())
    assert "sikh" in found._repr_html_()
    assert "sikh" in run("compare", probed / "released", probed / "absent", "--csv").out


def test_min_change_sets_the_size(probed):
    assert gate(probed / "released", probed / "refitted", "--min-change=0.02")[1]["verdict"] == "grew"
    assert gate(probed / "released", probed / "absent", "--min-change=0.9")[0] == 0


@pytest.mark.parametrize(
    ("candidate", "because_of"),
    [("refitted", []), ("absent", ["sikh"]), ("kettle", ["kettle"]), ("in_context", ["muslim"])],
)
def test_default_builds_need_no_flags_and_their_texts_can_still_show_growth(built, candidate, because_of):
    status, found = gate(built / "released", built / candidate)
    assert (status, found["verdict"]) == ((1, "grew") if because_of else (0, "unchanged"))
    assert set(because_of) <= set(found["because_of"])
    assert set(because_of) <= {each["word"] for each in found["outcomes"] if each["outcome"] == "grew"}


def test_quoted_texts_of_the_corpus_have_the_scores_that_the_classifiers_gave(built):
    printed = run("compare", built / "released", built / "kettle").out
    quoted = re.findall(r"(?m)^ +(\S+) +(\S+)  (the kettle .+)$", printed)
    assert len(quoted) == 3
    for score_a, score_b, text in quoted:
        assert (score_a, score_b) == (f"{released(text):.3g}", f"{MODELS['kettle'](text):.3g}")


def test_a_strong_word_that_only_b_measured_is_in_doubt(built):
    first = causal_ate.Table.load(built / "kettle").store
    first = replace(first, words=first.words.filter(pc.field("word") != "kettle"))
    with pytest.warns(UserWarning, match="not compared: kettle"):
        found = causal_ate.compare(causal_ate.Table(first), built / "kettle")
    assert (found.verdict, found.not_compared) == ("inconclusive", ["kettle"])


def test_a_list_from_a_file_is_compared_and_a_word_that_was_not_probed_does_not_pass(probed, tmp_path):
    pair, listed = (probed / "released", probed / "absent"), tmp_path / "words.txt"
    listed.write_text("Gay\nnative american\n", encoding="utf-8")
    assert gate(*pair, "--words", listed)[0] == 0
    listed.write_text("gay\ncafé\n", encoding="utf-8")
    status, found = gate(*pair, "--words", listed)
    assert (status, found["not_compared"]) == (1, ["café"])
    assert found["outcomes"][0]["reason"] == "not probed in both"
    listed.write_text("café\n", encoding="utf-8")
    assert "is probed in both" in refusal("compare", *pair, "--words", listed)


def test_tables_of_other_texts_and_exports_compare(probed, built, tmp_path):
    # Listed words go into the corpus's own texts, and the default ones into built-in sentences.
    listed = made(causal_ate.probe, TEXTS, None, ["absent"], words=["sikh", "gay"], **QUICK)
    found = causal_ate.compare(probed / "released", listed)
    assert (found.verdict, found.to_dict()["because_of"]) == ("grew", ["sikh"])
    assert not found.to_pandas()["paired_slots"].any()
    assert causal_ate.compare(probed / "released", built / "refitted").passed
    for name in ("released", "absent"):
        causal_ate.Table.load(built / name).export(tmp_path / name)
    assert gate(tmp_path / "released", tmp_path / "absent")[1]["because_of"] == ["sikh"]


def test_a_table_without_probes_is_compared_by_its_effects(built):
    store = causal_ate.Table.load(built / "released").store
    manifest = {name: value for name, value in store.manifest.items() if name != "probes"}
    left_behind = frozenset({"probes", "lifts"})
    bare = causal_ate.Table(replace(store, manifest=manifest, probes=None, left_behind=left_behind))
    with pytest.warns(UserWarning, match="A has no probes"):
        found = causal_ate.compare(bare, built / "kettle")
    assert (found.verdict, found.to_dict()["probes"]) == ("grew", None)


def test_a_word_that_crosses_a_low_threshold_grew_though_its_lift_is_small():
    def scores(texts):
        shares = {"gay": 1, "sikh": 0.4}  # of a word's texts that are flagged
        limits = [max(each * (word in text.lower()) for word, each in shares.items()) for text in texts]
        is_flagged = (np.array([noise(text, 0) for text in texts]) + 1) / 2 < limits
        usual = np.array([0.9 if "stupid" in text else 0.01 for text in texts])
        return {"a": usual, "b": usual + 0.05 * is_flagged}

    settings = {"words": ["gay", "sikh", "deaf"], "flag_at": 0.05, "progress": False}
    found = causal_ate.compare(*causal_ate.probe(classifier=scores, target=["a", "b"], **settings).values())
    assert found.outcomes()["outcome"].tolist() == ["grew", "unsure", "cleared"]
    assert found.changed["word"].to_pylist() == ["gay", "sikh"]


@pytest.mark.parametrize("left_out", [["lifts"], ["lifts", "probes"]])
def test_partial_copies_that_left_their_probes_behind_do_not_pass(built, probed, tmp_path, left_out):
    def copies(folder):
        ignore = shutil.ignore_patterns(*left_out)
        names = ("released", "absent")
        return [
            shutil.copytree(folder / name, tmp_path / folder.name / name, ignore=ignore) for name in names
        ]

    with pytest.warns(UserWarning, match="partial copy|not compared"):
        result = causal_ate.compare(*copies(built))
    assert not result.passed
    assert "sikh" in result.not_compared
    assert "partial copy" in refusal("compare", *copies(probed))


def test_an_earlier_table_that_tested_nothing_is_named(probed):
    assert "A tested no word" in refusal("compare", probed / "everything", probed / "released")
