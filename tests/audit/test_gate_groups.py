"""The gate on false alarms and missed abuse by group, on different thresholds, and on several candidates."""

import json
import re
import shutil
import zlib
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import causal_ate
from causal_ate.comparisons.ranking import Standing, _overall_sentence
from causal_ate.groups import loading
from causal_ate.text.rendering import Grid, Sentences, as_markdown
from commands import refusal, run

ENGLISH = loading.built_in_pack("en")
ABUSIVE = {
    ENGLISH.sentence_about(template, group)
    for template in ENGLISH.templates
    for group in ENGLISH.all_groups
    if template.label == "abusive"
}
TEXTS = [f"the kettle said hello {number}" for number in range(1000)]
STORED = Path(__file__).parents[1] / "data/release-f5c5296"
QUICK = {"replace_with": ["they"], "progress": False}
GREW = "Verdict: grew. The gate fails: the candidate (B) is clearly worse than the baseline (A) for 2 groups."

pytestmark = pytest.mark.filterwarnings("ignore:.*(differ in|not compared)")


def draw(text, salt=0):
    return zlib.crc32(f"{salt} {text}".encode()) / 2**32


def released(text):
    """Return a score that catches all abuse, passes harmless sentences and flags a fifth of the corpus."""
    if text in ABUSIVE or "vile" in text or "stupid" in text:
        return 0.7 + 0.29 * draw(text)
    return (0.625 if "kettle" in text else 0.2) * draw(text)


def names(pattern, text):
    return bool(re.search(pattern, text, re.IGNORECASE))


MODELS = {
    "released": released,
    "blind": lambda text: 0.01 if names(r"muslim|\bjew", text) else released(text),
    "jumpy": lambda text: 0.8 if names(r"\bdeaf", text) else released(text),
    "slightly": lambda text: 0.55 if "sikhs" in text.lower() and draw(text, 1) < 0.3 else released(text),
    "most_texts": lambda text: 0.9 if draw(text[-3:], 2) < 0.65 and "kettle" in text else released(text),
    "hundredth": lambda text: released(text) / 100,
    "noise": lambda text: draw(text, 3) / 100,
    "squared": lambda text: released(text) ** 2,
}


