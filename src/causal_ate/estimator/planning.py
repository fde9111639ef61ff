"""From chosen contexts to masks, and from masks to pieces of model work."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator.arrow_tables import from_rows, ranks
from causal_ate.estimator.counting import TEXT_ID
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Sampling, chosen_contexts
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes
from causal_ate.text.masks import Mask, Replacements
from causal_ate.text.phrases import find_wanted
from causal_ate.text.words import WordRule

# Of one word in one text, unless the build is exact.
MOST_OCCURRENCES = 16

_PLACE = {"text_id": TEXT_ID, "start": pa.int64(), "end": pa.int64()}
_REPLACEMENTS = {
    "replacements": pa.list_(pa.string()),
    "probabilities": pa.list_(pa.float32()),
    "windowed": pa.bool_(),
}
_BY_TARGET = pa.list_(pa.float64())
# `depth` is the number of draws. Where it is `PROXY`, the effects are proxies and there are no replacements.
_RESULT = dict.fromkeys(["scores", "effects", "flips", "rewritten_scores"], _BY_TARGET) | {
    "rewritten_with": pa.list_(pa.string()),
    "any_window": pa.bool_(),
    "drawn_effects": _BY_TARGET,
}
# What a table stores for reuse by any classifier, and by its own.
STORED = pa.schema(_PLACE | _REPLACEMENTS)
RESULTS = pa.schema(_PLACE | {"depth": pa.int64()} | _RESULT)
# What a worker stores as it goes.
MEASURED = pa.unify_schemas([RESULTS, STORED])
_MASKS = pa.schema(
    _PLACE
    | {
        "word": pa.string(),
        "row": pa.int64(),
        "positive": pa.float64(),
        "rest": pa.float64(),
    }
    # As in `sampling.Chosen`.
    | {"copies": pa.int64(), "distinct_weight": pa.float64(), "share": pa.float64()}
    | {"is_heavy": pa.bool_(), "leads": pa.bool_()}
    | {"depth": pa.int64(), "chance": pa.float64(), "check_chance": pa.float64(), "proxies": _BY_TARGET}
    | {"own_scores": _BY_TARGET, "random_bits": pa.uint64()}
)


class Measurement(NamedTuple):
    """The lists have an entry for each target. A proxy pass gives only the first two, and `windowed`."""

    scores: list[float]  # f(s)
    effects: list[float]
    flips: list[float] | None = None  # the effect on the decision
    # A replacement whose score is typical, for an example.
    rewritten_scores: list[float] | None = None
    rewritten_with: list[str] | None = None
    windowed: bool = False  # by either model
    replacements: Replacements | None = None
    drawn_effects: list[float] | None = None  # of a mask that is checked: what its draws alone give


@dataclass(frozen=True)
class Piece:
    """Masks of one bucket of texts that go to a worker together."""

    bucket: int
    masks: list[Mask]

    @property
    def name(self) -> str:
        places = b"".join(
            b"%b%d-%d-%d" % (mask.text_id, mask.start, mask.end, mask.depth) for mask in self.masks
        )
        return hashlib.blake2b(places, digest_size=12).hexdigest()


def plan_masks(texts: pa.Table, draws: pa.Table, lexicon: Lexicon, sampling: Sampling) -> pa.Table:
    """A row for every occurrence of a word in one of its chosen texts, in the order of the texts."""
    contexts = lexicon.contexts(texts)
    draws = draws.filter(lexicon["measured"][draws["word"].to_numpy()])
    sample = chosen_contexts(texts, contexts, draws, lexicon)
    chosen = zip(*(column[sample.copies > 0].tolist() for column in (*contexts, *sample)), strict=True)
    ids, strings = texts["text_id"].to_pylist(), texts["text"].to_pylist()
    positive = (texts["positives"].to_numpy() / texts["copies"].to_numpy()).tolist()
    depth = sampling.first_depth
    rows = []
    for row, group in itertools.groupby(chosen, key=itemgetter(0)):
        wanted = {lexicon.words[word]: fields for _, word, *fields in group}
        rows += [
            (ids[row], start, end, key, row, positive[row], *wanted[key], depth, 1.0, 1.0, None, None, 0)
            for key, start, end in sorted(
                find_wanted(strings[row], wanted, lexicon.rule), key=itemgetter(1, 2)
            )
        ]
    masks = from_rows(rows, _MASKS).drop_columns("random_bits")
    seeded = mix(id_hashes(masks["text_id"].to_pylist()) ^ seeded_hashes(sampling.seed, ["luck"]))
    spans = (masks["start"].to_numpy() << 32 | masks["end"].to_numpy()).astype(np.uint64)
    masks = masks.append_column("random_bits", [mix(seeded + spans)])
    return masks if sampling.is_exact else _some_occurrences(masks)


def _some_occurrences(masks: pa.Table) -> pa.Table:
    """A text's effect is the mean over its occurrences, for which a random few are unbiased."""
    # Not by the random bits themselves, which also draw the replacements.
    turns = mix(masks["random_bits"].to_numpy() ^ seeded_hashes(0, ["occurrence"]))
    order = pc.sort_indices(
        masks.append_column("turn", [turns]), [(name, "ascending") for name in ("row", "word", "turn")]
    ).to_numpy()
    places = ranks(masks.select(["row", "word"]).take(order), ["row", "word"])
    return masks.take(np.sort(order[places < MOST_OCCURRENCES]))


