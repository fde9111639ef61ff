"""Opening a `Classifier` from what the user gave, or from what a table recorded."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from causal_ate.classifiers import kinds
from causal_ate.classifiers.cap import without_repair
from causal_ate.classifiers.protocol import (
    CHECK_TEXTS,
    Classifier,
    Learner,
    Options,
    check_scores,
    plain_scorer,
)
from causal_ate.classifiers.servers.address import is_url, redacted_name
from causal_ate.classifiers.transformer import Transformer
from causal_ate.errors import UsageError
from causal_ate.networks.references import BASE_SEPARATOR, Placement
from causal_ate.runtime.discovery import find_kinds
from causal_ate.table.manifest import ClassifierRecord, Manifest, RecordedSettings
from causal_ate.table.store import Store

if TYPE_CHECKING:
    from causal_ate.networks.tuning import Tunable

# Half precision moves a score by less than this.
_SAME_SCORE_TOLERANCE = 0.01
# Two calls that differ by no more than this differ only by rounding.
_NOISE_TOLERANCE = 1e-4
# What to do instead, for a user who gave a setting that does not apply to their classifier.
_ADVICE_BY_OPTION = {
    "target": "To say which labels of the corpus are positive, use `positive`.",
    "activation": "It applies only to a model's logits or a function's numbers, so leave it out.",
    "context_column": "It reads one text. Give a function that takes `(texts, contexts)`.",
    "api": "It is for a server, whose URL starts with http:// or https://.",
}


@cache
def _kinds() -> dict[str, type[Classifier]]:
    """Return the class of every kind of classifier, by the name of its file in `kinds/`."""
    return find_kinds(kinds, Classifier)  # type: ignore[type-abstract]


def kind_of(given: Any, keywords: Collection[str] = ()) -> type[Classifier]:
    """Return the first kind of classifier that recognises `given`, the user's value of `classifier`.

    `keywords` are the settings that came with it, which some kinds need. Fallback kinds are asked last.
    Raises a `UsageError` if no kind recognises it.
    """
    for kind in sorted(_kinds().values(), key=lambda kind: kind.is_fallback):
        if kind.chosen_by in (None, *keywords) and kind.recognises(given):
            return kind
    raise UsageError(
        f"`classifier` {given!r:.80} is no classifier. Give a name, an estimator with predict_proba, a "
        "transformers pipeline, a model with its tokenizer, or a function from texts to probabilities."
    )


def open_classifier(given: Any, options: Options) -> Classifier:
    """Return the classifier that the user gave, after checking that the options apply to its kind."""
    kind = kind_of(given, options.changed_keywords())
    _check_options(kind, given, options)
    return kind(given, options)


def _check_options(kind: type[Classifier], given: Any, options: Options) -> None:
    """Raise a `UsageError` if the user set an option that does not apply to this kind of classifier."""
    for keyword in options.changed_keywords():
        if keyword not in kind.options and not (keyword == "activation" and kind.gives_scores):
            if isinstance(given, str):
                name = redacted_name(given)
            else:
                name = getattr(given, "__name__", type(given).__name__)
            advice = _ADVICE_BY_OPTION.get(keyword, "Leave it out.")
            raise UsageError(f"`{keyword}` does not apply to `classifier` {name}. {advice}")


def is_fitted_on_corpus(kind: type[Classifier]) -> bool:
    """Return whether this kind of classifier is fitted on the corpus, and so needs the corpus's labels."""
    return issubclass(kind, Learner)


def check_threshold(classifier: Classifier, flag_at: float) -> None:
    """Raise a `UsageError` if the scores are probabilities and `flag_at` is not above 0 and at most 1."""
    if classifier.activation != "none" and not 0 < flag_at <= 1:
        raise UsageError(f"`flag_at` {flag_at:g} is not a score above 0 and up to 1.")


def warning_about(classifier: Classifier) -> str | None:
    """Return the classifier's own warning, or a warning that its scores are noisy, or else None.

    Noise is found by scoring `CHECK_TEXTS` twice. A classifier that its revision identifies is not tested.
    """
    if classifier.warning or classifier.is_known_by_revision:
        return classifier.warning
    first, second = (plain_scorer(classifier).score_texts(CHECK_TEXTS) for _ in range(2))
    if (noise := np.nanmax(abs(first - second))) <= _NOISE_TOLERANCE:
        return None
    return (
        f"Equal texts got different scores from `classifier` {classifier.name}, by up to {noise:.2g}, and "
        "that noise will pass for effects. Turn its dropout or its sampling off, as with model.eval()."
    )


def is_tunable(classifier: Classifier) -> TypeGuard[Transformer]:
    """Return whether the classifier is a transformers model, the only kind that a repair can fine-tune."""
    return isinstance(classifier, Transformer)


def tunable_copy(
    classifier: Classifier, placement: Placement, words: Sequence[str], warning: Callable[[str], None]
) -> "Tunable | None":
    """Return a copy of the classifier's model in which the embeddings of `words` can be fine-tuned.

    The result is None where only the classifier's owner can train it. If it is a transformers model that a
    model folder could not reproduce, `warning` is told so.
    """
    if not is_tunable(classifier):
        return None
    if (model := classifier.tunable(placement, words)) is None:
        warning(
            f"`classifier` {classifier.name} has hooks, quantised layers or code of its own, which a model "
            "folder could not keep, so it gets only a cap. To get a model folder too, give the plain model."
        )
    return model


