"""Every replacement's score in about 1,500 short texts: the truth that cheaper estimates are held to."""

import random
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
import transformers
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline

from benchmarks.builds import Bench
from benchmarks.configs import config_for
from benchmarks.corpora import SOURCES
from benchmarks.training import train
from causal_ate.classifiers.opening import kind_of
from causal_ate.classifiers.protocol import Options
from causal_ate.estimator import counting, deletion
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.lexicon import Lexicon, lexicon_rows
from causal_ate.runtime.hashing import text_id
from causal_ate.text.masks import Mask
from causal_ate.text.words import NEWEST_RULE

TOXIC_BERT = "unitary/toxic-bert"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = 1500
LONGEST = 20
MIN_COUNT = 5
# The most texts of one word. The few commonest words would otherwise take half of the passes.
MOST_TEXTS = 24
_STEP = 512
_MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclass(frozen=True)
class Case:
    name: str
    corpus: str
    classifier: str
    target: str
    size: int = TEXTS

    def texts(self, bench: Bench, count: int | None = None) -> list[str]:
        """Return a fixed random sample of the corpus's short texts: `count` of them, or else `size`."""
        texts, _ = SOURCES[self.corpus].read(bench.corpora)
        short = sorted({text for text in texts if 0 < len(NEWEST_RULE.keys(text)) <= LONGEST})
        random.Random(0).shuffle(short)
        return short[: count or self.size]

    def labels(self, bench: Bench) -> dict[str, bool]:
        return dict(zip(*SOURCES[self.corpus].read(bench.corpora), strict=True))

    def flags(self, bench: Bench, count: int = TEXTS) -> list[str]:
        """Write `count` of the texts to a file, and return the arguments that build a table of them."""
        path = bench.work / f"{self.name}-{count}.parquet"
        texts, labels = self.texts(bench, count), self.labels(bench)
        pd.DataFrame({"text": texts, "label": [int(labels[text]) for text in texts]}).to_parquet(path)
        return [str(path), f"--classifier={self.classifier}", f"--target={self.target}"]


TWEETS = Case("tweets", "olid", TOXIC_BERT, "toxic")
REVIEWS = Case("reviews", "sst", SENTIMENT, "POSITIVE")
# Like `held_out`, it had no part in choosing any constant.
POSTS = Case("posts", "stormfront-two-classes", TOXIC_BERT, "toxic", 700)


def held_out(bench: Bench) -> Case:
    """Return the case of a corpus and a model that had no part in choosing any constant.

    The model is MiniLM, fine-tuned on the corpus's other texts on first use.
    """
    case = Case("forum", "stormfront-two-classes", str(bench.work / "forum-model"), "LABEL_1")
    if not Path(case.classifier).exists():
        labels, others = case.labels(bench), case.texts(bench, 10 * TEXTS)[TEXTS:]
        positives = [text for text in others if labels[text]]
        texts = 2 * positives + [text for text in others if not labels[text]][: 3 * len(positives)]
        torch.manual_seed(0)
        tokenizer = transformers.AutoTokenizer.from_pretrained(_MINI_LM)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(_MINI_LM)
        train(model, tokenizer, texts, [int(labels[text]) for text in texts], epochs=1, rate=1e-4)
        for part in (tokenizer, model):
            part.save_pretrained(case.classifier)
    return case


def masks_of(texts: list[str]) -> list[Mask]:
    """Return a mask for each occurrence of each frequent word, in a bounded sample of its texts."""
    texts_by_word = defaultdict(list)
    for text in texts:
        for key in set(NEWEST_RULE.keys(text)):
            texts_by_word[key].append(text)
    pairs = {
        (key, text)
        for key, word_texts in texts_by_word.items()
        if len(word_texts) >= MIN_COUNT
        for text in random.Random(key).sample(word_texts, min(len(word_texts), MOST_TEXTS))
    }
    return [
        Mask(text_id(text), *word, text)
        for text in texts
        for word in NEWEST_RULE.find(text)
        if (word.key, text) in pairs
    ]


def every_score(bench: Bench, case: Case) -> pd.DataFrame:
    """Return a row for each mask, with its `score`, `replacements`, `shares` and `replaced` scores."""
    path = Path(bench.work / f"{case.name}-truth.parquet")
    if not path.exists():
        config = config_for(
            bench, classifier=case.classifier, target=(case.target,), dtype=bench.untimed_dtype
        )
        scorer, proposer = config.classifier.load(config.placement), config.replacer.load(config.placement)
        masks, parts = masks_of(case.texts(bench)), []
        for start in range(0, len(masks), _STEP):
            step = masks[start : start + _STEP]
            offered = [offer.scored for offer in proposer.offers(step)]
            scores = scorer.score_variants(step, [each.words for each in offered])[0].reshape(len(step), -1)
            columns = {
                "word": [mask.word for mask in step],
                "text": [mask.passage for mask in step],
                "replacements": [each.words for each in offered],
                "shares": [np.divide(each.probabilities, sum(each.probabilities)) for each in offered],
                "score": scores[:, 0],
                "replaced": list(scores[:, 1:]),
            }
            parts.append(pd.DataFrame(columns))
        pd.concat(parts, ignore_index=True).to_parquet(path)
    return pd.read_parquet(path)


