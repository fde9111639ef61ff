"""The screen and budgets, replayed on stored scores, beside the default table and Captum's ablation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks import attribution, truth
from benchmarks.builds import Bench
from benchmarks.replay import Replay, Sampled
from benchmarks.report import show_table
from causal_ate.builds.budget_planning import SCREEN_SHARE
from causal_ate.estimator import mask_costs, screening, word_selection
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import to_matrix
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import DEFAULTS, SCREEN_CONTEXTS, Cost
from causal_ate.estimator.subsampling import CERTAIN_TEXTS, strength_proxies
from causal_ate.estimator.word_selection import Goals
from causal_ate.runtime.ledger import plannable_texts
from causal_ate.runtime.rounds import Rounds, run_rounds
from causal_ate.text.masks import Depth

_TRIALS = 40
_TOP = 25
_SHARES = (0.1, 0.25, 0.5, 1)
_PLOTTED = "toxic-bert, tweets"
_BACKWARD_PASS = 0.85  # its cost, as a share of a forward pass
_WORD = 3  # the tokens of a word by itself, with the two special ones
_LARGE = 0.15


class Spent(NamedTuple):
    texts: float  # that the classifier is given
    arithmetic: float  # of both models


@dataclass(frozen=True)
class Case:
    replay: Replay
    alone: Floats
    harmless: Floats  # of each word's texts
    # What a pass of the classifier costs beside one of the masked LM. TF-IDF's costs nothing.
    weight: float

    @classmethod
    def of(cls, masks: pd.DataFrame, alone: Floats, labels: dict[str, bool], weight: float) -> "Case":
        pairs = masks[["word", "text"]].drop_duplicates()
        harmless = (~pairs["text"].map(labels)).groupby(pairs["word"]).sum().to_numpy()
        return cls(Replay.of(masks, DEFAULTS[Cost.NETWORK if weight else Cost.CALL]), alone, harmless, weight)

    @cached_property
    def lexicon(self) -> Lexicon:
        sizes = self.replay.sizes
        columns = {"word": [f"{place:05}" for place in range(len(sizes))], "n_distinct": sizes}
        columns |= dict.fromkeys(["wanted", "measured"], sizes > 0)
        return Lexicon(pa.table(columns | {"distinct_positive": sizes - self.harmless}))

    def top(self, count: int) -> Indices:
        """Return the indices of the `count` words with the largest exact effects, of either sign."""
        return np.argsort(-np.abs(self.replay.means))[:count]

    def spent(self, run: Sampled, scored: set[int], is_screened: bool) -> Spent:
        """Return the cost of `run`. `scored` has the texts whose own score is already known."""
        words = self.replay
        lengths, texts = words.lengths[run.pairs], words.texts[run.pairs]
        first = np.unique(texts, return_index=True)[1]
        original_passes = np.bincount(first[~np.isin(texts[first], list(scored))], minlength=len(texts))
        deletions = words.occurrences[run.pairs] * (not is_screened and not self.weight)
        passes = original_passes * (1 + _BACKWARD_PASS * (not is_screened)) + run.variants
        return Spent(
            (original_passes + deletions + run.variants).sum(), lengths @ (self.weight * passes + run.masks)
        )

    def default(self, generator: np.random.Generator) -> Spent:
        """Return the mean cost of a default table, over many replays."""
        runs = (self.replay.measure(self.replay.shuffled(generator), generator) for _ in range(_TRIALS))
        return Spent(*np.mean([self.spent(run, set(), False) for run in runs], axis=0))


class _Trials:
    def __init__(self, case: Case, corpus: list[Indices], generator: np.random.Generator) -> None:
        self._case, self._generator = case, generator
        self._orders = [generator.permutation(texts) for texts in corpus]
        self.sizes = np.array([min(len(texts), SCREEN_CONTEXTS) for texts in corpus])
        self.scored: set[int] = set()
        self.spent = np.zeros(2)

    def alone(self, groups: Sequence[Indices]) -> Rounds[Floats]:
        """Return the stored score of each group of words by itself, and count the cost.

        A group is taken to score as its most extreme word, since no group's score is stored.
        """
        yield from ()  # the replay asks no model
        alone = self._case.alone
        extremeness = np.abs(screening.log_odds(alone) - np.median(screening.log_odds(alone)))
        self.spent += len(groups), self._case.weight * sum(_WORD - 1 + len(group) for group in groups)
        return np.array([alone[group[extremeness[group].argmax()]] for group in groups]).reshape(-1, 1)

    def rewrites(self, words: Indices, turns: Indices) -> Rounds[tuple[Floats, Floats]]:
        """Return the scores of one text of each word, before and after a replacement, and count the cost."""
        yield from ()
        replay = self._case.replay
        pairs = np.array([self._orders[word][turn] for word, turn in zip(words, turns, strict=True)])
        for pair in pairs:
            passes = 1 + (replay.texts[pair] not in self.scored)
            self.scored.add(replay.texts[pair])
            self.spent += passes, replay.lengths[pair] * (1 + self._case.weight * passes)
        effects = replay.effects[1, self._generator.integers(replay.effects.shape[1], size=len(pairs)), pairs]
        return replay.scores[pairs, None], (replay.scores[pairs] - effects)[:, None]


class Built(NamedTuple):
    words: Indices
    run: Sampled
    spent: Spent


def screened(
    case: Case,
    corpus: list[Indices],
    generator: np.random.Generator,
    strongest: int | None,
    budget: int | None,
) -> Built:
    """Replay the screen and the measurement, as a build with no probes does them.

    `corpus` has each word's texts in the order of its sample. The result has the chosen words, their
    estimates and the total cost.
    """
    trials, goals, allowance, max_sample_size = _Trials(case, corpus, generator), Goals(strongest), None, None
    if budget:
        allowance = round(SCREEN_SHARE * plannable_texts(budget))
        goals = goals._replace(affordable=mask_costs.affordable_words(plannable_texts(budget) - allowance))
        max_sample_size = mask_costs.affordable_sample_size(plannable_texts(budget) - allowance, len(corpus))
    proxies = run_rounds(screening.screen(case.lexicon, trials, goals, allowance, 0.5), lambda _: [])
    lexicon = word_selection.with_chosen_words(case.lexicon, proxies, goals)
    policy, words = case.replay.policy.after_screen(max_sample_size), np.flatnonzero(lexicon["measured"])
    strengths = to_matrix(lexicon.table["strengths"])[:, 0].repeat(case.replay.sizes)
    replay = replace(case.replay, policy=policy, proxies=strength_proxies(case.replay.scores, strengths))
    texts_left = plannable_texts(budget) - trials.spent[0] if budget else np.inf
    if budget:
        words = words[
            _affordable(replay, [corpus[word] for word in words], lexicon["rank"][words], texts_left)
        ]
    seed = generator.integers(2**32)
    for scale in mask_costs.RATE_SCALES:
        run = replay.measure([corpus[word] for word in words], np.random.default_rng(seed), scale)
        if (spent := case.spent(run, trials.scored, True)).texts <= texts_left:
            break
    return Built(words, run, Spent(*trials.spent + spent))


def _affordable(replay: Replay, corpus: list[Indices], ranks: Floats, left: float) -> Indices:
    """Return the indices of the best-ranked words whose planned cost fits in `left` texts."""
    samples = [texts[: replay.policy.max_contexts] for texts in corpus]
    pairs, words = np.concatenate(samples), np.arange(len(samples)).repeat(list(map(len, samples)))
    leads = np.concatenate([np.arange(len(texts)) < CERTAIN_TEXTS for texts in samples])
    masks = {
        "depth": np.full(len(pairs), Depth.SCORE_ONLY),
        "row": replay.texts[pairs],
        "is_leading": leads,
        "is_heavy": leads & False,
    }
    costs = mask_costs.mask_costs(pa.table(masks), Lexicon(pa.table({"rank": ranks[words]})), 5)
    return np.flatnonzero(mask_costs.first_that_fit(np.bincount(words, costs), ranks, left))


@cache
def _cases(bench: Bench) -> dict[str, Case]:
    cases = {}
    for name, case, weight in (
        ("toxic-bert, tweets", truth.TWEETS, 2),
        ("TF-IDF, tweets", truth.TWEETS, 0),
        ("SST-2 DistilBERT, reviews", truth.REVIEWS, 1),
        ("tuned MiniLM, forum", truth.held_out(bench), 0.25),
        ("toxic-bert, forum", truth.POSTS, 2),
    ):
        cases[name] = case_of(bench, case, weight)
    return cases


def case_of(bench: Bench, case: truth.Case, weight: float) -> Case:
    """Return the stored scores of `case`, ready to replay. A `weight` of 0 uses TF-IDF's scores."""
    masks = truth.with_proxies(bench, case) if weight else truth.under_tf_idf(bench, case)
    words = sorted(set(masks["word"]))
    if weight:
        alone = truth.scores_of(bench, case, "alone", words)
    else:
        alone = truth.tf_idf(bench, case.corpus, set(masks["text"])).predict_proba(words)[:, 1]
    return Case.of(masks, alone, case.labels(bench), weight)


