"""Fitting a plan to what is left of a budget: first its words, and then the share of texts to perturb."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Masks
from causal_ate.estimator import planning
from causal_ate.estimator.arrow_tables import aligned
from causal_ate.estimator.mask_costs import SCALES, first_that_fit, mask_costs, passes
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.ledger import Ledger, Spending
from causal_ate.runtime.shards import read_shard

COSTS = pa.schema({"word": pa.string(), "cost": pa.float64()})

SCREEN_SHARE = 0.25
# Of what the screen leaves, the interventions keep this much if they can use it.
_INTERVENTIONS_SHARE = 0.42
PILOT_SHARE = 1 / 3
# Of a budget in seconds, the jobs around the models take about this long.
_JOBS_SECONDS = 15
FITS = "probes_fits"


def open_ledger(config: BuildConfig, limit: int | None) -> Ledger:
    """From now on, this copy of the classifier is charged to it."""
    workspace, budget = config.workspace, config.budget
    if config.learner:  # another corpus makes it another classifier, and its scores cost nothing
        return Ledger(workspace.path("ledger"), workspace.build_id, limit, Spending(), tuple)
    ledger = Ledger(
        workspace.ledger(config.scoring),
        workspace.build_id,
        limit,
        budget.before if budget else Spending(),
        lambda: (read_shard(table.root, shard) for table in config.reused for shard in table.scores),
    )
    config.classifier.meter = ledger
    return ledger


def open_fit_ledger(config: BuildConfig) -> Ledger:
    """Open the store of the masked LM's fits. It is a ledger too, with no budget."""
    workspace, model = config.workspace, config.replacer.model
    shards = [(table.root, shard) for table in config.reused for shard in table.side_shards]
    return Ledger(
        workspace.fits(fingerprint([model and model.revision, config.placement.dtype])),
        workspace.build_id,
        None,
        Spending(),
        lambda: (read_shard(root, shard) for root, shard in shards if shard["path"].startswith(f"{FITS}/")),
    )


def seconds_left(config: BuildConfig) -> float:
    """Return what a budget in seconds still leaves for model work."""
    assert config.budget
    assert config.budget.seconds
    left = config.budget.seconds - (time.time() - config.budget.started) - _JOBS_SECONDS
    return max(left, config.budget.seconds / 10)


def with_time_as_texts(
    stats: CorpusStats, texts_in: Callable[[float], int], config: BuildConfig
) -> CorpusStats:
    """Turn the budget's time into texts with `texts_in`, once for an output."""
    assert config.budget
    seconds, extended, meter = config.budget.seconds, config.budget.extends, config.classifier.meter
    assert seconds

    def decide() -> int:
        config.classifier.meter = meter
        return texts_in(seconds)

    with config.workspace.step():
        ledger = open_ledger(config, None)
        before = ledger.spending().texts - config.budget.before.texts  # which took none of this time
        limit = ledger.decided(["time", seconds, config.request], lambda: decide() + before)
        limit = max(limit, extended.manifest["budget"]["texts"] if extended else 0)
        config.classifier.meter = meter
        settle(config, limit)
    return replace(stats, budget=limit)


def settle(config: BuildConfig, limit: int | None, more: int = 0) -> None:
    """Charges what the classifier was given before there was a ledger, and `more`."""
    meter = config.classifier.meter
    if limit is not None and not config.learner:
        open_ledger(config, limit).charge(meter.spent + more)
        meter.spent, config.classifier.meter = 0, meter


def for_effects(available: int, wanted_by_interventions: int) -> int:
    return available - min(wanted_by_interventions, round(_INTERVENTIONS_SHARE * available))


def word_costs(planned: Masks, stats: CorpusStats, config: BuildConfig) -> pa.Table:
    """What each word adds to the cost of those that rank before it."""
    masks = planning.unpaid(planned.masks)
    words = stats.lexicon.of(masks["word"])
    return pa.table([masks["word"], mask_costs(masks, words, config.replacer.most_offered)], schema=COSTS)


def with_affordable_words(
    stats: CorpusStats, costs: pa.Table, wanted_by_interventions: int, config: BuildConfig
) -> CorpusStats:
    lexicon, ledger = stats.lexicon, open_ledger(config, stats.budget)

    def decide() -> tuple[list[str], int]:
        available = ledger.available()
        allowed = for_effects(available, wanted_by_interventions)
        cost = aligned(costs, "word", lexicon.table["word"])["cost"].fill_null(0).to_numpy()
        fits = first_that_fit(cost, lexicon["rank"], allowed)
        if config.learner:  # which scores masks without being given their texts
            ledger.charge(int(cost[fits].sum()))
        return lexicon.table["word"].filter(fits & lexicon["measured"]).to_pylist(), available - allowed

    words, kept = ledger.decided(["words", *question(stats, config)], decide)
    measured = np.isin(lexicon.words, words) & lexicon["measured"]
    left_out = stats.words_left_out + int(lexicon["measured"].sum() - measured.sum())
    lexicon = lexicon.with_columns(measured=measured, size=measured * lexicon["size"])
    return replace(stats, lexicon=lexicon, words_left_out=left_out, kept_back=kept)


def perturbing_cost(planned: Masks, config: BuildConfig) -> float:
    return float(
        passes(planning.unpaid(planned.masks)["depth"].to_numpy(), config.replacer.most_offered).sum()
    )


def affordable_scale(costs: list[list[float]], stats: CorpusStats, config: BuildConfig) -> float:
    """The largest of `SCALES` whose cost fits, from each bucket's cost at each."""
    ledger = open_ledger(config, stats.budget)

    def decide() -> float:
        fits = np.sum(costs, axis=0) <= ledger.available() - stats.kept_back
        return float(SCALES[fits.argmax() if fits.any() else -1])

    return ledger.decided(["scale", *question(stats, config)], decide)


def question(stats: CorpusStats, config: BuildConfig) -> list[object]:
    """All that a decision about spending rests on, apart from what is left."""
    return [stats.fingerprint, config.request, stats.budget]