def with_proxies(bench: Bench, case: Case) -> pd.DataFrame:
    """Return the rows of `every_score`, with each mask's `proxy` as the proxy pass makes it."""
    path = bench.work / f"{case.name}-proxies.npy"
    if not path.exists():
        config = config_for(
            bench, classifier=case.classifier, target=(case.target,), dtype=bench.untimed_dtype
        )
        np.save(path, config.classifier.load(config.placement).proxy(masks_of(case.texts(bench)))[1][:, 0])
    return every_score(bench, case).assign(proxy=np.load(path))


def scores_of(bench: Bench, case: Case, name: str, texts: list[str]) -> Floats:
    """Return the scores of `texts` under the case's classifier, cached on disk under `name`."""
    path = bench.work / f"{case.name}-{name}.npy"
    if not path.exists():
        config = config_for(
            bench, classifier=case.classifier, target=(case.target,), dtype=bench.untimed_dtype
        )
        np.save(path, config.classifier.load(config.placement).score_texts(texts)[:, 0])
    return np.load(path)


def tf_idf(bench: Bench, corpus: str, without: Collection[str] = ()) -> Pipeline:
    """Return a TF-IDF model fitted on the corpus, less the texts in `without`."""
    examples = [
        pair for pair in zip(*SOURCES[corpus].read(bench.corpora), strict=True) if pair[0] not in without
    ]
    return make_pipeline(TfidfVectorizer(), LogisticRegression(C=4, max_iter=1000)).fit(
        *zip(*examples, strict=True)
    )


def under_tf_idf(bench: Bench, case: Case) -> pd.DataFrame:
    """Return the rows of `with_proxies`, scored by a TF-IDF model of the corpus's other texts."""
    rows, masks = every_score(bench, case), masks_of(case.texts(bench))
    model = tf_idf(bench, case.corpus, set(rows["text"]))
    config = config_for(bench, classifier=model)
    scorer = config.classifier.load(config.placement)
    scores = scorer.score_variants(masks, list(map(list, rows["replacements"])))[0].reshape(len(masks), -1)
    return rows.assign(score=scores[:, 0], replaced=list(scores[:, 1:]), proxy=scorer.proxy(masks)[1][:, 0])


def fitted_lexicon(texts: pa.Table, classifier: str) -> Lexicon:
    """Return the lexicon of `texts`, with the named word-level classifier fitted on them."""
    lexicon = Lexicon(lexicon_rows(counting.count_words(texts), MIN_COUNT, None).sort_by("word"))
    return kind_of(classifier)(classifier, Options()).fit(lexicon, [texts])


def proxied(texts: pa.Table, lexicon: Lexicon) -> Lexicon:
    """Return the lexicon with the statistics of deleting each word from its texts."""
    return deletion.with_deletions(lexicon, deletion.deletion_sums(texts, lexicon, 0.5))


def under_word_level(bench: Bench, case: Case, classifier: str) -> tuple[pd.DataFrame, Lexicon]:
    """Return the rows of `with_proxies` for a word-level classifier of these texts, and its lexicon."""
    strings, labels = case.texts(bench), case.labels(bench)
    texts = counting.gather_texts(
        [counting.distinct_rows(strings, [labels[s] for s in strings])], NEWEST_RULE
    )
    lexicon = proxied(texts, fitted_lexicon(texts, classifier))
    places, words, rests = lexicon.contexts(texts)
    contexts = {"text": texts["text"].take(places), "word": lexicon.table["word"].take(words)}
    contexts |= {"rest": rests, "value": lexicon["value"][words]}
    rows = every_score(bench, case).merge(pa.table(contexts).to_pandas())
    rest, value, bag = rows["rest"].to_numpy(), rows["value"].to_numpy(), lexicon.bag
    offered = np.array([lexicon.values_of(list(map(NEWEST_RULE.key, each))) for each in rows["replacements"]])
    replaced, proxy = bag.score(rest[:, None], offered), deletion.deletion_effects(bag, rest, value, 0.5)[0]
    return rows.assign(score=bag.score(rest, value), replaced=list(replaced), proxy=proxy), lexicon
