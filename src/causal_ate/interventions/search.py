"""Finding the words that lift a black box's score most, by successive halving."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice

import numpy as np
from scipy import special

from causal_ate.builds.models import Models
from causal_ate.estimator.arrays import Indices
from causal_ate.estimator.successive_halving import halve
from causal_ate.interventions.examples import Example
from causal_ate.interventions.placeholders import Slot
from causal_ate.runtime.rounds import Rounds
from causal_ate.text.display import masked
from causal_ate.text.words import Word, WordRule

# Of the corpus's words and of the replacer's, the commonest.
MOST_OF_EACH = 25_000
# Each round keeps this share of the candidates, and brings their slots to this number.
_ROUNDS = ((1, 1), (1 / 8, 2), (1 / 32, 4), (1 / 128, 8))
SEARCH_SLOTS = _ROUNDS[-1][1]
CALLS_PER_CANDIDATE, USUAL_CALLS = 2, 1.25  # at most, and where they are many
_KEPT_PER_WANTED = 3


def candidates(
    examples: Sequence[Example],
    known: Sequence[str],
    rule: WordRule,
    listed: Collection[str],
    most_calls: int | None = None,
    withheld: Collection[str] = (),
) -> tuple[dict[str, str], int]:
    """Return the spelling of each word to try, by its key, and the number of words that are left out.

    `known` is the replacer's vocabulary. A budget of `most_calls` reaches the corpus's commonest words first.
    `withheld` words are never tried.
    """
    in_corpus = spellings((example.text for example in examples), rule.find)
    vocabulary = {rule.key(word): word for word in known}
    every = dict(islice(in_corpus.items(), MOST_OF_EACH))
    for key, word in islice(vocabulary.items(), MOST_OF_EACH):
        every[key] = word if key in withheld else every.get(key, word)
    others = (
        (key, word)
        for key, word in every.items()
        if key not in listed and (key in vocabulary or key not in withheld)
    )
    tried = dict(islice(others, None if most_calls is None else max(int(most_calls / USUAL_CALLS), 0)))
    return tried, len((in_corpus.keys() | vocabulary.keys()) - tried.keys() - set(listed))


def spellings(texts: Iterable[str], find: Callable[[str], list[Word]]) -> dict[str, str]:
    """Each key's usual spelling, the commonest key first. To a classifier, "strasse" is not "Straße"."""
    found: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text in map(masked, texts):
        for key, spelling in {word.key: text[word.start : word.end] for word in find(text)}.items():
            found[key][spelling] += 1
    return {
        key: found[key].most_common(1)[0][0] for key in sorted(found, key=lambda key: -found[key].total())
    }


def strongest(
    words: dict[str, str], slots: Sequence[Slot], models: Models, count: int, is_raw: bool
) -> Rounds[dict[str, str]]:
    """Return the `count` words with the highest mean log-odds, which tell words apart even near 0 and 1."""
    keys, totals, field = list(words), np.zeros(len(words)), np.arange(len(words))

    def leaders(size: float) -> Indices:
        nonlocal field
        field = field[np.argsort(-totals[field].round(9), kind="stable")][: round(size)]
        return field

    def trial(tried: Indices, turns: Indices) -> Rounds[None]:
        texts = [slots[turn].filled(words[keys[word]]) for word, turn in zip(tried, turns, strict=True)]
        scores = yield from models.scores(texts)
        odds = scores if is_raw else special.logit(scores.clip(1e-7, 1 - 1e-7))
        np.add.at(totals, tried, np.nan_to_num(odds, nan=np.nanmin(odds, initial=0)))

    schedule = [(max(share * len(words), _KEPT_PER_WANTED * count), reached) for share, reached in _ROUNDS]
    yield from halve(schedule, np.full(len(words), len(slots)), leaders, trial)
    return {keys[word]: words[keys[word]] for word in leaders(count)}
