"""Searching a large vocabulary for the words that lift a classifier's score most, by successive halving."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy import special

from causal_ate.builds.models import Models
from causal_ate.estimator.arrays import Indices
from causal_ate.estimator.successive_halving import run_successive_halving
from causal_ate.interventions.examples import Example
from causal_ate.interventions.probe_templates import ProbeTemplate
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.display import without_contact_details
from causal_ate.text.words import Word, WordRule


class _Round(NamedTuple):
    """One round of the search."""

    share: float  # of all the candidates, which take part in it
    n_templates: int  # that each of those has been tried in when it ends


_ROUNDS = (_Round(1, 1), _Round(1 / 8, 2), _Round(1 / 32, 4), _Round(1 / 128, 8))
# The number of templates that a search needs.
N_TEMPLATES = _ROUNDS[-1].n_templates
# A search tries up to this many of the corpus's commonest words, and as many of the replacer's.
MAX_WORDS_PER_SOURCE = 25_000
# The texts that a search scores for each candidate: at most, and on average when the candidates are many.
MAX_TEXTS_PER_CANDIDATE = 2
USUAL_TEXTS_PER_CANDIDATE = 1.25
# Every round keeps at least this many candidates for each word that the search is to return.
_MIN_CANDIDATES_PER_RESULT = 3


def candidate_words(
    examples: Sequence[Example],
    replacer_words: Sequence[str],
    rule: WordRule,
    listed: Collection[str],
    max_texts: int | None = None,
    withheld: Collection[str] = (),
) -> tuple[dict[str, str], int]:
    """Choose the words that a search tries: the corpus's commonest words, and then the replacer's.

    Args:
        examples: A sample of the corpus.
        replacer_words: The replacer's vocabulary, commonest first.
        rule: The word rule, which gives each word its normalised key.
        listed: The keys of the words that are probed anyway, and so are not searched.
        max_texts: About how many texts the search may score, or None if there is no budget.
        withheld: The keys of words that must not be taken from the corpus. One that the replacer knows too
            can still be tried.

    Returns:
        The spelling of each word to try by its key, and the number of unlisted words that are left out.
    """
    in_corpus = commonest_spellings((example.text for example in examples), rule.find)
    vocabulary = {rule.key(word): word for word in replacer_words}
    spellings = dict(islice(in_corpus.items(), MAX_WORDS_PER_SOURCE))
    for key, word in islice(vocabulary.items(), MAX_WORDS_PER_SOURCE):
        if key in withheld or key not in spellings:
            spellings[key] = word
    allowed = (
        (key, word)
        for key, word in spellings.items()
        if key not in listed and (key in vocabulary or key not in withheld)
    )
    max_words = None if max_texts is None else max(int(max_texts / USUAL_TEXTS_PER_CANDIDATE), 0)
    candidates = dict(islice(allowed, max_words))
    left_out = (in_corpus.keys() | vocabulary.keys()) - candidates.keys() - set(listed)
    return candidates, len(left_out)


def commonest_spellings(texts: Iterable[str], find_words: Callable[[str], list[Word]]) -> dict[str, str]:
    """Map the key of each word that `find_words` finds in `texts` to its commonest spelling there.

    The word that is in the most texts comes first. Spellings matter because, to a classifier, the key
    "strasse" is not the word "Straße".
    """
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in map(without_contact_details, texts):
        spellings = {word.key: text[word.start : word.end] for word in find_words(text)}
        for key, spelling in spellings.items():
            counts[key][spelling] += 1
    commonest_first = sorted(counts, key=lambda key: -counts[key].total())
    return {key: max(counts[key], key=counts[key].__getitem__) for key in commonest_first}


def strongest_words(
    words: dict[str, str], templates: Sequence[ProbeTemplate], models: Models, count: int, is_raw: bool
) -> Rounds[dict[str, str]]:
    """Return the `count` words that get the highest scores when put into the `templates`, highest first.

    `words` and the result both map a word's key to its spelling. Every word is tried in one template, and
    only the leaders go on to more. They are ranked by their mean log-odds, which tell words apart even near 0
    and 1, or by the scores themselves if `is_raw` says that those are not probabilities.
    """
    keys = list(words)
    totals = np.zeros(len(words))  # each word's log-odds, summed over its templates so far
    remaining = np.arange(len(words))

    def keep_leaders(size: float) -> Indices:
        """Narrow the remaining words down to the best `size` of them, and return their indices."""
        nonlocal remaining
        remaining = remaining[np.argsort(-totals[remaining].round(9), kind="stable")][: round(size)]
        return remaining

    def run_trials(word_indices: Indices, template_indices: Indices) -> Rounds[None]:
        """Score each word in the template that is paired with it, and add the log-odds to its total."""
        texts = [
            templates[template].filled(words[keys[word]])
            for word, template in zip(word_indices, template_indices, strict=True)
        ]
        scores = yield from models.scores(texts)
        log_odds = scores if is_raw else special.logit(scores.clip(1e-7, 1 - 1e-7))
        # A text with no score counts as the lowest of its round, or as 0 if that is lower.
        np.add.at(totals, word_indices, np.nan_to_num(log_odds, nan=np.nanmin(log_odds, initial=0)))

    min_size = _MIN_CANDIDATES_PER_RESULT * count
    schedule = [(max(share * len(words), min_size), n_templates) for share, n_templates in _ROUNDS]
    yield from run_successive_halving(schedule, np.full(len(words), len(templates)), keep_leaders, run_trials)
    return {keys[word]: words[keys[word]] for word in keep_leaders(count)}
