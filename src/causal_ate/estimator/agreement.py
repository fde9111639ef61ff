"""How well the classifier's scores agree with the labels, among the texts that a build scored.

Each worker makes a histogram of its scores by label. Histograms can be added up, and the AUC is computed from
their sum, so no worker has to hold every score.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import sum_by, target_values
from causal_ate.estimator.duplicates import DISTINCT

# A histogram of scores. `level` is the number of the bin, and the last four columns count its texts by label.
SCORE_HISTOGRAM = pa.schema(
    {"target": pa.int64(), "level": pa.int64(), "flagged": pa.bool_()}
    | dict.fromkeys(["negative", "positive", "distinct_negative", "distinct_positive"], pa.float64())
)
HISTOGRAM_KEYS = ["target", "level", "flagged"]

_LABELS = ("negative", "positive")
_BINS_PER_LOGIT = 20
# Raw scores have no known scale, so their bins are this many times as fine, on an arcsinh scale.
_RAW_SCALE = 20
# An AUC this high suggests that the classifier was trained on the texts.
_SUSPICIOUS_AUC = 0.95
# With fewer texts of either label, such an AUC is too uncertain to warn about.
_MIN_TEXTS_PER_LABEL = 50
# An AUC this low suggests that the scores and the labels stand for opposite classes.
_REVERSED_AUC = 0.4


def score_histogram(masks: pa.Table, texts: pa.Table, target: int, flag_at: float, is_raw: bool) -> pa.Table:
    """Return a histogram of one bucket's scores, which counts the negative and positive texts in each bin.

    Args:
        masks: The scored masks, with their text's `row` in `texts` and its `scores`.
        texts: The bucket's distinct texts, with `copies` and `positives`.
        target: The index of the classifier's output.
        flag_at: The threshold. Flagged and unflagged texts never share a row of the result.
        is_raw: Whether the scores are unbounded. Probabilities are binned by their log-odds.

    Returns:
        A table with the schema `SCORE_HISTOGRAM`. Unscored texts are counted under a null `level`.
    """
    scores = np.full(len(texts), np.nan)
    rows, first_masks = np.unique(masks["row"].to_numpy(), return_index=True)
    scores[rows] = target_values(masks, "scores", target)[first_masks]
    clipped = scores.clip(1e-9, 1 - 1e-9)
    scaled = _RAW_SCALE * np.arcsinh(scores) if is_raw else np.log(clipped / (1 - clipped))
    bins = pa.array(np.round(_BINS_PER_LOGIT * scaled), from_pandas=True).cast(pa.int64())
    n_rows, n_positive = (texts[name].to_numpy().astype(float) for name in ("copies", "positives"))
    counts = [n_rows - n_positive, n_positive, 1 - n_positive / n_rows, n_positive / n_rows]
    columns = [np.full(len(texts), target), bins, scores >= flag_at, *counts]
    return sum_by(pa.table(columns, schema=SCORE_HISTOGRAM), HISTOGRAM_KEYS)


def agreement_summary(histogram: pa.Table, target: int) -> dict[str, Any]:
    """Return the manifest's `scored` entry for one target: the texts scored and flagged, and their AUC.

    `histogram` has the schema `SCORE_HISTOGRAM`. The key `distinct` repeats the figures with duplicates
    counted once, and its `corpus` counts all the distinct texts by label, whether they were scored or not.
    """
    histogram = histogram.filter(histogram["target"].to_numpy() == target)
    corpus = {label: rounded_total(histogram[DISTINCT + label].to_numpy()) for label in _LABELS}
    scored = histogram.drop_null().sort_by([("level", "ascending"), ("flagged", "ascending")])
    distinct = _counts_and_auc(scored, DISTINCT) | {"corpus": corpus}
    return _counts_and_auc(scored, "") | {"distinct": distinct}


def _counts_and_auc(histogram: pa.Table, prefix: str) -> dict[str, Any]:
    """Return the numbers of texts and of flagged texts for each label, and the AUC.

    `histogram` is sorted by score, and `prefix` chooses its columns of counts. The AUC is the Mann–Whitney
    statistic, with the texts of one bin as ties. It is None if either label has no texts.
    """
    is_flagged = histogram["flagged"].to_numpy()
    negative, positive = (histogram[prefix + label].to_numpy() for label in _LABELS)
    n_pairs = float(negative.sum()) * float(positive.sum())
    n_concordant = float(positive @ (np.cumsum(negative) - negative / 2))
    return {
        "negative": rounded_total(negative),
        "positive": rounded_total(positive),
        "negative_flagged": rounded_total(negative[is_flagged]),
        "positive_flagged": rounded_total(positive[is_flagged]),
        "auc": round(n_concordant / n_pairs, 3) if n_pairs else None,
    }


def rounded_total(counts: Floats) -> int:
    """Return the sum of fractional counts, rounded to an integer.

    It is first rounded to six decimals, so that the order of addition cannot decide which way a half goes.
    """
    return round(round(float(counts.sum()), 6))


def distinct_figures(scored: dict[str, Any]) -> dict[str, Any]:
    """Return the figures of a manifest's `scored` entry in which duplicates count once, as tests need.

    A table from a release that did not count duplicates has no such figures, so its plain ones are returned.
    """
    figures: dict[str, Any] = scored.get("distinct", scored)
    return figures


def distinct_text_counts(manifest: Mapping[str, Any]) -> tuple[int, int]:
    """Return the number of distinct texts in a labelled table's corpus, and how many of them are positive."""
    if corpus := distinct_figures(manifest.get("scored") or {}).get("corpus"):
        return corpus["negative"] + corpus["positive"], corpus["positive"]
    return manifest["counts"]["texts"], manifest["counts"]["positive"]


def agreement_warning(scored: dict[str, Any] | None) -> str | None:
    """Return a warning if the scores run against the labels or match them suspiciously well, or else None.

    `scored` is the manifest's entry of that name, which is None for a corpus without labels.
    """
    if not scored:
        return None
    return _reversal_warning(distinct_figures(scored)) or _training_warning(distinct_figures(scored))


def _reversal_warning(scored: dict[str, Any]) -> str | None:
    """Return a warning if the AUC is so far below 0.5 that the scores must be for the other class."""
    n_negative, n_positive, auc = scored["negative"], scored["positive"], scored["auc"]
    if not (n_negative and n_positive):
        return None
    # This is two standard errors of the AUC of scores that have nothing to do with the labels.
    margin = 2 * np.sqrt((n_negative + n_positive + 1) / (12 * n_negative * n_positive))
    if auc > min(0.5 - margin, _REVERSED_AUC):
        return None
    return (
        f"The scores run against the labels: their AUC is {auc:.2f}. So the ATE is of one class, and "
        "co-occurrence and findings are of the other. Name the labels that the score stands for with "
        "`positive`, as in `positive=0`, or choose another `target`."
    )


def _training_warning(scored: dict[str, Any]) -> str | None:
    """Return a warning if the AUC is so high that the classifier may have been trained on these texts.

    A classifier makes few errors on its training texts, so they hide what it gets wrong.
    """
    if min(scored["negative"], scored["positive"]) < _MIN_TEXTS_PER_LABEL:
        return None
    if scored["auc"] < _SUSPICIOUS_AUC:
        return None
    return (
        f"The classifier may have been trained on these texts: its AUC is {scored['auc']:.2f}, and it flags "
        f"{scored['negative_flagged'] / scored['negative']:.1%} of the negative ones. If so, its false "
        "positives are understated. Build on texts that it has not seen."
    )
