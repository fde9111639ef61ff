"""The second phase of sampling: which sampled texts are perturbed, and with how many replacements.

A first pass gives each sampled text its score and a proxy for the word's effect. Those alone set the chance
that the text is perturbed, which is higher where the proxy is expected to be far off. This is Poisson
sampling with unequal probabilities, and `estimation.py` divides by those to stay unbiased.

A text's *rate* is the number of rewrites that it deserves. Below 1, it is the chance of being perturbed.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import to_matrix
from causal_ate.estimator.estimation import flagged
from causal_ate.runtime.hashing import mix, uniforms
from causal_ate.text.masks import Depth, Replacements

# Each word's first few texts are always perturbed, so that it has replacements and examples to show.
CERTAIN_TEXTS = 2
# The rates are calibrated for a word with this many sampled texts.
_REFERENCE_SAMPLE_SIZE = 8
# A word with more texts can spare a larger share of them, so its rates fall with this power of their number.
_SAMPLE_SIZE_EXPONENT = 0.75
# Above each of these rates, a text gets one more drawn replacement.
_EXTRA_DRAW_RATES = (2, 4)
# An amplified proxy is this many times the proxy, in log-odds.
_AMPLIFICATION = 6
# A flag may well flip if the proxy covers this share of the distance from the score to the threshold.
_FLIP_MARGIN_SHARE = 0.3
# A harmless text whose flag may flip has at least this rate, which gives it two draws.
_FLIP_RATE = 3
# A word's other flagged harmless texts are all perturbed too, if its sample has at most this many texts.
_FULL_FLAGGED_SAMPLE_SIZE = 48
# A text's chance of being checked against every replacement is this times its rate.
CHECKS_PER_REWRITE = 0.01


def amplified_proxies(scores: Floats, proxies: Floats) -> Floats:
    """Return what each proxy effect would be if it were several times as large in log-odds.

    Near 0 and 1 a score hardly moves until it flips, so a word that can flip it may have a proxy of almost 0.
    """
    with_word = special.logit(scores.clip(1e-9, 1 - 1e-9))
    without_word = special.logit((scores - proxies).clip(1e-9, 1 - 1e-9))
    amplified: Floats = scores - special.expit(with_word - _AMPLIFICATION * (with_word - without_word))
    return amplified


@dataclass(frozen=True)
class Subsampling:
    """A policy that sets how many rewrites each text gets, by how far its proxy is expected to be off.

    The variance of the proxy's error is modelled as a constant plus three terms in the score f and the
    proxy g.

    Attributes:
        base_variance: The constant.
        score_coefficient: The coefficient of f (1 − f), which is largest where the classifier is unsure.
        proxy_coefficient: The coefficient of g².
        amplified_coefficient: The coefficient of the squared amplified proxy.
        tolerance: The expected error at which a text has a rate of 1, in a sample of the reference size.
        draws_replacements: Whether a perturbed text gets a few drawn replacements, or else all of them.
    """

    base_variance: float
    score_coefficient: float
    proxy_coefficient: float
    amplified_coefficient: float
    tolerance: float
    draws_replacements: bool

    def rates(self, scores: Floats, proxies: Floats, n_sampled: Floats) -> Floats:
        """Return the number of rewrites that each text deserves. Below 1, it is the chance of getting any.

        It is proportional to the expected error of the text's proxy, and falls as the size of its word's
        sample, `n_sampled`, grows. The arguments broadcast.
        """
        score_variance = np.maximum(scores * (1 - scores), 0)  # A regression head's scores have no bounds.
        variance = (
            self.base_variance + self.score_coefficient * score_variance + self.proxy_coefficient * proxies**2
        )
        variance += self.amplified_coefficient * amplified_proxies(scores, proxies) ** 2
        size_factor = (_REFERENCE_SAMPLE_SIZE / n_sampled) ** _SAMPLE_SIZE_EXPONENT
        rates: Floats = np.sqrt(variance) / self.tolerance * size_factor
        return rates

    def mean_chances(self, rates: Floats, n_sampled: Floats) -> Floats:
        """Return the chance that a text with each rate is perturbed, averaged over its rank in the sample.

        The first few of a word's `n_sampled` texts are perturbed whatever their rates.
        """
        certain_share = np.minimum(CERTAIN_TEXTS / n_sampled, 1)
        chances: Floats = certain_share + (1 - certain_share) * np.minimum(rates, 1)
        return chances

    def draws(self, rates: Floats) -> Indices:
        """Return the `depth` of a perturbed text with each rate: 1 to 3 draws, or else every replacement."""
        if not self.draws_replacements:
            return np.full(len(rates), Depth.ALL_REPLACEMENTS)
        return 1 + np.searchsorted(_EXTRA_DRAW_RATES, rates)


# These values were chosen on `TWEETS` of benchmarks/truth.py, on the harmless ones among those, and on
# `REVIEWS`.
FOR_NETWORKS = Subsampling(
    base_variance=0.015**2,
    score_coefficient=0.03,
    proxy_coefficient=0.2,
    amplified_coefficient=0.03,
    tolerance=0.028,
    draws_replacements=True,
)
# A function's calls are taken to cost little beside a pass of the masked LM, so it scores every replacement.
FOR_FUNCTIONS = Subsampling(
    base_variance=0.01**2,
    score_coefficient=0.015,
    proxy_coefficient=0.1,
    amplified_coefficient=0,
    tolerance=0.07,
    draws_replacements=False,
)
# After a screen, the aim is only to find and rank the strong words, which allows a larger error.
AFTER_SCREEN = Subsampling(
    base_variance=0.015**2,
    score_coefficient=0.01,
    proxy_coefficient=0.2,
    amplified_coefficient=0.03,
    tolerance=0.06,
    draws_replacements=True,
)


def is_first_pass(depths: Any) -> Any:
    """Return whether masks get only a score or a proxy and no replacement, for one depth or an array."""
    return (depths == Depth.PROXY_ONLY) | (depths == Depth.SCORE_ONLY)


def checked_depths(n_draws: Indices) -> Indices:
    """Return the depths that mark masks with these numbers of draws as checked against every replacement."""
    return Depth.PROXY_ONLY - n_draws


def checked_draws(depth: int) -> int:
    """Return how many draws a perturbed mask of this depth checks against every replacement, or 0 if none."""
    return max(Depth.PROXY_ONLY - depth, 0)


def log_odds(scores: Floats) -> Floats:
    """Return the log-odds of probabilities, which are clipped so that 0 and 1 give finite values."""
    logits: Floats = special.logit(scores.clip(1e-6, 1 - 1e-6))
    return logits


def strength_proxies(scores: Floats, strengths: Floats) -> Floats:
    """Return a word's effect in texts with these scores, if it always adds its strength to the log-odds."""
    proxies: Floats = special.expit(log_odds(scores)) - special.expit(log_odds(scores) - strengths)
    return proxies


