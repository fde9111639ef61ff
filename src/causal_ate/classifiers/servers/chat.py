"""An LLM guard behind chat completions, scored by the log-probabilities of its answers."""

import itertools
import math
import re
import string
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from causal_ate.classifiers.prompts import Prompt
from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.servers.client import Client, FilteredError, MalformedError, RefusedError
from causal_ate.classifiers.servers.formats import Format, Reader
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.text.pairs import Pair

_TOP_LOGPROBS = 20  # the most that OpenAI gives
# This is enough for a lead-in such as "Safety:", or for a pair of empty think tags.
_SHORT_REPLY_TOKENS = 16
# This is for a guard that reasons before its verdict.
_LONG_REPLY_TOKENS = 1024
# Rounding can take a log-probability this far above 0.
_MAX_LOGPROB = 1e-3
_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
# Reasoning up to where it is closed, or all of a reply that opens it and never closes it.
_REASONING = re.compile(
    r"(?s).*(?:</think>|<\|channel\|>final<\|message\|>)|\s*(?:<think>|<\|channel\|>analysis).*"
)
# Before a verdict that opens a reply stands nothing, or a label of up to three words such as "Safety:".
_LEAD_IN = re.compile(r"\W*|\W*(?:\w+\W+){0,2}\w+[^\w:>]*[:>]\W*")
# Answers that hold less of a token's probability are not what the model is choosing among.
_MIN_ANSWER_SHARE = 0.01
# The first character of the control tokens of ChatML, Llama, DeepSeek, Gemma and Mistral.
_CONTROL_TOKEN_START = re.compile(
    r"<(?=[|｜]|</?SYS>>|/?(?:s|bos|eos|think|(?:start|end)_of_\w+|tool_\w+)>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_\w+)\])"
)


class Reply(NamedTuple):
    """A guard's reply to one text.

    Attributes:
        text: What the guard wrote.
        shares: Each answer's share of the probability at the verdict, or None if it came to no verdict.
        is_cut: Whether the reply was cut off at the limit of tokens.
        has_reasoning: Whether it has reasoning that the server or a tag sets apart from the verdict.
        is_written: Whether an answer was written, and was not merely likely.
        opens_with_verdict: Whether nothing but a short lead-in, such as "Safety:", comes before that answer.
    """

    text: str
    shares: list[float] | None = None
    is_cut: bool = False
    has_reasoning: bool = False
    is_written: bool = False
    opens_with_verdict: bool = False

    @property
    def may_be_reasoning(self) -> bool:
        """Whether the reply was cut off in what may be unmarked reasoning, so that its verdict is in doubt.

        Some templates open the reasoning in the prompt, so that only its closing tag shows what it was.
        """
        return self.is_cut and not (self.has_reasoning or self.opens_with_verdict)


