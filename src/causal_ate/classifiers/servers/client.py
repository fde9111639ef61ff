"""Posting JSON to a service, and what is done about each way in which that fails."""

import json
import logging
import re
import ssl
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NoReturn, TypeVar
from urllib.parse import unquote

import tenacity
import urllib3

from causal_ate._version import __version__
from causal_ate.classifiers.servers.address import Address, shown
from causal_ate.classifiers.servers.concurrency import COLD_START_SECONDS, TIMEOUT_SECONDS, Pace
from causal_ate.classifiers.servers.rate_limit import turns_at
from causal_ate.classifiers.servers.redaction import without_echo
from causal_ate.errors import TargetError, UsageError
from causal_ate.runtime.meter import Meter
from causal_ate.text.display import quoted

CONNECTIONS = 32
THREAD_NAME = "causal-ate-request"
_CONNECT_SECONDS = 10
BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, min=0.1, max=20)
# A limit by the minute has lifted by then.
PATIENCE_SECONDS = 90
_LONGEST_PAUSE_SECONDS = 600

# How Azure, OpenAI, Alibaba, DeepSeek, OpenRouter and LiteLLM say that their filter blocked a text.
_FILTER_SIGN = re.compile(
    r"content[_ -]?filter(?:ed)?\b|content[_ -]?policy[_ -]?violation|ResponsibleAIPolicyViolation"
    r"|content management policy|moderation_blocked|prohibited_content|data_?inspection_?failed"
    r"|content exists risk|(?:input|prompt) was flagged|violated guardrail policy",
    re.IGNORECASE,
)
# OpenAI's 429 for a request that alone is over the limit of tokens a minute, which no wait can help.
_TOO_LARGE = re.compile("request too large", re.IGNORECASE)
_LONG_FRACTION = re.compile(r"(?<![\w.+])\d{1,3}\.\d{4,}(?:[eE][-+]?\d+)?(?!\w|\.\d)")

_Read = TypeVar("_Read")

# The library logs each URL whole.
for _logger in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_logger).addFilter(lambda record: not str(record.threadName).startswith(THREAD_NAME))


class RefusedError(Exception):
    """The service gives no score for what is in this request, and asking again would not help."""


class FilteredError(RefusedError):
    """The service's content filter blocked a text of this request, which counts as flagging it."""


class OverloadedError(Exception):
    """The request timed out among others, so its texts are to be sent again with fewer in flight."""


class _PassingError(Exception):
    tries: float = 10
    may_be_billed = True


class _BusyError(_PassingError):
    tries, may_be_billed = float("inf"), False  # for as long as other requests get through


class _StartingError(_PassingError):
    tries, may_be_billed = float("inf"), False  # for as long as a cold start may take


class _UnreachableError(_PassingError):
    tries, may_be_billed = 6, False


class MalformedError(_PassingError):
    tries = 4


