"""The columns of a table's `words/` and `phrases/`. docs/formats.md describes each.

This module is separate from `rows.py`, which fills them, so that reading a table needs neither NumPy nor
SciPy.
"""

import pyarrow as pa
import pyarrow.compute as pc

WORDS = pa.schema(
    {
        "word": pa.string(),
        "n_texts": pa.int64(),
        "n_positive": pa.int64(),
        "n_sampled": pa.int64(),
        "cooccurrence": pa.float64(),
        "ate": pa.float64(),
        "ate_se": pa.float64(),
        "ate_low": pa.float64(),
        "ate_high": pa.float64(),
        "replacements": pa.list_(pa.string()),
        "replacement_shares": pa.list_(pa.float64()),
    }
)
BY_LABEL = pa.schema(
    dict.fromkeys(["ate_abs", "ate_negative", "ate_positive"], pa.float64())
    | dict.fromkeys(
        ["false_positives", "false_positives_low", "false_positives_high", "true_positives"], pa.float64()
    )
)
# These hold the check of the paper's Theorem 1.
THEOREM = pa.schema(
    {
        "deletion_bound": pa.float64(),
        "theorem_bound": pa.float64(),
        "assumption_1_fails": pa.float64(),
        "assumption_2_fails": pa.float64(),
        "theorem": pa.string(),
    }
)
# These count each distinct text once, however many duplicates it has. The tests of a word use them.
DISTINCT_COUNTS = pa.schema(
    {"n_distinct": pa.int64()}
    | dict.fromkeys(
        ["distinct_positive", "distinct_false_positives", "distinct_false_positives_low"], pa.float64()
    )
)
# This counts the distinct texts that were drawn for the word, but left its sample because a service refused
# them.
REFUSALS = pa.schema({"n_refused": pa.int64()})
# A table from an earlier release may lack the last of these, although it also has format 1.
ALL = pa.unify_schemas([WORDS, THEOREM, BY_LABEL, DISTINCT_COUNTS, REFUSALS])
# These are the counterparts of `DISTINCT_COUNTS`, in its order, in which every duplicate counts.
_COUNTS_WITH_DUPLICATES = ["n_texts", "n_positive", "false_positives", "false_positives_low"]


def with_all_columns(rows: pa.Table) -> pa.Table:
    """Return the rows with every column of `ALL`, some of which a table from an earlier release lacks.

    Missing columns are null, except that a table which did not count duplicates is taken to have none.
    """
    rows = pa.concat_tables([ALL.empty_table(), rows], promote_options="default")
    for field, name in zip(DISTINCT_COUNTS, _COUNTS_WITH_DUPLICATES, strict=True):
        filled = pc.coalesce(rows[field.name], rows[name].cast(field.type))
        rows = rows.set_column(rows.column_names.index(field.name), field, filled)
    return rows


def with_consistent_ate_abs(rows: pa.Table) -> pa.Table:
    """Return the rows with `ate_abs` raised to |`ate`| wherever it is smaller.

    The true mean of absolute effects is never below the absolute mean effect, but an estimate of it can be.
    """
    if "ate_abs" not in rows.column_names:
        return rows
    ate_abs = pc.max_element_wise(rows["ate_abs"], pc.abs(rows["ate"]), skip_nulls=False)
    return rows.set_column(rows.column_names.index("ate_abs"), rows.field("ate_abs"), ate_abs)
