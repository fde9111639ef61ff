"""Helpers for showing a table: its words in ranked order, a word's cells, and the names of its labels."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.table.manifest import Manifest
from causal_ate.text.display import format_number

# The orders in which words can be listed. `ranked` explains them.
ORDERS = ("ate", "lowest", "cooccurrence", "gap")
# The headings of the columns that `cells` fills.
HEADER = ["word", "texts", "co-occurrence", "ATE", "95% interval", "replaced by"]
# Arrow cannot compare a count with a Python integer that does not fit in 64 bits.
_MAX_COUNT = 2**62


def ranked(words: pa.Table, by: str = "ate", min_texts: int = 1) -> pa.Table:
    """Return the rows of the measured words that occur in at least `min_texts` texts, sorted for a listing.

    `by` is one of `ORDERS`. "ate" puts the highest effects first, "lowest" the lowest, and "cooccurrence" the
    words with the highest share of positive texts. "gap" puts first the words whose co-occurrence is high
    although their effect is low. The last two need a table with labels.
    """
    if by in ("cooccurrence", "gap") and words["cooccurrence"].null_count:
        raise UsageError(f"`by={by!r}` needs labels, and the table was built without. Use `by='ate'`.")
    words = words.filter(pc.field("ate").is_valid() & (pc.field("n_texts") >= min(min_texts, _MAX_COUNT)))
    ate, cooccurrence = words["ate"].to_numpy(), words["cooccurrence"].to_numpy()
    sort_keys = {
        "ate": ate,
        "lowest": -ate,
        "cooccurrence": cooccurrence,
        # Effects are far smaller than shares, so a plain difference would list the strongest causes.
        "gap": _share_of_largest(cooccurrence) - _share_of_largest(ate.clip(min=0)),
    }
    order = [("rank", "descending"), ("n_texts", "descending"), ("word", "ascending")]
    return words.append_column("rank", [sort_keys[by]]).sort_by(order).drop_columns("rank")


def cells(row: dict[str, Any]) -> list[str]:
    """Format one word's row as the strings that go under the headings of `HEADER`."""
    return [
        row["word"],
        f"{row['n_texts']:,}",
        format_number(row["cooccurrence"]),
        format_number(row["ate"]),
        f"{format_number(row['ate_low']):>6} to {format_number(row['ate_high']):>6}",
        ", ".join(row["replacements"][:3]),
    ]


def _share_of_largest(values: Floats) -> Floats:
    """Divide non-negative `values` by their maximum. If all are 0, they stay 0."""
    shares: Floats = values / (values.max(initial=0) or 1)
    return shares


def label_names(manifest: Manifest) -> tuple[str, str]:
    """Return the names to print for the negative and for the positive texts, in that order.

    They are the corpus's own labels where those are words, and otherwise "harmless" and "abusive". The name
    "negative" is never made up, since readers take it for "nasty".
    """
    settings = manifest["settings"]
    positive = _joined_if_words(settings.get("positive"))
    negative = _joined_if_words(settings.get("negative"))
    if positive is None:
        return "harmless", "abusive"
    return negative or f"non-{positive}", positive


def _joined_if_words(labels: list[str] | None) -> str | None:
    """Return the labels joined by "or", or None if there are none or one has no letter, as "1" has not."""
    if labels and all(any(map(str.isalpha, label)) for label in labels):
        return " or ".join(labels)
    return None
