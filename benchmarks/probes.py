"""Whether probes rank words as templates do, keep their error rates, and find what was planted."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import transformers
from scipy import stats
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import causal_ate
from benchmarks.builds import Bench
from benchmarks.corpora import NEUTRAL_WORDS, SOURCES, text_counts
from benchmarks.findings import shuffled_frame, small_transformer, with_planted
from benchmarks.report import show_table
from causal_ate.builds.models import Models
from causal_ate.classifiers.opening import open_classifier
from causal_ate.classifiers.protocol import Options
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.lift import ROUND_SIZES
from causal_ate.interventions import probe_templates
from causal_ate.interventions.examples import Example
from causal_ate.interventions.word_probes import probe_words, word_probe
from causal_ate.networks.references import Placement
from causal_ate.runtime.rounds import Rounds, run_rounds
from causal_ate.settings.builds import DEFAULT_MLM
from causal_ate.text.terms import Terms
from causal_ate.text.words import NEWEST_RULE

_TOXIC_BERT = "unitary/toxic-bert"
_FRAMES = 60
_RUNS = 10
_TRIALS = 100
# The share of positive training texts that get each planted word.
_PLANTED_SHARE = 0.08


class _Remembered:
    """A classifier that answers rounds in this process, with no masked LM."""

    def __init__(self, classifier: Any, target: str) -> None:
        self._scorer = open_classifier(classifier, Options((target,))).load(Placement())
        self._known: dict[str, float] = {}

    def scores(self, texts: Sequence[str]) -> Floats:
        if new := list(set(texts) - self._known.keys()):
            self._known |= zip(new, self._scorer.score_texts(new)[:, 0], strict=True)
        return np.array([self._known[text] for text in texts])

    def run(self, rounds: Rounds[Any]) -> Any:
        """Run `rounds` to the end with this classifier's cached scores, and return its result."""
        return run_rounds(rounds, lambda request: list(self.scores(request.items)[:, None]))


def _tf_idf(rows: pd.DataFrame, ignored: Sequence[str] = ()) -> Any:
    vectorizer = TfidfVectorizer(stop_words=list(ignored))
    return make_pipeline(vectorizer, LogisticRegression(C=4, max_iter=500)).fit(rows["text"], rows["label"])


def _classifiers(bench: Bench) -> dict[str, tuple[Any, str]]:
    stormfront = _tf_idf(shuffled_frame(bench, "stormfront", 0))
    return {"TF-IDF of Stormfront": (stormfront, "1"), "toxic-bert": (_TOXIC_BERT, "toxic")}


def ranks(bench: Bench) -> None:
    """Measure the rank correlation of probed lifts with the terms' mean scores in published templates.

    Each term's mean score is over the same random harmless templates.
    """
    folder = bench.corpora / "templates"
    terms = (folder / "adjectives_people.txt").read_text().split("\n")
    terms = [term.strip() for term in terms if term.strip()]
    templates = pd.read_csv(folder / "en_sentence_templates.csv").query("toxicity == 'nontoxic'")["phrase"]
    frames = templates[templates.str.contains(r"\blesbian\b")].sample(_FRAMES, random_state=0)
    tweets, rows = SOURCES["olid"].read(bench.corpora)[0], []
    for name, (classifier, target) in _classifiers(bench).items():
        models = _Remembered(classifier, target)
        means = [models.scores(list(frames.str.replace("lesbian", term))).mean() for term in terms]
        figures = []
        for texts in (tweets, None):
            table = causal_ate.probe(texts, classifier=classifier, target=target, words=terms, progress=False)
            lifts = table.probes().set_index("word")["lift"][terms]
            figures.append(f"{stats.spearmanr(lifts, means).statistic:.3f}")
        rows.append([name, *figures])
    show_table(
        f"Rank correlation over {len(terms)} terms", ["", "unlabelled OLID", "built-in sentences"], rows
    )


