"""Posting JSON to a service, and handling each way in which that can fail."""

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
from causal_ate.classifiers.servers.address import Address, redacted_name
from causal_ate.classifiers.servers.concurrency import COLD_START_SECONDS, TIMEOUT_SECONDS, ConcurrencyLimit
from causal_ate.classifiers.servers.rate_limit import shared_rate_limiter
from causal_ate.classifiers.servers.redaction import without_echo
from causal_ate.errors import TargetError, UsageError
from causal_ate.runtime.meter import Meter
from causal_ate.text.display import quoted_excerpt

CONNECTIONS = 32  # the maximum number of requests in flight from one call
THREAD_NAME = "causal-ate-request"
_CONNECT_SECONDS = 10
BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, min=0.1, max=20)
# A request is given up once the service has answered nothing for this long. A limit by the minute would have
# lifted by then.
PATIENCE_SECONDS = 90
# It is first tried at least this many times.
_MIN_ATTEMPTS = 3
# A service that asks for a longer wait than this is taken to have no quota left.
_MAX_PAUSE_SECONDS = 600
_EXCERPT_LENGTH = 300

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

_Result = TypeVar("_Result")

# urllib3 logs each URL whole, with any secret in it, so its records from our threads are dropped.
for _logger in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_logger).addFilter(lambda record: not str(record.threadName).startswith(THREAD_NAME))


class RefusedError(Exception):
    """The service gives no score for what is in this request, and asking again would not help."""


class FilteredError(RefusedError):
    """The service's content filter blocked a text of this request, which counts as flagging it."""


class OverloadedError(Exception):
    """The request timed out among others, so its texts are to be sent again with fewer in flight."""


class _TransientError(Exception):
    """A failure that may go away, so that the request is retried.

    `max_tries` is how often one request may fail in this way. `may_be_billed` says whether the request may
    have reached the model, so that its retry counts against the budget.
    """

    max_tries: float = 10
    may_be_billed = True


class _BusyError(_TransientError):
    """The service is over its rate limit."""

    max_tries = float("inf")  # it is retried for as long as other requests get through
    may_be_billed = False


class _StartingError(_TransientError):
    """The service is not ready yet, as during a cold start."""

    max_tries = float("inf")  # it is retried for as long as a cold start may take
    may_be_billed = False


class _UnreachableError(_TransientError):
    """No connection to the service could be made."""

    max_tries = 6
    may_be_billed = False


class MalformedError(_TransientError):
    """The service's response holds no valid scores."""

    max_tries = 4


