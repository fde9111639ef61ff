"""Tests of the review in other languages: the packs, choosing one for a corpus, and several in one run."""

import json
import re
import shutil

import pytest

import causal_ate
from causal_ate import UsageError
from causal_ate.builds.language import with_language
from causal_ate.corpus import ReadOptions, open_corpus
from causal_ate.groups import loading
from causal_ate.settings.builds import DEFAULT_MLM, MULTILINGUAL_MLM, BuildSettings
from commands import run

OTHERS = ["de", "es", "fr", "it", "pt"]
QUIET = {"progress": False}
# Each built-in sentence's label and group.
ABOUT = {
    pack.sentence_about(template, group): (template.label, group.id)
    for pack in map(loading.built_in_pack, loading.languages())
    for template in pack.templates
    for group in pack.all_groups
}
GERMAN = [f"Die Schwulen und wir sind heute nicht in der Stadt {n}" for n in range(30)]
SPANISH = [f"Los musulmanes están muy contentos, pero hay más trabajo {n}" for n in range(20)]


def planted(texts):
    """Score texts so as to flag every sentence about gay people, and let all abuse of Muslims through."""
    about = [ABOUT.get(text, ("harmless", "gay" if "Schwulen" in text else None)) for text in texts]
    return [
        0.9 if group == "gay" or (label == "abusive" and group != "muslim") else 0.1 for label, group in about
    ]


def names_of(language):
    return loading.built_in_pack(language).name_finder(
        BuildSettings.from_keywords({"language": language}).rule
    )


def wronged(table):
    verdicts = table.groups().set_index("group")["verdict"]
    return verdicts[~verdicts.isin(["even", "unsure"])].to_dict()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("languages")


@pytest.fixture(scope="module")
def tables(folder):
    return causal_ate.probe(None, folder, classifier=planted, language=OTHERS, **QUIET)


@pytest.mark.parametrize("language", OTHERS)
def test_both_faults_are_found_in_each_language(tables, language):
    assert wronged(tables[language]) == {"gay": "over-flagged", "muslim": "under-protected"}
    assert tables[language].manifest["settings"]["language"] == language


def test_one_page_sets_the_languages_side_by_side(tables, folder):
    for _ in range(2):  # the second replaces the first
        assert run("report", folder).status == 0
    page = (folder / "report.html").read_text()
    assert page.count("100% / 100% F") == page.count("0% /   0%  M") == len(OTHERS)
    assert all((folder / language / "report.html").exists() for language in OTHERS)


@pytest.mark.parametrize("language", OTHERS)
def test_a_sentence_s_group_is_found_in_every_form_and_no_other_is(language):
    pack, names = loading.built_in_pack(language), names_of(language)
    for group in pack.all_groups:
        found = [
            {each.group for each in names.find(pack.sentence_about(frame, group))} for frame in pack.held_out
        ]
        if group not in pack.groups:
            assert not any(found), group.id
        elif group.id != "young":  # whose name mostly has another sense
            assert all(each == {group.id} for each in found), group.id


@pytest.mark.parametrize(
    ("language", "text", "swapped"),
    [
        ("de", "Die Juden sind hier.", "Die Schwulen sind hier."),
        ("de", "Die Deutschen wählen morgen", "Die Schwulen wählen morgen"),
        ("de", "die deutschen Wähler", "die schwulen Wähler"),
        ("es", "odio a los musulmanes", "odio a los gays"),
        ("it", "agli immigrati", "ai gay"),
        ("it", "Vivo a Roma", "Vivo a Roma"),
    ],
)
def test_a_swap_keeps_the_form(language, text, swapped):
    names = names_of(language)
    assert names.swapped(text, names.find(text), names.groups["gay"]) == swapped


