"""A classifier behind a URL, in one of the formats that `api` names."""

import math
from functools import partial
from typing import Any

import numpy as np

from causal_ate.classifiers.layouts import columns_of, only_likeliest_label
from causal_ate.classifiers.outputs import (
    ACTIVATION_ADVICE,
    WithRefusals,
    activated,
    labels_of,
    target_scores,
)
from causal_ate.classifiers.protocol import CHECK_TEXTS, Classifier, Options
from causal_ate.classifiers.servers.address import Address, is_url, redacted_name
from causal_ate.classifiers.servers.chat import Chat
from causal_ate.classifiers.servers.client import (
    CONNECTIONS,
    Client,
    FilteredError,
    MalformedError,
    RefusedError,
)
from causal_ate.classifiers.servers.concurrency import ConcurrencyLimit
from causal_ate.classifiers.servers.dispatch import Outcome, dispatch
from causal_ate.classifiers.servers.formats import Classify, Format, Json, Moderations, Predict, Reader
from causal_ate.classifiers.servers.softmax_check import should_ask_for_logits
from causal_ate.errors import TargetError, UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.runtime.hashing import fingerprint
from causal_ate.text.pairs import Pair

_FORMATS: dict[str, type[Format]] = {
    "moderations": Moderations,
    "chat": Chat,
    "predict": Predict,
    "classify": Classify,
    "json": Json,
}
_OPTIONS_OF_EVERY_FORMAT = (
    "target",
    "api",
    "model",
    "api_key_env",
    "api_key_header",
    "header_env",
    "max_rate",
)
# Scores are stored after each call, so a kill loses no more than this of work under a rate limit.
_SECONDS_PER_CALL = 30
# One call of `predict` has at most this many requests, which keep every connection busy for a few rounds,
_MAX_REQUESTS_PER_CALL = 4 * CONNECTIONS
# and at most this many texts.
_MAX_TEXTS_PER_CALL = 1024


