"""From measured masks to the files and the manifest of each target's table."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds import refusals
from causal_ate.builds.budget_planning import FITS, open_fit_ledger, open_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Masks, Tabulated, Work
from causal_ate.builds.mask_plans import results_of
from causal_ate.builds.score_cache import MOST_NOISE
from causal_ate.estimator import agreement, columns, counting, effects, examples, holdout, planning
from causal_ate.estimator.all_clear import Evidence, why_not_clear
from causal_ate.estimator.arrow_tables import concat, of_target
from causal_ate.estimator.rows import word_rows
from causal_ate.runtime.ledger import Spending
from causal_ate.runtime.shards import read_shard
from causal_ate.runtime.workspace import Staged
from causal_ate.table import publishing, table_format
from causal_ate.table.manifest import BudgetRecord, Manifest
from causal_ate.table.store import Store
from causal_ate.text.phrases import spelt

# Of each word, by the name under which `stage_words` takes them.
PARTIALS = {"sums": effects.SUMS, "masses": effects.MASSES, "examples": examples.CANDIDATES}


def partials(measured: Masks, stats: CorpusStats, config: BuildConfig) -> Iterator[tuple[str, int, pa.Table]]:
    """One bucket's share of each of `PARTIALS`, for each target."""
    masses = effects.replacement_masses(measured.masks)
    passed_over, flag_at = measured.passed_over, config.settings.flag_at
    for target in range(len(config.tables)):
        yield (
            "sums",
            target,
            effects.effect_sums(measured.masks, target, stats.lexicon, flag_at, passed_over),
        )
        yield "sums", target, effects.refusal_sums(measured.refused)
        yield "masses", target, masses
        if not config.settings.no_examples:
            rows = examples.candidates(
                measured.masks, measured.texts, target, flag_at, stats.labelled, stats.lexicon.rule
            )
            yield "examples", target, rows


def score_levels(measured: Masks, config: BuildConfig) -> Iterator[pa.Table]:
    scored = measured.masks if measured.proxied is None else measured.proxied
    for target in range(len(config.tables)):
        is_raw = config.classifier.activation == "none"
        yield agreement.score_levels(scored, measured.texts, target, config.settings.flag_at, is_raw)


def stage_words(
    target: int, shard: int, found: dict[str, list[pa.Table]], stats: CorpusStats, config: BuildConfig
) -> Iterator[Staged]:
    """`found` has one shard's `counts` and its combined `PARTIALS`, but the sums of all shards."""
    sums, masses, candidates = (concat(list(found[name]), schema) for name, schema in PARTIALS.items())
    counts = concat(list(found["counts"]), counting.COUNTS)
    is_phrase, lexicon = counting.are_phrases, stats.lexicon
    phrases = counts.filter(
        is_phrase(counts) & pc.is_in(counts["word"], lexicon.table["word"].combine_chunks()).to_numpy()
    )
    phrases = phrases.filter(lexicon.of(phrases["word"])["measured"].astype(bool))
    # Apart, so that asking for phrases changes no word's interval.
    tables = {
        "words": word_rows(
            counts.filter(~is_phrase(counts)), sums.filter(~is_phrase(sums)), masses, lexicon, stats.labelled
        ),
        "phrases": word_rows(phrases, sums.filter(is_phrase(sums)), masses, lexicon, stats.labelled),
        "examples": examples.chosen(candidates),
    }
    for folder, table in tables.items():
        if len(table):
            yield config.workspace.stage(folder, f"{shard:05}", counting.spelt_out(table), target)


def stage_bucket(measured: Masks, stats: CorpusStats, config: BuildConfig) -> Iterator[Staged]:
    """The side files that follow the texts and not the words."""
    masks, texts, number, stage = (
        measured.masks,
        measured.texts,
        f"{measured.bucket:05}",
        config.workspace.stage,
    )
    if len(seen := holdout.seen_rows(texts, stats.size.texts)):
        yield stage("seen", number, seen)
    if measured.proxied is not None:
        yield from _stage_first_pass(measured.proxied, f"{number}-1", stats, config)
    for target in range(len(config.tables)):
        rows = effects.contexts(masks, texts["text_id"], target, stats.lexicon, measured.passed_over)
        if len(rows):
            yield stage("contexts", number, counting.spelt_out(rows), target)
    if not len(masks):
        return
    if config.stores_results:
        schema = planning.RESULTS if config.replacer.is_reusable else planning.MEASURED
        yield stage("results", number, masks.select(schema.names))
    if config.replacer.is_reusable:
        yield stage(
            "replacements", number, counting.spelt_out(masks.select(["word", *planning.STORED.names]))
        )
    if config.settings.save_effects:
        rows = counting.spelt_out(masks.select(["word", "text_id", "start", "end", "copies"]))
        for target in range(len(config.tables)):
            yield stage(
                "effects",
                number,
                rows.append_column("effect", [of_target(masks, "effects", target)]),
                target,
            )
        saved = texts.select(["text_id", "text"]).take(pc.unique(masks["row"]))
        yield stage("texts", number, counting.with_contexts_apart(saved))


def _stage_first_pass(
    proxied: pa.Table, number: str, stats: CorpusStats, config: BuildConfig
) -> Iterator[Staged]:
    if config.stores_results and len(proxied):
        depth = (stats.after_screen or config.sampling).first_depth
        rows = proxied.drop_columns("depth").append_column("depth", [[depth] * len(proxied)])
        yield config.workspace.stage("results", number, rows.select(planning.RESULTS.names))


