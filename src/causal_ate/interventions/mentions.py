"""The corpus's texts that name each group: how many there are, and how many owe their decision to the name.

A sample of them is scored twice, as it stands and with the reference group's name swapped in.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds.models import Models
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import concat, first_rows_by, from_rows, ranks_within_groups, sum_by
from causal_ate.estimator.group_columns import SWAPS
from causal_ate.estimator.proportions import corpus_count
from causal_ate.groups.names import NameFinder
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes, uniforms
from causal_ate.runtime.rounds import Rounds
from causal_ate.text import pairs
from causal_ate.text.display import context_excerpt, without_contact_details

# The most texts that get a name swapped, over all groups and however large the corpus. Each is scored twice.
MAX_SWAPS = 600
# The examples that a table stores for each group and each direction of a changed decision.
_MAX_EXAMPLES = 3
_MAX_EXAMPLE_CHARACTERS = 1000
# A bucket passes on only a few texts of each group, so that all the buckets' samples fit on one worker. It
# may always pass on this many.
_MIN_PER_BUCKET = 32
# `n_texts` includes duplicates, and `n_distinct` does not.
_COUNTS_SCHEMA = pa.schema({"group": pa.string(), "n_texts": pa.int64(), "n_distinct": pa.int64()})
# The lowest `priority` is sampled first. `copies` is how often the corpus holds the text, and `positives` is
# how many of those are labelled positive.
_SAMPLE_SCHEMA = pa.schema(
    {
        "group": pa.string(),
        "priority": pa.float64(),
        "text": pa.string(),
        "copies": pa.int64(),
        "positives": pa.int64(),
    }
)


class Mentions(NamedTuple):
    """The number of texts that name each group, and a seeded sample of those texts."""

    counts: pa.Table  # with the columns of `_COUNTS_SCHEMA`
    sample: pa.Table  # with the columns of `_SAMPLE_SCHEMA`; a text has a row for each group that it names


def sample_bucket(texts: pa.Table, n_buckets: int, names: NameFinder, seed: int) -> Mentions:
    """Count the texts of one bucket that name each group, and draw a seeded sample of them for each group.

    `texts` has the columns `text_id`, `text`, `words`, `copies` and `positives`. `n_buckets` is the number of
    buckets in the corpus, and `names` finds the groups in a text.
    """
    # Only a text with a word that can start a name is searched, which is far quicker than searching them all.
    keys = texts["words"].combine_chunks()
    may_start_name = pc.is_in(keys.flatten(), pa.array(sorted(names.first_keys), pa.string()))
    texts = texts.take(pc.unique(pc.list_parent_indices(keys).filter(may_start_name)))
    groups_and_rows = [
        (group, row)
        for row, text in enumerate(texts["text"].to_pylist())
        for group in dict.fromkeys(mention.group for mention in names.find(text))
    ]
    texts = texts.take(pa.array([row for _, row in groups_and_rows], pa.int64()))
    groups = pa.array([group for group, _ in groups_and_rows], pa.string())
    duplicates = texts["copies"].to_numpy()
    # A text with many duplicates weighs much in a count, so it is the likelier to be drawn.
    draws = uniforms(mix(id_hashes(texts["text_id"].to_pylist()) ^ seeded_hashes(seed, ["mentions"])))
    priorities = -np.log1p(-draws) / duplicates
    rows = pa.table(
        [groups, priorities, texts["text"], duplicates, texts["positives"]], schema=_SAMPLE_SCHEMA
    )
    by_text = pa.table([groups, duplicates, np.ones(len(groups), int)], schema=_COUNTS_SCHEMA)
    # A bucket keeps four times its even share, since the lowest priorities do not fall evenly into buckets.
    max_per_group = max(4 * MAX_SWAPS // n_buckets, _MIN_PER_BUCKET)
    sample = first_rows_by(rows, "group", [("priority", "ascending")], max_per_group)
    return Mentions(sum_by(by_text, ["group"]), sample)


def merge_samples(buckets: Sequence[Mentions]) -> Mentions:
    """Add up the buckets' counts, and keep each group's `MAX_SWAPS` texts with the lowest priority."""
    counts = sum_by(concat([bucket.counts for bucket in buckets], _COUNTS_SCHEMA), ["group"]).sort_by("group")
    sample = concat([bucket.sample for bucket in buckets], _SAMPLE_SCHEMA)
    return Mentions(counts, first_rows_by(sample, "group", [("priority", "ascending")], MAX_SWAPS))


class SwapResults(NamedTuple):
    """How many of the corpus's decisions depend on the group that a text names, with some examples."""

    figures: dict[str, dict[str, Any]]  # by the group's id, and then by the name of the table's column
    examples: pa.Table  # with the columns of `SWAPS`


