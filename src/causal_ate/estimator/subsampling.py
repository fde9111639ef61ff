"""Spending passes where effects vary: which sampled texts are perturbed, and with how many replacements.

A proxy pass gives each of a word's texts its score and a proxy effect. Those alone set the chance that the
text is perturbed, which `estimation.py` then undoes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.arrow_tables import matrix
from causal_ate.estimator.estimation import flagged
from causal_ate.runtime.hashing import mix, uniforms
from causal_ate.text.masks import EVERY, PROXY, Replacements

# The depth of a first pass that only scores each text, since a screen has told each word's strength.
SCORE = -16
# Of each word, the first texts are always perturbed, so that it has replacements and examples to show.
CERTAIN_TEXTS = 2
# A word in this many texts gets the rates as they stand. One in more can spare a larger share of them.
_USUAL_TEXTS, _FALL_WITH_TEXTS = 8, 0.75
# From each of these rates up, a text gets one more replacement.
_DRAW_RATES = (2, 4)
_OVERSHOOT = 6
# A flag may well flip if the proxy covers this much of the way to the threshold.
_SHARE_OF_MARGIN = 0.3
# Even the others are all perturbed, for a word in up to this many texts.
_FLAGGED_TEXTS = 48
# For each pass that a text deserves, the chance that its draws are checked against every replacement.
CHECKS_PER_PASS = 0.01


def overshoot(scores: Floats, proxies: Floats) -> Floats:
    """The proxy, were it several times larger in log-odds.

    Near 0 and 1 a score hardly moves until it flips, so a word that can flip it may have a proxy of almost 0.
    """
    z, without = (special.logit(each.clip(1e-9, 1 - 1e-9)) for each in (scores, scores - proxies))
    found: Floats = scores - special.expit(z - _OVERSHOOT * (z - without))
    return found


@dataclass(frozen=True)
class Subsampling:
    """How far a proxy is expected to miss, as a variance in the score f and the proxy g."""

    least: float
    per_doubt: float  # f(1 − f)
    per_proxy: float  # g²
    per_overshoot: float  # the square of `overshoot`
    tolerance: float  # a text whose proxy is expected to miss by this much is always perturbed
    draws_replacements: bool

    def rates(self, scores: Floats, proxies: Floats, n_sampled: Floats) -> Floats:
        """The passes that each text deserves. Below 1, that is its chance of any."""
        doubt = np.maximum(scores * (1 - scores), 0)  # a regression head's scores have no bounds
        variance = self.least + self.per_doubt * doubt + self.per_proxy * proxies**2
        variance += self.per_overshoot * overshoot(scores, proxies) ** 2
        rates: Floats = np.sqrt(variance) / self.tolerance * (_USUAL_TEXTS / n_sampled) ** _FALL_WITH_TEXTS
        return rates

    def mean_chances(self, rates: Floats, n_sampled: Floats) -> Floats:
        """Of a text at any place in its word's order."""
        leads = np.minimum(CERTAIN_TEXTS / n_sampled, 1)
        chances: Floats = leads + (1 - leads) * np.minimum(rates, 1)
        return chances

    def draws(self, rates: Floats) -> Indices:
        """The number of replacements for each text, as a mask's `depth`."""
        if not self.draws_replacements:
            return np.full(len(rates), EVERY)
        return 1 + np.searchsorted(_DRAW_RATES, rates)


# Chosen on `TWEETS` of benchmarks/truth.py, on the harmless ones among those, and on `REVIEWS`.
FOR_NETWORKS = Subsampling(0.015**2, 0.03, 0.2, 0.03, 0.028, draws_replacements=True)
# A function's passes are taken to cost little beside the masked LM's.
FOR_FUNCTIONS = Subsampling(0.01**2, 0.015, 0.1, 0, 0.07, draws_replacements=False)
# Strong words are asked for to be found and ranked, which a larger error allows.
AFTER_SCREEN = Subsampling(0.015**2, 0.01, 0.2, 0.03, 0.06, draws_replacements=True)


def is_first_pass(depths: Any) -> Any:
    """Whether masks at these depths get no replacement."""
    return (depths == PROXY) | (depths == SCORE)


def log_odds(scores: Floats) -> Floats:
    found: Floats = special.logit(scores.clip(1e-6, 1 - 1e-6))
    return found


