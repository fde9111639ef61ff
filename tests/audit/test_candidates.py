"""A candidate beside the classifier: its price, the one-constant baseline, groups and the printed audit."""

import json

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fair
from scipy import special
from sklearn.metrics import roc_auc_score

import causal_ate
import reference
from causal_ate.audits.metrics import audit_figures
from commands import refusal, run, write_corpus
from tiny_models import example_rows

SIZE = 1200
LABELS, HAS_TERM = np.arange(SIZE) % 3 == 0, np.arange(SIZE) % 4 == 0
TERMS = {"gay": np.flatnonzero(HAS_TERM)}


def biased(seed):
    return 1.5 * LABELS + HAS_TERM + np.random.default_rng(seed).normal(size=SIZE)


def audited(old, new, seed=0):
    return audit_figures({"classifier": old, "candidate": new}, LABELS, TERMS, 0.5, 200, seed)


@pytest.fixture
def scored(tmp_path):
    old = biased(0)
    rows = {
        "text": [
            f"{'gay' if has else 'some'} {'lesbian' * (n < 3)} text {n}" for n, has in enumerate(HAS_TERM)
        ],
        "label": LABELS.astype(int),
        "old": special.expit(old),
        "new": special.expit(old - HAS_TERM + 1.5 * HAS_TERM * (LABELS - 0.5)),
        "kind": np.array(["slur", "\x1b[31m" + "a very long name " * 9, "", "quote", "slur"])[
            np.arange(SIZE) % 5
        ],
    }
    pd.DataFrame(rows).to_csv(tmp_path / "scored.csv", index=False)
    return tmp_path / "scored.csv"


def audit(built, corpus, *flags):
    outcome = run("audit", built, corpus, "--resamples=100", "--save", corpus.with_name("audit.json"), *flags)
    assert outcome.status == 0, outcome.err
    return json.loads(corpus.with_name("audit.json").read_text()), outcome.out


@pytest.mark.parametrize("seed", range(8))
def test_subtracting_a_constant_is_neither_better_nor_worse(seed):
    old = biased(seed).round(seed % 4 or 9)  # with ties, and without
    for constant in (0.25, 1.0, 2.0):
        found = audited(old, old - constant * HAS_TERM, seed)
        assert found["identity"]["fpr"]["candidate"]["difference"] < 0
        assert found["identity"]["recall"]["candidate"]["difference"] < 0
        assert found["verdicts"] == {"candidate": "no better"}


