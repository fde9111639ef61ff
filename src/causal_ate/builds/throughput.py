"""The one measured rate: how long the models take on this device, from a few texts of the corpus."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from causal_ate.builds.configuration import BuildConfig
from causal_ate.builds.elements import Bucket, Work
from causal_ate.builds.measuring import Measurer
from causal_ate.estimator.lexicon import Lexicon
from causal_ate.estimator.sampling import Cost
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.pacing import mask_cost
from causal_ate.runtime.rounds import Operation, Request
from causal_ate.text.masks import PROXY, Mask

# The texts that the classifier is given. With the checks that open it, they are fewer than 50.
FEW_TEXTS = 24
MOST_TEXTS = 1024
# Of a budget in seconds, measuring the rate may take this much, and then gives the classifier more texts.
SHARE_OF_A_BUDGET = 0.01
_MASKS = 64
# Relevance does not flow through queries and keys, so it takes less than a forward pass.
_BACKWARD_PASS = 0.85


class Rate(NamedTuple):
    """The seconds that each model takes for a character, and the characters of a sampled text."""

    classifier: float
    replacer: float
    characters: float
    has_relevance: bool  # the proxy takes one backward pass for a text, and not a deletion for each word

    def seconds(self, work: Work, characters: int | None = None) -> float:
        """Return the time of this work on texts of the corpus, or on shorter ones of so many characters."""
        scored = work.classifier_passes + _BACKWARD_PASS * work.backward_passes
        read = self.characters if characters is None else min(mask_cost(characters), self.characters)
        return read * (scored * self.classifier + work.mlm_passes * self.replacer)


def sample(bucket: Bucket) -> list[tuple[bytes, str]]:
    """Return a bucket's share of the texts to time, with their ids, whose order is random."""
    texts = bucket.texts.slice(0, -(-MOST_TEXTS // bucket.layout.buckets))
    return list(zip(texts["text_id"].to_pylist(), texts["text"].to_pylist(), strict=True))


def measure(texts: Sequence[str], lexicon: Lexicon, config: BuildConfig, seconds: float = 0) -> Rate:
    """Time both models on a random sample of the corpus, for about `seconds` if that takes more texts."""
    measurer, rule = Measurer(config, lexicon), config.settings.rule
    found = [(text, words) for text in texts[:MOST_TEXTS] if (words := rule.find(text))]
    found = found or [(text := "No text has words.", rule.find(text))]
    masks = [
        Mask(text_id(text), *words[len(words) // 2], text, depth=PROXY, rule=rule) for text, words in found
    ]
    costs = [mask_cost(len(mask.passage)) for mask in masks]
    # A text is sampled for each of its words, so long ones weigh more.
    characters = float(np.average(costs, weights=[len(words) for _, words in found]))

    def timed(operation: Operation, items: Sequence[object], start: int, end: int) -> float:
        started = time.monotonic()
        measurer.answer(Request(operation, items[start:end]))
        return (time.monotonic() - started) / sum(costs[start:end])

    # A first call loads a model, and checks it against its own call, which is not what is being timed.
    timed(Operation.OFFER, masks, 0, 2)
    replacer = timed(Operation.OFFER, masks, 0, _MASKS)
    if config.classifier.cost is Cost.FREE:
        return Rate(0, replacer, characters, False)
    longest = max(masks[:FEW_TEXTS], key=lambda mask: len(mask.passage))
    has_relevance = measurer.measure([longest])[1].backward_passes > 0
    passages, start, end, deadline = (
        [mask.passage for mask in masks],
        0,
        FEW_TEXTS,
        time.monotonic() + seconds,
    )
    classifier = timed(Operation.SCORE, passages, start, end)
    while time.monotonic() < deadline and 3 * end - 2 * start <= len(passages):
        start, end = end, 3 * end - 2 * start
        classifier = timed(Operation.SCORE, passages, start, end)
    return Rate(classifier, replacer, characters, has_relevance)
