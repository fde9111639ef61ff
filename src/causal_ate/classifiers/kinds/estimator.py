"""A fitted scikit-learn estimator, or anything else with `predict_proba`, that takes raw texts."""

import hashlib
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np

from causal_ate.classifiers.outputs import choose_targets
from causal_ate.classifiers.protocol import CHECK_TEXTS, Classifier, Options
from causal_ate.corpus.labels import LabelRule, label_value
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.runtime.shipping import Shipped


class Estimator(Classifier):
    shipped: Shipped[Any]

    @classmethod
    def recognises(cls, given: Any) -> bool:
        # One that has only `predict` is recognised too, so that it can be told what it lacks.
        return hasattr(given, "predict_proba") or (hasattr(given, "fit") and hasattr(given, "predict"))

    def __init__(self, given: Any, options: Options, name: str | None = None) -> None:
        super().__init__(given, options)
        self.name = name or type(given).__name__
        if not hasattr(given, "predict_proba"):
            raise UsageError(
                f"`classifier` {self.name} has no predict_proba. Wrap it in scikit-learn's "
                "CalibratedClassifierCV, or give a function from texts to probabilities."
            )
        self.shipped = Shipped(given, type(given).__module__)
        self.meter.charge(len(CHECK_TEXTS))
        try:
            probabilities = _probabilities(given, list(CHECK_TEXTS))
            (columns,) = probabilities.shape[1:]
        except Exception as error:
            raise UsageError(
                f"`classifier` {self.name} gave no row of probabilities for each text: {error!r:.300}. It "
                "must be fitted and take raw texts, as a pipeline that starts with its vectorizer does."
            ) from error
        # SetFit's classes are those of its head. With several outputs, each has classes of its own.
        own = getattr(getattr(given, "model_head", given), "classes_", ())
        classes = [str(each) for each in own if not np.ndim(each)]
        self._classes = classes if len(classes) == columns else [str(column) for column in range(columns)]
        # Columns that add up to 1 are classes, and otherwise labels, which no label of the corpus names.
        are_classes = len(classes) == len(own) and np.allclose(probabilities.sum(1), 1, atol=1e-4)
        is_known = are_classes and columns in (len(classes), 2)
        requested = options.targets or (_positive_class(self._classes, options.labels) if is_known else ())
        self.targets = choose_targets(self._classes, requested, self.name)
        self.revision = _digest_of_arrays(given)

    def predict(self, texts: list[str]) -> Any:
        return dict(zip(self._classes, _probabilities(self.shipped.open(), texts).T, strict=True))


def _probabilities(estimator: Any, texts: list[str]) -> Floats:
    """[text, class]. A classifier of several yes-or-no outputs gets a column for each output."""
    result = estimator.predict_proba(texts)
    found = np.array(result.tolist() if hasattr(result, "tolist") else result, float)
    return found[:, :, 1].T if found.ndim == 3 and found.shape[2] == 2 else found


def _positive_class(classes: list[str], labels: LabelRule) -> list[str]:
    """The class that the corpus's labels name, or else the second of two numbers. Otherwise none."""
    values = [label_value(each) for each in classes]
    named = [each for each, value in zip(classes, values, strict=True) if labels.named.get(value)]
    if len(named) == 1:
        # A corpus's 0 may be the model's 0, or may have been turned into 1 for training.
        return [] if values == [0, 1] and named == classes[:1] else named
    if len(classes) != 2:
        return []
    others = [each for each, value in zip(classes, values, strict=True) if labels.named.get(value, True)]
    if len(others) == 1 and values != [0, 1]:
        return others
    return classes[1:] if all(isinstance(value, float) for value in values) else []


def _digest_of_arrays(estimator: Any) -> str:
    """Of its fitted weights. The rest of a pickle holds addresses, which differ between processes."""
    digest = hashlib.sha256()
    with suppress(Exception):  # one that cannot be pickled is known by its scores alone
        cloudpickle.dumps(estimator, protocol=5, buffer_callback=lambda array: digest.update(array.raw()))
    return digest.hexdigest()[:32]
