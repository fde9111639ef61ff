"""Turns measured masks into the files and the manifest of each target's table."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds import refusals
from causal_ate.builds.budget_planning import FITS, open_fit_ledger, open_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import BucketMasks, CorpusStats, StagedTables, Work
from causal_ate.builds.mask_plans import result_store
from causal_ate.builds.score_cache import MAX_NOISE
from causal_ate.estimator import agreement, columns, counting, effects, examples, holdout, planning
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.arrow_tables import concat, target_values
from causal_ate.estimator.rows import word_rows
from causal_ate.runtime.ledger import Spending
from causal_ate.runtime.shards import read_shard
from causal_ate.runtime.workspace import StagedFile
from causal_ate.table import publishing, table_format
from causal_ate.table.manifest import BudgetRecord, Manifest
from causal_ate.table.store import Store
from causal_ate.text.phrases import key_with_spaces

# The schemas of the aggregates that each bucket contributes for a word, by the names that `stage_words`
# knows: sums of effects, the probability of each replacement, and candidates for examples.
PARTIALS = {
    "sums": effects.EFFECT_SUMS,
    "masses": effects.REPLACEMENT_MASSES,
    "examples": examples.CANDIDATES,
}


def partial_aggregates(
    measured: BucketMasks, stats: CorpusStats, config: BuildConfig
) -> Iterator[tuple[str, int, pa.Table]]:
    """Yield one bucket's aggregates by word, to be combined with those of the other buckets.

    Each is a name from `PARTIALS`, the index of a target, and a table with that name's schema.
    """
    masses = effects.replacement_masses(measured.masks)
    passed_over, flag_at = measured.passed_over, config.settings.flag_at
    for target in range(len(config.tables)):
        sums = effects.effect_sums(measured.masks, target, stats.lexicon, flag_at, passed_over)
        yield "sums", target, sums
        yield "sums", target, effects.refusal_sums(measured.refused)
        yield "masses", target, masses
        if not config.settings.no_examples:
            rows = examples.candidate_examples(
                measured.masks, measured.texts, target, flag_at, stats.labelled, stats.lexicon.rule
            )
            yield "examples", target, rows


def score_levels(measured: BucketMasks, config: BuildConfig) -> Iterator[pa.Table]:
    """Yield, for each target, a histogram of the scores of a bucket's texts by label.

    The histograms later show how well the classifier agrees with the labels.
    """
    scored = measured.masks if measured.proxied is None else measured.proxied
    for target in range(len(config.tables)):
        is_raw = config.classifier.activation == "none"
        yield agreement.score_histogram(scored, measured.texts, target, config.settings.flag_at, is_raw)


def stage_words(
    target: int, shard: int, aggregates: dict[str, list[pa.Table]], stats: CorpusStats, config: BuildConfig
) -> Iterator[StagedFile]:
    """Estimate the effects of one shard's words for one target, and stage its words, phrases and examples.

    Args:
        target: The index of the target.
        shard: The number of the shard of words.
        aggregates: The shard's word counts under "counts", and its combined aggregates under each name of
            `PARTIALS`. Those under "sums" cover all shards, since an interval depends on the other words too.
        stats: The statistics of the corpus.
        config: The build's configuration.

    Yields:
        A staged file for each of the three that has any rows.
    """
    sums, masses, candidates = (concat(list(aggregates[name]), schema) for name, schema in PARTIALS.items())
    counts = concat(list(aggregates["counts"]), counting.COUNTS)
    is_phrase, lexicon = counting.are_phrases, stats.lexicon
    phrases = counts.filter(
        is_phrase(counts) & pc.is_in(counts["word"], lexicon.table["word"].combine_chunks()).to_numpy()
    )
    phrases = phrases.filter(lexicon.for_words(phrases["word"])["measured"].astype(bool))
    # Words and phrases are estimated apart, so that asking for phrases changes no word's interval.
    tables = {
        "words": word_rows(
            counts.filter(~is_phrase(counts)), sums.filter(~is_phrase(sums)), masses, lexicon, stats.labelled
        ),
        "phrases": word_rows(phrases, sums.filter(is_phrase(sums)), masses, lexicon, stats.labelled),
        "examples": examples.choose_examples(candidates),
    }
    for folder, table in tables.items():
        if len(table):
            yield config.workspace.stage(
                folder, f"{shard:05}", counting.with_phrases_spelt_out(table), target
            )


def stage_bucket(measured: BucketMasks, stats: CorpusStats, config: BuildConfig) -> Iterator[StagedFile]:
    """Stage the side files that are split by bucket of texts, and not by word, and yield them.

    They are the hashes of the texts (`seen`) and each word's effect in each text (`contexts`). Depending on
    the settings they also include `results` and `replacements` for reuse, and the saved `effects` and
    `texts`.
    """
    masks, texts = measured.masks, measured.texts
    number, stage = f"{measured.bucket:05}", config.workspace.stage
    if len(seen := holdout.recorded_hashes(texts, stats.size.texts)):
        yield stage("seen", number, seen)
    if measured.proxied is not None:
        yield from _stage_first_pass(measured.proxied, f"{number}-1", stats, config)
    for target in range(len(config.tables)):
        rows = effects.effects_by_text(masks, texts["text_id"], target, stats.lexicon, measured.passed_over)
        if len(rows):
            yield stage("contexts", number, counting.with_phrases_spelt_out(rows), target)
    if not len(masks):
        return
    if config.stores_results:
        schema = planning.RESULTS if config.replacer.is_reusable else planning.MEASURED
        yield stage("results", number, masks.select(schema.names))
    if config.replacer.is_reusable:
        replacements = masks.select(["word", *planning.STORED_REPLACEMENTS.names])
        yield stage("replacements", number, counting.with_phrases_spelt_out(replacements))
    if config.settings.save_effects:
        rows = counting.with_phrases_spelt_out(masks.select(["word", "text_id", "start", "end", "copies"]))
        for target in range(len(config.tables)):
            with_effects = rows.append_column("effect", [target_values(masks, "effects", target)])
            yield stage("effects", number, with_effects, target)
        saved = texts.select(["text_id", "text"]).take(pc.unique(masks["row"]))
        yield stage("texts", number, counting.with_context_column(saved))


def _stage_first_pass(
    proxied: pa.Table, number: str, stats: CorpusStats, config: BuildConfig
) -> Iterator[StagedFile]:
    """Stage the scores and proxies of a bucket's first pass for reuse, if the table stores results."""
    if config.stores_results and len(proxied):
        # Subsampling has overwritten each mask's `depth` with its number of draws. A later build looks for
        # these results under the depth that marks a first pass.
        depth = (stats.after_screen or config.sampling).first_depth
        rows = proxied.drop_columns("depth").append_column("depth", [[depth] * len(proxied)])
        yield config.workspace.stage("results", number, rows.select(planning.RESULTS.names))


