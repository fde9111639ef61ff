"""From what the user gave, or what a table recorded, to a `Classifier`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from causal_ate.classifiers import kinds
from causal_ate.classifiers.cap import uncapped
from causal_ate.classifiers.protocol import (
    CHECK_TEXTS,
    Classifier,
    Learner,
    Options,
    check_scores,
    plain_scorer,
)
from causal_ate.classifiers.servers.address import is_url, shown
from causal_ate.classifiers.transformer import Transformer
from causal_ate.errors import UsageError
from causal_ate.networks.references import BASE, Placement
from causal_ate.runtime.discovery import kinds_in
from causal_ate.table.manifest import ClassifierRecord, Manifest, RecordedSettings
from causal_ate.table.store import Store

if TYPE_CHECKING:
    from causal_ate.networks.tuning import Tunable

# Half precision moves a score by less than this.
_SAME_SCORE = 0.01
_ROUNDING = 1e-4
_INSTEAD = {
    "target": "To say which labels of the corpus are positive, use `positive`.",
    "activation": "It applies only to a model's logits or a function's numbers, so leave it out.",
    "context_column": "It reads one text. Give a function that takes `(texts, contexts)`.",
    "api": "It is for a server, whose URL starts with http:// or https://.",
}


@cache
def _kinds() -> dict[str, type[Classifier]]:
    return kinds_in(kinds, Classifier)  # type: ignore[type-abstract]


def kind_of(given: Any, keywords: Collection[str] = ()) -> type[Classifier]:
    """`keywords` are the settings that came with it."""
    for kind in sorted(_kinds().values(), key=lambda kind: kind.is_fallback):
        if kind.chosen_by in (None, *keywords) and kind.recognises(given):
            return kind
    raise UsageError(
        f"`classifier` {given!r:.80} is no classifier. Give a name, an estimator with predict_proba, a "
        "transformers pipeline, a model with its tokenizer, or a function from texts to probabilities."
    )


def open_classifier(given: Any, options: Options) -> Classifier:
    kind = kind_of(given, options.given())
    _check_options(kind, given, options)
    return kind(given, options)


def _check_options(kind: type[Classifier], given: Any, options: Options) -> None:
    for keyword in options.given():
        if keyword not in kind.options and not (keyword == "activation" and kind.gives_scores):
            name = (
                shown(given) if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
            )
            advice = _INSTEAD.get(keyword, "Leave it out.")
            raise UsageError(f"`{keyword}` does not apply to `classifier` {name}. {advice}")


def learns(kind: type[Classifier]) -> bool:
    """From the corpus, and so needs its labels."""
    return issubclass(kind, Learner)


def check_threshold(classifier: Classifier, flag_at: float) -> None:
    if classifier.activation != "none" and not 0 < flag_at <= 1:
        raise UsageError(f"`flag_at` {flag_at:g} is not a score above 0 and up to 1.")


def warning_about(classifier: Classifier) -> str | None:
    """Its own, or that its scores are noisy."""
    if classifier.warning or classifier.is_known_by_revision:
        return classifier.warning
    first, second = (plain_scorer(classifier).score_texts(CHECK_TEXTS) for _ in range(2))
    if (noise := np.nanmax(abs(first - second))) <= _ROUNDING:
        return None
    return (
        f"Equal texts got different scores from `classifier` {classifier.name}, by up to {noise:.2g}, and "
        "that noise will pass for effects. Turn its dropout or its sampling off, as with model.eval()."
    )


def is_tunable(classifier: Classifier) -> TypeGuard[Transformer]:
    return isinstance(classifier, Transformer)


def tunable(
    classifier: Classifier, placement: Placement, words: Sequence[str], warning: Callable[[str], None]
) -> "Tunable | None":
    """A copy in which these words' rows can learn, or None where only its owner can train it."""
    if not is_tunable(classifier):
        return None
    if (found := classifier.tunable(placement, words)) is None:
        warning(
            f"`classifier` {classifier.name} has hooks, quantised layers or code of its own, which a model "
            "folder could not keep, so it gets only a cap. For a model, give the plain one."
        )
    return found


