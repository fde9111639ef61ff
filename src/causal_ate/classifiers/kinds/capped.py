"""A classifier under a repair's cap, named as REPAIR or as REPAIR+CLASSIFIER."""

import os
from dataclasses import fields, replace
from typing import Any

import numpy as np

from causal_ate.classifiers.cap import FAILED, Cap, named_cap
from causal_ate.classifiers.opening import inherited_activation, kind_of, learns, name_of, open_classifier
from causal_ate.classifiers.outputs import WithRefusals, choose_targets
from causal_ate.classifiers.protocol import Classifier, Options, plain_scorer
from causal_ate.classifiers.scorer import Scorer, TextScorer
from causal_ate.errors import UsageError
from causal_ate.networks.references import Placement
from causal_ate.runtime.hashing import fingerprint
from causal_ate.runtime.meter import Meter

_AS_ITS_CLASSIFIER = (
    *("targets", "activation", "cost", "is_known_by_revision", "shipped", "model", "warning"),
    *("texts_per_call", "default_budget", "may_refuse", "untestable", "saved_dtype", "needs_torch"),
)


class _RetryMeter(Meter):
    """Passes on to the cap's meter whatever its classifier is given beyond the first try of each text."""

    def __init__(self, outer: Classifier) -> None:
        super().__init__()
        self._outer, self.first_tries = outer, 0

    def charge(self, texts: int) -> None:
        retries, self.first_tries = texts - self.first_tries, max(self.first_tries - texts, 0)
        if retries > 0:
            self._outer.meter.charge(retries)


class Capped(Classifier):
    options = ("target", *(each.name for each in fields(Options) if each.name != "context_column"))

    @classmethod
    def recognises(cls, given: Any) -> bool:
        return named_cap(given) is not None

    def __init__(self, given: Any, options: Options) -> None:
        file, name = named_cap(given) or ("", "")
        if not os.path.exists(file):
            aside = os.path.join(os.path.dirname(file), FAILED)
            raise UsageError(f"That repair did not pass. If you accept its figures, name {aside} instead.")
        cap = Cap.load(file)
        kind = kind_of(name or cap.classifier, options.given())
        if not name and not (kind.is_known_by_revision and name_of(kind) == cap.kind):
            raise UsageError(
                f"No code is run and no address is called on a repair's word alone. Name its classifier too, "
                f"as in `classifier` {given}+{cap.classifier}."
            )
        if learns(kind):
            raise UsageError(f"`classifier` {name} exists only in a build, so it cannot be capped.")
        if cap.targets:
            chosen = choose_targets(cap.targets, options.targets or cap.targets, file, ordered=False)
            cap = replace(cap, limits={target: cap.limits[target] for target in chosen})
            options = replace(options, targets=chosen)
        if options.activation == "auto":
            options = replace(
                options, activation=inherited_activation(kind, cap.kind, cap.activation) or "auto"
            )
        self._cap, self._classifier = cap, open_classifier(name or cap.classifier, options)
        if len(self._classifier.targets) > len(cap.limits):
            raise UsageError(f"The repair {file} is of a single score. Give one `target`.")
        vars(self).update({each: getattr(self._classifier, each) for each in _AS_ITS_CLASSIFIER})
        self.name = f"{file}+{self._classifier.name}"
        self.revision = fingerprint([self._classifier.revision, cap.to_dict()])
        self.meter.charge(self._classifier.meter.spent)
        self._classifier.meter = self._retries = _RetryMeter(self)

    def predict(self, texts: list[str]) -> Any:
        return self._capped(plain_scorer(self._shared()), texts)

    def load(self, placement: Placement) -> Scorer:
        own = self._shared().load(placement)
        return TextScorer(
            lambda texts: self._capped(own, texts),
            self.name,
            self.targets,
            self.activation == "none",
            own.are_cut,
            self.meter,
            self.texts_per_call,
        )

    def _shared(self) -> Classifier:
        self._classifier.shared_folder = self.shared_folder
        return self._classifier

    def _capped(self, scorer: Scorer, texts: list[str]) -> WithRefusals:
        def rows_of(batch: list[str]) -> Any:
            self._retries.first_tries = len(set(batch))
            return scorer.score_texts(batch)

        scores = np.array(self._cap.scores(rows_of, texts))
        return WithRefusals(zip(self.targets or ["0"], scores.T, strict=True))