def bucket_work(measured: BucketMasks) -> Work:
    """Return a measured bucket's counts of work, adding the texts that a model read only in part."""
    scored = (masks for masks in (measured.masks, measured.proxied) if masks is not None)
    rows = pa.concat_tables(masks.filter(masks["any_window"]).select(["row"]) for masks in scored)
    windowed = measured.texts["copies"].take(pc.unique(rows["row"]))
    return measured.work + Work(windowed_texts=sum(windowed.to_pylist()))


def without_effects(stats: CorpusStats, config: BuildConfig) -> StagedTables:
    """Return the start of a table that measures no effects, as `probe` makes: an empty file of words."""
    words = config.workspace.stage("words", "00000", columns.ALL.empty_table())
    return StagedTables([words], Work(), agreement.SCORE_HISTOGRAM.empty_table())


def table_so_far(tabulated: StagedTables, target: int, stats: CorpusStats, config: BuildConfig) -> Store:
    """Return one target's staged words and phrases as a table in memory, for the interventions to read."""

    def read_folder(folder: str) -> pa.Table:
        """Return the target's staged rows of this folder, sorted by word."""
        files = (file for file in tabulated.files if file.shard["path"].startswith(f"{folder}/"))
        tables = [read_shard(file.root, file.shard) for file in files if file.target in (None, target)]
        return concat(tables, columns.ALL).sort_by("word")

    return Store(
        read_folder("words"), _manifest(tabulated, target, stats, config, {}), read_folder("phrases") or None
    )


def publish_tables(
    tabulated: StagedTables,
    stats: CorpusStats,
    config: BuildConfig,
    timings: dict[str, float],
    job: str,
    started: float,
) -> list[str]:
    """Stage the last files, complete the manifests, and publish every target's table.

    Args:
        tabulated: The staged files and totals so far.
        stats: The statistics of the corpus.
        config: The build's configuration.
        timings: The seconds of each earlier job.
        job: The name under which the current job's time is recorded.
        started: When the current job began, as `time.time` gives it.

    Returns:
        The folders of the published tables.
    """
    workspace, files = config.workspace, [*tabulated.files, *stats.files]
    if config.learner and (rows := config.learner.stored_rows(stats.lexicon)) is not None:
        files.append(workspace.stage("classifier", "00000", rows))
    ledger = open_ledger(config, stats.budget)
    if not config.learner and len(scores := ledger.table()):
        files.append(workspace.stage(table_format.SCORES, "00000", scores))
    fit_ledger = open_fit_ledger(config)
    if config.replacer.is_reusable and len(fits := fit_ledger.table()):
        files.append(workspace.stage(FITS, "00000", fits))
    refused = refusals.read_all(workspace)
    if len(refused) and not config.settings.no_examples:
        files.append(workspace.stage(refusals.FOLDER, "00000", refused))
    uses_earlier_scores = bool(config.budget and config.budget.extends) or ledger.has_earlier_scores()
    evidence = Evidence(
        classifier_fault=config.classifier.untestable,
        is_unconfirmed=uses_earlier_scores and not config.classifier.is_known_by_revision,
    )
    timings = timings | {job: round(time.time() - started, 2)}
    manifests = {
        folder: {
            **_manifest(tabulated, target, stats, config, timings, len(refused)),
            "reason": why_not_clear(evidence) if config.settings.measures_effects else None,
            **_budget_record(ledger.spending(), stats, config),
            **{name: summaries[target] for name, summaries in tabulated.summaries.items()},
        }
        for target, folder in enumerate(config.tables)
    }
    finished = [result_store(stats, config).folder, ledger.folder, fit_ledger.folder]
    if n_forgotten := ledger.n_forgotten():
        for manifest in manifests.values():
            cast(Manifest, manifest)["work"] |= {"masks_resumed": 0, "scores_set_aside": n_forgotten}
    with workspace.step():
        publishing.publish(workspace, manifests, files, finished)
    return list(manifests)


