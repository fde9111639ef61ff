"""A loaded classifier: how it scores texts and measures masks."""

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
from causal_ate.estimator.subsampling import checked_draws, drawn
from causal_ate.replacers.protocol import Proposer
from causal_ate.runtime.hashing import text_id
from causal_ate.runtime.meter import Meter
from causal_ate.text import pairs
from causal_ate.text.display import quoted
from causal_ate.text.masks import Mask, Replacements

_BLANK_REACH = 16


class Scorer(ABC):
    """Scores have a row for each text and a column for each target. Texts are as `text.pairs` packs them."""

    forward_passes = backward_passes = 0

    @abstractmethod
    def score_texts(self, texts: Sequence[str]) -> Floats: ...

    @abstractmethod
    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        """Each mask's text, and then that text with each of its words. Also whether the text was cut."""

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        """Whether it reads only a part of each."""
        return [False] * len(texts)

    def proxy(self, masks: Sequence[Mask]) -> tuple[Floats, Floats]:
        """Each mask's score, and a proxy for its effect that needs no replacement: that of deleting it."""
        # A classifier may well fail on a blank text.
        words = [[] if _is_whole_text(mask) else [""] for mask in masks]
        scores, _ = self.score_variants(masks, words)
        ends = np.cumsum([1 + len(each) for each in words])
        own = scores[np.append(0, ends[:-1])]
        # A refused deletion only leaves the proxy at 0, and a refused text has none.
        return own, equations.replacement_effect(
            own, np.where(np.isnan(scores[ends - 1]), own, scores[ends - 1])
        )

    def measure(self, masks: Sequence[Mask], proposer: Proposer, flag_at: float) -> list[Measurement]:
        offers = proposer.offers(masks)
        used = [
            drawn(offer.used, mask.depth, mask.random_bits) for offer, mask in zip(offers, masks, strict=True)
        ]
        return self._measure_with(masks, used, [offer.shown for offer in offers], flag_at)

    def _measure_with(
        self,
        masks: Sequence[Mask],
        used: Sequence[Replacements],
        shown: Sequence[Replacements],
        flag_at: float,
    ) -> list[Measurement]:
        scores, windowed = self.score_variants(masks, [each.words for each in used])
        # Arrays are [mask, target, replacement]. A mask with fewer repeats its last, with no weight.
        sizes = np.array([len(each.words) for each in used])
        starts, slots = np.cumsum(1 + sizes) - 1 - sizes, np.arange(sizes.max())
        original = scores[starts][:, :, None]
        replaced = scores[starts[:, None] + 1 + np.minimum(slots, sizes[:, None] - 1)].transpose(0, 2, 1)
        shares = np.zeros((len(masks), len(slots)))
        shares[slots < sizes[:, None]] = [share for each in used for share in each.probabilities]
        # The other rewrites share the weight of a refused one. If none is left, the effect is NaN.
        is_refused = np.isnan(replaced).any(1)
        shares[is_refused], replaced = 0, np.nan_to_num(replaced)
        totals = shares.sum(1, keepdims=True)
        shares = (shares / np.where(totals > 0, totals, np.nan))[:, None]

        effects = equations.treatment_effect(original, replaced, shares)
        flips = equations.treatment_effect(flagged(original, flag_at), flagged(replaced, flag_at), shares)
        # The replacement nearest to the mean, and of those that are about as near, the likeliest.
        distances = np.abs(original - effects[:, :, None] - replaced).round(2)
        typical = np.where(is_refused[:, None], np.inf, distances).argmin(2)
        typical_scores = np.take_along_axis(replaced, typical[:, :, None], 2)[:, :, 0]
        words = [[each.words[slot] for slot in row] for each, row in zip(used, typical.tolist(), strict=True)]
        columns = (values.tolist() for values in (original[:, :, 0], effects, flips, typical_scores))
        windowed = [cut or each.windowed for cut, each in zip(windowed, shown, strict=True)]
        by_draws = map(_effects_by_draws, masks, used, original, replaced)
        return list(map(Measurement, *columns, words, windowed, shown, by_draws))


