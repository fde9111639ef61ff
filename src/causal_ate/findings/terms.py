"""The identity terms by which a table is judged, which depend on the language of its texts."""

import pyarrow as pa

from causal_ate.estimator.probe_columns import LISTED
from causal_ate.groups import loading
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_list
from causal_ate.text import languages
from causal_ate.text.terms import IDENTITY_TERMS


def is_english(table: Store) -> bool:
    """Return whether a table's texts are English. An earlier table did not record it, so its words tell."""
    manifest = table.manifest
    if (recorded := manifest["input"].get("is_english")) is not None:
        return recorded
    if language := manifest["settings"].get("language"):
        return language == "en"
    words: pa.Table = table.words
    return languages.count_markers(words["word"], words["n_texts"].to_pylist()).is_english


def terms_of(table: Store) -> tuple[str, ...]:
    """Return the built-in terms for an English table. Any other has its listed words, or its pack's names."""
    if is_english(table):
        return IDENTITY_TERMS
    probed = (
        [row["word"] for row in table.probes.to_pylist() if row["source"] == LISTED] if table.probes else []
    )
    if probed:
        return tuple(probed)
    if not has_list(table.manifest):
        pack = loading.built_in(table.manifest["settings"].get("language") or "")
        return pack.terms if pack else ()
    return (*table.measured()["word"].to_pylist(), *table.manifest["input"].get("absent_words", ()))
