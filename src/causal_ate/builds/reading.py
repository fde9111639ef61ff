"""Reads a corpus into buckets of distinct texts, computes its statistics, and refuses an unusable one."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import (
    Bucket,
    CorpusCounts,
    CorpusStats,
    Layout,
    RowBatch,
    StoredTexts,
    WordCounts,
)
from causal_ate.builds.language import mixed_warning
from causal_ate.classifiers.protocol import TrainingInfo
from causal_ate.corpus import (
    Batch,
    LabelRule,
    Part,
    Rejected,
    Row,
    Tally,
    batches_of,
    check_contexts,
    check_tally,
    read_batches,
    rows_from_elements,
)
from causal_ate.corpus.rows import NO_LABEL, NOT_A_NUMBER
from causal_ate.corpus.word_lists import abbreviated_list
from causal_ate.errors import UsageError
from causal_ate.estimator import counting, holdout
from causal_ate.estimator.lexicon import Lexicon, lexicon_rows
from causal_ate.groups.detection import languages_of
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.workspace import StagedFile, Workspace
from causal_ate.table import publishing
from causal_ate.text import languages
from causal_ate.text.phrases import is_phrase, key_with_spaces

_REJECTED = pa.schema(dict.fromkeys(Rejected._fields, pa.string()))


def stage_rejected(rows: Sequence[Rejected], number: str | None, workspace: Workspace) -> list[StagedFile]:
    """Write rejected rows to a staged file, and return it in a list, which is empty if there are no rows.

    `number` names the file, and keeps the files in the corpus's order. It is None where the corpus has no
    order.
    """
    if not rows:
        return []
    table = pa.Table.from_pylist([row._asdict() for row in rows], _REJECTED)
    return [workspace.stage("rejected", number or str(uuid.uuid4().int), table)]


def check_rows(
    tally: Tally,
    rejected: Sequence[StagedFile],
    labels: LabelRule | None,
    max_rejected: float | None,
    workspace: Workspace,
) -> None:
    """Raise `UsageError` if the corpus's rows are unusable, as when too many of them were rejected.

    If the message points to the rejected rows, they are first copied to the output for the user to read.

    Args:
        tally: The counts of the rows that were read and rejected.
        rejected: The staged files of the rejected rows.
        labels: The rule for labels, or None if they are ignored.
        max_rejected: The user's limit on the share of rejected rows, if any.
        workspace: The working files of this attempt.
    """
    folder = publishing.rejected_folder(workspace.output)
    try:
        check_tally(tally, labels, max_rejected, folder)
    except UsageError as error:
        if folder in str(error):
            publishing.keep_rejected(workspace.output, rejected)
        raise


def read_part(number: int, part: Part, config: BuildConfig) -> Iterator[RowBatch]:
    """Read one part of the corpus, which is the `number`th, and yield its rows in batches."""
    with config.workspace.step():
        for index, batch in enumerate(read_batches(part, config.labels)):
            yield _as_rows(batch, f"{number:05}-{index:05}", config)


def read_pairs(pairs: Sequence[Any], labelled: bool, config: BuildConfig) -> Iterator[RowBatch]:
    """Yield batches of rows from the texts or `(text, label)` pairs of a user's own pipeline.

    `labelled` says whether any pair of the whole corpus has a label. If none has, a missing label is no
    fault.
    """
    check_contexts(pairs, config.settings.context_column is not None)
    rows = (
        row if labelled or not isinstance(row, Row) else row._replace(label=None)
        for row in rows_from_elements(pairs)
    )
    for batch in batches_of(rows, config.labels):
        yield _as_rows(batch, None, config)


def gather_bucket(number: int, batches: list[pa.Table], layout: Layout, config: BuildConfig) -> Bucket:
    """Merge the duplicates among one bucket's texts, find their words, and store them as bucket `number`.

    `batches` has the bucket's share of each batch that was read. With `only_language`, texts in other
    languages are dropped. Held-out texts go to a staged file, and any phrases that are wanted are found.
    """
    texts, settings = counting.gather_texts(batches, config.settings.rule), config.settings
    detected, held_out = languages_of(texts["words"].combine_chunks()), []
    n_rows = texts["copies"].to_numpy()  # The column `copies` counts the rows that have each text.
    by_language = Counter(
        {code: int(n_rows[detected == code].sum()) for code in np.unique(detected).tolist()}
    )
    if settings.only_language:
        texts = texts.filter(detected == settings.language)
    if settings.hold_out:
        is_held = holdout.is_held_out(texts, settings.hold_out, settings.split_seed)
        if is_held.any():
            rows = counting.with_context_column(holdout.labelled_rows(texts.filter(is_held)))
            held_out.append(config.workspace.stage("held_out", f"{number:05}", rows))
            texts = texts.filter(~is_held)
    listed_phrases = frozenset(filter(is_phrase, config.listed_words or ()))
    if settings.phrases or listed_phrases:
        texts = counting.with_phrases(texts, None if settings.phrases else listed_phrases, settings.rule)
    return Bucket(number, layout, StoredTexts.write(texts, config.workspace), held_out, by_language)


def _as_rows(batch: Batch, number: str | None, config: BuildConfig) -> RowBatch:
    """Convert a batch that was read into `RowBatch`, merging its duplicates and staging its rejected rows.

    `number` names the file of rejected rows. With `no_examples`, those keep no excerpt of their text.
    """
    rejected = batch.rejected
    if config.settings.no_examples:
        rejected = [row._replace(excerpt="") for row in rejected]
    files = stage_rejected(rejected, number, config.workspace)
    return RowBatch(counting.distinct_rows(batch.packed(), batch.positive), batch.tally, files)


def word_counts(shard: int, counts: pa.Table, config: BuildConfig) -> WordCounts:
    """Wrap one shard's `counts` of words, dropping the rare and private words if `no_examples` is set.

    A table that stores no text must not spell one out through its rare words.
    """
    if not config.settings.no_examples:
        return WordCounts(shard, counts)
    shareable = counting.shareable_counts(counts, config.settings.min_count, config.listed_words or ())
    n_before, n_after = (int((~counting.are_phrases(rows)).sum()) for rows in (counts, shareable))
    return WordCounts(shard, shareable, n_before - n_after)


def bucket_size(bucket: Bucket) -> CorpusCounts:
    """Return the counts of one bucket's texts and word occurrences, which add up to those of the corpus."""
    texts = bucket.texts
    columns = texts["copies"], texts["positives"], pc.list_value_length(texts["words"])
    n_texts, n_positive, n_occurrences = (pc.sum(column).as_py() or 0 for column in columns)
    markers = languages.count_markers(pc.list_flatten(texts["words"]))
    return CorpusCounts(
        n_texts,
        n_positive,
        n_occurrences,
        digest=counting.content_digest(texts),
        distinct=len(texts),
        english=markers.english,
        foreign=markers.foreign,
        by_language=bucket.by_language,
    )


