"""A kernel given as a function, whose values the model treats as a precomputed kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import indexable

from svmcli.errors import DataError
from svmcli.estimators.validation import validate_kernel_values
from svmcli.utils.arrays import Floats
from svmcli.utils.linalg import to_dense

type KernelFunction = Callable[[Any, Any], Any]


@dataclass(frozen=True)
class CallableKernel:
    function: KernelFunction
    training_rows: Any  # As given to `fit`: they need not be numbers.

    def check_dimensions(self, rows: Any) -> None:
        if getattr(rows, "ndim", None) == 1 and getattr(self.training_rows, "ndim", None) == 2:
            raise DataError("X is 1-D, but was 2-D in fit. Reshape your data: one row is X.reshape(1, -1).")

    def compute_matrix(self, rows: Any) -> Floats:
        (rows,), (training_rows,) = indexable(rows), indexable(self.training_rows)
        values = self.function(rows, training_rows)
        expected_shape = _count_rows(rows), _count_rows(training_rows)
        if np.shape(values) != expected_shape:
            raise DataError(
                f"kernel(X, Y) must return a matrix of shape {expected_shape}, not {np.shape(values)}."
            )
        return to_dense(validate_kernel_values(values))


def _count_rows(rows: Any) -> int:
    return rows.shape[0] if hasattr(rows, "shape") else len(rows)
