"""A probe: a set of texts, an edit that puts a word or a group into them, and a direction."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from causal_ate.builds.models import Models
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.direction import Direction
from causal_ate.runtime.rounds import Rounds

_Text = TypeVar("_Text")
_Subject = TypeVar("_Subject")


@dataclass(frozen=True)
class Probe(Generic[_Text, _Subject]):
    """Every subject goes into the same texts, so that subjects and classifiers compare in pairs."""

    texts: Sequence[_Text]
    edit: Callable[[_Text, _Subject], str]
    direction: Direction

    def scores(
        self, start: int, subjects: Sequence[Sequence[_Subject]], models: Models
    ) -> Rounds[list[Floats]]:
        """Score some edits in one round, and return the scores of each text's.

        `subjects` lists those to put into each text, from the text at `start` on. The edits are scored text
        by text, so that where a budget ends owes nothing to the scores, and the result stops at the last
        text that the budget reached whole.
        """
        edited = [
            self.edit(text, subject)
            for text, own in zip(self.texts[start:], subjects, strict=False)
            for subject in own
        ]
        ends = np.cumsum([len(own) for own in subjects], dtype=int)
        scores = yield from models.scores(edited)
        return np.split(scores, ends)[: np.searchsorted(ends, models.n_reached(edited), "right")]
