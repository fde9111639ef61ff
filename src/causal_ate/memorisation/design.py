"""The design of a study: which units were trained on when, and whether that allows an estimate.

These checks need no outcomes, so they run before any text is scored.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from causal_ate.errors import UsageError
from causal_ate.memorisation.cells import NEVER

Integers = NDArray[np.int64]

# The estimates are made in one process. docs/memorisation.md states these limits.
MAX_PAIRS = 10_000_000  # units × checkpoints
MAX_STEPS = 1_000
MAX_CELLS = 1_000_000  # cohorts × checkpoints
# A group with fewer units than this gets a warning that its standard errors may be too small.
SMALL_GROUP = 30


@dataclass(frozen=True)
class Design:
    """The step at which each unit was trained on, and the steps at which the checkpoints were saved."""

    cohorts: Integers  # shape (units,), with NEVER for a control
    steps: Integers  # shape (checkpoints,), ascending

    @property
    def trained(self) -> NDArray[np.bool_]:
        """A mask over the units that is True for those that were trained on, and False for the controls."""
        trained: NDArray[np.bool_] = self.cohorts != NEVER
        return trained

    def onsets(self, cohorts: Integers) -> Integers:
        """Return the index of the first checkpoint that has seen each of `cohorts`.

        It is the number of checkpoints for a cohort that was trained on after the last.
        """
        return np.searchsorted(self.steps, cohorts)

    def pooled(self) -> "Design":
        """Return the design with the cohorts that the same checkpoint saw first merged into one.

        A merged cohort is named by the latest of its steps.
        """
        trained = self.cohorts[self.trained]
        latest = np.full(len(self.steps) + 1, np.iinfo(np.int64).min)
        np.maximum.at(latest, self.onsets(trained), trained)
        return replace(self, cohorts=np.where(self.trained, latest[self.onsets(self.cohorts)], NEVER))


def check_size(units: int, steps: int) -> None:
    """Raise a UsageError if a panel of this many `units` and checkpoint `steps` would pass the limits."""
    if steps > MAX_STEPS:
        raise UsageError(f"There are {steps:,} checkpoints, and the limit is {MAX_STEPS:,}. Use fewer.")
    if units * steps > MAX_PAIRS:
        raise too_many_pairs()


def too_many_pairs() -> UsageError:
    """Return the error for a panel of more than MAX_PAIRS outcomes."""
    return UsageError(
        f"The panel would pass the limit of {MAX_PAIRS:,} (text, checkpoint) pairs. "
        "Use a random sample of each cohort, or fewer checkpoints."
    )


def check_and_pool_design(design: Design, pool: bool) -> Design:
    """Check that `design` allows an estimate, and return it, with its cohorts pooled if `pool` is set.

    A UsageError is raised if there are no trained units or no controls, if a cohort has no checkpoint before
    it, if no checkpoint has seen any cohort, or if there are too many cells without pooling.
    """
    steps, cohorts = design.steps, np.unique(design.cohorts[design.trained])
    if not len(cohorts):
        raise UsageError(
            "No row was ever trained on: every cohort is 0 or empty. "
            "Give `cohort` the column that holds the step of training."
        )
    if design.trained.all():
        raise UsageError(
            f"There are no controls: every row has a cohort, from {cohorts[0]} to {cohorts[-1]}. "
            "Add rows that were never trained on, with a cohort that is 0 or empty."
        )
    if len(early := cohorts[cohorts <= steps[0]]):
        others = f" (nor do {len(early) - 1:,} later ones)" if len(early) > 1 else ""
        raise UsageError(
            f"Cohort {early[0]} has no earlier checkpoint to serve as its base{others}: the first is at step "
            f"{steps[0]}. Add a checkpoint before step {early[0]}, or remove those rows. If they were never "
            "trained on, make their cohort 0 or empty."
        )
    if cohorts[0] > steps[-1]:
        raise UsageError(
            f"No checkpoint has seen any cohort: the last is at step {steps[-1]}, and the first cohort is "
            f"{cohorts[0]}. Add later checkpoints, and count both in the same unit."
        )
    if pool:
        return design.pooled()
    if len(cohorts) * len(steps) > MAX_CELLS:
        raise UsageError(
            f"{len(cohorts):,} cohorts at {len(steps):,} checkpoints pass the limit of {MAX_CELLS:,} cells. "
            "Add `pool=True`, which joins the cohorts between two checkpoints."
        )
    return design


def design_warnings(design: Design) -> list[str]:
    """Return warnings for the user about few controls, small cohorts, and units that no checkpoint saw."""
    cohorts, sizes = np.unique(design.cohorts[design.trained], return_counts=True)
    n_controls = int((~design.trained).sum())
    can_pool = len(set(design.onsets(cohorts))) < len(cohorts)
    advice = " `pool=True` joins the cohorts between two checkpoints." if can_pool else ""
    notes = []
    if n_controls == 1:
        notes.append("There is only one control, so no estimate has a standard error or a band.")
    elif n_controls < SMALL_GROUP:
        notes.append(f"There are only {n_controls} controls, so standard errors may be too small.")
    if n_single := int((sizes == 1).sum()):
        notes.append(
            "A cohort of one unit has no standard error or band. "
            f"This affects {n_single:,} of {len(sizes):,} cohorts.{advice}"
        )
    if n_small := int(((sizes > 1) & (sizes < SMALL_GROUP)).sum()):
        notes.append(
            f"A cohort of under {SMALL_GROUP} units widens every band, and its standard errors may be too "
            f"small. This affects {n_small:,} of {len(sizes):,} cohorts.{advice}"
        )
    if n_late := int((design.cohorts[design.trained] > design.steps[-1]).sum()):
        notes.append(
            "A unit that was trained on after the last checkpoint is used only to test parallel trends. "
            f"This affects {n_late:,} of {int(sizes.sum()):,} trained units."
        )
    return notes
