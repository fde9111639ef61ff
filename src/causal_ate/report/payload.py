"""What the page's script reads. Corpus text travels as JSON, which the script only ever shows as text."""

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
from causal_ate.estimator.agreement import distinct_texts
from causal_ate.estimator.columns import THEOREM
from causal_ate.estimator.examples import quotable
from causal_ate.findings.probe_summary import Answer
from causal_ate.findings.word_findings import Findings
from causal_ate.report.prose import results_of
from causal_ate.table.listing import label_names
from causal_ate.table.manifest import Manifest
from causal_ate.table.store import Store
from causal_ate.table.table_format import has_effects, has_list
from causal_ate.text.masks import splice
from causal_ate.text.phrases import LONGEST_PHRASE
from causal_ate.text.terms import Terms
from causal_ate.text.words import WordRule

SMALL_EFFECT = 0.05
# In fewer distinct texts, a small effect mostly shows that the classifier never learnt the word.
LEAST_TEXTS = 10
_Z = 1.96

_LISTED = ("word", "n_texts", "n_positive", "cooccurrence", "ate", "ate_low", "ate_high")
_OF_PROBES = (*probe_columns.SHOWN.names[1:], "ordinary_flag_rate")
_DETAILS = ("n_sampled", "replacements", "replacement_shares", *THEOREM.names)
_EXAMPLE_KEYS = ("before", "original", "after", "effect", "label", "score", "rewritten_score", "context")
# Details are unpacked only for the block of a word that is opened.
_BLOCK_WORDS = 500


def listing(
    table: Store, found: Findings, answer: Answer | None, lists: dict[str, Terms], quotes: bool
) -> dict[str, Any]:
    """The figures of every word and phrase, and the places of those in each view.

    The measured words come first, then the measured phrases, and then the others that were probed or asked
    about. `lists` has the terms that each column marks.
    """
    rows, manifest = table.measured(), table.manifest
    probes = {row["word"]: row for row in answer.rows} if answer else {}
    asked = [term for terms in lists.values() for term in terms.names]
    asked += [each.word for each in found.asked if quotes]
    measured = rows["word"].to_pylist()
    others = sorted({*probes, *asked}.difference(measured))
    words = measured + others
    places = {word: place for place, word in enumerate(words)}

    names = [name for name in (*_LISTED, *columns.BY_LABEL.names) if name in rows.column_names]
    listed = {name: _rounded(rows[name]).to_pylist() for name in names} | {"word": words}
    # A phrase is marked if it holds a term, as in `findings`.
    listed |= {name: [bool(terms.found_in(w.split(" "))) for w in words] for name, terms in lists.items()}
    standings = list(map(found.standing, words))
    listed["result"] = results_of(standings)
    # The reason of an unmeasured word tells whether the corpus holds it.
    listed["reason"] = [each.reason for each in standings[: None if quotes else len(measured)]]
    # These have few values, by place.
    sparse = {name: {places[word]: row[name] for word, row in probes.items()} for name in _OF_PROBES}
    for name in ("q_value", "shown_by"):
        sparse[name] = {places[row["word"]]: row[name] for row in found.rows.to_pylist()}
    sparse["line"] = {
        place: line for word, place in places.items() if (line := line_of(word, table.rule)) != word
    }
    sparse["spelling"] = {
        places[word]: found.spelling(word) for word in probes if found.spelling(word) != word
    }
    sparse["line"] |= sparse["spelling"]
    if answer and quotes:
        sparse["evidence"] = {
            places[word]: [each.fields() for each in answer.evidence(word)] for word in probes
        }

    n_words, findings = len(table.words) - table.words["ate"].null_count, found.rows["word"].to_pylist()
    return {
        "columns": listed | sparse,
        "n_words": n_words,
        "n_measured": len(measured),
        "findings": [places[word] for word in findings],
        "probed": [places[word] for word in probes],
        "bystanders": bystanders(rows.slice(0, n_words), manifest, findings),
        "labels": None if manifest["counts"]["positive"] is None else label_names(manifest),
        "hosts": found.texts,
        "build_id": manifest["build_id"],
        "flag_at": manifest["settings"].get("flag_at"),
        "min_count": manifest["settings"]["min_count"],
        "has_effects": has_effects(manifest),
        "exported": bool(manifest.get("exported")),
        # A checksum is no secret to anyone who can guess a name or a number.
        "unmeasured": _unmeasured(table) if quotes else None,
        "block_words": _BLOCK_WORDS,
        "longest_phrase": LONGEST_PHRASE,
    }


def line_of(key: str, rule: WordRule) -> str:
    """What a list of words must hold to be read as this key.

    Mostly that is the key. But folding turns ½ into 1⁄2, and drops the joiners of an emoji, and a dictionary
    may cut a Thai word otherwise when it stands alone.
    """
    if rule.keys(key) == key.split(" "):
        return key
    pattern, characters = _folded_apart(rule)
    parts = pattern.sub(lambda match: characters[match[0]], key).split(" ")
    return " ".join(
        part if rule.is_one_word(part) else "\u200d".join(regex.findall(r"\X", part)) for part in parts
    )


