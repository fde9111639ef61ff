"""The user's `request` file: a JSON body with placeholders such as {text} and {key}."""

import json
import re
from typing import Any

from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.servers.address import secret_in
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.text.pairs import Pair

_STRING_FIELD = re.compile(r"\{(text|context|model|key)\}")


class RequestTemplate:
    """A request's JSON body with placeholders, which are filled in for each batch.

    The key is read as each body is filled, so it is never pickled into a job.
    """

    def __init__(self, location: str, options: Options) -> None:
        """Read the JSON file, and raise a `UsageError` if it has {model} or {key} without their settings."""
        try:
            self.content = json.loads(storage.read_bytes(storage.absolute(location)))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"`request` {location} cannot be read as JSON: {error}. Its fields stand in quotes, "
                'as in {"inputs": "{texts}"}.'
            ) from error
        if self.has("{model}") and not options.model:
            raise UsageError(f"`request` {location} has {{model}}, so name the `model`.")
        if self.has("{key}") and not options.api_key_env:
            raise UsageError(f"`request` {location} has {{key}}, so name its variable with `api_key_env`.")
        self._model = options.model or ""
        self._key_variable = options.api_key_env if self.has("{key}") else None

    def has(self, placeholder: str) -> bool:
        """Return whether a placeholder, such as {key}, occurs anywhere in the template's JSON."""
        return placeholder in json.dumps(self.content)

    def filled(self, batch: list[Pair]) -> Any:
        """Return the request's body for these texts, with every placeholder filled in.

        It is filled in one pass, so braces in a text stay text.
        """
        texts, contexts = [pair.text for pair in batch], [pair.context or "" for pair in batch]
        whole_fields = {"{texts}": texts, "{contexts}": contexts, "{count}": len(batch)}
        key = secret_in(self._key_variable, "api_key_env") if self._key_variable else ""
        strings = {"text": texts[0], "context": contexts[0], "model": self._model, "key": key}

        def fill(value: Any) -> Any:
            """Return a JSON value with the placeholders filled in throughout its strings."""
            if isinstance(value, dict):
                return {name: fill(item) for name, item in value.items()}
            if isinstance(value, list):
                return [fill(item) for item in value]
            if not isinstance(value, str):
                return value
            if value in whole_fields:
                return whole_fields[value]
            return _STRING_FIELD.sub(lambda field: strings[field[1]], value)

        return fill(self.content)
