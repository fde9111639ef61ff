"""Planning the masks of a sample, cutting them into pieces of model work, and joining their results to them.

A bucket's masks are one Arrow table, with a row for each occurrence of a word in a sampled text. A mask is
identified by its text's id, its span and its `depth`, which says what work it gets (see `Depth`).
"""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator.arrow_tables import from_rows, ranks_within_groups
from causal_ate.estimator.counting import TEXT_ID
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Sampling, sample_membership
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes
from causal_ate.text.masks import Mask, Replacements
from causal_ate.text.phrases import find_wanted
from causal_ate.text.words import WordRule

# Unless the build is exact, at most this many occurrences of one word in one text are perturbed.
MAX_OCCURRENCES = 16

_SPAN_COLUMNS = {"text_id": TEXT_ID, "start": pa.int64(), "end": pa.int64()}
_MASK_KEY = (*_SPAN_COLUMNS, "depth")
_REPLACEMENT_COLUMNS = {
    "replacements": pa.list_(pa.string()),
    "probabilities": pa.list_(pa.float32()),
    "windowed": pa.bool_(),
}
_BY_TARGET = pa.list_(pa.float64())
# These hold the fields of a `Measurement`. In a first pass, `effects` holds proxies.
_RESULT_COLUMNS = {
    "scores": _BY_TARGET,
    "effects": _BY_TARGET,
    "flips": _BY_TARGET,
    "rewritten_scores": _BY_TARGET,
    "rewritten_with": pa.list_(pa.string()),
    "any_window": pa.bool_(),
    "drawn_effects": _BY_TARGET,
}
# A table stores each mask's replacements like this, so that a build with any classifier can reuse them.
STORED_REPLACEMENTS = pa.schema(_SPAN_COLUMNS | _REPLACEMENT_COLUMNS)
# It stores each mask's results like this, which only a build with the same classifier can reuse.
RESULTS = pa.schema(_SPAN_COLUMNS | {"depth": pa.int64()} | _RESULT_COLUMNS)
# A worker stores both together as it goes.
MEASURED = pa.unify_schemas([RESULTS, STORED_REPLACEMENTS])
_PLANNED_MASKS = pa.schema(
    _SPAN_COLUMNS
    | {
        "word": pa.string(),
        "row": pa.int64(),  # The text's row in its bucket.
        "positive": pa.float64(),  # The share of the text's duplicates that are labelled positive.
        "rest": pa.float64(),  # What a word-level classifier makes of the text's other words.
        # These five hold the fields of `SampleMembership`, in its order.
        "copies": pa.int64(),
        "distinct_weight": pa.float64(),
        "share": pa.float64(),
        "is_heavy": pa.bool_(),
        "is_leading": pa.bool_(),
        # Subsampling sets these five anew after a first pass.
        "depth": pa.int64(),
        "chance": pa.float64(),  # The probability of being perturbed.
        "check_chance": pa.float64(),  # The probability of then being checked against every replacement.
        "proxies": _BY_TARGET,
        "own_scores": _BY_TARGET,  # The scores of the unchanged text.
        "random_bits": pa.uint64(),  # A seeded hash, from which the mask's random choices are made.
    }
)


class Measurement(NamedTuple):
    """The result of measuring one mask. Each list has one entry for each target.

    A first pass gives only `scores`, `effects` and `windowed`.

    Attributes:
        scores: The score of the unchanged text, f(s).
        effects: The word's effect on the score, or in a first pass its proxy.
        flips: The word's effect on the decision.
        rewritten_scores: The score with one typical replacement, to show in an example.
        rewritten_with: That replacement.
        windowed: Whether the classifier or the masked LM read only a part of the text.
        replacements: The replacements that were on offer.
        drawn_effects: For a checked mask, the effect that its draws alone would have given.
    """

    scores: list[float]
    effects: list[float]
    flips: list[float] | None = None
    rewritten_scores: list[float] | None = None
    rewritten_with: list[str] | None = None
    windowed: bool = False
    replacements: Replacements | None = None
    drawn_effects: list[float] | None = None


@dataclass(frozen=True)
class Piece:
    """Masks of one bucket of texts that go to a worker together."""

    bucket: int
    masks: list[Mask]

    @property
    def name(self) -> str:
        """A hash of the masks' texts, spans and depths, under which the piece's results are stored."""
        keys = b"".join(
            b"%b%d-%d-%d" % (mask.text_id, mask.start, mask.end, mask.depth) for mask in self.masks
        )
        return hashlib.blake2b(keys, digest_size=12).hexdigest()


