"""Type aliases for the NumPy arrays that the estimator passes around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]  # positions or counts
Booleans = NDArray[np.bool_]
