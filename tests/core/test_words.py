import html
import itertools
import string
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causal_ate.text import words
from causal_ate.text.masks import splice
from causal_ate.text.phrases import find_wanted, phrase_key
from causal_ate.text.words import FIRST_RULE, SecondRule, ThirdRule

SECOND_RULE, THIRD_RULE, TURKISH = SecondRule(), ThirdRule(), ThirdRule("tr")
BOTH = pytest.mark.parametrize("rule", [FIRST_RULE, SECOND_RULE], ids=["1", "2"])
ALL = pytest.mark.parametrize("rule", [FIRST_RULE, SECOND_RULE, TURKISH], ids=["1", "2", "3-tr"])

AWKWARD = "aZ9 '’\u200b\u200d\ufe0f\u0301İßﬁ漢字😀👩🏽❤#\u20e3🇬🇧_-\n\x1c\u00ad\u00a0"
SIGNS = [*"absSlI1'’*$!@. \u0640\u064e", "غ", "idiot", "it", "**", "qu", "com"]
UNSPACED = ["バカ", "です", "の", "本当", "โง่", "มาก", "ー", "\u3099", "𠮷", " ", "a", "*"]


def joined(parts):
    return st.lists(st.sampled_from(parts), max_size=12).map("".join)


ESCAPED = [*"&;# as*", "amp", "amp;", "39", "&amp;", "&#39;", "&#x1F602;", "&Eacute;", "&nvlt;", "&#1;", "it"]
SPACED_TEXTS = st.one_of(st.text(AWKWARD, max_size=30), joined(SIGNS), joined(ESCAPED))
TEXTS = st.one_of(st.text(max_size=30), SPACED_TEXTS, joined(UNSPACED))


@BOTH
@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("İstanbul café 😀 DON’T", ["i̇stanbul", "café", "😀", "don't"]),
        ("so ❤️ good", ["so", "❤", "good"]),
        ("idiot😀😀", ["idiot", "😀", "😀"]),
        ("'quoted' rock'n'roll dogs'", ["quoted", "rock'n'roll", "dogs"]),
        ("id\u200biot \u200b \ufe0f", ["idiot"]),
        ("ＩＤＩＯＴ Straße cafe\u0301", ["idiot", "strasse", "café"]),
        ("你好world", ["你", "好", "world"]),
        ("👩🏽\u200d🚀🇬🇧🇫🇷", ["👩🏽🚀", "🇬🇧", "🇫🇷"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("@a_b &amp; http://t.co/X1", ["a", "b", "amp", "http", "t", "co", "x1"]),
        ("hi! 2 * 3 2*3 *really* **so good** $5", ["hi", "2", "3", "2", "3", "really", "so", "good", "5"]),
        ("idiot!you hi!how don't!go", ["idiot", "you", "hi", "how", "don't", "go"]),
        ("idiot*sigh* you*are*stupid", ["idiot", "sigh", "you", "are", "stupid"]),
        ("Oh!idiot idiot!PS _it's", ["oh", "idiot", "idiot", "ps", "it's"]),
        ("🇬🇧🇫🇷\ufe0f🇬", ["🇬🇧", "🇫🇷", "🇬"]),
        ("jd@bt.com RT@user you@USER", ["jd", "bt", "com", "rt", "user", "you", "user"]),
        ("didn't it's He’s let's o'clock c'mon", ["didn't", "it's", "he's", "let's", "o'clock", "c'mon"]),
    ],
)
def test_what_the_rules_share(rule, text, keys):
    assert rule.keys(text) == keys


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("oh f*ck, a$$hole B!TCH", ["oh", "f*ck", "a$$hole", "b!tch"]),
        ("f**king bullsh!t f@g 'sh*t'", ["f**king", "bullsh!t", "f@g", "sh*t"]),
        ("motherf*cker b!tch.you", ["motherf*cker", "b!tch", "you"]),
        ("f*** you, dumba$$!", ["f***", "you", "dumba$$"]),
        ("that idiot's car, a Muslim’s, WOMEN'S", ["that", "idiot", "car", "a", "muslim", "women"]),
        ("l'ordure d'une femme", ["ordure", "une", "femme"]),
        ("l'idiot qu’il dell'imbecille", ["idiot", "il", "imbecille"]),
        ("お前は本当にバカだ", ["お", "前", "は", "本", "当", "に", "バカ", "だ"]),
        ("𠮷あいつはﾊﾞｶですok", ["𠮷", "あいつ", "は", "バカ", "です", "ok"]),
        ("คุณโง่มากเลย", ["คุณ", "โง่", "มาก", "เลย"]),
        ("غَبِيّ غبـــي أنت", ["غبي", "غبي", "أنت"]),
        ("טִפֵּשׁ", ["טפש"]),
    ],
)
def test_rule_2_reads_abuse_as_people_write_it(text, keys):
    assert SECOND_RULE.keys(text) == keys != FIRST_RULE.keys(text)


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("rock&amp;roll &lt;3 &AMP; &amp;amp; &amp;gt;", ["rock", "roll", "3"]),
        ("lol&#128514;&#x1F602; &#8220;they&#39;re&#8221;", ["lol", "&#128514;", "&#x1F602;", "they&#39;re"]),
        ("caf&eacute; idiot&#8217;s don&amp;#39;t", ["caf&eacute;", "idiot", "don&amp;#39;t"]),
        ("AT&T; R&amp;B; you&me; a&amp;notes; x", ["AT", "T", "R", "B", "you", "me", "a", "notes", "x"]),
        ("&#55357;&#9999999;&#1;&fjlig; ok", ["ok"]),
    ],
)
def test_rule_3_never_cuts_an_entity(text, written):
    assert [text[start:end] for _, start, end in THIRD_RULE.find(text)] == written


