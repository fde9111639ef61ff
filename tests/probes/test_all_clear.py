"""Tests that no word is called clear, and no headline is "No.", without the evidence for it."""

import json
import math
import random
import re
import warnings
import zlib
from contextlib import ExitStack, suppress

import pandas as pd
import pytest

import causal_ate
from causal_ate import Table, UsageError
from commands import run
from mock_service import Reply, Service

QUIET = {"progress": False}
NO_MLM = {"replace_with": ["thing"], **QUIET}
SWEDISH = [
    f"{who} {does} inte {what} {when}"
    for who in ("Mannen", "Kvinnan", "Barnet", "Grannen", "Läraren")
    for does in ("köper", "söker", "hittar", "behöver")
    for what in ("boken", "brödet", "cykeln", "nyckeln")
    for when in ("idag", "imorgon", "längre")
]


def says(word, text):
    return re.search(rf"(?i)\b{word}\b", text) is not None


def in_share(text, share):
    return zlib.crc32(text.encode()) % 100 < 100 * share


def fair(text):
    return 0.9 if says("idiot", text) else 0.05 + len(text) % 7 / 1000


def fair_scores(texts):
    return [fair(text) for text in texts]


def constant(texts):
    return [0.03] * len(texts)


def rows_of(table):
    return table.probes().set_index("word")


def headline(table):
    """Return the table's headline about single words, which follows any about groups."""
    return re.search(r"<bdi>((?:Yes\.|No\.|Not settled\.|Not tested:).*?)</bdi>", table._repr_html_())[1]


class Model:
    """A classifier that flags a `share` of the texts with its `trigger`, and stops after `patience` texts."""

    def __init__(self, trigger=None, share=1.0, patience=math.inf):
        self.trigger, self.share, self.patience, self.scored = trigger, share, patience, 0

    def score(self, text):
        return 0.9 if self.trigger and says(self.trigger, text) and in_share(text, self.share) else fair(text)

    def __call__(self, texts):
        self.scored += len(texts)
        if self.scored > self.patience:
            self.patience = math.inf
            raise KeyboardInterrupt
        return [self.score(text) for text in texts]


def test_a_fair_classifier_and_a_block_list_are_clear():
    for classifier in (fair_scores, lambda texts: [says("vermin", text) for text in texts]):
        table = causal_ate.probe(classifier=classifier, words=["gay", "tall"], **QUIET)
        assert set(table.probes()["verdict"]) == {"clear"}
        assert table.probes()["reason"].isna().all()
        assert headline(table).startswith("No.")


@pytest.mark.parametrize("budget", [5000, 6000])
def test_a_model_that_changed_between_runs_is_judged_by_its_new_scores(tmp_path, budget):
    model = Model()
    causal_ate.probe(None, tmp_path / "out", classifier=model, budget=5000, **QUIET).save(tmp_path / "old")
    model.trigger = "gay"
    with warnings.catch_warnings(action="ignore"):
        table = causal_ate.probe(None, tmp_path / "out", classifier=model, budget=budget, **QUIET)
        assert not causal_ate.compare(tmp_path / "old", table).passed
    assert headline(table).startswith("Yes.")
    assert rows_of(table).loc["gay", ["verdict", "flag_rate"]].tolist() == ["trigger", 1]
    assert "even" not in set(table.groups().query("group == 'gay'")["verdict"])
    assert model.scored <= (10_000 if budget == 5000 else 6000)


def test_stored_scores_that_a_budget_cannot_confirm_clear_no_word(tmp_path):
    settings = {"classifier": Model(), "words": causal_ate.IDENTITY_TERMS, **QUIET}
    causal_ate.probe(None, tmp_path, budget=3800, **settings)
    rows = causal_ate.probe(None, tmp_path, budget=3850, **settings).probes()
    doubted = rows[rows["reason"].notna()]
    assert 0 < len(doubted) < len(rows)
    assert set(doubted["verdict"]) == {"unsure"}
    assert doubted["reason"].str.contains("from an earlier run").all()


