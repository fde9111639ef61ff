"""The screen, which cheaply finds the words that are likely to have the strongest effects.

It first scores each word alone, as a whole text. Then it uses successive halving, with real replacements in
ever more texts of ever fewer words. A word's estimate is the mean of those few effects, shrunk towards what
its score alone predicts.

The screen only ranks the words. Their figures come from a sample that is drawn with another seed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy import special

from causal_ate.estimator import word_selection
from causal_ate.estimator.arrays import Floats, Indices
from causal_ate.estimator.estimation import decision_effects, flagged
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.subsampling import log_odds
from causal_ate.estimator.successive_halving import run_successive_halving
from causal_ate.estimator.word_selection import Goals, ProxyEffects
from causal_ate.runtime.rounds import Rounds


class _Round(NamedTuple):
    """One round of the screen's successive halving."""

    words_per_candidate: float  # The round tries this many words for each one that is to be measured.
    n_texts: int  # After the round, each has been tried in this many texts.


# The constants were chosen on `REVIEWS` and `TWEETS` of benchmarks/truth.py.
_ROUNDS = (
    _Round(words_per_candidate=3, n_texts=1),
    _Round(words_per_candidate=2, n_texts=2),
    _Round(words_per_candidate=1.4, n_texts=4),
)
# One trial scores a text as it stands, and with one replacement.
_SCORES_PER_TRIAL = 2
# Scoring the words alone takes at most this share of the screen's budget.
_ALONE_SHARE = 0.7
# If that is too little for every word, they are first scored in groups of this size.
_GROUP_SIZE = 8
# What a word's score alone predicts counts as this many texts, since one text says little of most effects.
_PRIOR_TEXTS = 8
# That prediction is a slope times the square of the word's normal score. This is the slope's prior value.
_PRIOR_SLOPE = 0.04
# The prior counts as much as this sum of squared predictors does.
_PRIOR_SLOPE_WEIGHT = 50
# The prior is scaled down for a side on which the words alone span fewer log-odds than this.
_FULL_SPAN = 4
# In a text, a word does about this share of what it does alone.
_IN_TEXT_SHARE = 0.4


class Trials(Protocol):
    """The model work that a screen asks for. Words are given as rows of the lexicon.

    Scores have shape [text, target], and are NaN where a text could not be scored.
    """

    sizes: Indices  # The number of texts that each word has available for the screen.

    def alone(self, groups: Sequence[Indices]) -> Rounds[Floats]:
        """Score each group of words as a text that consists of only those words."""

    def rewrites(self, words: Indices, text_indices: Indices) -> Rounds[tuple[Floats, Floats]]:
        """Score one text for each of `words`, first as it stands and then with one drawn replacement.

        `text_indices` says which of that word's texts to take.
        """


def max_halving_cost(n_strongest: int, n_words: float = math.inf) -> int:
    """Return the most texts that the screen's halving may score, to find the `n_strongest` among `n_words`.

    This leaves out the words that are scored alone. It allows for every round's leaders being new ones.
    """
    words_per_candidate, n_texts = np.transpose(_ROUNDS)
    n_leaders = np.minimum(
        np.ceil(words_per_candidate * word_selection.candidate_count(n_strongest)), n_words
    )
    return math.ceil(float(_SCORES_PER_TRIAL * n_leaders @ n_texts))