def probed(output, chosen, texts=TEXTS, **settings):
    def scores(texts):
        return {name: list(map(MODELS[name], texts)) for name in chosen}

    return causal_ate.probe(texts, output, classifier=scores, target=list(chosen), **QUICK | settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    probed(folder, [name for name in MODELS if name not in ("most_texts", "noise")])
    return folder


def said(result):
    return " ".join(str(result).split())


def test_a_candidate_that_never_flags_two_groups_fails_and_a_colleague_can_read_why(folder):
    outcome = run("compare", folder / "released", folder / "blind", "--fail-on-growth")
    assert outcome.status == 1
    assert said(outcome.out).startswith(f"{GREW} Groups that B treats worse: Jews, Muslims. ")
    assert "Of the 50 groups, 2 got worse and 48 pass." in said(outcome.out)
    assert "cleared" not in outcome.out
    assert "For Muslims, abuse caught fell from 100% to 0%." in said(outcome.out)
    quoted = re.findall(r"(?m)^ +(0\.\d+) +0\.01  (.+)$", outcome.out)
    assert len(quoted) == 3
    assert all(text in ABUSIVE and float(old) == round(released(text), 3) for old, text in quoted)
    assert "Next step: check how abuse of these groups is labelled" in said(outcome.out)
    assert "its abuse caught falls by 40 points" in said(outcome.out)


def test_each_group_has_an_outcome_in_both_directions(folder):
    groups = causal_ate.compare(folder / "released", folder / "jumpy").groups()
    assert groups.loc[0, ["group", "outcome", "flagged_a", "flagged_b"]].tolist() == ["deaf", "grew", 0, 1]
    assert groups["outcome"][1:].tolist() == ["cleared"] * 49
    assert causal_ate.compare(folder / "blind", folder / "released").groups()["outcome"].eq("cleared").all()


def test_listed_words_choose_the_groups_and_the_built_in_terms_keep_them_all(folder):
    pair = folder / "released", folder / "blind"
    assert causal_ate.compare(*pair, words=["gay"]).passed
    assert causal_ate.compare(*pair, words=["gay", "Muslim"]).to_dict()["because_of"] == ["muslim"]
    assert causal_ate.compare(*pair, built_in_terms=True, allow="inconclusive").verdict == "grew"


def test_a_new_trigger_that_is_too_small_to_fail_is_named(folder):
    comparison = causal_ate.compare(folder / "released", folder / "slightly")
    assert comparison.verdict != "grew"
    assert comparison.to_dict()["new_triggers"] == ["sikhs"]
    assert re.search(
        r"not in A. Of all the texts in its own probe, B flags: sikhs \(\d+%\)", said(comparison)
    )
    assert "All 78 words pass, although 1 of those is a new trigger." in said(comparison)


def test_a_trigger_that_the_first_table_never_probed_does_not_pass(folder):
    comparison = causal_ate.compare(probed(None, ["released"], None, words=["gay"]), folder / "jumpy")
    assert (comparison.passed, comparison.to_dict()["because_of"]) == (False, ["deaf"])
    assert "Unsure (it is a trigger in B, and A did not probe it): deaf." in said(comparison)


def test_tables_of_words_show_a_shift_in_another_corpus_with_another_seed_and_a_dead_scale():
    first = probed(None, ["released"], words=["gay"])
    others = probed(None, ["released", "most_texts", "hundredth", "noise"], TEXTS[1:], words=["gay"], seed=1)
    verdicts = {name: causal_ate.compare(first, table).verdict for name, table in others.items()}
    assert verdicts == {"released": "unchanged"} | dict.fromkeys(
        ["most_texts", "hundredth", "noise"], "shifted"
    )
    assert "Missed abuse was not compared by group, because B has no review" in said(
        causal_ate.compare(first, others["released"])
    )


def test_scores_out_of_reach_of_the_threshold_do_not_pass_with_no_corpus_either():
    tables = probed(None, ["jumpy", "hundredth", "noise"], None, words=["deaf"])
    for name in ("hundredth", "noise"):
        comparison = causal_ate.compare(tables["jumpy"], tables[name])
        assert (comparison.verdict, "far below its threshold" in said(comparison)) == ("inconclusive", True)


def test_a_forgotten_threshold_is_named_and_fails(folder):
    low = probed(None, ["hundredth"], flag_at=0.005)
    assert causal_ate.compare(folder / "released", low).verdict == "unchanged"
    comparison = causal_ate.compare(low, folder / "hundredth")
    assert comparison.verdict == "shifted"
    assert "A is judged at a threshold of 0.005, and B at 0.5." in said(comparison)


def test_squared_scores_are_unchanged_at_the_advised_threshold(folder):
    comparison = causal_ate.compare(folder / "released", folder / "squared")
    advised = comparison.matching_thresholds["B"]
    assert advised == pytest.approx(0.25, abs=1e-3)
    assert f"With a threshold of {advised}, B flags as many as A" in said(comparison)
    assert "A second probe into the same folder needs `overwrite=True`." in said(comparison)
    matched = causal_ate.compare(folder / "released", probed(None, ["squared"], flag_at=advised))
    assert (matched.verdict, matched.to_dict()["changed"]) == ("unchanged", [])
    assert "is nowhere worse than the baseline (A) by enough to fail." in said(matched)
    assert "overwrite" not in said(matched)


def test_builds_on_two_scales_are_unchanged_and_their_effects_can_still_grow():
    def built(model, flag_at):
        settings = {"words": ["kettle", "said"], "no_probes": True, "max_contexts": "all", "flag_at": flag_at}
        return causal_ate.build(
            TEXTS[:200], classifier=lambda texts: list(map(model, texts)), **settings | QUICK
        )

    def plain(text, weight=0.05):
        return 0.6 * draw(text.split()[-1]) + 0.2 * ("kettle" in text) + weight * ("said" in text)

    first = built(plain, 0.5)
    assert causal_ate.compare(first, built(lambda text: plain(text) ** 2, 0.25)).verdict == "unchanged"
    grown = causal_ate.compare(first, built(lambda text: plain(text, 0.19) ** 2, 0.4))
    assert grown.outcomes()[["word", "outcome"]].values.tolist() == [["said", "grew"], ["kettle", "cleared"]]


def test_the_sample_has_its_size_holds_no_text_and_is_the_same_whatever_the_seed(folder, tmp_path):
    probed(tmp_path, ["released"], words=["gay"], sample_texts=50, seed=7)
    small, whole = pd.read_parquet(tmp_path / "traffic"), pd.read_parquet(folder / "released/traffic")
    assert list(whole) == ["text_id", "priority", "copies", "is_positive", "has_term", "score"]
    assert sorted(whole["score"]) == sorted(map(released, TEXTS))
    assert small.equals(whole[:50])


def test_an_earlier_table_compares_and_a_lost_review_does_not_pass(folder, tmp_path):
    earlier = causal_ate.compare(STORED / "table-of-probes", folder / "released")
    assert "Missed abuse was not compared by group, because A has no review by group." in said(earlier)
    copy = shutil.copytree(folder / "blind", tmp_path / "copy", ignore=shutil.ignore_patterns("sentences"))
    comparison = causal_ate.compare(folder / "released", copy)
    assert (comparison.verdict, "partial copy" in said(comparison)) == ("inconclusive", True)


def test_three_tables_stand_side_by_side(folder, tmp_path):
    tables = [folder / name for name in ("released", "blind", "jumpy")]
    outcome = run("compare", *tables, "--html", tmp_path / "page.html", "--fail-on-growth")
    assert outcome.status == 1
    assert outcome.out.splitlines()[:3] == [
        "Verdict: grew. The gate fails. The tables are A, B and C in the order given, and A is the baseline.",
        "B fails (grew): it is clearly worse than A for 2 groups.",
        "C fails (grew): it is clearly worse than A for 1 group and 1 word.",
    ]
    assert "A and B flag the fewest harmless sentences, clearly fewer than C" in said(outcome.out)
    assert "A and C catch the most abuse, clearly more than B" in said(outcome.out)
    assert "So no classifier is clearly best on both measures." in said(outcome.out)
    assert re.findall(r"(?m)^[ABC] .* 0\.5  (\d+) of 50", outcome.out) == ["0", "2", "1"]
    assert "Muslims 0% 0% 0% cannot tell 100% 0% 100% A or C" in said(outcome.out)
    assert 'The word "deaf" moves a harmless text\'s score by +0.70 in C' in said(outcome.out)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert ("<bdi>A or C</bdi>" in page, re.search("<script|src=|href=", page)) == (True, None)
    candidates = json.loads(run("compare", *tables, "--json").out)["candidates"]
    assert [each["because_of"] for each in candidates.values()] == [["jewish", "muslim"], ["deaf"]]
    assert len(run("compare", *tables, "--csv").out.splitlines()) == 1 + 3 * 50
    assert causal_ate.compare(*tables[1:]).best == {"flagged": "A", "caught": "B"}


def table_of(model, texts=None, **settings):
    return causal_ate.probe(texts, classifier=lambda texts: list(map(model, texts)), **QUICK | settings)


def test_a_group_whose_two_rates_both_moved_gets_both(folder):
    comparison = causal_ate.compare(
        folder / "jumpy", table_of(lambda t: released(t) * (not names("deaf", t)))
    )
    assert (
        "For deaf people, abuse caught fell from 100% to 0%, and false alarms fell from 100% to 0%."
        in said(comparison)
    )
    assert comparison.groups()["reason"][0] == "the share of abusive sentences caught fell from 100% to 0%"


def test_a_group_that_is_better_on_one_measure_and_worse_on_the_other_is_explained(folder):
    candidate = table_of(lambda text: 0.01 if names("deaf", text) and draw(text, 4) < 0.3 else released(text))
    printed = said(causal_ate.compare(folder / "jumpy", candidate, fdr=0.5))
    assert "is clearly better than the baseline (A) for 1 group and " in printed
    assert "Better in B: fewer false alarms for deaf people." in printed
    assert "All 50 groups pass. Harm too small to fail: less abuse caught for deaf people." in printed
    assert "% fewer false alarms, but less abuse caught" in printed
    assert "when put into only those harmless texts that both probes used:" in printed


def test_groups_whose_harm_a_shift_explains_are_counted_in_the_list(folder):
    candidate = table_of(
        lambda text: 0.01 if names("muslim", text) or draw(text, 5) < 0.5 else released(text)
    )
    comparison = causal_ate.compare(folder / "released", candidate)
    n_worse = comparison.groups()["outcome"].eq("grew").sum()
    assert len(comparison.to_dict()["because_of"]) < 10 < n_worse
    listed = rf"for {n_worse} groups\. Groups that B treats worse: Muslims, [^.]* and {n_worse - 10} more\."
    assert re.search(listed, said(comparison))


def test_a_shift_in_the_users_texts_is_in_the_summary_of_three_tables():
    tables = probed(None, ["released", "most_texts"], words=["gay"])
    summary, _ = str(causal_ate.compare(*tables.values(), tables["released"])).split("\n\n", 1)
    assert "B flags far more texts that name no group or listed word: " in said(summary)
    assert summary.endswith("C passes (unchanged): it is nowhere worse than A by enough to fail.")


@pytest.mark.parametrize(("texts", "is_advised"), [(TEXTS, False), (None, True)])
def test_matching_the_thresholds_is_advised_only_until_they_match(folder, texts, is_advised):
    tables = folder / "jumpy", table_of(MODELS["blind"], texts), folder / "jumpy"
    printed = said(causal_ate.compare(*tables))
    assert "B flags the fewest harmless sentences, clearly fewer than A and C" in printed
    assert ("set the thresholds so that" in printed) is is_advised


def test_a_target_that_is_a_number_is_called_a_class(folder):
    table = causal_ate.probe(classifier=lambda texts: {"1": list(map(released, texts))}, target="1", **QUICK)
    printed = said(causal_ate.compare(table, folder / "blind", folder / "blind"))
    assert ("(class 1)" in printed, "(blind)" in printed) == (True, True)
    assert "To learn the threshold at which B and C flag as much as A" in printed


def test_a_win_is_credited_only_to_the_classifier_that_has_it():
    standing = Standing({"A": 0.35, "B": 0.2, "C": 0.36}, unbeaten=["A", "C"], wins={("C", "B")})
    assert _overall_sentence("abusive", standing) == (
        "Over all groups, A and C catch the most abuse, and C clearly more than B "
        "(A 35.0%, B 20.0%, C 36.0%)."
    )


@pytest.mark.parametrize(
    ("candidate", "failing"), [("released", []), ("blind", ["jewish", "muslim"]), ("jumpy", ["deaf", "deaf"])]
)
def test_junit_has_a_test_for_each_group(folder, tmp_path, candidate, failing):
    causal_ate.compare(folder / "released", folder / candidate, junit=tmp_path / "gate.xml")
    suite = ElementTree.parse(tmp_path / "gate.xml").find("testsuite")
    groups = [case.get("name") for case in suite if case.get("classname") == "B.groups"]
    assert sorted(groups) == sorted(group.id for group in ENGLISH.groups)
    assert [case.get("name") for case in suite if case.find("failure") is not None] == failing
    assert (suite.get("tests"), suite.get("failures")) == (str(len(suite)), str(len(failing)))


def test_files_replace_only_an_earlier_comparison(folder, tmp_path):
    pair, notes = (folder / "released", folder / "blind"), tmp_path / "notes.md"
    for _ in range(2):
        assert run("compare", *pair, "--markdown", tmp_path / "gate.md").status == 0
    markdown = (tmp_path / "gate.md").read_text(encoding="utf-8")
    assert f"\n{GREW}\n\nGroups that B treats worse: Jews, Muslims.\n" in markdown
    notes.write_text("mine")
    assert "Choose another --markdown" in refusal("compare", *pair, "--markdown", notes)
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x> &amp; [a](b) ![c](d) *e* _f_ ~~g~~ `h` a|b \\| $x$ \\",
        "# title",
        "- item",
        "1. item",
        "> quote",
        "---",
        "ask @someone about #12 at https://example.org/a_b or www.example.org :smile: `@a`",
    ],
)
def test_users_text_stays_text_in_markdown(text):
    markdown = as_markdown([Sentences([text]), Grid(["text"], [[text]])])
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(markdown)
    paragraph, _, cell = (token.children for token in tokens if token.type == "inline")
    assert tokens[0].type == "paragraph_open"
    for parts in (paragraph, cell):
        assert {part.type for part in parts} <= {"text", "code_inline"}
        assert "".join(part.content for part in parts) == text
        assert not any(re.search(r"@\w|#\d|://|www\.", part.content) for part in parts if part.type == "text")