def screen(bench: Bench) -> None:
    """Measure how many of the truly strongest words the screen keeps, and what it costs."""
    generator, rows = np.random.default_rng(0), []
    for name, case in _cases(bench).items():
        default = case.default(generator)
        for count, top in ((25, case.top(25)), (100, case.top(50))):
            builds = [
                screened(case, case.replay.shuffled(generator), generator, count, None)
                for _ in range(_TRIALS)
            ]
            measured_share = np.mean([np.isin(top, built.words).mean() for built in builds])
            chance = np.mean([len(built.words) for built in builds]) / len(case.alone)
            costs = np.mean([built.spent for built in builds], axis=0) / default
            large = top[np.abs(case.replay.means[top]) > _LARGE]
            shares = (
                measured_share,
                np.mean([np.isin(large, built.words) for built in builds]),
                chance,
                *costs,
            )
            rows.append([name, count, len(top), len(large), *(f"{share:.0%}" for share in shares)])
    header = [
        "",
        "--strongest",
        "exact top",
        f"beyond ±{_LARGE}",
        "measured",
        "of those beyond",
        "by chance",
        "texts",
        "arithmetic",
    ]
    show_table("The screen", header, rows, "Texts and arithmetic are shares of the default table's.")


def budgets(bench: Bench) -> None:
    """Measure bias, coverage and recovery of the exact top words at several budgets.

    Bias is from the corpus's exact table, in the direction of each word's effect. Coverage is over resampled
    corpora.
    """
    generator, rows, lines = np.random.default_rng(0), [], {}
    for name, case in _cases(bench).items():
        default, words, top = case.default(generator).texts, case.replay, case.top(_TOP)
        for share in _SHARES:
            budget = round(share * default)
            builds = [
                screened(case, words.shuffled(generator), generator, None, budget) for _ in range(_TRIALS)
            ]
            others = [
                screened(case, words.resampled(words.sizes, generator), generator, None, budget)
                for _ in range(_TRIALS)
            ]
            biases = [
                np.mean((each.run.found.ate - words.means[each.words]) * np.sign(words.means[each.words]))
                for each in builds
            ]
            covered = [
                (each.run.found.low <= words.means[each.words])
                & (words.means[each.words] <= each.run.found.high)
                for each in others
            ]
            measured = np.mean([np.isin(top, each.words).mean() for each in builds])
            leading = np.mean([_shared(top, each.words, each.run.found.ate) for each in builds])
            rows.append(
                [
                    name,
                    f"{budget:,}",
                    f"{max(each.spent.texts for each in builds):,.0f}",
                    f"{np.mean([len(each.words) for each in builds]):.0f}",
                    f"{np.mean(biases):+.4f} ± {np.std(biases) / np.sqrt(_TRIALS):.4f}",
                    *(f"{each:.1%}" for each in (np.concatenate(covered).mean(), measured, leading)),
                ]
            )
            if name == _PLOTTED:
                lines.setdefault("causal-ate: measured", []).append((budget, measured))
                lines.setdefault("causal-ate: in its own top 25", []).append((budget, leading))
    header = [
        "",
        "budget",
        "most spent",
        "words",
        "bias",
        "coverage",
        "exact top 25 measured",
        "in its own top 25",
    ]
    show_table("Budgets", header, rows, "Each is a share of the texts that the default table takes.")
    ablations = attribution.ablations(bench)
    top = _cases(bench)[_PLOTTED].top(_TOP)
    lines["Captum's ablation: in its own top 25"] = [
        (budget, np.mean([_shared(top, *ablations.within(budget, generator)) for _ in range(_TRIALS)]))
        for budget, _ in lines["causal-ate: measured"]
    ]
    rows = [[name, *(f"{share:.0%}" for _, share in line)] for name, line in lines.items()]
    header = ["", *(f"{budget:,}" for budget, _ in lines["causal-ate: measured"])]
    show_table(
        f"The exact top 25 of {_PLOTTED}",
        header,
        rows,
        f"Plotted in {_plot(lines, bench.work / 'budgets.svg')}.",
    )


def _shared(top: Indices, words: Indices, effects: Floats) -> float:
    """Return the share of `top` that is among the `_TOP` of `words` with the largest absolute `effects`."""
    return float(np.isin(top, words[np.argsort(-np.abs(effects))[:_TOP]]).mean())


def _plot(lines: dict[str, list[tuple[int, float]]], path: Path) -> Path:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for (label, line), style in zip(lines.items(), ("o--C1", "o-C1", "s-C0"), strict=True):
        axes.plot(*zip(*line, strict=True), style, label=label)
    axes.set(
        xlabel="Budget, in texts given to toxic-bert",
        ylabel="Share of the exact top 25",
        xlim=0,
        ylim=(0, 1.02),
    )
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "budgets"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
    return path
