"""From a corpus's rows to buckets of distinct texts and its statistics, or to its refusal."""

import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, CorpusStats, Layout, Rows, Size, StoredTexts, WordCounts
from causal_ate.builds.language import mixed_warning
from causal_ate.classifiers.protocol import Training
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
    pair_rows,
    read_batches,
)
from causal_ate.corpus.rows import NO_LABEL, NOT_A_NUMBER
from causal_ate.corpus.word_lists import some
from causal_ate.errors import UsageError
from causal_ate.estimator import counting, holdout
from causal_ate.estimator.lexicon import Lexicon, lexicon_rows
from causal_ate.groups.detection import languages_of
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.workspace import Staged, Workspace
from causal_ate.table import publishing
from causal_ate.text import languages
from causal_ate.text.phrases import is_phrase, spelt

_REJECTED = pa.schema(dict.fromkeys(Rejected._fields, pa.string()))


def stage_rejected(rows: Sequence[Rejected], number: str | None, workspace: Workspace) -> list[Staged]:
    """`number` keeps the files in the corpus's order, where it has one."""
    if not rows:
        return []
    table = pa.Table.from_pylist([row._asdict() for row in rows], _REJECTED)
    return [workspace.stage("rejected", number or str(uuid.uuid4().int), table)]


def check_rows(
    tally: Tally,
    rejected: Sequence[Staged],
    labels: LabelRule | None,
    max_rejected: float | None,
    workspace: Workspace,
) -> None:
    """A refusal that points to the rejected rows leaves them there."""
    folder = publishing.rejected_folder(workspace.output)
    try:
        check_tally(tally, labels, max_rejected, folder)
    except UsageError as error:
        if folder in str(error):
            publishing.keep_rejected(workspace.output, rejected)
        raise


def read_part(number: int, part: Part, config: BuildConfig) -> Iterator[Rows]:
    with config.workspace.step():
        for place, batch in enumerate(read_batches(part, config.labels)):
            yield _rows(batch, f"{number:05}-{place:05}", config)


def read_pairs(pairs: Sequence[Any], labelled: bool, config: BuildConfig) -> Iterator[Rows]:
    """Where no pair at all has a label, a missing one is no fault."""
    check_contexts(pairs, config.settings.context_column is not None)
    rows = (
        row if labelled or not isinstance(row, Row) else row._replace(label=None) for row in pair_rows(pairs)
    )
    for batch in batches_of(rows, config.labels):
        yield _rows(batch, None, config)


def gather_bucket(number: int, batches: list[pa.Table], layout: Layout, config: BuildConfig) -> Bucket:
    texts, settings = counting.gather_texts(batches, config.settings.rule), config.settings
    shown, held_out = languages_of(texts["words"].combine_chunks()), []
    by_language = Counter(
        {code: int(texts["copies"].to_numpy()[shown == code].sum()) for code in np.unique(shown).tolist()}
    )
    if settings.only_language:
        texts = texts.filter(shown == settings.language)
    if (
        settings.hold_out
        and (held := holdout.is_held_out(texts, settings.hold_out, settings.split_seed)).any()
    ):
        rows = counting.with_contexts_apart(holdout.labelled_rows(texts.filter(held)))
        held_out.append(config.workspace.stage("held_out", f"{number:05}", rows))
        texts = texts.filter(~held)
    listed = frozenset(filter(is_phrase, config.listed_words or ()))
    if settings.phrases or listed:
        texts = counting.with_phrases(texts, None if settings.phrases else listed, settings.rule)
    return Bucket(number, layout, StoredTexts.write(texts, config.workspace), held_out, by_language)


def _rows(batch: Batch, number: str | None, config: BuildConfig) -> Rows:
    rows = (
        [row._replace(excerpt="") for row in batch.rejected]
        if config.settings.no_examples
        else batch.rejected
    )
    rejected = stage_rejected(rows, number, config.workspace)
    return Rows(counting.distinct_rows(batch.packed(), batch.positive), batch.tally, rejected)


