"""Reads corpus files and in-memory tables as labelled texts. None of this is public API.

`open_corpus` checks the input and divides it into parts, each of which a worker can read on its own. A part
yields a `Row` or a `Rejected` for every row that is not blank. `read_batches` applies a `LabelRule` to the
rows and counts them in a `Tally`, and `check_tally` refuses a corpus whose counts show that it was misread.
"""

from causal_ate.corpus.batches import Batch, batches_of, check_contexts, read_batches, rows_from_elements
from causal_ate.corpus.labels import LabelRule
from causal_ate.corpus.options import FORMATS, QUOTINGS, Column, ReadOptions
from causal_ate.corpus.parts import Part
from causal_ate.corpus.reader import Corpus, open_corpus, open_files
from causal_ate.corpus.rows import (
    MAX_JSON_DEPTH,
    MAX_RECORD_CHARS,
    MAX_TEXT_CHARS,
    OTHER_LABEL,
    Rejected,
    Row,
)
from causal_ate.corpus.streams import read_lines
from causal_ate.corpus.tally import Tally, check_tally

__all__ = [
    "FORMATS",
    "MAX_JSON_DEPTH",
    "MAX_RECORD_CHARS",
    "MAX_TEXT_CHARS",
    "OTHER_LABEL",
    "QUOTINGS",
    "Batch",
    "Column",
    "Corpus",
    "LabelRule",
    "Part",
    "ReadOptions",
    "Rejected",
    "Row",
    "Tally",
    "batches_of",
    "check_contexts",
    "check_tally",
    "open_corpus",
    "open_files",
    "read_batches",
    "read_lines",
    "rows_from_elements",
]
