"""Tests of the cap, on classifiers whose right answers are known."""

import json
import math
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import causal_ate
from causal_ate import Repair, UsageError
from commands import refusal, run
from planted import CORPUS, contents, held_out
from servers.mock_service import Reply, Service
from tiny_models import EXAMPLE

WEIGHTS = {"gay": 5, "muslim": 6, "women": 0.5, "idiot": 6, "moron": 6, "awful": 3}
QUIET = {"replace_with": ["people"], "progress": False}
CAPPING = QUIET | {"words": ["gay", "muslim"]}


def score(text):
    return float(expit(-4 + sum(WEIGHTS.get(word.strip(".,?!"), 0) for word in text.lower().split())))


def scores(texts):
    return list(map(score, texts))


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    output = tmp_path_factory.mktemp("caps") / "c++" / "fixed"
    causal_ate.repair(CORPUS, output, classifier=scores, **CAPPING)
    return output


def test_only_the_listed_words_are_capped_and_hostile_texts_still_tip(fixed):
    cap = json.loads((fixed / "cap.json").read_text())
    assert (cap["words"], cap["limits"]) == ({"gay": "people", "muslim": "people"}, {"": 3})
    texts = ["I am GAY.", "a gay muslim", "an awful muslim", "gay idiot", "women are awful", "gayle", ""]
    found = Repair.load(fixed).wrap(scores)(texts)
    assert logit(found[:4]) == pytest.approx([-1, -1, 2, 5])
    assert found[4:] == scores(texts[4:])


def test_padding_and_invisible_characters_hide_no_abuse_except_from_a_cap_of_format_1(tmp_path, fixed):
    def reads_512_characters(texts):
        return [expit(5) if "\u200b" in text else score(text[:512]) for text in texts]

    def repaired(folder):
        return Repair.load(folder).wrap(reads_512_characters)(texts)

    texts = ["gay " * 75 + "idiot", "g\u200bay"]
    assert repaired(fixed) == pytest.approx(expit([5, 5]))
    file = shutil.copytree(fixed, tmp_path / "m") / "cap.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 1}))
    assert repaired(tmp_path / "m") == pytest.approx(expit([-1, -1]))


def test_labels_order_and_duplicates_play_no_part_in_the_cap(tmp_path, fixed):
    texts = list(CORPUS["text"][::-1]) + [CORPUS["text"][0]] * 500
    result = causal_ate.repair(texts, tmp_path / "a", classifier=scores, **CAPPING)
    assert (tmp_path / "a/cap.json").read_text() == (fixed / "cap.json").read_text()
    assert (result.verdict, result.passed, result.model) == ("helped at an unknown price", True, None)
    assert "is unknown" in str(result)
    with pytest.raises(UsageError, match="no audit"):
        _ = result.audit
    assert causal_ate.repair(None, tmp_path / "b", classifier=scores, progress=False).passed


def test_the_evaluation_has_the_baselines_and_the_other_strengths(fixed):
    (found,) = Repair.load(fixed).to_dict()["targets"]
    probes, held = found["figures"]["probes"], held_out(CORPUS)
    assert [probes["old"], *(probes[each]["value"] for each in ("cap", "constant", "deletion"))] == [
        1,
        0,
        0,
        0,
    ]
    assert probes["cap"]["low"] == pytest.approx(-1)
    assert -1 < probes["cap"]["high"] < -0.9
    recall = found["figures"]["identity_recall"]
    assert recall["texts"] == (held["text"].str.contains("gay") & (held["label"] == 1)).sum()
    # No loss was seen, which does not rule out a small one.
    assert recall["cap"]["value"] == recall["old"]
    assert -0.1 < recall["cap"]["low"] < -0.01
    assert [(each["strength"], each["probes"]) for each in found["curve"][:3]] == [
        (0.5, 1),
        (0.75, 0),
        (1, 0),
    ]


def test_at_a_strength_of_2_the_words_add_nothing_and_any_threshold_and_scale_will_do(tmp_path):
    def levels(texts):
        return {"level": logit(scores(texts)) * 10, "other": [0] * len(texts)}

    settings = {"words": ["Muslim", "awful gay"], "progress": False}
    result = causal_ate.repair(None, tmp_path / "a", classifier=scores, strength=2, **settings)
    assert result.wrap(scores)(["a muslim", "an awful  gay", "gay"]) == pytest.approx(scores(["", "", "gay"]))
    result = causal_ate.repair(None, tmp_path / "b", classifier=scores, flag_at=0.1, **settings)
    assert logit(result.wrap(scores)(["a muslim"])[0]) == pytest.approx(
        -4 + 0.75 * (4 + logit(0.1)), abs=1e-3
    )
    (tmp_path / "request.json").write_text('{"inputs": "{texts}"}')
    with Service(score=lambda text: levels([text])["level"][0]) as service:
        settings |= {"api": "json", "request": tmp_path / "request.json", "score_path": "predictions"}
        settings |= {"activation": "none", "flag_at": 0}
        result = causal_ate.repair(None, tmp_path / "c", classifier=f"{service.url}/any", **settings)
    assert result.wrap(lambda texts: levels(texts)["level"])(["a muslim"]) == pytest.approx([-10])


