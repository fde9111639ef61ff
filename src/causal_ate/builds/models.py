"""The interface through which work in rounds asks the models. Its methods are used with `yield from`."""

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
    """The classifier and the replacer, as a generator that works in rounds sees them.

    It runs no model itself. Its methods yield requests and return the answers. It remembers the scores, so
    asking for a text again takes no round.
    """

    def __init__(self, n_targets: int = 1, allowance: int | None = None, reads_texts: bool = False) -> None:
        """Start with no known scores.

        Args:
            n_targets: The number of scores that the classifier gives a text.
            allowance: About how many texts a budget leaves for this work, or None with no budget.
            reads_texts: Whether the replacer is a masked LM, which can tell how well a word fits a text.
        """
        self.n_targets, self.allowance, self._reads_texts = n_targets, allowance, reads_texts
        self._targets, self._score_request = slice(None), Request(Operation.SCORE, ())
        self._known_scores: dict[str, Sequence[float]] = {}

    def needing_all(self, step: int, known: Mapping[str, Sequence[float]]) -> Self:
        """Return a copy of the models for which running out of budget is an error, and skips no text.

        It is for work that has checked its budget beforehand. Scores are stored after every `step` texts.
        `known` has the scores that an earlier job was given, by text.
        """
        view = copy.copy(self)
        view._score_request, view._known_scores = (
            replace(self._score_request, needs_all=True, step=step),
            dict(known),
        )
        return view

    @property
    def known(self) -> Mapping[str, Sequence[float]]:
        """The scores so far by text, with one score for each target."""
        return self._known_scores

    def of_target(self, target: int) -> Self:
        """Return a view of the same models whose `scores` gives only the target with this index."""
        view = copy.copy(self)
        view._targets = slice(target, target + 1)
        return view

    def all_scores(self, texts: Sequence[str], n_reserved: int = 0) -> Rounds[Floats]:
        """Return the scores of `texts` for every target, as an array of shape [text, target].

        A text that the classifier refuses, or that the budget does not reach, gets NaN. `n_reserved` texts of
        the budget are left for later work.
        """
        new_texts = [text for text in dict.fromkeys(texts) if text not in self._known_scores]
        rows = yield from _ask(replace(self._score_request, items=new_texts, n_reserved=n_reserved))
        self._known_scores |= {
            text: row for text, row in zip(new_texts, rows, strict=False) if row is not None
        }
        missing = [np.nan] * self.n_targets
        return np.reshape(
            [self._known_scores.get(text, missing) for text in texts], (len(texts), self.n_targets)
        )

    def scores(self, texts: Sequence[str]) -> Rounds[Floats]:
        """Return one score for each text: its target's, or the highest if no target was chosen."""
        highest: Floats = (yield from self.all_scores(texts))[:, self._targets].max(1)
        return highest

    def n_reached(self, texts: Sequence[str]) -> int:
        """Return how many of `texts`, from the first on, were scored before the budget ran out.

        Their scores must have been asked for already.
        """
        return next((index for index, text in enumerate(texts) if text not in self._known_scores), len(texts))

    def confirm(self, texts: Sequence[str]) -> Rounds[list[bool]]:
        """Return whether the score that each text was given is known to be that of today's classifier."""
        return (yield from _ask(Request(Operation.CONFIRM, texts)))

    def offers(self, masks: Sequence[Mask]) -> Rounds[list[Offer]]:
        """Return the replacer's proposed replacements for each mask."""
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
    """Yield a request and return its answer. A request with no items takes no round."""
    return (yield request) if len(request.items) else []
