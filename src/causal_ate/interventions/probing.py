"""What the word probes and the review by group share: putting words or groups into the same templates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from causal_ate.builds.models import Models
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.direction import Direction
from causal_ate.runtime.rounds import Rounds

_Template = TypeVar("_Template")
_Subject = TypeVar("_Subject")


@dataclass(frozen=True)
class Probe(Generic[_Template, _Subject]):
    """Some templates, and the way to put a subject, which is a word or a group, into one of them.

    Every subject goes into the same templates, so that subjects and classifiers can be compared in pairs.
    """

    templates: Sequence[_Template]
    fill: Callable[[_Template, _Subject], str]
    direction: Direction  # in which a change of score is a fault: up in harmless texts, down in abusive ones

    def scores(
        self, start: int, subjects_by_template: Sequence[Sequence[_Subject]], models: Models
    ) -> Rounds[list[Floats]]:
        """Fill some templates with their subjects, and score all those texts in one round.

        The texts are scored template by template, so that the point where a budget runs out does not depend
        on the scores.

        Args:
            start: The index of the first template to fill.
            subjects_by_template: The subjects to put into that template, and into each one after it.
            models: Gives the scores of one target.

        Returns:
            An array of shape [subject] for each template, up to the last that the budget covered in full.
        """
        texts = [
            self.fill(template, subject)
            for template, subjects in zip(self.templates[start:], subjects_by_template, strict=False)
            for subject in subjects
        ]
        ends = np.cumsum([len(subjects) for subjects in subjects_by_template], dtype=int)
        scores = yield from models.scores(texts)
        n_complete = np.searchsorted(ends, models.n_reached(texts), "right")
        return np.split(scores, ends)[:n_complete]
