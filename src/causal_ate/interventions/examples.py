"""A seeded sample of a corpus's distinct texts, which is small enough for one worker."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.builds.elements import Bucket, CorpusStats
from causal_ate.estimator.arrow_tables import concat
from causal_ate.runtime.hashing import id_hashes, mix, seeded_hashes, uniforms
from causal_ate.text import pairs

# About this many texts are sampled from a larger corpus.
_MAX_TEXTS = 20_000
# A sampled text is truncated to this length.
_MAX_CHARACTERS = 1_000
# `draw` is a text's seeded random number between 0 and 1. The lowest draws are sampled, and come first.
_SAMPLE_SCHEMA = pa.schema({"draw": pa.float64(), "text": pa.string(), "is_positive": pa.bool_()})


class Example(NamedTuple):
    """A sampled text of the corpus, and its label."""

    text: str
    is_positive: bool  # whether any of its duplicates is labelled positive; False without labels


def merge_samples(samples: Sequence[pa.Table]) -> list[Example]:
    """Merge the results of `sample_bucket` into one list of examples, in their seeded random order."""
    rows = concat(samples, _SAMPLE_SCHEMA).sort_by("draw")
    return list(map(Example, rows["text"].to_pylist(), rows["is_positive"].to_pylist()))


def sample_bucket(bucket: Bucket, stats: CorpusStats, seed: int) -> pa.Table:
    """Return one bucket's share of the corpus's sample, with the columns `draw`, `text` and `is_positive`.

    A long text is truncated, but any context that goes with it stays whole.
    """
    draws = uniforms(mix(id_hashes(bucket.texts["text_id"].to_pylist()) ^ seeded_hashes(seed, ["examples"])))
    is_drawn = draws * stats.size.distinct < _MAX_TEXTS
    texts = bucket.texts.filter(is_drawn)
    truncated = [
        pairs.pack_pair(_truncate(text), context)
        for text, context in map(pairs.unpack_pair, texts["text"].to_pylist())
    ]
    rows = pa.table([draws[is_drawn], truncated, pc.greater(texts["positives"], 0)], schema=_SAMPLE_SCHEMA)
    # To bound the sample's size, texts with long contexts are drawn less often. The lowest draws still stay,
    # and the probes' templates come from those.
    relative_lengths = np.array(list(map(len, truncated))) / (2 * _MAX_CHARACTERS)
    return rows.filter(draws[is_drawn] * stats.size.distinct * relative_lengths < _MAX_TEXTS)


def _truncate(text: str) -> str:
    """Return a short text as it is, and a long one up to its last space within the limit, ending in "…"."""
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS].rpartition(" ")[0] + "…"
