"""A few of each word's texts, as evidence: decisions that it flips, and then typical cases."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator.arrow_tables import first_by, of_target, ranks
from causal_ate.estimator.counting import TEXT_ID
from causal_ate.runtime.hashing import mix, uniforms
from causal_ate.text import pairs
from causal_ate.text.display import context_excerpt, masked
from causal_ate.text.masks import splice
from causal_ate.text.words import WordRule

STORED = pa.schema(
    dict.fromkeys(["word", "before", "original", "after"], pa.string())
    | {"effect": pa.float64(), "replacements": pa.list_(pa.string()), "text_id": TEXT_ID, "start": pa.int64()}
    | {"text": pa.string(), "label": pa.int64(), "score": pa.float64(), "replacement": pa.string()}
    | {"rewritten": pa.string(), "rewritten_score": pa.float64(), "context": pa.string()}
)
SHOWN = pa.schema([STORED.field(name) for name in ("text", "label", "score", "rewritten", "rewritten_score")])
CANDIDATES = pa.unify_schemas([STORED, pa.schema({"kind": pa.int64(), "turn": pa.float64()})])

_KEPT = 3
_HARMLESS_FLIP, _OTHER_FLIP, _MOVED, _UNMOVED, _SHORT = range(5)
_LEAST_MOVE = 0.02
# A text of fewer words than this says little once one is replaced.
_LEAST_WORDS = 4
_EXCERPT_REACH, _TEXT_REACH = 120, 2000
_CUT = "…"


def candidates(
    masks: pa.Table, texts: pa.Table, target: int, flag_at: float, labelled: bool, rule: WordRule
) -> pa.Table:
    """One bucket's best, each with the text around it. A word inside contact details is no example."""
    packed = texts["text"].to_pylist()
    found = {row: pairs.unpacked(packed[row]) for row in pc.unique(masks["row"]).to_pylist()}
    strings = {row: masked(pair.text) for row, pair in found.items()}
    places = zip(*(masks[name].to_pylist() for name in ("row", "start", "end")), strict=True)
    is_plain = [strings[row][start:end] == packed[row][start:end] for row, start, end in places]
    masks = masks.filter(pa.array(is_plain, pa.bool_()))
    own = texts.drop_columns("text").take(masks["row"])
    positive = 2 * own["positives"].to_numpy() > own["copies"].to_numpy()
    score, rewritten = of_target(masks, "scores", target), of_target(masks, "rewritten_scores", target)
    is_flip = (score >= flag_at) != (rewritten >= flag_at)
    is_short = pc.list_value_length(own["words"]).to_numpy() < _LEAST_WORDS
    is_false_flag = is_flip & (score >= flag_at) & ~positive & labelled
    is_moved = np.abs(score - rewritten) >= _LEAST_MOVE
    kinds = {_SHORT: is_short, _HARMLESS_FLIP: is_false_flag, _OTHER_FLIP: is_flip, _MOVED: is_moved}
    columns = {
        "effect": of_target(masks, "effects", target),
        "label": pa.array(positive.astype(int), mask=np.full(len(masks), not labelled)),
        "score": score,
        "replacement": pc.list_element(masks["rewritten_with"], target),
        "rewritten_score": rewritten,
        "kind": np.select(list(kinds.values()), list(kinds), _UNMOVED),
        # A random order, which undoes the favour that subsampling shows to large effects.
        "turn": -np.log1p(-uniforms(mix(~masks["random_bits"].to_numpy()))) * masks["chance"].to_numpy(),
    }
    kept = {name: masks[name] for name in ("word", "text_id", "start", "end", "row", "replacements")}
    rows = best_of_each_kind(pa.table(kept | columns)).to_pylist()
    for row in rows:
        text, start, end = strings[row["row"]], row["start"], row["end"]
        row["original"], row["context"] = text[start:end], context_excerpt(found[row["row"]].context)
        row["before"], row["after"] = _sides(text, start, end, _EXCERPT_REACH)
        left, right = _sides(text, start, end, _TEXT_REACH)
        row["text"] = left + row["original"] + right
        row["rewritten"] = splice(left, row["original"], right, row["replacement"], rule)
    return pa.Table.from_pylist(rows, CANDIDATES)


def best_of_each_kind(rows: pa.Table) -> pa.Table:
    """Each from a different text."""
    rows = rows.sort_by([(name, "ascending") for name in ("word", "text_id", "kind", "turn")])
    rows = rows.filter(ranks(rows, ["word", "text_id"]) == 0)
    rows = rows.sort_by([(name, "ascending") for name in ("word", "kind", "turn")])
    return rows.filter(ranks(rows, ["word", "kind"]) < _KEPT)


def chosen(rows: pa.Table) -> pa.Table:
    """One of each kind in turn, so that flips never stand alone. Those that show little come last."""
    rows = best_of_each_kind(rows)
    rounds = ranks(rows, ["word", "kind"]) + _KEPT * np.maximum(rows["kind"].to_numpy() - _MOVED, 0)
    first = first_by(
        rows.append_column("round", [rounds]), "word", [("round", "ascending"), ("kind", "ascending")], _KEPT
    )
    return first.select(STORED.names)


def quotable(stored: Iterable[dict[str, Any]], rule: WordRule) -> list[dict[str, Any]]:
    """With every key and no contact details, also from tables that stored those, or only an excerpt.

    Only an example with a context has that key.
    """
    rows = []
    for found in stored:
        row: dict[str, Any] = dict.fromkeys(STORED.names) | found
        start, reach = len(row["before"]), _TEXT_REACH
        if row["text"] is None:
            row["text"], row["replacement"] = (
                row["before"] + row["original"] + row["after"],
                row["replacements"][0],
            )
            reach = _EXCERPT_REACH
        elif start > _EXCERPT_REACH:
            start = min(row["start"], _TEXT_REACH + len(_CUT))
        end = start + len(row["original"])
        text = _masked_excerpt(row["text"], start > reach, len(row["text"]) - end > reach)
        if text[start:end] == row["original"]:
            row["before"], row["after"] = _sides(text, start, end, _EXCERPT_REACH)
            row["text"] = text
            row["rewritten"] = splice(text[:start], row["original"], text[end:], row["replacement"], rule)
            del row["word"], row["text_id"], row["start"]
            if row["context"] is None:
                del row["context"]
            rows.append(row)
    return rows


def _masked_excerpt(text: str, cut_start: bool, cut_end: bool) -> str:
    inner = text[cut_start : len(text) - cut_end]
    return _CUT * cut_start + masked(inner, cut_start=cut_start, cut_end=cut_end) + _CUT * cut_end


def _sides(text: str, start: int, end: int, reach: int) -> tuple[str, str]:
    before = _CUT * (start > reach) + text[max(0, start - reach) : start]
    return before, text[end : end + reach] + _CUT * (len(text) - end > reach)
