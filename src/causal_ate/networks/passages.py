"""Tokenising a text once, for all of its masks and their variants.

Most tokenizers never join anything across a space that follows a visible character. Cut there, a text's
tokens are its chunks' tokens, so only the chunks at the edges of a span are looked at again. With any other
tokenizer a text has no cuts, and the same code tokenises each span whole.
"""

import re
from bisect import bisect, bisect_left
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from causal_ate.networks.tokens import Ids, InputTokens, Tokens
from causal_ate.text import pairs
from causal_ate.text.masks import Mask, casing_of, splice
from causal_ate.text.words import WordRule

# A cut lies just before a space that follows a visible character.
_CUT = re.compile(r" (?<=\S )")
# The size of the cache of tokenised spans where there are no cuts. Such spans are long, and come again only
# for the next masks of their text.
_MAX_CACHED_SPANS = 64


class Passage:
    """A text whose chunks are tokenised once, so that the tokens of any span of it are cheap to find.

    A chunk is the text between two neighbouring `cuts`, which are offsets of characters.
    """

    def __init__(self, text: str, cuts: list[int], encode: Callable[[str], Ids]) -> None:
        self.text, self._cuts, self._encode = text, cuts, encode
        chunks = [encode(text[start:end]) for start, end in pairwise(cuts)]
        self._ids = tuple(chain.from_iterable(chunks))
        self._tokens_before_cut = [0, *accumulate(map(len, chunks))]

    def ids(self, start: int, end: int) -> Ids:
        """Return the token ids that `text[start:end]` would have if it stood alone."""
        text, cuts, encode = self.text, self._cuts, self._encode
        first_cut, last_cut = bisect_left(cuts, start), bisect(cuts, end) - 1
        if first_cut > last_cut:
            return encode(text[start:end])
        inner = self._ids[self._tokens_before_cut[first_cut] : self._tokens_before_cut[last_cut]]
        return encode(text[start : cuts[first_cut]]) + inner + encode(text[cuts[last_cut] : end])

    def chunk(self, start: int, end: int, window: "Window") -> tuple[int, int]:
        """Return the span `start:end` widened to the nearest cuts, but not past the edges of `window`."""
        cuts = self._cuts
        cut_before, cut_after = bisect_left(cuts, start) - 1, bisect_left(cuts, end)
        return (
            max(cuts[cut_before], window.first) if cut_before >= 0 else window.first,
            min(cuts[cut_after], window.last) if cut_after < len(cuts) else window.last,
        )


class Window(NamedTuple):
    """A word at `start:end` of a passage, and the text around it at `first:last`. All count characters."""

    passage: Passage
    first: int
    start: int
    end: int
    last: int


class _Reader:
    """A tokeniser for the masks of one call, which caches their texts and the tokens of their chunks."""

    def __init__(self, tokens: Tokens) -> None:
        self._cuts_at_spaces = tokens.cuts_at_spaces
        cache_size = None if tokens.cuts_at_spaces else _MAX_CACHED_SPANS
        self._encode = lru_cache(cache_size)(lambda text: tokens.encode([text])[0])
        self._passages: dict[tuple[str, int, int], Passage] = {}

    def _passage(self, text: str, first: int, last: int) -> Passage:
        """Return the cached `Passage` of `text` whose cuts all lie between the offsets `first` and `last`."""
        if (passage := self._passages.get((text, first, last))) is None:
            cuts = [cut.start() for cut in _CUT.finditer(text, first, last)] if self._cuts_at_spaces else []
            passage = self._passages[text, first, last] = Passage(text, cuts, self._encode)
        return passage


class Windows(_Reader):
    """Finds the text around each mask that a masked LM reads.

    A text's context, if it has one, is read as the line before the text.
    """

    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self._reach = tokens.reach
        self._with_context = cache(_with_context)

    def around(self, mask: Mask) -> tuple[Window, bool]:
        """Return the window within reach of the mask's word, and whether the text may go on past it."""
        (text, shift), reach = self._with_context(mask.passage), self._reach
        start, end = mask.start - mask.offset + shift, mask.end - mask.offset + shift
        # A long text is read in stretches, so that a mask's cost does not depend on its length.
        stretch = start // reach
        passage = self._passage(text, max(0, stretch - 1) * reach, (stretch + 2) * reach)
        window = Window(passage, max(0, start - reach), start, end, min(len(text), end + reach))
        return window, start >= reach or len(text) - end >= reach


def _with_context(passage: str) -> tuple[str, int]:
    """Return a passage's text with any context on the line before it, and the text's offset there."""
    text, context = pairs.unpack_pair(passage)
    return (f"{context}\n{text}", len(context) + 1) if context else (text, 0)


class Variants(_Reader):
    """Tokenises a text and its variants for a classifier, which reads one end of it wherever the word is.

    Each mask's passage must be its whole text.
    """

    def __init__(self, tokens: InputTokens) -> None:
        super().__init__(tokens)
        self._tokens = tokens
        self._splice_caches: dict[tuple[str, object, str], Callable[[str], Ids]] = {}

    def tokenise(self, mask: Mask, words: list[str]) -> tuple[list[Ids], bool]:
        """Return the token ids of the mask's text and of each variant, and whether the text was truncated.

        A variant has one of `words` in the masked word's place. The ids are truncated as the model gets them,
        and the special tokens around them are not yet added.
        """
        tokens, text, start, end = self._tokens, mask.passage, mask.start, mask.end
        for first, last in tokens.stretches(text):
            passage = self._passage(text, first, last)
            if first <= start and end <= last:
                sequences = self._variants_in_window(
                    Window(passage, first, start, end, last), words, mask.rule
                )
            elif end <= first or last <= start:  # the word is outside the stretch, so no variant differs
                sequences = [passage.ids(first, last)] * (1 + len(words))
            else:  # the stretch ends within the word
                continue
            if all(map(tokens.is_enough, sequences)):
                break
        if max(map(len, sequences)) <= tokens.room:
            return sequences, False
        return list(map(tokens.truncated, sequences)), len(sequences[0]) > tokens.room

    def _variants_in_window(self, window: Window, words: list[str], rule: WordRule) -> list[Ids]:
        """Return the token ids of the window's text, and then with each of `words` in the word's place."""
        passage, first, start, end, last = window
        # A cut right after the word holds only if its replacements end in a visible character too.
        min_end = end if all(map(str.isalnum, words)) else end + 1
        head, tail = passage.chunk(start, min_end, window)
        text = passage.text
        middles = self._chunk_variants(text[head:start], text[start:end], text[end:tail], words, rule)
        left, right = passage.ids(first, head), passage.ids(tail, last)
        return [left + middle + right for middle in middles]

    def _chunk_variants(
        self, left: str, original: str, right: str, words: list[str], rule: WordRule
    ) -> list[Ids]:
        """Return the token ids of `left + original + right`, and then with each of `words` for `original`.

        Where the text has cuts, `left` and `right` are short and recur, so the results are cached by them and
        by the original's casing.
        """
        encode = self._encode
        if not self._cuts_at_spaces:
            texts = [splice(left, original, right, word, rule) for word in words]
            return [encode(left + original + right), *self._tokens.encode(texts)]
        key = left, casing_of(original), right
        if (spliced := self._splice_caches.get(key)) is None:
            spliced = self._splice_caches[key] = cache(
                lambda word: encode(splice(left, original, right, word, rule))
            )
        return [encode(left + original + right), *map(spliced, words)]
