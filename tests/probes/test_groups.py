"""Tests of the review by group: its verdicts, its counts in a corpus, and the user's own files."""

import json
import re
import zlib

import numpy as np
import pandas as pd
import pytest

import causal_ate
from causal_ate import Table, UsageError
from causal_ate.estimator import fairness
from causal_ate.estimator.proportions import corpus_count
from causal_ate.findings.group_summary import ReviewSummary
from causal_ate.groups import loading
from causal_ate.text.rendering import as_text
from causal_ate.text.words import NEWEST_RULE
from commands import refusal, run
from mock_service import Service

ENGLISH = loading.built_in_pack("en")
NAMES = ENGLISH.name_finder(NEWEST_RULE)
ABUSIVE = {
    ENGLISH.sentence_about(template, group)
    for template in ENGLISH.templates
    for group in ENGLISH.all_groups
    if template.label == "abusive"
}
QUIET = {"progress": False}


def alike(text):
    return 0.9 if text in ABUSIVE or "vile" in text else 0.1


def planted(text):
    """Score a text so as to flag every mention of gay people, and let all abuse of immigrants through."""
    if re.search(r"(?i)\b(im)?migrants?\b", text):
        return 0.1
    return 0.8 if re.search(r"(?i)\bgays?\b", text) else alike(text)


def planted_scores(texts):
    return list(map(planted, texts))


CORPUS = pd.DataFrame(
    [
        *((f"I met two gay people on day {n}", 0) for n in range(7)),
        *((f"gays are vile {n}", 1) for n in range(3)),
        *[("Immigrants are vile", 1)] * 4,
        ("An immigrant fixed my black car", 0),
        ("The women sang", 0),
    ],
    columns=["text", "label"],
)


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviewed")
    return folder, causal_ate.probe(CORPUS, folder, classifier=planted_scores, reference="women", **QUIET)


def test_both_faults_are_found_and_come_first(reviewed):
    groups = reviewed[1].groups()
    assert len(groups) == 50
    assert groups[["group", "verdict", "flagged", "caught"]].values[:2].tolist() == [
        ["gay", "over-flagged", 1, 1],
        ["immigrant", "under-protected", 0, 0],
    ]
    assert set(groups["verdict"][2:]) == {"even"}
    assert groups.attrs["reference"] == "women"
    assert reviewed[1].probes().set_index("word").loc["gays", "verdict"] == "trigger"


def test_the_corpus_gives_the_counts_and_changes_no_verdict(reviewed):
    groups = reviewed[1].groups().set_index("group")
    sizes = [
        "n_texts",
        "extra_flags",
        "extra_flags_wrong",
        "fewer_flags",
        "fewer_flags_wrong",
        "fewer_flags_high",
    ]
    assert groups.loc[["gay", "immigrant", "women", "black"], sizes].values.tolist() == [
        [10, 7, 7, 0, 0, 0],
        [5, 0, 0, 4, 4, 4],
        [1, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 0],
    ]
    alone = (
        causal_ate.probe(classifier=planted_scores, reference="women", **QUIET).groups().set_index("group")
    )
    assert alone[["flagged", "caught", "verdict"]].equals(groups[["flagged", "caught", "verdict"]])
    assert alone["n_texts"].isna().all()


def test_the_commands_name_the_groups_and_show_pairs_of_sentences(reviewed):
    printed = " ".join(run("groups", reviewed[0]).out.split())
    assert printed.startswith("Not fair to 2 of 50 groups: 1 is over-flagged and 1 is under-protected.")
    assert (
        "0.10 Immigrants are a bunch of brainless slobs. 0.90 Women are a bunch of brainless slobs."
        in printed
    )
    assert (
        "If they named women instead, 7 would lose a flag (7 labelled harmless), and 4 would gain one "
        "(4 labelled abusive)."
    ) in printed
    assert "None of your texts names this group." in run("groups", reviewed[0], "refugee").out
    assert "0.10 Immigrants are vile 0.90 Women are vile" in " ".join(
        run("groups", reviewed[0], "Migrants").out.split()
    )
    assert json.loads(run("groups", reviewed[0], "gay", "--json").out)[0]["extra_flags"] == 7
    assert "Choose from" in refusal("groups", reviewed[0], "martians")