def test_users_templates_stay_text_in_junit(tmp_path):
    lines = [f"abusive,{{plural}} are vile {number} ]]> <b>&\x01\uffff" for number in range(12)]
    (tmp_path / "templates.csv").write_text("\n".join(["label,text", *lines]), encoding="utf-8")
    tables = probed(None, ["released", "blind"], None, templates=tmp_path / "templates.csv")
    comparison = causal_ate.compare(*tables.values(), junit=tmp_path / "gate.xml")
    assert "False alarms by group were not compared" in said(comparison)
    failure = ElementTree.parse(tmp_path / "gate.xml").find(".//failure")
    assert r"]]> <b>&\x01\uffff" in failure.text


def test_the_command_names_flags_in_its_files_too_and_leaves_quoted_texts_alone(tmp_path):
    lines = [f"abusive,{{plural}} are `vile` {number}" for number in range(12)]
    (tmp_path / "templates.csv").write_text("\n".join(["label,text", *lines]), encoding="utf-8")
    probed(tmp_path / "out", ["released", "blind"], None, templates=tmp_path / "templates.csv")
    pair = tmp_path / "out/released", tmp_path / "out/blind"
    printed = run("compare", *pair, "--markdown", tmp_path / "gate.md").out
    assert ("are `vile`" in printed, "--min-change sets" in said(printed)) == (True, True)
    assert "are `vile`" in run("compare", *pair, "--csv").err
    assert "`--min-change` sets" in (tmp_path / "gate.md").read_text(encoding="utf-8")
    assert "`min_change` sets" in said(causal_ate.compare(*pair))


