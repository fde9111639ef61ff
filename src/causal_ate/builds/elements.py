"""The elements that flow between the stages of a build. Each is a whole batch, held in Arrow tables."""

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
from causal_ate.runtime.workspace import StagedFile, Workspace

# A worker holds one bucket of texts at a time, with a few numbers for each of its words.
_BUCKET_BYTES = 2_000_000
# Every batch that is read is split among all buckets, so past this number the buckets grow in size instead.
_PREFERRED_MAX_BUCKETS = 256
# Once the buckets have this size, their number grows again.
_MAX_BUCKET_BYTES = 32_000_000


@dataclass(frozen=True)
class _Counts:
    """A base for records of counts, which are added field by field."""

    def __add__(self, other: Self) -> Self:
        """Return a record with the sums of the two records' fields."""
        return type(self)(*map(operator.add, vars(self).values(), vars(other).values()))

    @classmethod
    def total(cls, counts: Iterable[Self]) -> Self:
        """Return the sum of these records, field by field."""
        return sum(counts, cls())


@dataclass(frozen=True)
class CorpusCounts(_Counts):
    """The counts of a corpus or of a part of it, without the held-out texts."""

    texts: int = 0  # duplicates included
    positive: int = 0  # texts with a positive label
    occurrences: int = 0  # occurrences of words in the distinct texts
    words: int = 0  # distinct words
    digest: int = 0  # a hash of the texts and labels, which is a sum and so ignores their order
    distinct: int = 0  # distinct texts
    # The occurrences of words that mark the texts as English, and of those that mark another language.
    english: int = 0
    foreign: int = 0
    withheld: int = 0  # words that `no_examples` leaves out for the sake of privacy
    # All texts by their detected language, counted before any was held out or left out.
    by_language: Counter[str] = field(default_factory=Counter)
    other_language: int = 0  # texts that were left out because of their language


@dataclass(frozen=True)
class Work(_Counts):
    """The counts of masks and model passes in some part of a build, whether planned or done."""

    masks: int = 0
    resumed: int = 0  # masks that an earlier attempt had measured
    reused: int = 0  # masks for which a reused table saves a pass of either model
    stored: int = 0  # results of earlier attempts that could be read, whether they were needed or not
    pending: int = 0  # masks that had no result when they were planned
    pending_texts: int = 0  # distinct texts that hold those masks
    need_replacements: int = 0  # masks whose replacements have yet to be found
    mlm_passes: int = 0
    classifier_passes: int = 0
    backward_passes: int = 0
    windowed_texts: int = 0  # texts that were too long for a model to read whole

    def passes(self) -> "Work":
        """Return a copy with only the counts of model passes.

        Those are all that still counts of a stage that only prepared the next one.
        """
        return Work(
            mlm_passes=self.mlm_passes,
            classifier_passes=self.classifier_passes,
            backward_passes=self.backward_passes,
        )


