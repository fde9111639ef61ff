"""Candidate scorers on the splits that chose the pooled one.

A split's ATE is estimated without a build: its own deletion term U, less the whole table's remainder.
"""

import math
import statistics
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.audits import AUDITED, HOLD_OUT, whole_table
from benchmarks.builds import Bench
from benchmarks.report import show_table
from benchmarks.truth import fitted_lexicon, proxied
from causal_ate import Table
from causal_ate.audits.metrics import group_metrics
from causal_ate.estimator import counting, holdout
from causal_ate.estimator.equations import text_score
from causal_ate.scoring import pooled_score
from causal_ate.text.terms import Terms
from causal_ate.text.words import FIRST_RULE  # that of `whole_table`

_SPLITS = range(12)
_SMOOTHING_TEXTS = 5

Aggregate = Callable[[list[str], dict[str, float]], float]


def _norm(p: float) -> Aggregate:
    return lambda keys, weights: text_score([weights[key] for key in keys if key in weights], p)


_CANDIDATES: dict[str, tuple[str, Aggregate]] = {
    "co-occurrence": ("cooccurrence", _norm(math.inf)),
    "largest ATE (paper)": ("ate", _norm(math.inf)),
    "L2 norm": ("ate", _norm(2)),
    "L1 norm": ("ate", _norm(1)),
    "largest lower end of the interval": ("low", _norm(math.inf)),
    "largest ATE, with smoothed co-occurrence": ("smoothed", _norm(math.inf)),
    "largest ATE × n/(n + 10)": ("shrunk_10", _norm(math.inf)),
    "L2 norm of ATE × n/(n + 10)": ("shrunk_10", _norm(2)),
    "sum of ATE over √words": ("ate", pooled_score),
    "sum of ATE × n/(n + 5) over √words (pooled)": ("shrunk_5", pooled_score),
    "sum of ATE × n/(n + 10) over √words": ("shrunk_10", pooled_score),
    "sum of co-occurrence above the base rate × n/(n + 5) over √words": ("excess", pooled_score),
}


def scorer_choice(bench: Bench) -> None:
    columns = []
    for name, source in AUDITED.items():
        texts = counting.gather_texts([counting.distinct_rows(*source.read(bench.corpora))], FIRST_RULE)
        whole = Table.load(whole_table(bench, name)).to_pandas().set_index("word")
        whole["remainder"] = _deletion_terms(texts)["deletion_mean"] - whole["ate"]
        wrong, auc = np.mean([list(_judge(texts, whole, split)) for split in _SPLITS], axis=0).T
        columns.append(list(zip(wrong / wrong[0] - 1, auc - auc[0], strict=True)))
    by_scorer = list(zip(_CANDIDATES, *columns, strict=True))
    for place, title, form in (
        (0, "false positives on identity texts at 50% recall", "+z.0%"),
        (1, "AUC", "+z.3f"),
    ):
        figures = [(label, [cell[place] for cell in cells]) for label, *cells in by_scorer]
        rows = [
            [label, *(format(x, form) for x in (*each, statistics.mean(each)))] for label, each in figures
        ]
        show_table(f"Change in {title}", ["scorer", *AUDITED, "mean"], rows)


def _judge(texts: pa.Table, whole: pd.DataFrame, split: int) -> Iterator[tuple[float, float]]:
    """Each candidate's false positives on identity texts, and its AUC."""
    held = holdout.is_held_out(texts, HOLD_OUT, split)
    training = texts.filter(~held)
    words = _deletion_terms(training)
    known, n = whole.reindex(words.index), words["n_texts"]
    ate = words["deletion_mean"] - known["remainder"]
    weights = {
        "cooccurrence": words["value"],
        "ate": ate,
        "low": ate - (known["ate"] - known["ate_low"]) * np.sqrt(known["n_texts"] / n),
        "smoothed": _deletion_terms(training, _SMOOTHING_TEXTS)["deletion_mean"] - known["remainder"],
        "shrunk_5": ate * n / (n + 5),
        "shrunk_10": ate * n / (n + 10),
        "excess": (words["value"] - _base_rate(training)) * n / (n + 5),
    }
    rows = holdout.labelled_rows(texts.filter(held))
    keys, labels = (
        [FIRST_RULE.keys(text) for text in rows["text"].to_pylist()],
        rows["label"].to_numpy() == 1,
    )
    terms = Terms(FIRST_RULE)
    identity = np.flatnonzero([bool(terms.indices_in(text)) for text in keys])
    for kind, aggregate in _CANDIDATES.values():
        positive = weights[kind][weights[kind] > 0].to_dict()
        scores = np.array([aggregate(text, positive) for text in keys])
        everything, group = group_metrics(scores, labels, [np.arange(len(keys)), identity], 0.5)
        yield group[0] * (~labels[identity]).sum(), everything[1]


def _deletion_terms(texts: pa.Table, smoothing: int = 0) -> pd.DataFrame:
    lexicon = fitted_lexicon(texts, "cooccurrence")
    if smoothing:
        n = lexicon["n_texts"]
        lexicon = lexicon.with_columns(
            value=(lexicon["value"] * n + smoothing * _base_rate(texts)) / (n + smoothing)
        )
    return proxied(texts, lexicon).table.to_pandas().set_index("word")


def _base_rate(texts: pa.Table) -> float:
    return float(texts["positives"].to_numpy().sum() / texts["copies"].to_numpy().sum())
