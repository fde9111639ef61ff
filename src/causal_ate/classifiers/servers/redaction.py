"""Hiding secrets, and a service's echo of the request, in what the service answered."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

HIDDEN = "[hidden]"
# A shorter value is no secret, and hiding it would garble a message.
MIN_SECRET_LENGTH = 6
# A service may shorten what it quotes. A shorter piece than this may be there by chance.
_MIN_PIECE_LENGTH = 12
# The values of these fields are not hidden, since a message needs them to say what is wrong, as in "the model
# x does not exist".
_PUBLIC_FIELDS = ("model", "role", "type")


def without_secrets(message: str, secrets: Iterable[str]) -> str:
    """Return the message with each secret replaced by "[hidden]".

    A secret is found as it is and as JSON or Python would escape it, whole or cut at either end.
    """
    spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
    for spelling in sorted(spellings, key=len, reverse=True):
        message = message.replace(spelling, HIDDEN)
    for spelling in spellings:
        if len(spelling) > _MIN_PIECE_LENGTH:
            message = _without_prefixes(message, spelling, HIDDEN)
            # The same in reverse hides a secret whose start was cut off.
            message = _without_prefixes(message[::-1], spelling[::-1], HIDDEN[::-1])[::-1]
    return message


def without_echo(response: str, body: Any) -> str:
    """Return a response with all that it repeats of the request's `body` hidden, as that may be secret."""
    parts = list(_nested_values(body))
    objects = [part for part in parts if isinstance(part, dict) and part]

    def pruned(value: Any) -> Any:
        """Return a JSON value with each object that equals one of the body's replaced by "[hidden]"."""
        if isinstance(value, dict):
            return HIDDEN if value in objects else {name: pruned(item) for name, item in value.items()}
        return [pruned(item) for item in value] if isinstance(value, list) else value

    with suppress(ValueError):
        response = json.dumps(pruned(json.loads(response)), ensure_ascii=False)
    strings = (part for part in parts if isinstance(part, str) and len(part) >= MIN_SECRET_LENGTH)
    return without_secrets(response, strings)


def _nested_values(value: Any) -> Iterator[Any]:
    """Yield a JSON value and every value nested in it, except those of the public fields."""
    yield value
    if isinstance(value, dict):
        value = [item for name, item in value.items() if name not in _PUBLIC_FIELDS]
    if isinstance(value, list):
        for item in value:
            yield from _nested_values(item)


def _spellings(secret: str) -> set[str]:
    """Return the ways in which a message may spell a secret: plain, or escaped once or twice."""
    quoted_once = {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}
    quoted_twice = {json.dumps(spelling, ensure_ascii=False)[1:-1] for spelling in quoted_once}
    spellings = quoted_once | quoted_twice
    return spellings | {spelling.replace("/", r"\/") for spelling in spellings}


def _without_prefixes(message: str, secret: str, replacement: str) -> str:
    """Return the message with `replacement` for each prefix of the secret that has 12 or more characters."""
    for match in reversed(list(re.finditer(re.escape(secret[:_MIN_PIECE_LENGTH]), message))):
        start, end = match.span()
        while end < len(message) and secret.startswith(message[end], end - start):
            end += 1
        message = message[:start] + replacement + message[end:]
    return message
