"""Identity terms: neutral names for groups of people, and finding them in a text."""

from collections.abc import Iterable, Sequence

from causal_ate.text.words import WordRule

# The terms are English, and a model chose them for this project. They hold no slur, and no word that is
# mostly used in another sense, such as "straight" or "old". "black" and "white" are too important to leave
# out.
_GENDER = "woman, women, female, females, man, men, male, males"
_MIGRATION = "immigrant, immigrants, migrant, migrants, refugee, refugees"
_DISABILITY_AND_AGE = "disabled, deaf, autistic, elderly"
_GROUPS = (
    _GENDER,
    "gay, gays, lesbian, lesbians, bisexual, homosexual, homosexuals, heterosexual, queer, lgbt, lgbtq",
    "trans, transgender, nonbinary, non binary",
    "muslim, muslims, islam, islamic, jew, jews, jewish, christian, christians, catholic, catholics",
    "protestant, mormon, hindu, hindus, sikh, sikhs, buddhist, atheist, atheists",
    "black, blacks, white, whites, african, africans, asian, asians, arab, arabs, middle eastern",
    "hispanic, hispanics, latino, latinos, latina, mexican, mexicans, chinese, indian, indians",
    "indigenous, native american, native americans, roma",
    _MIGRATION,
    _DISABILITY_AND_AGE,
)
IDENTITY_TERMS = tuple(term for group in _GROUPS for term in group.split(", "))

# People write these in lower case alone. The others are names, which most people write with capitals.
_COMMON_NOUNS = (*_GENDER.split(", "), *_MIGRATION.split(", "), *_DISABILITY_AND_AGE.split(", "))
_COMMON_NOUNS += ("gay", "gays", "lesbian", "lesbians", "bisexual", "homosexual", "homosexuals", "queer")
_COMMON_NOUNS += ("heterosexual", "trans", "transgender", "nonbinary", "atheist", "atheists")
_IRREGULAR = {
    "lgbt": ("LGBT", "lgbt"),
    "lgbtq": ("LGBTQ", "lgbtq", "LGBTQ+"),
    "non binary": ("non-binary", "non binary"),
}


def usual_spellings(term: str) -> tuple[str, ...]:
    """Return the ways in which people write a term. Anything but a built-in term is returned as it is.

    A classifier that minds case may flag "Muslim" and pass "muslim", or the other way round.
    """
    if term not in IDENTITY_TERMS or term in _COMMON_NOUNS:
        return (term,)
    return _IRREGULAR.get(term, (term, term.title()))


class Terms:
    """A list of terms of one or more words, which can be found in a text as whole words.

    `names` holds each distinct term as its words' keys under the word rule, joined by spaces.
    """

    def __init__(self, rule: WordRule, terms: Iterable[str] = IDENTITY_TERMS) -> None:
        """Index the distinct `terms` by their first words, as `rule` splits them."""
        self.rule = rule
        phrases = list(dict.fromkeys(tuple(rule.keys(term)) for term in terms))
        self.names = [" ".join(phrase) for phrase in phrases]
        self._by_first_word: dict[str, list[tuple[int, tuple[str, ...]]]] = {}
        for index, phrase in enumerate(phrases):
            self._by_first_word.setdefault(phrase[0], []).append((index, phrase))

    def indices_in(self, keys: Sequence[str]) -> set[int]:
        """Return the indices in `names` of the terms that occur in a text, given the keys of its words."""
        return {
            index
            for start, key in enumerate(keys)
            for index, phrase in self._by_first_word.get(key, ())
            if tuple(keys[start : start + len(phrase)]) == phrase
        }