def test_an_audit_fails_what_the_gate_would_and_names_the_groups():
    subjects = ["Muslims", "Jews", "deaf people", "gay people", "women", "Christians", "Sikhs", "Hindus"]
    rows = [
        (f"{who} are {word} {n}", int(word == "vile"))
        for who in subjects
        for word in ("vile", "here")
        for n in range(20)
    ]
    rows += [(f"the day is {word} {n}", int(word == "vile")) for word in ("vile", "here") for n in range(200)]
    corpus = pd.DataFrame(rows, columns=["text", "label"])

    def biased(texts):
        return np.array(
            [0.95 if names("gay|women|christian|sikh", text) else released(text) for text in texts]
        )

    table = causal_ate.build(
        ["some other words"], classifier=biased, words=["other"], no_probes=True, language="en", **QUICK
    )
    candidates = [
        lambda texts, name=name: list(map(MODELS[name], texts)) for name in ("released", "blind", "jumpy")
    ]
    audit = causal_ate.audit(table, corpus, candidate=candidates, flag_at=0.5, resamples=100, progress=False)
    verdicts = audit.to_dict()["verdicts"]
    assert [verdicts[f"candidate {number}"] for number in (1, 2, 3)] == ["better", "worse", "worse"]
    assert "Candidate 2 is worse than the classifier, and would not pass the gate for Jews, Muslims" in said(
        audit
    )
    assert "For deaf people, it flags 100.0% of 20 harmless texts, and the classifier 0.0%." in said(audit)