def kind_name(kind: type[Classifier]) -> str:
    """Return the name by which manifests record a kind of classifier, which is that of its file."""
    (name,) = (name for name, candidate in _kinds().items() if kind is candidate)
    return name


def record_of(classifier: Classifier) -> list[ClassifierRecord]:
    """Return for each target the manifest's record of the classifier: its kind and its check scores.

    `recorded_kind` and `has_changed` read these records.
    """
    kind, scores = kind_name(type(classifier)), check_scores(classifier)
    if scores is None:
        return [{"kind": kind, "probe_scores": None} for _ in range(len(classifier.targets) or 1)]
    # "probe_scores" is the stored name for the scores of `CHECK_TEXTS`. A service may refuse one of those.
    return [
        {"kind": kind, "probe_scores": None if np.isnan(column).any() else column}
        for column in scores.T.round(4).tolist()
    ]


def recorded_kind(manifest: Manifest) -> type[Classifier]:
    """Return the kind of classifier that a table was built with.

    A kind that this release lacks is treated as a function, that is, as the user's own code.
    """
    if "classifier" not in manifest:  # the first tables knew only the kinds that a name shows
        return kind_of(manifest["settings"]["classifier"])
    return _kinds().get(manifest["classifier"]["kind"], _kinds()["function"])


def recorded_options(settings: RecordedSettings) -> dict[str, Any]:
    """Return those of `api`, `model` and `answers` that a table records for its server or its guard.

    None of them names a file, an address or a key, so they are safe to take from a table.
    """
    options = {
        "api": settings.get("api"),
        "model": settings.get("model"),
        "answers": tuple(settings.get("answers", ())),
    }
    return {keyword: value for keyword, value in options.items() if value}


def inherited_activation(kind: type[Classifier], recorded: str, activation: str | None) -> str | None:
    """Return the recorded `activation` if it also applies to a classifier of `kind`, and otherwise None.

    `recorded` names the kind for which it was recorded. A function that stands in for a model gives the
    model's scores and not its logits, so it inherits no sigmoid or softmax.
    """
    if not (kind.gives_scores or "activation" in kind.options):
        return None
    is_alike = kind.gives_scores == _kinds().get(recorded, _kinds()["function"]).gives_scores
    return activation if is_alike or activation == "none" else None


def open_table_classifier(table: Store, given: Any, options: Options) -> Classifier:
    """Open the classifier that a table was built with, with the table's target, activation and threshold.

    Args:
        table: The table.
        given: The user's value of `classifier`, which says where the classifier is now. If it is None, the
            classifier is restored from the table's record.
        options: The user's settings for what a table does not record, such as a key.

    Raises:
        UsageError: If `given` cannot be the table's classifier, or if it is None and restoring the classifier
            would run code or call an address.
    """
    manifest = table.manifest
    settings, built_kind = manifest["settings"], recorded_kind(manifest)
    kind = built_kind if given is None else kind_of(given, built_kind.options)
    if kind is not built_kind and (is_fitted_on_corpus(built_kind) or is_fitted_on_corpus(kind)):
        raise UsageError(
            f"`classifier` {redacted_name(str(given)):.80} is not the table's, which is "
            f"{settings['classifier']}. "
            "To compare with another, name it with `candidate`, or give its scores with `score_column`."
        )
    activation = inherited_activation(kind, kind_name(built_kind), settings["activation"])
    targets = (settings["target"],) if settings["target"] else ()
    options = replace(options, targets=targets, activation=activation or "auto")
    if options.flag_at is None:
        options = replace(options, flag_at=settings.get("flag_at"))
    if built_kind is kind:
        recorded = recorded_options(settings)
        options = replace(options, **{key: getattr(options, key) or value for key, value in recorded.items()})
    is_as_recorded = given is None or (isinstance(given, str) and given == settings["classifier"])
    if is_as_recorded and kind is built_kind:
        _check_options(kind, settings["classifier"], replace(options, targets=()))
        if restored := built_kind.restore(table, options):
            return restored
    if given is None:
        refusal = (
            "no address is called" if is_url(without_repair(settings["classifier"])) else "no code is run"
        )
        raise UsageError(
            f"The table was built with {settings['classifier']}, and {refusal} on a table's word alone. "
            f"Add `classifier` {settings['classifier']}, or give its scores with `score_column`."
        )
    return open_classifier(given, options)


def has_changed(classifier: Classifier, manifest: Manifest) -> bool:
    """Return whether the classifier differs from the one that a table's manifest records.

    It differs if its revision does, or its scores of `CHECK_TEXTS`. Revisions are compared only within one
    kind, since a model may be given by name once and as an object later.
    """
    recorded = manifest["models"]["classifier"]["revision"]
    # Release 0.1.0 mixed a function's scores into its revision, and left out an adapter's base.
    is_revision_unreliable = manifest["causal_ate_version"] == "0.1.0" and (
        isinstance(classifier, _kinds()["imported"]) or BASE_SEPARATOR in str(classifier.revision)
    )
    if (
        type(classifier) is recorded_kind(manifest)
        and not is_revision_unreliable
        and classifier.revision != recorded
    ):
        return True
    old_scores = manifest.get("classifier", {}).get("probe_scores")
    new_scores = check_scores(classifier)
    if old_scores is None or new_scores is None:
        return False
    return bool(abs(new_scores[:, 0] - old_scores).max() > _SAME_SCORE_TOLERANCE)