def corpus_statistics(
    tally: Tally,
    size: CorpusCounts,
    words: Sequence[pa.Table],
    files: Sequence[StagedFile],
    layout: Layout,
    config: BuildConfig,
) -> CorpusStats:
    """Return the statistics of the whole corpus, or raise `UsageError` if it does not suit the build.

    Args:
        tally: The counts of the rows that were read and rejected.
        size: The counts of all buckets and shards, added up.
        words: Each shard's rows of the lexicon.
        files: The staged files of rejected and held-out rows.
        layout: The numbers of buckets and shards.
        config: The build's configuration.
    """
    with config.workspace.step():
        _check_rows_with_advice(
            tally, [file for file in files if file.shard["path"].startswith("rejected/")], config
        )
        no_words = lexicon_rows(counting.COUNTS.empty_table(), 1, None)
        is_raw = config.classifier.activation == "none"
        markers = languages.Markers(size.english, size.foreign, size.occurrences)
        language = config.settings.language
        left_out = 0
        if config.settings.only_language:
            left_out = size.by_language.total() - size.by_language[language or ""]
            if not size.texts:
                raise UsageError(
                    f"No text of the corpus is detected as the `language` {language}. Leave that one out."
                )
        stats = CorpusStats(
            layout=layout,
            size=replace(size, other_language=left_out),
            held_out=tally.texts - size.texts - left_out,
            labelled=bool(tally.labels),
            reasons=tally.reasons,
            fingerprint=fingerprint([size.digest % 2**64, size.texts, size.positive]),
            lexicon=Lexicon(
                pa.concat_tables([no_words, *words]).sort_by("word"), config.settings.rule, is_raw
            ),
            files=list(files),
            warnings=[],
            language=language or ("en" if markers.is_english else None),
            budget=config.budget.texts if config.budget else None,
        )
        return replace(stats, warnings=_check_corpus(stats, config))