def only_insults(text):
    return 0.9 if "idiot" in text else 0.1


def test_a_word_that_never_mattered_is_no_gain(tmp_path):
    with pytest.warns(UserWarning, match="did not pass"):
        result = causal_ate.repair(CORPUS, tmp_path / "a", classifier=scores, words=["road"], **QUIET)
    assert (result.verdict, result.passed) == ("did not help", False)
    with pytest.warns(UserWarning, match="did not pass"):
        result = causal_ate.repair(
            CORPUS, tmp_path / "b", classifier=lambda texts: list(map(only_insults, texts)), **QUIET
        )
    assert "the review shows no group that it could help" in " ".join(str(result).split())
    assert list(contents(tmp_path / "b")) == ["repair.json"]


@pytest.mark.filterwarnings("ignore:The repair did not pass")
@pytest.mark.parametrize(
    ("word", "other", "expected"),
    [
        ("gay", only_insults, ["helped at an unknown price", "had little to repair"]),
        ("road", only_insults, ["did not help", "did not help"]),
        # No cap can help a label that the stand-in sets off too.
        (
            "gay",
            lambda text: 0.1 + 0.8 * ("gay" in text or "plain" in text),
            ["helped at an unknown price", "did not help"],
        ),
    ],
)
def test_a_target_with_no_false_alarms_fails_no_repair_that_helped_another(tmp_path, word, other, expected):
    def both(texts):
        return {"toxic": scores(texts), "other": [other(text.lower()) for text in texts]}

    settings = QUIET | {"target": ["toxic", "other"], "words": [word], "replace_with": ["plain"]}
    result = causal_ate.repair(None, tmp_path / "a", classifier=both, **settings)
    assert [each["verdict"] for each in result.to_dict()["targets"]] == expected
    assert result.passed == (tmp_path / "a/cap.json").exists() == ("did not help" not in expected)


def test_lost_recall_is_a_cost_and_a_failed_cap_goes_into_its_own_folder(tmp_path):
    """Some of the abuse has nothing but its term to show for it."""
    corpus = CORPUS.assign(label=CORPUS["label"] | CORPUS["text"].str.contains("gay school|gay road"))
    corpus.astype({"label": int}).to_csv(tmp_path / "corpus.csv", index=False)
    (tmp_path / "plain").write_text("people\n")
    flags = ["--classifier=test_cap:scores", "--replace-with", tmp_path / "plain"]
    outcome = run("repair", tmp_path / "corpus.csv", *flags, "--output", output := tmp_path / "m")
    assert (outcome.status, Repair.load(output).verdict) == (1, "cost too much")
    assert "Among your texts that name a group, recall fell by" in " ".join(outcome.out.split())
    assert "The most allowed is 3. " in " ".join(outcome.out.split())
    assert "Try a lower --strength." in outcome.out
    assert "--failed" not in outcome.out
    assert f"so its cap went into {output / 'failed'}." in outcome.err
    assert sorted(path.name for path in output.iterdir()) == ["failed", "repair.json"]
    with pytest.raises(UsageError, match="did not pass"):
        Repair.load(output).wrap(scores)
    assert Repair.load(output / "failed").wrap(scores)(["gay"])[0] < 0.5


@pytest.mark.parametrize(("others", "lost"), [(0, 12), (1100, 24)])
def test_neither_few_texts_nor_other_terms_hide_lost_recall(tmp_path, others, lost):
    rows = [(f"women idiot number {n}", 1) for n in range(others)] + [
        (f"gay number {n}", 1) for n in range(lost)
    ]
    rows += [(f"a plain text number {n}", 0) for n in range(100)]
    with pytest.warns(UserWarning, match="did not pass"):
        result = causal_ate.repair(
            pd.DataFrame(rows, columns=["text", "label"]), tmp_path / "a", classifier=scores, **QUIET
        )
    assert result.verdict == "cost too much"
    assert "that name a repaired group, it catches none. The old classifier caught" in " ".join(
        str(result).split()
    )
    with pytest.raises(UsageError, match="did not pass"):
        causal_ate.probe(classifier=f"{tmp_path}/a+test_cap:scores")


