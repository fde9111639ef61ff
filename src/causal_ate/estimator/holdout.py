"""Which texts a build sets aside for an audit, and the record of those it used."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causal_ate.runtime.hashing import Hashes, id_hashes, mix, seeded_hashes, text_id

# A table records about this many of its texts at most, which is plenty to detect an overlap.
_RECORDED_TEXTS = 1_000_000


def wording_hashes(word_lists: Iterable[Sequence[str]]) -> Hashes:
    """Equal for texts with the same words, which differ only in casing, spacing or punctuation."""
    return id_hashes(text_id(" ".join(words)) for words in word_lists)


def is_held_out(texts: pa.Table, share: float, seed: int) -> NDArray[np.bool_]:
    return wording_is_held_out(wording_hashes(texts["words"].to_pylist()), share, seed)


def wording_is_held_out(hashes: Hashes, share: float, seed: int) -> NDArray[np.bool_]:
    return mix(hashes ^ seeded_hashes(seed, ["hold-out"])) / 2.0**64 < share


def labelled_rows(texts: pa.Table) -> pa.Table:
    """Distinct texts as the rows that they came from: `text`, and `label` as 0 or 1."""
    copies, positives = texts["copies"].to_numpy(), texts["positives"].to_numpy()
    rows = np.repeat(np.arange(len(texts)), copies)
    copy_number = np.arange(len(rows)) - (copies.cumsum() - copies)[rows]
    labels = (copy_number < positives[rows]).astype(np.int64)
    return pa.table({"text": texts["text"].take(rows), "label": labels})


def is_recorded(hashes: Hashes, table_texts: int) -> NDArray[np.bool_]:
    """Whether a table of this many texts would have recorded each hash, had it seen the text."""
    return hashes / 2.0**64 * table_texts <= _RECORDED_TEXTS


def seen_rows(texts: pa.Table, table_texts: int) -> pa.Table:
    hashes = np.unique(wording_hashes(texts["words"].to_pylist()))
    return pa.table({"hash": hashes[is_recorded(hashes, table_texts)]})