def _is_whole_text(mask: Mask) -> bool:
    before, after = mask.sides(None if pairs.is_packed(mask.passage) else _BLANK_REACH)
    return not (before + pairs.unpacked(after).text).strip()


def _effects_by_draws(
    mask: Mask, used: Replacements, original: Floats, replaced: Floats
) -> list[float] | None:
    if not (draws := checked_draws(mask.depth)):
        return None
    words, weights, _ = drawn(used, draws, mask.random_bits)
    scores, shares = replaced[:, [used.words.index(word) for word in words]], np.divide(weights, sum(weights))
    return list(equations.treatment_effect(original, scores, shares).tolist())


TEXTS_PER_CALL = 64
_CHARACTERS_PER_CALL = 1_000_000
_SECONDS_BEFORE_RETRIES = (0.5, 1.0, 2.0, 4.0, 8.0)
# These come of code or data, so they would come again.
_MISTAKES = (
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
        """Raw scores need not be probabilities. `are_cut` tells which texts it reads only in part.

        It and `predict` take texts, and then their contexts if they have any.
        """
        self._predict, self._name, self._targets = predict, name, targets
        self._is_raw, self._are_cut = is_raw, are_cut
        self.meter, self._texts_per_call = meter or Meter(), texts_per_call

    def score_variants(self, masks: Sequence[Mask], words: Sequence[list[str]]) -> tuple[Floats, list[bool]]:
        return self.score_texts(variants(masks, words)), self.are_cut([mask.passage for mask in masks])

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        distinct = list(dict.fromkeys(texts))
        found = dict(zip(distinct, self._are_cut(*pairs.arguments(distinct)), strict=True)) if texts else {}
        return [found[text] for text in texts]

    def score_texts(self, texts: Iterable[str]) -> Floats:
        """From calls of bounded size, with each distinct text in one of them."""
        places: dict[bytes, int] = {}
        order, scores, characters = [], [np.empty((0, len(self._targets) or 1))], 0
        waiting: list[str] = []
        for text in texts:
            if (digest := text_id(text)) not in places:
                places[digest] = len(places)
                waiting.append(text)
                characters += len(text)
                if len(waiting) == self._texts_per_call or characters > _CHARACTERS_PER_CALL:
                    scores.append(self._call(waiting))
                    waiting, characters = [], 0
            order.append(places[digest])
        if waiting:
            scores.append(self._call(waiting))
        return np.concatenate(scores)[order]

    def _call(self, texts: list[str], waits: Sequence[float] = _SECONDS_BEFORE_RETRIES) -> Floats:
        """Tries again while the fault may pass. Then halves the texts, down to the one that fails."""
        self.meter.charge(len(texts))
        try:
            result = self._predict(*pairs.arguments(texts))
            # A generator does its work only as it is read.
            result = list(result) if isinstance(result, Iterator) else result
        except UsageError:
            raise
        except Exception as error:
            may_pass = not isinstance(error, _MISTAKES)
            if may_pass and waits:
                time.sleep(waits[0])
                return self._call(texts, waits[1:])
            if middle := len(texts) // 2:
                return np.concatenate([self._call(half, waits) for half in (texts[:middle], texts[middle:])])
            advice = "" if self.forward_passes or may_pass else f" {CONTRACT}"
            text = quoted(pairs.unpacked(texts[0]).text)
            raise UsageError(
                f"`classifier` {self._name} failed with {error!r} on the text {text}.{advice}"
            ) from error
        scores = target_scores(result, pairs.arguments(texts)[0], self._targets, self._name, self._is_raw)
        self.forward_passes += len(texts)
        return scores


def variants(masks: Sequence[Mask], words: Sequence[list[str]]) -> Iterator[str]:
    for mask, replacements in zip(masks, words, strict=True):
        yield mask.passage
        yield from map(mask.spliced, replacements)