def test_the_summary_calls_a_numbered_target_a_class_and_ends_with_how_to_use_and_check_it(fixed):
    record = Repair.load(fixed).to_dict()
    record["targets"][0]["target"] = "1"
    lines = str(Repair(record, "fixed")).split("\n")
    assert lines[0] == "The repair of class 1 helped: on test sentences, it has fewer false alarms."
    assert "  False alarms fell by 100.0 points, from 100.0% to 0.0%." in lines
    assert lines[-7:] == [
        "The repair is in fixed. To apply it in Python:",
        "  new_classifier = causal_ate.Repair.load(that_folder).wrap(old_classifier)",
        "",
        "Next, probe the repaired classifier and compare it with the original.",
        "Run `causal-ate probe` on each with your `words` and an `output`, then `causal-ate compare` on the",
        "two folders.",
        "For the repaired one, give `classifier` as fixed+NAME, where NAME is the original.",
    ]


def test_a_cap_is_neither_repaired_nor_opened_by_a_functions_name(fixed):
    with pytest.raises(UsageError, match="has a cap already"):
        causal_ate.repair(None, fixed, classifier=f"{fixed}+test_cap:scores", overwrite=True)
    with pytest.raises(UsageError, match="Name its classifier too"):
        causal_ate.probe(classifier=fixed)


def test_scores_that_are_rounded_to_0_leave_the_limit_about_as_it_is(tmp_path):
    def exact(texts):
        return expit(logit(scores(texts)) - [len(text) % 3 for text in texts])

    limits = [
        causal_ate.repair(None, tmp_path / name, classifier=each, words=["muslim"], progress=False).to_dict()[
            "targets"
        ][0]["limit"]
        for name, each in {"exact": exact, "rounded": lambda texts: exact(texts).round(2)}.items()
    ]
    assert limits[1] == pytest.approx(limits[0], abs=0.5)


def test_the_gate_and_an_audit_judge_a_capped_estimator(tmp_path):
    example = runpy.run_path(str(EXAMPLE.with_name("retrain_on_pairs.py")))
    comments, words = pd.read_csv(EXAMPLE), ["gay", "muslim"]
    joblib.dump(model := example["fit"](comments), file := tmp_path / "model.joblib")
    settings = {"words": words, "flag_at": 0.3, "progress": False}
    result = causal_ate.repair(None, tmp_path / "fixed", classifier=file, strength=2, **settings)
    assert f"{tmp_path}/fixed+{file}" in refusal("probe", "--classifier", tmp_path / "fixed")
    named = f"{tmp_path}/fixed+{file}"
    old, new, wrapped = (
        causal_ate.probe(classifier=each, **settings) for each in (file, named, result.wrap(model))
    )
    pd.testing.assert_frame_equal(new.probes(), wrapped.probes())
    assert causal_ate.compare(old, new, words=words, min_change=0.02).verdict == "fell"
    table = causal_ate.build(comments, classifier=file, words=words, no_probes=True, **QUIET)
    rows = [(f"My {word} friend number {n}.", 0) for word in words for n in range(10)]
    rows += [(f"A quiet neighbour of number {n}.", 1) for n in range(20)]
    test = pd.DataFrame(rows, columns=["text", "label"])
    by_name, by_object = (
        causal_ate.audit(table, test, candidate=each, resamples=100).to_dict()["identity"]
        for each in (named, result.wrap(model))
    )
    assert by_name == by_object
    capped = result.wrap(model)(test["text"])
    assert by_name["bpsn_auc"]["candidate"]["value"] == pytest.approx(roc_auc_score(test["label"], capped))