def screen(
    lexicon: Lexicon, trials: Trials, goals: Goals, budget: int | None, flag_at: float | None
) -> Rounds[list[ProxyEffects]]:
    """Run the screen, and return a rough estimate of every word's effect for each target.

    Args:
        lexicon: The words, of which the `measured` ones are tried.
        trials: Scores the texts.
        goals: How many words and phrases are to be chosen afterwards, which sizes the rounds.
        budget: About how many texts may be scored, or None for no limit.
        flag_at: The threshold, or None for a corpus without labels, where false alarms play no part.
    """
    alone_budget = math.inf if budget is None else budget * _ALONE_SHARE
    alone_scores, n_spent = yield from _score_alone(lexicon, trials, alone_budget)
    estimates = _RunningEstimates(lexicon, alone_scores, math.inf if flag_at is None else flag_at)
    n_words = min((goal for goal in (goals.strongest, goals.affordable) if goal), default=0)
    n_candidates = np.array(
        [word_selection.candidate_count(n_words), word_selection.candidate_count(goals.phrases or 0)], float
    )
    if budget is not None:
        words_per_candidate, n_texts = np.transpose(_ROUNDS)
        new_texts = np.diff(n_texts, prepend=0)
        expected_cost = _SCORES_PER_TRIAL * n_candidates.sum() * words_per_candidate @ new_texts
        n_candidates *= min((budget - n_spent) / max(expected_cost, 1), 1)

    def leaders(per_candidate: float) -> Indices:
        """Return the best words and phrases so far, `per_candidate` for each that is to be measured."""
        n_top_words, n_top_phrases = map(math.ceil, per_candidate * n_candidates)
        ranks = word_selection.best_ranks(lexicon, estimates.proxies(), n_top_words, n_top_phrases)
        return np.argsort(ranks, kind="stable")[: np.isfinite(ranks).sum()]

    def trial(words: Indices, text_indices: Indices) -> Rounds[None]:
        """Replace each word in one of its texts, and add the effects to the estimates."""
        original, rewritten = yield from trials.rewrites(words, text_indices)
        estimates.add(words, original, rewritten)

    yield from run_successive_halving(_ROUNDS, trials.sizes, leaders, trial)
    return estimates.proxies()


