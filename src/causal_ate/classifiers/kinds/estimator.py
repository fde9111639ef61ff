"""A fitted scikit-learn estimator, or anything else with `predict_proba`, that takes raw texts."""

import hashlib
from collections.abc import Sequence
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
    """A fitted estimator that the user gives as an object."""

    shipped: Shipped[Any]

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the object has `predict_proba`, or at least `fit` and `predict`."""
        # One that has only `predict` is recognised too, so that it can be told what it lacks.
        return hasattr(given, "predict_proba") or (hasattr(given, "fit") and hasattr(given, "predict"))

    def __init__(self, given: Any, options: Options, name: str | None = None) -> None:
        """Check that the estimator gives probabilities for raw texts, and choose its target class.

        Without a `target`, the positive class is inferred where that is safe. `name` is shown in place of the
        name of the estimator's type.
        """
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
            (n_columns,) = probabilities.shape[1:]
        except Exception as error:
            raise UsageError(
                f"`classifier` {self.name} gave no row of probabilities for each text: {error!r:.300}. It "
                "must be fitted and take raw texts, as a pipeline that starts with its vectorizer does."
            ) from error
        # SetFit's classes are those of its head. With several outputs, each has classes of its own.
        declared = getattr(getattr(given, "model_head", given), "classes_", ())
        classes = [str(label) for label in declared if not np.ndim(label)]
        self._classes = classes if len(classes) == n_columns else [str(column) for column in range(n_columns)]
        # Columns that add up to 1 are exclusive classes, of which the corpus's labels may name the positive
        # one. Otherwise they are independent labels, and only `target` can choose among them.
        are_classes = len(classes) == len(declared) and np.allclose(probabilities.sum(1), 1, atol=1e-4)
        can_infer_target = are_classes and n_columns in (len(classes), 2)
        requested: Sequence[str] = options.targets
        if not requested and can_infer_target:
            requested = _positive_class(self._classes, options.labels)
        self.targets = choose_targets(self._classes, requested, self.name)
        self.revision = _digest_of_arrays(given)

    def predict(self, texts: list[str]) -> Any:
        """Return the estimator's probabilities for the texts, as a column for each class."""
        return dict(zip(self._classes, _probabilities(self.shipped.open(), texts).T, strict=True))


def _probabilities(estimator: Any, texts: list[str]) -> Floats:
    """Return the estimator's `predict_proba` of the texts as an array of shape [text, class].

    An estimator of several yes-or-no outputs gets one column for each output, with the probability of yes.
    """
    result = estimator.predict_proba(texts)
    probabilities = np.array(result.tolist() if hasattr(result, "tolist") else result, float)
    return (
        probabilities[:, :, 1].T if probabilities.ndim == 3 and probabilities.shape[2] == 2 else probabilities
    )


def _positive_class(classes: list[str], labels: LabelRule) -> list[str]:
    """Return the estimator's positive class as a list of one, or an empty list if it is in doubt.

    It is the class that the corpus's label settings name as positive. Of two classes, it is otherwise the one
    that they do not name as negative, or else the second if both are numbers.
    """
    values = [label_value(name) for name in classes]
    named = [name for name, value in zip(classes, values, strict=True) if labels.named.get(value)]
    if len(named) == 1:
        # A corpus's 0 may be the model's 0, or may have been turned into 1 for training.
        return [] if values == [0, 1] and named == classes[:1] else named
    if len(classes) != 2:
        return []
    # Of two classes, the positive one is the one that is not named as negative.
    others = [name for name, value in zip(classes, values, strict=True) if labels.named.get(value, True)]
    if len(others) == 1 and values != [0, 1]:
        return others
    return classes[1:] if all(isinstance(value, float) for value in values) else []


def _digest_of_arrays(estimator: Any) -> str:
    """Return a hash of the estimator's arrays, which are its fitted weights.

    The rest of a pickle is left out, since it holds addresses, which differ between processes.
    """
    digest = hashlib.sha256()
    with suppress(Exception):  # one that cannot be pickled is known by its scores alone
        cloudpickle.dumps(estimator, protocol=5, buffer_callback=lambda array: digest.update(array.raw()))
    return digest.hexdigest()[:32]