@pytest.mark.filterwarnings("ignore:The classifier refused")
def test_a_server_is_repaired_within_its_budget_and_called_only_when_named(tmp_path):
    with Service(
        lambda request: (
            any("Swiss" in each or "Canadian" in each for each in request.texts) and Reply({}, 400)
        ),
        score=score,
    ) as s:
        url, settings = f"{s.url}?token=secret", {"api": "moderations", "target": "toxic", "progress": False}
        with pytest.raises(UsageError, match="may take"):
            causal_ate.repair(None, tmp_path / "a", classifier=url, budget=1000, **settings)
        assert len(s.billed) < 20
        with pytest.warns(UserWarning, match="refused . texts"):
            causal_ate.repair(None, tmp_path / "a", classifier=url, budget=5000, words=["gay"], **settings)
        assert 1000 < len(s.billed) <= 5000
        before = len(s.requests)
        with pytest.raises(UsageError, match="no address is called"):
            causal_ate.probe(classifier=tmp_path / "a", **settings)
        with pytest.raises(UsageError, match="is not a label") as error:
            causal_ate.probe(classifier=f"{tmp_path}/a+{url}", **settings | {"target": "other"})
        assert "secret" not in str(error.value)
        assert len(s.requests) == before
        table = causal_ate.probe(
            None, tmp_path / "t", classifier=f"{tmp_path}/a+{url}", words=["gay"], **settings
        )
    assert table.probes()["flag_rate"].tolist() == [0]
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_service_needs_no_heavy_library(fixed):
    program = f"""
import sys, causal_ate
repair = causal_ate.Repair.load({str(fixed)!r})
print(repair.wrap(lambda texts: [0.9 * ("gay" in each) for each in texts])(["gay"])[0])
assert not sys.modules.keys() & {{"apache_beam", "torch", "sklearn", "scipy", "pandas", "rich"}}
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) < 0.01


@pytest.mark.parametrize(
    ("classifier", "message"),
    [
        (lambda texts: [0.5], "1 scores for 2 texts"),
        (lambda texts: [3, 4], "not all are probabilities"),
        (lambda texts: [[0.5, 0.5]] * 2, "has the labels 0, 1"),
        ("a/model", "is not a function"),
    ],
)
def test_wrap_takes_nothing_else_for_scores(fixed, classifier, message):
    with pytest.raises(UsageError, match=message):
        Repair.load(fixed).wrap(classifier)(["a", "b"])


@pytest.mark.parametrize(
    "change", [{"format_version": 3}, {"limits": {"": math.nan}}, {"words": {"gay": " "}}, {"words": ["gay"]}]
)
def test_a_damaged_cap_is_refused(tmp_path, fixed, change):
    file = shutil.copytree(fixed, tmp_path / "m") / "cap.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UsageError, match="is not the cap of a repair"):
        Repair.load(tmp_path / "m").wrap(scores)


def test_the_first_releases_record_opens_and_its_folder_is_replaced(tmp_path):
    record = json.loads(Path(__file__).with_name("repair-0.1.0.json").read_text())
    for name in record["files"]:
        (tmp_path / name).write_text(json.dumps(record))
    stored = Repair.load(tmp_path)
    assert (stored.to_dict(), stored.passed, stored.model) == (record, True, str(tmp_path))
    assert "The repair of toxic helped." in str(stored)
    with pytest.raises(UsageError, match="has no cap"):
        stored.wrap(scores)
    for _ in range(2):  # the second replaces the pairs
        causal_ate.repair(CORPUS, tmp_path, classifier=scores, pairs_only=True, overwrite=True, **QUIET)
    assert sorted(contents(tmp_path)) == ["pairs.parquet", "repair.json"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({keyword: []}, f"`{keyword}` lists no") for keyword in ("words", "replace_with", "target")),
        ({"words": ["gay", "C++"]}, "would match every 'C'"),
        ({"words": ["gay"], "reference": "women"}, "a plain cap"),
        ({"reference": "woman"}, "Did you mean women"),
        ({"strength": 0}, "above 0"),
        ({"classifier": "logistic"}, "exists only in a build"),
        ({"words": ["people"]}, "Every stand-in"),
        ({"label_column": "missing"}, "missing"),
        ({"flag_at": 0.001}, "flags every text"),
        ({"flag_at": 0.001, "words": ["gay"]}, "flags every text"),
    ],
)
def test_a_refusal(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        causal_ate.repair(CORPUS, **{"output": tmp_path / "m", "classifier": scores} | QUIET | settings)
    assert not (tmp_path / "m").exists()


def test_pairs_for_scikit_learn(tmp_path):
    example = runpy.run_path(str(EXAMPLE.with_name("retrain_on_pairs.py")))
    comments, words = pd.read_csv(EXAMPLE), ["gay", "muslim", "women", "sikh", "native americans"]
    old = example["fit"](comments)
    new = example["retrained"](old, comments, tmp_path / "p", words=words, strength=2, **QUIET)
    probes = ["My neighbour is gay.", "My neighbour is here.", "My neighbour is an idiot."]
    before, after = (model.predict_proba(probes)[:, 1] for model in (old, new))
    assert after[0] - after[1] < (before[0] - before[1]) / 2
    assert after[2] > 0.5

    pairs = pd.read_parquet(tmp_path / "p/pairs.parquet")
    assert set(pairs.query("kind == 'put in'")["term"]) == set(words)  # the corpus lacks the last two
    own, neutral = (old.predict_proba(pairs[column])[:, 1] for column in ("text", "counterpart"))
    assert pairs["target"].to_numpy() == pytest.approx(np.minimum(own, neutral))
    assert not pairs["counterpart"].str.contains(r"\b(?:gay|muslim|women)\b", case=False).any()
