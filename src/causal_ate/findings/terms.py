"""The identity terms by which a table is judged, which depend on the language of its texts."""

import pyarrow as pa

from causal_ate.estimator.probe_columns import LISTED
from causal_ate.groups import loading
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_word_list
from causal_ate.text import languages
from causal_ate.text.terms import IDENTITY_TERMS


def is_english(table: Store) -> bool:
    """Return whether a table's texts are English.

    A table from an earlier release did not record that, so its language is judged from its words.
    """
    manifest = table.manifest
    if (recorded := manifest["input"].get("is_english")) is not None:
        return recorded
    if language := manifest["settings"].get("language"):
        return language == "en"
    words: pa.Table = table.words
    return languages.count_markers(words["word"], words["n_texts"].to_pylist()).is_english


def identity_terms_of(table: Store) -> tuple[str, ...]:
    """Return the identity terms by which the table is judged, which may be none.

    An English table gets the built-in terms. Any other gets the words that its user listed, or else the
    groups' names in its language pack.
    """
    if is_english(table):
        return IDENTITY_TERMS
    probes = table.probes.to_pylist() if table.probes else []
    if listed := tuple(row["word"] for row in probes if row["source"] == LISTED):
        return listed
    if not has_word_list(table.manifest):
        pack = loading.built_in_pack(table.manifest["settings"].get("language") or "")
        return pack.terms if pack else ()
    return (*table.measured()["word"].to_pylist(), *table.manifest["input"].get("absent_words", ()))