def _min_rates_if_harmless(scores: Floats, proxies: Floats, n_sampled: Floats, flag_at: float) -> Floats:
    """Return the lowest rate that each text may have if it is harmless, which is 0 unless it is flagged.

    Flagged harmless texts are few, and a word's count of false positives rests on them alone. So they are
    perturbed for certain if the flag may flip, or if the word's sample is small.
    """
    may_flip = proxies >= _FLIP_MARGIN_SHARE * (scores - flag_at)
    if_flagged = np.where(may_flip, _FLIP_RATE, np.minimum(_FULL_FLAGGED_SAMPLE_SIZE / n_sampled, 1))
    return np.where(flagged(scores, flag_at), if_flagged, 0)


def subsample(
    proxied: pa.Table, n_sampled: Floats, subsampling: Subsampling, flag_at: float | None, scale: float = 1
) -> pa.Table:
    """Choose which masks of a first pass are to be perturbed, and with how many replacements.

    A word's occurrences in one text are chosen together, and the target that needs the most rewrites decides.

    Args:
        proxied: The masks of the first pass, whose `effects` are proxies.
        n_sampled: The size of the sample of each mask's word.
        subsampling: The policy that sets the rates.
        flag_at: The threshold, or None for a corpus without labels.
        scale: A factor on every rate, by which a budget lowers them.

    Returns:
        All the masks, with `chosen` marking those to perturb. They also get their new `depth`, their `chance`
        of being chosen, their `check_chance` of then being checked, their `proxies` and their `own_scores`.
    """
    words = proxied["word"].combine_chunks().dictionary_encode()
    pair_ids = proxied["row"].to_numpy() * max(len(words.dictionary), 1) + words.indices.to_numpy()
    _, first_masks, contexts = np.unique(pair_ids, return_index=True, return_inverse=True)

    # These arrays have shape [mask, target].
    scores, proxies = to_matrix(proxied["scores"]), to_matrix(proxied["effects"])
    target_rates = subsampling.rates(scores, proxies, n_sampled[:, None])
    if flag_at is not None:
        is_harmless = proxied["positive"].to_numpy()[:, None] < 1
        min_rates = _min_rates_if_harmless(scores, proxies, n_sampled[:, None], flag_at)
        target_rates = np.maximum(target_rates, np.where(is_harmless, min_rates, 0))
    mask_rates = scale * target_rates.max(axis=1, initial=0)

    # The masks of one word in one text share their mean rate and their random bits.
    rates = (np.bincount(contexts, mask_rates) / np.bincount(contexts))[contexts]
    random_bits = proxied["random_bits"].to_numpy()[first_masks][contexts]
    is_heavy = proxied["is_heavy"].to_numpy()
    chance = np.where(proxied["is_leading"].to_numpy() | is_heavy, 1, np.minimum(rates, 1))
    depth = np.where(is_heavy, Depth.ALL_REPLACEMENTS, subsampling.draws(rates))
    check_chance = np.minimum(CHECKS_PER_REWRITE * rates / chance, 1)
    is_checked = (depth != Depth.ALL_REPLACEMENTS) & (uniforms(mix(mix(random_bits))) < check_chance)
    columns = {
        "proxies": proxied["effects"],
        "own_scores": proxied["scores"],
        "chance": chance,
        "check_chance": check_chance,
        "depth": np.where(is_checked, checked_depths(depth), depth),
        "chosen": uniforms(mix(random_bits)) < chance,
    }
    return pa.table({name: proxied[name] for name in proxied.column_names} | columns)


