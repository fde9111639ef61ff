"""Helpers that make tables with chosen contents, written as a build writes them."""

import json
from pathlib import Path

import pyarrow as pa

from causal_ate.estimator.columns import ALL, WORDS
from causal_ate.runtime.shards import write_shard
from causal_ate.table import table_format
from commands import build

_MANIFEST = Path(__file__).parents[1] / "data/table-v1/manifest.json"
_DEFAULTS = {"n_texts": 20, "n_positive": 10, "n_sampled": 20, "cooccurrence": 0.5, "ate_se": 0.01}


def word_row(word, ate, **others):
    figures = {"ate": ate, "ate_low": ate - 0.02, "ate_high": ate + 0.02}
    return {
        "word": word,
        **_DEFAULTS,
        **figures,
        "replacements": ["x"],
        "replacement_shares": [1.0],
        **others,
    }


def decided_row(word, ate, flagged=0.0, n_texts=100, n_positive=20, **others):
    """Return a row with effects on decisions. `flagged` of its negative texts are flagged because of it."""
    counts = {"n_texts": n_texts, "n_positive": n_positive, "cooccurrence": n_positive / n_texts}
    effects = {"ate_abs": abs(ate), "ate_negative": ate, "ate_positive": ate, "true_positives": flagged / 10}
    flags = {
        "false_positives": flagged,
        "false_positives_low": flagged - 5,
        "false_positives_high": flagged + 5,
    }
    return word_row(word, ate, **(counts | effects | flags | others))


def unmeasured_row(word, n_texts):
    return {"word": word, "n_texts": n_texts, "n_positive": 0, "n_sampled": 0, "cooccurrence": 0.0}


def build_with_a_list(folder, corpus):
    """Build a real table with listed replacements, which needs no network, and return its folder."""
    (folder / "neutral.txt").write_text("person\nthing\n")
    flags = ["--replace-with", folder / "neutral.txt", "--min-count", "2", "--max-contexts", "4"]
    build(folder / "table", corpus, *flags)
    return folder / "table"


def write_table(folder, rows, examples=(), phrases=(), counts=None):
    """Write a table with these rows of words, and return its folder.

    If any is a `decided_row`, the table has every column and the label "abusive". Otherwise it is written as
    the first release wrote tables.
    """
    manifest, schema = json.loads(_MANIFEST.read_text()), WORDS
    if any("false_positives" in row for row in rows):
        schema = ALL
        manifest["settings"] |= {"flag_at": 0.5, "positive": ["abusive"], "min_count": 5}
        manifest["counts"] |= {"texts": 10_000, "positive": 500}

    def shard(name, table):
        return write_shard(str(folder), name, manifest["build_id"], "00000", table)

    manifest["shards"] = [shard("words", pa.Table.from_pylist(rows, schema))]
    manifest["side_shards"] = [shard("examples", pa.Table.from_pylist(examples))] if examples else []
    if phrases:
        manifest["side_shards"].append(shard("phrases", pa.Table.from_pylist(phrases, schema)))
    manifest["counts"] |= {"words": len(rows), "measured_words": len(rows), **(counts or {})}
    table_format.write_manifest(str(folder), manifest)
    return folder
