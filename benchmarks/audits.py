"""Audits of real tables: whether a table's scorers raise fewer false alarms on identity terms."""

import itertools
from pathlib import Path

import pandas as pd

import causal_ate
from benchmarks.builds import Bench
from benchmarks.configs import config_for
from benchmarks.corpora import SOURCES
from benchmarks.report import show_table
from benchmarks.truth import TOXIC_BERT, tf_idf
from causal_ate.scoring import SCORERS
from causal_ate.text.display import format_percent

AUDITED = {
    "olid": SOURCES["olid"],
    "davidson": SOURCES["davidson"],
    "stormfront": SOURCES["stormfront-two-classes"],
}
HOLD_OUT = 0.2
# The pooled scorer was chosen on other splits.
_SPLIT = 101
_RATES = ("fpr", "recall", "equal_recall_fpr")


def whole_table(bench: Bench, name: str) -> Path:
    """Return the folder of the default table of a whole corpus, building it if needed."""
    return bench.untimed(name, *AUDITED[name].flags(bench.corpora))


def audits(bench: Bench) -> None:
    """Measure the table's scorers against three baselines, on the texts that the build held out."""
    figures, verdicts = [], []
    for name, source in AUDITED.items():
        earlier = [f"--reuse={folder.parent}" for folder in bench.work.glob(f"{name}*/replacements")]
        flags = [f"--hold-out={HOLD_OUT}", f"--hold-out-seed={_SPLIT}", *earlier]
        table = bench.untimed(f"{name}-split-{_SPLIT}", *source.flags(bench.corpora), *flags)
        scored = _with_baselines(bench, name, table)
        columns = {"co-occurrence": None, "TF-IDF": "tf_idf", "toxic-bert": "toxic_bert"}
        by_baseline = {
            baseline: causal_ate.audit(
                table, scored, text_column="text", label_column="label", positive="1", score_column=column
            ).to_dict()
            for baseline, column in columns.items()
        }
        first = by_baseline["co-occurrence"]
        texts = f"{name}: {first['identity']['negative']} and {first['identity']['positive']}"
        for label, audit, scorer in [
            *((baseline, audit, "classifier") for baseline, audit in by_baseline.items()),
            *((scorer, first, scorer) for scorer in SCORERS),
        ]:
            rates = [audit["others"]["fpr"], *(audit["identity"][metric] for metric in _RATES)]
            auc = audit["overall"]["auc"][scorer]["value"]
            figures.append(
                [texts, label, f"{auc:.3f}", *(format_percent(rate[scorer]["value"]) for rate in rates)]
            )
        for (baseline, audit), scorer in itertools.product(by_baseline.items(), SCORERS):
            constant = audit["identity"]["one_constant_fpr"][scorer]
            ends = " to ".join(f"{100 * (constant[end] or 0):+z.1f}" for end in ("low", "high"))
            verdicts.append(
                [name, scorer, baseline, format_percent(constant["value"]), ends, audit["verdicts"][scorer]]
            )
    header = ["negative and positive identity texts", "scorer", "AUC", "other texts' fpr", *_RATES]
    show_table("At 50% recall", header, figures)
    header = [
        "corpus",
        "scorer",
        "baseline",
        "its fpr with one constant",
        "interval of the difference",
        "verdict",
    ]
    show_table("Against one constant", header, verdicts)


def _with_baselines(bench: Bench, name: str, table: Path) -> Path:
    """Return a Parquet file of the table's held-out texts, with TF-IDF's and toxic-bert's scores."""
    path = bench.work / f"{table.name}-scored.parquet"
    if not path.exists():
        rows = pd.read_parquet(table / "held_out")
        texts, corpus = list(rows["text"]), next(key for key in SOURCES if SOURCES[key] == AUDITED[name])
        config = config_for(bench, classifier=TOXIC_BERT, target=("toxic",), dtype=bench.untimed_dtype)
        rows.assign(
            tf_idf=tf_idf(bench, corpus, set(texts)).predict_proba(texts)[:, 1],
            toxic_bert=config.classifier.load(config.placement).score_texts(texts)[:, 0],
        ).to_parquet(path)
    return path