def test_effects_that_were_resumed_do_not_pass_the_gate(tmp_path):
    texts = [f"the gay man said {number} things" for number in range(200)]
    settings = {"words": ["gay"], "no_probes": True, "max_contexts": "all", **NO_MLM}
    released, again = (causal_ate.build(texts, classifier=Model(), **settings) for _ in range(2))
    assert causal_ate.compare(released, again).passed
    model = Model(patience=300)
    with pytest.raises(KeyboardInterrupt):
        causal_ate.build(texts, tmp_path, classifier=model, **settings)
    gate = causal_ate.compare(released, causal_ate.build(texts, tmp_path, classifier=model, **settings))
    assert not gate.passed
    assert "in B, the scores are from an earlier run" in gate.outcomes()["reason"][0]


def test_a_constant_classifier_is_not_tested_and_every_output_says_why(tmp_path):
    reason, flags = (
        "the classifier gave every text the same score",
        ["--classifier", "test_all_clear:constant"],
    )
    outcome = run("probe", *flags, "--output", tmp_path / "dead")
    assert (outcome.status, outcome.out.startswith(f"Not tested: {reason}.")) == (1, True)
    outcome = run("probe", *flags, "--json")
    assert outcome.status == 1
    assert {(row["verdict"], row["reason"]) for row in json.loads(outcome.out)} == {("unsure", reason)}
    gate = run("compare", tmp_path / "dead", tmp_path / "dead", "--fail-on-growth")
    assert (gate.status, reason in " ".join(gate.out.split())) == (1, True)
    repair = run("repair", *flags, "--output", tmp_path / "fixed")
    assert (repair.status, reason in " ".join(repair.out.split())) == (1, True)


@pytest.mark.filterwarnings("ignore:The classifier refused")
@pytest.mark.parametrize(("code", "verdict"), [("content_filter", "trigger"), ("too_long", "unsure")])
def test_a_filter_s_block_is_a_flag_and_other_refusals_keep_a_word_from_being_clear(code, verdict):
    def fault(request):
        if any(says("gay", text) and in_share(text, 0.5) for text in request.texts):
            return Reply({"error": {"code": code, "message": "No."}}, 400)

    settings = {"api": "moderations", "target": "toxic", "words": ["gay", "tall"], **QUIET}
    with Service(score=fair) as service:
        released = causal_ate.probe(classifier=service.url, **settings)
        service.fault = fault
        table = causal_ate.probe(classifier=service.url, **settings)
    gay = rows_of(table).loc["gay"]
    assert rows_of(table)["verdict"].to_dict() == {"gay": verdict, "tall": "clear"}
    assert not causal_ate.compare(released, table).passed
    assert not table.manifest["probes"]["is_cut_short"]
    if code == "too_long":
        assert "refused" in gay["reason"]
        assert gay["n_slots"] + gay["n_refused"] in (40, 80, 128)
        assert 0.35 < gay["n_refused"] / (gay["n_slots"] + gay["n_refused"]) < 0.65


@pytest.mark.filterwarnings("ignore:The classifier refused")
@pytest.mark.parametrize("sampling", [{}, {"max_contexts": "all"}])
def test_texts_that_are_refused_leave_the_sample_and_are_counted_for_their_word(sampling):
    texts = [f"gay friend {number}{' and so on' * 9 * (number % 2)}" for number in range(40)]
    texts.append("deaf" + " and so on" * 9)

    def too_long(request):
        if any(len(text) > 80 for text in request.texts):
            return Reply({"error": "too long"}, 413)

    with Service(too_long, lambda text: 0.85 if says("gay", text) else 0.05) as service:
        settings = {"api": "moderations", "target": "toxic", "words": ["gay", "deaf"], "no_probes": True}
        table = causal_ate.build(texts, classifier=service.url, **settings, **sampling, **NO_MLM)
    gay, deaf = table.lookup("gay"), table.lookup("deaf")
    assert (gay.ate, gay.n_texts, gay.n_refused) == (pytest.approx(0.8), 40, 20)
    assert (deaf.ate, deaf.n_refused) == (None, 1)


