"""A classifier with a repair's rule applied, which the user names as REPAIR or as REPAIR+CLASSIFIER."""

import os
from dataclasses import fields, replace
from typing import Any

import numpy as np

from causal_ate.classifiers.cap import FAILED_FOLDER, Cap, parse_repair_name
from causal_ate.classifiers.opening import (
    inherited_activation,
    is_fitted_on_corpus,
    kind_name,
    kind_of,
    open_classifier,
)
from causal_ate.classifiers.outputs import WithRefusals, choose_targets
from causal_ate.classifiers.protocol import Classifier, Options, plain_scorer
from causal_ate.classifiers.scorer import Scorer, TextScorer
from causal_ate.errors import UsageError
from causal_ate.networks.references import Placement
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.meter import Meter


class _RetryMeter(Meter):
    """The inner classifier's meter, which passes only its retries on to the capped classifier's meter.

    A budget counts the texts that the capped classifier is given, and those have been charged already.
    """

    def __init__(self, outer: Classifier) -> None:
        super().__init__()
        self._outer = outer
        self.first_tries = 0  # the texts of the current batch that have not been sent yet

    def charge(self, texts: int) -> None:
        """Count `texts` against the batch's first tries, and charge any beyond those to the outer meter."""
        retries = texts - self.first_tries
        self.first_tries = max(self.first_tries - texts, 0)
        if retries > 0:
            self._outer.meter.charge(retries)


class Capped(Classifier):
    """A classifier that scores texts and their rewrites with an inner one, and applies a repair's rule."""

    options = ("target", *(option.name for option in fields(Options) if option.name != "context_column"))

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the `classifier` setting names a repair's cap, alone or before "+CLASSIFIER"."""
        return parse_repair_name(given) is not None

    def __init__(self, given: Any, options: Options) -> None:
        """Load the cap that `given` names, and open the classifier that it applies to.

        That classifier is the one after the "+". With none there, it is the one that the cap records,
        provided that opening it runs none of the user's code and calls no address.
        """
        repair_name = parse_repair_name(given)
        assert repair_name
        file, name = repair_name
        if not os.path.exists(file):
            failed = os.path.join(os.path.dirname(file), FAILED_FOLDER)
            raise UsageError(f"That repair did not pass. If you accept its figures, name {failed} instead.")
        cap = Cap.load(file)
        kind = kind_of(name or cap.classifier, options.changed_keywords())
        if not name and not (kind.is_known_by_revision and kind_name(kind) == cap.kind):
            raise UsageError(
                "For safety, no code is run and no address is called just because a repair's file names it. "
                f"Name its classifier too, as in `classifier` {given}+{cap.classifier}."
            )
        if is_fitted_on_corpus(kind):
            raise UsageError(f"`classifier` {name} exists only in a build, so it cannot be capped.")
        if cap.targets:
            targets = choose_targets(cap.targets, options.targets or cap.targets, file, ordered=False)
            cap = replace(cap, limits={target: cap.limits[target] for target in targets})
            options = replace(options, targets=targets)
        if options.activation == "auto":
            activation = inherited_activation(kind, cap.kind, cap.activation)
            options = replace(options, activation=activation or "auto")
        self._cap, self._inner = cap, open_classifier(name or cap.classifier, options)
        if len(self._inner.targets) > len(cap.limits):
            raise UsageError(f"The repair {file} is of a single score. Give one `target`.")
        self._copy_attributes(self._inner)
        self.name = f"{file}+{self._inner.name}"
        self.revision = fingerprint([self._inner.revision, cap.to_dict()])
        self.meter.charge(self._inner.meter.spent)
        self._inner.meter = self._retry_meter = _RetryMeter(self)

    def _copy_attributes(self, inner: Classifier) -> None:
        """Copy the attributes of the inner classifier that a cap leaves as they are, such as its cost."""
        self.targets = inner.targets
        self.activation = inner.activation
        self.cost = inner.cost
        self.is_known_by_revision = inner.is_known_by_revision
        self.shipped = inner.shipped
        self.model = inner.model
        self.warning = inner.warning
        self.texts_per_call = inner.texts_per_call
        self.default_budget = inner.default_budget
        self.may_refuse = inner.may_refuse
        self.untestable = inner.untestable
        self.saved_dtype = inner.saved_dtype
        self.needs_torch = inner.needs_torch

    def predict(self, texts: list[str]) -> Any:
        """Return the texts' repaired scores by target, using the inner classifier's plain call."""
        return self._repaired_scores(plain_scorer(self._inner_with_shared_folder()), texts)

    def load(self, placement: Placement) -> Scorer:
        """Load the inner classifier on a worker, and return a scorer that applies the rule to its scores."""
        inner_scorer = self._inner_with_shared_folder().load(placement)
        return TextScorer(
            lambda texts: self._repaired_scores(inner_scorer, texts),
            self.name,
            self.targets,
            self.activation == "none",
            inner_scorer.are_cut,
            self.meter,
            self.texts_per_call,
        )

    def _inner_with_shared_folder(self) -> Classifier:
        """Return the inner classifier, after giving it this one's `shared_folder`, which is set late."""
        self._inner.shared_folder = self.shared_folder
        return self._inner

    def _repaired_scores(self, scorer: Scorer, texts: list[str]) -> WithRefusals:
        """Return each target's repaired scores of `texts`. `scorer` is the inner classifier's."""

        def score_texts(batch: list[str]) -> Any:
            self._retry_meter.first_tries = len(set(batch))
            return scorer.score_texts(batch)

        scores = np.array(self._cap.scores(score_texts, texts))
        return WithRefusals(zip(self.targets or ["0"], scores.T, strict=True))