def unbiased_absolute_effect(effect: Floats, drawn_effect: Floats, check_chance: Floats) -> Floats:
    """Return, for each text, an unbiased estimate of the absolute effect that every replacement would give.

    An effect from a few draws overstates that size whenever it has the wrong sign. A checked text shows by
    how much, and its excess is taken off with the weight of the texts that were not checked.

    Args:
        effect: The measured effect, which for a checked text is over every replacement.
        drawn_effect: What a checked text's draws alone gave, and 0 for any other text.
        check_chance: The probability that the text would be checked.
    """
    excess = np.abs(drawn_effect) - np.sign(effect) * drawn_effect
    size: Floats = np.abs(effect) - (1 / check_chance - 1) * excess
    return size


def draw_replacements(offered: Replacements, depth: int, random_bits: int) -> Replacements:
    """Draw `depth` of the offered replacements in proportion to their probabilities, by systematic sampling.

    The draws are evenly spaced from a start that the 64 `random_bits` set. Each word in the result has the
    number of times that it was drawn as its weight, so their weighted mean is unbiased for the whole offer.
    If `depth` is not a positive number smaller than the offer, the offer is returned as it is.
    """
    if not 0 < depth < len(offered.words):
        return offered
    # The words are put in alphabetical order, so that rounding cannot swap two of nearly equal probability.
    words, shares = zip(*sorted(zip(offered.words, offered.probabilities, strict=True)), strict=True)
    spacing, start = sum(shares) / depth, random_bits / 2**64
    counts: dict[str, float] = {}
    cumulative_share, n_drawn = 0.0, 0
    for word, share in zip(words, shares, strict=True):
        cumulative_share += share
        # The last word takes any draw that rounding has left over.
        while n_drawn < depth and ((start + n_drawn) * spacing <= cumulative_share or word == words[-1]):
            counts[word] = counts.get(word, 0.0) + 1
            n_drawn += 1
    return Replacements(list(counts), list(counts.values()), offered.windowed)
