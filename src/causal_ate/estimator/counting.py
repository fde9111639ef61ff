"""From rows of a corpus to its distinct texts and its word counts."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causal_ate.estimator import equations
from causal_ate.estimator.arrow_tables import concat, sum_by
from causal_ate.runtime.hashing import id_hashes, mix, text_id
from causal_ate.text import pairs
from causal_ate.text.phrases import JOINER, find_phrases
from causal_ate.text.privacy import is_private
from causal_ate.text.words import WordRule

TEXT_ID = pa.binary(16)
ROWS = pa.schema({"text_id": TEXT_ID, "text": pa.string(), "copies": pa.int64(), "positives": pa.int64()})
COUNTS = pa.schema(
    {"word": pa.string()}
    | dict.fromkeys(["n_texts", "n_positive", "n_distinct"], pa.int64())
    # A distinct text is positive by the share of its copies that are.
    | dict.fromkeys(["distinct_positive", "copies_squared", "copies_cubed"], pa.float64())
)


def distinct_rows(texts: Sequence[str], positive: Sequence[bool]) -> pa.Table:
    """One row for each distinct text, with how often it occurs and how often as a positive."""
    columns = [[text_id(text) for text in texts], texts, np.ones(len(texts), int), np.array(positive, int)]
    return sum_by(pa.table(columns, schema=ROWS), ["text_id", "text"])


def gather_texts(batches: Sequence[pa.Table], rule: WordRule) -> pa.Table:
    """Merges distinct rows, in an order that owes nothing to the input's, and adds each text's words."""
    texts = sum_by(concat(batches, ROWS), ["text_id", "text"]).sort_by("text_id")
    words = pa.array(map(rule.keys, texts["text"].to_pylist()), pa.list_(pa.string()), size=len(texts))
    return texts.append_column("words", words)


def with_contexts_apart(table: pa.Table) -> pa.Table:
    """As a table stores texts: `text` as the corpus has it, and `context` if they have one."""
    texts, *contexts = pairs.arguments(table["text"].to_pylist())
    table = table.set_column(table.column_names.index("text"), "text", pa.array(texts, pa.string()))
    return table.append_column("context", pa.array(contexts[0], pa.string())) if contexts else table


def with_phrases(texts: pa.Table, wanted: Collection[str] | None, rule: WordRule) -> pa.Table:
    """Adds each text's phrases: those that are `wanted`, or else all."""
    found = (
        [phrase.key for phrase in find_phrases(text, rule.find(text), rule, wanted)]
        for text in texts["text"].to_pylist()
    )
    return texts.append_column("phrases", pa.array(found, pa.list_(pa.string()), size=len(texts)))


def count_words(texts: pa.Table) -> pa.Table:
    """For each word, and each phrase that was added, the texts and the positive texts that contain it."""
    return pa.concat_tables(
        _count(texts, name) for name in ("words", "phrases") if name in texts.column_names
    )


def shareable(counts: pa.Table, min_count: int, listed: Collection[str]) -> pa.Table:
    """Return the counts without the words that may identify someone, and those too rare to be measured."""
    common = counts.filter(
        (pc.field("n_texts") >= min_count) | pc.field("word").isin(pa.array(list(listed), pa.string()))
    )
    is_kept = [
        key in listed or not any(is_private(word, n_distinct) for word in key.split(JOINER))
        for key, n_distinct in zip(common["word"].to_pylist(), common["n_distinct"].to_pylist(), strict=True)
    ]
    return common.filter(pa.array(is_kept, pa.bool_()))


def are_phrases(table: pa.Table) -> NDArray[np.bool_]:
    found: NDArray[np.bool_] = pc.match_substring(table["word"], JOINER).to_numpy()
    return found


def spelt_out(table: pa.Table) -> pa.Table:
    """With its phrases as a table stores them."""
    spelt = pc.replace_substring(table["word"], JOINER, " ")
    return table.set_column(table.column_names.index("word"), "word", spelt)


def _count(texts: pa.Table, column: str) -> pa.Table:
    words = texts[column].combine_chunks()
    encoded = words.flatten().dictionary_encode()
    size = max(len(encoded.dictionary), 1)
    found = np.unique(pc.list_parent_indices(words).to_numpy() * size + encoded.indices.to_numpy())
    rows, numbers = np.divmod(found, size)
    copies, positives = (texts[name].to_numpy()[rows] for name in ("copies", "positives"))
    n_positive, n_texts = equations.texts_containing(numbers, copies, positives)
    sums = (np.bincount(numbers, term) for term in (positives / copies, copies**2.0, copies**3.0))
    return pa.table([encoded.dictionary, n_texts, n_positive, np.bincount(numbers), *sums], schema=COUNTS)


def content_digest(texts: pa.Table) -> int:
    """A hash of texts and labels. Digests of disjoint sets of texts add up, modulo 2**64."""
    hashes = id_hashes(texts["text_id"].to_pylist())
    for column in ("copies", "positives"):
        hashes = mix(hashes + texts[column].to_numpy().astype(np.uint64))
    return int(hashes.sum())