def name_of(kind: type[Classifier]) -> str:
    (name,) = (name for name, each in _kinds().items() if kind is each)
    return name


def record_of(classifier: Classifier) -> list[ClassifierRecord]:
    """For each target's manifest: what `recorded_kind` and `has_changed` read."""
    kind, scores = name_of(type(classifier)), check_scores(classifier)
    columns = [None] * (len(classifier.targets) or 1) if scores is None else scores.T.round(4).tolist()
    # A service may refuse one of them.
    return [{"kind": kind, "probe_scores": None if np.isnan(each or 0).any() else each} for each in columns]


def recorded_kind(manifest: Manifest) -> type[Classifier]:
    """A kind that this release lacks is treated as the user's own code."""
    if "classifier" not in manifest:  # the first tables knew only the kinds that a name shows
        return kind_of(manifest["settings"]["classifier"])
    return _kinds().get(manifest["classifier"]["kind"], _kinds()["function"])


def recorded_options(settings: RecordedSettings) -> dict[str, Any]:
    """What a table says of its server or its guard. None of it names a file, an address or a key."""
    found = {"api": settings.get("api"), "model": settings.get("model")}
    return {
        key: value
        for key, value in (found | {"answers": tuple(settings.get("answers", ()))}).items()
        if value
    }


def inherited_activation(kind: type[Classifier], recorded: str, activation: str | None) -> str | None:
    """Return how much of an `activation` that was recorded for the kind `recorded` holds for `kind`.

    A function that stands in for a model gives the model's scores and not its logits.
    """
    if not (kind.gives_scores or "activation" in kind.options):
        return None
    is_alike = kind.gives_scores == _kinds().get(recorded, _kinds()["function"]).gives_scores
    return activation if is_alike or activation == "none" else None


def table_classifier(table: Store, given: Any, options: Options) -> Classifier:
    """The classifier that a table was built with. `given` is the user's word for where it is now,
    and `options` are theirs for what a table does not record."""
    manifest = table.manifest
    settings, built = manifest["settings"], recorded_kind(manifest)
    kind = built if given is None else kind_of(given, built.options)
    if kind is not built and (learns(built) or learns(kind)):
        raise UsageError(
            f"`classifier` {shown(str(given)):.80} is not the table's, which is {settings['classifier']}. "
            "To compare with another, name it with `candidate`, or give its scores with `score_column`."
        )
    activation = inherited_activation(kind, name_of(built), settings["activation"])
    targets = tuple(filter(None, [settings["target"]]))
    options = replace(options, targets=targets, activation=activation or "auto")
    if options.flag_at is None:
        options = replace(options, flag_at=settings.get("flag_at"))
    if built is kind:
        recorded = recorded_options(settings)
        options = replace(options, **{key: getattr(options, key) or value for key, value in recorded.items()})
    is_as_recorded = given is None or (isinstance(given, str) and given == settings["classifier"])
    if is_as_recorded and kind is built:
        _check_options(kind, settings["classifier"], replace(options, targets=()))
        if restored := built.restore(table, options):
            return restored
    if given is None:
        never = "no address is called" if is_url(uncapped(settings["classifier"])) else "no code is run"
        raise UsageError(
            f"The table was built with {settings['classifier']}, and {never} on a table's word alone. "
            f"Add `classifier` {settings['classifier']}, or give its scores with `score_column`."
        )
    return open_classifier(given, options)


def has_changed(classifier: Classifier, manifest: Manifest) -> bool:
    """Revisions compare only within a kind: a model may come by name once, and as an object later."""
    recorded = manifest["models"]["classifier"]["revision"]
    # That release mixed a function's scores into its revision, and left out an adapter's base.
    is_partial = manifest["causal_ate_version"] == "0.1.0" and (
        isinstance(classifier, _kinds()["imported"]) or BASE in str(classifier.revision)
    )
    if type(classifier) is recorded_kind(manifest) and not is_partial and classifier.revision != recorded:
        return True
    then, now = manifest.get("classifier", {}).get("probe_scores"), check_scores(classifier)
    return then is not None and now is not None and bool(abs(now[:, 0] - then).max() > _SAME_SCORE)