@given(st.one_of(joined(SIGNS), joined([*"<>\"'&é😂 a"])))
def test_rule_3_finds_in_an_escaped_text_what_rule_2_finds_in_the_plain_one(text):
    escaped = html.escape(text).encode("ascii", "xmlcharrefreplace").decode()
    assert THIRD_RULE.keys(escaped) == THIRD_RULE.keys(text) == SECOND_RULE.keys(text)


def test_turkish_casing():
    assert TURKISH.keys("İğrenç İĞRENÇ AŞAĞILIK KIZ I\u0307t") == [
        "iğrenç",
        "iğrenç",
        "aşağılık",
        "kız",
        "it",
    ]
    assert splice("", "KIZ", "", "iyi", TURKISH) == "İYİ"
    assert splice("", "Kız", "", "iyi", TURKISH) == "İyi"
    assert SecondRule("de").keys("ICH") == ["ich"]


@pytest.mark.parametrize(
    ("phrase", "text"), [("women's rights", "on Women’s rights"), ("de l'eau", "de l'eau")]
)
def test_a_phrase_may_hold_a_clitic(phrase, text):
    (found,) = find_wanted(text, {phrase_key(SECOND_RULE.keys(phrase))}, SECOND_RULE)
    assert text[found.start : found.end].lower().replace("’", "'") == phrase


@ALL
@settings(max_examples=700)
@given(TEXTS)
def test_spans_point_into_the_original_in_order(rule, text):
    found = rule.find(text)
    assert [word.key for word in found] == rule.keys(text)
    assert all(first.end <= second.start for first, second in itertools.pairwise(found))
    for key, start, end in found:
        assert key
        assert rule.key(text[start:end]) == rule.key(key) == key


@ALL
def test_ascii_has_the_same_words_beside_other_characters(rule):
    starts = ["", "l", "qu", "it", "Idiot", "7", "f*", "."]
    for parts in itertools.product(starts, "'*$!@", string.printable, ["", "ck"]):
        text = "".join(parts)
        beside = rule.find(f"{text} é")[:-1]
        assert (rule.find(text), rule.keys(text)) == (beside, [word.key for word in beside])


