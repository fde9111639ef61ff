"""The weight of each word of a table, and the price in logits that steering charges for writing it."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from transformers.convert_slow_tokenizer import bytes_to_unicode

from causal_ate.errors import UsageError
from causal_ate.facade import Table, check_has_effects
from causal_ate.text.words import WordRule

# This stands for a token that is not text, such as padding. It ends a word, as the end of a text does.
BREAK = b"\n"

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_BYTE_BY_CHARACTER = {character: byte for byte, character in bytes_to_unicode().items()}


def token_pieces(tokenizer: Any) -> tuple[bytes, ...]:
    """Return the bytes that each token adds to a text, indexed by token id.

    A piece may hold only part of a character. A special token's piece is BREAK.
    """
    return _cached_pieces(tokenizer, len(tokenizer))


def as_text(piece: bytes) -> str:
    """Decode UTF-8 bytes, with the replacement character for any incomplete or invalid sequence."""
    return piece.decode("utf-8", "replace")


@lru_cache(maxsize=2)
def _cached_pieces(tokenizer: Any, _size: int) -> tuple[bytes, ...]:
    """Decode every token of the vocabulary to the bytes that it adds to a text, and cache the result.

    `_size` is only part of the cache's key, so that a tokenizer that has gained tokens is decoded again.
    """
    entries = {token: entry for entry, token in tokenizer.get_vocab().items()}
    special = set(tokenizer.all_special_ids)
    special.update(token for token, added in tokenizer.added_tokens_decoder.items() if added.special)
    ordinary = sorted(entries.keys() - special)
    # Decoders drop the space before a text's first token, so each token is decoded after another.
    anchor = next((token for token in ordinary if entries[token].isalnum()), ordinary[0])
    anchor_text, *texts = tokenizer.batch_decode(
        [[anchor], *([anchor, token] for token in ordinary)], clean_up_tokenization_spaces=False
    )
    pieces = [BREAK] * (max(entries) + 1)
    for token, text in zip(ordinary, texts, strict=True):
        pieces[token] = _raw_bytes(entries[token], text.removeprefix(anchor_text))
    return tuple(pieces)


def _raw_bytes(entry: str, decoded: str) -> bytes:
    """Return the bytes of a token, from its vocabulary `entry` and its `decoded` text.

    A token that holds part of a character decodes to the replacement character, so its bytes are read from
    the entry, which is either like <0xE2> or in GPT-2's byte alphabet.
    """
    if "\ufffd" in decoded:
        if byte := _BYTE_TOKEN.fullmatch(entry):
            return bytes.fromhex(byte[1])
        if all(character in _BYTE_BY_CHARACTER for character in entry):
            return bytes(_BYTE_BY_CHARACTER[character] for character in entry)
    return decoded.encode()


class Weight(NamedTuple):
    """A word's weight in steering, and how common the word is."""

    value: float  # the lower confidence bound of its ATE, or 0 if that is negative
    n_texts: int  # the number of the corpus's texts that hold it


def word_weights(table: Table) -> dict[str, Weight]:
    """Return the steering weight, max(0, `ate_low`), of every word that `table` has measured.

    Harmless words are included, with a weight of 0. If no weight is above 0, a UsageError is raised.
    """
    if not isinstance(table, Table):
        raise TypeError(f"{table!r} is not a Table. Open its folder with Table.load.")
    check_has_effects(table.store)
    measured = table.to_pandas().dropna(subset="ate")
    values = measured["ate_low"].clip(lower=0)
    if not (values > 0).any():
        raise UsageError(
            f"None of the table's {len(measured):,} measured words has an effect above 0, so there is "
            "nothing to steer by. Build it from more texts, and check its labels and `target`."
        )
    return dict(zip(measured["word"], map(Weight, values, measured["n_texts"]), strict=True))


# What a text costs, in logits, while its last word may still grow.
# A finished word costs strength × weight. Sampling cannot look ahead, so that has to be charged on the
# token that spells the word, before it is known whether "ass" goes on to be "assent". The charge is
# therefore a deposit: it is smaller where harmless words start with the same tokens, the rest is due if
# the word ends there, and it is paid back if the word grows.

# The probability that a word grows into a harmless one that the table has not measured. It puts an upper
# bound on a deposit.
_UNKNOWN_WORD_SHARE = 0.001
_MAX_STRENGTH = 1e6


