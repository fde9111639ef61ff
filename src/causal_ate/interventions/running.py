"""Finds the interventions that a build wants, and runs each for every target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from causal_ate.builds import tabulating
from causal_ate.builds.budget_planning import question
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, Tabulated, Work
from causal_ate.builds.forecast import Others
from causal_ate.builds.models import Models
from causal_ate.interventions import kinds
from causal_ate.interventions.protocol import Intervention
from causal_ate.runtime.discovery import kinds_in
from causal_ate.runtime.ledger import Ledger
from causal_ate.runtime.rounds import Rounds

_USUAL_SHARE = 0.3


@cache
def _kinds() -> dict[str, type[Intervention]]:
    return kinds_in(kinds, Intervention)  # type: ignore[type-abstract]


def wanted(config: BuildConfig) -> dict[str, Intervention]:
    return {name: kind(config) for name, kind in _kinds().items() if kind.is_wanted(config.settings)}


def others(config: BuildConfig) -> Others:
    kinds = [*wanted(config).values()] * len(config.tables)
    return Others(
        Work.total(each.most_work() for each in kinds), Work.total(each.usual_work() for each in kinds)
    )


def run(
    name: str,
    intervention: Intervention,
    samples: Sequence[Any],
    tabulated: Tabulated,
    stats: CorpusStats,
    config: BuildConfig,
    ledger: Ledger,
) -> Rounds[Tabulated]:
    """Run an intervention for each target, and add what it finds to the coming tables."""
    sample, allowance = intervention.gather(samples), None
    if stats.budget:
        # What a smaller budget's table paid for comes free, and is taken to be its usual share.
        before = config.budget.before.planned if config.budget and not ledger.n_forgotten() else 0
        paid = round(_USUAL_SHARE * before) if config.settings.measures_effects else before
        allowance = ledger.decided([name, *question(stats, config)], lambda: ledger.available() + paid)
    models = Models(len(config.tables), allowance, config.replacer.model is not None)
    files, summaries = list(tabulated.files), []
    for target in range(len(config.tables)):
        table = tabulating.table_so_far(tabulated, target, stats, config)
        outcome = yield from intervention.run(sample, models.of_target(target), table)
        files += [
            config.workspace.stage(folder, "00000", rows, target) for folder, rows in outcome.folders.items()
        ]
        summaries.append(outcome.summary)
    return replace(tabulated, files=files, summaries=tabulated.summaries | {name: summaries})
