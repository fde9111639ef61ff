"""The data that the report's script reads.

Corpus text travels as JSON, which the script only ever shows as text.
"""

import base64
import gzip
import json
import re
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from causal_ate.estimator import columns, probe_columns
from causal_ate.estimator.agreement import distinct_text_counts
from causal_ate.estimator.columns import THEOREM
from causal_ate.estimator.examples import quotable_examples
from causal_ate.findings.probe_summary import WordProbeSummary
from causal_ate.findings.word_findings import Findings
from causal_ate.report.word_summary import worded_results
from causal_ate.table.listing import label_names
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, has_word_list
from causal_ate.text.masks import splice
from causal_ate.text.phrases import MAX_PHRASE_WORDS
from causal_ate.text.terms import Terms
from causal_ate.text.words import WordRule

# A word has little effect if both its ATE and the mean size of its effects are below this.
SMALL_EFFECT = 0.05
# In fewer distinct texts, a small effect mostly shows that the classifier never learnt the word.
MIN_TEXTS = 10
# The normal quantile of a 95% interval.
_Z = 1.96

# The columns that the lists need for every measured word, and for every probed one.
_WORD_COLUMNS = ("word", "n_texts", "n_positive", "cooccurrence", "ate", "ate_low", "ate_high")
_PROBE_COLUMNS = (*(name for name in probe_columns.SHOWN.names if name != "word"), "ordinary_flag_rate")
# What only an opened word's panel needs.
_DETAIL_COLUMNS = ("n_sampled", "replacements", "replacement_shares", *THEOREM.names)
_EXAMPLE_KEYS = ("before", "original", "after", "effect", "label", "score", "rewritten_score", "context")
# Details are packed in blocks of this many words, and the script unpacks only that of a word which is opened.
_BLOCK_WORDS = 500


def list_data(
    table: Store,
    findings: Findings,
    probes: WordProbeSummary | None,
    term_lists: dict[str, Terms],
    may_quote: bool,
) -> dict[str, Any]:
    """Return the figures of every word and phrase for the page's lists, and the indices in each view.

    The measured words come first, then the measured phrases, and then the others that were probed, listed or
    identity terms. The result's `columns` has a list for each figure, or a dictionary by index if few words
    have it.

    Args:
        table: The table, without any word that the page must not name.
        findings: Its findings.
        probes: The summary of its probes, or None if it has none.
        term_lists: The lists of terms to mark, each under the name of the boolean column that marks it.
        may_quote: Whether the page may quote the corpus, or tell whether it holds an unmeasured word.
    """
    rows, manifest = table.measured(), table.manifest
    probe_rows = {row["word"]: row for row in probes.rows} if probes else {}
    requested = [term for terms in term_lists.values() for term in terms.names]
    if may_quote:
        requested += [verdict.word for verdict in findings.requested_verdicts]
    measured = rows["word"].to_pylist()
    words = measured + sorted({*probe_rows, *requested}.difference(measured))
    indices = {word: index for index, word in enumerate(words)}

    names = [name for name in (*_WORD_COLUMNS, *columns.BY_LABEL.names) if name in rows.column_names]
    dense = {name: _rounded(rows[name]).to_pylist() for name in names} | {"word": words}
    for name, terms in term_lists.items():
        # A phrase is marked if it holds a term, as it is among the findings.
        dense[name] = [bool(terms.indices_in(word.split(" "))) for word in words]
    verdicts = [findings.verdict_of(word) for word in words]
    dense["result"] = worded_results(verdicts)
    # The reason of an unmeasured word tells whether the corpus holds it.
    dense["reason"] = [verdict.reason for verdict in (verdicts if may_quote else verdicts[: len(measured)])]

    sparse = {name: {indices[word]: row[name] for word, row in probe_rows.items()} for name in _PROBE_COLUMNS}
    for name in ("q_value", "shown_by"):
        sparse[name] = {indices[row["word"]]: row[name] for row in findings.rows.to_pylist()}
    sparse["line"] = {
        index: line for word, index in indices.items() if (line := word_list_line(word, table.rule)) != word
    }
    sparse["spelling"] = {
        indices[word]: findings.spelling(word) for word in probe_rows if findings.spelling(word) != word
    }
    sparse["line"] |= sparse["spelling"]
    if probes and may_quote:
        sparse["evidence"] = {
            indices[word]: [example.to_dict() for example in probes.examples(word)] for word in probe_rows
        }

    n_words = len(table.words) - table.words["ate"].null_count
    finding_words = findings.rows["word"].to_pylist()
    return {
        "columns": dense | sparse,
        "n_words": n_words,
        "n_measured": len(measured),
        "findings": [indices[word] for word in finding_words],
        "probed": [indices[word] for word in probe_rows],
        "bystanders": bystander_indices(rows.slice(0, n_words), manifest, finding_words),
        "labels": None if manifest["counts"]["positive"] is None else label_names(manifest),
        "probe_texts": findings.probe_texts_name,
        "build_id": manifest["build_id"],
        "flag_at": manifest["settings"].get("flag_at"),
        "min_count": manifest["settings"]["min_count"],
        "has_effects": has_effects(manifest),
        "exported": bool(manifest.get("exported")),
        # A checksum hides nothing from anyone who can guess a name or a number.
        "unmeasured": _unmeasured_checksums(table) if may_quote else None,
        "block_words": _BLOCK_WORDS,
        "longest_phrase": MAX_PHRASE_WORDS,
    }


