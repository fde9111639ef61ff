"""Redoes the recipe of the paper's authors through `causal-ate build`. docs/method.md has its results.

    python examples/authors_recipe.py zampieri.csv out/recipe

The corpus has the columns `text` and `labels`.
"""

import argparse
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline, make_pipeline

from causal_ate import Table

WORDS = ["female", "black", "gay", "hispanic", "african"]


@functools.cache
def classifier() -> Pipeline:
    """Return the authors' bag-of-words model, fitted on the corpus that `RECIPE_CORPUS` names."""
    corpus = pd.read_parquet(os.environ["RECIPE_CORPUS"])
    training, _ = train_test_split(corpus, test_size=0.05, random_state=8)
    model = make_pipeline(CountVectorizer(), LogisticRegression(max_iter=1000))
    return model.fit(training["text"], training["label"])


def score(texts: list[str]) -> np.ndarray:
    """Return each text's probability of the positive class. This is the build's --classifier."""
    return classifier().predict_proba(texts)[:, 1]


def clipped_effects(table: Path) -> pd.Series:
    """Return each word's mean effect as the authors average it.

    Each replacement of each occurrence counts once, and a rise in score counts as 0.
    """
    masks = pd.read_parquet(table / "replacements").merge(pd.read_parquet(table / "texts"))
    masks = masks.merge(pd.read_parquet(table / "effects", columns=["text_id", "start", "copies"]))
    rows = masks.loc[masks.index.repeat(masks["copies"])].explode("replacements")
    changed = [row.text[: row.start] + row.replacements + row.text[row.end :] for row in rows.itertuples()]
    rows["effect"] = (score(rows["text"].tolist()) - score(changed)).clip(min=0)
    return rows.groupby("word")["effect"].mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path, help="for the cleaned corpus and the table")
    options, build_flags = parser.parse_known_args()
    folder = options.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    raw = pd.read_csv(options.corpus, dtype={"text": str}, keep_default_na=False)
    cleaned = pd.DataFrame({"text": raw["text"].str.replace("@USER", "").str.lower(), "label": raw["labels"]})
    cleaned.to_parquet(folder / "corpus.columnar")
    (folder / "words.txt").write_text("\n".join(WORDS))
    os.environ["RECIPE_CORPUS"] = str(folder / "corpus.columnar")
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])

    command = [
        sys.executable,
        "-m",
        "causal_ate",
        "build",
        folder / "corpus.columnar",
        "--output",
        folder / "table",
    ]
    command += ["--words", folder / "words.txt", "--classifier", "authors_recipe:score"]
    command += ["--mlm", "FacebookAI/roberta-base", "--keep-original", "--max-contexts", "all"]
    subprocess.run([*command, "--save-effects", "--overwrite", *build_flags], stdout=sys.stderr, check=True)

    figures = Table.load(folder / "table").to_pandas().set_index("word")[["n_texts", "ate"]]
    figures["authors_average"] = clipped_effects(folder / "table")
    print(figures.reindex(WORDS).round(4).to_string())


if __name__ == "__main__":
    main()
