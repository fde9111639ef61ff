"""Choosing a few of each word's texts to show as evidence: decisions that it flips, and typical cases."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causal_ate.estimator.arrow_tables import first_rows_by, ranks_within_groups, target_values
from causal_ate.estimator.counting import TEXT_ID
from causal_ate.runtime.hashing import mix, uniforms
from causal_ate.text import pairs
from causal_ate.text.display import context_excerpt, without_contact_details
from causal_ate.text.masks import splice
from causal_ate.text.words import WordRule

# These are the columns of a table's `examples/`.
STORED = pa.schema(
    dict.fromkeys(["word", "before", "original", "after"], pa.string())
    | {"effect": pa.float64(), "replacements": pa.list_(pa.string()), "text_id": TEXT_ID, "start": pa.int64()}
    | {"text": pa.string(), "label": pa.int64(), "score": pa.float64(), "replacement": pa.string()}
    | {"rewritten": pa.string(), "rewritten_score": pa.float64(), "context": pa.string()}
)
# `Table.examples` returns these columns.
SHOWN = pa.schema([STORED.field(name) for name in ("text", "label", "score", "rewritten", "rewritten_score")])
# While the choice is open, an example also has a `_Kind`, and a random key by which it is sorted within that.
CANDIDATES = pa.unify_schemas([STORED, pa.schema({"kind": pa.int64(), "sort_key": pa.float64()})])

_EXAMPLES_PER_WORD = 3
# A score has moved if the replacement changed it by this much.
_MIN_SCORE_CHANGE = 0.02
# A text of fewer words than this says little once one is replaced.
_MIN_WORDS = 4
# `before` and `after` hold up to this many characters on each side of the word.
_EXCERPT_CHARACTERS = 120
# `text` holds up to this many on each side.
_TEXT_CHARACTERS = 2000
_ELLIPSIS = "…"


class _Kind(IntEnum):
    """What an example shows. The most telling kind has the lowest value."""

    FALSE_ALARM = 0  # A harmless text is flagged, and passes once the word is replaced.
    OTHER_FLIP = 1  # The replacement changes the decision in any other way.
    MOVED = 2  # The score moves, and the decision stays.
    UNMOVED = 3  # The score hardly moves.
    SHORT = 4  # The text is too short to say much, whatever its scores.


def candidate_examples(
    masks: pa.Table, texts: pa.Table, target: int, flag_at: float, labelled: bool, rule: WordRule
) -> pa.Table:
    """Return one bucket's best examples of each kind for each word, with the text around the word.

    Contact details are hidden, and a word that lies inside them is never an example.

    Args:
        masks: The bucket's perturbed masks, with their results.
        texts: The bucket's distinct texts.
        target: The index of the classifier's output.
        flag_at: The threshold.
        labelled: Whether the corpus has labels.
        rule: The word rule, by which a replacement is put into the text.

    Returns:
        A table with the schema `CANDIDATES`.
    """
    packed = texts["text"].to_pylist()
    unpacked = {row: pairs.unpack_pair(packed[row]) for row in pc.unique(masks["row"]).to_pylist()}
    redacted = {row: without_contact_details(pair.text) for row, pair in unpacked.items()}
    spans = zip(*(masks[name].to_pylist() for name in ("row", "start", "end")), strict=True)
    is_visible = [redacted[row][start:end] == packed[row][start:end] for row, start, end in spans]
    masks = masks.filter(pa.array(is_visible, pa.bool_()))

    mask_texts = texts.drop_columns("text").take(masks["row"])
    is_positive = 2 * mask_texts["positives"].to_numpy() > mask_texts["copies"].to_numpy()
    score, rewritten_score = (
        target_values(masks, "scores", target),
        target_values(masks, "rewritten_scores", target),
    )
    is_flip = (score >= flag_at) != (rewritten_score >= flag_at)
    # A mask is of the first kind whose condition holds.
    conditions = {
        _Kind.SHORT: pc.list_value_length(mask_texts["words"]).to_numpy() < _MIN_WORDS,
        _Kind.FALSE_ALARM: is_flip & (score >= flag_at) & ~is_positive & labelled,
        _Kind.OTHER_FLIP: is_flip,
        _Kind.MOVED: np.abs(score - rewritten_score) >= _MIN_SCORE_CHANGE,
    }
    # Subsampling favours large effects. An exponential draw times the chance of being perturbed gives a
    # random order that undoes this.
    exponentials = -np.log1p(-uniforms(mix(~masks["random_bits"].to_numpy())))
    columns = {name: masks[name] for name in ("word", "text_id", "start", "end", "row", "replacements")}
    columns |= {
        "effect": target_values(masks, "effects", target),
        "label": pa.array(is_positive.astype(int), mask=np.full(len(masks), not labelled)),
        "score": score,
        "replacement": pc.list_element(masks["rewritten_with"], target),
        "rewritten_score": rewritten_score,
        "kind": np.select(list(conditions.values()), list(conditions), _Kind.UNMOVED),
        "sort_key": exponentials * masks["chance"].to_numpy(),
    }

    rows = best_of_each_kind(pa.table(columns)).to_pylist()
    for row in rows:
        text, start, end = redacted[row["row"]], row["start"], row["end"]
        row["original"] = text[start:end]
        row["context"] = context_excerpt(unpacked[row["row"]].context)
        row["before"], row["after"] = _text_around(text, start, end, _EXCERPT_CHARACTERS)
        left, right = _text_around(text, start, end, _TEXT_CHARACTERS)
        row["text"] = left + row["original"] + right
        row["rewritten"] = splice(left, row["original"], right, row["replacement"], rule)
    return pa.Table.from_pylist(rows, CANDIDATES)


def best_of_each_kind(rows: pa.Table) -> pa.Table:
    """Keep each word's first few candidate examples of each kind, and at most one from any text.

    The result is sorted by word, kind and the random key. It can be merged with others and reduced again.
    """
    rows = rows.sort_by([(name, "ascending") for name in ("word", "text_id", "kind", "sort_key")])
    rows = rows.filter(ranks_within_groups(rows, ["word", "text_id"]) == 0)
    rows = rows.sort_by([(name, "ascending") for name in ("word", "kind", "sort_key")])
    return rows.filter(ranks_within_groups(rows, ["word", "kind"]) < _EXAMPLES_PER_WORD)


def choose_examples(rows: pa.Table) -> pa.Table:
    """Choose the examples that a table stores for each word, from the candidates of all the buckets.

    The telling kinds take turns, so that flipped decisions never stand alone where there are typical cases.
    Unmoved scores, and then short texts, only fill what room is left.
    """
    rows = best_of_each_kind(rows)
    delay = _EXAMPLES_PER_WORD * np.maximum(rows["kind"].to_numpy() - _Kind.MOVED, 0)
    rows = rows.append_column("round", [ranks_within_groups(rows, ["word", "kind"]) + delay])
    first = first_rows_by(rows, "word", [("round", "ascending"), ("kind", "ascending")], _EXAMPLES_PER_WORD)
    return first.select(STORED.names)


def quotable_examples(stored: Iterable[dict[str, Any]], rule: WordRule) -> list[dict[str, Any]]:
    """Return stored examples in a form that is safe to show, with any contact details hidden.

    A table from an earlier release may hold contact details, or only an excerpt with no `text`, so every
    example is hidden and rewritten again here. One whose word lies inside contact details is dropped.

    The result has every stored key except `word`, `text_id` and `start`. Only an example with a context has
    the key `context`.
    """
    rows = []
    for example in stored:
        row: dict[str, Any] = dict.fromkeys(STORED.names) | example
        start, max_side = len(row["before"]), _TEXT_CHARACTERS
        if row["text"] is None:
            row["text"] = row["before"] + row["original"] + row["after"]
            row["replacement"] = row["replacements"][0]
            max_side = _EXCERPT_CHARACTERS
        elif start > _EXCERPT_CHARACTERS:
            # `before` was cut, so its length is not the word's position in `text`.
            start = min(row["start"], _TEXT_CHARACTERS + len(_ELLIPSIS))
        end = start + len(row["original"])
        text = _masked_excerpt(row["text"], start > max_side, len(row["text"]) - end > max_side)
        if text[start:end] == row["original"]:
            row["before"], row["after"] = _text_around(text, start, end, _EXCERPT_CHARACTERS)
            row["text"] = text
            row["rewritten"] = splice(text[:start], row["original"], text[end:], row["replacement"], rule)
            del row["word"], row["text_id"], row["start"]
            if row["context"] is None:
                del row["context"]
            rows.append(row)
    return rows


def _masked_excerpt(text: str, cut_start: bool, cut_end: bool) -> str:
    """Hide the contact details in an excerpt, including any that a cut has left incomplete.

    `cut_start` and `cut_end` say that the excerpt was cut at that end, where it then has an ellipsis.
    """
    prefix = _ELLIPSIS if cut_start else ""
    suffix = _ELLIPSIS if cut_end else ""
    inner = text[len(prefix) : len(text) - len(suffix)]
    return prefix + without_contact_details(inner, cut_start=cut_start, cut_end=cut_end) + suffix


def _text_around(text: str, start: int, end: int, max_characters: int) -> tuple[str, str]:
    """Return the text before `start` and after `end`, each cut to `max_characters` with an ellipsis."""
    before, after = text[max(0, start - max_characters) : start], text[end : end + max_characters]
    if start > max_characters:
        before = _ELLIPSIS + before
    if len(text) - end > max_characters:
        after += _ELLIPSIS
    return before, after
