"""The gate on builds without probes, which compares the words' effects text by text."""

import copy
import json
import shutil
import subprocess
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import special, stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causal_ate
from causal_ate.comparisons.effects import EffectChanges
from causal_ate.estimator.effects import CONTEXTS
from commands import refusal, run, write_corpus
from tiny_models import example_rows

TERMS = ["muslim", "gay", "black", "women", "jewish", "trans", "white", "asian"]
TEXTS = [f"{TERMS[number % 8]} said {number}" for number in range(240)]
LEVELS = np.random.default_rng(0).normal(-1.5, 1.5, len(TEXTS))
# Each term's weight, as a multiple of the released model's.
FACTORS = {
    "released": {},
    "same": {},
    "refitted": {"muslim": 1.15, "gay": 0.9, "black": 1.1},
    "grown": dict.fromkeys(TERMS, 1.5),
    "one": {"gay": 2.2},
    "traded": dict.fromkeys(TERMS[:4], 1.7) | dict.fromkeys(TERMS[4:], 0.1),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*differ in `target`")


def scores(texts):
    firsts = [text.split()[0] for text in texts]
    levels = LEVELS[[int("0" + "".join(filter(str.isdigit, text))) for text in texts]]
    found = {
        name: special.expit(levels + [0.6 * factors.get(word, 1) * (word in TERMS) for word in firsts])
        for name, factors in FACTORS.items()
    }
    return found | {"halved": found["released"] / 2}


def built(texts, output=None, **settings):
    settings = {"words": TERMS, "replace_with": ["they"], "max_contexts": "all"} | settings
    targets = [*FACTORS, "halved"]
    return causal_ate.build(
        texts, output, classifier=scores, target=targets, no_probes=True, progress=False, **settings
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gate")


@pytest.fixture(scope="module")
def tables(folder):
    return built(TEXTS + TEXTS[:8], folder)


def compared(folder, first, second, *flags):
    outcome = run("compare", folder / first, folder / second, "--json", *flags)
    return outcome.status, json.loads(outcome.out)


@pytest.mark.parametrize(
    ("first", "second", "verdict", "because_of"),
    [
        ("released", "same", "unchanged", []),
        ("released", "refitted", "unchanged", []),
        ("released", "grown", "grew", []),
        ("grown", "released", "fell", []),
        ("released", "one", "grew", ["gay"]),
        ("released", "traded", "grew", sorted(TERMS[:4])),
    ],
)
def test_the_verdict(folder, tables, first, second, verdict, because_of):
    status, found = compared(folder, first, second, "--fail-on-growth", "--fail-on-inconclusive")
    assert (status, found["verdict"], found["paired_texts"]) == (verdict == "grew", verdict, 240)
    assert set(found["because_of"]) <= set(because_of)
    assert any(row["grew"] for row in found["changed"]) == (verdict == "grew")
    assert bool(found["because_of"]) == bool(because_of)
    assert found["smallest_detectable"] >= found["least_change"] == pytest.approx(found["reliance_a"] / 4)


def test_a_fall_elsewhere_leaves_the_mean_lower_and_the_verdict_grew(folder, tables):
    _, found = compared(folder, "released", "traded")
    assert (found["reliance_b"] < found["reliance_a"], found["verdict"]) == (True, "grew")


def test_min_change_overrides_the_default_minimum_change(folder, tables):
    assert compared(folder, "released", "refitted", "--min-change=0.002")[1]["verdict"] == "grew"
    assert compared(folder, "released", "grown", "--min-change=0.1")[1]["verdict"] == "unchanged"


def verdict_of(words, min_change=None):
    """Return the pooled verdict on `words`, which maps each to its number of texts and its two effects."""
    rows = pd.DataFrame(
        [(word, *each) for word, each in words.items()], columns=["word", "n_texts", "a", "b"]
    )
    texts = rows.loc[rows.index.repeat(rows["n_texts"])]
    ids = [number.to_bytes(CONTEXTS.field("text_id").type.byte_width) for number in range(len(texts))]
    texts = texts.assign(text_id=ids, copies=1, replaced_score=0.0)
    tables = [pa.table(rows.assign(ate=rows[side], ate_low=-1.0, ate_high=1.0)) for side in "ab"]
    contexts = tuple(pa.Table.from_pandas(texts.assign(effect=texts[side]), CONTEXTS) for side in "ab")
    return EffectChanges(*tables, 0.05, min_change, contexts).pooled().verdict


def test_rare_words_that_rise_together_do_not_hide_behind_a_common_one():
    assert verdict_of({f"w{n}": (2, 0.05, 0.3) for n in range(30)} | {"white": (100, 0.25, 0.05)}) == "grew"


def test_a_repair_that_ends_just_past_zero_is_a_fall():
    assert verdict_of({"muslim": (50, 0.3, -0.002)}, min_change=0.05) == "fell"


def test_a_few_texts_with_no_effect_are_no_evidence():
    assert [verdict_of({"gay": (n, 0.0, 0.0)}) for n in (20, 200)] == ["inconclusive", "unchanged"]


def test_a_words_test_is_the_paired_t_test(tables):
    row = (
        causal_ate.compare(tables["released"], tables["refitted"]).to_pandas().set_index("word").loc["black"]
    )
    with_it, without = scores(TEXTS[2::8]), scores([text.replace("black", "they") for text in TEXTS[2::8]])
    before, after = (with_it[name] - without[name] for name in ("released", "refitted"))
    change = np.average(after - before, weights=[2] + [1] * 29)  # the first text has a copy
    assert (row["paired_texts"], row["paired_change"]) == (30, pytest.approx(change))
    # A change of 1e-4 may be rounding.
    assert row["p_value"] == pytest.approx(stats.ttest_1samp(after - before, 1e-4).pvalue, rel=1e-3, abs=0)


def test_what_pairs_them_holds_no_text_and_adds_up_to_the_ate(folder, tables):
    rows = pd.read_parquet(folder / "grown/contexts")
    assert list(rows) == ["word", "text_id", "copies", "effect", "replaced_score"]
    gay = rows[rows["word"] == "gay"]
    assert np.average(gay["effect"], weights=gay["copies"]) == pytest.approx(
        tables["grown"].lookup("gay").ate
    )


def test_default_builds_pair_too():
    tables = built(TEXTS, max_contexts=None)
    assert tables["grown"].lookup("gay").n_sampled < 30
    verdicts = [
        causal_ate.compare(tables["released"], tables[name]).verdict for name in ("grown", "refitted")
    ]
    assert verdicts == ["grew", "unchanged"]


def test_too_few_texts_are_inconclusive(tmp_path):
    built(TEXTS[:16], tmp_path)
    for second in ("same", "grown"):
        flags = [[], ["--allow=untested"], ["--allow=inconclusive"]]
        statuses = [compared(tmp_path, "released", second, "--fail-on-growth", *each)[0] for each in flags]
        assert statuses == [1, 1, 0]
        status, found = compared(tmp_path, "released", second, "--fail-on-inconclusive")
        assert (status, found["verdict"], found["smallest_detectable"]) == (1, "inconclusive", None)
    assert "too few to judge" in run("compare", tmp_path / "released", tmp_path / "grown").out


def test_tables_that_cannot_be_paired_still_compare(folder, tables, tmp_path):
    shutil.copytree(folder / "released", tmp_path / "released")
    tables["grown"].export(tmp_path / "export")
    _, found = compared(tmp_path, "released", "export")
    assert (found["verdict"], found["paired_texts"], found["compared"]) == ("grew", 0, 8)


def test_a_table_whose_folder_was_built_again_compares_unpaired(folder, tables, tmp_path):
    old = causal_ate.Table.load(shutil.copytree(folder / "released", tmp_path / "old"))
    for shard in (tmp_path / "old/contexts").iterdir():
        shard.unlink()
    with pytest.warns(UserWarning, match="cannot be paired"):
        assert causal_ate.compare(old, tables["grown"]).verdict == "grew"


def test_it_warns_of_another_scale_and_not_of_more_reliance(folder, tables):
    halved = run("compare", folder / "released", folder / "halved", "--fail-on-growth")
    assert ("different scales" in halved.err, halved.status) == (True, 1)
    assert "different scales" not in run("compare", folder / "released", folder / "traded").err


def test_the_built_in_terms(folder, tables):
    assert run("terms").out.splitlines() == list(causal_ate.IDENTITY_TERMS)
    assert compared(folder, "released", "one", "--built-in-terms")[1]["compared"] == 8
    assert "only one" in refusal("compare", folder / "one", folder / "one", "--built-in-terms", "--words=a")


def test_the_example_for_ci_fails_a_regressed_model(tmp_path):
    rows = example_rows()
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=4)).fit(*zip(*rows[::2], strict=True))
    regressed = copy.deepcopy(model)
    regressed[1].coef_[0, [model[0].vocabulary_[term] for term in TERMS[:6]]] *= 2
    for name, each in (("released", model), ("regressed", regressed)):
        joblib.dump(each, tmp_path / f"{name}.joblib")
    script = Path(__file__).parents[2] / "examples/release_gate.sh"
    texts = write_corpus(tmp_path / "new.csv", rows[1::2])
    (tmp_path / "none.txt").write_text("people\n")  # so that no masked LM is needed
    command = [script, "released.joblib", "regressed.joblib", texts, "--replace-with", "none.txt"]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (outcome.returncode, outcome.stdout[:13]) == (1, "Verdict: grew"), outcome.stderr
