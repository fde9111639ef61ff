"""Turning corpus text into token ids: as plain text for a language model, and as it is for a classifier."""

import copy
import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from causal_ate.text.masks import window_reach

# These normalizers work on one character or grapheme at a time, so they never look across a space.
_LOCAL_NORMALIZERS = {
    "BertNormalizer",
    "Precompiled",
    "Lowercase",
    "StripAccents",
    "NFC",
    "NFD",
    "NFKC",
    "NFKD",
}


def private_backend(tokenizer: Any, splits_special_tokens: bool) -> Any:
    """Return a copy of the tokenizer's Rust backend with no truncation or padding, or None if it has none.

    The copy's options never change, so threads can share it, and the user's own tokenizer is left alone. With
    `splits_special_tokens`, text that spells a special token is tokenised as plain text.
    """
    backend = copy.deepcopy(getattr(tokenizer, "backend_tokenizer", None))
    if backend is not None:
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = splits_special_tokens
    return backend


def cuts_at_spaces(backend: Any) -> bool:
    """Return whether a text can be cut before a space, and its parts tokenised apart, with the same result.

    That is, the tokens of a + " " + b are those of a and then those of " " + b, if a ends in a visible
    character. A vocabulary is applied to each piece that the pre-tokenizer gives, so this holds if the
    pre-tokenizer always splits there and nothing before it looks across the space.
    """
    for added in backend.get_added_tokens_decoder().values():
        if added.special and backend.encode_special_tokens:
            continue
        # The white space before a special token lies in its own chunk.
        if added.rstrip or (added.lstrip and not added.special) or any(map(str.isspace, added.content)):
            return False
    normalizers = {step["type"] for step in _steps(backend.normalizer, "normalizers")}
    match _steps(backend.pre_tokenizer, "pretokenizers"):
        case [{"type": "BertPreTokenizer"}] | [
            {"type": "WhitespaceSplit"},
            {"type": "Metaspace", "prepend_scheme": "always"},
        ]:
            return normalizers <= _LOCAL_NORMALIZERS
        case [{"type": "ByteLevel", "use_regex": True}]:
            # It keeps white space, so no character may turn into any, or vanish beside it.
            return normalizers <= {"NFC"}
    return False


def _steps(component: Any, list_key: str) -> list[dict[str, Any]]:
    """Return the JSON description of each step of a tokenizer's normalizer or pre-tokenizer.

    `list_key` is the key under which a sequence of steps lists them. A `component` of None has no steps.
    """
    if component is None:
        return []
    description = json.loads(component.__getstate__())
    return list(description.get(list_key, [description]))


# A sequence of token ids.
Ids = tuple[int, ...]

# The token limit of a model that states none.
_DEFAULT_TOKEN_LIMIT = 8192
# transformers gives a tokenizer that has no limit a `model_max_length` above this.
_NO_LIMIT = 10**9
# Cutting a text changes no token that is more than this many tokens from the cut.
_MARGIN_TOKENS = 128
# How the names of the modules end that hold a table of position embeddings.
_POSITION_TABLES = ("position_embeddings", "embed_positions", "positions_embed", "wpe")

_Item = TypeVar("_Item")


class Pretrained(NamedTuple):
    """A transformers model and its tokenizer."""

    model: Any
    tokenizer: Any


class Tokens:
    """Turns text into token ids for one model, and knows how many of them the model can take.

    By default, text that spells a special token is plain text, so the only special tokens are those that we
    add.

    Attributes:
        has_spans: Whether the tokenizer can say where each token lies in a text.
        cuts_at_spaces: Whether a text's chunks can be tokenised apart. See the function of this name.
        prefix: The special tokens that go before a text, such as [CLS].
        suffix: The special tokens that go after it.
        room: The most tokens of text that fit between the prefix and the suffix.
        reach: A number of characters that is all but sure to fill the room.
    """

    def __init__(self, pretrained: Pretrained, limit: int | None = None, is_plain: bool = True) -> None:
        """Find the tokenizer's special tokens, and the room that they leave for a text.

        Args:
            pretrained: The model and its tokenizer.
            limit: The most tokens in an input, special ones included. By default, what those two state.
            is_plain: Whether text that spells a special token is plain text. If not, the tokenizer's own
                setting decides.
        """
        self.tokenizer = tokenizer = pretrained.tokenizer
        self._splits_special = is_plain or bool(tokenizer.split_special_tokens)
        self._backend = backend = private_backend(tokenizer, self._splits_special)
        self.has_spans = backend is not None
        self.cuts_at_spaces = backend is not None and cuts_at_spaces(backend)
        # These are the ids that plain text must not produce.
        self._special = frozenset(tokenizer.all_special_ids if is_plain else ()) - {tokenizer.unk_token_id}
        # One word, with and without the special tokens, shows which go before and after a text.
        (bare,) = self.encode(["the"])
        framed = tuple(tokenizer("the")["input_ids"] if backend is None else backend.encode("the").ids)
        start = next(i for i in range(len(framed)) if framed[i : i + len(bare)] == bare)
        self.prefix, self.suffix = framed[:start], framed[start + len(bare) :]
        limit = limit or _stated_limit(pretrained)
        self.room = limit - len(self.prefix) - len(self.suffix)
        self.reach = window_reach(limit)

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Return each text's token ids, untruncated and without the special tokens that go around it."""
        return [ids if self._special.isdisjoint(ids) else self._spell_out(ids) for ids in self._encode(texts)]

    def frame(self, ids: Ids) -> Ids:
        """Return `ids` between the special tokens that the model expects before and after a text."""
        return self.prefix + ids + self.suffix

    def _encode(self, texts: Sequence[str]) -> list[Ids]:
        """Return each text's token ids as the tokenizer gives them, with no special tokens added."""
        if self._backend is None:
            options = {"add_special_tokens": False, "split_special_tokens": self._splits_special}
            return [tuple(self.tokenizer(text, verbose=False, **options)["input_ids"]) for text in texts]
        if len(texts) == 1:  # not worth waking the backend's threads
            return [tuple(self._backend.encode(texts[0], add_special_tokens=False).ids)]
        return [
            tuple(encoding.ids)
            for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)
        ]

    def _spell_out(self, ids: Ids) -> Ids:
        """Return `ids` with each special token replaced by the tokens of its single characters.

        This is needed because a unigram vocabulary also matches "<s>" as an ordinary piece, whatever the
        options.
        """
        plain: list[int] = []
        for token in ids:
            if token in self._special:
                characters = list(self.tokenizer.convert_ids_to_tokens(token))
                plain += self.tokenizer.convert_tokens_to_ids(characters)
            else:
                plain.append(token)
        return tuple(plain)


