"""Measures how fast the models run on this device, by timing them on a few texts of the corpus."""

import math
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
from causal_ate.text.masks import Depth, Mask

# The classifier is timed on this many texts at first. With the checks that open it, that is fewer than 50.
_FIRST_TIMED_TEXTS = 24
# The sample of the corpus has up to this many texts.
_MAX_SAMPLE_TEXTS = 1024
# Timing may take this share of a budget that is a time, and then gives the classifier more of those texts.
SHARE_OF_A_BUDGET = 0.01
# The replacer is timed on this many masks.
_TIMED_MASKS = 64
# The time of a backward pass as a share of a forward pass. It is less, since relevance does not flow through
# queries and keys.
_BACKWARD_PASS_COST = 0.85


class Rate(NamedTuple):
    """The measured speed of the models on this device."""

    classifier: float  # seconds for each character that it reads
    replacer: float  # seconds for each character that it reads
    characters: float  # the mean number that a model reads for one mask of the corpus
    has_relevance: bool  # whether the proxies take one backward pass a text, and not a deletion for each word

    def seconds(self, work: Work, characters: int | None = None) -> float:
        """Return how long `work` takes, on the corpus's texts or on shorter ones of `characters`."""
        classifier_passes = work.classifier_passes + _BACKWARD_PASS_COST * work.backward_passes
        per_pass = self.characters if characters is None else min(mask_cost(characters), self.characters)
        return per_pass * (classifier_passes * self.classifier + work.mlm_passes * self.replacer)


def sample(bucket: Bucket) -> list[tuple[bytes, str]]:
    """Return a bucket's share of the texts to time, as pairs of an id and a text.

    The ids are hashes, so sorting the pairs of all buckets puts them in a random order.
    """
    texts = bucket.texts.slice(0, math.ceil(_MAX_SAMPLE_TEXTS / bucket.layout.buckets))
    return list(zip(texts["text_id"].to_pylist(), texts["text"].to_pylist(), strict=True))


def measure(texts: Sequence[str], lexicon: Lexicon, config: BuildConfig, seconds: float = 0) -> Rate:
    """Time the replacer and the classifier on `texts`, a random sample of the corpus.

    The classifier is timed on a few texts. While `seconds` last, it is timed again on batches that double in
    size, and the last batch counts.
    """
    measurer, rule = Measurer(config, lexicon), config.settings.rule
    with_words = [(text, words) for text in texts[:_MAX_SAMPLE_TEXTS] if (words := rule.find(text))]
    if not with_words:
        fallback = "No text has words."
        with_words = [(fallback, rule.find(fallback))]
    # Each text gets one mask, on its middle word.
    masks = [
        Mask(text_id(text), *words[len(words) // 2], text, depth=Depth.PROXY_ONLY, rule=rule)
        for text, words in with_words
    ]
    costs = [mask_cost(len(mask.passage)) for mask in masks]
    # A text is sampled for each of its words, so long ones weigh more.
    characters = float(np.average(costs, weights=[len(words) for _, words in with_words]))

    def seconds_per_character(operation: Operation, items: Sequence[object], start: int, end: int) -> float:
        """Run an operation on `items[start:end]`, and return its time for each character read."""
        started = time.monotonic()
        measurer.answer(Request(operation, items[start:end]))
        return (time.monotonic() - started) / sum(costs[start:end])

    # A first call loads a model, and checks it against its own call, which is not what is being timed.
    seconds_per_character(Operation.OFFER, masks, 0, 2)
    replacer = seconds_per_character(Operation.OFFER, masks, 0, _TIMED_MASKS)
    if config.classifier.cost is Cost.FREE:
        return Rate(0, replacer, characters, has_relevance=False)
    longest = max(masks[:_FIRST_TIMED_TEXTS], key=lambda mask: len(mask.passage))
    _, proxy_work = measurer.measure([longest])
    has_relevance = proxy_work.backward_passes > 0
    passages = [mask.passage for mask in masks]
    deadline = time.monotonic() + seconds
    start, end = 0, _FIRST_TIMED_TEXTS
    classifier = seconds_per_character(Operation.SCORE, passages, start, end)
    while time.monotonic() < deadline and end + 2 * (end - start) <= len(passages):
        start, end = end, end + 2 * (end - start)
        classifier = seconds_per_character(Operation.SCORE, passages, start, end)
    return Rate(classifier, replacer, characters, has_relevance)