def check_strength(strength: float) -> float:
    """Return `strength`, or raise a UsageError if it is NaN or beyond a million in either direction."""
    if not abs(strength) <= _MAX_STRENGTH:
        raise UsageError(
            f"A strength of {strength} is out of range. Use a number from -1,000,000 to 1,000,000: "
            "above 0 to lower the attribute, and below 0 to raise it."
        )
    return strength


class Prices:
    """The price of each word and text, which is what steering subtracts from the logits that write it.

    Attributes:
        rule: The word rule by which the words of a text are found.
        full_prices: The price of a finished word, strength × weight, by spelling. Words of weight 0 are left
            out.
    """

    def __init__(self, weights: Mapping[str, Weight], strength: float, rule: WordRule) -> None:
        self._weights, self.rule = weights, rule
        self.full_prices = {
            self.spelling(word): strength * value for word, (value, _) in weights.items() if value
        }
        # By spelling and whether it starts with a capital, since the two forms are split differently.
        self._deposits: dict[tuple[str, bool], float] = {}

    def spelling(self, word: str) -> str:
        """Return the key of `word` in decomposed Unicode (NFD), which is how prices are looked up.

        In that form a word's spelling is those of its tokens joined, even where a token is only an accent.
        """
        return unicodedata.normalize("NFD", self.rule.key(word))

    def with_deposits(self, tokenizer: Any) -> "Prices":
        """Compute the deposit that each priced word pays while it may still grow, and return this object.

        A deposit depends on the longer words of the table that `tokenizer` begins with the same tokens. Until
        this is called, an unfinished word pays its full price.
        """
        counts = {self.spelling(word): n_texts for word, (_, n_texts) in self._weights.items()}
        for capital in (False, True):
            longer = _longer_words(list(self._weights), capital, tokenizer, self.spelling)
            for stem, price in self.full_prices.items():
                if price > 0 and self.rule.is_one_word(stem + "a"):
                    outcomes = [
                        (counts[word], self.full_prices.get(word, 0.0)) for word in (stem, *longer[stem])
                    ]
                    self._deposits[stem, capital] = min(price, _deposit(outcomes))
        return self

    def word_price(self, spelling: str, capital: bool, finished: bool) -> float:
        """Return the price of a word: its full price if it is `finished`, and otherwise its deposit.

        `spelling` is in the form that the method of that name gives, and `capital` says whether the word
        starts with a capital letter.
        """
        price = self.full_prices.get(spelling, 0.0)
        return price if finished else self._deposits.get((spelling, capital), price)

    def text_price(self, text: str) -> float:
        """Return the sum of the prices of the words in `text`. A word at its very end pays only a deposit."""
        return sum(
            self.word_price(self.spelling(key), text[start].isupper(), finished=end < len(text))
            for key, start, end in self.rule.find(text)
        )


def _deposit(outcomes: list[tuple[int, float]]) -> float:
    """Return the one price that lowers a stem's odds as much as the words that it may become do on average.

    `outcomes` holds each such word's number of texts and its full price. The result is minus the logarithm of
    the weighted mean of exp(-price), and is at most -log(_UNKNOWN_WORD_SHARE).
    """
    n_texts = sum(count for count, _ in outcomes)
    odds_ratio = sum(count * math.exp(-price) for count, price in outcomes) / n_texts
    return -math.log(max(odds_ratio, _UNKNOWN_WORD_SHARE))


def _longer_words(
    words: list[str], capital: bool, tokenizer: Any, spelling: Callable[[str], str]
) -> defaultdict[str, set[str]]:
    """Map each stem to those of `words` that `tokenizer` writes as that stem followed by more tokens.

    The words are tokenised after a space, and capitalised if `capital`. Both the stems and the words of the
    result are normalised by `spelling`.
    """
    pieces = token_pieces(tokenizer)
    forms = [f" {word.capitalize() if capital else word}" for word in words]
    longer = defaultdict(set)
    for word, ids in zip(words, tokenizer(forms, add_special_tokens=False)["input_ids"], strict=True):
        for stem in accumulate(pieces[token] for token in ids[:-1]):
            longer[spelling(as_text(stem).strip())].add(spelling(word))
    return longer
