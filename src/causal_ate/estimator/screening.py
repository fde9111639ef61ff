"""The screen: each word alone, and then real replacements in ever more texts of ever fewer words.

It only ranks the words. Their figures come from a sample that is drawn with another seed.
"""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy import special

from causal_ate.estimator import word_selection
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.estimation import flagged, flips
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.subsampling import log_odds
from causal_ate.estimator.successive_halving import halve
from causal_ate.estimator.word_selection import Goals, ProxyEffects
from causal_ate.runtime.rounds import Rounds

# The constants were chosen on `REVIEWS` and `TWEETS` of benchmarks/truth.py.
# Each round keeps this many words for each candidate, and brings their texts to this number.
_ROUNDS = ((3, 1), (2, 2), (1.4, 4))
# Words alone take at most this share of an allowance. Beyond it they are tried in groups first.
_SHARE_ALONE, _GROUP = 0.7, 8
# A word's place among all the words alone counts for this many texts. One text says little of most effects.
_PRIOR_TEXTS = 8
# The effect for each unit of that place's normal score squared, until about this much weight has shown
# otherwise. It is less on a side whose words span fewer log-odds than this.
_SLOPE, _SLOPE_WEIGHT, _FULL_SPAN = 0.04, 50, 4
# Of what a word does alone, it does about this share in a text.
_IN_TEXT = 0.4


class Trials(Protocol):
    """Scores have a column for each target, and are NaN where a text could not be scored."""

    sizes: Indices  # the texts that each word has for the screen

    def alone(self, groups: Sequence[Indices]) -> Rounds[Floats]:
        """Of each group's words, as a whole text."""

    def rewrites(self, words: Indices, turns: Indices) -> Rounds[tuple[Floats, Floats]]:
        """Of each word's text of that turn, and of that text with one drawn replacement."""


def texts_in_rounds(count: int, words: float = math.inf) -> int:
    """At most, for `count` strongest among `words`. A word may join the field in any round."""
    kept, reached = np.transpose(_ROUNDS)
    return math.ceil(float(2 * np.minimum(np.ceil(kept * word_selection.candidates(count)), words) @ reached))


def screen(
    lexicon: Lexicon, trials: Trials, goals: Goals, allowance: int | None, flag_at: float | None
) -> Rounds[list[ProxyEffects]]:
    """For each target. It asks for about `allowance` texts. `flag_at` is None without labels."""
    alone, spent = yield from _alone(
        lexicon, trials, math.inf if allowance is None else allowance * _SHARE_ALONE
    )
    evidence = _Evidence(lexicon, alone, math.inf if flag_at is None else flag_at)
    wanted = min(filter(None, [goals.strongest, goals.affordable]), default=0)
    counts = np.array(
        [word_selection.candidates(wanted), word_selection.candidates(goals.phrases or 0)], float
    )
    if allowance is not None:
        kept, reached = np.transpose(_ROUNDS)
        usual = 2 * counts.sum() * kept @ np.diff(reached, prepend=0)
        counts *= min((allowance - spent) / max(usual, 1), 1)

    def leaders(share: float) -> Indices:
        ranks = word_selection.ranks_of(lexicon, evidence.proxies(), *map(math.ceil, share * counts))
        return np.argsort(ranks, kind="stable")[: np.isfinite(ranks).sum()]

    def trial(words: Indices, turns: Indices) -> Rounds[None]:
        evidence.add(words, *(yield from trials.rewrites(words, turns)))

    yield from halve(_ROUNDS, trials.sizes, leaders, trial)
    return evidence.proxies()


