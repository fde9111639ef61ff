"""An estimator in a joblib or pickle file. Loading one runs code, so only the user may name it."""

import os
from typing import Any

from causal_ate.classifiers.kinds.estimator import Estimator
from causal_ate.classifiers.protocol import Options
from causal_ate.errors import UsageError
from causal_ate.runtime import storage

_ENDINGS = (".joblib", ".joblib.gz", ".pkl", ".pkl.gz", ".pickle")


class SavedEstimator(Estimator):
    """A fitted estimator that the user gives as a file."""

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave a path with the ending of a joblib or pickle file."""
        return isinstance(given, str | os.PathLike) and os.fsdecode(given).lower().endswith(_ENDINGS)

    def __init__(self, given: str | os.PathLike[str], options: Options) -> None:
        """Load the estimator from its file, and check it as one that was given as an object."""
        import joblib

        location = storage.absolute(given)
        try:
            with storage.open_binary(location) as stream:
                estimator = joblib.load(stream)
        except Exception as error:  # unpickling can raise anything
            raise UsageError(
                f"`classifier` {location} cannot be loaded: {error!r:.300}. Save the fitted pipeline with "
                "joblib.dump, and install the libraries that it needs."
            ) from error
        super().__init__(estimator, options, location)
