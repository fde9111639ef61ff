"""Fits a plan to what is left of a budget: first its words, and then the share of texts to perturb."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import BucketMasks, CorpusStats
from causal_ate.estimator import planning
from causal_ate.estimator.arrow_tables import rows_for_keys
from causal_ate.estimator.mask_costs import RATE_SCALES, first_that_fit, mask_costs, rewrite_counts
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.ledger import Ledger, Spending
from causal_ate.runtime.shards import read_shard

# The texts that the classifier must be given to measure each word.
COSTS = pa.schema({"word": pa.string(), "cost": pa.float64()})

# The screen may spend this share of a budget.
SCREEN_SHARE = 0.25
# The interventions, such as the probes, keep this share of what the screen leaves, if they can use it.
_INTERVENTIONS_SHARE = 0.42
# The pilot may spend this share of what is there for the effects.
PILOT_SHARE = 1 / 3
# The jobs around the models take about this long, which comes off a budget that is a time.
_OVERHEAD_SECONDS = 15
# The folder of a table that stores the masked LM's probabilities that given words stand at a mask.
FITS = "probes_fits"


def open_ledger(config: BuildConfig, limit: int | None) -> Ledger:
    """Open the output's ledger with a budget of `limit` texts, and make it the classifier's meter.

    From then on, every text that this process gives the classifier is charged to it. A classifier that learns
    from the corpus gets a ledger for this attempt alone, and keeps its own meter.
    """
    workspace, budget = config.workspace, config.budget
    if config.learner:
        # Its scores are not worth keeping: they cost nothing, and another corpus gives another classifier.
        return Ledger(workspace.path("ledger"), workspace.build_id, limit, Spending(), tuple)
    ledger = Ledger(
        workspace.ledger(config.scoring_fingerprint),
        workspace.build_id,
        limit,
        budget.earlier_spending if budget else Spending(),
        lambda: (read_shard(table.root, shard) for table in config.reused for shard in table.scores),
    )
    config.classifier.meter = ledger
    return ledger


def open_fit_ledger(config: BuildConfig) -> Ledger:
    """Open the cache of the masked LM's probabilities that given words stand at a mask.

    It is a ledger with no budget, and includes what the reused tables have stored.
    """
    workspace, model = config.workspace, config.replacer.model
    shards = [(table.root, shard) for table in config.reused for shard in table.side_shards]
    return Ledger(
        workspace.fits(fingerprint([model.revision if model else None, config.placement.dtype])),
        workspace.build_id,
        None,
        Spending(),
        lambda: (read_shard(root, shard) for root, shard in shards if shard["path"].startswith(f"{FITS}/")),
    )


def seconds_left(config: BuildConfig) -> float:
    """Return how many seconds of a time budget are left for model work, which is at least a tenth of it."""
    assert config.budget
    assert config.budget.seconds
    left = config.budget.seconds - (time.time() - config.budget.started) - _OVERHEAD_SECONDS
    return max(left, config.budget.seconds / 10)


def convert_time_budget(
    stats: CorpusStats, texts_in: Callable[[float], int], config: BuildConfig
) -> CorpusStats:
    """Convert a budget that is a time into a number of texts, and return `stats` with that budget.

    `texts_in` times the models, and returns the texts that fit in so many seconds. Its answer is stored in
    the ledger, so a resumed attempt keeps the same budget.
    """
    assert config.budget
    seconds, extended, meter = config.budget.seconds, config.budget.extends, config.classifier.meter
    assert seconds

    def decide() -> int:
        """Time the models, and return how many texts fit in the budget's seconds."""
        # The trial's texts go on the plain meter, and are charged below, once the limit is known.
        config.classifier.meter = meter
        return texts_in(seconds)

    with config.workspace.step():
        ledger = open_ledger(config, None)
        # Earlier attempts and dry runs spent these texts, and they take none of this time.
        already_spent = ledger.spending().texts - config.budget.earlier_spending.texts
        limit = ledger.decide_once(
            ["time", seconds, config.request_fingerprint], lambda: decide() + already_spent
        )
        limit = max(limit, extended.manifest["budget"]["texts"] if extended else 0)
        config.classifier.meter = meter
        charge_early_texts(config, limit)
    return replace(stats, budget=limit)


