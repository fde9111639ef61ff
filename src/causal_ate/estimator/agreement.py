"""How well the classifier's scores agree with the labels, among the texts that a build scored."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.arrow_tables import of_target, sum_by
from causal_ate.estimator.duplicates import DISTINCT

LEVELS = pa.schema(
    {"target": pa.int64(), "level": pa.int64(), "flagged": pa.bool_()}
    | dict.fromkeys(["negative", "positive", "distinct_negative", "distinct_positive"], pa.float64())
)
LEVEL_KEYS = LEVELS.names[:3]

_SIDES = ("negative", "positive")
_LEVELS_PER_LOGIT = 20
_RAW_DETAIL = 20
_LEAST_OF_EACH = 50
_SUSPICIOUS_AUC, _REVERSED_AUC = 0.95, 0.4


def score_levels(masks: pa.Table, texts: pa.Table, target: int, flag_at: float, is_raw: bool) -> pa.Table:
    """Counts of texts at each level of score. A text that was not scored has a null level."""
    scores = np.full(len(texts), np.nan)
    rows, first = np.unique(masks["row"].to_numpy(), return_index=True)
    scores[rows] = of_target(masks, "scores", target)[first]
    inside = scores.clip(1e-9, 1 - 1e-9)
    spread = _RAW_DETAIL * np.arcsinh(scores) if is_raw else np.log(inside / (1 - inside))
    levels = pa.array(np.round(_LEVELS_PER_LOGIT * spread), from_pandas=True).cast(pa.int64())
    copies, positives = (texts[name].to_numpy().astype(float) for name in ("copies", "positives"))
    counts = [copies - positives, positives, 1 - positives / copies, positives / copies]
    columns = [np.full(len(texts), target), levels, scores >= flag_at, *counts]
    return sum_by(pa.table(columns, schema=LEVELS), LEVEL_KEYS)


def summary(levels: pa.Table, target: int) -> dict[str, Any]:
    """For the manifest. Under `distinct`, each text counts once, and `corpus` has the unscored ones too."""
    levels = levels.filter(levels["target"].to_numpy() == target)
    corpus = {side: whole_count(levels[DISTINCT + side].to_numpy()) for side in _SIDES}
    scored = levels.drop_null().sort_by([("level", "ascending"), ("flagged", "ascending")])
    return _figures(scored, "") | {"distinct": _figures(scored, DISTINCT) | {"corpus": corpus}}


def _figures(levels: pa.Table, prefix: str) -> dict[str, Any]:
    flagged = levels["flagged"].to_numpy()
    negative, positive = (levels[prefix + side].to_numpy() for side in _SIDES)
    pairs = float(negative.sum()) * float(positive.sum())
    wins = float(positive @ (np.cumsum(negative) - negative / 2))
    return {
        "negative": whole_count(negative),
        "positive": whole_count(positive),
        "negative_flagged": whole_count(negative[flagged]),
        "positive_flagged": whole_count(positive[flagged]),
        "auc": round(wins / pairs, 3) if pairs else None,
    }


def whole_count(counts: Floats) -> int:
    """Rounded twice, so that the last digits of a sum cannot decide a half."""
    return round(round(float(counts.sum()), 6))


def distinct_scored(scored: dict[str, Any]) -> dict[str, Any]:
    """The figures that tests rest on. An earlier table did not count its copies."""
    figures: dict[str, Any] = scored.get("distinct", scored)
    return figures


def distinct_texts(manifest: Mapping[str, Any]) -> tuple[int, int]:
    """The distinct texts of a labelled table's corpus, and the positive ones among them."""
    if corpus := distinct_scored(manifest.get("scored") or {}).get("corpus"):
        return corpus["negative"] + corpus["positive"], corpus["positive"]
    return manifest["counts"]["texts"], manifest["counts"]["positive"]


def agreement_warning(scored: dict[str, Any] | None) -> str | None:
    if not scored:
        return None
    return _reversal_warning(distinct_scored(scored)) or _training_warning(distinct_scored(scored))


def _reversal_warning(scored: dict[str, Any]) -> str | None:
    negative, positive, auc = scored["negative"], scored["positive"], scored["auc"]
    if not (negative and positive):
        return None
    by_chance = 2 * np.sqrt((negative + positive + 1) / (12 * negative * positive))
    if auc > min(0.5 - by_chance, _REVERSED_AUC):
        return None
    return (
        f"The scores run against the labels: their AUC is {auc:.2f}. So the ATE is of one class, and "
        "co-occurrence and findings are of the other. Name the labels that the score stands for with "
        "`positive`, as in `positive=0`, or choose another `target`."
    )


def _training_warning(scored: dict[str, Any]) -> str | None:
    """A classifier makes few errors on the texts that it was trained on, so they hide what it gets wrong."""
    if min(scored["negative"], scored["positive"]) < _LEAST_OF_EACH:
        return None
    if scored["auc"] < _SUSPICIOUS_AUC:
        return None
    return (
        f"The classifier may have been trained on these texts: its AUC is {scored['auc']:.2f}, and it flags "
        f"{scored['negative_flagged'] / scored['negative']:.1%} of the negative ones. If so, its false "
        "positives are understated. Build on texts that it has not seen."
    )