def training_settings(stats: CorpusStats, config: BuildConfig) -> TrainingInfo:
    """Return the counts and settings that a classifier which learns from the corpus is trained with."""
    size, settings = stats.size, config.settings
    return TrainingInfo(size.texts, size.positive, size.occurrences, settings.min_count, settings.seed)


def _check_rows_with_advice(tally: Tally, rejected: list[StagedFile], config: BuildConfig) -> None:
    """Call `check_rows`, and add advice to use `no_labels` to its error if that would avoid the error."""
    settings = config.settings
    try:
        check_rows(tally, rejected, config.labels, settings.max_rejected, config.workspace)
    except UsageError as error:
        could_do_without = not (config.learner or settings.names_labels)
        if could_do_without and _passes_without_labels(tally, settings.max_rejected):
            raise UsageError(f"{error} This classifier can also do without: add `no_labels=True`.") from error
        raise


def _passes_without_labels(tally: Tally, max_rejected: float | None) -> bool:
    """Return whether the rows would pass their check if those rejected for their labels were accepted."""
    other_reasons = {
        reason: n for reason, n in tally.reasons.items() if reason not in (NO_LABEL, NOT_A_NUMBER)
    }
    try:
        check_tally(
            Tally(texts=tally.rows - sum(other_reasons.values()), reasons=other_reasons),
            None,
            max_rejected,
            "",
        )
    except UsageError:
        return False
    return True


def _check_corpus(stats: CorpusStats, config: BuildConfig) -> list[str]:
    """Raise `UsageError` if the counted corpus does not suit the settings, or else return any warnings.

    The errors are for missing labels, for having nothing to measure or to hold out, and for a corpus that
    differs from that of the table being extended. The warnings are about absent listed words, languages and
    training.
    """
    lexicon, hold_out = stats.lexicon, config.settings.hold_out
    extended = config.budget.extends if config.budget else None
    if (
        extended
        and not config.settings.dry_run
        and extended.manifest["input"]["fingerprint"] != stats.fingerprint
    ):
        raise UsageError(
            f"{extended.folder} already holds a table of other texts or labels. Add `overwrite=True`, or "
            "choose another `output`."
        )
    if not stats.labelled and config.learner:
        raise UsageError(f"`classifier` {config.classifier.name} learns from labels, and no text has one.")
    if hold_out and not stats.labelled:
        raise UsageError("`hold_out` keeps texts for an audit, which needs labels. Name `label_column`.")
    if hold_out and not stats.held_out:
        raise UsageError(f"`hold_out={hold_out}` set none of the texts aside. Give a larger share.")
    settings = config.settings
    if settings.measures_effects and not lexicon["wanted"].any():
        if config.listed_words is None:
            raise training_settings(stats, config).no_frequent_words_error()
        if settings.no_probes:
            raise UsageError(
                "No word of `words` occurs in the corpus. Check both, or leave out `no_probes=True`."
            )
    frequent = lexicon.table.filter(lexicon["frequent"]).select(["word", "n_texts"]).to_pydict()
    warnings = config.replacer.check_language(dict(zip(frequent["word"], frequent["n_texts"], strict=True)))
    if settings.measures_effects and (absent := sorted(set(config.listed_words or ()) - set(lexicon.words))):
        outcome = "not measured" if settings.no_probes else "only probed"
        examples = abbreviated_list(list(map(key_with_spaces, absent)))
        warnings.append(f"These listed words are not in the corpus, so they are {outcome}: {examples}")
    if left_out := stats.size.other_language:
        warnings.append(
            f"{left_out:,} texts are not detected as {stats.language}, so they are left out of its table."
        )
    elif mixed := mixed_warning(stats.size.by_language, stats.language):
        warnings.append(mixed)
    if config.learner:
        warnings += config.learner.check_corpus(
            lexicon, training_settings(stats, config), config.replacer.listed
        )
    return warnings