def bucket_work(measured: Masks) -> Work:
    scored = (each for each in (measured.masks, measured.proxied) if each is not None)
    rows = pa.concat_tables(each.filter(each["any_window"]).select(["row"]) for each in scored)
    windowed = measured.texts["copies"].take(pc.unique(rows["row"]))
    return measured.work + Work(windowed_texts=sum(windowed.to_pylist()))


def without_effects(stats: CorpusStats, config: BuildConfig) -> Tabulated:
    words = config.workspace.stage("words", "00000", columns.ALL.empty_table())
    return Tabulated([words], Work(), agreement.LEVELS.empty_table())


def table_so_far(tabulated: Tabulated, target: int, stats: CorpusStats, config: BuildConfig) -> Store:
    """Its words and phrases, before it is published."""

    def rows(folder: str) -> pa.Table:
        files = (file for file in tabulated.files if file.shard["path"].startswith(f"{folder}/"))
        own = [read_shard(file.root, file.shard) for file in files if file.target in (None, target)]
        return concat(own, columns.ALL).sort_by("word")

    return Store(rows("words"), _manifest(tabulated, target, stats, config, {}), rows("phrases") or None)


def publish_tables(
    tabulated: Tabulated,
    stats: CorpusStats,
    config: BuildConfig,
    timings: dict[str, float],
    job: str,
    started: float,
) -> list[str]:
    """Returns the tables' folders. `timings` has the jobs before the one that began at `started`."""
    workspace, files = config.workspace, [*tabulated.files, *stats.files]
    if config.learner and (rows := config.learner.stored_rows(stats.lexicon)) is not None:
        files.append(workspace.stage("classifier", "00000", rows))
    ledger = open_ledger(config, stats.budget)
    if not config.learner and len(scores := ledger.table()):
        files.append(workspace.stage(table_format.SCORES, "00000", scores))
    fit_ledger = open_fit_ledger(config)
    if config.replacer.is_reusable and len(fits := fit_ledger.table()):
        files.append(workspace.stage(FITS, "00000", fits))
    refused = refusals.gathered(workspace)
    if len(refused) and not config.settings.no_examples:
        files.append(workspace.stage(refusals.FOLDER, "00000", refused))
    is_stored = bool(config.budget and config.budget.extends) or ledger.has_earlier_scores()
    evidence = Evidence(
        classifier_fault=config.classifier.untestable,
        is_unconfirmed=is_stored and not config.classifier.is_known_by_revision,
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
    finished = [results_of(stats, config).folder, ledger.folder, fit_ledger.folder]
    if n_forgotten := ledger.n_forgotten():
        for manifest in manifests.values():
            cast(Manifest, manifest)["work"] |= {"masks_resumed": 0, "scores_set_aside": n_forgotten}
    with workspace.step():
        publishing.publish(workspace, manifests, files, finished)
    return list(manifests)


def _budget_record(spending: Spending, stats: CorpusStats, config: BuildConfig) -> dict[str, BudgetRecord]:
    if not (config.budget and stats.budget):
        return {}
    record: BudgetRecord = {
        "texts": stats.budget,
        "seconds": config.budget.seconds,
        "is_default": config.budget.is_default,
        "spent": spending.texts,
        "planned": spending.planned,
        "words_left_out": stats.words_left_out,
        "request": config.request,
    }
    return {"budget": record}


def _manifest(
    tabulated: Tabulated,
    target: int,
    stats: CorpusStats,
    config: BuildConfig,
    timings: dict[str, float],
    refused: int = 0,
) -> Manifest:
    """Publishing lists the shards."""
    opening, lexicon, size = list(config.tables.values())[target], stats.lexicon, stats.size
    work, spent, has_effects = tabulated.work, tabulated.work + stats.spent, config.settings.measures_effects
    measured = lexicon["measured"] & has_effects
    settings = opening["settings"].copy()
    if stats.after_screen and stats.after_screen.subsampling:
        settings["max_contexts"] = stats.after_screen.max_contexts
    if not stats.labelled:
        settings["label_column"] = None
    found: dict[str, object] = {
        "settings": settings,
        "build_id": config.workspace.build_id,
        "method": config.method,
        "scoring": config.scoring,
        "input": {
            "fingerprint": stats.fingerprint,
            "is_english": stats.language == "en",
            "files": list(config.files),
            "reading": config.settings.file_options,
            "absent_words": sorted(map(spelt, set(config.listed_words or ()) - set(lexicon.words))),
        },
        "counts": {
            "texts": size.texts,
            "positive": size.positive if stats.labelled else None,
            "held_out": stats.held_out,
            "other_language": size.other_language,
            "rejected": sum(stats.reasons.values()),
            "rejected_by_reason": stats.reasons,
            "words": size.words * has_effects,
            "withheld_words": size.withheld * has_effects,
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
        "scored": agreement.summary(tabulated.levels, target) if stats.labelled and work.masks else None,
        "shards": [],
    }
    return cast(Manifest, {**opening, **found})


def table_warnings(folder: str, config: BuildConfig) -> list[str]:
    """If the classifier changed, refused texts or disagrees with the labels, which a learner has seen."""
    manifest = table_format.read_manifest(folder)
    doubt = not config.learner and agreement.agreement_warning(manifest["scored"])
    changed = (count := manifest["work"].get("scores_set_aside")) and (
        f"`classifier` {config.classifier.name} has changed since {count:,} results were stored, or its "
        f"scores vary by more than {MOST_NOISE}. Those results were not used, and their work was done again."
    )
    return [warning for warning in (changed, refusals.warning(folder, manifest), doubt) if warning]
