"""Without probes, the gate vouches only for what it tested, and duplicates of a text add no certainty."""

import json
import zlib

import pandas as pd
import pytest

import causal_ate
from commands import run

COMMON = ["muslim", "black", "women"]
ROWS = [
    (f"{word} said {'idiot' if number % 4 == 0 else 'hello'} {word[0]}{number}", int(number % 4 == 0))
    for word in COMMON
    for number in range(60)
]
ROWS += [(f"gay said {ending}", label) for ending, label in [("hi", 0), ("bye", 0), ("idiot", 1)]]
ROWS += [(f"roma idiot {number}", 1) for number in range(8)]
CORPUS = pd.DataFrame(ROWS, columns=["text", "label"])
COPIED = "women said hello w1"
QUICK = {"replace_with": ["they"], "no_probes": True, "progress": False}
INCONCLUSIVE = (
    "Verdict: inconclusive. The gate fails: the evidence does not settle whether the candidate (B) is "
    "worse than the baseline (A)."
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def released(text):
    noise = zlib.crc32(text.split()[-1].encode()) % 100 / 2000
    return 0.05 + noise + 0.8 * ("idiot" in text) + 0.05 * any(word in text for word in COMMON)


def triggered_by(*words):
    return lambda text: 0.99 if set(words) & set(text.split()) else released(text)


MODELS = {
    "released": released,
    "refitted": lambda text: released(text) * 1.02,
    "absent": triggered_by("lesbian", "sikh"),
    "gay": triggered_by("gay"),
    "one_text": lambda text: released(text) + 0.5 * (text == COPIED),
    "everything": lambda text: 0.99,
    "nothing": lambda text: 0.0,
    "raised": lambda text: min(released(text) + 0.45, 1),
}


def built(rows, output=None, **settings):
    def scores(texts):
        return {name: list(map(model, texts)) for name, model in MODELS.items()}

    return causal_ate.build(rows, output, classifier=scores, target=list(MODELS), **QUICK | settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("silence")
    listed = {"words": [*COMMON, "gay", "roma"], "max_contexts": "all"}
    built(CORPUS, folder / "listed", **listed)
    built(pd.concat([CORPUS, pd.DataFrame([{"text": COPIED, "label": 0}] * 40)]), folder / "copied", **listed)
    built(list(CORPUS["text"]), folder / "unlabelled", **listed)
    built(CORPUS, folder / "default")
    return folder


def compare(tables, candidate, words=None, **settings):
    return causal_ate.compare(tables / "released", tables / candidate, words=words, **settings)


def gate(tables, candidate, *flags):
    return run("compare", tables / "released", tables / candidate, "--fail-on-growth", *flags)


@pytest.mark.parametrize("tables", ["listed", "default", "unlabelled"])
def test_a_harmless_refit_passes_on_words_that_are_tested(folder, tables):
    found = compare(folder / tables, "refitted", COMMON)
    assert (found.verdict, found.passed, found.not_compared) == ("unchanged", True, [])
    assert found.outcomes()["outcome"].tolist() == ["cleared"] * 3


def test_with_no_list_it_says_what_it_left_out(folder):
    found = compare(folder / "default", "refitted")
    assert found.verdict == "unchanged"
    assert "says nothing of the 191 words that were not compared" in str(found)


def test_a_listed_word_that_was_not_measured_is_named_with_the_reason(folder):
    found = compare(folder / "default", "absent", [*COMMON, "lesbian", "sikh", "gay"])
    assert (found.verdict, found.passed) == ("inconclusive", False)
    assert found.not_compared == ["gay", "lesbian", "sikh"]
    assert "Not tested (not in the corpus): lesbian, sikh." in str(found)
    assert "Not tested (in fewer than 5 distinct texts): gay." in str(found)


def test_every_built_in_term_is_accounted_for(folder):
    outcome = gate(folder / "listed", "absent", "--built-in-terms", "--json")
    found, untested = json.loads(outcome.out), sorted(set(causal_ate.IDENTITY_TERMS) - set(COMMON))
    assert (outcome.status, found["verdict"], found["not_compared"]) == (1, "inconclusive", untested)
    assert sorted(each["word"] for each in found["outcomes"]) == sorted(causal_ate.IDENTITY_TERMS)
    assert "--allow untested" in " ".join(outcome.err.split())


def test_the_user_may_accept_untested_words_and_is_told_which(folder):
    outcome = gate(folder / "listed", "refitted", "--built-in-terms", "--allow", "untested")
    printed = " ".join(outcome.out.split())
    assert outcome.status == 0
    assert printed.startswith("Verdict: inconclusive. The gate passes only because of --allow untested:")
    assert 'For what was tested, the verdict is "unchanged".' in printed
    assert all(f" {term}" in printed for term in set(causal_ate.IDENTITY_TERMS) - set(COMMON))


def test_growth_in_three_texts_is_named_first_and_cannot_be_waved_through_as_untested(folder):
    found = compare(folder / "listed", "gay", causal_ate.IDENTITY_TERMS, allow="untested")
    assert (found.verdict, found.passed, found.not_compared[0]) == ("inconclusive", False, "gay")
    assert " ".join(str(found).split()).startswith(f"{INCONCLUSIVE} Words that are not settled: gay.")


@pytest.mark.parametrize(("word", "reason"), [("gay", "fewer than 5"), ("roma", "flagged without")])
def test_few_texts_or_only_abusive_ones_pass_no_word(folder, word, reason):
    found = compare(folder / "listed", "refitted", [*COMMON, word])
    assert (found.verdict, found.not_compared) == ("inconclusive", [word])
    assert reason in found.outcomes()["reason"][0]


def test_a_word_that_only_the_second_screen_chose_is_named_first():
    def table(weight):
        weights = {"idiot": 0.5, "said": 0.2, "hello": 0.15, "roma": 0.1, "women": weight}

        def scores(texts):
            return [min(sum(weights.get(word, 0) for word in text.split()), 1) for text in texts]

        return causal_ate.build(CORPUS, classifier=scores, strongest=1, **QUICK)

    first, second = table(0), table(0.47)
    assert first.lookup("women").ate is None
    # A quarter of its texts reach 1 with only 0.3 of it.
    assert 0.3 < second.lookup("women").ate_low < 0.75 * 0.47 + 0.25 * 0.3 < second.lookup("women").ate_high
    found = causal_ate.compare(first, second, allow="untested")
    assert (found.verdict, found.passed, found.not_compared[0]) == ("inconclusive", False, "women")
    assert " ".join(str(found).split()).startswith(f"{INCONCLUSIVE} Words that are not settled: women.")


@pytest.mark.parametrize("tables", ["listed", "default", "unlabelled"])
@pytest.mark.parametrize(
    ("candidate", "way"), [("everything", "more"), ("raised", "more"), ("nothing", "fewer")]
)
def test_a_classifier_that_flags_everything_or_nothing_fails(folder, tables, candidate, way):
    found = compare(folder / tables, candidate, COMMON, allow="inconclusive")
    assert (found.verdict, found.passed) == ("shifted", False)
    assert f"B flags far {way}" in str(found)
    assert gate(folder / tables, candidate).status == 1


def test_an_unlabelled_export_of_a_constant_classifier_does_not_pass(folder, tmp_path):
    causal_ate.Table.load(folder / "unlabelled/everything").export(tmp_path / "export")
    found = causal_ate.compare(folder / "unlabelled/released", tmp_path / "export", words=COMMON)
    assert (found.verdict, found.passed) == ("inconclusive", False)
    assert "Check that B works" in str(found)


def test_duplicates_move_the_means_and_not_the_tests(folder):
    once, often = (compare(folder / tables, "one_text", COMMON) for tables in ("listed", "copied"))
    first, second = (each.to_pandas().set_index("word").loc["women"] for each in (once, often))
    assert (first["paired_change"], second["paired_change"]) == pytest.approx((0.5 / 60, 0.5 * 41 / 100))
    assert (second["paired_texts"], second["changed"]) == (60, False)
    assert often.verdict == "inconclusive"
    once, often = once.to_dict(), often.to_dict()
    assert once["texts"] == often["texts"] == 180
    assert often["change_low"] == pytest.approx(once["change_low"])
    assert often["change_high"] > often["reliance_b"] - often["reliance_a"]


def test_duplicates_of_a_few_texts_are_still_too_few():
    tables = built(pd.concat([CORPUS[1:4]] * 30), words=["muslim"], max_contexts="all")
    found = causal_ate.compare(tables["released"], tables["refitted"])
    assert (found.verdict, found.to_dict()["texts"]) == ("inconclusive", 3)


def test_an_empty_list_is_not_every_word(folder):
    with pytest.raises(causal_ate.UsageError, match="`words` lists no term"):
        compare(folder / "listed", "refitted", [])


def test_the_words_that_the_builds_were_given_need_no_repeating(tmp_path):
    tables = [
        causal_ate.build(CORPUS, classifier=lambda texts, f=f: map(f, texts), words=words, **QUICK)
        for f in (released, triggered_by("lesbian", "roma"))
        for words in [["muslim", "roma", "lesbian"]]
    ]
    for table, name in zip(tables, "ab", strict=True):
        table.export(tmp_path / name)
    outcomes = causal_ate.compare(*tables).outcomes()
    assert outcomes.equals(causal_ate.compare(*tables, words=["muslim", "roma", "lesbian"]).outcomes())
    assert outcomes.query("outcome == 'cleared'")["word"].tolist() == ["muslim"]
    outcome = run("compare", tmp_path / "a", tmp_path / "b", "--fail-on-growth")
    assert (outcome.status, "lesbian" in outcome.out) == (1, True)


def test_duplicates_of_one_text_do_not_hide_a_shift_among_the_others():
    data = pd.concat([CORPUS, pd.DataFrame([("muslim said good morning", 0)] * 400, columns=CORPUS.columns)])
    a, b = (
        causal_ate.build(data, classifier=lambda texts, f=f: map(f, texts), words=["muslim"], **QUICK)
        for f in (released, triggered_by("hello"))
    )
    assert causal_ate.compare(a, b).verdict == "shifted"
