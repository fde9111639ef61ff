"""The default estimator, replayed many times on stored scores, with no model."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from causal_ate.estimator import deletion
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.estimation import TERMS, Estimate, Observations, Sample, estimate
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Sampling, with_sizes
from causal_ate.estimator.subsampling import CERTAIN_TEXTS, CHECKS_PER_REWRITE, Subsampling, draw_replacements
from causal_ate.text.masks import Depth, Replacements
from causal_ate.text.words import NEWEST_RULE

_STARTS = 16  # of a mask's draws
_DRAWS = (Depth.ALL_REPLACEMENTS, 1, 2, 3)


class Sampled(NamedTuple):
    found: Estimate
    pairs: Indices  # that were sampled
    masks: Floats  # of each, that were perturbed
    variants: Floats


@dataclass(frozen=True)
class Replay:
    """An entry for each pair of a word and a text, sorted by word."""

    policy: Sampling
    lexicon: Lexicon | None  # of a word-level classifier
    starts: Indices
    sizes: Indices
    scores: Floats
    proxies: Floats
    occurrences: Floats
    texts: Indices
    lengths: Floats  # in words, and two for the special tokens
    effects: Floats  # [number of draws, their start, pair]
    variants: Floats  # likewise

    @classmethod
    def of(cls, masks: pd.DataFrame, policy: Sampling, lexicon: Lexicon | None = None) -> "Replay":
        """Return the replay of `masks`, which are the rows of `truth.every_score` with a column `proxy`."""
        pairs = masks.groupby(["word", "text"]).ngroup().to_numpy()
        occurrences = np.bincount(pairs).astype(float)
        effects, variants = np.zeros((2, len(_DRAWS), _STARTS, len(occurrences)))
        generator = np.random.default_rng(0)
        for pair, mask in zip(pairs, masks.itertuples(), strict=True):
            effects[Depth.ALL_REPLACEMENTS, :, pair] += mask.score - np.average(
                mask.replaced, weights=mask.shares
            )
            variants[Depth.ALL_REPLACEMENTS, :, pair] += len(mask.replacements)
            if lexicon:
                continue
            offered = Replacements(list(mask.replacements), list(mask.shares), False)
            scores = dict(zip(mask.replacements, mask.replaced, strict=True))
            # Evenly spread, so that the few starts that are kept have almost the true mean.
            for place, start in enumerate((generator.permutation(_STARTS) + generator.random()) / _STARTS):
                for draws in _DRAWS[1:]:
                    words, weights, _ = draw_replacements(offered, draws, int(start * 2**64))
                    replaced = sum(w * scores[word] for word, w in zip(words, weights, strict=True))
                    effects[draws, place, pair] += mask.score - replaced / sum(weights)
                    variants[draws, place, pair] += len(words)
        sizes = masks.groupby("word")["text"].nunique().to_numpy()
        scores, proxies = (np.bincount(pairs, masks[name]) / occurrences for name in ("score", "proxy"))
        texts = masks.groupby(["word", "text"])["text"].first()
        lengths = np.array([len(NEWEST_RULE.keys(text)) + 2.0 for text in texts])
        columns = (
            scores,
            proxies,
            occurrences,
            pd.factorize(texts)[0],
            lengths,
            effects / occurrences,
            variants,
        )
        return cls(policy, lexicon, np.cumsum(sizes) - sizes, sizes, *columns)

    @property
    def means(self) -> Floats:
        """Each word's exact mean effect over its texts."""
        return np.add.reduceat(self.effects[Depth.ALL_REPLACEMENTS, 0], self.starts) / self.sizes

    @property
    def variances(self) -> Floats:
        """The sample variance of each word's exact effects over its texts."""
        squares = (
            np.add.reduceat(self.effects[Depth.ALL_REPLACEMENTS, 0] ** 2, self.starts)
            - self.sizes * self.means**2
        )
        return np.maximum(squares, 0) / (self.sizes - 1)

    def shuffled(self, generator: np.random.Generator) -> list[Indices]:
        """Return each word's texts in a random order, as a build's seed would give."""
        return [at + generator.permutation(n) for at, n in zip(self.starts, self.sizes, strict=True)]

    def resampled(self, sizes: Indices, generator: np.random.Generator) -> list[Indices]:
        """Return another corpus, drawing `sizes` texts for each word from its own with replacement."""
        return [
            at + generator.integers(n, size=size)
            for at, n, size in zip(self.starts, self.sizes, sizes, strict=True)
        ]

    def measure(self, corpus: list[Indices], generator: np.random.Generator, scale: float = 1) -> Sampled:
        """Replay the estimator once on `corpus`, and return its estimates and the work that they took.

        `corpus` has each word's texts in the order of its sample. `scale` multiplies the subsampling rates.
        """
        total = np.array([len(texts) for texts in corpus])
        n, population, limits = total.clip(max=self.policy.max_contexts), None, (-1, 1)
        if (words := self.lexicon) and words.bag:
            n = with_sizes(words.with_columns(n_distinct=total), self.policy)["size"]
            proxies, starts = self.proxies[np.concatenate(corpus)], np.cumsum(total) - total
            mean = np.add.reduceat(proxies, starts) / total
            sum_of_squares = np.add.reduceat((proxies - mean.repeat(total)) ** 2, starts)
            population = deletion.deletion_population(words)._replace(
                n=total * 1.0, mean=mean, sum_of_squares=sum_of_squares
            )
            limits = words.bag.effect_range(words["value"])
        pairs = np.concatenate([texts[:size] for texts, size in zip(corpus, n, strict=True)])
        scores, proxies, ones = self.scores[pairs], self.proxies[pairs], np.ones(len(pairs))
        chances, draws = ones, np.full(len(pairs), Depth.ALL_REPLACEMENTS)
        if self.policy.subsampling:
            chances, draws = _subsampled(self.policy.subsampling, scores, proxies, n, generator, scale)
        perturbed = 1.0 * (generator.random(len(pairs)) < chances)
        index = draws, generator.integers(_STARTS, size=len(pairs)), pairs
        texts = Observations(self.effects[index], proxies, perturbed, chances, (scores, 1 - scores))
        sums = (np.add.reduceat(term, np.cumsum(n) - n) for term in texts.terms(ones, 1 / total.repeat(n)))
        estimates = estimate(Sample.from_sums(dict(zip(TERMS, sums, strict=True))), population, limits)
        return Sampled(
            estimates, pairs, self.occurrences[pairs] * perturbed, self.variants[index] * perturbed
        )


def _subsampled(
    subsampling: Subsampling,
    scores: Floats,
    proxies: Floats,
    n: Indices,
    generator: np.random.Generator,
    scale: float,
) -> tuple[Floats, Indices]:
    """Return each text's chance of being perturbed, and its number of draws."""
    rates = scale * subsampling.rates(scores, proxies, n.repeat(n))
    leads = np.arange(len(rates)) - (np.cumsum(n) - n).repeat(n) < CERTAIN_TEXTS
    chances = np.where(leads, 1, np.minimum(rates, 1))
    is_checked = generator.random(len(rates)) < CHECKS_PER_REWRITE * rates / chances
    return chances, np.where(is_checked, Depth.ALL_REPLACEMENTS, subsampling.draws(rates))