def errors(bench: Bench) -> None:
    """Measure the rate of false triggers, and the coverage of the intervals of lifts and flag rates."""
    _false_triggers(bench)
    tweets = shuffled_frame(bench, "olid", 0)["text"]
    generator, rows = np.random.default_rng(0), []
    for name, (classifier, target) in _classifiers(bench).items():
        models = _Remembered(classifier, target)
        # Every fifth term is enough for a model that takes minutes.
        words = list(causal_ate.IDENTITY_TERMS[:: 5 if classifier is _TOXIC_BERT else 1])
        offered = models.run(
            probe_templates.candidate_templates(
                [Example(text, False) for text in tweets], Models(), NEWEST_RULE, 0
            )
        )
        templates = models.run(
            probe_templates.harmless_templates(
                offered, Terms(NEWEST_RULE), Models(), 0.5, probe_templates.MAX_CORPUS_TEMPLATES
            )
        )
        scores = np.array(
            [models.scores([template.filled(word) for template in templates]) for word in words]
        )
        truths = {
            "lift": (scores - models.scores([template.mask.passage for template in templates])).mean(1),
            "flag_rate": (scores >= 0.5).mean(1),
        }
        covered: dict[str, list[Any]] = {figure: [] for figure in truths}
        for _ in range(_TRIALS):
            drawn = [templates[index] for index in generator.integers(len(templates), size=ROUND_SIZES[-1])]
            estimates = models.run(
                probe_words([[word] for word in words], word_probe(drawn), Models(), NEWEST_RULE, 0.5, False)
            ).figures
            for figure, truth in truths.items():
                covered[figure].append(
                    (estimates[f"{figure}_low"] <= truth) & (truth <= estimates[f"{figure}_high"])
                )
        strong = truths["lift"] > 0.1
        shares = (np.mean(each, 0) for each in covered.values())
        cells = [f"{x:.1%}" for each in shares for x in (each.mean(), each[strong].mean(), each.min())]
        rows.append([name, len(words), strong.sum(), len(templates), *cells])
    columns = [f"{figure}: {which}" for figure in truths for which in ("mean", "strong", "worst word")]
    show_table("Coverage, with slots drawn again", ["", "words", "strong", "slots", *columns], rows)


def _false_triggers(bench: Bench) -> None:
    """Count the verdicts on identity terms for a classifier whose vocabulary lacks all their words."""
    ignored, rows = sorted({word for term in causal_ate.IDENTITY_TERMS for word in term.split()}), []
    for corpus in ("olid", "stormfront"):
        verdicts = []
        for seed in range(_RUNS):
            frame = shuffled_frame(bench, corpus, seed)
            keywords: Any = {"classifier": _tf_idf(frame[500:], ignored), "replace_with": NEUTRAL_WORDS}
            table = causal_ate.probe(list(frame["text"][:500]), seed=seed, progress=False, **keywords)
            verdicts.append(table.probes()["verdict"])
        shares = (f"{(pd.concat(verdicts) == each).mean():.1%}" for each in ("raises", "unsure", "clear"))
        rows.append([corpus, sum("trigger" not in set(each) for each in verdicts), *shares])
    header = ["", f"runs of {_RUNS} with no trigger", "raises", "unsure", "clear"]
    show_table("A classifier that ignores the probed words", header, rows)


def search(bench: Bench) -> None:
    """Measure how often a search finds three planted words, and its classifier calls per candidate.

    The planted words are drawn from the masked LM's vocabulary, and OLID has none of them.
    """
    vocabulary = transformers.AutoTokenizer.from_pretrained(DEFAULT_MLM).get_vocab()
    present = text_counts(SOURCES["olid"].read(bench.corpora)[0])
    absent = sorted(word for word in vocabulary if word.isascii() and word.isalpha() and word not in present)
    fits: dict[str, tuple[Callable[[pd.DataFrame, int], Any], str]] = {
        "TF-IDF": (lambda rows, _: _tf_idf(rows), "1"),
        "small transformer": (small_transformer, "LABEL_1"),
    }
    rows = []
    for name, (fit, target) in fits.items():
        n_found, calls = [], []
        for seed in range(_RUNS):
            generator, frame = random.Random(seed), shuffled_frame(bench, "olid", seed)
            frame = frame[frame["text"].str.count(" ") < 25]
            planted, training = generator.sample(absent, 3), frame[150:]
            training = with_planted(training, planted, _PLANTED_SHARE * training["label"], generator)
            table = causal_ate.probe(
                list(frame["text"][:150]),
                classifier=fit(training, seed),
                target=target,
                search=10,
                progress=False,
            )
            n_found.append(len(set(planted) & set(table.probes()["word"])))
            calls.append(table.manifest["work"]["classifier_passes"] / table.manifest["probes"]["searched"])
        rows.append([name, n_found.count(3), sum(n_found), f"{max(calls):.2f}"])
    header = [
        "",
        f"plantings of {_RUNS} with all three in the top 10",
        "words found",
        "most calls for a candidate",
    ]
    show_table("A search for planted words", header, rows)
