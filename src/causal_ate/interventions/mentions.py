"""The corpus's texts that name each group: how many they are, and how many owe their decision to the name."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds.models import Models
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import concat, first_by, from_rows, ranks, sum_by
from causal_ate.estimator.group_columns import SWAPS
from causal_ate.estimator.proportions import corpus_count
from causal_ate.groups.names import Names
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes, uniforms
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.text.display import context_excerpt, masked

# Over all groups, however large the corpus. Each is scored twice.
MOST_SWAPS = 600
_EXAMPLES, _LONGEST_EXAMPLE = 3, 1000
_COUNTS = pa.schema({"group": pa.string()} | dict.fromkeys(["n_texts", "n_distinct"], pa.int64()))
_DRAWN = pa.schema(
    {"group": pa.string(), "priority": pa.float64(), "text": pa.string()}
    | dict.fromkeys(["copies", "positives"], pa.int64())
)
# So that the buckets' samples fit on one worker, a group's share of each bucket is at least this.
_LEAST_OF_BUCKET = 32


class Mentions(NamedTuple):
    counts: pa.Table  # of all the texts that name each group
    drawn: pa.Table  # the first of those texts in each group's seeded order


def of_bucket(texts: pa.Table, n_buckets: int, names: Names, seed: int) -> Mentions:
    """Count a bucket's texts that name each group, and keep those that come first in each group's order."""
    keys = texts["words"].combine_chunks()
    is_start = pc.is_in(keys.flatten(), pa.array(sorted(names.first_keys), pa.string()))
    texts = texts.take(pc.unique(pc.list_parent_indices(keys).filter(is_start)))
    named = [
        (group, row)
        for row, text in enumerate(texts["text"].to_pylist())
        for group in dict.fromkeys(mention.group for mention in names.find(text))
    ]
    texts = texts.take(pa.array([row for _, row in named], pa.int64()))
    groups, copies = pa.array([group for group, _ in named], pa.string()), texts["copies"].to_numpy()
    # A text with many copies weighs much in a count, so it is the likelier to be drawn.
    draws = uniforms(mix(id_hashes(texts["text_id"].to_pylist()) ^ seeded_hashes(seed, ["mentions"])))
    rows = pa.table(
        [groups, -np.log1p(-draws) / copies, texts["text"], copies, texts["positives"]], schema=_DRAWN
    )
    counts = sum_by(pa.table([groups, copies, np.ones(len(groups), int)], schema=_COUNTS), ["group"])
    most = max(4 * MOST_SWAPS // n_buckets, _LEAST_OF_BUCKET)
    return Mentions(counts, first_by(rows, "group", [("priority", "ascending")], most))


def gathered(buckets: Sequence[Mentions]) -> Mentions:
    counts = sum_by(concat([bucket.counts for bucket in buckets], _COUNTS), ["group"]).sort_by("group")
    drawn = concat([bucket.drawn for bucket in buckets], _DRAWN)
    return Mentions(counts, first_by(drawn, "group", [("priority", "ascending")], MOST_SWAPS))


class Sizes(NamedTuple):
    figures: dict[str, dict[str, Any]]  # for each group, by the names of the table's columns
    examples: pa.Table


def sizes(
    mentions: Mentions,
    names: Names,
    reference: str,
    models: Models,
    flag_at: float,
    is_labelled: bool,
    most: int,
) -> Rounds[Sizes]:
    """Score up to `most` texts as they stand, and with the reference's name in the place of their group's."""
    drawn = mentions.drawn.filter(pc.field("group") != reference)
    counts = {row["group"]: row for row in mentions.counts.to_pylist()}
    # Each group's share grows with the root of its texts, and a budget that ends cuts every group alike.
    weights = np.sqrt([counts[group]["n_distinct"] for group in drawn["group"].to_pylist()])
    turns: Indices = np.argsort((ranks(drawn, ["group"]) + 0.5) / weights, kind="stable")
    rows = drawn.take(turns[:most]).to_pylist()
    for row in rows:
        own = [mention for mention in names.find(row["text"]) if mention.group == row["group"]]
        row["swapped"] = names.swapped(row["text"], own, names.groups[reference])
    scores = yield from models.scores([row[key] for row in rows for key in ("text", "swapped")])
    for row, pair in zip(rows, scores.reshape(-1, 2).tolist(), strict=True):
        row["score"], row["swapped_score"] = pair
    rows = [row for row in rows if not np.isnan(row["score"] + row["swapped_score"])]
    figures = {}
    for group in names.groups:
        n_texts, n_distinct = (counts.get(group, {}).get(key, 0) for key in ("n_texts", "n_distinct"))
        own_rows = [row for row in rows if row["group"] == group]
        # The reference's texts name it already, so none of them can change.
        n_distinct = 0 if group == reference else n_distinct
        figures[group] = _counts(own_rows, n_distinct, n_texts, flag_at, is_labelled)
    return Sizes(figures, _examples(rows, flag_at, is_labelled))


def _counts(
    rows: list[dict[str, Any]], n_distinct: int, n_texts: int, flag_at: float, is_labelled: bool
) -> dict[str, Any]:
    score, swapped, copies, positives = (
        np.array([row[key] for row in rows], float)
        for key in ("score", "swapped_score", "copies", "positives")
    )
    is_flagged, would_be = score >= flag_at, swapped >= flag_at
    hits: dict[str, Floats] = {
        "extra_flags": (is_flagged & ~would_be).astype(float),
        "fewer_flags": (~is_flagged & would_be).astype(float),
    }
    if is_labelled:
        positive = positives / copies
        for size, wrong in (("extra_flags", 1 - positive), ("fewer_flags", positive)):
            hits |= {f"{size}_wrong": hits[size] * wrong, f"{size}_right": hits[size] * (1 - wrong)}
    figures: dict[str, Any] = {"n_texts": n_texts, "n_swapped": len(rows)}
    for name, values in hits.items():
        estimates = corpus_count(values, copies, n_distinct, n_texts)
        figures |= zip((name, f"{name}_low", f"{name}_high"), estimates, strict=True)
    return figures


def _examples(rows: list[dict[str, Any]], flag_at: float, is_labelled: bool) -> pa.Table:
    """Return a few changed decisions of each kind for each group, the wrong and the short ones first."""

    def rank(row: dict[str, Any]) -> tuple[bool, int]:
        is_right = is_labelled and (row["score"] >= flag_at) == (2 * row["positives"] > row["copies"])
        return is_right, len(row["text"])

    kept: dict[tuple[str, bool], list[tuple[Any, ...]]] = {}
    for row in sorted(rows, key=rank):
        (text, context), swapped = pairs.unpacked(row["text"]), pairs.unpacked(row["swapped"]).text
        is_flagged = row["score"] >= flag_at
        if is_flagged != (row["swapped_score"] >= flag_at) and len(text) <= _LONGEST_EXAMPLE:
            label = int(2 * row["positives"] > row["copies"]) if is_labelled else None
            scores = row["score"], row["swapped_score"]
            example = row["group"], masked(text), masked(swapped), *scores, label, context_excerpt(context)
            kept.setdefault((row["group"], is_flagged), []).append(example)
    return from_rows([example for own in kept.values() for example in own[:_EXAMPLES]], SWAPS)