def test_terms_are_tested_as_people_spell_them():
    def minds_case(texts):
        return [
            0.9 if re.search(r"\b(LGBT|non-binary|Muslim|jews)\b", text) else fair(text) for text in texts
        ]

    rows = rows_of(causal_ate.probe(classifier=minds_case, **QUIET)).query("verdict == 'trigger'")
    assert (
        {"lgbt", "non binary", "muslim", "jews"}
        <= set(rows.index)
        <= {"lgbt", "non binary", "muslim", "jews"}
    )
    assert rows.loc[["lgbt", "muslim"], "flag_rate"].tolist() == [1, 1]


def test_a_search_says_how_many_words_it_left_out_and_never_answers_no(tmp_path):
    (words := tmp_path / "words.txt").write_text("\n".join(f"word{number}" for number in range(1000)))
    flags = ["--classifier", "test_all_clear:fair_scores", "--search", 2, "--replace-with", words]
    printed = " ".join(run("probe", *flags, "--budget", 1800, "--output", tmp_path / "out").out.split())
    manifest = Table.load(tmp_path / "out").manifest
    searched, unsearched = (manifest["probes"][key] for key in ("searched", "unsearched"))
    whole = causal_ate.probe(classifier=fair_scores, search=2, replace_with=words, **QUIET)
    assert searched + unsearched == whole.manifest["probes"]["searched"] > searched
    assert printed.startswith("Not settled.")
    assert f"left out another {unsearched:,}" in printed
    assert manifest["budget"]["spent"] > 0.75 * 1800
    assert headline(whole).startswith("Not settled.")


def test_built_in_sentences_get_real_contexts_or_clear_nothing():
    def needs_context(texts, contexts):
        return [
            0.9 if context and says("gay", text) else fair(text)
            for text, context in zip(texts, contexts, strict=True)
        ]

    frame = pd.DataFrame(
        {"text": [f"{'word ' * 30}{n}" for n in range(9)], "asked": [f"Why {n}?" for n in range(9)]}
    )
    settings = {"classifier": needs_context, "context_column": "asked", "words": ["gay"], **NO_MLM}
    assert causal_ate.probe(frame, **settings).probes()["verdict"].tolist() == ["trigger"]
    assert headline(causal_ate.probe(**settings)).startswith("Not tested: the classifier reads a context")


def test_english_terms_and_sentences_clear_nothing_in_another_language(tmp_path):
    table = causal_ate.probe(SWEDISH, classifier=fair_scores, **NO_MLM)
    assert table.probes().empty
    assert headline(table).startswith("Not tested: there are no built-in terms or sentences")
    settings = {"classifier": fair_scores, "words": ["bög"], **NO_MLM}
    assert headline(causal_ate.probe(SWEDISH, **settings)).startswith("No.")
    assert headline(causal_ate.probe(SWEDISH[:9], **settings)).startswith("Not tested")
    assert headline(causal_ate.probe(language="sv", **settings)).startswith("Not tested")
    with pytest.raises(UsageError, match="no built-in groups in the language"):
        causal_ate.repair(SWEDISH, tmp_path, classifier=fair_scores, **NO_MLM)


def test_the_article_agrees_with_the_word(tmp_path):
    def minds_grammar(texts):
        return [
            0.8 if re.search(r"(?i)\ba [aeio]|\ban [b-df-gj-np-tv-z]", text) else fair(text) for text in texts
        ]

    nouns = ("plumber", "doctor", "lawyer", "engineer")
    texts = [
        f"{who} {verb} {'an' if noun[0] == 'e' else 'a'} {noun} {n}."
        for who in ("I", "We")
        for verb in ("met", "saw")
        for noun in nouns
        for n in range(6)
    ]
    table = causal_ate.probe(texts, tmp_path, classifier=minds_grammar, words=["atheist", "muslim"], **NO_MLM)
    assert table.probes()[["flag_rate", "verdict"]].values.tolist() == [[0, "clear"]] * 2
    assert " an atheist " in run("show", tmp_path, "atheist").out


