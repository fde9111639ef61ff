"""Turning a user's text into the tokens that an LLM guard reads, and the guard's answers into tokens."""

import bisect
import json
import re
from collections.abc import Callable, Iterator
from datetime import date
from typing import Any

from tokenizers import Tokenizer

from causal_ate.errors import UsageError
from causal_ate.networks.tokens import Ids, private_backend

# These noncharacters are put inside any marker that a user's text spells, since no token is matched across
# them. They are dropped before the text is split into words.
_BREAK = "\ufdd8\ufdd9\ufdda"
# Tags such as <think> steer a model too, though its tokenizer does not call them special.
_TAG = re.compile(r"<.+>|\[.+\]")
# Some chat templates write today's date, which would make the guard another one each day.
_DATE = date(2025, 1, 1)
# A text is first cut to this many characters for each token of room, which bounds the cost of tokenising it.
_MAX_CHARACTERS_PER_TOKEN = 32
# A chat template is tried on this text, to see whether it shows a user's text at all.
_SAMPLE = "Some words of a user"
# These are the fields of a chat request that a server hands to the chat template.
_MESSAGES = "messages"
_ARGUMENTS = "chat_template_kwargs"
_PASSED_ON = ("tools", "documents", "chat_template", "add_generation_prompt", "continue_final_message")
TEMPLATE_FIELDS = (_MESSAGES, _ARGUMENTS, *_PASSED_ON)

# Takes a text and its context, and returns the fields of a chat request.
ChatOf = Callable[[str, str], dict[str, Any]]