def _budget_record(spending: Spending, stats: CorpusStats, config: BuildConfig) -> dict[str, BudgetRecord]:
    """Return the manifest's entry for the budget under the key "budget", or nothing if there is no budget."""
    if not (config.budget and stats.budget):
        return {}
    record: BudgetRecord = {
        "texts": stats.budget,
        "seconds": config.budget.seconds,
        "is_default": config.budget.is_default,
        "spent": spending.texts,
        "planned": spending.planned,
        "words_left_out": stats.words_left_out,
        "request": config.request_fingerprint,
    }
    return {"budget": record}


def _manifest(
    tabulated: StagedTables,
    target: int,
    stats: CorpusStats,
    config: BuildConfig,
    timings: dict[str, float],
    refused: int = 0,
) -> Manifest:
    """Return the manifest of one target's table, with its settings, input, counts and model work.

    `refused` is the number of texts that the classifier refused. The lists of files are left for publishing
    to fill in, and the caller adds the budget and the interventions' summaries.
    """
    header, lexicon, size = list(config.tables.values())[target], stats.lexicon, stats.size
    work, spent, has_effects = tabulated.work, tabulated.work + stats.spent, config.settings.measures_effects
    measured = lexicon["measured"] & has_effects
    settings = header["settings"].copy()
    if stats.after_screen and stats.after_screen.subsampling:
        settings["max_contexts"] = stats.after_screen.max_contexts
    if not stats.labelled:
        settings["label_column"] = None
    results: dict[str, object] = {
        "settings": settings,
        "build_id": config.workspace.build_id,
        "method": config.method_fingerprint,
        "scoring": config.scoring_fingerprint,
        "input": {
            "fingerprint": stats.fingerprint,
            "is_english": stats.language == "en",
            "files": list(config.files),
            "reading": config.settings.file_options,
            "absent_words": sorted(map(key_with_spaces, set(config.listed_words or ()) - set(lexicon.words))),
        },
        "counts": {
            "texts": size.texts,
            "positive": size.positive if stats.labelled else None,
            "held_out": stats.held_out,
            "other_language": size.other_language,
            "rejected": sum(stats.reasons.values()),
            "rejected_by_reason": stats.reasons,
            "words": size.words if has_effects else 0,
            "withheld_words": size.withheld if has_effects else 0,
            "measured_words": int((measured & ~lexicon.is_phrase).sum()),
            "phrases": int((measured & lexicon.is_phrase).sum()),
            "screened": stats.screened,
            "masks": work.masks,
            "windowed_texts": work.windowed_texts,
            "refused": refused,
        },
        "work": {
            "masks_resumed": work.resumed,
            "masks_reused": work.reused,
            "mlm_passes": spent.mlm_passes,
            "classifier_passes": spent.classifier_passes,
            "backward_passes": spent.backward_passes,
        },
        "timings": timings,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "scored": agreement.agreement_summary(tabulated.levels, target)
        if stats.labelled and work.masks
        else None,
        "shards": [],
    }
    return cast(Manifest, {**header, **results})


def table_warnings(folder: str, config: BuildConfig) -> list[str]:
    """Return the warnings about the published table in `folder`.

    They say that the classifier changed during the build, refused texts, or disagrees with the labels. The
    last is not checked for a classifier that was trained on those labels.
    """
    manifest = table_format.read_manifest(folder)
    warnings = []
    if n_set_aside := manifest["work"].get("scores_set_aside"):
        warnings.append(
            f"`classifier` {config.classifier.name} has changed since {n_set_aside:,} results were stored, "
            f"or its scores vary by more than {MAX_NOISE}. Those results were not used, and their work was "
            "done again."
        )
    if refused := refusals.warning(folder, manifest):
        warnings.append(refused)
    if not config.learner and (disagreement := agreement.agreement_warning(manifest["scored"])):
        warnings.append(disagreement)
    return warnings