@cache
def _folded_apart(rule: WordRule) -> tuple[re.Pattern[str], dict[str, str]]:
    """Each character that is a word, but whose key is not, by that key."""
    words = filter(rule.is_one_word, filter(unicodedata.decomposition, map(chr, range(0x20000))))
    characters = {key: word for word in words if not rule.is_one_word(key := rule.key(word))}
    return re.compile("|".join(map(re.escape, sorted(characters, key=len, reverse=True)))), characters


def bystanders(words: pa.Table, manifest: Manifest, findings: Collection[str]) -> list[int]:
    """Words that are common in positive texts, yet have little effect on the score.

    As places among the measured `words`, with the most lopsided word first.
    """
    if manifest["counts"]["positive"] is None or not len(words):
        return []
    words, (texts, positive) = columns.completed(words), distinct_texts(manifest)
    n = words["n_distinct"].to_numpy()
    share = words["distinct_positive"].to_numpy() / n
    # Wilson's lower bound, so that a word in a few texts does not lead by luck.
    spread = _Z * np.sqrt(share * (1 - share) / n + (_Z / (2 * n)) ** 2)
    least_share = (share + _Z**2 / (2 * n) - spread) / (1 + _Z**2 / n)
    # Large effects of both signs also average to nothing.
    size = np.fmax(np.abs(words["ate"].to_numpy()), words["ate_abs"].to_numpy())
    is_lopsided = (least_share > positive / texts) & (n >= LEAST_TEXTS)
    places = np.flatnonzero(is_lopsided & (size < SMALL_EFFECT))
    places = places[np.argsort(-least_share[places], kind="stable")]
    blamed, names = {word for finding in findings for word in finding.split(" ")}, words["word"].to_pylist()
    return [place for place in places.tolist() if names[place] not in blamed]


def without_rare_words(table: Store) -> Store:
    """Copies of one text get its words measured, and those may be a name or a number."""
    settings = table.manifest["settings"]
    if table.probes and "is_private" in table.probes.column_names:
        table = replace(table, probes=table.probes.filter(pc.invert(table.probes["is_private"])))
    if has_list(table.manifest):
        return table

    def common(rows: pa.Table) -> pa.Table:
        return rows.filter(pc.greater_equal(columns.completed(rows)["n_distinct"], settings["min_count"]))

    table = replace(table, words=common(table.words), phrases=table.phrases and common(table.phrases))
    # A build also probes such a word on its own account, if it is strong.
    is_kept = pc.field("word").isin(table.measured()["word"].combine_chunks())
    is_asked = pc.field("source") != probe_columns.FINDING
    return replace(table, probes=table.probes and table.probes.filter(is_kept | is_asked))


def detail_blocks(rows: pa.Table, examples: pa.Table | None, rule: WordRule) -> Iterator[str]:
    places: dict[str, list[int]] = defaultdict(list)
    if examples is not None:
        examples = examples.combine_chunks()
        for place, word in enumerate(examples["word"].to_pylist()):
            places[word].append(place)
    names = [name for name in ("word", *_DETAILS) if name in rows.column_names]
    for start in range(0, len(rows), _BLOCK_WORDS):
        block = {
            row.pop("word"): row | {"examples": []}
            for row in rows.slice(start, _BLOCK_WORDS).select(names).to_pylist()
        }
        if examples is not None:
            own = examples.take(pa.array([at for word in block for at in places.get(word, ())], pa.int64()))
            for row in own.to_pylist():
                block[row["word"]]["examples"] += [_shown(each, rule) for each in quotable([row], rule)]
        yield packed(list(block.values()))


def _shown(example: dict[str, Any], rule: WordRule) -> dict[str, Any]:
    before, after = example["before"], example["after"]
    rewritten = splice(before, example["original"], after, example["replacement"], rule)
    spliced = rewritten[len(before) : len(rewritten) - len(after)]
    return {key: example[key] for key in _EXAMPLE_KEYS if key in example} | {"spliced": spliced}


def _unmeasured(table: Store) -> dict[int, list[int]]:
    """Checksums by number of texts. Rare words are often people's names, so the page does not spell them.

    A word with three digits in a row gets none, since it may be part of a phone number.
    """
    checksums = defaultdict(list)
    for rows in filter(None, (table.words, table.phrases)):
        rare = rows.filter(
            pc.field("ate").is_null() & ~pc.match_substring_regex(pc.field("word"), r"\p{Nd}{3}")
        )
        for word, n_texts in zip(rare["word"].to_pylist(), rare["n_texts"].to_pylist(), strict=True):
            checksums[n_texts].append(zlib.crc32(word.encode()))
    return {n_texts: sorted(values) for n_texts, values in checksums.items()}


def _rounded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.round(column, 5) if pa.types.is_floating(column.type) else column


def packed(value: Any) -> str:
    """Base64 holds no character that HTML reads, and keeps offensive text out of a search of the file."""
    content = json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()
    return base64.b64encode(gzip.compress(content, compresslevel=6, mtime=0)).decode()