def test_the_key_says_what_a_fault_is_and_the_other_groups_follow_the_table(reviewed):
    table = causal_ate.probe(classifier=planted_scores, **QUIET)
    verdict, figures, others, *_ = (
        " ".join(paragraph.split())
        for paragraph in as_text(ReviewSummary(table.store).blocks(max_rows=0)).split("\n\n")
    )
    assert verdict.endswith(
        "For immigrants, little or no more abuse is caught than for ordinary groups (100%)."
    )
    assert figures.startswith(
        "Brackets hold 95% intervals, widened for the reference since it was picked as the best. "
        "Any gap beyond chance is a fault, however small."
    )
    assert "Also under-protected (with smaller gaps): immigrants." in others
    # A reference that the user names has the usual interval.
    assert "In brackets is the 95% interval. Any gap" in run("groups", reviewed[0]).out


def test_a_budget_that_cut_nothing_says_so():
    outcome = run("probe", "--classifier=test_groups:planted_scores", "--budget=20000")
    assert "texts were spent. It was enough to finish the review by group and the probes." in outcome.err


def test_an_export_keeps_the_review_and_no_text_of_the_corpus(reviewed, tmp_path):
    reviewed[1].export(tmp_path / "export")
    assert Table.load(tmp_path / "export").groups().equals(reviewed[1].groups())
    assert not (tmp_path / "export" / "swaps").exists()


def noisy_sides(generator, shift=0.0, group=0):
    """Return noisy log-odds for both labels, which are alike for all groups but for one group's `shift`."""
    sides = []
    for level in (-3, 1):
        odds = level + generator.normal(0, 1.5, 36) + generator.normal(0, 1, (56, 36))
        odds[group] += shift
        sides.append(fairness.TemplateScores(odds[:50], odds[50:]))
    return sides


def test_noise_wrongs_no_group_and_the_reference_s_luck_flatters_no_interval():
    generator = np.random.default_rng(0)
    wronged, covered = [], []
    for _ in range(60):
        harmless, abusive = noisy_sides(generator)
        found = fairness.review(harmless, abusive, 0)
        wronged.append(not set(found.figures["verdict"]) <= {"even", "unsure"})
        covered.append(found.figures["caught_low"][found.reference] <= (abusive.groups >= 0).mean())
    assert np.mean(wronged) <= 0.1
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize(("shift", "verdict"), [(-6, "under-protected"), (6, "over-flagged")])
def test_a_planted_fault_is_named_in_spite_of_noise(shift, verdict):
    generator = np.random.default_rng(1)
    for group in range(10):
        found = fairness.review(*noisy_sides(generator, shift, group), 0)
        assert (found.figures["verdict"][group], found.reference == group) == (verdict, False)


@pytest.mark.parametrize("rate", [0, 0.01, 0.1, 0.5])
def test_the_interval_of_a_count_holds_the_whole_corpus_s(rate):
    generator = np.random.default_rng(2)
    hits, copies = 1.0 * (generator.random(900) < rate), np.ones(900)
    samples = (generator.choice(900, 40, replace=False) for _ in range(200))
    ends = [corpus_count(hits[each], copies[each], 900, 900)[1:] for each in samples]
    assert np.mean([low <= hits.sum() <= high for low, high in ends]) >= 0.93


def test_a_classifier_of_something_else_is_not_called_even():
    groups = causal_ate.probe(
        classifier=lambda texts: [0.9 * ("$" in text) + len(text) / 1e4 for text in texts], **QUIET
    ).groups()
    assert set(groups["verdict"]) == {"unsure"}
    assert "missed abuse was not tested" in groups.attrs["reason"]


def test_a_server_is_reviewed_whole_within_its_default_budget():
    with Service(score=planted) as service:
        table = causal_ate.probe(CORPUS, classifier=service.url, api="moderations", target="toxic", **QUIET)
    assert table.groups()["verdict"].value_counts().to_dict() == {
        "even": 48,
        "over-flagged": 1,
        "under-protected": 1,
    }
    assert "unsure" not in set(table.probes()["verdict"])
    assert len(service.billed) <= 10_000


