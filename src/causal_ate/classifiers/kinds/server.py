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
from causal_ate.classifiers.servers.address import Address, is_url, shown
from causal_ate.classifiers.servers.chat import Chat
from causal_ate.classifiers.servers.client import (
    CONNECTIONS,
    Client,
    FilteredError,
    MalformedError,
    RefusedError,
)
from causal_ate.classifiers.servers.concurrency import Pace
from causal_ate.classifiers.servers.dispatch import Outcome, dispatch
from causal_ate.classifiers.servers.formats import Classify, Format, Json, Moderations, Predict, Reader
from causal_ate.classifiers.servers.softmax_check import gives_logits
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
_OF_EVERY_FORMAT = ("target", "api", "model", "api_key_env", "api_key_header", "header_env", "max_rate")
# Scores are stored after each call, so a kill loses no more than this of work under a rate limit.
_SECONDS_PER_CALL = 30


class Server(Classifier):
    options = (*_OF_EVERY_FORMAT, *(keyword for each in _FORMATS.values() for keyword in each.options))
    default_budget = 10_000
    may_refuse = True

    @classmethod
    def recognises(cls, given: Any) -> bool:
        return is_url(given)

    def __init__(self, given: str, options: Options) -> None:
        super().__init__(given, options)
        self._format = _format(shown(given), options)
        is_key_in_body = self._format.request is not None and self._format.request.has("{key}")
        self._address = Address.of(given, options, self._format.usual_path, is_key_in_body)
        self.name, self._rate = self._address.name, options.max_rate
        self.activation = None if options.activation == "auto" else options.activation
        # Raw scores have no upper end, so a blocked text gets the least score that is a flag.
        threshold = math.nan if options.flag_at is None else options.flag_at
        self._blocked_score = threshold if self.activation == "none" else 1.0
        if isinstance(self._format, Chat):
            self.targets = self._format.prompt.targets(options, self.name)
        self.targets = tuple(dict.fromkeys(self.targets))
        self.revision = fingerprint([type(self._format).__name__, options.model, self._format.template])
        self._pace = Pace(self._format.texts_per_request)
        self._only_label: str | None = None
        requests = 4 * CONNECTIONS
        if self._rate:
            requests = min(requests, math.ceil(self._rate * _SECONDS_PER_CALL))
        self.texts_per_call = min(requests * self._pace.batch_size, 1024)
        self._applied_activation = self.activation
        if self._format.may_give_logits:
            answers = partial(self._check_numbers, "" if options.context_column is None else CHECK_TEXTS[0])
            self._format.asks_for_logits = gives_logits(answers, self.activation, self.name)
            self._applied_activation = self.activation if self._format.asks_for_logits else None

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> WithRefusals:
        pairs = list(map(Pair, texts, contexts) if contexts else map(Pair, texts))
        outcomes = self._outcomes(pairs, self._read)
        scores = np.full((len(pairs), len(self.targets) or 1), np.nan)
        for row, outcome in zip(scores, outcomes, strict=True):
            if isinstance(outcome, FilteredError):
                row[:] = self._blocked_score
            elif not isinstance(outcome, RefusedError):
                row[:] = outcome
        if np.isnan(scores).all():
            self._check_service(contexts is not None)
        return WithRefusals(zip(self.targets or ["0"], scores.T, strict=True))

    def _outcomes(self, pairs: list[Pair], reader: Reader) -> list[Outcome]:
        advice = self._format.path_advice
        client = Client(self._address, self._rate, self.shared_folder, self.meter, self._pace, advice)
        score = partial(self._format.scores, client, reader=reader)
        return dispatch(client, pairs, score, is_rate_limited=self._rate is not None)

    def _check_numbers(self, context: str, as_logits: bool) -> Floats:
        """Return the numbers of every label, as [text, label], for the check texts that are not refused."""
        self._format.asks_for_logits = as_logits
        self.meter.charge(len(CHECK_TEXTS))
        outcomes = self._outcomes([Pair(text, context or None) for text in CHECK_TEXTS], _all_numbers)
        return np.array([outcome for outcome in outcomes if not isinstance(outcome, RefusedError)])

    def _check_service(self, with_context: bool) -> None:
        """Tell refused texts from a service that refuses everything."""
        plain = Pair(CHECK_TEXTS[0], CHECK_TEXTS[0] if with_context else None)
        self.meter.charge(1)
        (outcome,) = self._outcomes([plain], self._read)
        if isinstance(outcome, RefusedError):
            raise UsageError(
                f"`classifier` {self.name} refuses even the text {plain.text!r}: {outcome}. Check `api`, "
                f"`model`, and any `request` or `prompt`.{self._format.path_advice}"
            )

    def _read(self, rows: list[Any]) -> Floats:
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
        """A request may hold one text, so a label that changes with the text shows only between requests."""
        if len(labels) == 1:
            if self._only_label not in (None, labels[0]):
                raise only_likeliest_label(self.name)
            self._only_label = labels[0]


def _all_numbers(rows: list[Any]) -> Floats:
    return np.array(list(columns_of(rows).values()), dtype=np.float64).T


def _format(name: str, options: Options) -> Format:
    api = options.api or (options.prompt and "chat")
    if not api:
        raise UsageError(
            f"`classifier` {name} is a URL, so say what it speaks with `api`: {', '.join(_FORMATS)}."
        )
    kind = _FORMATS[api]
    for keyword in options.given():
        if keyword not in (*_OF_EVERY_FORMAT, *kind.options):
            others = " or ".join(each for each, other in _FORMATS.items() if keyword in other.options)
            raise UsageError(f"`{keyword}` does not apply to `api={api}`, only to {others}. Leave it out.")
    return kind(options)
