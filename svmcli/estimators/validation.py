"""scikit-learn's input validation, made safe for threads.

Its functions use `warnings.catch_warnings`, which replaces the process-wide filters. If calls in two threads
overlap, the later one restores the temporary filters of the earlier one. pandas does the same, so the
estimators also hold `warning_filters_lock` while they encode a data frame.
"""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_array, column_or_1d, validate_data

from svmcli.errors import DataError
from svmcli.utils.arrays import Matrix

warning_filters_lock = threading.RLock()


def validate_features(estimator: BaseEstimator, X: Any, *, reset: bool, allow_nan: bool) -> Matrix:
    ensure_finite = "allow-nan" if allow_nan else True
    with warning_filters_lock:
        return validate_data(
            estimator, X, reset=reset, accept_sparse="csr", dtype=np.float64, ensure_all_finite=ensure_finite
        )


def validate_targets(estimator: BaseEstimator, y: Any, *, are_labels: bool) -> NDArray[Any]:
    if y is None:
        raise DataError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    with warning_filters_lock:
        targets = column_or_1d(y, warn=True)
        assert_all_finite(targets, input_name="y")
        if are_labels:
            check_classification_targets(targets)
    return targets


def validate_kernel_values(values: Any) -> Matrix:
    with warning_filters_lock:
        return check_array(values, accept_sparse=True, dtype=np.float64, input_name="kernel(X, Y)")
