"""A finished audit as users get it, and the files in which it is saved for the report."""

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

# The content of `audit.json`.
Figures = dict[str, Any]

# Every release's audit has these keys, by which a file is known to be one.
_AUDIT_KEYS = {"format_version", "build_id", "thresholds", "overall", "identity"}
# The name in `Audit.to_pandas` of each broad group of texts, and the key under which it is stored.
_BROAD_GROUPS = {"all texts": "overall", "identity texts": "identity", "other texts": "others"}
_FIGURE_COLUMNS = ["value", "difference", "low", "high"]
_COLUMNS = ["kind", "group", "negative", "positive", "metric", "scorer", *_FIGURE_COLUMNS]


def check_writable(location: str) -> None:
    """Raise a `UsageError` unless an audit can be saved at `location` without replacing another kind of file.

    This is checked before the scoring, which can take long.
    """
    if not location.endswith(".json") or location.endswith(f"/{MANIFEST}"):
        raise UsageError(f"`save` {location} is no name for an audit. Give one such as {AUDIT}.")
    trial_file = f"{location}.{uuid.uuid4().hex}.tmp"
    try:
        if storage.filesystem(location).isdir(location):
            raise IsADirectoryError("it is a folder")
        if storage.exists(location) and not _is_audit_or_empty(storage.read_bytes(location)):
            raise FileExistsError("a file that is not an audit is there, and would be replaced")
        storage.write_bytes(trial_file, b"")
        storage.remove(trial_file)
    except OSError as error:
        raise UsageError(
            f"The audit cannot be saved as {location}: {error}. Choose another file with `save=FILE`."
        ) from error


def _is_audit_or_empty(content: bytes) -> bool:
    """Return whether a file's content is a saved audit or nothing at all, so that it may be replaced."""
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return not content
    return isinstance(parsed, dict) and parsed.keys() >= _AUDIT_KEYS


def write_rejected(location: str, rows: Sequence[Rejected]) -> None:
    """Write the skipped `rows` to a Parquet file, or remove an earlier audit's list if there are none.

    A file that no audit wrote is never touched, and is an error if there are rows to write.
    """
    may_replace = not storage.exists(location) or _is_list_of_rejected(location)
    if may_replace and rows:
        storage.write_parquet(location, pa.Table.from_pylist([row._asdict() for row in rows]))
    elif may_replace:
        storage.remove(location)
    elif rows:
        raise UsageError(
            f"The skipped rows cannot be listed in {location}: something that no audit wrote is there. "
            "Move it, or choose another name with `save=FILE`."
        )


def _is_list_of_rejected(location: str) -> bool:
    """Return whether a file is Parquet with the columns that `write_rejected` writes."""
    try:
        return tuple(storage.read_parquet(location).column_names) == Rejected._fields
    except (OSError, pa.ArrowException):
        return False


def write_audit(location: str, audit: Figures) -> None:
    """Save an audit's figures as JSON."""
    storage.write_bytes(location, json.dumps(audit, indent=1, allow_nan=False).encode() + b"\n")


def read_audit(location: str) -> Figures:
    """Read a saved audit, and raise a `UsageError` if it is damaged or from a newer release."""
    try:
        audit: Figures = json.loads(storage.read_bytes(location))
        is_newer = audit["format_version"] > FORMAT_VERSION
        if not is_newer:
            # Everything that the report reads is read once here, so that an error can name the file.
            _ = (
                audit["build_id"],
                audit["warnings"],
                Terms(FIRST_RULE, audit["identity_terms"]),
                audit_summary.values_grid(audit),
                audit_summary.differences_grid(audit, with_estimates=True),
                audit_summary.group_grids(audit),
                audit_summary.opening_sentences(audit),
                audit_summary.setting_sentences(audit),
            )
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(
            f"{location} is not an audit ({error}). Move it, and run the audit again."
        ) from error
    if is_newer:
        raise UsageError(f"{location} is from a newer release. Upgrade causal-ate to open it.")
    return audit


class Audit:
    """The result of `causal_ate.audit`. Print it to read it. `location` is where it was saved."""

    def __init__(self, figures: Figures, theorem_line: str, location: str) -> None:
        """Wrap an audit's `figures`. `theorem_line` is printed last, and may be empty."""
        self._figures, self._theorem_line, self.location = figures, theorem_line, location

    def to_dict(self) -> dict[str, Any]:
        """Return the figures as plain data, which is what `audit.json` holds."""
        figures: Figures = as_strings(self._figures)
        return figures

    def to_pandas(self) -> "pd.DataFrame":
        """Return a row for each group of texts, metric and scorer.

        The groups are "all texts", "identity texts", "other texts", each term and each value of
        `group_column`, as the column `kind` tells. `difference` is the scorer's `value` minus the
        classifier's, and `low` to `high` is its 95% interval.
        """
        import pandas as pd

        figures = self._figures
        groups = [("texts", name, figures[key]) for name, key in _BROAD_GROUPS.items()]
        groups += [(kind, group[kind], group) for kind in ("term", "group") for group in figures[f"{kind}s"]]
        rows = [
            {"kind": kind, "group": name, "negative": group["negative"], "positive": group["positive"]}
            | {"metric": metric, "scorer": scorer, **figure}
            for kind, name, group in groups
            for metric, by_scorer in group.items()
            if isinstance(by_scorer, dict)  # the other entries are the group's name and counts
            for scorer, figure in by_scorer.items()
        ]
        return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_FIGURE_COLUMNS, float))

    def __repr__(self) -> str:
        figures = self._figures
        groups, left_out = audit_summary.largest_groups(figures)
        return as_text(
            [
                Sentences(audit_summary.opening_sentences(figures)),
                audit_summary.values_grid(figures),
                audit_summary.differences_grid(figures),
                Sentences(audit_summary.key_sentences(figures)),
                groups,
                Sentences([left_out, audit_summary.setting_sentences(figures), self._theorem_line]),
            ]
        )

    def _repr_html_(self) -> str:
        """Return the opening sentences, the warnings and the summary table as HTML, for a notebook."""
        figures = self._figures
        sentences = [
            *audit_summary.opening_sentences(figures),
            audit_summary.setting_sentences(figures),
            *figures["warnings"],
        ]
        key = Sentences(audit_summary.key_sentences(figures))
        return as_html([Sentences(sentences), audit_summary.values_grid(figures), key])