def measure_swaps(
    mentions: Mentions,
    names: NameFinder,
    reference: str,
    models: Models,
    flag_at: float,
    is_labelled: bool,
    max_texts: int,
) -> Rounds[SwapResults]:
    """Estimate, for each group, how many of its texts would get another decision if they named the reference.

    Args:
        mentions: The corpus's counts and its sample of texts that name a group.
        names: Finds the groups' names in a text, and swaps them.
        reference: The id of the reference group.
        models: Gives the scores of one target.
        flag_at: The score from which a text is flagged.
        is_labelled: Whether the corpus has labels.
        max_texts: The most texts to score, over all groups. Each is scored as it stands and after the swap.
    """
    sample = mentions.sample.filter(pc.field("group") != reference)
    counts = {row["group"]: row for row in mentions.counts.to_pylist()}
    # The groups are interleaved, so that each one's share grows with the square root of its number of texts,
    # and a budget that runs out cuts every group alike.
    weights = np.sqrt([counts[group]["n_distinct"] for group in sample["group"].to_pylist()])
    order: Indices = np.argsort((ranks_within_groups(sample, ["group"]) + 0.5) / weights, kind="stable")
    rows = sample.take(order[:max_texts]).to_pylist()
    for row in rows:
        to_swap = [mention for mention in names.find(row["text"]) if mention.group == row["group"]]
        row["swapped"] = names.swapped(row["text"], to_swap, names.groups[reference])
    scores = yield from models.scores([row[key] for row in rows for key in ("text", "swapped")])
    for row, pair in zip(rows, scores.reshape(-1, 2).tolist(), strict=True):
        row["score"], row["swapped_score"] = pair
    rows = [row for row in rows if not np.isnan(row["score"] + row["swapped_score"])]
    figures = {}
    for group in names.groups:
        group_counts = counts.get(group, {"n_texts": 0, "n_distinct": 0})
        group_rows = [row for row in rows if row["group"] == group]
        # The reference's texts name it already, so none of them can change.
        n_distinct = 0 if group == reference else group_counts["n_distinct"]
        figures[group] = _count_changes(group_rows, n_distinct, group_counts["n_texts"], flag_at, is_labelled)
    return SwapResults(figures, _choose_examples(rows, flag_at, is_labelled))


def _count_changes(
    rows: list[dict[str, Any]], n_distinct: int, n_texts: int, flag_at: float, is_labelled: bool
) -> dict[str, Any]:
    """Estimate how many of one group's texts in the whole corpus change their decision after the swap.

    Args:
        rows: The group's sampled texts, each with its `score`, `swapped_score`, `copies` and `positives`.
        n_distinct: The number of distinct texts that they were sampled from.
        n_texts: The number of the corpus's texts that name the group, with duplicates.
        flag_at: The score from which a text is flagged.
        is_labelled: Whether to split each count by whether the unswapped text's decision is wrong or right.

    Returns:
        The group's figures by the names of the table's columns. `extra_flags` counts the texts that are
        flagged only with the group's name, and `fewer_flags` those flagged only with the reference's. Each
        has the ends of its interval as `_low` and `_high`.
    """
    scores, swapped_scores, duplicates, positives = (
        np.array([row[key] for row in rows], float)
        for key in ("score", "swapped_score", "copies", "positives")
    )
    is_flagged, is_swap_flagged = scores >= flag_at, swapped_scores >= flag_at
    changes: dict[str, Floats] = {
        "extra_flags": (is_flagged & ~is_swap_flagged).astype(float),
        "fewer_flags": (~is_flagged & is_swap_flagged).astype(float),
    }
    if is_labelled:
        positive_share = positives / duplicates
        for name, wrong_share in (("extra_flags", 1 - positive_share), ("fewer_flags", positive_share)):
            changes[f"{name}_wrong"] = changes[name] * wrong_share
            changes[f"{name}_right"] = changes[name] * (1 - wrong_share)
    figures: dict[str, Any] = {"n_texts": n_texts, "n_swapped": len(rows)}
    for name, values in changes.items():
        estimates = corpus_count(values, duplicates, n_distinct, n_texts)
        figures |= zip((name, f"{name}_low", f"{name}_high"), estimates, strict=True)
    return figures


def _choose_examples(rows: list[dict[str, Any]], flag_at: float, is_labelled: bool) -> pa.Table:
    """Return a few of the scored `rows` whose decision the swap changes, as a table with the `SWAPS` columns.

    Each group gets examples in both directions. Texts that the classifier gets wrong come first, and then the
    short ones. Contact details are hidden.
    """

    def is_mostly_positive(row: dict[str, Any]) -> bool:
        return bool(2 * row["positives"] > row["copies"])

    def sort_key(row: dict[str, Any]) -> tuple[bool, int]:
        is_right = is_labelled and (row["score"] >= flag_at) == is_mostly_positive(row)
        return is_right, len(row["text"])

    by_group_and_flag: dict[tuple[str, bool], list[tuple[Any, ...]]] = {}
    for row in sorted(rows, key=sort_key):
        text, context = pairs.unpack_pair(row["text"])
        swapped = pairs.unpack_pair(row["swapped"]).text
        is_flagged = row["score"] >= flag_at
        if is_flagged != (row["swapped_score"] >= flag_at) and len(text) <= _MAX_EXAMPLE_CHARACTERS:
            label = int(is_mostly_positive(row)) if is_labelled else None
            scores = row["score"], row["swapped_score"]
            example = (
                row["group"],
                without_contact_details(text),
                without_contact_details(swapped),
                *scores,
                label,
                context_excerpt(context),
            )
            by_group_and_flag.setdefault((row["group"], is_flagged), []).append(example)
    chosen = [example for examples in by_group_and_flag.values() for example in examples[:_MAX_EXAMPLES]]
    return from_rows(chosen, SWAPS)