def with_results(masks: pa.Table, results: pa.Table, stored: pa.Table | None = None) -> pa.Table:
    """Gives each mask the first of `results` at its depth, or nulls. `stored` fills in replacements.

    A mask takes one result however many there are, which is why repeated work is never counted twice.
    """
    results = _first_for(masks, results, [*_PLACE, "depth"])
    replacements = results.select(STORED.names)
    if stored is not None and len(stored):
        sources = pa.concat_tables([replacements.filter(results["replacements"].is_valid()), stored])
        replacements = _first_for(masks, sources, list(_PLACE))
    columns = {name: masks[name] for name in _MASKS.names} | {name: results[name] for name in _RESULT}
    return pa.table(columns | {name: replacements[name] for name in _REPLACEMENTS})


def as_measured(tables: Iterable[pa.Table]) -> pa.Table:
    """`MEASURED` rows from those or from `RESULTS`."""
    return pa.concat_tables([MEASURED.empty_table(), *tables], promote_options="default")


def places(table: pa.Table, key: Sequence[str] = (*_PLACE, "depth")) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[name].to_pylist() for name in key), strict=True)


def _first_for(masks: pa.Table, source: pa.Table, key: Sequence[str]) -> pa.Table:
    first: dict[tuple[Any, ...], int] = {}
    for index, place in enumerate(places(source, key)):
        first.setdefault(place, index)
    return source.take(pa.array([first.get(place) for place in places(masks, key)], pa.int64()))


def without_refused(masks: pa.Table) -> tuple[pa.Table, list[str]]:
    """Take a text out of a word's sample if the classifier refused it, or all its rewrites at some mask.

    Returns the other masks, and the word of each text that left.
    """
    effects = masks["effects"].combine_chunks()
    rows = pc.list_parent_indices(effects).filter(pc.is_nan(effects.flatten()))
    refused = set(places(masks.take(rows), ("word", "row")))
    if not refused:
        return masks, []
    is_kept = [context not in refused for context in places(masks, ("word", "row"))]
    return masks.filter(is_kept), sorted(word for word, _ in refused)


def unpaid(masks: pa.Table) -> pa.Table:
    """Return the masks whose texts the classifier has yet to be given."""
    return masks.filter(pc.field("effects").is_null() & ~pc.field("is_paid"))


def pending(masks: pa.Table) -> pa.Table:
    return masks.filter(masks["effects"].is_null())


def finished(masks: pa.Table) -> pa.Table:
    return masks.filter(masks["effects"].is_valid()).select(MEASURED.names)


def cut_pieces(
    bucket: int, masks: pa.Table, texts: pa.Table, size: int, reach: int | None, rule: WordRule
) -> Iterator[Piece]:
    """Pieces of up to `size` masks. Each carries only the text within `reach` of its masks."""
    strings = texts["text"].to_pylist()
    for batch in np.array_split(np.arange(len(masks)), -(-len(masks) // size)) if len(masks) else []:
        piece = []
        for row, group in itertools.groupby(masks.take(batch).to_pylist(), key=itemgetter("row")):
            rows = list(group)
            offset = 0 if reach is None else max(0, rows[0]["start"] - reach)
            passage = strings[row][
                offset : None if reach is None else max(map(itemgetter("end"), rows)) + reach
            ]
            piece += [_mask(fields, passage, offset, rule) for fields in rows]
        yield Piece(bucket, piece)


def measured_table(masks: Sequence[Mask], measurements: Sequence[Measurement]) -> pa.Table:
    rows = [
        (mask.text_id, mask.start, mask.end, mask.depth, *result, drawn, *(replacements or [None] * 3))
        for mask, (*result, replacements, drawn) in zip(masks, measurements, strict=True)
    ]
    return from_rows(rows, MEASURED)


def _mask(row: dict[str, Any], passage: str, offset: int, rule: WordRule) -> Mask:
    stored = row["replacements"] and Replacements(row["replacements"], row["probabilities"], row["windowed"])
    place = row["text_id"], row["word"], row["start"], row["end"], passage, offset
    score = row["own_scores"] and tuple(row["own_scores"])
    return Mask(*place, row["rest"], stored, score, row["depth"], row["random_bits"], rule)
