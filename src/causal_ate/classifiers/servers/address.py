"""A service's URL and key. Their secret parts reach a worker through its environment, and in no other way."""

import base64
import ipaddress
import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, unquote

from urllib3.exceptions import LocationParseError
from urllib3.util import Url, parse_url

from causal_ate.classifiers.protocol import Options
from causal_ate.classifiers.servers.redaction import MIN_SECRET_LENGTH, without_secrets
from causal_ate.errors import UsageError
from causal_ate.runtime.hashing import fingerprint

_HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]+")
_FROM_VARIABLE = re.compile(r"env:([A-Z_][A-Z0-9_]*)")
# Nothing tells a token in a path from a name, so only these words and short segments are ever shown.
_PUBLIC_SEGMENTS = frozenset(
    """analyze classify completions contentsafety deployments endpoints generate inference infinity
    invocations models moderate moderation moderations openai predict predictions projects scores
    serving-endpoints text:analyze text:shieldPrompt v1alpha1 v1beta v1beta1 versions""".split()  # noqa: SIM905
)
_HIDDEN_SEGMENT = re.compile("hidden-[0-9a-f]{4}")


def is_url(value: Any) -> bool:
    """Return whether `value` is an http or https URL, or names a variable that holds one as env:VARIABLE."""
    if not isinstance(value, str):
        return False
    return value.lower().startswith(("http://", "https://")) or bool(_FROM_VARIABLE.fullmatch(value))


def redacted_name(name: str) -> str:
    """Return a classifier's name as it may be printed and stored, with the secret parts of a URL removed.

    A URL loses its password, its query and any segment of its path that may be a token. That holds also for
    the URL in REPAIR+URL. Any other name is returned as it is.
    """
    match = re.search(r"(?is)(?:^|\+)https?://", name)
    if match is None:
        return name
    authority, *segments = re.split("[?#]", name[match.end() :])[0].split("/")
    return name[: match.end()] + "/".join([authority.rpartition("@")[2], *map(_redacted_segment, segments)])


def is_same_host(first: Any, second: Any) -> bool:
    """Return whether both values are URLs with the same scheme, host and port."""
    if not (is_url(first) and is_url(second)):
        return False
    # The first three parts are the scheme, an empty string, and the host with its port.
    first, second = (redacted_name(_resolve_variable(url)).split("/")[:3] for url in (first, second))
    return bool(first == second)


@dataclass(frozen=True)
class Address:
    """Where a service is and how to authenticate to it, without any secret value.

    Attributes:
        name: The URL as it may be stored and printed, or env:VARIABLE.
        url_variable: The environment variable that holds the whole URL, where `name` is not all of it.
        usual_path: The path of the wire format, for a URL that has none.
        key_variable: The environment variable that holds the API key.
        key_header: The header that carries the key, if it is not sent as a bearer token.
        is_key_in_body: Whether the request's body carries the key.
        header_variables: The environment variable that holds each further header's value, by the header's
            name.
    """

    name: str
    url_variable: str | None
    usual_path: str
    key_variable: str | None
    key_header: str | None
    is_key_in_body: bool
    header_variables: dict[str, str]

    @classmethod
    def of(cls, given: str, options: Options, usual_path: str, is_key_in_body: bool = False) -> "Address":
        """Check the user's URL and the settings for its secrets, and return the service's address.

        A URL that names only the server, or its /v1, gets the format's `usual_path`. A URL with secret parts
        is put into an environment variable, so that they are never pickled. Raises a `UsageError` if a secret
        would go to another machine over http.
        """
        url = _parse_url(_resolve_variable(given), usual_path)
        users_variable = _FROM_VARIABLE.fullmatch(given)
        name = given if users_variable else redacted_name(url.url)
        if any(map(_HIDDEN_SEGMENT.fullmatch, (url.path or "").split("/"))):
            raise UsageError(
                f"`classifier` {name} is a URL as it is recorded, with a part of its path hidden. Give the "
                "whole URL."
            )
        has_secret = options.api_key_env or options.header_env or url.auth
        if has_secret and url.scheme != "https" and not _is_loopback(url):
            raise UsageError(
                f"`classifier` {name} is on another machine, and http would send its key unencrypted. "
                "Use https, or a tunnel to localhost."
            )
        header = options.api_key_header
        if header is not None and not (options.api_key_env and _HEADER_NAME.fullmatch(header)):
            raise UsageError("`api_key_header` is a header's name alone, and goes with `api_key_env`.")
        variable = None
        if users_variable:
            variable = users_variable[1]
        elif url.url != name:
            variable = f"CAUSAL_ATE_URL_{fingerprint(url.url)[:8].upper()}"
            os.environ[variable] = url.url  # which the workers on this machine inherit
        return cls(
            name,
            variable,
            usual_path,
            options.api_key_env,
            header,
            is_key_in_body,
            _header_variables(options),
        )

    @property
    def url(self) -> Url:
        """The whole URL, parsed, with any secret parts read from this process's environment."""
        if self.url_variable and self.url_variable not in os.environ:
            raise UsageError(
                f"The URL of `classifier` {self.name} may hold a secret, so it is not put into a job. "
                f"Set {self.url_variable} to the whole URL in each worker's environment."
            )
        return _parse_url(os.environ[self.url_variable] if self.url_variable else self.name, self.usual_path)

    @property
    def may_use_proxy(self) -> bool:
        """Whether requests may go through a proxy, which they may only for https to another machine.

        The proxy is then a tunnel, through which it sees neither the texts nor the key.
        """
        return self.url.scheme == "https" and not _is_loopback(self.url)

    def headers(self) -> dict[str, str]:
        """Return the headers that authenticate a request, with their secrets read from the environment."""
        headers = {}
        if auth := self.url.auth:
            headers["Authorization"] = f"Basic {_basic_credentials(auth)}"
        if self.key_variable is not None:
            key = secret_in(self.key_variable, "api_key_env")
            if self.key_header:
                headers[self.key_header] = key
            elif not self.is_key_in_body:
                headers["Authorization"] = f"Bearer {key}"
        return headers | self._other_headers()

    def _other_headers(self) -> dict[str, str]:
        """Return the headers of `header_env`, with their values read from the environment."""
        return {name: secret_in(variable, "header_env") for name, variable in self.header_variables.items()}

    def redacted(self, message: str) -> str:
        """Return the message with the key, the headers' values and the URL's secret parts hidden.

        A service may quote the request that it turns down.
        """
        url = self.url
        parts = [url.query or "", *(value for _, value in parse_qsl(url.query or ""))]
        parts += re.findall("=([^&]+)", url.query or "")
        segments = (url.path or "").split("/")
        parts += [segment for segment in segments if _redacted_segment(segment) != segment]
        if url.auth:
            parts += [_basic_credentials(url.auth), *url.auth.split(":")]
        if _FROM_VARIABLE.fullmatch(self.name):
            parts.append(str(url.host))
        parts += [*map(unquote, parts), *self._other_headers().values()]
        secrets = [part for part in parts if len(part) >= MIN_SECRET_LENGTH]
        if self.key_variable:
            secrets.append(secret_in(self.key_variable, "api_key_env"))
        return without_secrets(message, secrets)


