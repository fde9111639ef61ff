"""Measure what each word causes in a text classifier, and score text with the result.

The names in `__all__` here, in `causal_ate.transforms` and in `causal_ate.generation` are the public
interface. The rest is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from causal_ate._version import __version__
from causal_ate.errors import BuildError, TableError, UsageError

if TYPE_CHECKING:
    from causal_ate.api import audit, build, compare, probe, repair
    from causal_ate.audits.audit_result import Audit
    from causal_ate.comparisons.comparison import Comparison
    from causal_ate.facade import Table
    from causal_ate.repairs.result import Repair
    from causal_ate.scoring import Explanation, RunningScore, WordEffect
    from causal_ate.table.store import WordRow
    from causal_ate.text.terms import IDENTITY_TERMS

__all__ = [
    "IDENTITY_TERMS",
    "Audit",
    "BuildError",
    "Comparison",
    "Explanation",
    "Repair",
    "RunningScore",
    "Table",
    "TableError",
    "UsageError",
    "WordEffect",
    "WordRow",
    "__version__",
    "audit",
    "build",
    "compare",
    "probe",
    "repair",
]

# Imported on first use, so that scoring stays light, and the networks run with torch and transformers alone.
_HOMES = {
    **dict.fromkeys(("audit", "build", "compare", "probe", "repair"), "api"),
    "Repair": "repairs.result",
    "Audit": "audits.audit_result",
    "Comparison": "comparisons.comparison",
    **dict.fromkeys(("Explanation", "RunningScore", "WordEffect"), "scoring"),
    "Table": "facade",
    "WordRow": "table.store",
    "IDENTITY_TERMS": "text.terms",
}

# Hidden from type checkers, which would take any misspelt name for one of these.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            try:
                return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
            except ModuleNotFoundError as error:
                error.add_note(
                    "causal-ate-skinny only scores with a table or a cap. Install causal-ate for the rest."
                )
                raise
        if name in ("transforms", "generation"):
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