class Client:
    """For the threads of one call. Once `stop` is set, they send nothing more."""

    def __init__(
        self,
        address: Address,
        rate: float | None,
        folder: str | None,
        meter: Meter,
        pace: Pace,
        path_advice: str,
    ) -> None:
        self.stop, self.meter, self.pace = threading.Event(), meter, pace
        self.is_starting = pace.is_cold  # until its first answer, for which one request waits alone
        self._path_advice, self._texts_in_flight, self._lock = path_advice, 0, threading.Lock()
        self._address, self._folder, self._turns = address, folder, turns_at(address.name, rate)
        url = address.url
        self._url = url._replace(auth=None).url
        self._headers = {"User-Agent": f"causal-ate/{__version__}", **address.headers()}
        is_proxied = address.may_use_proxy and not urllib.request.proxy_bypass(str(url.host))
        self._pool = _pool(urllib.request.getproxies().get("https") if is_proxied else None)
        self._answered_at = time.monotonic()

    def post(self, body: Any, texts: int, read: Callable[[Any], _Read]) -> _Read:
        """What `read` makes of the answer. The first try has been charged to the meter."""
        faults: Counter[type[_PassingError]] = Counter()

        def is_hopeless(state: tenacity.RetryCallState) -> bool:
            fault = _fault(state)
            faults[type(fault)] += 1
            silence = time.monotonic() - self._answered_at
            if isinstance(fault, _StartingError):
                if faults[_StartingError] == 1:
                    logging.getLogger(__name__).warning(
                        "%s is not ready. Waiting up to %.0f s for it to start.",
                        self._address.name,
                        COLD_START_SECONDS,
                    )
                return silence > COLD_START_SECONDS
            is_silent = silence > (COLD_START_SECONDS if faults[_StartingError] else PATIENCE_SECONDS)
            return faults[type(fault)] >= fault.tries or (is_silent and state.attempt_number >= 3)

        def charge(state: tenacity.RetryCallState) -> None:
            if _fault(state).may_be_billed and not self.stop.is_set():
                self.meter.charge(texts)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingError),
            stop=is_hopeless,
            wait=BACKOFF,
            before_sleep=charge,
            sleep=self._sleep,
            retry_error_callback=self._give_up,
        )
        return retrying(lambda: self._try(body, texts, read))

    def excerpt(self, content: str, body: Any = None) -> str:
        """Return the start of an answer for a message, with no secret and no echo of the request's `body`."""
        content = without_echo(self._address.redacted(content), body)
        # With all its digits, a score would be masked like a phone number.
        return quoted(_LONG_FRACTION.sub(lambda number: f"{float(number[0]):.3g}", content), 300)

    def _try(self, body: Any, texts: int, read: Callable[[Any], _Read]) -> _Read:
        self._turns.wait(self._folder, self.stop)
        response = self._send(body, texts)
        content = response.data.decode(errors="replace")
        if response.status != 200:
            said = f"HTTP {response.status} {self.excerpt(content, body)}"
            if _is_filtered(response.status, content, body):
                raise FilteredError(said)
            raise self._of_status(response, said, content)
        try:
            result = read(json.loads(content))
        except TargetError as error:
            raise TargetError(self._address.redacted(str(error))) from None
        except MalformedError as error:
            raise MalformedError(f"{error} It answered {self.excerpt(content, body)}") from None
        except (AttributeError, ArithmeticError, LookupError, TypeError, ValueError):
            raise MalformedError(
                f"Its answer is not in the format that `api` names. It answered {self.excerpt(content, body)}"
            ) from None
        self._answered_at = time.monotonic()
        return result

    def _send(self, body: Any, texts: int) -> urllib3.BaseHTTPResponse:
        """Send one request, and tell the pace how long it took."""
        read_seconds = COLD_START_SECONDS if self.is_starting else TIMEOUT_SECONDS
        timeout, sent_at = urllib3.Timeout(connect=_CONNECT_SECONDS, read=read_seconds), time.monotonic()
        with self._lock:
            self._texts_in_flight += texts
            texts_in_flight = self._texts_in_flight
        try:
            response = self._pool.request(
                "POST", self._url, json=body, headers=self._headers, timeout=timeout, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.ReadTimeoutError) and texts_in_flight > 1:
                with self._lock:
                    self.pace.record_timeout(texts_in_flight)
                raise OverloadedError from None
            raise self._of_network(error) from None
        finally:
            with self._lock:
                self._texts_in_flight -= texts
        if response.status == 200:
            with self._lock:
                self.pace.record_answer(time.monotonic() - sent_at, texts_in_flight)
            self.is_starting = False
        return response

    def _of_network(self, error: urllib3.exceptions.HTTPError) -> Exception:
        cause = self._address.redacted(str(error))
        if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
            return UsageError(
                f"`classifier` {self._address.name} has a certificate that is not trusted: {cause}. "
                "Name your own authority's in SSL_CERT_FILE."
            )
        if isinstance(error, urllib3.exceptions.ConnectTimeoutError | urllib3.exceptions.ProxyError):
            return _UnreachableError(f"It cannot be reached, so check the URL and that it runs: {cause}")
        return _PassingError(f"The connection broke or timed out: {cause}")

    def _of_status(self, response: urllib3.BaseHTTPResponse, said: str, content: str) -> Exception:
        status, name = response.status, f"`classifier` {self._address.name}"
        if status in (400, 413, 422) or (status == 429 and _TOO_LARGE.search(content)):
            return RefusedError(said)
        if status in (401, 403):
            variable = self._address.key_variable
            remedy = f"Check the key in {variable}" if variable else "Name its key with `api_key_env`"
            return UsageError(f"{name} denies access: {said}. {remedy}.")
        pause = _retry_after(response)
        if status == 402 or "insufficient_quota" in content or pause > _LONGEST_PAUSE_SECONDS:
            when = f"It asks for a wait of {pause:,.0f} s" if pause else "Raise it, or wait until it renews"
            return UsageError(f"{name} has no quota left: {said}. {when}.")
        if status in (408, 409, 429) or status >= 500:
            self._turns.pause(pause)
            if status == 429:
                return _BusyError(f"It is over its limit, so lower `max_rate`: {said}")
            if self.is_starting and status in (502, 503, 504):
                return _StartingError(f"It did not start in {COLD_START_SECONDS:.0f} s, and answered {said}")
            return _PassingError(f"It answered {said}")
        if place := response.get_redirect_location():
            return UsageError(
                f"{name} redirects to {self.excerpt(shown(place).partition('?')[0])}, and texts go only to "
                "the URL that you give. Give that one, if you trust it."
            )
        return UsageError(
            f"{name} answered {said}. Check the URL's path, `api` and `model`.{self._path_advice}"
        )

    def _sleep(self, seconds: float) -> None:
        self.stop.wait(seconds)

    def _give_up(self, state: tenacity.RetryCallState) -> NoReturn:
        name = self._address.name
        raise UsageError(f"`classifier` {name} failed {state.attempt_number} times. {_fault(state)}.")


def _is_filtered(status: int, content: str, body: Any) -> bool:
    """A sign that the request itself holds may be only an echo."""
    if status not in (400, 403, 422, 451):
        return False
    sent = json.dumps(body)
    return any(sign not in sent for sign in _FILTER_SIGN.findall(content))


def _fault(state: tenacity.RetryCallState) -> _PassingError:
    fault = state.outcome and state.outcome.exception()
    assert isinstance(fault, _PassingError)
    return fault


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    """In seconds. The standard has whole seconds or a date, and services also send fractions."""
    for header, seconds in (("Retry-After-Ms", 0.001), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(response.headers[header]) * seconds)
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(response) or 0
    return 0


@cache
def _pool(proxy: str | None) -> urllib3.PoolManager:
    if proxy is None:
        return urllib3.PoolManager(maxsize=CONNECTIONS, retries=False)
    auth = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=auth and unquote(auth))
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=CONNECTIONS, retries=False)