def plan_masks(texts: pa.Table, draws: pa.Table, lexicon: Lexicon, sampling: Sampling) -> pa.Table:
    """Return a mask for each occurrence of a measured word in one of its sampled texts, with no results yet.

    Args:
        texts: One bucket's distinct texts.
        draws: That bucket's part of the words' samples.
        lexicon: The words, with the sizes of their samples.
        sampling: The policy, which gives the seed and the masks' depth.

    Returns:
        A table with the schema `_PLANNED_MASKS`, in the order of the texts and of the spans within each.
    """
    contexts = lexicon.contexts(texts)
    draws = draws.filter(lexicon["measured"][draws["word"].to_numpy()])
    membership = sample_membership(texts, contexts, draws, lexicon)
    is_sampled = membership.copies > 0
    # Each item is a text's row, a word's row, and then the values of the columns from `rest` to `is_leading`.
    sampled = zip(*(column[is_sampled].tolist() for column in (*contexts, *membership)), strict=True)
    ids, strings = texts["text_id"].to_pylist(), texts["text"].to_pylist()
    positive = (texts["positives"].to_numpy() / texts["copies"].to_numpy()).tolist()
    defaults = {
        "depth": sampling.first_depth.value,
        "chance": 1.0,
        "check_chance": 1.0,
        "proxies": None,
        "own_scores": None,
        "random_bits": 0,  # The real bits are computed below, for all the masks at once.
    }
    rows = []
    for row, contexts_in_text in itertools.groupby(sampled, key=itemgetter(0)):
        by_word = {lexicon.words[word]: values for _, word, *values in contexts_in_text}
        occurrences = sorted(find_wanted(strings[row], by_word, lexicon.rule), key=attrgetter("start", "end"))
        rows += [
            (ids[row], start, end, key, row, positive[row], *by_word[key], *defaults.values())
            for key, start, end in occurrences
        ]
    masks = from_rows(rows, _PLANNED_MASKS).drop_columns("random_bits")
    seeded = mix(id_hashes(masks["text_id"].to_pylist()) ^ seeded_hashes(sampling.seed, ["luck"]))
    spans = (masks["start"].to_numpy() << 32 | masks["end"].to_numpy()).astype(np.uint64)
    masks = masks.append_column("random_bits", [mix(seeded + spans)])
    return masks if sampling.is_exact else _limit_occurrences(masks)


def _limit_occurrences(masks: pa.Table) -> pa.Table:
    """Keep at most `MAX_OCCURRENCES` randomly chosen masks of each word in each text.

    A text's effect is the mean over the word's occurrences, which a random few estimate without bias.
    """
    # The random bits also draw the replacements, so they are hashed again for an independent order.
    sort_keys = mix(masks["random_bits"].to_numpy() ^ seeded_hashes(0, ["occurrence"]))
    keyed = masks.append_column("sort_key", [sort_keys])
    order = pc.sort_indices(keyed, [(name, "ascending") for name in ("row", "word", "sort_key")]).to_numpy()
    rank = ranks_within_groups(masks.select(["row", "word"]).take(order), ["row", "word"])
    return masks.take(np.sort(order[rank < MAX_OCCURRENCES]))


def with_results(masks: pa.Table, results: pa.Table, stored: pa.Table | None = None) -> pa.Table:
    """Join each mask to the first of `results` that has its text, span and depth, or to nulls if none has.

    A mask takes one result however many there are, which is why repeated work is never counted twice. A mask
    that gets no replacements from `results` takes them from `stored`, whatever its depth.
    """
    results = _first_matches(masks, results, _MASK_KEY)
    replacements = results.select(STORED_REPLACEMENTS.names)
    if stored is not None and len(stored):
        sources = pa.concat_tables([replacements.filter(results["replacements"].is_valid()), stored])
        replacements = _first_matches(masks, sources, list(_SPAN_COLUMNS))
    return pa.table(
        {name: masks[name] for name in _PLANNED_MASKS.names}
        | {name: results[name] for name in _RESULT_COLUMNS}
        | {name: replacements[name] for name in _REPLACEMENT_COLUMNS}
    )


def concat_results(tables: Iterable[pa.Table]) -> pa.Table:
    """Concatenate tables of results into one with the schema `MEASURED`, with nulls for missing columns."""
    return pa.concat_tables([MEASURED.empty_table(), *tables], promote_options="default")