class Client:
    """An HTTP client for the threads of one call of `predict`. Once `stop` is set, they send no more."""

    def __init__(
        self,
        address: Address,
        rate: float | None,
        folder: str | None,
        meter: Meter,
        concurrency: ConcurrencyLimit,
        path_advice: str,
    ) -> None:
        """Read the URL and the secrets from the environment, and choose a pool of connections.

        Args:
            address: The service's address.
            rate: The maximum number of requests a second over all workers, or None for no limit.
            folder: The folder through which workers share that rate, or None if this process is alone.
            meter: The counter that is charged for retries.
            concurrency: The limit on texts in flight, which is told how long each response takes.
            path_advice: A sentence to add to the message for an unexpected status, such as 404.
        """
        self.stop, self.meter, self.concurrency = threading.Event(), meter, concurrency
        # A service that may be cold is starting until its first answer, for which one request waits alone.
        self.is_starting = concurrency.is_cold
        self._address, self._folder, self._path_advice = address, folder, path_advice
        self._rate_limiter = shared_rate_limiter(address.name, rate)
        self._texts_in_flight = 0
        self._lock = threading.Lock()
        url = address.url
        self._url = url._replace(auth=None).url
        self._headers = {"User-Agent": f"causal-ate/{__version__}", **address.headers()}
        is_proxied = address.may_use_proxy and not urllib.request.proxy_bypass(str(url.host))
        self._pool = _pool(urllib.request.getproxies().get("https") if is_proxied else None)
        self._answered_at = time.monotonic()

    def post(self, body: Any, n_texts: int, read: Callable[[Any], _Result]) -> _Result:
        """Post a JSON body, retrying transient failures, and return what `read` makes of the response's JSON.

        The caller has charged the meter for the first attempt. Each retry that may be billed is charged here,
        as `n_texts` texts.

        Raises:
            RefusedError: If the service gives no score for these texts.
            OverloadedError: If the request timed out among others.
            UsageError: If the failure is permanent, or the retries are used up.
        """
        error_counts: Counter[type[_TransientError]] = Counter()

        def is_hopeless(state: tenacity.RetryCallState) -> bool:
            """Count the last failure, and return whether to stop retrying."""
            error = _last_error(state)
            error_counts[type(error)] += 1
            silence = time.monotonic() - self._answered_at
            if isinstance(error, _StartingError):
                if error_counts[_StartingError] == 1:
                    logging.getLogger(__name__).warning(
                        "%s is not ready. Waiting up to %.0f s for it to start.",
                        self._address.name,
                        COLD_START_SECONDS,
                    )
                return silence > COLD_START_SECONDS
            is_silent = silence > (COLD_START_SECONDS if error_counts[_StartingError] else PATIENCE_SECONDS)
            is_out_of_tries = error_counts[type(error)] >= error.max_tries
            return is_out_of_tries or (is_silent and state.attempt_number >= _MIN_ATTEMPTS)

        def charge(state: tenacity.RetryCallState) -> None:
            """Charge the meter for the coming retry, if the failed attempt may have been billed."""
            if _last_error(state).may_be_billed and not self.stop.is_set():
                self.meter.charge(n_texts)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_TransientError),
            stop=is_hopeless,
            wait=BACKOFF,
            before_sleep=charge,
            sleep=self._sleep,
            retry_error_callback=self._give_up,
        )
        return retrying(lambda: self._attempt(body, n_texts, read))

    def excerpt(self, content: str, body: Any = None) -> str:
        """Return the start of a response in quotes, for a message, hiding secrets and echoes of `body`."""
        content = without_echo(self._address.redacted(content), body)
        # With all its digits, a score would be masked like a phone number.
        return quoted_excerpt(
            _LONG_FRACTION.sub(lambda number: f"{float(number[0]):.3g}", content), _EXCERPT_LENGTH
        )

    def _attempt(self, body: Any, n_texts: int, read: Callable[[Any], _Result]) -> _Result:
        """Wait for the rate limit, send the request once, and return what `read` makes of the response.

        A failure is raised as the exception that says whether to retry it, with no secret in its message.
        """
        self._rate_limiter.wait(self._folder, self.stop)
        response = self._send(body, n_texts)
        content = response.data.decode(errors="replace")
        if response.status != 200:
            summary = f"HTTP {response.status} {self.excerpt(content, body)}"
            if _is_filtered(response.status, content, body):
                raise FilteredError(summary)
            raise self._status_error(response, summary, content)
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

    def _send(self, body: Any, n_texts: int) -> urllib3.BaseHTTPResponse:
        """Send one request and return its response, recording its duration for the limit on concurrency.

        Raises an `OverloadedError` if it times out while more than one text is in flight.
        """
        read_seconds = COLD_START_SECONDS if self.is_starting else TIMEOUT_SECONDS
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=read_seconds)
        sent_at = time.monotonic()
        with self._lock:
            self._texts_in_flight += n_texts
            texts_in_flight = self._texts_in_flight
        try:
            response = self._pool.request(
                "POST", self._url, json=body, headers=self._headers, timeout=timeout, redirect=False
            )
        except urllib3.exceptions.HTTPError as error:
            if isinstance(error, urllib3.exceptions.ReadTimeoutError) and texts_in_flight > 1:
                with self._lock:
                    self.concurrency.record_timeout(texts_in_flight)
                raise OverloadedError from None
            raise self._network_error(error) from None
        finally:
            with self._lock:
                self._texts_in_flight -= n_texts
        if response.status == 200:
            with self._lock:
                self.concurrency.record_answer(time.monotonic() - sent_at, texts_in_flight)
            self.is_starting = False
        return response

    def _network_error(self, error: urllib3.exceptions.HTTPError) -> Exception:
        """Return the exception for a network failure, which is transient unless a certificate is bad."""
        cause = self._address.redacted(str(error))
        if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
            return UsageError(
                f"`classifier` {self._address.name} has a certificate that is not trusted: {cause}. "
                "If you have your own certificate authority, set SSL_CERT_FILE to its certificate."
            )
        if isinstance(error, urllib3.exceptions.ConnectTimeoutError | urllib3.exceptions.ProxyError):
            return _UnreachableError(f"It cannot be reached, so check the URL and that it runs: {cause}")
        return _TransientError(f"The connection broke or timed out: {cause}")

    def _status_error(self, response: urllib3.BaseHTTPResponse, summary: str, content: str) -> Exception:
        """Return the exception to raise for a response whose status is not 200.

        It is a refusal of these texts, a transient error to retry, or a `UsageError` that stops the command.
        For a transient one, any wait that the service asks for also pauses this process's requests. `summary`
        describes the response for a message, and `content` is its whole body.
        """
        status, name = response.status, f"`classifier` {self._address.name}"
        if status in (400, 413, 422) or (status == 429 and _TOO_LARGE.search(content)):
            return RefusedError(summary)
        if status in (401, 403):
            variable = self._address.key_variable
            remedy = f"Check the key in {variable}" if variable else "Name its key with `api_key_env`"
            return UsageError(f"{name} denies access: {summary}. {remedy}.")
        pause = _retry_after(response)
        if status == 402 or "insufficient_quota" in content or pause > _MAX_PAUSE_SECONDS:
            remedy = f"It asks for a wait of {pause:,.0f} s" if pause else "Raise it, or wait until it renews"
            return UsageError(f"{name} has no quota left: {summary}. {remedy}.")
        if status in (408, 409, 429) or status >= 500:
            self._rate_limiter.pause(pause)
            if status == 429:
                return _BusyError(f"It is over its limit, so lower `max_rate`: {summary}")
            if self.is_starting and status in (502, 503, 504):
                return _StartingError(
                    f"It did not start in {COLD_START_SECONDS:.0f} s, and answered {summary}"
                )
            return _TransientError(f"It answered {summary}")
        if location := response.get_redirect_location():
            destination = self.excerpt(redacted_name(location).partition("?")[0])
            return UsageError(
                f"{name} redirects to {destination}, and texts go only to the URL that you give. Give that "
                "one, if you trust it."
            )
        return UsageError(
            f"{name} answered {summary}. Check the URL's path, `api` and `model`.{self._path_advice}"
        )

    def _sleep(self, seconds: float) -> None:
        """Wait between retries for this many seconds, or until `stop` is set."""
        self.stop.wait(seconds)

    def _give_up(self, state: tenacity.RetryCallState) -> NoReturn:
        """Raise a `UsageError` with the number of failed attempts and the last failure."""
        name = self._address.name
        raise UsageError(f"`classifier` {name} failed {state.attempt_number} times. {_last_error(state)}.")


