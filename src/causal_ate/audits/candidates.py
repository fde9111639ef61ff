"""An audit's candidates, and which of the settings belong to each."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from causal_ate.classifiers.cap import uncapped
from causal_ate.classifiers.opening import (
    check_threshold,
    kind_of,
    learns,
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

_KEYWORD = re.compile(
    r"`(?=(?:target|activation|api\w*|header_env|model|max_rate|request|score_path|prompt|answers)[`=])"
)
_SECRETS = ("api_key_env", "header_env")
_OF_KEY = (*_SECRETS, "api_key_header")
_OF_SERVERS = (*_OF_KEY, "api", "model", "max_rate", "request", "score_path")
# One candidate takes several values of these, so they cannot be dealt out among candidates.
_LISTS = ("answers", "header_env")


class Candidate:
    def __init__(
        self, given: Any, keywords: dict[str, Any], settings: AuditSettings, manifest: Manifest
    ) -> None:
        """`keywords` are this candidate's part of `deal_settings`, and `manifest` is the table's."""
        with _as_candidate():
            classifier = _opened(given, keywords, settings, manifest)
            if settings.flag_at is not None:
                check_threshold(classifier, settings.flag_at)
            self._scorer = classifier.load(Placement(settings.device, settings.dtype))
        self.are_cut = self._scorer.are_cut
        self.name = classifier.name + "".join(f", for its label {target}" for target in classifier.targets)

    def score_texts(self, texts: Sequence[str]) -> Floats:
        with _as_candidate():
            return self._scorer.score_texts(texts)


def listed(settings: AuditSettings) -> list[Any]:
    """Returns the candidates as they were given. A model and its tokenizer together are one candidate."""
    parts = settings.candidate
    is_pair = len(parts) == 2 and any(hasattr(part, "convert_tokens_to_ids") for part in parts)
    return [parts] if is_pair else list(parts)


def deal_settings(
    models: Sequence[Any], settings: AuditSettings, built: RecordedSettings
) -> list[dict[str, Any]]:
    """Returns the settings of each of `models`, which are the candidates that are not columns.

    A setting that is given once goes to all that can take it. Several values go to those in order.
    """
    plain = settings.deployed if takes_deployed(settings, built) else {}
    given = {keyword: value if keyword in _LISTS else (value,) for keyword, value in plain.items()}
    given |= settings.of_candidate
    dealt: list[dict[str, Any]] = [{} for _ in models]
    servers = [index for index, model in enumerate(models) if is_url(uncapped(model))]
    # The answers come last, since they follow the prompts.
    for keyword in sorted(given, key=lambda keyword: keyword == "answers"):
        name = f"`candidate_{keyword}`" if keyword in settings.of_candidate else f"`{keyword}`"
        takers = servers if keyword in _OF_SERVERS else []
        if keyword == "answers":
            takers = [index for index, keywords in enumerate(dealt) if "prompt" in keywords]
        takers = takers or list(range(len(models)))
        values = (given[keyword],) if keyword in _LISTS else given[keyword]
        if not takers:
            raise UsageError(f"{name} does not apply to a column of scores. Leave it out.")
        if len(values) == 1:
            if keyword in _SECRETS and servers:
                _check_one_host(name, keyword, [uncapped(models[index]) for index in servers])
            values *= len(takers)
        if len(values) != len(takers):
            raise UsageError(
                f"{name} has {len(values)} values, and applies to {len(takers)} of the candidates. Give it "
                "once, or once for each of those."
            )
        for index, value in zip(takers, values, strict=True):
            if value:
                dealt[index][keyword] = value
    return dealt


def _check_one_host(name: str, keyword: str, urls: Sequence[str]) -> None:
    if all(is_same_host(urls[0], url) for url in urls):
        return
    remedy = 'Give `candidate_api_key_env` once for each server, with "" for one that needs no key.'
    if keyword in _LISTS:
        remedy = "Give each host an audit of its own."
    raise UsageError(f"{name} would send one secret to several hosts. {remedy}")


def takes_deployed(settings: AuditSettings, built: RecordedSettings) -> bool:
    """Whether `api`, `prompt` and the like describe the candidate, as the classifier has no use for them."""
    is_deployed = recorded_options(built) or is_url(uncapped(settings.classifier))
    return bool(settings.candidate) and bool(settings.score_column or not is_deployed)


def _deployed(
    given: Any, own: dict[str, Any], settings: AuditSettings, built: RecordedSettings
) -> dict[str, Any]:
    """A second server of the same format is asked as the first is. A key stays with its host."""
    shared: dict[str, Any] = {}
    if not takes_deployed(settings, built):
        shared = recorded_options(built) | settings.deployed
        candidate = uncapped(given)
        if not is_url(candidate) or own.get("api", shared.get("api")) != shared.get("api"):
            shared = {}
        if not is_same_host(uncapped(settings.classifier), candidate):
            shared = {keyword: value for keyword, value in shared.items() if keyword not in _OF_KEY}
    return shared | {keyword: value for keyword, value in own.items() if keyword != "target"}


def _opened(given: Any, own: dict[str, Any], settings: AuditSettings, manifest: Manifest) -> Classifier:
    built, was_function = manifest["settings"], recorded_kind(manifest).gives_scores
    deployed = _deployed(given, own, settings, built)
    kind = kind_of(uncapped(given), deployed)
    if learns(kind):
        raise UsageError(f"`classifier` {given} exists only in a build. Name a model of your own.")
    labels = settings.label_rule if settings.positive else LabelRule(tuple(built["positive"]))
    is_server = is_url(uncapped(given))
    # Two servers of one format return the same kind of number. A model's activation says nothing of one.
    if is_server and deployed.get("api") == built.get("api") and built["activation"]:
        deployed = {"activation": built["activation"]} | deployed

    def with_target(target: str | None, activation: str | None = None) -> Classifier:
        keywords: dict[str, Any] = {"activation": activation or "auto"} | deployed
        options = Options(
            tuple(filter(None, [target])),
            trust_remote_code=settings.trust_remote_code,
            labels=labels,
            context_column=settings.context_column,
            flag_at=settings.flag_at,
            **keywords,
        )
        classifier = open_classifier(given, options)
        check_scores(classifier)  # which shows whether a function has the label
        return classifier

    # An estimator's class 1 is not a network's second label.
    is_network = "activation" in kind.options and not is_server
    was_network = bool(built["activation"]) and not is_url(built["classifier"]) and not was_function
    is_named = isinstance(label_value(built["target"] or ""), str)
    is_alike = is_network == was_network or (is_named and (is_server or is_url(built["classifier"])))
    if is_alike and built["target"] and "target" not in own:
        with suppress(TargetError if is_server else UsageError):
            classifier = with_target(
                built["target"], built["activation"] if is_network and was_network else None
            )
            # By its name alone: the table's class 1 says nothing of which of two named classes is meant.
            if label_value(classifier.targets[0]) == label_value(built["target"]):
                return classifier
    return with_target(own.get("target"))


@contextmanager
def _as_candidate() -> Iterator[None]:
    """Messages about a classifier name the keywords that chose this one."""
    try:
        yield
    except UsageError as error:
        message = _KEYWORD.sub("`candidate_", str(error).replace("`classifier`", "`candidate`"))
        raise type(error)(message) from error
