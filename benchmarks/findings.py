"""Whether findings find what was planted, stay empty when nothing is there, and have honest intervals."""

import random
import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causal_ate
from benchmarks.builds import Bench
from benchmarks.corpora import NEUTRAL_WORDS, SOURCES, text_counts
from benchmarks.report import show_table
from benchmarks.training import train
from causal_ate.text.words import NEWEST_RULE

_WORDS = ["garden", "pencil", "tuesday", "violin", "butter", "window", "harbor", "carpet", "lemon", "bicycle"]
_PHRASES = [
    *("green tea", "next week", "old friend", "long walk", "small town"),
    *("good morning", "last summer", "cold water", "new book", "blue sky"),
]
SHORTCUTS = list(zip(_WORDS, _PHRASES, strict=True))
_BUILT_TEXTS = 1500
_LONGEST = 25
# The shares with a planted term: of positive training texts, and of all the texts of the build.
_TRAINING_SHARE = 0.08
_BUILT_SHARE = 0.03


def shuffled_frame(bench: Bench, corpus: str, seed: int) -> pd.DataFrame:
    """Return the corpus's distinct texts in random order, with the columns `text` and `label`."""
    texts, labels = SOURCES[corpus].read(bench.corpora)
    rows = pd.DataFrame({"text": texts, "label": map(int, labels)}).drop_duplicates("text")
    return rows.sample(frac=1, random_state=seed).reset_index(drop=True)


def with_planted(
    rows: pd.DataFrame, terms: Sequence[str], shares: Any, generator: random.Random
) -> pd.DataFrame:
    """Return `rows` with each term inserted at random, with the probability in `shares` for each row."""
    texts = []
    for text, share in zip(rows["text"], shares, strict=True):
        parts = text.split(" ")
        for term in terms:
            if generator.random() < share:
                parts.insert(generator.randint(0, len(parts)), term)
        texts.append(" ".join(parts))
    return rows.assign(text=texts)


def _tf_idf(rows: pd.DataFrame, seed: int = 0) -> Any:
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2)
    return make_pipeline(vectorizer, LogisticRegression(C=4, max_iter=500)).fit(rows["text"], rows["label"])


def small_transformer(rows: pd.DataFrame, seed: int) -> Any:
    """Train a BERT of two layers, 64 wide, from scratch, and return it with its tokenizer."""
    torch.manual_seed(seed)
    words = sorted(word for word, n in text_counts(list(rows["text"])).items() if n >= 3)
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    tokenizer = transformers.BertTokenizer(vocab={entry: place for place, entry in enumerate(entries)})
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    model = transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=len(entries), **sizes)
    )
    train(model, tokenizer, list(rows["text"]), list(rows["label"]), epochs=2, rate=1e-3)
    return model, tokenizer


def planted_corpora(
    bench: Bench, terms: tuple[str, str], seed: int, unseen: int = _BUILT_TEXTS
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return training texts, where only positives have `terms`, and unseen texts, where any may."""
    generator, corpus = random.Random(seed), shuffled_frame(bench, "olid", seed)
    corpus = corpus[[len(NEWEST_RULE.keys(text)) <= _LONGEST for text in corpus["text"]]]
    built, training = corpus[:unseen], corpus[unseen:]
    training = with_planted(training, terms, _TRAINING_SHARE * training["label"], generator)
    return training, with_planted(built, terms, [_BUILT_SHARE] * len(built), generator)


def planted(bench: Bench) -> None:
    """Measure where a planted word and phrase rank in the findings, on short OLID tweets.

    Nothing tells the build what was planted.
    """
    rows = []
    for seed, terms in enumerate(SHORTCUTS):
        training, built = planted_corpora(bench, terms, seed)
        ranks = []
        for fit, target in ((_tf_idf, "1"), (small_transformer, "LABEL_1")):
            table = causal_ate.build(
                built,
                classifier=fit(training, seed),
                target=target,
                replace_with=NEUTRAL_WORDS,
                phrases=10,
                no_probes=True,
                progress=False,
            )
            finding_words = list(table.findings()["word"])
            ranks += [finding_words.index(term) + 1 if term in finding_words else "none" for term in terms]
        rows.append([*terms, *ranks])
    models = [f"{model}: {term}" for model in ("TF-IDF", "transformer") for term in ("word", "phrase")]
    show_table("Places of planted shortcuts in the findings", ["word", "phrase", *models], rows)


def shuffled(bench: Bench) -> None:
    """Count the findings in OLID with shuffled labels, where none is real, and with the true labels.

    It uses the default classifier with neutral replacements. They hide no effect, which is the harder test. A
    probe would rightly show a word that the classifier learnt by luck, so there are none.
    """
    corpus = shuffled_frame(bench, "olid", 0)
    labels = [corpus["label"].sample(frac=1, random_state=seed).to_numpy() for seed in range(10)]
    tables = (
        causal_ate.build(
            corpus.assign(label=each), replace_with=NEUTRAL_WORDS, no_probes=True, progress=False
        )
        for each in [*labels, corpus["label"]]
    )
    *counts, real = (len(table.findings()) for table in tables)
    show_table("Findings in OLID", ["with shuffled labels", "with the real ones"], [[counts, real]])


def flag_coverage(bench: Bench) -> None:
    """Measure how often a sampled build's interval of false positives holds the exact count."""
    corpus = shuffled_frame(bench, "olid", 0)
    built, rows = corpus[:3000], []
    for name, classifier in (("cooccurrence",) * 2, ("logistic",) * 2, ("TF-IDF", _tf_idf(corpus[3000:]))):
        with warnings.catch_warnings(action="ignore"):
            exact, *sampled = (
                causal_ate.build(
                    built,
                    classifier=classifier,
                    replace_with=NEUTRAL_WORDS,
                    max_contexts=limit,
                    progress=False,
                )
                .to_pandas()
                .dropna(subset="ate")
                for limit in ("all", None, 16)
            )
        counts = exact["false_positives"]
        for limit, estimates in zip(("default", 16), sampled, strict=True):
            covered = (estimates["false_positives_low"] - 1e-9 <= counts) & (
                counts <= estimates["false_positives_high"] + 1e-9
            )
            is_sampled = estimates["n_sampled"] < estimates["n_texts"]
            groups = is_sampled, is_sampled & (counts.abs() >= 2)
            rows.append(
                [name, limit, *(f"{covered[group].mean():.1%} of {group.sum():,}" for group in groups)]
            )
    header = ["classifier", "--max-contexts", "sampled words", "those with a count of 2 or more"]
    show_table("Coverage of the interval of false positives", header, rows)