class InputTokens(Tokens):
    """Tokenises text exactly as a classifier's own tokenizer does, and truncates it on the same side."""

    def __init__(self, pretrained: Pretrained) -> None:
        super().__init__(pretrained, input_limit(pretrained), is_plain=False)
        self._keeps_end = pretrained.tokenizer.truncation_side == "left"

    def read(self, texts: Sequence[str]) -> list[Ids]:
        """Return each text's token ids, truncated to fit the model, with no special tokens added."""
        short = iter(self.encode([text for text in texts if len(text) <= self.reach]))
        encoded = [next(short) if len(text) <= self.reach else self._encode_enough(text) for text in texts]
        return list(map(self.truncated, encoded))

    def spans(self, text: str) -> tuple[tuple[int, int], ...]:
        """Return the start and the end in `text` of each token that `read` gives, in characters."""
        return self.truncated(tuple(self._backend.encode(text, add_special_tokens=False).offsets))

    def truncated(self, tokens: tuple[_Item, ...]) -> tuple[_Item, ...]:
        """Return as many of `tokens` as there is room for, from the side that the tokenizer keeps."""
        return tokens[max(0, len(tokens) - self.room) :] if self._keeps_end else tokens[: self.room]

    def stretches(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield ever longer spans (start, end) from the side of `text` that is kept, and last all of it.

        A caller stops at the first span that has enough tokens, so that a very long text costs no more than
        another.
        """
        size = self.reach
        while size < len(text):
            # The cut is at a space, since the length of a run of letters can decide its first tokens.
            if self._keeps_end:
                yield max(text.rfind(" ", 0, len(text) - size), 0), len(text)
            else:
                space = text.find(" ", size)
                yield 0, space if space >= 0 else len(text)
            size *= 4
        yield 0, len(text)

    def is_enough(self, ids: Ids) -> bool:
        """Return whether a span with the tokens `ids` is so long that the model reads nothing past it."""
        return len(ids) > self.room + _MARGIN_TOKENS

    def _encode_enough(self, text: str) -> Ids:
        """Return the untruncated token ids of enough of a long `text` to fill the model's input."""
        for first, last in self.stretches(text):
            if self.is_enough(ids := self.encode([text[first:last]])[0]):
                break
        return ids


def share_room(before: int, after: int, room: int) -> tuple[int, int]:
    """Return how many tokens to keep before and after a word, so that both sides fit in `room`.

    `before` and `after` are the tokens that each side has. Each gets half, and whatever the other leaves
    unused.
    """
    kept_before = min(before, max(room // 2, room - after))
    return kept_before, min(after, room - kept_before)


def input_limit(pretrained: Pretrained) -> int:
    """Return the most tokens in a classifier's input, special ones included.

    That is where its tokenizer truncates, unless the model must stop sooner or the tokenizer states no limit.
    """
    if (stated := pretrained.tokenizer.model_max_length) >= _NO_LIMIT:
        return _stated_limit(pretrained)
    return int(min(stated, hard_limit(pretrained.model) or stated))


def hard_limit(model: Any) -> int | None:
    """Return the number of tokens for which the model has position embeddings, or None for no limit.

    A model with relative or rotary positions takes any number.
    """
    has_table = any(name.endswith(_POSITION_TABLES) for name, _ in model.named_modules())
    return positions if has_table and (positions := _n_positions(model)) > 0 else None


def _n_positions(model: Any) -> int:
    """Return the number of positions that the model's config allows, or a negative one if it has none."""
    positions: int = getattr(model.config, "max_position_embeddings", None) or -1
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    if (padding := getattr(table, "padding_idx", None)) is not None:
        positions -= padding + 1  # RoBERTa numbers its positions from after the padding id
    return positions


def _stated_limit(pretrained: Pretrained) -> int:
    """Return the lower of the token limits of the model's config and its tokenizer, or else the default."""
    limits = _n_positions(pretrained.model), pretrained.tokenizer.model_max_length
    return int(min((limit for limit in limits if 0 < limit < _NO_LIMIT), default=_DEFAULT_TOKEN_LIMIT))
