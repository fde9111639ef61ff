"""The columns in which a table stores its review by group. docs/formats.md describes each."""

import pyarrow as pa


def _with_intervals(*names: str) -> dict[str, pa.DataType]:
    """Return a float column for each name, followed by the `_low` and `_high` ends of its interval."""
    return {f"{name}{end}": pa.float64() for name in names for end in ("", "_low", "_high")}


# These count the corpus's texts whose decision changes when they name the reference group instead.
CHANGED_DECISIONS = ("extra_flags", "fewer_flags")
# With labels, each count is split by whether the decision about the unchanged text is wrong or right.
BY_LABEL = tuple(f"{count}_{outcome}" for count in CHANGED_DECISIONS for outcome in ("wrong", "right"))

# `Table.groups` returns these columns.
SHOWN = pa.schema(
    {"group": pa.string(), "axis": pa.string()}
    | _with_intervals("flagged", "caught")
    | {"verdict": pa.string(), "n_texts": pa.int64()}
    | _with_intervals(*CHANGED_DECISIONS, *BY_LABEL)
    | {"name": pa.string(), "reason": pa.string()}
)
GROUPS = pa.unify_schemas(
    [
        SHOWN,
        # `flagged_gap` is measured against the ordinary groups, and `caught_gap` against the reference group.
        # Each is positive where a group is worse off.
        pa.schema(
            {f"{side}_gap{end}": pa.float64() for side in ("flagged", "caught") for end in ("", "_high")}
        ),
        pa.schema(dict.fromkeys(["flagged_q_value", "caught_q_value"], pa.float64())),
        pa.schema(dict.fromkeys(["n_harmless", "n_abusive", "n_refused", "n_swapped"], pa.int64())),
        pa.schema({"names": pa.list_(pa.string())}),
    ]
)
# There is a row for each group in each template. `template` is a hash, and two tables are paired by it and by
# `group`.
SENTENCES = pa.schema(
    {"group": pa.string(), "template": pa.binary(16)}
    | dict.fromkeys(["label", "kind", "text"], pa.string())
    | {"score": pa.float64()}
)
# These are examples of the corpus's texts whose decision changes when they name the reference group.
SWAPS = pa.schema(
    dict.fromkeys(["group", "text", "swapped"], pa.string())
    | {"score": pa.float64(), "swapped_score": pa.float64(), "label": pa.int64(), "context": pa.string()}
)
