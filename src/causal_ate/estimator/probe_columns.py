"""The columns in which a table stores its word probes. docs/formats.md describes each.

In the stored names, a "host" is the text that a word is put into, and a "slot" is that text with its
placeholder. Elsewhere both are called a template.
"""

import pyarrow as pa

# A word gets the verdict `raises` if its whole interval of lift lies above this, also beyond ordinary words.
# It is small because a linear model scores harmless texts near 0, so a word that the model plainly relies on
# may lift them by only 0.02.
MIN_LIFT = 0.01
# A word is `clear` if neither its lift nor its share of flags can exceed those of ordinary words by this.
LARGE_EXCESS = 0.1

# These are the values of the column `source`, which says why a word was probed.
LISTED = "listed"  # The user listed it.
IDENTITY_TERM = "identity term"  # It is one of the built-in names of groups.
FINDING = "finding"  # The build's measured effects pointed to it.
SEARCHED = "search"  # A search found it.

# These are the main figures, which users see. `n_slots` is the number of templates that the word was
# scored in.
SHOWN = pa.schema(
    {"word": pa.string(), "n_slots": pa.int64()}
    | {f"{name}{end}": pa.float64() for name in ("lift", "flag_rate") for end in ("", "_low", "_high")}
    | {"verdict": pa.string()}
)
PROBES = pa.unify_schemas(
    [
        SHOWN,
        pa.schema(dict.fromkeys(["ordinary_lift", "ordinary_flag_rate", "q_value"], pa.float64())),
        pa.schema(dict.fromkeys(["source", "spelling"], pa.string())),
        # `reason` says why the evidence cannot support an all-clear, and is null if it can.
        pa.schema({"reason": pa.string(), "n_refused": pa.int64(), "is_private": pa.bool_()}),
    ]
)
# There is a row for each word in each of its templates, with no text. `slot` is the template's hash, by which
# two tables are paired, and `host_score` is its score before any word is put in.
LIFTS = pa.schema(
    {"word": pa.string(), "slot": pa.binary(16)}
    | dict.fromkeys(["host_score", "ordinary_score", "score"], pa.float64())
    | {"spelling": pa.string()}
)
# There is a row for each template. Its placeholder is `text[start:end]`.
PROBE_TEMPLATES = pa.schema(
    {"slot": pa.binary(16), "text": pa.string(), "start": pa.int64(), "end": pa.int64()}
    # This says whether an "a" or "an" before the placeholder was made to agree with each word.
    | {"agrees_article": pa.bool_()}
)


def with_all_probe_columns(rows: pa.Table) -> pa.Table:
    """Return the rows with all the columns of `PROBES`, some of which an earlier table lacks."""
    return pa.concat_tables([PROBES.empty_table(), rows], promote_options="default")
