"""Plans the masks of a bucket, gives them any earlier results that still hold, and cuts them into pieces."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from causal_ate.builds.budget_planning import open_ledger
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, BucketMasks, CorpusStats, EarlierResults, Work
from causal_ate.estimator import planning, sampling
from causal_ate.estimator.arrow_tables import concat, to_matrix
from causal_ate.estimator.planning import Piece
from causal_ate.estimator.sampling import Cost, Sampling
from causal_ate.estimator.subsampling import strength_proxies, subsample
from causal_ate.runtime.checkpoints import ResultStore

# The masks are cut into about this many pieces, which is enough to keep a cluster busy.
_TARGET_PIECES = 64
# The limits on the masks of a piece. Each piece should be large enough to be worth a file.
_MAX_PIECE_SIZE = 8192
_MIN_PIECE_SIZE = 256
# A function or a server may take long over each text, so its pieces may be smaller.
_MIN_PIECE_SIZE_FOR_CALLS = 16
# It takes this many masks to fill a GPU's batches.
_MIN_PIECE_SIZE_ON_GPU = 4096
# In a proxy pass about this many masks share the passes of one text, so its pieces are that much larger.
_MASKS_PER_PROXIED_TEXT = 8


def result_store(stats: CorpusStats, config: BuildConfig) -> ResultStore:
    """Return the store of measured masks for this corpus and these settings, which all attempts share."""
    return config.workspace.results(config.fingerprint(stats.fingerprint))


class BucketInputs(NamedTuple):
    """Everything that is needed to plan one bucket's masks."""

    bucket: Bucket
    draws: list[pa.Table]  # the bucket's texts that were drawn into each word's sample
    finished: list[pa.Table]  # results from earlier attempts at this build
    reused: list[pa.Table]  # results of the same classifier, from reused tables
    replacements: list[pa.Table]  # replacements from reused tables, whatever their classifier


def plan_bucket(
    inputs: BucketInputs, sizes: Sampling, stats: CorpusStats, config: BuildConfig
) -> BucketMasks:
    """Return a bucket's masks: the occurrences of each measured word in its sampled texts.

    `sizes` is the sampling that is being planned. A mask that earlier work has measured comes with its
    result.
    """
    bucket, finished = inputs.bucket, planning.concat_results(inputs.finished)
    earlier = EarlierResults(
        finished,
        planning.concat_results(inputs.reused),
        concat(inputs.replacements, planning.STORED_REPLACEMENTS),
    )
    draws = concat(inputs.draws, sampling.DRAWS)
    planned = planning.plan_masks(
        bucket.texts, draws, stats.lexicon, effective_sampling(sizes, stats, config)
    )
    masks, work = _with_earlier_results(planned, earlier, stats, config)
    work += Work(stored=len(finished))
    return BucketMasks(bucket.number, bucket.stored, masks, work, earlier if sizes.subsampling else None)


def effective_sampling(sizes: Sampling, stats: CorpusStats, config: BuildConfig) -> Sampling:
    """Return the sampling `sizes`, or the one that a screen put in its place if it is the main sampling."""
    return stats.after_screen if stats.after_screen and sizes == config.sampling else sizes


def subsample_bucket(
    proxied: BucketMasks, scale: float, stats: CorpusStats, config: BuildConfig
) -> BucketMasks:
    """Choose which masks of a finished proxy pass are perturbed, and return them as the next plan.

    `scale` multiplies the rates at which they are chosen, and is below 1 where a budget is short.
    """
    subsampling = effective_sampling(config.sampling, stats, config).subsampling
    assert subsampling
    assert proxied.earlier
    masks, words = proxied.masks, stats.lexicon.for_words(proxied.masks["word"])
    if stats.after_screen and len(masks):
        # The first pass gave only scores. The proxies follow from each word's strength in the screen.
        proxies = strength_proxies(to_matrix(masks["scores"]), to_matrix(words.table["strengths"]))
        masks = masks.drop_columns("effects").append_column("effects", [pa.array(proxies.tolist())])
    flag_at = config.settings.flag_at if stats.labelled else None
    subsampled = subsample(masks, words["size"], subsampling, flag_at, scale)
    masks, work = _with_earlier_results(
        subsampled.filter(subsampled["chosen"]), proxied.earlier, stats, config
    )
    work += proxied.work.passes()
    return BucketMasks(
        proxied.bucket, proxied.stored, masks, work, proxied=subsampled, refused=proxied.refused
    )


