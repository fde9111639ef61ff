"""Fits a scikit-learn classifier again, on its own corpus and on the pairs that `repair` writes for it.

python examples/retrain_on_pairs.py examples/comments.csv pairs
"""

import argparse
from typing import Any

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

import causal_ate


def fit(rows: pd.DataFrame) -> Pipeline:
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(C=4, max_iter=1000))
    return model.fit(rows["text"], rows["label"], logisticregression__sample_weight=rows.get("weight"))


def retrained(model: Pipeline, corpus: pd.DataFrame, output: str, **settings: Any) -> Pipeline:
    """Return a new model, fitted on `corpus` and on the pairs that a repair of `model` writes."""
    path = causal_ate.repair(corpus, output, classifier=model, pairs_only=True, **settings)
    pairs = pd.read_parquet(path).query("kind != 'kept'")
    # scikit-learn takes no soft target, so a text comes once with each label, weighted by its target.
    both = pairs.assign(label=1, weight=pairs["target"]), pairs.assign(label=0, weight=1 - pairs["target"])
    return fit(pd.concat([corpus.assign(weight=1.0), *both]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a CSV file with the columns text and label")
    parser.add_argument("output", help="a new folder for the pairs")
    options = parser.parse_args()
    comments = pd.read_csv(options.corpus)
    old = fit(comments)
    new = retrained(old, comments, options.output)
    for text in ("My neighbour is gay.", "My neighbour is an idiot."):
        before, after = (model.predict_proba([text])[0, 1] for model in (old, new))
        print(f"{before:.2f} -> {after:.2f}  {text}")
