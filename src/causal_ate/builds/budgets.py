"""The user's budget, and the table in the output that a larger one extends."""

from typing import NamedTuple, cast

from causal_ate.classifiers.opening import kind_of
from causal_ate.errors import UsageError
from causal_ate.runtime.ledger import Ledger, Spending
from causal_ate.runtime.workspace import Workspace
from causal_ate.settings import kinds
from causal_ate.settings.builds import BuildSettings
from causal_ate.table import publishing
from causal_ate.table.manifest import Manifest

LEAST_BUDGET = 50
# Opening a classifier and checking a worker take up to this many texts, before any is charged.
_OPENING = 18


class Extended(NamedTuple):
    folder: str
    manifest: Manifest


class Budget(NamedTuple):
    texts: int | None  # None until a trial has turned the seconds into texts
    seconds: float | None
    is_default: bool
    extends: Extended | None
    started: float = 0  # when the seconds began, by the clock
    replaces: bool = False  # the output holds a table of this request, which is extended or measured again

    @property
    def before(self) -> Spending:
        if self.extends is None:
            return Spending()
        record = self.extends.manifest["budget"]
        return Spending(record["spent"], record["planned"])


def tables_to_extend(settings: BuildSettings, workspace: Workspace) -> list[Extended]:
    """One for each target, if the output's tables were made with a budget."""
    found = {} if settings.overwrite else publishing.manifests_in(workspace.output)
    if not all("budget" in manifest for manifest in found.values()):
        return []
    return [Extended(folder, cast(Manifest, manifest)) for folder, manifest in found.items()]


def check_left(settings: BuildSettings, workspace: Workspace) -> None:
    """Before the classifier is given its first text."""
    limit = settings.budget or kind_of(settings.classifier).default_budget
    if not isinstance(limit, int):
        return
    if limit < LEAST_BUDGET:
        raise UsageError(f"`budget={limit}` is too small to measure anything. Give {LEAST_BUDGET} or more.")
    before = Spending()
    for table in tables_to_extend(settings, workspace)[:1]:
        if not _is_repeat(limit, table):
            before = Budget(limit, None, False, table).before
        if limit < (had := table.manifest["budget"]["texts"]):
            raise UsageError(
                f"{table.folder} holds a table with a `budget` of {had:,} texts. Give a larger one to extend "
                "it, or add `overwrite=True`."
            )
    ledgers = (Ledger(folder, "", None, before, tuple) for folder in workspace.ledgers())
    if (spent := max((each.spending().texts for each in ledgers), default=before.texts)) + _OPENING > limit:
        raise UsageError(
            f"{spent:,} texts have already been scored for {workspace.output}, which leaves nothing of a "
            f"`budget` of {limit:,}. That work is kept: give a larger one."
        )


def budget_of(
    settings: BuildSettings, default: int | None, workspace: Workspace, request: str, started: float
) -> Budget | None:
    if (given := settings.budget or default) is None:
        return None
    tables = tables_to_extend(settings, workspace)
    earlier = tables[0] if tables and tables[0].manifest["budget"]["request"] == request else None
    extends = None if earlier is None or _is_repeat(given, earlier) else earlier
    if isinstance(given, int):
        return Budget(given, None, settings.budget is None, extends, replaces=earlier is not None)
    return Budget(None, kinds.seconds(given), False, extends, started, replaces=earlier is not None)


def _is_repeat(budget: int | str, table: Extended) -> bool:
    """Whoever repeats a finished command asks about today's classifier, so everything is measured again."""
    record = table.manifest["budget"]
    return (
        record["texts"] == budget if isinstance(budget, int) else record["seconds"] == kinds.seconds(budget)
    )