def _with_earlier_results(
    masks: pa.Table, earlier: EarlierResults, stats: CorpusStats, config: BuildConfig
) -> tuple[pa.Table, Work]:
    """Give each mask the result and the replacements that earlier work has for it.

    Returns:
        The masks, with a column `is_paid` that says whether earlier work has already paid for their texts,
        and the counts of the masks that are resumed, reused and pending.
    """
    resumed = len(masks) - planning.with_results(masks, earlier.finished)["effects"].null_count
    results = planning.concat_results([earlier.finished, earlier.reused])
    masks = planning.with_results(masks, results, earlier.replacements)
    is_paid = masks["effects"].is_valid().to_numpy()
    if is_paid.any() and not config.classifier.is_known_by_revision:
        # The classifier may have changed. So its effects are dropped and worked out again from the stored
        # scores, which are checked for a change as they are used.
        replacements = (
            masks.select(planning.STORED_REPLACEMENTS.names) if config.replacer.is_reusable else None
        )
        masks = planning.with_results(masks, planning.concat_results([]), replacements)
        if open_ledger(config, stats.budget).n_forgotten():
            is_paid, resumed = np.zeros_like(is_paid), 0
    pending = planning.pending_masks(masks)
    unpaid = masks.filter(~is_paid)
    return masks.append_column("is_paid", [is_paid]), Work(
        masks=len(masks),
        resumed=resumed,
        reused=len(masks) - resumed - unpaid["replacements"].null_count,
        pending=len(pending),
        pending_texts=len(set(pending["row"].to_pylist())),
        need_replacements=unpaid["replacements"].null_count,
    )


def pending_pieces(planned: BucketMasks, size: int, config: BuildConfig) -> Iterator[Piece]:
    """Cut a bucket's unmeasured masks into pieces of up to `size` masks, each of which goes to one worker."""
    masks = planning.pending_masks(planned.masks)
    return planning.cut_pieces(planned.bucket, masks, planned.texts, size, config.reach, config.settings.rule)


def piece_size(work: Work, is_proxy_pass: bool, config: BuildConfig) -> int:
    """Return how many masks go into one piece, from the build's pending masks, its device and its models."""
    min_size = _MIN_PIECE_SIZE_ON_GPU if config.placement.device.startswith("cuda") else _MIN_PIECE_SIZE
    if config.classifier.cost is Cost.CALL and not config.replacer.model:
        min_size = _MIN_PIECE_SIZE_FOR_CALLS
    scale = _MASKS_PER_PROXIED_TEXT if is_proxy_pass else 1
    return min(max(work.pending // _TARGET_PIECES, scale * min_size), scale * _MAX_PIECE_SIZE)


def merge_results(planned: BucketMasks, results: Iterable[tuple[pa.Table, Work]]) -> BucketMasks:
    """Return a bucket's planned masks with their results filled in, and without the refused texts.

    `results` has the measured rows and the model passes of each piece. Each mask takes exactly one result,
    however often a runner repeated its piece. A mask with no result raises `RuntimeError`.
    """
    rows, passes = zip(*results, (planning.finished_results(planned.masks), planned.work), strict=True)
    masks = planning.with_results(planned.masks, planning.concat_results(rows))
    if missing := masks["effects"].null_count:
        raise RuntimeError(f"The runner lost the results of {missing} masks. Run the build again.")
    masks, refused = planning.without_refused(masks)
    return replace(planned, masks=masks, work=Work.total(passes), refused=planned.refused + refused)