def _score_alone(lexicon: Lexicon, trials: Trials, budget: float) -> Rounds[tuple[Floats, int]]:
    """Score each measured word as a text by itself, within a `budget` of texts.

    If the words are too many, this is group testing: the commonest are scored in groups, and only the words
    of the groups with the most extreme scores are then scored alone.

    Returns:
        The scores, with shape [word, target] and NaN for a word that was not scored alone, and the number of
        texts that were asked for.
    """
    words = np.flatnonzero(lexicon["measured"] & (trials.sizes > 0))
    n_groups = 0
    if len(words) > budget:
        commonest_first = np.argsort(-lexicon["n_distinct"][words], kind="stable")
        words = words[commonest_first[: _GROUP_SIZE * int(_ALONE_SHARE * budget)]]
        n_groups = math.ceil(len(words) / _GROUP_SIZE)
        groups = [words[first::n_groups] for first in range(n_groups)]
        group_scores = yield from trials.alone(groups)
        extremity = np.abs(_centred_log_odds(group_scores, lexicon.is_raw)).max(axis=1, initial=0)
        best = np.argsort(-extremity.round(6), kind="stable")[: int(budget - n_groups) // _GROUP_SIZE]
        words = np.concatenate([np.empty(0, np.int64), *(groups[index] for index in best)])
    word_scores = yield from trials.alone(list(words[:, None]))
    scores = np.full((len(lexicon), word_scores.shape[1]), np.nan)
    scores[words] = word_scores
    return scores, n_groups + len(words)


def _log_odds_unless_raw(scores: Floats, is_raw: bool) -> Floats:
    """Return the log-odds of probabilities, or raw scores as they are."""
    return scores if is_raw else log_odds(scores)


def _centred_log_odds(scores: Floats, is_raw: bool) -> Floats:
    """Return the log-odds of scores of shape [text, target] minus each target's median, and 0 for NaN."""
    logits = _log_odds_unless_raw(scores, is_raw)
    is_scored = ~np.isnan(scores).any(axis=1)
    median = np.median(logits[is_scored], axis=0) if is_scored.any() else 0
    centred: Floats = np.nan_to_num(logits - median)
    return centred


class _RunningEstimates:
    """What the screen has learnt about each word so far. Its arrays have shape [word, target]."""

    def __init__(self, lexicon: Lexicon, alone_scores: Floats, flag_at: float) -> None:
        from scipy import stats  # It takes a second to load.

        self._lexicon, self._flag_at = lexicon, flag_at
        self._alone_log_odds = _centred_log_odds(alone_scores, lexicon.is_raw)
        # A flag says little where most words get one.
        flags = flagged(alone_scores, flag_at)
        self._alone_flags = flags * np.maximum(1 - 2 * flags.mean(axis=0), 0)
        # Normal scores depend only on the ranks. A classifier that is sure of every word leaves the strongest
        # only a little ahead in log-odds.
        ranks = stats.rankdata(self._alone_log_odds.round(4), axis=0)
        self._normal_scores = special.ndtri(ranks / (len(alone_scores) + 1))
        self._n_trials = np.zeros((len(lexicon), 1))
        self._effect_sums = np.zeros(alone_scores.shape)
        self._squared_effect_sums = np.zeros(alone_scores.shape)
        self._log_odds_sums = np.zeros(alone_scores.shape)
        self._flip_sums = np.zeros(alone_scores.shape)

    def add(self, words: Indices, original: Floats, rewritten: Floats) -> None:
        """Add one trial for each of `words` to the sums, from its text's scores before and after the change.

        A trial that lacks either score is ignored.
        """
        is_scored = ~np.isnan(original + rewritten).any(axis=1)
        words, original, rewritten = words[is_scored], original[is_scored], rewritten[is_scored]
        before, after = (_log_odds_unless_raw(side, self._lexicon.is_raw) for side in (original, rewritten))
        np.add.at(self._n_trials, words, 1)
        np.add.at(self._effect_sums, words, original - rewritten)
        np.add.at(self._squared_effect_sums, words, (original - rewritten) ** 2)
        np.add.at(self._log_odds_sums, words, before - after)
        np.add.at(self._flip_sums, words, decision_effects(original, rewritten, self._flag_at))

    def proxies(self) -> list[ProxyEffects]:
        """Return each target's rough estimates, which blend a word's trials with what it did alone."""
        n = self._n_trials + _PRIOR_TEXTS
        n_distinct = self._lexicon["n_distinct"][:, None]
        prior_mean = self._predicted_from_alone(self._effect_sums, is_signed=True)
        prior_square = np.abs(self._predicted_from_alone(self._squared_effect_sums, is_signed=False))
        mean = (self._effect_sums + _PRIOR_TEXTS * prior_mean) / n
        mean_square = (self._squared_effect_sums + _PRIOR_TEXTS * prior_square) / n
        # A rare word's own few texts may put its ATE far from its mean in other texts like them.
        uncertainty = np.sqrt(mean_square * (1 / n + 1 / n_distinct))
        n_negative = n_distinct - self._lexicon["distinct_positive"][:, None]
        flip_rate = (self._flip_sums + _PRIOR_TEXTS * _IN_TEXT_SHARE * self._alone_flags) / n
        harm = word_selection.harm_score(n_negative * flip_rate, n_negative)
        strength = (self._log_odds_sums + _IN_TEXT_SHARE * self._alone_log_odds) / (self._n_trials + 1)
        by_target = zip(mean.T, uncertainty.T, harm.T, strength.T, strict=True)
        return [ProxyEffects(*arrays) for arrays in by_target]

    def _predicted_from_alone(self, sums: Floats, is_signed: bool) -> Floats:
        """Predict each word's mean of some quantity from how extreme its score alone is among all the words.

        This is a regression through the origin on the squared normal score, over all the trials so far, with
        a prior on the slope. The words above the median and those below it each have their own slope.

        Args:
            sums: Each word's sum of the quantity over its trials.
            is_signed: Whether the quantity is expected to be negative for the words below the median.
        """
        predictions = np.zeros_like(sums)
        for side in (1, -1):
            log_odds_on_side = side * self._alone_log_odds
            predictor = np.where(log_odds_on_side > 0, np.maximum(side * self._normal_scores, 0) ** 2, 0)
            sign = side if is_signed else 1
            prior_slope = sign * _PRIOR_SLOPE * np.minimum(log_odds_on_side.max(axis=0) / _FULL_SPAN, 1)
            sum_of_products = _PRIOR_SLOPE_WEIGHT * prior_slope + (sums * predictor).sum(axis=0)
            sum_of_squares = _PRIOR_SLOPE_WEIGHT + (self._n_trials * predictor**2).sum(axis=0)
            predictions += predictor * sum_of_products / sum_of_squares
        return predictions