def secret_in(variable: str, keyword: str) -> str:
    """Return the value of an environment variable that holds a secret.

    Raises a `UsageError` if it is not set, or could not be sent in a header. `keyword` is the setting that
    names the variable, for that message.
    """
    secret = os.environ.get(variable, "").strip()
    if not secret:
        # What is not spelt like a variable may be the secret itself, so it is not printed.
        shown_name = f" {variable}" if re.fullmatch("[A-Z]+[0-9]?(_[A-Z0-9]+)*", variable) else ""
        raise UsageError(
            f"The variable{shown_name} that `{keyword}` names is not set. Give a variable's name, not its "
            "value, and set it here and on every worker."
        )
    if not _HEADER_VALUE.fullmatch(secret):
        raise UsageError(f"The value of {variable} has a line break or a character that is not ASCII.")
    return secret


def _header_variables(options: Options) -> dict[str, str]:
    """Parse the NAME=VARIABLE entries of `header_env`, and return each variable by its header's name."""
    variables = {}
    for entry in options.header_env:
        header, _, variable = entry.partition("=")
        if not (_HEADER_NAME.fullmatch(header) and variable):
            raise UsageError(
                "`header_env` takes a header's name and the variable that holds its value, as in "
                "OpenAI-Project=PROJECT_ID."
            )
        variables[header] = variable
    return variables


def _resolve_variable(value: str) -> str:
    """Return the URL in the variable that env:VARIABLE names, or `value` itself if it names none."""
    if not (variable := _FROM_VARIABLE.fullmatch(value)):
        return value
    url = os.environ.get(variable[1], "").strip()
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(
            f"`classifier` {value} needs a URL that starts with http:// or https:// in that variable."
        )
    return url


def _redacted_segment(segment: str) -> str:
    """Return a segment of a URL's path as it is if it is public, and otherwise "hidden-" and a short digest.

    The digest tells two models on one host apart, and is too short to give a secret away.
    """
    is_public = len(segment) < MIN_SECRET_LENGTH or segment in _PUBLIC_SEGMENTS
    if is_public or _HIDDEN_SEGMENT.fullmatch(segment):
        return segment
    return f"hidden-{fingerprint(segment)[:4]}"


def _parse_url(text: str, usual_path: str) -> Url:
    """Parse a URL, drop its fragment, and give it `usual_path` if its path is empty or only /v1.

    Raises a `UsageError` if it is malformed.
    """
    try:
        url = parse_url(text.strip())
    except LocationParseError:
        url = Url()
    if not url.host:
        raise UsageError("`classifier` is not a well-formed URL. Check its host and its port.")
    if usual_path and (base := (url.path or "").rstrip("/")) in ("", "/v1"):
        url = url._replace(path=base + usual_path.removeprefix(base))
    return url._replace(fragment=None)


def _basic_credentials(auth: str) -> str:
    """Return a URL's user:password in base64, as HTTP's Basic authentication sends it."""
    return base64.b64encode(unquote(auth if ":" in auth else f"{auth}:").encode()).decode()


def _is_loopback(url: Url) -> bool:
    """Return whether the URL's host is this machine: localhost, or a loopback address."""
    try:
        return ipaddress.ip_address(str(url.host).strip("[]")).is_loopback
    except ValueError:
        return url.host == "localhost"