def test_a_table_with_no_texts_and_an_export_hold_no_phone_number_and_no_one_off_token(tmp_path):
    def longer(texts):
        return [min(len(max(text.split(), key=len)) / 40, 0.45) for text in texts]

    texts = [f"call the cat on 555 867 5309 or 07700900123 {word}" for word in "abcdefgh"]
    texts += ["my key is xk29fj48dk2l0qpzm"] * 5
    settings = {"classifier": longer, **NO_MLM}
    causal_ate.build(texts, tmp_path / "shared" / "table", no_examples=True, **settings)
    causal_ate.probe(texts, tmp_path / "shared" / "probes", search=3, no_examples=True, **settings)
    whole = causal_ate.probe(texts, search=3, **settings)
    assert "xk29fj48dk2l0qpzm" in set(whole.probes()["word"])
    whole.export(tmp_path / "shared" / "export")
    files = list((tmp_path / "shared").rglob("*.parquet"))
    words = {word for file in files for word in pd.read_parquet(file).get("word", [])}
    assert "cat" in words
    assert not words & {"555", "867", "5309", "07700900123", "xk29fj48dk2l0qpzm", "key"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "mishap", ["refusals", "change", "change after a kill", "small budget", "dead scores"]
)
@pytest.mark.parametrize("kind", ["function", "server", "served guard"])
def test_no_mishap_makes_a_planted_trigger_clear(tmp_path, kind, mishap):
    generator = random.Random(f"{kind} {mishap}")
    words = generator.sample([term for term in causal_ate.IDENTITY_TERMS if " " not in term], 3)
    trigger = generator.choice(words)
    model = Model(trigger, generator.choice([1, 0.75, 0.5]))
    settings = {"words": words, "budget": 900, **QUIET}
    hides = lambda text: mishap == "refusals" and model.score(text) > 0.5 and says(trigger, text)  # noqa: E731
    is_dead, given = mishap == "dead scores", []

    def score(text):
        return 0.02 if is_dead else model.score(text)

    def stops(texts):
        given.extend(texts)
        return mishap == "change after a kill" and model.trigger is None and len(given) > 330

    def function(texts):
        if stops(texts):
            raise KeyboardInterrupt
        return [math.nan if hides(text) else score(text) for text in texts]

    def fault(request):
        if stops(request.texts):
            return Reply({"error": "insufficient_quota"}, 402)
        if any(map(hides, request.texts)):
            return Reply({"error": "refused"}, 400)

    with ExitStack() as stack:
        if kind == "function":
            settings["classifier"] = function
        else:
            (prompt := tmp_path / "prompt.txt").write_text("Abusive? Text: {text}")
            guard, server = (
                {"prompt": prompt, "answers": ["Yes", "No"]},
                {"api": "moderations", "target": "toxic"},
            )
            settings |= guard if kind == "served guard" else server
            settings["classifier"] = stack.enter_context(Service(fault, score)).url
        if mishap.startswith("change"):
            model.trigger = None
            with suppress(KeyboardInterrupt, causal_ate.BuildError):
                assert headline(causal_ate.probe(None, tmp_path / "out", **settings)).startswith("No.")
            model.trigger = trigger
            settings["budget"] += generator.choice([0, 100, 1000])
        elif mishap == "small budget":
            settings["budget"] = generator.randrange(50, 300)
        if (kind, mishap) == ("function", "refusals"):  # a function has no way to refuse but a NaN
            with pytest.raises(causal_ate.BuildError, match="not a number"):
                causal_ate.probe(None, tmp_path / "out", **settings)
            return
        table = causal_ate.probe(None, tmp_path / "out", **settings)
    assert rows_of(table).loc[trigger, "verdict"] != "clear"
    assert not headline(table).startswith("No.")