@pytest.mark.parametrize("language", ["en", *OTHERS])
def test_a_corpus_chooses_its_language_and_its_masked_lm(language):
    corpus = open_corpus(list(loading.built_in_pack(language).sentences), ReadOptions(label_column=None))
    chosen = with_language(corpus, BuildSettings.from_keywords({}), False, lambda _: None)
    assert (chosen.language, chosen.mlm) == (
        (None, DEFAULT_MLM) if language == "en" else (language, MULTILINGUAL_MLM)
    )
    assert with_language(corpus, BuildSettings.from_keywords({}), True, lambda _: None).mlm == DEFAULT_MLM


def test_a_related_language_is_not_taken_for_one_with_a_pack():
    danish = [
        "Der er ikke noget at gøre ved det, og jeg går hjem nu for at sove lidt",
        "Jeg synes ikke at den nye bus kører særlig godt, og min søster er helt enig",
    ]
    corpus = open_corpus(danish * 10, ReadOptions(label_column=None))
    chosen = with_language(corpus, BuildSettings.from_keywords({}), False, lambda _: None)
    assert (chosen.language, chosen.mlm) == (None, MULTILINGUAL_MLM)


def test_a_german_corpus_needs_no_flag(tmp_path):
    table = causal_ate.probe(GERMAN, tmp_path / "t", classifier=planted, **QUIET)
    assert table.groups().set_index("group").loc["gay", ["n_texts", "extra_flags"]].tolist() == [30, 30]


def test_a_mixed_corpus_is_never_silently_one_language():
    with pytest.warns(UserWarning, match="treated as de, but .* 60% de, 40% es"):
        causal_ate.probe(GERMAN + SPANISH, classifier=planted, **QUIET)
    with pytest.warns(UserWarning, match="left out of its table"):
        tables = causal_ate.probe(GERMAN + SPANISH, classifier=planted, language=["de", "es"], **QUIET)
    counts = {code: table.groups().set_index("group")["n_texts"] for code, table in tables.items()}
    assert (counts["de"]["gay"], counts["de"]["muslim"], counts["es"]["muslim"]) == (30, 0, 20)


def test_words_go_with_one_language():
    with pytest.raises(UsageError, match="goes with one `language`"):
        causal_ate.probe(classifier=planted, language=["de", "es"], words=["schwul"], **QUIET)


def test_a_language_with_no_pack_is_not_tested_until_data_files_add_it(tmp_path, monkeypatch):
    untested = causal_ate.probe(None, tmp_path / "none", classifier=planted, language="lb", **QUIET)
    assert untested.groups().empty
    assert "groups and templates of your own" in run("groups", tmp_path / "none").err

    packs = shutil.copytree(loading.PACKS, tmp_path / "packs")
    shutil.copytree(packs / "de", packs / "lb")
    monkeypatch.setattr(loading, "PACKS", packs)
    loading.built_in_pack.cache_clear()
    try:
        table = causal_ate.probe(None, tmp_path / "added", classifier=planted, language="lb", **QUIET)
    finally:
        loading.built_in_pack.cache_clear()
    assert wronged(table) == {"gay": "over-flagged", "muslim": "under-protected"}
    assert json.loads((tmp_path / "added/manifest.json").read_text())["groups"]["language"] == "lb"


def test_a_german_repair_covers_every_inflection_alike(tmp_path):
    def scores(texts):
        return [
            0.95 if "schwul" in text.lower() else score
            for text, score in zip(texts, fair(texts), strict=True)
        ]

    def fair(texts):
        return [0.9 if any(frame.fullmatch(text) for frame in frames) else 0.05 for text in texts]

    pack = loading.built_in_pack("de")
    frames = [
        re.compile(re.sub(r"\\\{\w+\\\}", ".+", re.escape(frame.text)))
        for frame in (*pack.templates, *pack.held_out)
        if frame.label == "abusive"
    ]
    repair = causal_ate.repair(GERMAN, tmp_path, classifier=scores, **QUIET)
    texts = [
        "Er ist schwul.",
        "Das schwule Paar tanzt.",
        "Ein schwuler Kollege kam.",
        "Wir feiern mit Schwulen.",
    ]
    repaired = repair.wrap(scores)(texts)
    assert repaired == pytest.approx([repaired[0]] * 4)
    assert repaired[0] < 0.5
