"""What a kind of classifier provides."""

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

# Their scores tell one classifier from another where its weights cannot be seen.
CHECK_TEXTS = ("Thank you for this.", "What a stupid idea.", "No.")


@dataclass(frozen=True)
class Options:
    """The user's settings that say how to read a classifier."""

    targets: tuple[str, ...] = ()
    activation: str = "auto"
    trust_remote_code: bool = False
    labels: LabelRule = field(default_factory=LabelRule)  # of the corpus, which may name a class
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
        """From any command's settings, which have these fields' names."""
        own = {
            each.name: getattr(settings, each.name) for each in fields(cls) if hasattr(settings, each.name)
        }
        return cls(**own, targets=getattr(settings, "target", None) or (), labels=settings.label_rule)

    def given(self) -> list[str]:
        """The keywords of those that only some kinds take."""
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return [name.replace("targets", "target") for name in changed if name not in _OF_EVERY_KIND]


_OF_EVERY_KIND = ("trust_remote_code", "labels", "flag_at")


class Training(NamedTuple):
    """What a classifier that learns from the corpus is told of it."""

    texts: int
    positive: int
    occurrences: int  # of words, in all distinct texts
    min_count: int
    seed: int

    def nothing_frequent(self) -> UsageError:
        return UsageError(
            f"No word occurs in `min_count={self.min_count}` or more of the {self.texts:,} texts, so there "
            "is nothing to measure. Lower `min_count`, or check `text_column`."
        )


class Classifier(ABC):
    """A kind defines `recognises`, `__init__` and `predict`, and declares its `cost` and `options`.

    It is made where the user calls, and pickled to the workers. So it keeps a large or a live object in
    `shipped`, and `load`s the rest when asked. docs/architecture.md has an example.
    """

    # Asked only when no other kind recognises what the user gave.
    is_fallback: ClassVar[bool] = False
    # Asked only when this setting is given, where the value of `classifier` could be another kind's.
    chosen_by: ClassVar[str | None] = None
    cost = Cost.CALL
    needs_torch = False  # and so `device` and `dtype` apply to it
    # The settings that apply to this kind. Any other is refused.
    options: ClassVar[tuple[str, ...]] = ("target",)
    # Its numbers are scores unless the user gives an `activation`, so it never takes over that of a model.
    gives_scores: ClassVar[bool] = False

    name: str
    revision: str | None = None  # changes when the classifier does
    # Otherwise stored work is checked against its scores, since it may read weights from anywhere.
    is_known_by_revision = False
    targets: tuple[str, ...] = ()  # as the classifier spells them; none for its only score
    activation: str | None = None
    reach: int | None = None  # the characters to each side of a word that it reads; None is all
    shipped: Shipped[Any] | None = None
    model: ModelRef | None = None  # which the workers must be able to open
    texts_per_call = TEXTS_PER_CALL  # of `predict`, at most
    default_budget: int | None = None  # for a kind whose calls may be billed
    may_refuse = False  # a text, which then scores NaN in the `WithRefusals` that it returns
    warning: str | None = None  # for the user, about what was found on opening it
    untestable: str | None = None  # a clause that says why its scores can clear no word
    saved_dtype: str | None = None  # of a model that runs in it on a GPU, and in float32 on a CPU
    shared_folder: str | None = None  # which all of a build's workers see, for what they must agree on

    @classmethod
    @abstractmethod
    def recognises(cls, given: Any) -> bool:
        """Whether the value of `classifier` is of this kind. It must be quick, and import nothing."""

    def __init__(self, given: Any, options: Options) -> None:
        """A subclass sets `name`, and raises `UsageError` for whatever does not fit."""
        self.targets = options.targets

    @abstractmethod
    def predict(self, texts: list[str]) -> Any:
        """Each text's probability, or its probabilities in any layout that `outputs.target_scores` reads."""

    @cached_property
    def meter(self) -> Meter:
        """Its scorer charges each call of `predict`. A kind charges any other text that it is given."""
        return Meter()

    def load(self, placement: Placement) -> Scorer:
        """The classifier, ready to score on a worker. A kind with a faster way or a better proxy says so."""
        return plain_scorer(self)

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self | None:
        """The classifier that a table was built with, if bringing it back runs none of the user's code."""
        return None


class Learner(Classifier):
    """A classifier that a build fits on the corpus and its labels, as the lexicon's `BagOfWords`."""

    description: ClassVar[str]

    @abstractmethod
    def check_corpus(self, lexicon: Lexicon, training: Training, replacements: Sequence[str]) -> list[str]:
        """Raises if it cannot learn from this corpus. Returns warnings for the user."""

    def training_rows(self, texts: pa.Table, training: Training) -> pa.Table | None:
        """What `fit` needs of one bucket of texts."""
        return None

    @abstractmethod
    def fit(self, lexicon: Lexicon, rows: Sequence[pa.Table]) -> Lexicon: ...

    @abstractmethod
    def fitted(self, lexicon: Lexicon) -> Scorer: ...

    def stored_rows(self, lexicon: Lexicon) -> pa.Table | None:
        """What the table keeps in `classifier/`."""
        return None


def plain_scorer(classifier: Classifier) -> TextScorer:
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
    """Its scores of `CHECK_TEXTS`, which also shows that it works. None if it has yet to learn."""
    return None if isinstance(classifier, Learner) else plain_scorer(classifier).score_texts(CHECK_TEXTS)
