"""Reducing the rows of a corpus to its distinct texts and its word counts."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator import equations
from causal_ate.estimator.arrays import Booleans
from causal_ate.estimator.arrow_tables import concat, sum_by
from causal_ate.runtime.hashing import id_hashes, mix, text_id
from causal_ate.text import pairs
from causal_ate.text.phrases import PHRASE_SEPARATOR, find_phrases
from causal_ate.text.privacy import is_private
from causal_ate.text.words import WordRule

TEXT_ID = pa.binary(16)
# There is a row for each distinct text. `copies` counts the corpus's rows that have it, and `positives` those
# of them that are labelled positive.
DISTINCT_TEXTS = pa.schema(
    {"text_id": TEXT_ID, "text": pa.string(), "copies": pa.int64(), "positives": pa.int64()}
)
# There is a row for each word or phrase, with sums over the texts that contain it. `n_texts` and `n_positive`
# count duplicates, and `n_distinct` does not. In `distinct_positive`, a text counts as the share of its rows
# that are positive. The sums of the squares and cubes of `copies` are for standard errors.
COUNTS = pa.schema(
    {"word": pa.string()}
    | dict.fromkeys(["n_texts", "n_positive", "n_distinct"], pa.int64())
    | dict.fromkeys(["distinct_positive", "copies_squared", "copies_cubed"], pa.float64())
)


def distinct_rows(texts: Sequence[str], positive: Sequence[bool]) -> pa.Table:
    """Return one row for each distinct text, with how often it occurs and how often it is labelled positive.

    `positive` holds the label of each of `texts`. The result has the schema `DISTINCT_TEXTS`.
    """
    columns = [[text_id(text) for text in texts], texts, np.ones(len(texts), int), np.array(positive, int)]
    return sum_by(pa.table(columns, schema=DISTINCT_TEXTS), ["text_id", "text"])


def gather_texts(batches: Sequence[pa.Table], rule: WordRule) -> pa.Table:
    """Merge batches of distinct texts into one table, and add a column `words` with each text's words.

    The rows are sorted by `text_id`, so their order does not depend on that of the input.
    """
    texts = sum_by(concat(batches, DISTINCT_TEXTS), ["text_id", "text"]).sort_by("text_id")
    words = pa.array(map(rule.keys, texts["text"].to_pylist()), pa.list_(pa.string()), size=len(texts))
    return texts.append_column("words", words)


def with_context_column(table: pa.Table) -> pa.Table:
    """Unpack the column `text` into the plain text and a column `context`, which is how a table stores them.

    For a classifier of two texts, a build packs each text and its context into one string. If the texts have
    no contexts, no column is added.
    """
    texts, *contexts = pairs.classifier_arguments(table["text"].to_pylist())
    table = table.set_column(table.column_names.index("text"), "text", pa.array(texts, pa.string()))
    return table.append_column("context", pa.array(contexts[0], pa.string())) if contexts else table


def with_phrases(texts: pa.Table, wanted: Collection[str] | None, rule: WordRule) -> pa.Table:
    """Add a column `phrases` that lists each text's phrases: those in `wanted`, or all if that is None."""
    phrases = (
        [phrase.key for phrase in find_phrases(text, rule.find(text), rule, wanted)]
        for text in texts["text"].to_pylist()
    )
    return texts.append_column("phrases", pa.array(phrases, pa.list_(pa.string()), size=len(texts)))


def count_words(texts: pa.Table) -> pa.Table:
    """Count the texts and the positive texts that contain each word, as a table with the schema `COUNTS`.

    Phrases are counted too if `texts` has a column `phrases`.
    """
    return pa.concat_tables(
        _count_column(texts, name) for name in ("words", "phrases") if name in texts.column_names
    )


def shareable_counts(counts: pa.Table, min_count: int, listed: Collection[str]) -> pa.Table:
    """Return the counts without the words that may identify someone or are in fewer than `min_count` texts.

    The words that the user `listed` are always kept.
    """
    common = counts.filter(
        (pc.field("n_texts") >= min_count) | pc.field("word").isin(pa.array(list(listed), pa.string()))
    )
    is_kept = [
        key in listed or not any(is_private(word, n_distinct) for word in key.split(PHRASE_SEPARATOR))
        for key, n_distinct in zip(common["word"].to_pylist(), common["n_distinct"].to_pylist(), strict=True)
    ]
    return common.filter(pa.array(is_kept, pa.bool_()))


def are_phrases(table: pa.Table) -> Booleans:
    """Return, for each row, whether its column `word` holds a phrase of several words."""
    is_phrase: Booleans = pc.match_substring(table["word"], PHRASE_SEPARATOR).to_numpy()
    return is_phrase


def with_phrases_spelt_out(table: pa.Table) -> pa.Table:
    """Return the table with spaces between the words of each phrase, in place of the internal joiner."""
    spelt = pc.replace_substring(table["word"], PHRASE_SEPARATOR, " ")
    return table.set_column(table.column_names.index("word"), "word", spelt)


def _count_column(texts: pa.Table, column: str) -> pa.Table:
    """Return `COUNTS` for the words in one column of lists. A text counts once for a word that it repeats."""
    lists = texts[column].combine_chunks()
    encoded = lists.flatten().dictionary_encode()
    n_words = max(len(encoded.dictionary), 1)
    # Each pair of a text and a word becomes one integer, so that `unique` can drop the repeats.
    pair_ids = np.unique(pc.list_parent_indices(lists).to_numpy() * n_words + encoded.indices.to_numpy())
    rows, words = np.divmod(pair_ids, n_words)
    copies, positives = (texts[name].to_numpy()[rows] for name in ("copies", "positives"))
    n_positive, n_texts = equations.texts_containing(words, copies, positives)
    sums = (np.bincount(words, term) for term in (positives / copies, copies**2.0, copies**3.0))
    return pa.table([encoded.dictionary, n_texts, n_positive, np.bincount(words), *sums], schema=COUNTS)


def content_digest(texts: pa.Table) -> int:
    """Return a 64-bit hash of distinct texts, their numbers of duplicates and their labels.

    The digests of disjoint sets of texts add up, modulo 2**64, to the digest of their union.
    """
    hashes = id_hashes(texts["text_id"].to_pylist())
    for column in ("copies", "positives"):
        hashes = mix(hashes + texts[column].to_numpy().astype(np.uint64))
    return int(hashes.sum())
