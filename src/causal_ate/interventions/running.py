"""Finding the interventions that a build's settings ask for, and running each for every target."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from causal_ate.builds import tabulating
from causal_ate.builds.budget_planning import decision_key
from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import CorpusStats, StagedTables, Work
from causal_ate.builds.forecast import InterventionWork
from causal_ate.builds.models import Models
from causal_ate.interventions import kinds
from causal_ate.interventions.protocol import Intervention
from causal_ate.runtime.discovery import find_kinds
from causal_ate.runtime.ledger import Ledger
from causal_ate.runtime.rounds import Rounds

# The share of its budget that a build which also measures effects usually spends on interventions.
_USUAL_BUDGET_SHARE = 0.3


@cache
def _kinds() -> dict[str, type[Intervention]]:
    """Return every subclass of `Intervention` in `kinds/`, by the name of its file."""
    return find_kinds(kinds, Intervention)  # type: ignore[type-abstract]


def wanted_interventions(config: BuildConfig) -> dict[str, Intervention]:
    """Return an instance of each intervention that the build's settings ask for, by the name of its file."""
    return {name: kind(config) for name, kind in _kinds().items() if kind.is_wanted(config.settings)}


def total_work(config: BuildConfig) -> InterventionWork:
    """Return the maximum and the usual work of all the build's interventions, summed over its targets."""
    runs = [*wanted_interventions(config).values()] * len(config.tables)
    return InterventionWork(
        Work.total(intervention.max_work() for intervention in runs),
        Work.total(intervention.usual_work() for intervention in runs),
    )


def run_intervention(
    name: str,
    intervention: Intervention,
    samples: Sequence[Any],
    tabulated: StagedTables,
    stats: CorpusStats,
    config: BuildConfig,
    ledger: Ledger,
) -> Rounds[StagedTables]:
    """Run an intervention for each target, and return `tabulated` with its files and summaries added.

    Args:
        name: The name of the intervention's file, which is the key of its summary in the manifest.
        intervention: The intervention to run.
        samples: The result of its `sample` for each bucket of the corpus.
        tabulated: What the build has staged so far for its tables, of which each target has one.
        stats: The corpus's statistics, with the build's budget.
        config: The build's configuration.
        ledger: Tells what is left of the budget, and remembers the answer so that a resumed build agrees.
    """
    sample, allowance = intervention.gather(samples), None
    if stats.budget:
        # The scores that an earlier table with a smaller budget paid for are free now, so they are added to
        # the allowance. That table's interventions are assumed to have had their usual share of its budget.
        earlier_budget = (
            config.budget.earlier_spending.planned if config.budget and not ledger.n_forgotten() else 0
        )
        share = _USUAL_BUDGET_SHARE if config.settings.measures_effects else 1
        already_paid = round(share * earlier_budget)
        allowance = ledger.decide_once(
            [name, *decision_key(stats, config)], lambda: ledger.available() + already_paid
        )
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