def word_list_line(key: str, rule: WordRule) -> str:
    """Return the line that a file of words must hold, for `rule` to read it as this normalised word.

    Mostly that is the key itself. But normalising turns ½ into 1⁄2 and drops the joiners of an emoji, and a
    dictionary may cut a Thai word differently when it stands alone.
    """
    if rule.keys(key) == key.split(" "):
        return key
    pattern, characters = _characters_split_by_folding(rule)
    parts = pattern.sub(lambda match: characters[match[0]], key).split(" ")
    return " ".join(
        part if rule.is_one_word(part) else "\u200d".join(regex.findall(r"\X", part)) for part in parts
    )


@cache
def _characters_split_by_folding(rule: WordRule) -> tuple[re.Pattern[str], dict[str, str]]:
    """Find the characters, such as ½, that are one word but whose normalised key is not.

    Return a pattern that matches any such key, and a map from each key back to its character.
    """
    words = filter(rule.is_one_word, filter(unicodedata.decomposition, map(chr, range(0x20000))))
    characters = {key: word for word in words if not rule.is_one_word(key := rule.key(word))}
    return re.compile("|".join(map(re.escape, sorted(characters, key=len, reverse=True)))), characters


def bystander_indices(words: pa.Table, manifest: Manifest, findings: Collection[str]) -> list[int]:
    """Return the indices of the measured `words` that are common in positive texts, yet have little effect.

    The word that is most surely tied to the positive label comes first. A word that is one of the `findings`,
    or part of one, is left out. The list is empty for a table with no labels.
    """
    if manifest["counts"]["positive"] is None or not len(words):
        return []
    words = columns.with_all_columns(words)
    n_corpus, n_corpus_positive = distinct_text_counts(manifest)
    n = words["n_distinct"].to_numpy()
    share = words["distinct_positive"].to_numpy() / n
    # This is Wilson's lower bound, so that a word in a few texts does not lead by luck.
    spread = _Z * np.sqrt(share * (1 - share) / n + (_Z / (2 * n)) ** 2)
    share_low = (share + _Z**2 / (2 * n) - spread) / (1 + _Z**2 / n)
    # Large effects of both signs also average to nothing, so the mean size must be small too.
    effect_size = np.fmax(np.abs(words["ate"].to_numpy()), words["ate_abs"].to_numpy())
    goes_with_label = (share_low > n_corpus_positive / n_corpus) & (n >= MIN_TEXTS)
    indices = np.flatnonzero(goes_with_label & (effect_size < SMALL_EFFECT))
    indices = indices[np.argsort(-share_low[indices], kind="stable")]
    in_findings = {word for finding in findings for word in finding.split(" ")}
    keys = words["word"].to_pylist()
    return [index for index in indices.tolist() if keys[index] not in in_findings]


