"""Scorers, which are classifiers that are loaded on a worker to score texts and measure masks."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from causal_ate.classifiers.layouts import CONTRACT
from causal_ate.classifiers.outputs import target_scores
from causal_ate.errors import UsageError
from causal_ate.estimator import equations
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.estimation import flagged
from causal_ate.estimator.planning import Measurement
from causal_ate.estimator.subsampling import checked_draws, draw_replacements
from causal_ate.replacers.protocol import Proposer
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.meter import Meter
from causal_ate.text import pairs
from causal_ate.text.display import quoted_excerpt
from causal_ate.text.masks import Mask, Replacements

# A word counts as its whole text if this many characters on each side of it are blank.
_BLANK_CHECK_REACH = 16


class Scorer(ABC):
    """A classifier that is loaded on a worker.

    Its scores have a row for each text and a column for each target. A text with a context is one string, as
    `text.pairs` packs it.
    """

    forward_passes = backward_passes = 0  # the numbers of inputs that it has run so far

    @abstractmethod
    def score_texts(self, texts: Sequence[str]) -> Floats:
        """Return the scores of the texts, with shape [text, target]. A refused text scores NaN."""

    @abstractmethod
    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Score each mask's text as it is, and with each of the mask's `words` in the masked word's place.

        Returns:
            The scores, with shape [variant, target], in which each mask has a row for its own text and then
            one for each of its words. Also whether the classifier read only part of each mask's text.
        """

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        """Return for each text whether the classifier truncates it. By default none is truncated."""
        return [False] * len(texts)

    def proxy(self, masks: Sequence[Mask]) -> tuple[Floats, Floats]:
        """Return each mask's score and a cheap proxy for its effect, both with shape [mask, target].

        The proxy needs no replacement. By default it is the effect of deleting the word.
        """
        # A classifier may well fail on a blank text.
        words = [[] if _is_whole_text(mask) else [""] for mask in masks]
        scores, _ = self.score_variants(masks, words)
        ends = np.cumsum([1 + len(mask_words) for mask_words in words])
        original = scores[np.append(0, ends[:-1])]
        deleted = scores[ends - 1]
        # A refused deletion only leaves the proxy at 0, and a refused text has none.
        return original, equations.replacement_effect(
            original, np.where(np.isnan(deleted), original, deleted)
        )

    def measure(self, masks: Sequence[Mask], proposer: Proposer, flag_at: float) -> list[Measurement]:
        """Measure the effect of each mask's word, by scoring the replacements that `proposer` offers.

        A mask's `depth` says how many of those are drawn. `flag_at` is the threshold, by which the effect on
        the flag is measured too.
        """
        offers = proposer.offers(masks)
        used = [
            draw_replacements(offer.scored, mask.depth, mask.random_bits)
            for offer, mask in zip(offers, masks, strict=True)
        ]
        return self._measure_with(masks, used, [offer.stored for offer in offers], flag_at)

    def _measure_with(
        self,
        masks: Sequence[Mask],
        used: Sequence[Replacements],
        shown: Sequence[Replacements],
        flag_at: float,
    ) -> list[Measurement]:
        """Score the masks' texts with the given replacements, and return each mask's measurement.

        Args:
            masks: The occurrences to measure.
            used: For each mask, the replacements to score, with their weights.
            shown: For each mask, the replacements to store in its measurement.
            flag_at: The threshold from which a score is a flag.

        Returns:
            For each mask and target, the score, the effects on the score and on the flag, and a typical
            replacement with its score.
        """
        scores, are_cut = self.score_variants(masks, [replacements.words for replacements in used])
        # Arrays are [mask, target, replacement]. A mask with fewer replacements than the others repeats its
        # last one, with no weight.
        sizes = np.array([len(replacements.words) for replacements in used])
        starts = np.cumsum(1 + sizes) - 1 - sizes
        ranks = np.arange(sizes.max())
        original = scores[starts][:, :, None]
        replaced = scores[starts[:, None] + 1 + np.minimum(ranks, sizes[:, None] - 1)].transpose(0, 2, 1)
        shares = np.zeros((len(masks), len(ranks)))
        shares[ranks < sizes[:, None]] = [
            share for replacements in used for share in replacements.probabilities
        ]
        # The other rewrites share the weight of a refused one. If none is left, the effect is NaN.
        is_refused = np.isnan(replaced).any(1)
        shares[is_refused] = 0
        replaced = np.nan_to_num(replaced)
        totals = shares.sum(1, keepdims=True)
        shares = (shares / np.where(totals > 0, totals, np.nan))[:, None]

        effects = equations.treatment_effect(original, replaced, shares)
        flips = equations.treatment_effect(flagged(original, flag_at), flagged(replaced, flag_at), shares)
        # The typical replacement is the one whose score is nearest to the mean. Of those that are about as
        # near, it is the likeliest.
        distances = np.abs(original - effects[:, :, None] - replaced).round(2)
        typical = np.where(is_refused[:, None], np.inf, distances).argmin(2)
        typical_scores = np.take_along_axis(replaced, typical[:, :, None], 2)[:, :, 0]
        typical_words = [
            [replacements.words[rank] for rank in row]
            for replacements, row in zip(used, typical.tolist(), strict=True)
        ]
        columns = (values.tolist() for values in (original[:, :, 0], effects, flips, typical_scores))
        windowed = [cut or replacements.windowed for cut, replacements in zip(are_cut, shown, strict=True)]
        by_draws = map(_effects_by_draws, masks, used, original, replaced)
        return list(map(Measurement, *columns, typical_words, windowed, shown, by_draws))