def charge_early_texts(config: BuildConfig, limit: int | None, n_extra: int = 0) -> None:
    """Charge the ledger for the texts that the classifier was given before there was a ledger.

    `n_extra` more are charged too, for a check that a worker will make. The classifier's own meter is then
    reset. Nothing happens if `limit`, the budget in texts, is None, or if the classifier learns from the
    corpus.
    """
    meter = config.classifier.meter
    if limit is not None and not config.learner:
        open_ledger(config, limit).charge(meter.spent + n_extra)
        meter.spent, config.classifier.meter = 0, meter


def texts_for_effects(available: int, wanted_by_interventions: int) -> int:
    """Return how many of the `available` texts go on the effects, once the interventions have their share."""
    return available - min(wanted_by_interventions, round(_INTERVENTIONS_SHARE * available))


def word_costs(planned: BucketMasks, stats: CorpusStats, config: BuildConfig) -> pa.Table:
    """Return what measuring each word in one bucket costs, in texts that the classifier is given.

    The table has the schema `COSTS` and a row for each unpaid mask, to be summed by word. A text that several
    words share is charged to the one that ranks first.
    """
    masks = planning.unpaid_masks(planned.masks)
    words = stats.lexicon.for_words(masks["word"])
    return pa.table([masks["word"], mask_costs(masks, words, config.replacer.max_offered)], schema=COSTS)


def with_affordable_words(
    stats: CorpusStats, costs: pa.Table, wanted_by_interventions: int, config: BuildConfig
) -> CorpusStats:
    """Return `stats` with only the words that the budget can pay for still marked as measured.

    The words are taken in the order of their rank. The choice is stored, so a resumed attempt keeps it.

    Args:
        stats: The statistics, whose lexicon has each word's `rank`.
        costs: Each word's cost in texts, with the schema `COSTS`.
        wanted_by_interventions: The texts that the probes and other interventions would usually take.
        config: The build's configuration.
    """
    lexicon, ledger = stats.lexicon, open_ledger(config, stats.budget)

    def decide() -> tuple[list[str], int]:
        """Return the words that the budget can pay for, and the texts kept for the interventions."""
        available = ledger.available()
        allowed = texts_for_effects(available, wanted_by_interventions)
        cost = rows_for_keys(costs, "word", lexicon.table["word"])["cost"].fill_null(0).to_numpy()
        fits = first_that_fit(cost, lexicon["rank"], allowed)
        if config.learner:
            # It scores masks without being given their texts, so nothing else would charge for them.
            ledger.charge(int(cost[fits].sum()))
        return lexicon.table["word"].filter(fits & lexicon["measured"]).to_pylist(), available - allowed

    words, n_reserved = ledger.decide_once(["words", *decision_key(stats, config)], decide)
    measured = np.isin(lexicon.words, words) & lexicon["measured"]
    n_left_out = stats.words_left_out + int(lexicon["measured"].sum() - measured.sum())
    lexicon = lexicon.with_columns(measured=measured, size=np.where(measured, lexicon["size"], 0))
    return replace(stats, lexicon=lexicon, words_left_out=n_left_out, reserved_for_interventions=n_reserved)


def perturbing_cost(planned: BucketMasks, config: BuildConfig) -> float:
    """Return how many rewritten texts the classifier must score for a bucket's unpaid masks."""
    depths = planning.unpaid_masks(planned.masks)["depth"].to_numpy()
    return float(rewrite_counts(depths, config.replacer.max_offered).sum())


def affordable_scale(costs: list[list[float]], stats: CorpusStats, config: BuildConfig) -> float:
    """Return the largest factor for the subsampling rates that the budget can pay for.

    The factor is one of `RATE_SCALES`, and the smallest if none fits. `costs` is [bucket, scale], and holds
    the texts that each bucket would cost at each of them.
    """
    ledger = open_ledger(config, stats.budget)

    def decide() -> float:
        """Return the first and so the largest scale whose total cost fits in what is left."""
        fits = np.sum(costs, axis=0) <= ledger.available() - stats.reserved_for_interventions
        return float(RATE_SCALES[fits.argmax() if fits.any() else -1])

    return ledger.decide_once(["scale", *decision_key(stats, config)], decide)


def decision_key(stats: CorpusStats, config: BuildConfig) -> list[object]:
    """Return the values that identify a stored decision about spending: the corpus, settings and budget."""
    return [stats.fingerprint, config.request_fingerprint, stats.budget]
