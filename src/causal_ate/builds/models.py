"""The models, as work in rounds sees them. Each method that needs them is used with `yield from`."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from causal_ate.estimator.arrays import Floats
from causal_ate.replacers.protocol import Offer
from causal_ate.runtime.rounds import Operation, Request, Rounds
from causal_ate.text.masks import Mask


class Models:
    """Makes the requests, and remembers the scores so that asking again takes no round."""

    def __init__(self, n_targets: int = 1, allowance: int | None = None, reads_texts: bool = False) -> None:
        """`allowance` is about what a budget leaves this work, and `reads_texts` is true of a masked LM."""
        self.n_targets, self.allowance, self._reads_texts = n_targets, allowance, reads_texts
        self._targets, self._scoring = slice(None), Request(Operation.SCORE, ())
        self._known: dict[str, Sequence[float]] = {}

    def needing_all(self, step: int, known: Mapping[str, Sequence[float]]) -> Self:
        """Return the models for work that has checked its budget beforehand, and can do without no text.

        Scores are stored after every `step` texts. `known` has those that an earlier job was given.
        """
        view = copy.copy(self)
        view._scoring, view._known = replace(self._scoring, needs_all=True, step=step), dict(known)
        return view

    @property
    def known(self) -> Mapping[str, Sequence[float]]:
        """Each text's scores so far."""
        return self._known

    def of_target(self, target: int) -> Self:
        """Return the same models, with `scores` giving only this target's."""
        view = copy.copy(self)
        view._targets = slice(target, target + 1)
        return view

    def all_scores(self, texts: Sequence[str], keep: int = 0) -> Rounds[Floats]:
        """Return [text, target], with NaN for a text that is refused or that the budget does not reach.

        `keep` texts of the budget are left for later work.
        """
        new = [text for text in dict.fromkeys(texts) if text not in self._known]
        rows = yield from _ask(replace(self._scoring, items=new, keep=keep))
        self._known |= {text: row for text, row in zip(new, rows, strict=False) if row is not None}
        missing = [np.nan] * self.n_targets
        return np.reshape([self._known.get(text, missing) for text in texts], (len(texts), self.n_targets))

    def scores(self, texts: Sequence[str]) -> Rounds[Floats]:
        """Return one score for each text: its target's, or the highest if no target was chosen."""
        highest: Floats = (yield from self.all_scores(texts))[:, self._targets].max(1)
        return highest

    def n_reached(self, texts: Sequence[str]) -> int:
        """Return how many of the first of these texts, which were asked for, the budget reached."""
        return next((place for place, text in enumerate(texts) if text not in self._known), len(texts))

    def confirm(self, texts: Sequence[str]) -> Rounds[list[bool]]:
        """Return whether the score that each text was given is known to be that of today's classifier."""
        return (yield from _ask(Request(Operation.CONFIRM, texts)))

    def offers(self, masks: Sequence[Mask]) -> Rounds[list[Offer]]:
        return (yield from _ask(Request(Operation.OFFER, masks)))

    def fits(self, masks: Sequence[Mask], words: Sequence[str]) -> Rounds[Floats]:
        """Return the probability that one of these words stands at each mask, or 0 with no masked LM."""
        if not self._reads_texts:
            return np.zeros(len(masks))
        return np.array((yield from _ask(Request(Operation.FIT, masks, words))), float)

    def vocabulary(self) -> Rounds[Sequence[str]]:
        """Return the words that the replacer knows, commonest first."""
        words: Sequence[str] = (yield Request(Operation.VOCABULARY, [None]))[0]
        return words


def _ask(request: Request) -> Rounds[list[Any]]:
    return (yield request) if len(request.items) else []
