"""The interface that each kind of classifier implements."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import pyarrow as pa

from causal_ate.classifiers.scorer import TEXTS_PER_CALL, Scorer, TextScorer
from causal_ate.corpus.labels import LabelRule
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Cost
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.runtime.meter import Meter
from causal_ate.runtime.shipping import Shipped
from causal_ate.table.store import Store

# These texts check that a classifier works. Their scores also tell one classifier from another where its
# weights cannot be seen.
CHECK_TEXTS = ("Thank you for this.", "What a stupid idea.", "No.")


@dataclass(frozen=True)
class Options:
    """The user's settings that say how to call a classifier and read its scores.

    Each field is the setting of the same name, but `targets` holds `target`, and `labels` the label settings.
    """

    targets: tuple[str, ...] = ()
    activation: str = "auto"
    trust_remote_code: bool = False
    labels: LabelRule = field(
        default_factory=LabelRule
    )  # the rule for the corpus's labels, which may name a class
    context_column: str | None = None
    api: str | None = None
    model: str | None = None
    api_key_env: str | None = None
    api_key_header: str | None = None
    header_env: tuple[str, ...] = ()
    max_rate: float | None = None
    request: str | None = None
    score_path: str | None = None
    prompt: str | None = None
    answers: tuple[str, ...] = ()
    flag_at: float | None = None  # the score of a blocked text, where scores have no upper end

    @classmethod
    def of(cls, settings: Any) -> Self:
        """Return the options that any command's settings hold, matching fields by name."""
        names = [option.name for option in fields(cls) if hasattr(settings, option.name)]
        values = {name: getattr(settings, name) for name in names}
        return cls(**values, targets=getattr(settings, "target", None) or (), labels=settings.label_rule)

    def changed_keywords(self) -> list[str]:
        """Return the keywords of the options that the user set, among those that only some kinds take."""
        changed = (option.name for option in fields(self) if getattr(self, option.name) != option.default)
        return [name.replace("targets", "target") for name in changed if name not in _OPTIONS_OF_EVERY_KIND]


_OPTIONS_OF_EVERY_KIND = ("trust_remote_code", "labels", "flag_at")


class TrainingInfo(NamedTuple):
    """The size of the corpus, and the settings, for a classifier that is fitted on that corpus."""

    texts: int  # the number of texts
    positive: int  # the number of them that are labelled positive
    occurrences: int  # the number of words in all the distinct texts
    min_count: int  # the number of texts that must hold a word for it to be frequent
    seed: int

    def no_frequent_words_error(self) -> UsageError:
        """Return the error to raise when no word of the corpus occurs in `min_count` texts."""
        return UsageError(
            f"No word occurs in `min_count={self.min_count}` or more of the {self.texts:,} texts, so there "
            "is nothing to measure. Lower `min_count`, or check `text_column`."
        )


