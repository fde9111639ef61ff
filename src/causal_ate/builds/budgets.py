"""The user's budget, and the existing table that a larger budget extends."""

from typing import NamedTuple, cast

from causal_ate.classifiers.opening import kind_of
from causal_ate.errors import UsageError
from causal_ate.runtime.ledger import Ledger, Spending
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings import kinds
from causal_ate.settings.builds import BuildSettings
from causal_ate.table import publishing
from causal_ate.table.manifest import Manifest

# A smaller budget than this many texts could measure nothing.
MIN_BUDGET = 50
# Opening a classifier and checking a worker take up to this many texts, before any is charged.
_START_UP_TEXTS = 18


class BudgetedTable(NamedTuple):
    """A table in the output that was built with a budget, and that a larger one can extend."""

    folder: str
    manifest: Manifest


class Budget(NamedTuple):
    """A limit on the texts that the classifier is given for one output.

    Attributes:
        texts: The limit, or None if the budget is a time, which a trial later converts into texts.
        seconds: The time, if the user gave one.
        is_default: Whether it is the default for this kind of classifier, and not the user's.
        extends: The table in the output that was built with a smaller budget, and whose work is taken over.
        started: When the time began to run, as `time.time` gives it.
        replaces: Whether the output holds a table with the same settings, which is extended or measured
            again.
    """

    texts: int | None
    seconds: float | None
    is_default: bool
    extends: BudgetedTable | None
    started: float = 0
    replaces: bool = False

    @property
    def earlier_spending(self) -> Spending:
        """What was already spent on the table that this budget extends, or zeros if it extends none."""
        if self.extends is None:
            return Spending()
        record = self.extends.manifest["budget"]
        return Spending(record["spent"], record["planned"])


def tables_to_extend(settings: BuildSettings, workspace: Workspace) -> list[BudgetedTable]:
    """Return the output's existing tables, one for each target, if they were all built with a budget.

    The list is empty otherwise, and with `overwrite`.
    """
    manifests = {} if settings.overwrite else publishing.manifests_in(workspace.output)
    if not all("budget" in manifest for manifest in manifests.values()):
        return []
    return [BudgetedTable(folder, cast(Manifest, manifest)) for folder, manifest in manifests.items()]


def check_not_spent(settings: BuildSettings, workspace: Workspace) -> None:
    """Raise `UsageError` if a budget in texts is too small, or earlier work for this output has used it up.

    It runs before the classifier is given its first text. A budget that is a time is not checked.
    """
    limit = settings.budget or kind_of(settings.classifier).default_budget
    if not isinstance(limit, int):
        return
    if limit < MIN_BUDGET:
        raise UsageError(f"`budget={limit}` is too small to measure anything. Give {MIN_BUDGET} or more.")
    before = Spending()
    if tables := tables_to_extend(settings, workspace):
        table = tables[0]  # The tables of all targets share one budget.
        if not _is_repeat(limit, table):
            before = Budget(limit, None, False, table).earlier_spending
        if limit < (old_limit := table.manifest["budget"]["texts"]):
            raise UsageError(
                f"{table.folder} holds a table with a `budget` of {old_limit:,} texts. Give a larger one to "
                "extend it, or add `overwrite=True`."
            )
    # These ledgers are only read, so they need no attempt, no limit and no tables of scores.
    ledgers = (Ledger(folder, "", None, before, tuple) for folder in workspace.ledgers())
    spent = max((ledger.spending().texts for ledger in ledgers), default=before.texts)
    if spent + _START_UP_TEXTS > limit:
        raise UsageError(
            f"{spent:,} texts have already been scored for {workspace.output}, which leaves nothing of a "
            f"`budget` of {limit:,}. That work is kept: give a larger one."
        )


def resolve_budget(
    settings: BuildSettings, default: int | None, workspace: Workspace, request: str, started: float
) -> Budget | None:
    """Return the budget of this build, with the table that it extends, or None if it has no budget.

    Args:
        settings: The user's settings, whose `budget` is a number of texts or a time.
        default: The classifier's default budget, which applies if the user gave none.
        workspace: The workspace, whose output may hold a table to extend.
        request: The fingerprint of all other settings. Only a table with the same one is extended.
        started: When the build began, as `time.time` gives it.
    """
    if (amount := settings.budget or default) is None:
        return None
    tables = tables_to_extend(settings, workspace)
    earlier = tables[0] if tables and tables[0].manifest["budget"]["request"] == request else None
    extends = None if earlier is None or _is_repeat(amount, earlier) else earlier
    if isinstance(amount, int):
        return Budget(amount, None, settings.budget is None, extends, replaces=earlier is not None)
    return Budget(None, kinds.seconds(amount), False, extends, started, replaces=earlier is not None)


def _is_repeat(budget: int | str, table: BudgetedTable) -> bool:
    """Return whether `budget` is the same one that `table` was built with.

    Whoever repeats a finished command asks about today's classifier, so everything is then measured again.
    """
    record = table.manifest["budget"]
    if isinstance(budget, int):
        return record["texts"] == budget
    return record["seconds"] == kinds.seconds(budget)