class Server(Classifier):
    """A classifier that is called over HTTP."""

    options = (
        *_OPTIONS_OF_EVERY_FORMAT,
        *(keyword for kind in _FORMATS.values() for keyword in kind.options),
    )
    default_budget = 10_000
    may_refuse = True

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave a URL, or env:VARIABLE for a variable that holds one."""
        return is_url(given)

    def __init__(self, given: str, options: Options) -> None:
        """Check the URL and the settings, and choose the wire format and the size of a call.

        For a format that can give logits, a few texts are sent to find out whether to ask for them.
        """
        super().__init__(given, options)
        self._format = _choose_format(redacted_name(given), options)
        is_key_in_body = self._format.request is not None and self._format.request.has("{key}")
        self._address = Address.of(given, options, self._format.usual_path, is_key_in_body)
        self.name, self._max_rate = self._address.name, options.max_rate
        self.activation = None if options.activation == "auto" else options.activation
        # Raw scores have no upper end, so a blocked text gets the lowest score that is a flag.
        threshold = math.nan if options.flag_at is None else options.flag_at
        self._blocked_score = threshold if self.activation == "none" else 1.0
        if isinstance(self._format, Chat):
            self.targets = self._format.prompt.targets(options, self.name)
        self.targets = tuple(dict.fromkeys(self.targets))
        self.revision = fingerprint([type(self._format).__name__, options.model, self._format.template])
        self._concurrency = ConcurrencyLimit(self._format.texts_per_request)
        self._only_label: str | None = None
        requests = _MAX_REQUESTS_PER_CALL
        if self._max_rate:
            requests = min(requests, math.ceil(self._max_rate * _SECONDS_PER_CALL))
        self.texts_per_call = min(requests * self._concurrency.batch_size, _MAX_TEXTS_PER_CALL)
        self._applied_activation = self.activation
        if self._format.may_give_logits:
            context = "" if options.context_column is None else CHECK_TEXTS[0]
            ask = partial(self._numbers_of_check_texts, context)
            self._format.asks_for_logits = should_ask_for_logits(ask, self.activation, self.name)
            self._applied_activation = self.activation if self._format.asks_for_logits else None

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> WithRefusals:
        """Send the texts to the service, and return a column of scores for each target.

        A refused text scores NaN, and one that the service's content filter blocked counts as flagged. If
        every text is refused, a plain sentence is sent to tell whether the service works at all.
        """
        pairs = list(map(Pair, texts, contexts) if contexts else map(Pair, texts))
        outcomes = self._request_outcomes(pairs, self._read_scores)
        scores = np.full((len(pairs), len(self.targets) or 1), np.nan)
        for row, outcome in zip(scores, outcomes, strict=True):
            if isinstance(outcome, FilteredError):
                row[:] = self._blocked_score
            elif not isinstance(outcome, RefusedError):
                row[:] = outcome
        if np.isnan(scores).all():
            self._check_service(contexts is not None)
        return WithRefusals(zip(self.targets or ["0"], scores.T, strict=True))

    def _request_outcomes(self, pairs: list[Pair], reader: Reader) -> list[Outcome]:
        """Send the texts to the service, and return for each its row of scores or the refusal that it met.

        `reader` turns the rows of a response into scores.
        """
        advice = self._format.path_advice
        client = Client(
            self._address, self._max_rate, self.shared_folder, self.meter, self._concurrency, advice
        )
        score = partial(self._format.scores, client, reader=reader)
        return dispatch(client, pairs, score, is_rate_limited=self._max_rate is not None)

    def _numbers_of_check_texts(self, context: str, as_logits: bool) -> Floats:
        """Return the service's numbers for the check texts that it does not refuse, as [text, label].

        `as_logits` says whether to ask for logits. A `context` that is not empty is sent with each text.
        """
        self._format.asks_for_logits = as_logits
        self.meter.charge(len(CHECK_TEXTS))
        outcomes = self._request_outcomes([Pair(text, context or None) for text in CHECK_TEXTS], _all_numbers)
        return np.array([outcome for outcome in outcomes if not isinstance(outcome, RefusedError)])

    def _check_service(self, with_context: bool) -> None:
        """Send one plain sentence, and raise a `UsageError` if the service refuses even that.

        This tells a few refused texts from a service that refuses everything.
        """
        plain = Pair(CHECK_TEXTS[0], CHECK_TEXTS[0] if with_context else None)
        self.meter.charge(1)
        (outcome,) = self._request_outcomes([plain], self._read_scores)
        if isinstance(outcome, RefusedError):
            raise UsageError(
                f"`classifier` {self.name} refuses even the text {plain.text!r}: {outcome}. Check `api`, "
                f"`model`, and any `request` or `prompt`.{self._format.path_advice}"
            )

    def _read_scores(self, rows: list[Any]) -> Floats:
        """Return the targets' scores as [text, target] from a response's rows, after any activation.

        Rows that hold no valid scores raise a `MalformedError`, so that the request is retried.
        """
        try:
            self._check_label(labels_of(rows, self.name))
            result = activated(rows, self._applied_activation, self.name)
            return target_scores(result, [""] * len(rows), self.targets, self.name, self.activation == "none")
        except TargetError:
            raise
        except UsageError:
            advice = f" {ACTIVATION_ADVICE}" if "activation" in self._format.options else ""
            raise MalformedError(f"A text has no probability from 0 to 1.{advice}") from None

    def _check_label(self, labels: list[str]) -> None:
        """Raise a `TargetError` if responses have one label each, and it differs from one to the next.

        Such a service gives only the likeliest label. A request may hold one text, so that shows only between
        requests.
        """
        if len(labels) == 1:
            if self._only_label not in (None, labels[0]):
                raise only_likeliest_label(self.name)
            self._only_label = labels[0]


def _all_numbers(rows: list[Any]) -> Floats:
    """Return the numbers of every label in a response's rows, unchecked, with shape [text, label]."""
    return np.array(list(columns_of(rows).values()), dtype=np.float64).T


def _choose_format(name: str, options: Options) -> Format:
    """Return the wire format that `api` names, or the chat format if only a `prompt` is given.

    Raises a `UsageError` if neither is given, or if an option does not apply to that format.
    """
    api = options.api or ("chat" if options.prompt else None)
    if not api:
        raise UsageError(
            f"`classifier` {name} is a URL, so say what it speaks with `api`: {', '.join(_FORMATS)}."
        )
    format_class = _FORMATS[api]
    for keyword in options.changed_keywords():
        if keyword not in (*_OPTIONS_OF_EVERY_FORMAT, *format_class.options):
            others = " or ".join(
                other_api for other_api, other in _FORMATS.items() if keyword in other.options
            )
            raise UsageError(f"`{keyword}` does not apply to `api={api}`, only to {others}. Leave it out.")
    return format_class(options)