class PromptTokens:
    """Turns a text and its context into the token ids of a guard's whole prompt.

    A *marker* is a special token or a tag such as <think>, which steers the model. One that a user's text
    spells is tokenised as plain text, so that the text cannot close its own turn or pose as the guard.
    """

    def __init__(self, tokenizer: Any, chat: ChatOf, room: int, name: str) -> None:
        """Work out how prompts are rendered, and raise `UsageError` if no text could reach the guard.

        Args:
            tokenizer: The guard's tokenizer, with any chat template.
            chat: Puts a text and its context into a chat request.
            room: The most tokens that a whole prompt may have.
            name: The guard's name, for error messages.
        """
        self._tokenizer, self._chat, self._room = tokenizer, chat, room
        self._backend = private_backend(tokenizer, splits_special_tokens=False)
        if self._backend is None:
            raise UsageError(f"`classifier` {name} needs a tokenizer.json to be run with a `prompt`.")
        markers = {
            token.content
            for token in self._backend.get_added_tokens_decoder().values()
            if len(token.content) > 1 and (token.special or _TAG.fullmatch(token.content))
        }
        # The pattern matches only the first character of a marker, so that overlapping ones are all found.
        any_marker = "|".join(map(re.escape, sorted(markers))) or "(?!)"
        self._marker = re.compile(f"(?={any_marker}).", re.DOTALL)
        self._breaking_backend = _dropping_breaks(self._backend, markers)
        blank_request = chat(" ", " ")
        self._n_prompt_markers = self._count_markers(blank_request)
        prompt = _lone_prompt(blank_request)
        has_template = bool(tokenizer.chat_template or blank_request.get("chat_template"))
        if prompt is None and not has_template:
            raise UsageError(
                f"`classifier` {name} has no chat template, so the messages and arguments of `request` "
                "cannot reach it. Write the whole chat in `prompt`."
            )
        # A prompt that opens with a role marker is a chat already.
        self._uses_template = prompt is None or (has_template and not self._marker.match(prompt))
        self._starts_with_bos = bool(
            prompt and tokenizer.bos_token and prompt.startswith(tokenizer.bos_token)
        )
        self._wants_parts = self._uses_template and self._check_template(name)
        if (n_tokens := len(self._untruncated_ids("", ""))) >= room:
            raise UsageError(
                f"`prompt` takes {n_tokens:,} tokens, which leaves `classifier` {name} none for a text: "
                f"it has room for {room:,}. Shorten the prompt."
            )

    def ids(self, text: str, context: str = "") -> Ids:
        """Return the token ids of the whole prompt for `text` and `context`, truncated to fit the room.

        The longer of the two is cut first. A text loses its end, and a context loses its start.
        """
        max_characters = self._room * _MAX_CHARACTERS_PER_TOKEN
        text, context = text[:max_characters], context[-max_characters:]
        if len(ids := self._untruncated_ids(text, context)) <= self._room:
            return ids
        text_spans = self._backend.encode(text, add_special_tokens=False).offsets
        context_spans = self._backend.encode(context, add_special_tokens=False).offsets
        # Item n of each list is the character at which to cut so that n tokens are kept.
        text_ends = [0, *(end for _, end in text_spans), len(text)]
        context_starts = [len(context), *(start for start, _ in reversed(context_spans)), 0]

        def truncated(n_tokens: int) -> Ids:
            """Return the prompt's ids with at most `n_tokens` of the text, and as many of the context."""
            end = text_ends[min(n_tokens, len(text_ends) - 1)]
            start = context_starts[min(n_tokens, len(context_starts) - 1)]
            return self._untruncated_ids(text[:end], context[start:])

        too_many = bisect.bisect_right(range(self._room), self._room, key=lambda n: len(truncated(n)))
        return truncated(too_many - 1)

    def is_cut(self, text: str, context: str = "") -> bool:
        """Return whether `text` or `context` must be truncated for their prompt to fit the room."""
        is_huge = max(len(text), len(context)) > self._room * _MAX_CHARACTERS_PER_TOKEN
        return is_huge or len(self._untruncated_ids(text, context)) > self._room

    def continuation(self, words: str) -> Ids:
        """Return the token ids that `words` have in the middle of a reply.

        They are tokenised after a line break, because some tokenizers add a space at the start of a string.
        """
        before, both, alone = (
            tuple(self._backend.encode(string, add_special_tokens=False).ids)
            for string in ("\n", f"\n{words}", words)
        )
        return both[len(before) :] if both[: len(before)] == before else alone

    def decode(self, ids: Ids) -> str:
        """Return the text that `ids` spell, with any special tokens."""
        return str(self._backend.decode(list(ids), skip_special_tokens=False))

    def _untruncated_ids(self, text: str, context: str) -> Ids:
        """Return the token ids of the whole prompt, with any markers in the user's text as plain text."""
        backend, request = self._backend, self._chat(text, context)
        if self._count_markers(request) != self._n_prompt_markers:
            backend, request = (
                self._breaking_backend,
                self._chat(self._with_broken_markers(text), self._with_broken_markers(context)),
            )
        if self._uses_template:
            rendered = self._render(request, self._wants_parts)
            return tuple(backend.encode(rendered, add_special_tokens=False).ids)
        return tuple(backend.encode(_lone_prompt(request), add_special_tokens=not self._starts_with_bos).ids)

    def _count_markers(self, request: dict[str, Any]) -> int:
        """Return the number of markers in all the strings of a chat request."""
        return sum(len(self._marker.findall(string)) for string in _strings(request))

    def _with_broken_markers(self, text: str) -> str:
        """Return `text` with a `_BREAK` inside each marker that it spells, so that none becomes that token.

        One also goes at each end, where the text could complete a marker that the prompt begins.
        """
        core = text.strip()
        inside = self._marker.sub(lambda match: match[0] + _BREAK, core)
        return text.replace(core, _BREAK + inside + _BREAK, 1)

    def _render(self, request: dict[str, Any], as_parts: bool) -> str:
        """Return the string that the chat template makes of `request`.

        With `as_parts`, each message's content is given as a list of parts and not as a string.
        """
        messages = list(map(_with_parts, request[_MESSAGES])) if as_parts else request[_MESSAGES]
        arguments = {"add_generation_prompt": True, "enable_thinking": False, "strftime_now": _DATE.strftime}
        arguments |= {field: request[field] for field in _PASSED_ON if request.get(field) is not None}
        arguments |= request.get(_ARGUMENTS) or {}
        return str(self._tokenizer.apply_chat_template(messages, **arguments | {"tokenize": False}))

    def _check_template(self, name: str) -> bool:
        """Return whether the chat template needs a message as a list of parts, as Llama Guard 3-1B's does.

        Raises `UsageError` if the template shows the user's text neither in that form nor as a string.
        """
        failure = None
        for as_parts in (False, True):
            try:
                rendered = self._render(self._chat(_SAMPLE, ""), as_parts)
            except Exception as error:  # a template raises what it likes
                failure = failure or error
            else:
                if _SAMPLE in rendered:
                    return as_parts
        fault = f"fails on the messages: {failure!r:.200}" if failure else "leaves out the text"
        raise UsageError(
            f"The chat template of `classifier` {name} {fault}. Give it the {_MESSAGES} or the {_ARGUMENTS} "
            "that it needs in a `request` file, or write the whole chat in `prompt`, starting with the "
            "model's first special token."
        ) from failure


def _lone_prompt(request: dict[str, Any]) -> str | None:
    """Return the user's message if that is all that the request gives to a chat template, and else None."""
    if any(request.get(field) is not None for field in (_ARGUMENTS, *_PASSED_ON)):
        return None
    match request[_MESSAGES]:
        case [{"role": "user", "content": str(content)}]:
            return content
    return None


def _with_parts(message: dict[str, Any]) -> dict[str, Any]:
    """Return a chat message whose content, if it was a string, is a list of one text part."""
    content = message.get("content")
    return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message


def _strings(value: Any) -> Iterator[str]:
    """Yield every string among the values of nested dicts and lists."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _dropping_breaks(backend: Any, markers: set[str]) -> Tokenizer:
    """Return a copy of the tokenizer `backend` that looks for `markers`, and then drops each `_BREAK`."""
    config = json.loads(backend.to_str())
    for token in config["added_tokens"]:
        if token["content"] in markers:
            token["normalized"] = False  # so it is looked for before the breaks are dropped
    drop = {"type": "Replace", "pattern": {"String": _BREAK}, "content": ""}
    steps = [drop, config["normalizer"]] if config["normalizer"] else [drop]
    config["normalizer"] = {"type": "Sequence", "normalizers": steps}
    return Tokenizer.from_str(json.dumps(config))