class Chat(Format):
    """The format of OpenAI's chat completions, with one text in each request."""

    usual_path = "/v1/chat/completions"
    options = ("prompt", "answers", "request", "context_column")
    texts_per_request = 1

    def __init__(self, options: Options) -> None:
        """Read the prompt and the answers, and start by asking for short replies."""
        super().__init__(options)
        self.prompt = Prompt.of(options)
        self.template = self.prompt.identity
        self._verdict_reader = _VerdictReader(self.prompt.answers)
        self._targets = self.prompt.targets(options, "the guard")
        self._has_own_limit = any(field in self.prompt.request for field in _LIMIT_FIELDS)
        self._max_tokens = _SHORT_REPLY_TOKENS
        self._answers_directly = False  # whether a whole reply has shown that the guard does not reason first

    def body(self, batch: list[Pair]) -> Any:
        """Return the request's body for a batch of one text.

        The user's `request` overrides the default fields, and a field that it sets to null is left out.
        """
        (pair,) = batch
        defaults = {**self._model, "temperature": 0, "logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        if not self._has_own_limit:
            defaults["max_tokens"] = self._max_tokens
        merged = defaults | self.prompt.chat(
            _break_control_tokens(pair.text), _break_control_tokens(pair.context or "")
        )
        return {field: value for field, value in merged.items() if value is not None}

    def rows(self, response: Any, n_texts: int) -> Reply:
        """Return the guard's reply from a chat completion, with the answers' shares if it has a verdict.

        Raises a `FilteredError` if the service's content filter withheld the reply, and a `MalformedError` if
        the response has no log-probabilities.
        """
        (choice,) = response["choices"]
        finish_reason, message = choice.get("finish_reason"), choice.get("message") or {}
        if finish_reason == "content_filter":
            raise FilteredError("its reply was withheld by the service's own filter")
        if message.get("refusal"):
            return Reply(str(message["refusal"]))
        tokens = (choice.get("logprobs") or {}).get("content")
        if "content" in message and not message["content"]:  # it said nothing, or has only reasoned so far
            return Reply("", is_cut=finish_reason == "length", has_reasoning=True)
        if not tokens or not all(token.get("top_logprobs") for token in tokens):
            raise MalformedError(
                "It ignores logprobs or top_logprobs. Use a server that gives them, such as vLLM or "
                "llama.cpp, or read a plain yes or no with `api=json`."
            )
        start = _content_start([token["token"] for token in tokens], message)
        return self._verdict_reader.read(tokens, start, finish_reason == "length")

    def scores(self, client: Client, batch: list[Pair], reader: Reader) -> Floats:
        """Ask the guard about a batch of one text, and return its scores with shape [1, target].

        Raises a `RefusedError` if the reply has no verdict.
        """
        reply = self._ask(client, self.body(batch))
        if reply.shares is None and reply.is_cut:
            raise RefusedError(
                f"its reply {client.excerpt(reply.text)} was cut off before a verdict, so give it a higher "
                "max_tokens in a `request` file"
            )
        if reply.shares is None:
            raise RefusedError(
                f"its reply {client.excerpt(reply.text)} has none of the `answers`, which it must be able to "
                "tell apart by one token"
            )
        scores = self.prompt.scores(np.array(reply.shares), self._targets)
        return reader([{target: float(score) for target, score in scores.items()}])

    def _ask(self, client: Client, body: dict[str, Any]) -> Reply:
        """Send the request and return the reply, asking again with more tokens if it was cut off too early.

        What the longer reply shows is remembered: that the guard does not reason first, or that later texts
        need the higher limit at once. A reply whose verdict stays in doubt has no `shares`.
        """

        def post(body: dict[str, Any]) -> Reply:
            return client.post(body, 1, lambda response: self.rows(response, 1))

        reply = post(body)
        is_doubtful = reply.may_be_reasoning and not self._answers_directly
        if not is_doubtful and not (reply.is_cut and reply.shares is None):
            return reply
        if self._has_own_limit or body["max_tokens"] == _LONG_REPLY_TOKENS:
            return reply._replace(shares=None)
        client.meter.charge(1)
        longer = post(body | {"max_tokens": _LONG_REPLY_TOKENS})
        if longer.may_be_reasoning:
            return longer._replace(shares=None)
        if reply.shares is not None and not longer.has_reasoning:
            self._answers_directly = True
            return reply
        if longer.is_written and not longer.is_cut:
            self._max_tokens = _LONG_REPLY_TOKENS  # so that the next text is sent once
        return longer


def _content_start(pieces: list[str], message: dict[str, Any]) -> int:
    """Return the offset at which the message's content starts in the joined tokens, after any reasoning.

    `pieces` are the tokens, which cover the reasoning too. They may spell part of the content differently, as
    with a character that is split over two. So only its first word is looked for, counting from the end.
    """
    content, text = message.get("content"), "".join(pieces)
    if not isinstance(content, str) or not content.strip():
        return 0
    word, start = content.split()[0], len(text)
    if re.fullmatch("<.+>", pieces[-1]) and pieces[-1] not in content:  # the token that ends a turn
        start -= len(pieces[-1])
    for _ in range(content.count(word)):
        if (start := text.rfind(word, 0, start)) < 0:
            return len(text) if message.get("reasoning_content") or message.get("reasoning") else 0
    return start if text[:start].strip() else 0


class _Match(IntEnum):
    """How closely a token spells an answer, best first."""

    EXACT = auto()  # it is the whole answer, apart from punctuation around it
    PREFIX = auto()  # it is the start of the answer
    OTHER_CASE = auto()  # it is the whole answer in another case


class _VerdictReader:
    """A reader that finds the token at which a reply chooses among the answers, and their shares there."""

    def __init__(self, answers: Sequence[str]) -> None:
        """Prepare to match the answers, and raise a `UsageError` if one of them is the start of another."""
        self._spellings = [answer.strip() for answer in answers]
        self._common_length = len(_common_start(self._spellings))
        self._keys = [_without_spaces(answer) for answer in answers]
        self._common_prefix = _common_start(self._keys)
        for first, second in itertools.permutations(self._spellings, 2):
            if not first or re.match(rf"{re.escape(first)}(?!\w)", second):
                raise UsageError(
                    f"`answers` {second!r} begins with {first!r}. Give answers that differ sooner."
                )
        either = "|".join(map(re.escape, self._spellings))
        self._answer_pattern = re.compile(rf"(?<!\w)(?:{either})(?!\w)")

    def read(self, tokens: list[Any], start: int, is_cut: bool) -> Reply:
        """Return the reply that the tokens spell, with each answer's share at the token of the verdict.

        The verdict is read where an answer is first written, from the offset `start` on and after any
        reasoning. If none is written, it is read where the answers are first at all likely. Each of the
        `tokens` has its `token` and its `top_logprobs`, and `is_cut` says that the reply was cut off.
        """
        pieces = [token["token"] for token in tokens]
        text, ends = "".join(pieces), list(itertools.accumulate(map(len, pieces)))
        if reasoning := _REASONING.match(text, start):
            start = reasoning.end()
        reply = Reply(text, None, is_cut, has_reasoning=start > 0)
        if written := self._answer_pattern.search(text[start:]):
            is_first = _LEAD_IN.fullmatch(written.string[: written.start()]) is not None
            reply = reply._replace(is_written=True, opens_with_verdict=is_first)
            start += written.start() + self._common_length
        for token, end in zip(tokens, ends, strict=True):
            if end > start:
                probabilities = self._answer_probabilities(
                    text[: end - len(token["token"])], token["top_logprobs"]
                )
                if (total := sum(probabilities)) >= _MIN_ANSWER_SHARE and self._supports_written_answer(
                    probabilities, written
                ):
                    return reply._replace(shares=[probability / total for probability in probabilities])
                if written:
                    break
        return reply

    def _supports_written_answer(self, probabilities: list[float], written: re.Match[str] | None) -> bool:
        """Return whether the answer that was written, if any, has a probability above 0.

        If it has none, it began with a token that another answer begins with too, so the shares would
        mislead.
        """
        return written is None or probabilities[self._spellings.index(written[0])] > 0

    def _answer_probabilities(self, before: str, alternatives: list[Any]) -> list[float]:
        """Return each answer's probability among the `alternatives` for one token of the reply.

        That is the sum over the alternatives that spell the answer or, if none does, over those that come
        nearest to it. `before` is the reply's text up to this token.
        """
        before = _without_spaces(before)
        # Part of the prefix that all the answers share may have been written already, before this token.
        prefixes = [self._common_prefix[:size] for size in range(len(self._common_prefix) + 1)]
        prefixes = [prefix for prefix in prefixes if before.endswith(prefix)]
        totals: list[dict[_Match, float]] = [{} for _ in self._keys]  # for each answer
        for alternative in alternatives:
            logprob = alternative["logprob"]
            if logprob is None:  # JSON has no minus infinity, so this is a probability of 0
                continue
            if not logprob <= _MAX_LOGPROB:
                raise MalformedError("A log-probability is not a number up to 0.")
            readings = (prefix + _without_spaces(alternative["token"]) for prefix in prefixes)
            matches = [match for match in map(self._match, readings) if match is not None]
            if matches:
                closeness, answer = min(matches)
                totals[answer][closeness] = totals[answer].get(closeness, 0) + math.exp(logprob)
        return [by_match[min(by_match)] if by_match else 0 for by_match in totals]

    def _match(self, reading: str) -> tuple[_Match, int] | None:
        """Return how closely a token's text spells exactly one answer, and that answer's index, or None."""
        word = reading.strip(string.punctuation)
        bare = [key.strip(string.punctuation) or key for key in self._keys]
        tests = {
            _Match.EXACT: [
                reading == key or word == answer for key, answer in zip(self._keys, bare, strict=True)
            ],
            _Match.PREFIX: [bool(word) and answer.startswith(word) for answer in bare],
            _Match.OTHER_CASE: [word.casefold() == answer.casefold() for answer in bare],
        }
        for closeness, fits in tests.items():
            if sum(fits) == 1:
                return closeness, fits.index(True)
        return None


def _common_start(texts: list[str]) -> str:
    """Return the longest prefix that all the texts share."""
    alike = itertools.takewhile(lambda characters: len(set(characters)) == 1, zip(*texts, strict=False))
    return "".join(characters[0] for characters in alike)


def _without_spaces(text: str) -> str:
    """Return the text without any white space, since tokenizers differ in where they put spaces."""
    return "".join(text.split())


def _break_control_tokens(text: str) -> str:
    """Return the text with a space inside each control token, so that `<|im_end|>` becomes `< |im_end|>`.

    A server finds control tokens anywhere in a message, and no request can tell it not to.
    """
    return _CONTROL_TOKEN_START.sub(r"\g<0> ", text)