class Classifier(ABC):
    """The base class of every kind of classifier.

    A kind defines `recognises`, `__init__` and `predict`, and declares its `cost` and `options`.
    docs/architecture.md has an example. In every kind, `given` is the value that the user gave as
    `classifier`: a name, a path, a URL or a Python object.

    A classifier is made in the user's process and pickled to the workers. So it keeps a large or a live
    object in `shipped`, and loads the rest only in `load`.

    The name of a kind's class goes into the fingerprint of stored work, and the name of its file into each
    table's manifest, so neither may change.
    """

    # A fallback kind is asked only when no other kind recognises what the user gave.
    is_fallback: ClassVar[bool] = False
    # If this names a setting, the kind is asked only when that setting is given. That serves a kind whose
    # value of `classifier` could be another kind's.
    chosen_by: ClassVar[str | None] = None
    cost = Cost.CALL  # the cost of one score, from which the sampling policy follows
    needs_torch = False  # whether it runs on torch, so that `device` and `dtype` apply to it
    # The settings that apply to this kind. Any other is refused.
    options: ClassVar[tuple[str, ...]] = ("target",)
    # Whether its numbers are taken as scores unless the user gives an `activation`. Such a kind never
    # inherits the activation that was recorded for a model.
    gives_scores: ClassVar[bool] = False

    name: str  # as messages and manifests show it
    revision: str | None = None  # an identifier that changes when the classifier does
    # Whether the revision covers all that decides a score. If not, the classifier may read weights from
    # anywhere, so stored work is checked against its scores.
    is_known_by_revision = False
    targets: tuple[str, ...] = ()  # the measured labels as it spells them, or none if it has only one score
    activation: str | None = None  # "sigmoid", "softmax", or "none" for scores that are not probabilities
    reach: int | None = None  # the number of characters that it reads on each side of a word, or None for all
    shipped: Shipped[Any] | None = None  # the user's live object, which is sent to the workers separately
    model: ModelRef | None = None  # the model's files, which the workers must be able to open
    texts_per_call = TEXTS_PER_CALL  # the maximum number of texts in one call of `predict`
    default_budget: int | None = None  # the budget in texts if the user sets none, where calls may be billed
    may_refuse = False  # whether it may refuse a text, which then scores NaN in a `WithRefusals`
    warning: str | None = None  # a warning for the user, about what was found on opening it
    untestable: str | None = None  # a clause that says why its scores cannot support an all-clear
    saved_dtype: str | None = None  # the type of its saved weights, used on a GPU; a CPU uses float32
    shared_folder: str | None = None  # a folder that all of a build's workers see, as for a shared rate limit

    @classmethod
    @abstractmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether `given`, the user's value of `classifier`, is of this kind.

        Every kind may be asked, so this must be quick and import nothing.
        """

    def __init__(self, given: Any, options: Options) -> None:
        """Take the targets from `options`.

        A subclass also sets `name`, and raises a `UsageError` if `given` or the options do not suit it.
        """
        self.targets = options.targets

    @abstractmethod
    def predict(self, texts: list[str]) -> Any:
        """Return each text's probability, or its probabilities in any layout that `target_scores` reads."""

    @cached_property
    def meter(self) -> Meter:
        """The counter of the texts that this classifier is given.

        Its scorer charges the meter for each call of `predict`. A kind itself charges any other text that it
        scores.
        """
        return Meter()

    def load(self, placement: Placement) -> Scorer:
        """Return a scorer that is ready to run on a worker, with any model on the device of `placement`.

        By default the scorer calls `predict`. A kind with a faster way or a better proxy overrides this.
        """
        return plain_scorer(self)

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self | None:
        """Return the classifier that a table was built with, reopened from what the table records.

        The result is None, as it is by default, if that would run the user's code or call an address.
        """
        return None


class Learner(Classifier):
    """A classifier that a build fits on the corpus and its labels, and keeps as the lexicon's `bag`."""

    description: ClassVar[str]  # a noun phrase that describes it in a report

    @abstractmethod
    def check_corpus(
        self, lexicon: Lexicon, training: TrainingInfo, replacements: Sequence[str]
    ) -> list[str]:
        """Raise a `UsageError` if it cannot be fitted on this corpus, and otherwise return any warnings.

        `replacements` are the replacement words that the user listed, if any.
        """

    def training_rows(self, texts: pa.Table, training: TrainingInfo) -> pa.Table | None:
        """Return the rows and columns that `fit` needs from one bucket of texts, or None if it needs none."""
        return None

    @abstractmethod
    def fit(self, lexicon: Lexicon, rows: Sequence[pa.Table]) -> Lexicon:
        """Fit the classifier, and return the lexicon with its `bag` and each word's value set.

        `rows` holds what `training_rows` returned for each bucket.
        """

    @abstractmethod
    def fitted(self, lexicon: Lexicon) -> Scorer:
        """Return the scorer of the classifier that `fit` stored in the lexicon."""

    def stored_rows(self, lexicon: Lexicon) -> pa.Table | None:
        """Return the fitted parameters that the table stores in `classifier/`, or None if it needs none."""
        return None


def plain_scorer(classifier: Classifier) -> TextScorer:
    """Return a scorer that simply calls the classifier's `predict`, with no fast path."""
    is_raw = classifier.activation == "none"
    return TextScorer(
        classifier.predict,
        classifier.name,
        classifier.targets,
        is_raw,
        meter=classifier.meter,
        texts_per_call=classifier.texts_per_call,
    )


def check_scores(classifier: Classifier) -> Floats | None:
    """Return the classifier's scores of `CHECK_TEXTS`, as [text, target], which also shows that it works.

    The result is None for a classifier that has yet to be fitted on the corpus.
    """
    return None if isinstance(classifier, Learner) else plain_scorer(classifier).score_texts(CHECK_TEXTS)