def row_keys(table: pa.Table, key: Sequence[str] = _MASK_KEY) -> Iterator[tuple[Any, ...]]:
    """Return each row's values in the columns `key` as a tuple. By default, that identifies a mask."""
    return zip(*(table[name].to_pylist() for name in key), strict=True)


def _first_matches(masks: pa.Table, source: pa.Table, key: Sequence[str]) -> pa.Table:
    """Return, for each mask, the first row of `source` that matches it in the columns `key`, or nulls."""
    first_rows: dict[tuple[Any, ...], int] = {}
    for row, values in enumerate(row_keys(source, key)):
        first_rows.setdefault(values, row)
    return source.take(pa.array([first_rows.get(values) for values in row_keys(masks, key)], pa.int64()))


def without_refused(masks: pa.Table) -> tuple[pa.Table, list[str]]:
    """Take a text out of a word's sample if the classifier refused it, or all its rewrites at some mask.

    Such a mask has an effect of NaN. The result is the remaining masks, and the word of each text that left.
    """
    effects = masks["effects"].combine_chunks()
    rows = pc.list_parent_indices(effects).filter(pc.is_nan(effects.flatten()))
    refused = set(row_keys(masks.take(rows), ("word", "row")))
    if not refused:
        return masks, []
    is_kept = [context not in refused for context in row_keys(masks, ("word", "row"))]
    return masks.filter(is_kept), sorted(word for word, _ in refused)


def unpaid_masks(masks: pa.Table) -> pa.Table:
    """Return the masks that will still cost some of the budget, because their texts have yet to be scored."""
    return masks.filter(pc.field("effects").is_null() & ~pc.field("is_paid"))


def pending_masks(masks: pa.Table) -> pa.Table:
    """Return the masks that have no result yet."""
    return masks.filter(masks["effects"].is_null())


def finished_results(masks: pa.Table) -> pa.Table:
    """Return the results of the masks that have one, in the schema `MEASURED`."""
    return masks.filter(masks["effects"].is_valid()).select(MEASURED.names)


def cut_pieces(
    bucket: int, masks: pa.Table, texts: pa.Table, size: int, reach: int | None, rule: WordRule
) -> Iterator[Piece]:
    """Cut a bucket's masks into pieces of work of about equal size, each with up to `size` masks.

    A piece carries only the part of each of `texts` that lies within `reach` characters of its masks, or the
    whole text if `reach` is None.
    """
    if not len(masks):
        return
    strings = texts["text"].to_pylist()
    for indices in np.array_split(np.arange(len(masks)), math.ceil(len(masks) / size)):
        piece = []
        for text_row, group in itertools.groupby(masks.take(indices).to_pylist(), key=itemgetter("row")):
            rows = list(group)
            offset, passage = 0, strings[text_row]
            if reach is not None:
                offset = max(0, rows[0]["start"] - reach)
                passage = passage[offset : max(row["end"] for row in rows) + reach]
            piece += [_mask_from_row(row, passage, offset, rule) for row in rows]
        yield Piece(bucket, piece)


def measured_table(masks: Sequence[Mask], measurements: Sequence[Measurement]) -> pa.Table:
    """Return a table with the schema `MEASURED` that has a row for each mask and its measurement."""
    no_replacements = (None,) * len(_REPLACEMENT_COLUMNS)
    rows = [
        (
            mask.text_id,
            mask.start,
            mask.end,
            mask.depth,
            result.scores,
            result.effects,
            result.flips,
            result.rewritten_scores,
            result.rewritten_with,
            result.windowed,
            result.drawn_effects,
            *(result.replacements or no_replacements),
        )
        for mask, result in zip(masks, measurements, strict=True)
    ]
    return from_rows(rows, MEASURED)


def _mask_from_row(row: dict[str, Any], passage: str, offset: int, rule: WordRule) -> Mask:
    """Convert a row of the table of masks to a `Mask`. `passage` is its text from character `offset` on."""
    stored = None
    if row["replacements"]:
        stored = Replacements(row["replacements"], row["probabilities"], row["windowed"])
    scores = tuple(row["own_scores"]) if row["own_scores"] else None
    location = row["text_id"], row["word"], row["start"], row["end"], passage, offset
    return Mask(*location, row["rest"], stored, scores, row["depth"], row["random_bits"], rule)
