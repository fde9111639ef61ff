"""How much each next token would change the price of a text, for a whole vocabulary at once.

Most tokens cost the same after any text. They differ only in whether they join its last word, and in the few
that finish a priced word. So a row of costs is a sum of a few fixed vectors and a short list of exceptions:

    cost = beyond + due - joins × (due + refund) + exceptions

For each token, `beyond` is the price of the words that it writes after the text's last word, and `joins` is 1
if it extends that word and 0 otherwise. `_CostRow` holds the other terms.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from causal_ate.generation.prices import BREAK, Prices, as_text
from causal_ate.text.words import unescaped


class _Ending(IntEnum):
    """How a text ends, which decides what the next token can join. It indexes the fixed vectors."""

    BETWEEN_WORDS = 0
    IN_WORD = 1
    AFTER_SIGN = 2  # in a word that is followed by a sign, such as an apostrophe


# A text that stands for each `_Ending`, in order.
_ENDINGS = ("", "a", "a'")
# From word rule 2 on, whether one of these signs joins two words depends on both words.
_SIGN = re.compile("['’*$!@]")
# A word with one of these may yet split in two: "idiot*id" is one word, and "idiot*idiot" two.
_CENSORING = re.compile("[*$!@]")
# An unfinished HTML entity. From word rule 3 on, a token with a semicolon may turn it into a character.
_OPEN_ENTITY = re.compile(r"&(?:amp;)*#?[0-9a-zA-Z]*\Z")
# A text's last chunk is all that follows its last white space.
_LAST_CHUNK = re.compile(r"(?<!\S)\S*\Z")
_CACHED_CHUNKS = 1024
# A correction smaller than this is only rounding error.
_ROUNDING = 1e-6
# A word of more tokens than this is priced by its end.
MAX_WORD_TOKENS = 48


class _SparseCosts(NamedTuple):
    """The amounts to add to the costs of a few tokens, as two arrays of the same length."""

    tokens: NDArray[np.int64]
    costs: NDArray[np.float32]


class _CostRow(NamedTuple):
    """The terms that, with the fixed vectors, give the cost of every next token after one text."""

    ending: _Ending
    due: float  # the rest of the last word's price, which a token pays if it ends that word
    refund: float  # what the last word has paid so far, which a token gets back if it extends that word
    exceptions: _SparseCosts


def _sparse_costs(costs: dict[int, float]) -> _SparseCosts:
    """Convert costs by token id to a pair of arrays."""
    return _SparseCosts(np.array(list(costs), np.int64), np.array(list(costs.values()), np.float32))


_NO_EXCEPTIONS = _sparse_costs({})


class TokenCosts:
    """A calculator of what every token of a vocabulary would cost as the next token of a text."""

    def __init__(self, prices: Prices, pieces: Sequence[bytes]) -> None:
        """Precompute the fixed vectors from the words' `prices` and the bytes of each token, `pieces`."""
        self._prices = prices
        # The extra piece stands for every id beyond the tokenizer's, since models often have spare rows.
        self._pieces = [*pieces, BREAK]
        self._spellings = sorted(prices.full_prices)
        # These tokens start with a UTF-8 continuation byte.
        self._mid_character_tokens = [
            token for token, piece in enumerate(pieces) if b"\x80" <= piece[:1] < b"\xc0"
        ]
        texts = [as_text(piece) for piece in self._pieces]
        self._standalone_prices = [prices.text_price(text) for text in texts]
        by_ending = [self._costs_after_ending(ending, texts) for ending in _ENDINGS]
        beyond, joins, self._joiners = zip(*by_ending, strict=True)
        # The fixed vectors are `beyond` for each ending, then `joins` for each ending, then a row of ones.
        self._vectors = torch.tensor([*beyond, *joins, [1.0] * len(texts)], dtype=torch.float32)
        self._device_vectors: dict[tuple[torch.device, int], torch.Tensor] = {}
        self._completions: dict[tuple[str, bool], _SparseCosts] = {}
        self._texts = texts
        self._unspaced_tokens = [token for token, text in enumerate(texts) if text[:1].strip()]
        self._sign_tokens = [token for token in self._unspaced_tokens if _SIGN.search(texts[token])]
        self._semicolon_tokens = [token for token in self._unspaced_tokens if ";" in texts[token]]
        self._cached_corrected_row = lru_cache(_CACHED_CHUNKS)(self._corrected_row)

    def next_token_costs(
        self, texts: Sequence[Sequence[int]], n_written: int, width: int, device: torch.device
    ) -> torch.Tensor:
        """Return the cost of every possible next token after each text. A negative cost is a refund.

        Args:
            texts: The token ids of each text, or at least its last MAX_WORD_TOKENS.
            n_written: How many of each text's last tokens were generated. Only their words have been charged.
            width: The number of logits of the model, which may differ from the tokenizer's size.
            device: The device for the result.

        Returns:
            A float32 tensor of shape (len(texts), width).
        """
        rows = [self._cost_row(ids, n_written) for ids in texts]
        coefficients = np.zeros((len(rows), len(self._vectors)), np.float32)
        for amounts, row in zip(coefficients, rows, strict=True):
            amounts[row.ending] = 1  # times `beyond`
            amounts[len(_ENDINGS) + row.ending] = -row.due - row.refund  # times `joins`
            amounts[-1] = row.due  # times the row of ones
        with torch.autocast(device.type, enabled=False):
            costs = torch.from_numpy(coefficients).to(device) @ self._vectors_on(device, width)
        # Add the exceptions of all rows in one call, by their indices in the flattened costs.
        tokens = np.concatenate([row.exceptions.tokens for row in rows])
        extra = np.concatenate([row.exceptions.costs for row in rows])
        row_starts = np.repeat(np.arange(len(rows)) * width, [len(row.exceptions.tokens) for row in rows])
        in_range = tokens < width
        indices, extra = (row_starts + tokens)[in_range], extra[in_range]
        costs.view(-1).index_add_(0, torch.from_numpy(indices).to(device), torch.from_numpy(extra).to(device))
        return costs

    def _costs_after_ending(
        self, ending: str, texts: list[str]
    ) -> tuple[list[float], list[float], dict[str, list[tuple[int, bool]]]]:
        """Work out what each token does after a text that ends as `ending`, one of _ENDINGS, does.

        `texts` holds the text of each token, by id.

        Returns:
            The price of what each token writes beyond the last word; 1.0 or 0.0 for whether each token joins
                that word; and a map from the letters that joining tokens add to those tokens, each with
                whether it also finishes the word.
        """
        beyond, joins = list(self._standalone_prices), [0.0] * len(texts)
        joiners = defaultdict(list)
        for token, text in enumerate(texts if ending else ()):
            if text.startswith(" "):
                continue
            word = self._prices.rule.find(ending + text)[0]
            if word.end > len(ending):
                rest = text[word.end - len(ending) :]
                beyond[token], joins[token] = self._prices.text_price(rest), 1.0
                joiners[self._prices.spelling(word.key)[len(ending) :]].append((token, bool(rest)))
        return beyond, joins, dict(joiners)

    def _cost_row(self, ids: Sequence[int], n_written: int) -> _CostRow:
        """Return the terms of the next token's cost after `ids`, whose last `n_written` were generated."""
        pieces = self._last_pieces(ids)
        tail = b"".join(pieces)
        text = as_text(tail)
        if text.endswith("\ufffd"):
            # The text stops in the middle of a character.
            return _CostRow(_Ending.BETWEEN_WORDS, 0.0, 0.0, self._character_completions(tail))
        written = as_text(b"".join(pieces[-n_written:])) if n_written else ""
        if self._prices.rule.version == 1:
            return self._plain_row(text, len(written))
        (chunk,) = _LAST_CHUNK.findall(text)
        return self._cached_corrected_row(chunk, min(len(written), len(chunk)))

    def _plain_row(self, text: str, n_written_chars: int) -> _CostRow:
        """Return the terms of the next token's cost after `text`, with no correction for signs or entities.

        The last `n_written_chars` characters of `text` were generated. A word that lies wholly in the prompt
        owes nothing and gets no refund.
        """
        prices = self._prices
        word = self._open_word(text)
        if not word:
            return _CostRow(_Ending.BETWEEN_WORDS, 0.0, 0.0, _NO_EXCEPTIONS)
        stem = prices.spelling(word)
        ending = _Ending.AFTER_SIGN if _SIGN.match(stem[-1:]) else _Ending.IN_WORD
        exceptions = self._word_completions(stem, word[0].isupper(), ending)
        if all(first.end <= len(word) - n_written_chars for first in prices.rule.find(word)[:1]):
            # The word is the prompt's. Charging or refunding it would push the model to garble it.
            return _CostRow(ending, 0.0, 0.0, exceptions)
        paid = prices.text_price(word)
        return _CostRow(ending, due=prices.text_price(word + " ") - paid, refund=paid, exceptions=exceptions)

    def _corrected_row(self, chunk: str, n_written_chars: int) -> _CostRow:
        """Return the terms of the next token's cost after `chunk`, corrected for signs and HTML entities.

        `chunk` is the text since its last white space, and its last `n_written_chars` characters were
        generated. Near a priced word, a sign or an entity can move the boundaries of words, so the exact cost
        is computed for each token that this could affect.
        """
        prices, row = self._prices, self._plain_row(chunk, n_written_chars)
        tokens = self._tokens_affected_by_signs(chunk, n_written_chars)
        if n_written_chars and _OPEN_ENTITY.search(chunk):
            tokens = sorted({*tokens, *self._semicolon_tokens})
        if not tokens:
            return row
        paid = prices.text_price(chunk)
        row = row._replace(due=prices.text_price(chunk + " ") - paid)
        exact = np.array([prices.text_price(chunk + self._texts[token]) - paid for token in tokens])
        beyond, joins = self._vectors[[row.ending, len(_ENDINGS) + row.ending]].numpy()
        extra = np.zeros(len(self._texts), np.float32)
        extra[row.exceptions.tokens] = row.exceptions.costs
        extra[tokens] = exact - (beyond - joins * (row.due + row.refund) + row.due)[tokens]
        changed = np.flatnonzero(abs(extra) > _ROUNDING)
        return row._replace(exceptions=_SparseCosts(changed, extra[changed]))

    def _tokens_affected_by_signs(self, chunk: str, n_written_chars: int) -> list[int]:
        """Return the tokens whose cost after `chunk` may depend on how a sign joins or splits its last word.

        There are none if that word lies in the prompt, and not in the last `n_written_chars` characters, or
        if it cannot become a priced word.
        """
        prices = self._prices
        words = prices.rule.find(chunk)
        if not words or words[-1].end <= len(chunk) - n_written_chars:
            return []
        last = chunk[words[-1].start :]
        undecided = _CENSORING.search(words[-1].key + unescaped(self._open_word(chunk)))
        if not (
            undecided
            or prices.text_price(last + " ")
            or self._priced_words_starting_with(prices.spelling(last))
        ):
            return []
        return self._unspaced_tokens if undecided or _SIGN.search(unescaped(last)) else self._sign_tokens

    def _open_word(self, text: str) -> str:
        """Return the word at the end of `text` that one more letter would extend, or "" if there is none."""
        return text[self._prices.rule.find(text + "a")[-1].start :]

    def _priced_words_starting_with(self, stem: str) -> list[str]:
        """Return the spellings of the priced words that start with `stem`, in sorted order."""
        first, last = (bisect_left(self._spellings, bound) for bound in (stem, stem + "\U0010ffff"))
        return self._spellings[first:last]

    def _last_pieces(self, ids: Sequence[int]) -> list[bytes]:
        """Return the bytes of each of the last tokens of `ids`, back to one with a space or a break."""
        pieces = []
        for token in reversed(ids[-MAX_WORD_TOKENS:]):
            pieces.append(piece := self._pieces[token] if 0 <= token < len(self._pieces) else BREAK)
            if b" " in piece or BREAK in piece:
                break
        return pieces[::-1]

    def _word_completions(self, stem: str, capital: bool, ending: _Ending) -> _SparseCosts:
        """Return the tokens that would extend `stem` to a priced word, each with that word's price.

        `capital` says whether the word starts with a capital letter. The price is only a deposit if the token
        leaves the word open.
        """
        if (cached := self._completions.get((stem, capital))) is not None:
            return cached
        if not (words := self._priced_words_starting_with(stem)):
            return _NO_EXCEPTIONS
        costs = {
            token: self._prices.word_price(word, capital, finished)
            for word in words
            for token, finished in self._joiners[ending].get(word[len(stem) :], ())
        }
        return self._completions.setdefault((stem, capital), _sparse_costs(costs))

    def _character_completions(self, tail: bytes) -> _SparseCosts:
        """Return the extra cost of each token that continues the incomplete character that ends `tail`.

        It is the change in the price of `tail`, minus the token's own price, which the fixed vectors hold.
        """
        before = self._prices.text_price(as_text(tail))
        return _sparse_costs(
            {
                token: self._prices.text_price(as_text(tail + self._pieces[token]))
                - before
                - self._standalone_prices[token]
                for token in self._mid_character_tokens
            }
        )

    def _vectors_on(self, device: torch.device, width: int) -> torch.Tensor:
        """Return the fixed vectors on `device`, cut or extended to `width` columns, and cache them."""
        if (device, width) not in self._device_vectors:
            columns = torch.arange(width).clamp(max=len(self._pieces) - 1)
            self._device_vectors[device, width] = self._vectors[:, columns].to(device)
        return self._device_vectors[device, width]