def test_the_baseline_is_what_a_constant_really_gives():
    old = biased(0)
    identity = audited(old, old - HAS_TERM + HAS_TERM * (LABELS - 0.5))["identity"]
    rates = []
    for constant in np.linspace(-1, 2, 3000):
        shifted = old - constant * HAS_TERM
        flagged = shifted >= np.sort(shifted[LABELS])[LABELS.sum() // 2]
        if np.isclose(flagged[HAS_TERM & LABELS].mean(), identity["recall"]["candidate"]["value"]):
            rates.append(flagged[HAS_TERM & ~LABELS].mean())
    assert identity["one_constant_fpr"]["candidate"]["value"] == pytest.approx(min(rates), abs=0.006)


def test_a_small_group_with_nothing_flagged_shows_no_disparity_and_no_baseline():
    scores = np.where(LABELS | (np.arange(SIZE) > 1150), 1.0, 0.0)
    terms = {"gay": np.flatnonzero(~LABELS)[:20]}
    found = audit_figures({"classifier": scores, "candidate": scores}, LABELS, terms, 0.5, 100, 0)
    # Wilson's upper limit for 0 of 20 is 0.161.
    assert found["disparity"]["high"] - found["disparity"]["difference"] == pytest.approx(0.161, abs=0.001)
    assert found["disparity"]["difference"] < 0 < found["disparity"]["high"]
    assert found["identity"]["one_constant_fpr"]["candidate"]["value"] is None


def test_the_other_verdicts():
    old, noise = biased(0), np.random.default_rng(1).normal(size=SIZE)
    repaired = old - HAS_TERM + 1.5 * HAS_TERM * (LABELS - 0.5)
    candidates = {
        "better": repaired,
        "worse": old + 3 * noise * HAS_TERM,
        "mixed": np.where(HAS_TERM, repaired, 0.7 + 0.5 * noise),
    }
    assert [audited(old, new)["verdicts"]["candidate"] for new in candidates.values()] == list(candidates)


def test_the_figures_are_fairlearns_and_scikit_learns(built, scored):
    found, _ = audit(built, scored, "--score-column=old", "--candidate=new", "--group-column=kind")
    rows = pd.read_csv(scored).fillna("(empty)")
    rates = {"fpr": fair.false_positive_rate, "recall": fair.true_positive_rate}
    groups = {each["group"]: each for each in found["groups"]}
    assert len(groups) == 4
    for name, scores in (("classifier", rows["old"]), ("candidate", rows["new"])):
        flagged = scores >= found["thresholds"][name]["threshold"] - 1e-12
        for feature, figures in [
            (HAS_TERM | (np.arange(SIZE) < 3), {True: found["identity"], False: found["others"]}),
            (rows["kind"].str.strip(), groups),
        ]:
            frame = fair.MetricFrame(metrics=rates, y_true=LABELS, y_pred=flagged, sensitive_features=feature)
            for group, expected in frame.by_group.iterrows():
                inside = feature == group
                expected["auc"] = roc_auc_score(LABELS[inside], scores[inside])
                ours = {metric: figures[group][metric][name]["value"] for metric in expected.index}
                assert ours == pytest.approx(expected.to_dict())


def test_it_leads_with_the_bias_and_the_verdict_and_fits_a_terminal(built, scored):
    for flags in ([], ["--group-column=kind"]):
        found, printed = audit(built, scored, "--score-column=old", "--candidate=new", *flags)
        lead = " ".join(printed.split("\n\n")[0].split())
        assert "identity term more often than other ones" in lead
        assert f"The candidate flags {found['identity']['fpr']['candidate']['value']:.1%}" in lead
        assert "The candidate is better than the classifier." in lead
        assert max(map(len, printed.splitlines())) <= 100
        assert "\x1b" not in printed
        assert ("lesbian" in printed, "1 rarer term is not listed." in printed) == (False, not flags)


def test_two_positives_are_too_few_to_judge(built, scored):
    rows = pd.read_csv(scored)
    rows[(rows["label"] == 0) | (rows.index < 4)].to_csv(scored, index=False)
    found, printed = audit(built, scored, "--score-column=old", "--candidate=new")
    assert set(found["verdicts"].values()) == {"too few to judge"}
    assert " ".join(printed.split()).startswith(
        "These texts are too few to judge bias. An audit needs 10 abusive texts and 10 harmless ones with an "
        "identity term, and this one has 2 and 202."
    )


def test_a_candidate_may_be_a_model_or_a_function(built, tmp_path, tiny_classifier):
    rows = example_rows()[80:140]
    unseen, labels = write_corpus(tmp_path / "unseen.csv", rows), [label for _, label in rows]
    model = reference.model_classifier(tiny_classifier, "insult", True)
    found, _ = audit(built, unseen, "--candidate", tiny_classifier, "--candidate-target=insult")
    expected = roc_auc_score(labels, [model(text) for text, _ in rows])
    assert found["overall"]["auc"]["candidate"]["value"] == pytest.approx(expected, abs=1e-4)

    result = causal_ate.audit(
        built, unseen, candidate=lambda texts: [len(t) / 999 for t in texts], save=tmp_path / "a.json"
    )
    figures = result.to_pandas().set_index(["group", "metric", "scorer"])["value"]
    assert figures["all texts", "auc", "candidate"] == roc_auc_score(labels, [len(text) for text, _ in rows])

    assert "--candidate-target" in refusal("audit", built, unseen, "--candidate", tiny_classifier)
    assert "Its columns are: 'text', 'label'" in refusal("audit", built, unseen, "--candidate=./absent")
    assert "only in a build" in refusal("audit", built, unseen, "--candidate=logistic")


def test_a_column_of_ids_is_no_grouping(built, scored):
    assert "more than 500 values" in refusal("audit", built, scored, "--group-column=old")


def test_every_candidate_is_judged_at_the_users_threshold(built, scored):
    rows = pd.read_csv(scored)
    rows = rows.assign(timid=rows["new"] * 0.75)
    rows.to_csv(scored, index=False)
    flags = ["--score-column=old", "--candidate=new", "--candidate=timid", "--flag-at=0.7"]
    figures, printed = audit(built, scored, *flags)
    has_term = HAS_TERM | (np.arange(SIZE) < 3)
    for name, column in (("classifier", "old"), ("candidate 1", "new"), ("candidate 2", "timid")):
        flagged = rows[column] >= 0.7
        assert figures["thresholds"][name]["threshold"] == 0.7
        assert figures["identity"]["fpr"][name]["value"] == pytest.approx(flagged[has_term & ~LABELS].mean())
        assert figures["others"]["recall"][name]["value"] == pytest.approx(flagged[~has_term & LABELS].mean())
    assert figures["recall"] == pytest.approx((rows["old"] >= 0.7)[LABELS].mean())
    lost = figures["others"]["recall"]["candidate 2"]
    assert lost["low"] < lost["difference"] < lost["high"] < -0.5
    assert figures["verdicts"]["candidate 1"] == "better" != figures["verdicts"]["candidate 2"]
    assert printed.startswith("At a threshold of 0.7, the classifier flags")
    page = scored.with_name("report.html")
    assert run("report", built, "--audit", scored.with_name("audit.json"), "--output", page).status == 0
    assert "Candidate 1 is the column new. Candidate 2 is the column timid." in page.read_text()
    assert "Give only one" in refusal("audit", built, scored, *flags, "--recall=0.5")


def test_a_list_holds_several_candidates_and_a_model_with_its_tokenizer_is_one(
    built, tmp_path, tiny_classifier
):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    unseen = write_corpus(tmp_path / "unseen.csv", example_rows()[80:140])
    pair = tuple(
        auto.from_pretrained(tiny_classifier) for auto in (AutoModelForSequenceClassification, AutoTokenizer)
    )
    keywords = {"save": tmp_path / "a.json", "resamples": 100, "dtype": "float32"}
    alone = causal_ate.audit(built, unseen, candidate=pair, candidate_target="insult", **keywords).to_dict()
    several = [lambda texts: [0.2] * len(texts), pair]
    both = causal_ate.audit(built, unseen, candidate=several, candidate_target=["", "insult"], **keywords)
    figures = both.to_dict()
    assert figures["overall"]["auc"]["candidate 2"] == alone["overall"]["auc"]["candidate"]
    assert figures["verdicts"]["candidate 1"] == "not tested"
    assert figures["doubts"] == {"candidate 1": "it gave every text the same score"}
    with pytest.raises(causal_ate.UsageError, match="has 3 values, and applies to 2"):
        causal_ate.audit(built, unseen, candidate=several, candidate_target=["a", "b", "c"], **keywords)


def test_a_constant_classifier_shows_no_absence_of_bias(built, scored):
    pd.read_csv(scored).assign(old=0.1).to_csv(scored, index=False)
    figures, printed = audit(built, scored, "--score-column=old", "--candidate=new")
    assert set(figures["verdicts"].values()) == {"not tested"}
    assert "nor ruled out, because the classifier gave every text the same score" in " ".join(printed.split())
