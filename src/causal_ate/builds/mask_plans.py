"""A bucket's masks, with the earlier results that still hold for them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.builds.budget_planning import open_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, CorpusStats, Earlier, Masks, Work
from causal_ate.estimator import planning, sampling
from causal_ate.estimator.arrow_tables import concat, matrix
from causal_ate.estimator.planning import Piece
from causal_ate.estimator.sampling import Cost, Sampling
from causal_ate.estimator.subsampling import strength_proxies, subsample
from causal_ate.runtime.checkpoints import Results

# Enough pieces to keep a cluster busy, each large enough to be worth a file.
_PIECES = 64
_LARGEST_PIECE = 8192
_SMALLEST_PIECE = 256
_SMALLEST_PIECE_OF_CALLS = 16  # a function or a server may take long over each text
_SMALLEST_GPU_PIECE = 4096  # fills a GPU's token budget
_MASKS_PER_PROXIED_TEXT = 8  # about, and they share its passes


def results_of(stats: CorpusStats, config: BuildConfig) -> Results:
    return config.workspace.results(config.fingerprint(stats.fingerprint))


class Found(NamedTuple):
    """All that concerns one bucket: its draws, and the results of earlier attempts and of reused tables."""

    bucket: Bucket
    draws: list[pa.Table]
    finished: list[pa.Table]
    reused: list[pa.Table]
    replacements: list[pa.Table]


def plan_bucket(found: Found, sizes: Sampling, stats: CorpusStats, config: BuildConfig) -> Masks:
    bucket, finished = found.bucket, planning.as_measured(found.finished)
    earlier = Earlier(
        finished, planning.as_measured(found.reused), concat(found.replacements, planning.STORED)
    )
    draws = concat(found.draws, sampling.DRAWS)
    planned = planning.plan_masks(bucket.texts, draws, stats.lexicon, sampling_of(sizes, stats, config))
    masks, work = _with_earlier(planned, earlier, stats, config)
    work += Work(stored=len(finished))
    return Masks(bucket.number, bucket.stored, masks, work, earlier if sizes.subsampling else None)


def sampling_of(sizes: Sampling, stats: CorpusStats, config: BuildConfig) -> Sampling:
    """A screen may have changed the main sample."""
    return stats.after_screen if stats.after_screen and sizes == config.sampling else sizes


def subsample_bucket(proxied: Masks, scale: float, stats: CorpusStats, config: BuildConfig) -> Masks:
    """From a finished first pass to the masks that are to be perturbed."""
    subsampling = sampling_of(config.sampling, stats, config).subsampling
    assert subsampling
    assert proxied.earlier
    masks, words = proxied.masks, stats.lexicon.of(proxied.masks["word"])
    if stats.after_screen and len(masks):
        proxies = strength_proxies(matrix(masks["scores"]), matrix(words.table["strengths"]))
        masks = masks.drop_columns("effects").append_column("effects", [pa.array(proxies.tolist())])
    flag_at = config.settings.flag_at if stats.labelled else None
    subsampled = subsample(masks, words["size"], subsampling, flag_at, scale)
    masks, work = _with_earlier(subsampled.filter(subsampled["chosen"]), proxied.earlier, stats, config)
    work += proxied.work.passes()
    return Masks(proxied.bucket, proxied.stored, masks, work, proxied=subsampled, refused=proxied.refused)


def _with_earlier(
    masks: pa.Table, earlier: Earlier, stats: CorpusStats, config: BuildConfig
) -> tuple[pa.Table, Work]:
    """Give each mask what earlier work has for it, and say whether that work has paid for its texts."""
    resumed = len(masks) - planning.with_results(masks, earlier.finished)["effects"].null_count
    results = planning.as_measured([earlier.finished, earlier.reused])
    masks = planning.with_results(masks, results, earlier.replacements)
    is_paid = masks["effects"].is_valid().to_numpy()
    if is_paid.any() and not config.classifier.is_known_by_revision:
        # Its effects are worked out again from the stored scores, so that those get the one check.
        replacements = masks.select(planning.STORED.names)[: None if config.replacer.is_reusable else 0]
        masks = planning.with_results(masks, planning.as_measured([]), replacements)
        if open_ledger(config, stats.budget).n_forgotten():
            is_paid, resumed = np.zeros_like(is_paid), 0
    pending = planning.pending(masks)
    unpaid = masks.filter(~is_paid)
    return masks.append_column("is_paid", [is_paid]), Work(
        masks=len(masks),
        resumed=resumed,
        reused=len(masks) - resumed - unpaid["replacements"].null_count,
        pending=len(pending),
        pending_texts=len(set(pending["row"].to_pylist())),
        need_replacements=unpaid["replacements"].null_count,
    )


def pending_pieces(planned: Masks, size: int, config: BuildConfig) -> Iterator[Piece]:
    masks = planning.pending(planned.masks)
    return planning.cut_pieces(planned.bucket, masks, planned.texts, size, config.reach, config.settings.rule)


def piece_size(work: Work, is_proxy_pass: bool, config: BuildConfig) -> int:
    smallest = _SMALLEST_GPU_PIECE if config.placement.device.startswith("cuda") else _SMALLEST_PIECE
    if config.classifier.cost is Cost.CALL and not config.replacer.model:
        smallest = _SMALLEST_PIECE_OF_CALLS
    scale = _MASKS_PER_PROXIED_TEXT if is_proxy_pass else 1
    return min(max(work.pending // _PIECES, scale * smallest), scale * _LARGEST_PIECE)


def complete(planned: Masks, results: Iterable[tuple[pa.Table, Work]]) -> Masks:
    """Gives each mask one result, however often a runner repeated it."""
    rows, passes = zip(*results, (planning.finished(planned.masks), planned.work), strict=True)
    masks = planning.with_results(planned.masks, planning.as_measured(rows))
    if missing := masks["effects"].null_count:
        raise RuntimeError(f"The runner lost the results of {missing} masks. Run the build again.")
    masks, refused = planning.without_refused(masks)
    return replace(planned, masks=masks, work=Work.total(passes), refused=planned.refused + refused)