def word_counts(shard: int, counts: pa.Table, config: BuildConfig) -> WordCounts:
    """A table that stores no text must not spell one out in its rare words, so they go no further."""
    if not config.settings.no_examples:
        return WordCounts(shard, counts)
    kept = counting.shareable(counts, config.settings.min_count, config.listed_words or ())
    before, after = (int((~counting.are_phrases(rows)).sum()) for rows in (counts, kept))
    return WordCounts(shard, kept, before - after)


def bucket_size(bucket: Bucket) -> Size:
    texts = bucket.texts
    columns = texts["copies"], texts["positives"], pc.list_value_length(texts["words"])
    copies, positives, occurrences = (pc.sum(column).as_py() or 0 for column in columns)
    markers = languages.count_markers(pc.list_flatten(texts["words"]))
    return Size(
        copies,
        positives,
        occurrences,
        digest=counting.content_digest(texts),
        distinct=len(texts),
        english=markers.english,
        foreign=markers.foreign,
        by_language=bucket.by_language,
    )


def corpus_statistics(
    tally: Tally,
    size: Size,
    words: Sequence[pa.Table],
    files: Sequence[Staged],
    layout: Layout,
    config: BuildConfig,
) -> CorpusStats:
    """`words` has each shard's rows of the lexicon."""
    with config.workspace.step():
        _check_rows(tally, [file for file in files if file.shard["path"].startswith("rejected/")], config)
        no_words = lexicon_rows(counting.COUNTS.empty_table(), 1, None)
        is_raw = config.classifier.activation == "none"
        markers = languages.Markers(size.english, size.foreign, size.occurrences)
        language = config.settings.language
        left_out = (
            size.by_language.total() - size.by_language[language or ""]
            if config.settings.only_language
            else 0
        )
        if config.settings.only_language and not size.texts:
            raise UsageError(f"No text of the corpus shows the `language` {language}. Leave that one out.")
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
            budget=config.budget and config.budget.texts,
        )
        return replace(stats, warnings=_check_counts(stats, config))


def training(stats: CorpusStats, config: BuildConfig) -> Training:
    size, settings = stats.size, config.settings
    return Training(size.texts, size.positive, size.occurrences, settings.min_count, settings.seed)


def _check_rows(tally: Tally, rejected: list[Staged], config: BuildConfig) -> None:
    settings = config.settings
    try:
        check_rows(tally, rejected, config.labels, settings.max_rejected, config.workspace)
    except UsageError as error:
        could_do_without = not (config.learner or settings.names_labels)
        if could_do_without and _passes_without_labels(tally, settings.max_rejected):
            raise UsageError(f"{error} This classifier can also do without: add `no_labels=True`.") from error
        raise


def _passes_without_labels(tally: Tally, max_rejected: float | None) -> bool:
    others = {reason: n for reason, n in tally.reasons.items() if reason not in (NO_LABEL, NOT_A_NUMBER)}
    try:
        check_tally(Tally(texts=tally.rows - sum(others.values()), reasons=others), None, max_rejected, "")
    except UsageError:
        return False
    return True


def _check_counts(stats: CorpusStats, config: BuildConfig) -> list[str]:
    """Returns warnings for the user."""
    lexicon, hold_out = stats.lexicon, config.settings.hold_out
    extended = config.budget and config.budget.extends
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
            raise training(stats, config).nothing_frequent()
        if settings.no_probes:
            raise UsageError(
                "No word of `words` occurs in the corpus. Check both, or leave out `no_probes=True`."
            )
    frequent = lexicon.table.filter(lexicon["frequent"]).select(["word", "n_texts"]).to_pydict()
    warnings = config.replacer.check_language(dict(zip(*frequent.values(), strict=True)))
    if settings.measures_effects and (absent := sorted(set(config.listed_words or ()) - set(lexicon.words))):
        outcome = "not measured" if settings.no_probes else "only probed"
        warnings.append(f"Not in the corpus, so {outcome}: {some(list(map(spelt, absent)))}")
    if left_out := stats.size.other_language:
        warnings.append(
            f"{left_out:,} texts do not show the language {stats.language}, and are left out of its table."
        )
    elif mixed := mixed_warning(stats.size.by_language, stats.language):
        warnings.append(mixed)
    if config.learner:
        warnings += config.learner.check_corpus(lexicon, training(stats, config), config.replacer.listed)
    return warnings
