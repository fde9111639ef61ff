"""What flows between the stages of a build. Each element is a whole batch, held in Arrow tables."""

import math
import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.corpus import Tally
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Sampling
from causal_ate.runtime.checkpoints import Materialized
from causal_ate.runtime.workspace import Staged, Workspace

# A worker holds one bucket of texts at a time, with a few numbers for each of its words.
_BUCKET_BYTES = 2_000_000
# Every batch that is read is cut among all buckets, so past this many they grow rather than multiply.
_FEW_BUCKETS = 256
_LARGEST_BUCKET_BYTES = 32_000_000


@dataclass(frozen=True)
class _Counts:
    def __add__(self, other: Self) -> Self:
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        return sum(counts, cls())


@dataclass(frozen=True)
class Size(_Counts):
    """Of a corpus, without what is held out."""

    texts: int = 0
    positive: int = 0
    occurrences: int = 0  # of words, in distinct texts
    words: int = 0
    digest: int = 0
    distinct: int = 0  # texts
    # Among the occurrences, those that mark the texts as English, and as another language.
    english: int = 0
    foreign: int = 0
    withheld: int = 0  # words
    # All texts by the language that they show, and those that were left out for theirs.
    by_language: Counter[str] = field(default_factory=Counter)
    other_language: int = 0


@dataclass(frozen=True)
class Work(_Counts):
    masks: int = 0
    # The masks whose result an earlier attempt had, and those that a reused table saves any pass.
    resumed: int = 0
    reused: int = 0
    # The results that attempts stored and that could be read.
    stored: int = 0
    # The masks that had no result when they were planned, their texts, and those with no replacements.
    pending: int = 0
    pending_texts: int = 0
    need_replacements: int = 0
    mlm_passes: int = 0
    classifier_passes: int = 0
    backward_passes: int = 0
    windowed_texts: int = 0

    def passes(self) -> "Work":
        """What still counts of a stage that only prepared the next."""
        return Work(
            mlm_passes=self.mlm_passes,
            classifier_passes=self.classifier_passes,
            backward_passes=self.backward_passes,
        )


@dataclass(frozen=True)
class Layout:
    """How many parts the work has."""

    buckets: int  # of texts
    shards: int  # of words

    @classmethod
    def for_size(cls, corpus_bytes: int) -> "Layout":
        size = min(max(_BUCKET_BYTES, corpus_bytes / _FEW_BUCKETS), _LARGEST_BUCKET_BYTES)
        buckets = max(2, math.ceil(corpus_bytes / size))
        # A vocabulary grows about as the square root of its corpus.
        return cls(buckets, shards=max(2, math.isqrt(buckets)))


@dataclass(frozen=True)
class StoredTexts:
    """A bucket's texts, which lie in the workspace and are read by the steps that need them.

    Only their address travels between steps, since a local runner holds all that travels in memory.
    """

    folder: Materialized[pa.Table]
    name: str

    @classmethod
    def write(cls, texts: pa.Table, workspace: Workspace) -> Self:
        folder: Materialized[pa.Table] = Materialized(workspace.path("texts"))
        return cls(folder, folder.write(texts))

    @cached_property
    def table(self) -> pa.Table:
        return self.folder.read(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.folder, self.name)  # without the table, if it has been read


@dataclass(frozen=True)
class Rows:
    """A batch of the corpus, as it was read."""

    texts: pa.Table
    tally: Tally
    rejected: list[Staged]


@dataclass(frozen=True)
class Bucket:
    """The distinct texts whose hashes fall together, with their words."""

    number: int
    layout: Layout
    stored: StoredTexts
    held_out: list[Staged]
    by_language: Counter[str] = field(default_factory=Counter)  # its texts, before any was left out

    @property
    def texts(self) -> pa.Table:
        return self.stored.table


@dataclass(frozen=True)
class WordCounts:
    """The texts and positive texts of every word in one shard."""

    shard: int
    counts: pa.Table
    withheld: int = 0  # words that were left out for the sake of privacy


@dataclass(frozen=True)
class CorpusStats:
    """What is known of the whole corpus. A build has one, which the planning stages add to."""

    layout: Layout
    size: Size
    held_out: int
    labelled: bool
    reasons: dict[str, int]  # for which rows were rejected
    fingerprint: str  # of the texts and labels
    lexicon: Lexicon
    files: list[Staged]  # of rejected and held-out rows
    warnings: list[str]
    language: str | None = "en"  # None for one that is only known not to be English
    # The passes of a screen and a pilot.
    spent: Work = field(default_factory=Work)
    screened: int = 0  # words and phrases from which the measured ones were chosen
    # Where a screen has run, its lexicon has each word's `rank` and `strengths`, and this is the sampling.
    after_screen: Sampling | None = None
    budget: int | None = None  # in texts
    words_left_out: int = 0  # for it
    kept_back: int = 0  # of it, for the interventions


@dataclass(frozen=True)
class Earlier:
    """What need not be computed again for a bucket's texts."""

    finished: pa.Table  # by an attempt at this build
    reused: pa.Table  # results of the same classifier, from other tables
    replacements: pa.Table  # from those tables


@dataclass(frozen=True)
class Masks:
    """A bucket's chosen occurrences, a row each. A row's `effects` are null until it is measured."""

    bucket: int
    stored: StoredTexts
    masks: pa.Table
    work: Work
    earlier: Earlier | None = None  # while the masks are those of a proxy pass
    proxied: pa.Table | None = None  # once they are subsampled: all of the proxy pass's, `chosen` or not
    refused: list[str] = field(default_factory=list)  # a word for each text that left its sample

    @property
    def texts(self) -> pa.Table:
        return self.stored.table

    @property
    def is_proxy_pass(self) -> bool:
        return self.earlier is not None

    @property
    def passed_over(self) -> pa.Table | None:
        """The proxied masks that were not perturbed."""
        return None if self.proxied is None else self.proxied.filter(~pc.field("chosen"))


@dataclass(frozen=True)
class Tabulated:
    """The coming tables."""

    files: list[Staged]
    work: Work
    levels: pa.Table  # of the scores, by label
    # For each intervention, what each target's manifest says of it.
    summaries: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