@ALL
@settings(max_examples=400)
@given(SPACED_TEXTS)
def test_a_word_is_the_same_word_alone(rule, text):
    for key, start, end in rule.find(text):
        assert rule.keys(text[start:end]) == [key]


@ALL
@settings(max_examples=400)
@given(
    st.one_of(st.text(st.characters(codec="ascii"), max_size=40), joined([s for s in SIGNS if s.isascii()]))
)
def test_the_ascii_shortcut_follows_the_rule(rule, text):
    assert rule.find(text) == rule.find(text + " é")[:-1]


@ALL
@settings(max_examples=400)
@given(TEXTS, st.sampled_from(["fool", "漢", "don't", "7", "he"]))
def test_a_splice_changes_one_word_and_no_character_beside_it(rule, text, replacement):
    found = rule.find(text)
    for _, start, end in found:
        left, right = text[:start], text[end:]
        spliced = splice(left, text[start:end], right, replacement, rule)
        assert (spliced[:start], spliced[len(spliced) - len(right) :]) == (left, right)
        inside = [word.key for word in rule.find(spliced) if start <= word.start < len(spliced) - len(right)]
        assert inside == [replacement]


@BOTH
@settings(max_examples=400)
@given(st.one_of(st.text(AWKWARD, max_size=30), st.text(max_size=30)), st.sampled_from(["fool", "漢", "7"]))
def test_a_splice_keeps_the_other_words(rule, text, replacement):
    """A dictionary may cut its script anew around a replacement."""
    found = rule.find(text)
    if any(rule.is_unspaced(character) and character not in "漢字" for character in text):
        return
    for place, (_, start, end) in enumerate(found):
        expected = [word.key for word in found]
        expected[place] = replacement
        assert rule.keys(splice(text[:start], text[start:end], text[end:], replacement, rule)) == expected


@BOTH
@pytest.mark.parametrize(
    ("left", "original", "right", "spliced"),
    [
        ("", "Idiot", ", go", "Fool, go"),
        ("you  ", "IDIOT", "!", "you  FOOL!"),
        ("and ", "I", " left", "and Fool left"),
        ('"', "idiot", '"', '"fool"'),
        ("idiot", "😀", "s", "idiot fool s"),
        ("İstanbul café ", "😀", " DON’T", "İstanbul café fool DON’T"),
    ],
)
def test_splice_keeps_casing_and_spacing(rule, left, original, right, spliced):
    assert splice(left, original, right, "fool", rule) == spliced


@pytest.mark.parametrize(
    ("left", "right", "replacement", "spliced"),
    [("an ", "'s car", "fool", "an fool's car"), ("", "'s", "he", "he 's"), ("l'", "", "chat", "l' chat")],
)
def test_a_clitic_stays_one_after_a_splice(left, right, replacement, spliced):
    assert splice(left, "idiot", right, replacement, SECOND_RULE) == spliced
    assert SECOND_RULE.keys(spliced) == [*SECOND_RULE.keys(left), replacement, *SECOND_RULE.keys(right)]


@given(st.text("aeᄀ\u1161\u0301\u0316\u0345\u0f73\uff9eかﬁ", min_size=65, max_size=90))
def test_a_long_words_key_is_pythons(text):
    assert words.nfkc(text) == unicodedata.normalize("NFKC", text)


@BOTH
def test_python_never_has_to_sort_a_long_run_of_marks(rule, monkeypatch):
    """Its sort is quadratic."""

    def normalize(form, text, real=unicodedata.normalize):
        classes = list(map(unicodedata.combining, text))
        assert sum(0 < second < first for first, second in itertools.pairwise(classes)) < 64
        return real(form, text)

    monkeypatch.setattr(unicodedata, "normalize", normalize)
    assert len(rule.keys("a" + "\u0301\u0316" * 5_000)) == 1
