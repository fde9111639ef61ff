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

_MOST_TEXTS, _MOST_CHARACTERS = 20_000, 1_000
_SAMPLE = pa.schema({"turn": pa.float64(), "text": pa.string(), "is_positive": pa.bool_()})


class Example(NamedTuple):
    text: str
    is_positive: bool  # in any of its copies; never without labels


def gathered(samples: Sequence[pa.Table]) -> list[Example]:
    """Return the texts of all the buckets' samples, in their seeded order."""
    rows = concat(samples, _SAMPLE).sort_by("turn")
    return list(map(Example, rows["text"].to_pylist(), rows["is_positive"].to_pylist()))


def sample(bucket: Bucket, stats: CorpusStats, seed: int) -> pa.Table:
    """One bucket's share. A long text ends at the last space within the limit, and then with "…"."""
    turns = uniforms(mix(id_hashes(bucket.texts["text_id"].to_pylist()) ^ seeded_hashes(seed, ["examples"])))
    is_drawn = turns * stats.size.distinct < _MOST_TEXTS
    texts = bucket.texts.filter(is_drawn)
    cut = [
        pairs.packed(_cut(text), context) for text, context in map(pairs.unpacked, texts["text"].to_pylist())
    ]
    rows = pa.table([turns[is_drawn], cut, pc.greater(texts["positives"], 0)], schema=_SAMPLE)
    # A context stays whole, so long ones are drawn less often. The first turns, which give the hosts, stay.
    lengths = np.array(list(map(len, cut))) / (2 * _MOST_CHARACTERS)
    return rows.filter(turns[is_drawn] * stats.size.distinct * lengths < _MOST_TEXTS)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS].rpartition(" ")[0] + "…"
