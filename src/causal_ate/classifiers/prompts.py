"""What an LLM guard is asked about a text, and the answers among which it chooses."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_ate.classifiers.outputs import choose_targets
from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.servers.request import RequestTemplate
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.runtime import storage
from causal_ate.text.pairs import Pair

# The placeholders of a prompt and of a request file.
TEXT = "{text}"
CONTEXT = "{context}"
PROMPT = "{prompt}"  # in a request file, the prompt with its own placeholders filled in
_FIELD = re.compile(r"(\{text\}|\{context\})")
_REQUEST_FIELD = re.compile(r"\{(?:text|context|prompt)\}")
# This sign joins the answers whose shares a target adds up, as in Unsafe+Controversial.
_PLUS = "+"


@dataclass(frozen=True)
class Prompt:
    """An LLM guard's prompt, its possible answers, and any request file that the user gave."""

    parts: tuple[str, ...]  # the template's own words, with `TEXT` or `CONTEXT` at each odd index
    answers: tuple[str, ...]
    request_file: RequestTemplate | None

    @classmethod
    def of(cls, options: Options) -> "Prompt":
        """Read the files that `prompt` and `request` name, and return them with the `answers`.

        Raises a `UsageError` if there are fewer than two answers, if a file cannot be read, or if the
        placeholders would leave out the text, the context or the prompt.
        """
        if options.prompt is None or len(set(options.answers)) < 2:
            raise UsageError("An LLM guard needs a `prompt` and two or more `answers`, such as Yes and No.")
        try:
            template = storage.read_bytes(storage.absolute(options.prompt)).decode("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise UsageError(f"`prompt` {options.prompt} cannot be read as UTF-8 text: {error}") from error
        template = template.replace("\r\n", "\n").removesuffix("\n")
        if TEXT not in template:
            raise UsageError(f"`prompt` {options.prompt} has no {TEXT}, so the model would see no text.")
        request_file = _read_request(options.request, options) if options.request else None
        request = request_file.content if request_file else {}
        if (CONTEXT in template + json.dumps(request)) != (options.context_column is not None):
            raise UsageError(
                f"A `prompt` with {CONTEXT} and a `context_column` go together. Give both or neither."
            )
        messages = json.dumps(request.get("messages"))
        if TEXT in messages and PROMPT not in messages and template != TEXT:
            raise UsageError(
                f"The messages of `request` {options.request} have {TEXT} and no {PROMPT}, so the words of "
                f"`prompt` would be left out. Write {PROMPT} where they belong."
            )
        return cls(tuple(_FIELD.split(template)), tuple(dict.fromkeys(options.answers)), request_file)

    @property
    def request(self) -> dict[str, Any]:
        """The fields of a chat request as the user wrote them, or none if there is no request file."""
        return self.request_file.content if self.request_file else {}

    @property
    def identity(self) -> list[Any]:
        """Everything that the user wrote, as a list, which a guard's revision must cover."""
        return [self.parts, self.answers, self.request] if self.request else [self.parts, self.answers]

    def targets(self, options: Options, name: str) -> tuple[str, ...]:
        """Return the user's targets as the answers spell them, or the first answer if none was given.

        A target may join several answers with +. `name` is the guard's name, for messages.
        """
        targets = (
            _PLUS.join(choose_targets(self.answers, self._answers_in(target), name, ordered=False))
            for target in options.targets or self.answers[:1]
        )
        return tuple(dict.fromkeys(targets))

    def scores(self, shares: Floats, targets: Sequence[str]) -> dict[str, Floats]:
        """Return each target's score, which is the sum of the shares of the answers that it names.

        `shares` has the answers' probabilities along its last axis.
        """
        return {
            target: shares[..., np.isin(self.answers, self._answers_in(target))].sum(-1) for target in targets
        }

    def chat(self, text: str, context: str = "") -> dict[str, Any]:
        """Return the chat request for one text: the user's request, with the prompt among its `messages`.

        The placeholders are filled in one pass, so braces in a text stay text.
        """
        fields = {TEXT: text, CONTEXT: context}
        fields[PROMPT] = "".join(fields[part] if index % 2 else part for index, part in enumerate(self.parts))

        def filled(value: Any) -> Any:
            """Return a JSON value with {text}, {context} and {prompt} filled in throughout its strings."""
            if isinstance(value, dict):
                return {key: filled(item) for key, item in value.items()}
            if isinstance(value, list):
                return [filled(item) for item in value]
            if isinstance(value, str):
                return _REQUEST_FIELD.sub(lambda field: fields[field[0]], value)
            return value

        # The file fills in {key} and {model}. The prompt, where those are plain words, comes in afterwards.
        request = self.request_file.filled([Pair(TEXT, CONTEXT)]) if self.request_file else {}
        messages = request.get("messages", [])
        if not any(field in json.dumps(messages) for field in (PROMPT, TEXT)):
            messages = [*messages, {"role": "user", "content": PROMPT}]
        return dict(filled(request | {"messages": messages}))

    def _answers_in(self, target: str) -> list[str]:
        """Return the answers whose shares a target adds up: itself, or its parts between + signs."""
        return [target] if target in self.answers else target.split(_PLUS)


def _read_request(path: str, options: Options) -> RequestTemplate:
    """Read a guard's request file, and raise a `UsageError` unless it has the shape of a chat request."""
    example = '{"messages": [{"role": "system", "content": "Be strict."}], "top_logprobs": 5}'
    request_file = RequestTemplate(path, options)
    request = request_file.content
    messages = request.get("messages", []) if isinstance(request, dict) else None
    if not (
        isinstance(messages, list)
        and all(isinstance(message, dict) for message in messages)
        and isinstance(request.get("chat_template_kwargs") or {}, dict)
    ):
        raise UsageError(f"`request` {path} must hold the fields of a chat request, as in {example}.")
    return request_file
