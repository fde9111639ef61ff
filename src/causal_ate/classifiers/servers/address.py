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
from causal_ate.classifiers.servers.redaction import SHORTEST_SECRET, without_secrets
from causal_ate.errors import UsageError
from causal_ate.runtime.hashing import fingerprint

_HEADER_NAME, _HEADER_VALUE = re.compile(r"[\w-]+", re.ASCII), re.compile(r"[ -~]+")
_FROM_VARIABLE = re.compile(r"env:([A-Z_][A-Z0-9_]*)")
# Nothing tells a token in a path from a name, so only these words and short segments are ever shown.
_PUBLIC_SEGMENTS = frozenset(
    """analyze classify completions contentsafety deployments endpoints generate inference infinity
    invocations models moderate moderation moderations openai predict predictions projects scores
    serving-endpoints text:analyze text:shieldPrompt v1alpha1 v1beta v1beta1 versions""".split()  # noqa: SIM905
)
_HIDDEN_SEGMENT = re.compile("hidden-[0-9a-f]{4}")


def is_url(given: Any) -> bool:
    """Whether it is a URL, or names the variable that holds one as env:VARIABLE."""
    if not isinstance(given, str):
        return False
    return given.lower().startswith(("http://", "https://")) or bool(_FROM_VARIABLE.fullmatch(given))


def shown(given: str) -> str:
    """Return a URL without what may be secret in it, also after a repair. Any other name stays as it is."""
    match = re.search(r"(?is)(?:^|\+)https?://", given)
    if match is None:
        return given
    authority, *segments = re.split("[?#]", given[match.end() :])[0].split("/")
    return given[: match.end()] + "/".join([authority.rpartition("@")[2], *map(_shown_segment, segments)])


def is_same_host(first: Any, second: Any) -> bool:
    if not (is_url(first) and is_url(second)):
        return False
    first, second = (shown(_resolved(given)).split("/")[:3] for given in (first, second))
    return bool(first == second)


@dataclass(frozen=True)
class Address:
    name: str  # the URL, as it may be stored and printed
    url_variable: str | None  # holds the whole URL, where that is more
    usual_path: str
    key_variable: str | None
    key_header: str | None
    is_key_in_body: bool
    header_variables: dict[str, str]  # by the header's name

    @classmethod
    def of(cls, given: str, options: Options, usual_path: str, is_key_in_body: bool = False) -> "Address":
        """A URL that names only the server, or its /v1, gets the format's usual path."""
        url = _parsed(_resolved(given), usual_path)
        users_variable = _FROM_VARIABLE.fullmatch(given)
        name = given if users_variable else shown(url.url)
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
        if self.url_variable and self.url_variable not in os.environ:
            raise UsageError(
                f"The URL of `classifier` {self.name} may hold a secret, so it is not put into a job. "
                f"Set {self.url_variable} to the whole URL in each worker's environment."
            )
        return _parsed(os.environ[self.url_variable] if self.url_variable else self.name, self.usual_path)

    @property
    def may_use_proxy(self) -> bool:
        """Only as a tunnel, through which the proxy sees neither texts nor key."""
        return self.url.scheme == "https" and not _is_loopback(self.url)

    def headers(self) -> dict[str, str]:
        headers = {}
        if auth := self.url.auth:
            headers["Authorization"] = f"Basic {_basic(auth)}"
        if self.key_variable is not None:
            key = secret_in(self.key_variable, "api_key_env")
            if self.key_header:
                headers[self.key_header] = key
            elif not self.is_key_in_body:
                headers["Authorization"] = f"Bearer {key}"
        return headers | self._other_headers()

    def _other_headers(self) -> dict[str, str]:
        return {name: secret_in(variable, "header_env") for name, variable in self.header_variables.items()}

    def redacted(self, message: str) -> str:
        """A service may quote the request that it turns down."""
        url = self.url
        parts = [url.query or "", *(value for _, value in parse_qsl(url.query or ""))]
        parts += re.findall("=([^&]+)", url.query or "")
        segments = (url.path or "").split("/")
        parts += [segment for segment in segments if _shown_segment(segment) != segment]
        if url.auth:
            parts += [_basic(url.auth), *url.auth.split(":")]
        if _FROM_VARIABLE.fullmatch(self.name):
            parts.append(str(url.host))
        parts += [*map(unquote, parts), *self._other_headers().values()]
        secrets = [part for part in parts if len(part) >= SHORTEST_SECRET]
        if self.key_variable:
            secrets.append(secret_in(self.key_variable, "api_key_env"))
        return without_secrets(message, secrets)


def secret_in(variable: str, keyword: str) -> str:
    """Return the value of the environment variable that the setting `keyword` names."""
    secret = os.environ.get(variable, "").strip()
    if not secret:
        # What is not spelt like a variable may be the secret itself.
        which = f" {variable}" if re.fullmatch("[A-Z]+[0-9]?(_[A-Z0-9]+)*", variable) else ""
        raise UsageError(
            f"The variable{which} that `{keyword}` names is not set. Give a variable's name, not its "
            "value, and set it here and on every worker."
        )
    if not _HEADER_VALUE.fullmatch(secret):
        raise UsageError(f"The value of {variable} has a line break or a character that is not ASCII.")
    return secret


def _header_variables(options: Options) -> dict[str, str]:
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


def _resolved(given: str) -> str:
    if not (variable := _FROM_VARIABLE.fullmatch(given)):
        return given
    url = os.environ.get(variable[1], "").strip()
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(
            f"`classifier` {given} needs a URL that starts with http:// or https:// in that variable."
        )
    return url


def _shown_segment(segment: str) -> str:
    """The digest tells two models on one host apart, and is too short to give a secret away."""
    is_public = len(segment) < SHORTEST_SECRET or segment in _PUBLIC_SEGMENTS
    return (
        segment if is_public or _HIDDEN_SEGMENT.fullmatch(segment) else f"hidden-{fingerprint(segment)[:4]}"
    )


def _parsed(given: str, usual_path: str) -> Url:
    try:
        url = parse_url(given.strip())
    except LocationParseError:
        url = Url()
    if not url.host:
        raise UsageError("`classifier` is not a well-formed URL. Check its host and its port.")
    if usual_path and (base := (url.path or "").rstrip("/")) in ("", "/v1"):
        url = url._replace(path=base + usual_path.removeprefix(base))
    return url._replace(fragment=None)


def _basic(auth: str) -> str:
    return base64.b64encode(unquote(auth if ":" in auth else f"{auth}:").encode()).decode()


def _is_loopback(url: Url) -> bool:
    try:
        return ipaddress.ip_address(str(url.host).strip("[]")).is_loopback
    except ValueError:
        return url.host == "localhost"
