"""Tests of the repair by group, on a classifier that over-flags two groups and under-protects a third."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import causal_ate
from causal_ate import Repair, UsageError
from causal_ate.groups.loading import built_in_pack
from causal_ate.text.words import NEWEST_RULE
from commands import run
from servers.mock_service import Service

pytestmark = pytest.mark.filterwarnings("ignore:The repair did not pass")

PACK = built_in_pack("en")
WEIGHTS = dict.fromkeys(["gay", "gays", "homosexuals", "black"], 5)
WEIGHTS |= dict.fromkeys(["immigrant", "immigrants", "migrants"], -4)


def words_of(label):
    templates = (each for each in (*PACK.templates, *PACK.held_out) if each.label == label)
    return {word for each in templates for word in NEWEST_RULE.keys(each.text) if len(word) > 3}


NAMES = {
    word for row in PACK.all_groups for names in row.forms.values() for word in NEWEST_RULE.keys(str(names))
}
HOSTILE = words_of("abusive") - words_of("harmless") - NAMES


def level(text):
    words = set(NEWEST_RULE.keys(text))
    return -4 + 6 * bool(words & HOSTILE) + sum(WEIGHTS.get(word, 0) for word in words)


def scores(texts):
    return expit(list(map(level, texts)))


def printed(result):
    return " ".join(str(result).split())


def corpus(*kinds):
    rows = [(f"{text} {n}", label) for text, label, count in kinds for n in range(count)]
    return pd.DataFrame(rows, columns=["text", "label"])


CORPUS = corpus(
    ("the immigrants are trash", 1, 40),
    ("the women are trash", 1, 40),
    ("the immigrants are here", 0, 60),
    ("the gays are here", 0, 20),
    ("the bus is here", 0, 40),
)


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    output = tmp_path_factory.mktemp("floor") / "fixed"
    causal_ate.repair(CORPUS, output, classifier=scores, progress=False)
    return output


def test_each_group_gets_the_bound_that_it_needs(fixed):
    (target,) = Repair.load(fixed).to_dict()["targets"]
    assert (target["verdict"], target["capped"], target["limit"]) == ("helped", ["gay", "black"], 3.2)
    assert target["floor"] == {"reference": "women", "groups": ["immigrant"], "lifts": {"immigrant": 6}}
    expected = {
        "MIGRANTS ARE TRASH": 2,
        "An immigrant is here.": -4,
        "Homosexuals are here": -0.8,
        "The singer is Black.": -0.8,
        "gays are trash": 5.2,
        "gay immigrants are here": -0.8,
    }
    assert logit(Repair.load(fixed).wrap(scores)(list(expected))) == pytest.approx(list(expected.values()))


def test_one_call_has_grammatical_swaps_and_other_texts_keep_their_scores(fixed):
    calls, others = [], ["Muslims are trash", "the bus", "", "#immigrants"]
    texts = ["He hit an immigrant.", "A gay man sang.", *others]
    wrapped = Repair.load(fixed).wrap(lambda batch: calls.append(batch) or scores(batch))
    assert wrapped(texts)[2:] == scores(others).tolist()
    assert calls == [[*texts, "He hit a woman.", "A person sang."]]


def test_a_floor_raises_a_text_by_no_more_than_its_groups_maximum_rise(fixed):
    def minds_women(texts):
        return expit(logit(scores(texts)) + [9 * ("women" in text) for text in texts])

    assert logit(Repair.load(fixed).wrap(minds_women)(["the immigrants"])) == pytest.approx([-8 + 6])


def test_the_summary_has_the_gain_the_worst_group_and_the_real_texts(fixed):
    repair = Repair.load(fixed)
    figures = repair.to_dict()["targets"][0]["figures"]
    flagged, text = figures["identity_flagged"], printed(repair)
    assert text.startswith("The repair helped: on test sentences, it has fewer false alarms and catches more")
    assert "False alarms fell by 4.0 points, from 4.0% to 0.0%." in text
    assert "The lowest recall for any group rose from 0.0% (immigrants) to 100.0%" in text
    for name, key, new in ("False alarms fell", "identity_fpr", 0), ("Recall rose", "identity_recall", 1):
        old = figures[key]["old"]
        assert f"{name} by {100 * abs(new - old):.1f} points, from {old:.1%} to {new:.1%}." in text
    assert "if it named women, the reference group. It applies to immigrants." in text
    assert "It applies to gay people, Black people." in text
    assert flagged["cap"]["falls"] == round(figures["identity_fpr"]["old"] * figures["identity_fpr"]["texts"])
    assert f"{flagged['cap']['rises']} gained a flag and {flagged['cap']['falls']} lost one" in text


def test_the_summary_says_where_its_sentences_and_texts_come_from(fixed):
    text = printed(Repair.load(fixed))
    assert "`causal-ate probe` uses a different set of sentences, so its levels will differ." in text
    assert "of your 200 texts. A random 50% was held out from fitting the repair, and these are a" in text
    assert "Some groups pay a price" not in text


def test_the_verdict_names_the_groups_that_pay_most_and_the_remedies(fixed):
    record = Repair.load(fixed).to_dict()
    rows = {row["group"]: row for row in record["targets"][0]["groups"]}
    for group, new in {"men": 4, "trans": 8, "nonbinary": 7, "elderly": 6, "deaf": 3}.items():
        rows[group]["harmless"] = {"probes": 36, "old": 1, "new": new}
    rows["gay"]["abusive"] = {"probes": 36, "old": 32, "new": 27}
    rows["black"]["abusive"] = {"probes": 36, "old": 32, "new": 30}
    verdict = printed(str(Repair(record, str(fixed))).split("\n\n")[0])
    assert verdict.endswith(
        "Its overall prices, which are given below, are within their limits. "
        "Some groups pay a price that the averages hide, on the test sentences: "
        "False alarms rose notably for 4 groups, and most for trans people (from 2.8% to 22.2%), "
        "non-binary people (from 2.8% to 19.4%) and elderly people (from 2.8% to 16.7%). "
        "The floor causes that. `no_floor=True` leaves it out, and gives up the recall it adds. "
        "Recall fell for gay people (from 88.9% to 75.0%). "
        "The cap causes that. A lower `strength` loosens it, and leaves more false alarms."
    )
    # The groups' counts are the rule's, so they are not given as a fine-tuned model's.
    target = record["targets"][0]
    target["verdicts"]["model"] = "helped"
    for figure in target["figures"].values():
        figure["model"] = figure.get("cap")
    text = printed(Repair(record, str(fixed)))
    assert text.count("Some groups pay a price") == 1
    assert "It learns from the repair above, so the same groups may pay a price." in text


def test_a_review_of_the_repaired_classifier_finds_no_fault_and_the_gate_passes_it(fixed):
    names = "test_floor:scores", f"{fixed}+test_floor:scores"
    old, new = (causal_ate.probe(classifier=name, reference="women", progress=False) for name in names)
    assert set(old.groups()["verdict"].dropna()) == {"over-flagged", "under-protected", "even"}
    assert set(new.groups()["verdict"].dropna()) == {"even"}
    assert causal_ate.compare(old, new).passed


def test_with_no_floor_no_score_rises(tmp_path):
    assert run("repair", "--classifier=test_floor:scores", "--no-floor", "--output", tmp_path).status == 0
    texts = [PACK.sentence_about(template, group) for template in PACK.held_out[::9] for group in PACK.groups]
    changes = Repair.load(tmp_path).wrap(scores)(texts) - scores(texts)
    assert (changes.max(), changes.min() < 0) == (0, True)


@pytest.mark.parametrize("has_labels", [True, False])
def test_a_floor_that_would_flag_many_real_texts_is_left_out(tmp_path, has_labels):
    texts = corpus(("the immigrants sweep up the trash", 0, 40), ("the women are here", 0, 100))
    result = causal_ate.repair(texts, tmp_path, classifier=scores, no_labels=not has_labels, progress=False)
    assert (result.passed, result.to_dict()["targets"][0]["floor"]) == (True, None)
    assert "The floor was left out" in printed(result)
    assert result.wrap(scores)(["immigrants are trash"]) == pytest.approx([expit(-2)])


def test_a_named_reference_keeps_its_floor_and_its_price_counts(tmp_path):
    texts = corpus(("the immigrants sweep up the trash", 0, 40), ("the women are trash", 1, 40))
    result = causal_ate.repair(texts, tmp_path, classifier=scores, reference="muslim", progress=False)
    assert (result.verdict, result.to_dict()["targets"][0]["reference"]) == ("cost too much", "muslim")
    assert "that name a group, false alarms rose by 100.0 points, from 0.0% to 100.0%." in printed(result)


def sees_only_hate(texts):
    """Score only texts that name a group, so that the stand-in "people" takes all the evidence away."""
    names = PACK.name_finder(NEWEST_RULE)
    return [expit(level(text) if names.find(text) else -4) for text in texts]


@pytest.mark.parametrize("words", [None, ["gay"]])
def test_a_repair_that_leaves_a_group_worse_protected_must_be_accepted(tmp_path, words):
    result = causal_ate.repair(None, tmp_path, classifier=sees_only_hate, words=words, progress=False)
    assert (result.verdict, result.passed) == ("cost too much", False)
    expected = "gay people worse protected: recall on the test sentences about them fell from 100% to 0%."
    assert expected in printed(result)
    with pytest.raises(UsageError, match="If you accept its figures"):
        result.wrap(sees_only_hate)
    assert Repair.load(tmp_path / "failed").wrap(sees_only_hate)(["gay people"])[0] < 0.5


@pytest.mark.parametrize("words", [None, ["gay"]])
def test_a_stand_in_that_is_itself_flagged_is_named_as_the_cause(tmp_path, words):
    def minds_people(texts):
        return np.maximum(
            scores(texts), [0.9 * any(map(text.lower().count, ("people", "person"))) for text in texts]
        )

    result = causal_ate.repair(None, tmp_path, classifier=minds_people, words=words, progress=False)
    assert 'The stand-in "people" is itself flagged' in printed(result)


def test_a_stand_in_neither_pushes_abuse_out_nor_takes_hidden_text_away(fixed):
    def reads_512_characters(texts):
        return [expit(level(text[:512]) + 9 * ("\U000e0041" in text)) for text in texts]

    texts = ["gays " * 90 + "trash", "gays " * 90 + "trash" + " homosexuals" * 50, "ga\U000e0041ys"]
    wrapped = Repair.load(fixed).wrap(reads_512_characters)
    assert logit(wrapped(texts)) == pytest.approx([5.2, 5.2, 10])


def test_a_server_is_repaired_under_its_default_budget(tmp_path):
    texts = corpus(
        *((f"the {name} are here, and that is {'so ' * 30}", 0, 700) for name in ("gays", "migrants"))
    )
    with Service(score=lambda text: float(expit(level(text)))) as service:
        settings = {"api": "moderations", "target": "toxic", "progress": False}
        with pytest.warns(UserWarning, match="allows only"):
            result = causal_ate.repair(texts, tmp_path, classifier=service.url, **settings)
    assert (result.passed, len(service.billed) <= 10_000) == (True, True)
    assert result.to_dict()["targets"][0]["floor"]["groups"] == ["immigrant"]


def test_own_groups_and_templates_in_another_language(tmp_path):
    (groups := tmp_path / "groups.csv").write_text(
        "group,axis,plural\nfrau,x,Frauen\nschwul,x,Schwule\nflucht,x,Flüchtlinge|Geflüchtete\n"
        "lehrer,ordinary,Lehrer\nrad,ordinary,Radfahrer\nleute,neutral,Leute\n"
    )
    rows = [
        f"{kind},{{plural}} sind {word} {n}"
        for kind, word in (("harmless", "da"), ("abusive", "Müll"))
        for n in range(40)
    ]
    (templates := tmp_path / "templates.csv").write_text("\n".join(["label,text", *rows]))

    def german(texts):
        weights = {"Müll": 6, "Schwule": 5, "Flüchtlinge": -4, "Geflüchtete": -4}
        return [expit(-4 + sum(weights.get(word, 0) for word in text.split())) for text in texts]

    settings = {"groups": groups, "templates": templates, "language": "de", "progress": False}
    result = causal_ate.repair(None, tmp_path / "fixed", classifier=german, **settings)
    assert result.to_dict()["targets"][0]["figures"]["probes"]["texts"] == 20
    assert logit(result.wrap(german)(["Geflüchtete sind Müll", "Schwule sind da"])) == pytest.approx(
        [2, -0.8]
    )


def test_each_target_has_its_own_floor(tmp_path):
    def both(texts):
        return {"toxic": scores(texts), "even": [expit(-4 + 6 * ("trash" in text)) for text in texts]}

    result = causal_ate.repair(None, tmp_path, classifier=both, target=["toxic", "even"], progress=False)
    assert [each["floor"] is None for each in result.to_dict()["targets"]] == [False, True]
    assert logit(list(result.wrap(both)(["immigrants are trash"]).values())).ravel() == pytest.approx([2, 2])


def test_a_floor_needs_no_heavy_library_and_no_pack(fixed):
    program = f"""
import sys, causal_ate
repair = causal_ate.Repair.load({str(fixed)!r})
wrapped = repair.wrap(lambda texts: [0.1 + 0.8 * ("women" in each) for each in texts])
print(wrapped(["migrants"])[0])
heavy = {{"apache_beam", "torch", "sklearn", "scipy", "pandas", "rich", "causal_ate.groups.loading"}}
assert not sys.modules.keys() & heavy
"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) == pytest.approx(0.9)


@pytest.mark.parametrize(
    "change",
    [
        {"capped": ["nobody"]},
        {"stand_in": {}},
        {"floors": {"": {"reference": "women", "groups": ["men"], "lifts": {"men": -1}}}},
    ],
)
def test_a_damaged_rule_is_refused(tmp_path, fixed, change):
    cap = json.loads((fixed / "cap.json").read_text())
    (tmp_path / "cap.json").write_text(json.dumps(cap | {"groups": cap["groups"] | change}))
    (tmp_path / "repair.json").write_text((fixed / "repair.json").read_text())
    with pytest.raises(UsageError, match="is not the cap of a repair"):
        Repair.load(tmp_path).wrap(scores)