def _alone(lexicon: Lexicon, trials: Trials, allowance: float) -> Rounds[tuple[Floats, int]]:
    """Each word's score, and the texts that those took."""
    words, spent = np.flatnonzero(lexicon["measured"] & (trials.sizes > 0)), 0
    if len(words) > allowance:
        commonest = np.argsort(-lexicon["n_distinct"][words], kind="stable")
        words = words[commonest[: _GROUP * int(_SHARE_ALONE * allowance)]]
        spent = -(-len(words) // _GROUP)
        groups = [words[first::spent] for first in range(spent)]
        sizes = np.abs(_centred((yield from trials.alone(groups)), lexicon.is_raw)).max(axis=1, initial=0)
        best = np.argsort(-sizes.round(6), kind="stable")[: int(allowance - spent) // _GROUP]
        words = np.concatenate([words[:0], *(groups[place] for place in best)])
    found = yield from trials.alone(list(words[:, None]))
    scores = np.full((len(lexicon), found.shape[1]), np.nan)
    scores[words] = found
    return scores, spent + len(words)


def _odds(scores: Floats, is_raw: bool) -> Floats:
    return scores if is_raw else log_odds(scores)


def _centred(scores: Floats, is_raw: bool) -> Floats:
    """Log-odds beside those of the middle text, and 0 where there is no score."""
    odds, is_scored = _odds(scores, is_raw), ~np.isnan(scores).any(axis=1)
    middle = np.median(odds[is_scored], axis=0) if is_scored.any() else 0
    centred: Floats = np.nan_to_num(odds - middle)
    return centred


class _Evidence:
    """Arrays are [word, target]."""

    def __init__(self, lexicon: Lexicon, alone: Floats, flag_at: float) -> None:
        from scipy import stats  # it takes a second to load

        self._lexicon, self._flag_at = lexicon, flag_at
        self._alone, flags = _centred(alone, lexicon.is_raw), flagged(alone, flag_at)
        # A flag says little where most words get one.
        self._flags_alone = flags * np.maximum(1 - 2 * flags.mean(axis=0), 0)
        # By rank, since a classifier that is sure of every word leaves the strongest only a little ahead.
        self._places = special.ndtri(stats.rankdata(self._alone.round(4), axis=0) / (len(alone) + 1))
        self._n = np.zeros((len(lexicon), 1))
        self._effects, self._squares, self._odds, self._flips = np.zeros((4, *alone.shape))

    def add(self, words: Indices, own: Floats, rewritten: Floats) -> None:
        is_scored, is_raw = ~np.isnan(own + rewritten).any(axis=1), self._lexicon.is_raw
        words, own, rewritten = words[is_scored], own[is_scored], rewritten[is_scored]
        np.add.at(self._n, words, 1)
        np.add.at(self._effects, words, own - rewritten)
        np.add.at(self._squares, words, (own - rewritten) ** 2)
        np.add.at(self._odds, words, _odds(own, is_raw) - _odds(rewritten, is_raw))
        np.add.at(self._flips, words, flips(own, rewritten, self._flag_at))

    def proxies(self) -> list[ProxyEffects]:
        n, n_texts = self._n + _PRIOR_TEXTS, self._lexicon["n_distinct"][:, None]
        mean = (self._effects + _PRIOR_TEXTS * self._expected(self._effects, -1)) / n
        variance = (self._squares + _PRIOR_TEXTS * np.abs(self._expected(self._squares, 1))) / n
        # A rare word's own texts may put its mean far from that of others like them.
        slack = np.sqrt(variance * (1 / n + 1 / n_texts))
        negative = n_texts - self._lexicon["distinct_positive"][:, None]
        flip_rate = (self._flips + _PRIOR_TEXTS * _IN_TEXT * self._flags_alone) / n
        harm = word_selection.harm(negative * flip_rate, negative)
        strength = (self._odds + _IN_TEXT * self._alone) / (self._n + 1)
        return [ProxyEffects(*each) for each in zip(mean.T, slack.T, harm.T, strength.T, strict=True)]

    def _expected(self, sums: Floats, sign_below: int) -> Floats:
        """A text's term, by a regression on how far out the word's place is. Each side has its own slope."""
        found = np.zeros_like(sums)
        for side, sign in ((1, 1), (-1, sign_below)):
            far = np.maximum(side * self._places, 0) ** 2 * (side * self._alone > 0)
            first = sign * _SLOPE * np.minimum((side * self._alone).max(axis=0) / _FULL_SPAN, 1)
            weight = _SLOPE_WEIGHT + (self._n * far**2).sum(axis=0)
            found += far * (_SLOPE_WEIGHT * first + (sums * far).sum(axis=0)) / weight
        return found