@dataclass(frozen=True)
class Layout:
    """The numbers of parts into which the texts and the words are split, each by hash."""

    buckets: int  # of texts
    shards: int  # of words

    @classmethod
    def for_size(cls, corpus_bytes: int) -> "Layout":
        """Return the numbers of buckets and shards that suit a corpus of this many bytes."""
        bucket_bytes = min(max(_BUCKET_BYTES, corpus_bytes / _PREFERRED_MAX_BUCKETS), _MAX_BUCKET_BYTES)
        buckets = max(2, math.ceil(corpus_bytes / bucket_bytes))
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
        """Save a bucket's texts in the workspace, and return their address."""
        folder: Materialized[pa.Table] = Materialized(workspace.path("texts"))
        return cls(folder, folder.write(texts))

    @cached_property
    def table(self) -> pa.Table:
        """The texts, which are read from the workspace on first use."""
        return self.folder.read(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the address, even if the texts have been read."""
        return type(self), (self.folder, self.name)


@dataclass(frozen=True)
class RowBatch:
    """A batch of the corpus, as it was read."""

    texts: pa.Table  # the batch's distinct texts, each with its numbers of rows and of positive rows
    tally: Tally  # the counts of its usable and rejected rows
    rejected: list[StagedFile]  # the file of its rejected rows, if it has any


@dataclass(frozen=True)
class Bucket:
    """One share of the distinct texts of the corpus, chosen by their hashes, with the words of each text."""

    number: int
    layout: Layout
    stored: StoredTexts
    held_out: list[StagedFile]  # the file of its held-out rows, if it has any
    # Its texts by their detected language, counted before any was held out or left out.
    by_language: Counter[str] = field(default_factory=Counter)

    @property
    def texts(self) -> pa.Table:
        """The bucket's table of texts, which is read from the workspace on first use."""
        return self.stored.table


@dataclass(frozen=True)
class WordCounts:
    """The numbers of texts and of positive texts that hold each word of one shard."""

    shard: int
    counts: pa.Table
    withheld: int = 0  # words that were left out for the sake of privacy


@dataclass(frozen=True)
class CorpusStats:
    """What is known about the whole corpus. A build has one, which the planning stages add to.

    Attributes:
        layout: The numbers of buckets and shards.
        size: The counts of texts and words.
        held_out: The number of texts that were held out for an audit.
        labelled: Whether the texts have labels.
        reasons: The number of rejected rows for each reason.
        fingerprint: A hash of the texts and labels.
        lexicon: The frequent and the measured words. A screen adds each word's `rank` and `strengths`.
        files: The staged files of rejected and held-out rows.
        warnings: The warnings about the corpus, for the user.
        language: The language's code, or None if it is only known not to be English.
        spent: The model passes of the screen and the pilot.
        screened: The number of words and phrases from which the measured ones were chosen.
        after_screen: The sampling that replaces the configured one, once a screen has narrowed the words.
        budget: The budget in texts, if there is one.
        words_left_out: The number of words that the budget could not pay for.
        reserved_for_interventions: The texts of the budget that are kept for the probes and the like.
    """

    layout: Layout
    size: CorpusCounts
    held_out: int
    labelled: bool
    reasons: dict[str, int]
    fingerprint: str
    lexicon: Lexicon
    files: list[StagedFile]
    warnings: list[str]
    language: str | None = "en"
    spent: Work = field(default_factory=Work)
    screened: int = 0
    after_screen: Sampling | None = None
    budget: int | None = None
    words_left_out: int = 0
    reserved_for_interventions: int = 0


@dataclass(frozen=True)
class EarlierResults:
    """The work that need not be done again for a bucket's texts."""

    finished: pa.Table  # results from earlier attempts at this build
    reused: pa.Table  # results of the same classifier, from reused tables
    replacements: pa.Table  # replacements from reused tables, whatever their classifier


@dataclass(frozen=True)
class BucketMasks:
    """The masks of one bucket, which are the occurrences of words that were chosen to be replaced.

    Attributes:
        bucket: The bucket's number.
        stored: The address of the bucket's texts.
        masks: A row for each mask. Its `effects` are null until it is measured.
        work: The counts of these masks, and of the model passes that they have taken.
        earlier: Work that is already done. It is kept only during a proxy pass, for the plan that follows it.
        proxied: Once the masks are subsampled, all the masks of the proxy pass, whether `chosen` or not.
        refused: A word for each text that left that word's sample because the classifier refused it.
    """

    bucket: int
    stored: StoredTexts
    masks: pa.Table
    work: Work
    earlier: EarlierResults | None = None
    proxied: pa.Table | None = None
    refused: list[str] = field(default_factory=list)

    @property
    def texts(self) -> pa.Table:
        """The bucket's table of texts, which is read from the workspace on first use."""
        return self.stored.table

    @property
    def is_proxy_pass(self) -> bool:
        """Whether these masks are for a proxy pass, which estimates effects without replacing any word."""
        return self.earlier is not None

    @property
    def passed_over(self) -> pa.Table | None:
        """The masks of the proxy pass that were not chosen to be perturbed, or None with no such pass."""
        return None if self.proxied is None else self.proxied.filter(~pc.field("chosen"))


@dataclass(frozen=True)
class StagedTables:
    """The staged files and the totals of every target's table, before they are published."""

    files: list[StagedFile]
    work: Work
    levels: pa.Table  # a histogram of the texts' scores, by target and label
    # For each intervention, what each target's manifest says of it.
    summaries: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