def _is_whole_text(mask: Mask) -> bool:
    """Return whether the masked word is all that its text holds, so that deleting it leaves a blank."""
    before, after = mask.sides(None if pairs.is_packed(mask.passage) else _BLANK_CHECK_REACH)
    return not (before + pairs.unpack_pair(after).text).strip()


def _effects_by_draws(
    mask: Mask, used: Replacements, original: Floats, replaced: Floats
) -> list[float] | None:
    """Return the effect on each target that a few drawn replacements alone give, for a checked mask.

    A checked mask is one whose `depth` asks for every replacement and also for what a few draws would give,
    which shows the error of drawing. For any other mask the result is None. `original` has shape [target, 1],
    and `replaced` has the scores of `used`, with shape [target, replacement].
    """
    if not (draws := checked_draws(mask.depth)):
        return None
    words, weights, _ = draw_replacements(used, draws, mask.random_bits)
    scores = replaced[:, [used.words.index(word) for word in words]]
    shares = np.divide(weights, sum(weights))
    return list(equations.treatment_effect(original, scores, shares).tolist())


TEXTS_PER_CALL = 64
_MAX_CHARACTERS_PER_CALL = 1_000_000
_SECONDS_BEFORE_RETRIES = (0.5, 1.0, 2.0, 4.0, 8.0)
# These errors come from the code or the data, so a retry would only raise them again.
_PERMANENT_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    ImportError,
    LookupError,
    NameError,
    TypeError,
    ValueError,
)


class TextScorer(Scorer):
    """A scorer that calls a function on batches of whole texts, and retries calls that fail."""

    def __init__(
        self,
        predict: Callable[..., Any],
        name: str,
        targets: Sequence[str],
        is_raw: bool = False,
        are_cut: Callable[..., list[bool]] = lambda texts, *_: [False] * len(texts),
        meter: Meter | None = None,
        texts_per_call: int = TEXTS_PER_CALL,
    ) -> None:
        """Wrap a function from texts to scores.

        Args:
            predict: Takes texts, and then their contexts if they have any, and returns their scores.
            name: The classifier's name, for messages.
            targets: The labels whose scores are wanted, or none for its only score.
            is_raw: Whether the scores may be any finite numbers, and not only probabilities.
            are_cut: Takes what `predict` takes, and says which texts the classifier truncates.
            meter: The counter that is charged for each text.
            texts_per_call: The maximum number of texts in one call of `predict`.
        """
        self._predict, self._name, self._targets = predict, name, targets
        self._is_raw, self._are_cut = is_raw, are_cut
        self.meter, self._texts_per_call = meter or Meter(), texts_per_call

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Return the scores of each mask's text and of its rewrites with `words`, and which texts are cut."""
        return self.score_texts(variant_texts(masks, words)), self.are_cut([mask.passage for mask in masks])

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        """Return for each text whether the classifier truncates it, asking once for each distinct text."""
        if not texts:
            return []
        distinct = list(dict.fromkeys(texts))
        is_cut = dict(zip(distinct, self._are_cut(*pairs.classifier_arguments(distinct)), strict=True))
        return [is_cut[text] for text in texts]

    def score_texts(self, texts: Iterable[str]) -> Floats:
        """Return the texts' scores as [text, target], scoring each distinct text once, in bounded batches."""
        index_by_id: dict[bytes, int] = {}
        order = []
        scores = [np.empty((0, len(self._targets) or 1))]
        characters = 0
        batch: list[str] = []
        for text in texts:
            if (digest := text_id(text)) not in index_by_id:
                index_by_id[digest] = len(index_by_id)
                batch.append(text)
                characters += len(text)
                if len(batch) == self._texts_per_call or characters > _MAX_CHARACTERS_PER_CALL:
                    scores.append(self._call(batch))
                    batch, characters = [], 0
            order.append(index_by_id[digest])
        if batch:
            scores.append(self._call(batch))
        return np.concatenate(scores)[order]

    def _call(self, texts: list[str], waits: Sequence[float] = _SECONDS_BEFORE_RETRIES) -> Floats:
        """Charge the meter, call `predict` on one batch, and return its checked scores as [text, target].

        An error that may be transient is retried after each of the `waits`, in seconds. After that, or after
        a permanent error, the batch is halved down to the text that fails, which a `UsageError` then names.
        """
        self.meter.charge(len(texts))
        try:
            result = self._predict(*pairs.classifier_arguments(texts))
            # A generator does its work only as it is read.
            result = list(result) if isinstance(result, Iterator) else result
        except UsageError:
            raise
        except Exception as error:
            is_transient = not isinstance(error, _PERMANENT_ERRORS)
            if is_transient and waits:
                time.sleep(waits[0])
                return self._call(texts, waits[1:])
            if middle := len(texts) // 2:
                return np.concatenate([self._call(half, waits) for half in (texts[:middle], texts[middle:])])
            # A function that has never worked may simply have the wrong signature.
            advice = "" if self.forward_passes or is_transient else f" {CONTRACT}"
            text = quoted_excerpt(pairs.unpack_pair(texts[0]).text)
            raise UsageError(
                f"`classifier` {self._name} failed with {error!r} on the text {text}.{advice}"
            ) from error
        scores = target_scores(
            result, pairs.classifier_arguments(texts)[0], self._targets, self._name, self._is_raw
        )
        self.forward_passes += len(texts)
        return scores


def variant_texts(masks: Sequence[Mask], words: Sequence[list[str]]) -> Iterator[str]:
    """Yield each mask's passage, followed by that passage with each of the mask's `words` spliced in."""
    for mask, replacements in zip(masks, words, strict=True):
        yield mask.passage
        yield from map(mask.spliced, replacements)
