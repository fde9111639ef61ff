"""Which texts a build holds out for an audit, and the record of those that it used.

Both go by a hash of a text's words. So texts that differ only in casing, spacing or punctuation fall on the
same side of the split, and the split does not depend on the order of the rows.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Booleans
from causal_ate.runtime.hashing import Hashes, id_hashes, mix, seeded_hashes, text_id

# A table records about this many of its texts at most, which is plenty to detect an overlap.
_MAX_RECORDED_TEXTS = 1_000_000


def wording_hashes(word_lists: Iterable[Sequence[str]]) -> Hashes:
    """Return a hash of each text's list of words, which ignores its casing, spacing and punctuation."""
    return id_hashes(text_id(" ".join(words)) for words in word_lists)


def is_held_out(texts: pa.Table, share: float, seed: int) -> Booleans:
    """Return which of `texts` are in the held-out `share` for this seed, by their column `words`."""
    return wording_is_held_out(wording_hashes(texts["words"].to_pylist()), share, seed)


def wording_is_held_out(hashes: Hashes, share: float, seed: int) -> Booleans:
    """Return which texts are in the held-out `share` for this seed, from the hashes of their words."""
    return mix(hashes ^ seeded_hashes(seed, ["hold-out"])) / 2.0**64 < share


def labelled_rows(texts: pa.Table) -> pa.Table:
    """Expand distinct texts back into one row for each duplicate, with `text` and a `label` of 0 or 1."""
    copies, positives = texts["copies"].to_numpy(), texts["positives"].to_numpy()
    rows = np.repeat(np.arange(len(texts)), copies)
    duplicate_index = np.arange(len(rows)) - (copies.cumsum() - copies)[rows]
    labels = (duplicate_index < positives[rows]).astype(np.int64)
    return pa.table({"text": texts["text"].take(rows), "label": labels})


def is_recorded(hashes: Hashes, n_table_texts: int) -> Booleans:
    """Return whether a table of `n_table_texts` texts would have recorded each hash, had it seen the text.

    A large table records only the lowest hashes, which are a random share of its texts.
    """
    return hashes / 2.0**64 * n_table_texts <= _MAX_RECORDED_TEXTS


def recorded_hashes(texts: pa.Table, n_table_texts: int) -> pa.Table:
    """Return the hashes that a table stores of these texts, by which an audit detects an overlap with them.

    `n_table_texts` is the size of the whole corpus. The result has one column, `hash`.
    """
    hashes = np.unique(wording_hashes(texts["words"].to_pylist()))
    return pa.table({"hash": hashes[is_recorded(hashes, n_table_texts)]})
