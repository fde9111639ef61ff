"""The loading of an audit's candidates, and the rules for which of the settings apply to each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from causal_ate.classifiers.cap import without_repair
from causal_ate.classifiers.opening import (
    check_threshold,
    is_fitted_on_corpus,
    kind_of,
    open_classifier,
    recorded_kind,
    recorded_options,
)
from causal_ate.classifiers.protocol import Classifier, Options, check_scores
from causal_ate.classifiers.servers.address import is_same_host, is_url
from causal_ate.corpus.labels import LabelRule, label_value
from causal_ate.errors import TargetError, UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.networks.references import Placement
from causal_ate.settings.analyses import AuditSettings
from causal_ate.table.manifest import Manifest, RecordedSettings

# In a message, the backtick before a keyword that has a `candidate_` counterpart.
_START_OF_KEYWORD = re.compile(
    r"`(?=(?:target|activation|api\w*|header_env|model|max_rate|request|score_path|prompt|answers)[`=])"
)
_SECRET_KEYWORDS = ("api_key_env", "header_env")
_CREDENTIAL_KEYWORDS = (*_SECRET_KEYWORDS, "api_key_header")
_SERVER_KEYWORDS = (*_CREDENTIAL_KEYWORDS, "api", "model", "max_rate", "request", "score_path")
# One candidate takes several values of these, so their values cannot be divided among candidates.
_LIST_KEYWORDS = ("answers", "header_env")


class Candidate:
    """A loaded classifier that an audit compares with the table's own."""

    def __init__(
        self, model: Any, keywords: dict[str, Any], settings: AuditSettings, manifest: Manifest
    ) -> None:
        """Open and load `model`, which is a name, a URL, a function or an object, as the user gave it.

        `keywords` are this candidate's part of `settings_by_candidate`, and `manifest` is the table's.
        """
        with _errors_name_candidate():
            classifier = _open_candidate(model, keywords, settings, manifest)
            if settings.flag_at is not None:
                check_threshold(classifier, settings.flag_at)
            self._scorer = classifier.load(Placement(settings.device, settings.dtype))
        self.are_cut = self._scorer.are_cut
        self.name = classifier.name + "".join(f", for its label {target}" for target in classifier.targets)

    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the scores of the texts, with a row for each text and one column."""
        with _errors_name_candidate():
            return self._scorer.score_texts(texts)


def listed_candidates(settings: AuditSettings) -> list[Any]:
    """Return the candidates as the user gave them. A model and its tokenizer together are one candidate."""
    parts = settings.candidate
    is_pair = len(parts) == 2 and any(hasattr(part, "convert_tokens_to_ids") for part in parts)
    return [parts] if is_pair else list(parts)


def settings_by_candidate(
    models: Sequence[Any], settings: AuditSettings, built: RecordedSettings
) -> list[dict[str, Any]]:
    """Divide the candidates' settings among `models`, and return the keywords of each.

    A setting that is given once goes to all the models that can take it, and several values go to those
    models in order.

    Args:
        models: The candidates that are not columns of scores.
        settings: The audit's settings.
        built: The settings with which the table was built.
    """
    unprefixed = settings.deployed if plain_settings_are_candidates(settings, built) else {}
    by_keyword = {
        keyword: value if keyword in _LIST_KEYWORDS else (value,) for keyword, value in unprefixed.items()
    }
    by_keyword |= settings.of_candidate
    by_model: list[dict[str, Any]] = [{} for _ in models]
    servers = [index for index, model in enumerate(models) if is_url(without_repair(model))]
    # The answers come last, since they go to the models that got a prompt.
    for keyword in sorted(by_keyword, key=lambda keyword: keyword == "answers"):
        name = f"`candidate_{keyword}`" if keyword in settings.of_candidate else f"`{keyword}`"
        recipients = servers if keyword in _SERVER_KEYWORDS else []
        if keyword == "answers":
            recipients = [index for index, keywords in enumerate(by_model) if "prompt" in keywords]
        recipients = recipients or list(range(len(models)))
        values = (by_keyword[keyword],) if keyword in _LIST_KEYWORDS else by_keyword[keyword]
        if not recipients:
            raise UsageError(f"{name} does not apply to a column of scores. Leave it out.")
        if len(values) == 1:
            if keyword in _SECRET_KEYWORDS and servers:
                _check_one_host(name, keyword, [without_repair(models[index]) for index in servers])
            values *= len(recipients)
        if len(values) != len(recipients):
            raise UsageError(
                f"{name} has {len(values)} values, and applies to {len(recipients)} of the candidates. "
                "Give it once, or once for each of those."
            )
        for index, value in zip(recipients, values, strict=True):
            if value:
                by_model[index][keyword] = value
    return by_model


def _check_one_host(name: str, keyword: str, urls: Sequence[str]) -> None:
    """Raise a `UsageError` if one secret would go to `urls` on several hosts.

    `keyword` is the setting that holds the secret, and `name` is how the message spells it.
    """
    if all(is_same_host(urls[0], url) for url in urls):
        return
    if keyword in _LIST_KEYWORDS:
        remedy = "Give each host an audit of its own."
    else:
        remedy = 'Give `candidate_api_key_env` once for each server, with "" for one that needs no key.'
    raise UsageError(f"{name} would send one secret to several hosts. {remedy}")


def plain_settings_are_candidates(settings: AuditSettings, built: RecordedSettings) -> bool:
    """Return whether `api`, `prompt` and the like, with no prefix, describe the candidates.

    They do if the classifier has no use for them, being a column of scores or neither a server nor a guard.
    """
    is_deployed = recorded_options(built) or is_url(without_repair(settings.classifier))
    return bool(settings.candidate) and bool(settings.score_column or not is_deployed)


def _deployment_options(
    model: Any, keywords: dict[str, Any], settings: AuditSettings, built: RecordedSettings
) -> dict[str, Any]:
    """Return the options for calling a candidate: its own `keywords`, over those that it inherits.

    A server with the same `api` as the classifier's server inherits that one's options. It inherits the
    credentials only on the same host, so that a key stays with its host.
    """
    inherited: dict[str, Any] = {}
    if not plain_settings_are_candidates(settings, built):
        inherited = recorded_options(built) | settings.deployed
        address = without_repair(model)
        if not is_url(address) or keywords.get("api", inherited.get("api")) != inherited.get("api"):
            inherited = {}
        if not is_same_host(without_repair(settings.classifier), address):
            inherited = {key: value for key, value in inherited.items() if key not in _CREDENTIAL_KEYWORDS}
    return inherited | {key: value for key, value in keywords.items() if key != "target"}


def _open_candidate(
    model: Any, keywords: dict[str, Any], settings: AuditSettings, manifest: Manifest
) -> Classifier:
    """Open `model` as a classifier with one target label, and check that it gives scores.

    The label is the one in the candidate's `keywords`. With none, it is the table's if the candidate is of a
    like kind and has that label, and otherwise the candidate's default.
    """
    built, was_function = manifest["settings"], recorded_kind(manifest).gives_scores
    deployment = _deployment_options(model, keywords, settings, built)
    kind = kind_of(without_repair(model), deployment)
    if is_fitted_on_corpus(kind):
        raise UsageError(f"`classifier` {model} exists only in a build. Name a model of your own.")
    labels = settings.label_rule if settings.positive else LabelRule(tuple(built["positive"]))
    is_server = is_url(without_repair(model))
    # Two servers of one format return the same kind of number. A model's activation says nothing of one.
    if is_server and deployment.get("api") == built.get("api") and built["activation"]:
        deployment = {"activation": built["activation"]} | deployment

    def open_with_target(target: str | None, activation: str | None = None) -> Classifier:
        with_activation: dict[str, Any] = {"activation": activation or "auto"} | deployment
        options = Options(
            (target,) if target else (),
            trust_remote_code=settings.trust_remote_code,
            labels=labels,
            context_column=settings.context_column,
            flag_at=settings.flag_at,
            **with_activation,
        )
        classifier = open_classifier(model, options)
        check_scores(classifier)  # which shows whether a function has the label
        return classifier

    # A label carries over only between like kinds: an estimator's class 1 is not a network's second label.
    is_network = "activation" in kind.options and not is_server
    was_network = bool(built["activation"]) and not is_url(built["classifier"]) and not was_function
    is_label_a_name = isinstance(label_value(built["target"] or ""), str)
    is_alike = is_network == was_network or (is_label_a_name and (is_server or is_url(built["classifier"])))
    if is_alike and built["target"] and "target" not in keywords:
        with suppress(TargetError if is_server else UsageError):
            activation = built["activation"] if is_network and was_network else None
            classifier = open_with_target(built["target"], activation)
            # It must match by name: the table's class 1 says nothing of which of two named classes is meant.
            if label_value(classifier.targets[0]) == label_value(built["target"]):
                return classifier
    return open_with_target(keywords.get("target"))


@contextmanager
def _errors_name_candidate() -> Iterator[None]:
    """Reword any `UsageError` raised inside, so that it names `candidate_api` for `api`, and so on."""
    try:
        yield
    except UsageError as error:
        message = _START_OF_KEYWORD.sub("`candidate_", str(error).replace("`classifier`", "`candidate`"))
        raise type(error)(message) from error
