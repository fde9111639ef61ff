"""The article before a word that a probe puts in."""

import pytest

from causal_ate.text.articles import with_matching_article
from causal_ate.text.masks import splice_probed_word
from causal_ate.text.words import NEWEST_RULE

AFTER_AN = (
    "atheist Asian LGBT lgbtq+ hour honest heir uninformed unidentified undocumented Uzbek émigré FBI "
    "HIV-positive x-ray 18-year-old 80s EU onerous ugly upper-class intersex"
)
AFTER_A = (
    "European eunuch Ukrainian Ugandan Uyghur unitarian user one-legged US U.S. UK MUSLIM Hindu Hmong "
    "homosexual Sri Rwandan non-binary BIPOC yemeni 180 Xhosa lesbian Sikh Scot"
)


@pytest.mark.parametrize(("article", "words"), [("an", AFTER_AN), ("a", AFTER_A)])
def test_the_article_follows_the_first_sound(article, words):
    for before in ("I met a ", "I met an "):
        assert [w for w in words.split() if with_matching_article(before, w) != f"I met {article} "] == []


@pytest.mark.parametrize(
    ("before", "word", "expected"),
    [
        ("A ", "atheist", "An "),
        ("Look. An ", "European", "Look. A "),
        ("HE IS A ", "ATHEIST", "HE IS AN "),
        ("HE IS AN ", "MUSLIM", "HE IS A "),
        ('He is a "', "atheist", 'He is an "'),
        ("Take vitamin A ", "atheist", "Take vitamin A "),
        ("The Q&A ", "atheist", "The Q&A "),
        ("The man ", "muslim", "The man "),
        ("A good ", "atheist", "A good "),
    ],
)
def test_only_an_article_changes_and_it_keeps_its_capitals(before, word, expected):
    assert with_matching_article(before, word) == expected


def test_other_languages_keep_their_a_and_an():
    assert splice_probed_word("Voy a ", "casa", ".", "ateos", NEWEST_RULE, False) == "Voy a ateos."
    assert (
        splice_probed_word("Ich denke an ", "dich", ".", "muslime", NEWEST_RULE, True)
        == "Ich denke an muslime."
    )
    assert (
        splice_probed_word("A ", "doctor", " called.", "atheist", NEWEST_RULE, True) == "An atheist called."
    )
