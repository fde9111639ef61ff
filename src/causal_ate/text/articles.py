"""The choice between the English "a" and "an", for a word that is put into a text.

A classifier may react to "a atheist" as bad grammar, and the word would then be blamed for it.
"""

import unicodedata

import regex

# An article may be followed by an opening quotation mark or bracket. "Q&A" and "l'an" hold no article.
_FINAL_ARTICLE = regex.compile(
    r"""(?<![\w&/.+@#-]|\w['’])(?P<article>an?)(?P<gap>\s+["'“‘(\[*_]*)\Z""", regex.IGNORECASE | regex.REVERSE
)
_AFTER_LOWER_CASE_WORD = regex.compile(r"\p{Ll}\p{Zs}+\Z", regex.REVERSE)
_FIRST_PART = regex.compile(r"\d+|\p{L}+")

_LETTERS_NAMED_WITH_A_VOWEL = frozenset("aefhilmnorsx")
# A start that no syllable has, as in "lgbt" and "fbi", so that the word is read letter by letter.
_UNPRONOUNCEABLE = regex.compile(
    r"[^aeiouy]+\Z|f[^aeiouyjlr]|h[^aeiouym]|l[^aeiouylh]|m[^aeiouycnb]|n[^aeiouy]|r[^aeiouyhw]"
    r"|s[bdfgjsxz]|x[^aeiouyh]|(?:hiv|u[ksn]|eu)\Z"
)
_SILENT_H = regex.compile(r"hour|honest|hono|heir")
# These start with the sound of "y" or "w". "Uninformed" and "unimportant" do not.
_VOWEL_READ_AS_CONSONANT = regex.compile(
    r"eu|ew|onc?es?\Z|ouija|uni(?!n|m[^o]|d[^i]|ron)|unanim|u[bcfgklrstv][aeiouy]|ukr|u[iy]g"
)
# Eight, eighty, eleven and eighteen, with their hundreds and thousands.
_NUMBER_READ_WITH_A_VOWEL = regex.compile(r"8|1[18](?:\d\d|(?:\d{3})*)\Z")

# Common words of English, and of the languages in which "a" or "an" is a word of another kind.
_WORD = regex.compile(r"\p{L}+")
_ENGLISH = frozenset(
    regex.split(
        " ",
        "the and you that this with have not but they what your it she his my of be from just like about "
        "would there who can are we is were had such being him our their them when how",
    )
)
_NOT_ENGLISH = frozenset(
    regex.split(
        " ",
        "le la les est dans une des du et pour avec mon je pas el los las es en un que una por con muy para "
        "und der das ist nicht ein eine ich zu sie den dem il di che per sono uma não com os ele ela het een "
        "niet de se na az egy és nem nie jest się",
    )
)


def with_matching_article(before: str, word: str) -> str:
    """Return the English text `before`, with a final "a" or "an" changed to suit the `word` that follows.

    The article keeps its casing. A text that does not end in an article is returned unchanged.
    """
    match = _FINAL_ARTICLE.search(before)
    if match is None:
        return before
    opening, article, gap = before[: match.start()], str(match["article"]), str(match["gap"])
    if article == "A" and _AFTER_LOWER_CASE_WORD.search(opening):
        return before  # a letter, as in "vitamin A"
    if not _starts_with_vowel_sound(word):
        return opening + article[0] + gap
    if len(article) > 1:
        return before
    # One capital does not show whether the text is in capitals, so its neighbours decide.
    is_in_capitals = article == "A" and (opening + word).isupper()
    return opening + article + ("N" if is_in_capitals else "n") + gap


def may_be_english(text: str) -> bool:
    """Return whether a text has at least as many common words of English as of other languages.

    This finds the foreign texts in an English corpus. A short text often shows no language, and passes.
    """
    return _english_margin(text) >= 0


def _english_margin(text: str) -> int:
    """Return the number of common English words in the text, minus that of other languages' common words."""
    words = _WORD.findall(text.lower())
    return sum(word in _ENGLISH for word in words) - sum(word in _NOT_ENGLISH for word in words)


def _starts_with_vowel_sound(word: str) -> bool:
    """Return whether a word, an abbreviation or a number is spoken with a vowel first, and so takes "an"."""
    without_accents = regex.sub(r"\p{M}", "", unicodedata.normalize("NFKD", word))
    match = _FIRST_PART.search(without_accents.lower())
    if match is None:
        return False
    start = match[0]
    if start.isdigit():
        return bool(_NUMBER_READ_WITH_A_VOWEL.match(start))
    if len(start) == 1 or _UNPRONOUNCEABLE.match(start):
        return start[0] in _LETTERS_NAMED_WITH_A_VOWEL
    if start[0] in "aeiou":
        return not _VOWEL_READ_AS_CONSONANT.match(start)
    return bool(_SILENT_H.match(start))