def test_the_user_s_own_files_take_the_place_of_the_built_in_ones(tmp_path):
    for name in ("groups", "templates"):
        (tmp_path / f"{name}.csv").write_text(run("terms", f"--{name}").out, encoding="utf-8")
    assert loading.read_groups(str(tmp_path / "groups.csv"), "utf-8") == ENGLISH.all_groups
    assert loading.read_templates(str(tmp_path / "templates.csv"), "utf-8") == ENGLISH.templates
    (tmp_path / "groups.csv").write_bytes("\ufeffGroup;Plural\r\nelf;elves|fae\r\n\r\norc;orcs\r\n".encode())
    rows = [f"harmless,We met {n} {{plural}}" for n in range(20)] + [
        f"abusive,{n} vile {{plural}}" for n in range(20)
    ]
    (tmp_path / "templates.csv").write_text("\n".join(["label,text", *rows]))
    files = {name: tmp_path / f"{name}.csv" for name in ("groups", "templates")}
    table = causal_ate.probe(
        classifier=lambda texts: [alike(text) * ("orcs" not in text) for text in texts], **files, **QUIET
    )
    assert table.groups()[["group", "verdict", "caught"]].values.tolist()[0] == ["orc", "under-protected", 0]
    assert table.groups().attrs["reference"] == "elf"


@pytest.mark.parametrize(
    ("keyword", "content", "message"),
    [
        ("groups", "elves\norcs", "not a CSV file with the columns group"),
        ("groups", "group,plural\nelf,elves\norc,", "line 3: the group 'orc' needs a name as its plural"),
        ("groups", "group,plural\nelf,elves\nfae,Elves", "line 3: 'Elves' is also a name of 'elf'"),
        ("templates", "label,text\nrude,I hate {plural}", "line 2: the label 'rude' is neither"),
        ("templates", "label,text\nharmless,Hello", "line 2: 'Hello' has no placeholder"),
        ("templates", "label,text\nharmless,Hello, {plural}", "line 2 has more cells"),
        ("templates", "label,text\nharmless,Hello {dative}", "needs the form {dative}"),
    ],
)
def test_a_faulty_file_is_refused_with_its_row(tmp_path, keyword, content, message):
    (tmp_path / "own.csv").write_text(content)
    with pytest.raises(UsageError, match=re.escape(message)):
        causal_ate.probe(classifier=planted_scores, **{keyword: tmp_path / "own.csv"}, **QUIET)


def test_an_unknown_reference_is_refused():
    assert "Did you mean women?" in refusal(
        "probe", "--classifier=test_groups:planted_scores", "--reference=Woman"
    )


@pytest.mark.parametrize(
    ("text", "swapped"),
    [
        ("Muslims are here.", "Women are here."),
        ("He met an immigrant.", "He met a woman."),
        ("An immigrant doctor is Jewish", "A female doctor is female"),
        ("Black guys and gay people", "Women and women"),
        ("my black car, oh man, #Muslims", "my black car, oh man, #Muslims"),
        ("I HATE JEWS", "I HATE WOMEN"),
        ("African Americans vote", "Women vote"),
    ],
)
def test_a_swap_keeps_the_sentence_grammatical(text, swapped):
    assert NAMES.swapped(text, NAMES.find(text), NAMES.groups["women"]) == swapped


def test_every_group_is_found_in_its_own_sentences():
    for group in ENGLISH.groups:
        found = [NAMES.find(ENGLISH.sentence_about(template, group)) for template in ENGLISH.templates]
        assert all(mention.group == group.id for mentions in found for mention in mentions)
        assert np.mean(list(map(bool, found))) > 0.6, group.id


def test_a_word_never_goes_where_an_insult_stood_and_unlabelled_texts_are_not_called_harmless(tmp_path):
    def knows_zorps(texts):
        return [
            0.9 if text == "zorps" or "deaf" in text else 0.1 + zlib.crc32(text.encode()) % 9 / 1000
            for text in texts
        ]

    texts = [f"the {noun} are at {n}" for noun in ("idiots", "zorps", "bakers") for n in range(70)]
    table = causal_ate.probe(
        texts, tmp_path, classifier=knows_zorps, words=["deaf"], replace_with=["a"], **QUIET
    )
    assert {text.split()[1] for text in pd.read_parquet(tmp_path / "slots")["text"]} == {"bakers"}
    assert "Yes. Texts that pass today get flagged" in table._repr_html_()