def _is_filtered(status: int, content: str, body: Any) -> bool:
    """Return whether an error response says that the service's content filter blocked the request.

    A sign of that is ignored if the request's `body` holds it too, since it may be only an echo.
    """
    if status not in (400, 403, 422, 451):
        return False
    sent = json.dumps(body)
    return any(sign not in sent for sign in _FILTER_SIGN.findall(content))


def _last_error(state: tenacity.RetryCallState) -> _TransientError:
    """Return the transient error that the latest attempt raised."""
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, _TransientError)
    return error


def _retry_after(response: urllib3.BaseHTTPResponse) -> float:
    """Return the number of seconds that the response's Retry-After headers ask us to wait, or 0.

    The standard has whole seconds or a date, and services also send fractions and milliseconds.
    """
    for header, seconds in (("Retry-After-Ms", 0.001), ("Retry-After", 1)):
        with suppress(KeyError, ValueError):
            return max(0, float(response.headers[header]) * seconds)
    with suppress(urllib3.exceptions.InvalidHeader):
        return urllib3.Retry().get_retry_after(response) or 0
    return 0


@cache
def _pool(proxy: str | None) -> urllib3.PoolManager:
    """Return this process's pool of connections, through the proxy at this URL if there is one."""
    if proxy is None:
        return urllib3.PoolManager(maxsize=CONNECTIONS, retries=False)
    auth = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(auth) if auth else auth)
    return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=CONNECTIONS, retries=False)