def strength_proxies(scores: Floats, strengths: Floats) -> Floats:
    """The effects of words that add this much to the log-odds of any text."""
    proxies: Floats = special.expit(log_odds(scores)) - special.expit(log_odds(scores) - strengths)
    return proxies


def flagged_rates(scores: Floats, proxies: Floats, n_sampled: Floats, flag_at: float) -> Floats:
    """Harmless texts that are flagged are few, and a word's false positives rest on them alone."""
    may_flip = proxies >= _SHARE_OF_MARGIN * (scores - flag_at)
    rates: Floats = flagged(scores, flag_at) * np.where(
        may_flip, _DRAW_RATES[0] + 1, np.minimum(_FLAGGED_TEXTS / n_sampled, 1)
    )
    return rates


def subsample(
    proxied: pa.Table, n_sampled: Floats, subsampling: Subsampling, flag_at: float | None, scale: float = 1
) -> pa.Table:
    """Gives each mask of a proxy pass its `proxies`, chances and `depth`, and says whether it is `chosen`.

    A word's occurrences in one text go together, and the target that needs the most passes decides.
    `flag_at` is None for a corpus with no labels. A budget may `scale` the rates down.
    """
    words = proxied["word"].combine_chunks().dictionary_encode()
    pairs = proxied["row"].to_numpy() * max(len(words.dictionary), 1) + words.indices.to_numpy()
    _, first, context = np.unique(pairs, return_index=True, return_inverse=True)
    scores, proxies = matrix(proxied["scores"]), matrix(proxied["effects"])
    each = subsampling.rates(scores, proxies, n_sampled[:, None])
    if flag_at is not None:
        is_harmless = proxied["positive"].to_numpy()[:, None] < 1
        each = np.maximum(each, is_harmless * flagged_rates(scores, proxies, n_sampled[:, None], flag_at))
    each = scale * each.max(axis=1, initial=0)
    rates = (np.bincount(context, each) / np.bincount(context))[context]
    is_heavy, random_bits = proxied["is_heavy"].to_numpy(), proxied["random_bits"].to_numpy()[first][context]
    chance = np.where(proxied["leads"].to_numpy() | is_heavy, 1, np.minimum(rates, 1))
    depth = np.where(is_heavy, EVERY, subsampling.draws(rates))
    check_chance = np.minimum(CHECKS_PER_PASS * rates / chance, 1)
    is_checked = (depth != EVERY) & (uniforms(mix(mix(random_bits))) < check_chance)
    columns = {
        "proxies": proxied["effects"],
        "own_scores": proxied["scores"],
        "chance": chance,
        "check_chance": check_chance,
        "depth": np.where(is_checked, PROXY - depth, depth),
        "chosen": uniforms(mix(random_bits)) < chance,
    }
    kept = {name: proxied[name] for name in proxied.column_names}
    return pa.table(kept | columns)


def checked_draws(depth: int) -> int:
    """A depth below `PROXY` takes every replacement, and also tells what this many draws would give."""
    return max(PROXY - depth, 0)


def unbiased_size(effect: Floats, by_draws: Floats, check_chance: Floats) -> Floats:
    """A text's term whose mean is the size of its effect over every replacement.

    Draws overstate that size whenever they have the wrong sign. A text that is checked shows by how much,
    and makes up for those that are not. For any other, `by_draws` is 0.
    """
    excess = np.abs(by_draws) - np.sign(effect) * by_draws
    size: Floats = np.abs(effect) - (1 / check_chance - 1) * excess
    return size


def drawn(offered: Replacements, depth: int, random_bits: int) -> Replacements:
    """`depth` evenly spaced draws, whose weighted mean is unbiased for all that was offered."""
    if depth <= EVERY or depth >= len(offered.words):
        return offered
    # In the alphabet's order, so that rounding cannot swap two words of nearly equal probability.
    words, shares = zip(*sorted(zip(offered.words, offered.probabilities, strict=True)), strict=True)
    spacing, start = sum(shares) / depth, random_bits / 2**64
    counts: dict[str, float] = {}
    reached, taken = 0.0, 0
    for word, share in zip(words, shares, strict=True):
        reached += share
        while taken < depth and ((start + taken) * spacing <= reached or word == words[-1]):
            counts[word], taken = counts.get(word, 0.0) + 1, taken + 1
    return Replacements(list(counts), list(counts.values()), offered.windowed)