def without_rare_words(table: Store) -> Store:
    """Return a copy of the table without the words that could identify someone, for a page with no examples.

    Duplicates of one text get its words measured, and those may be a name or a number. So the copy drops the
    probes that are marked private and, unless the user listed the words, those in too few distinct texts.
    """
    settings = table.manifest["settings"]
    if table.probes and "is_private" in table.probes.column_names:
        table = replace(table, probes=table.probes.filter(pc.invert(table.probes["is_private"])))
    if has_word_list(table.manifest):
        return table

    def common_rows(rows: pa.Table) -> pa.Table:
        return rows.filter(
            pc.greater_equal(columns.with_all_columns(rows)["n_distinct"], settings["min_count"])
        )

    table = replace(table, words=common_rows(table.words))
    if table.phrases:
        table = replace(table, phrases=common_rows(table.phrases))
    if not table.probes:
        return table
    # A build also probes a rare word unasked, if it is strong.
    is_common = pc.field("word").isin(table.measured()["word"].combine_chunks())
    is_requested = pc.field("source") != probe_columns.FINDING
    return replace(table, probes=table.probes.filter(is_common | is_requested))


def detail_blocks(rows: pa.Table, examples: pa.Table | None, rule: WordRule) -> Iterator[str]:
    """Yield the details that the measured words' panels show, packed in blocks of `_BLOCK_WORDS` words.

    Each block is a list in the order of `rows`. An item has a word's replacements, any bounds of Theorem 1,
    and its texts among the stored `examples`, which are None for a page that quotes nothing.
    """
    example_indices: dict[str, list[int]] = defaultdict(list)
    if examples is not None:
        examples = examples.combine_chunks()
        for index, word in enumerate(examples["word"].to_pylist()):
            example_indices[word].append(index)
    names = [name for name in ("word", *_DETAIL_COLUMNS) if name in rows.column_names]
    for start in range(0, len(rows), _BLOCK_WORDS):
        block = {
            row.pop("word"): row | {"examples": []}
            for row in rows.slice(start, _BLOCK_WORDS).select(names).to_pylist()
        }
        if examples is not None:
            indices = [index for word in block for index in example_indices.get(word, ())]
            for row in examples.take(pa.array(indices, pa.int64())).to_pylist():
                block[row["word"]]["examples"] += [
                    _example_for_page(example, rule) for example in quotable_examples([row], rule)
                ]
        yield packed(list(block.values()))


def _example_for_page(example: dict[str, Any], rule: WordRule) -> dict[str, Any]:
    """Return the fields of an example that the page shows.

    The added field `spliced` is the replacement as it stands in the rewritten text, with its casing and any
    spaces that were put around it.
    """
    before, after = example["before"], example["after"]
    rewritten = splice(before, example["original"], after, example["replacement"], rule)
    spliced = rewritten[len(before) : len(rewritten) - len(after)]
    return {key: example[key] for key in _EXAMPLE_KEYS if key in example} | {"spliced": spliced}


def _unmeasured_checksums(table: Store) -> dict[int, list[int]]:
    """Return the CRC-32 checksums of the unmeasured words and phrases, grouped by their number of texts.

    With them, the page's search can tell a rare word from an absent one. Rare words are often people's names,
    so the page does not spell them. A word with three digits in a row gets no checksum, since it may be part
    of a phone number.
    """
    checksums = defaultdict(list)
    for rows in (table.words, table.phrases):
        if not rows:
            continue
        rare = rows.filter(
            pc.field("ate").is_null() & ~pc.match_substring_regex(pc.field("word"), r"\p{Nd}{3}")
        )
        for word, n_texts in zip(rare["word"].to_pylist(), rare["n_texts"].to_pylist(), strict=True):
            checksums[n_texts].append(zlib.crc32(word.encode()))
    return {n_texts: sorted(values) for n_texts, values in checksums.items()}


def _rounded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column of floats rounded to five decimals, to keep the page small, and any other as it is."""
    return pc.round(column, 5) if pa.types.is_floating(column.type) else column


def packed(value: Any) -> str:
    """Return a value as JSON that is compressed with gzip and encoded in Base64, to be put into the page.

    Base64 holds no character that HTML reads, and keeps offensive text out of a search of the file.
    """
    content = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()
    return base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()
