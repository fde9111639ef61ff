"""A finished audit, and the JSON file in which the report finds it."""

import json
import uuid
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from causal_ate.audits import audit_summary
from causal_ate.corpus import Rejected
from causal_ate.errors import UsageError
from causal_ate.runtime import storage
from causal_ate.table.table_format import AUDIT, MANIFEST
from causal_ate.text.rendering import Sentences, as_html, as_text
from causal_ate.text.terms import Terms
from causal_ate.text.words import FIRST_RULE
from causal_ate.verdicts import as_strings

if TYPE_CHECKING:
    import pandas as pd


FORMAT_VERSION = 1

Figures = dict[str, Any]

# Every release's audit has these.
_KEYS = {"format_version", "build_id", "thresholds", "overall", "identity"}


def check_writable(location: str) -> None:
    """Before the scoring, which can take long."""
    if not location.endswith(".json") or location.endswith(f"/{MANIFEST}"):
        raise UsageError(f"`save` {location} is no name for an audit. Give one such as {AUDIT}.")
    probe = f"{location}.{uuid.uuid4().hex}.tmp"
    try:
        if storage.filesystem(location).isdir(location):
            raise IsADirectoryError("it is a folder")
        if storage.exists(location) and not _is_audit_or_empty(storage.read_bytes(location)):
            raise FileExistsError("a file that is not an audit is there, and would be replaced")
        storage.write_bytes(probe, b"")
        storage.remove(probe)
    except OSError as error:
        raise UsageError(
            f"The audit cannot be saved as {location}: {error}. Choose with `save=FILE`."
        ) from error


def _is_audit_or_empty(content: bytes) -> bool:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        return not content
    return isinstance(found, dict) and found.keys() >= _KEYS


def write_rejected(location: str, rows: Sequence[Rejected]) -> None:
    """Replaces an earlier audit's list of skipped rows, or removes it if there are none. No other file."""
    is_free = not storage.exists(location) or _lists_rejected(location)
    if is_free and rows:
        storage.write_parquet(location, pa.Table.from_pylist([row._asdict() for row in rows]))
    elif is_free:
        storage.remove(location)
    elif rows:
        raise UsageError(
            f"The skipped rows cannot be listed in {location}: something that no audit wrote is there. "
            "Move it, or choose another name with `save=FILE`."
        )


def _lists_rejected(location: str) -> bool:
    try:
        return tuple(storage.read_parquet(location).column_names) == Rejected._fields
    except (OSError, pa.ArrowException):
        return False


def write_audit(location: str, audit: Figures) -> None:
    storage.write_bytes(location, json.dumps(audit, indent=1, allow_nan=False).encode() + b"\n")


def read_audit(location: str) -> Figures:
    try:
        audit: Figures = json.loads(storage.read_bytes(location))
        is_newer = audit["format_version"] > FORMAT_VERSION
        if not is_newer:
            # Whatever is missing shows here, under the file's name.
            _ = (
                audit["build_id"],
                audit["warnings"],
                Terms(FIRST_RULE, audit["identity_terms"]),
                audit_summary.values(audit),
                audit_summary.differences(audit, whole=True),
                audit_summary.by_group(audit),
                audit_summary.leading(audit),
                audit_summary.setting(audit),
            )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            f"{location} is not an audit ({error}). Move it, and run the audit again."
        ) from error
    if is_newer:
        raise UsageError(f"{location} is from a newer release. Upgrade causal-ate to open it.")
    return audit


_WHOLES = {"all": "overall", "identity": "identity", "other": "others"}
_COLUMNS = ["kind", "group", "negative", "positive", "metric", "scorer", "value", "difference", "low", "high"]


class Audit:
    """What `causal_ate.audit` found. Print it to read it."""

    def __init__(self, figures: Figures, theorem_line: str, location: str) -> None:
        self._figures, self._theorem_line, self.location = figures, theorem_line, location

    def to_dict(self) -> dict[str, Any]:
        """What `audit.json` holds."""
        figures: Figures = as_strings(self._figures)
        return figures

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each group of texts, metric and scorer. The groups are "all texts", "identity texts",
        "other texts", each term and each value of `group_column`, as `kind` tells. `difference` is from the
        classifier, and `low` to `high` is its 95% interval."""
        import pandas as pd

        figures = self._figures
        groups = [("texts", f"{name} texts", figures[key]) for name, key in _WHOLES.items()]
        groups += [(key, each[key], each) for key in ("term", "group") for each in figures[f"{key}s"]]
        rows = [
            {"kind": kind, "group": name, "negative": group["negative"], "positive": group["positive"]}
            | {"metric": metric, "scorer": scorer, **figure}
            for kind, name, group in groups
            for metric, by_scorer in group.items()
            if isinstance(by_scorer, dict)
            for scorer, figure in by_scorer.items()
        ]
        return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_COLUMNS[6:], float))

    def __repr__(self) -> str:
        figures = self._figures
        groups, left_out = audit_summary.largest_groups(figures)
        return as_text(
            [
                Sentences(audit_summary.leading(figures)),
                audit_summary.values(figures),
                audit_summary.differences(figures),
                groups,
                Sentences([left_out, audit_summary.setting(figures), self._theorem_line]),
            ]
        )

    def _repr_html_(self) -> str:
        figures = self._figures
        said = [*audit_summary.leading(figures), audit_summary.setting(figures), *figures["warnings"]]
        return as_html([Sentences(said), audit_summary.values(figures)])
