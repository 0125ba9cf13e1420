"""Type aliases for the arrays that modules exchange."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[Any]  # float64, or float32 in single-precision kernel products.
type Indices = NDArray[np.intp]
type Mask = NDArray[np.bool_]
# One row per sample: a float64 ndarray, or a scipy.sparse.csr_array for wide sparse data.
type Matrix = Any
