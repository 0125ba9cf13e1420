"""svmcli and its peers as estimators with the same parameters, tolerance and cores."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from benchmarks.measurement import get_peak_memory_mb, time_call
from benchmarks.workloads import EPSILON, Workload
from svmcli.kernels.functions import Kernel

PREDICTED_ROW_COUNT = 10_000
WARM_UP_ROW_COUNT = 1500
ESTIMATOR_NAMES = {
    "svc": "SVC",
    "svr": "SVR",
    "nu-svc": "NuSVC",
    "nu-svr": "NuSVR",
    "rn": "RN",
    "one-class": "OneClassSVM",
}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_memory_mb: float
    predict_seconds: float | None
    test_score: float | None
    # The solution of a binary or regression fit: β for every row, or w.
    beta: np.ndarray | None
    w: np.ndarray | None
    b: float


def make_kernel(workload: Workload, feature_count: int) -> Kernel:
    gamma = None if workload.kernel == "linear" else workload.gamma_factor / feature_count
    return Kernel("poly", gamma, 3, 1.0) if workload.kernel == "poly" else Kernel(workload.kernel, gamma)


def _make_estimator(implementation: str, workload: Workload, feature_count: int) -> Any:
    kernel = make_kernel(workload, feature_count).to_dict()
    parameters: dict[str, Any] = {"kernel": kernel.pop("name"), **kernel, "tol": workload.tol}
    parameters |= {} if workload.kind in ("nu-svc", "one-class") else {"C": workload.C}
    parameters |= (
        {"nu": workload.nu} if workload.nu else {"epsilon": EPSILON} if workload.kind == "svr" else {}
    )
    if implementation == "svmcli":
        from svmcli import estimators

        parameters |= {"bias": False} if "KernelRidge" in workload.peers else {}
        parameters |= {"rank": workload.rank} if workload.rank else {}
        parameters |= {"solver": workload.solver} if workload.solver != "auto" else {}
        return getattr(estimators, ESTIMATOR_NAMES[workload.kind])(
            **parameters, scale=False, keep_sentinels=True
        )
    if implementation == "KernelRidge":
        from sklearn.kernel_ridge import KernelRidge

        return KernelRidge(alpha=1 / (2 * workload.C), kernel=workload.kernel, gamma=parameters["gamma"])
    if implementation.startswith("Nystroem"):
        from sklearn.kernel_approximation import Nystroem
        from sklearn.pipeline import make_pipeline

        features = Nystroem(gamma=parameters["gamma"], n_components=workload.rank, random_state=0)
        make_linear = _make_sgd_estimator if implementation.endswith("SGD") else _make_linear_estimator
        return make_pipeline(features, make_linear(workload))
    if implementation == "LIBLINEAR":
        return _make_linear_estimator(workload)
    if implementation == "oneDAL":
        from sklearnex import svm
    else:
        from sklearn import svm
    return getattr(svm, ESTIMATOR_NAMES[workload.kind])(**parameters, cache_size=2000)


def _make_sgd_estimator(workload: Workload) -> Any:
    from sklearn.linear_model import SGDClassifier, SGDRegressor

    assert workload.row_count
    parameters = {"alpha": 1 / (workload.C * workload.row_count), "random_state": 0}
    if workload.kind == "svc":
        return SGDClassifier(loss="hinge", **parameters)
    return SGDRegressor(loss="epsilon_insensitive", epsilon=EPSILON, **parameters)


def _make_linear_estimator(workload: Workload) -> Any:
    from sklearn.linear_model import Ridge
    from sklearn.svm import LinearSVC, LinearSVR

    if workload.kind == "rn":
        return Ridge(alpha=1 / (2 * workload.C), solver="cholesky", copy_X=False)
    parameters = {"C": workload.C, "tol": workload.tol, "random_state": 0}
    return (
        LinearSVC(loss="hinge", **parameters)
        if workload.kind == "svc"
        else LinearSVR(epsilon=EPSILON, **parameters)
    )


def prepare_measurement(
    implementation: str, workload: Workload, path: str, time_budget: float, times_prediction: bool
) -> Callable[[], Measurement]:
    with np.load(path) as arrays:
        x, y, x_test, y_test = (arrays[name] for name in ("x", "y", "x_test", "y_test"))
    estimator = _make_estimator(implementation, workload, x.shape[1])
    warnings.simplefilter("ignore")
    # Imports and loading compiled code are not timed, for any implementation.
    step = len(y) // WARM_UP_ROW_COUNT + 1
    warm_up = clone(estimator).set_params(**{"solver": "smo"} if implementation == "svmcli" else {})
    warm_up.fit(x[::step], y[::step]).predict(x[:100])

    def measure() -> Measurement:
        seconds = time_call(lambda: estimator.fit(x, y), time_budget)
        peak_memory_mb, predict_seconds, beta, w = get_peak_memory_mb(), None, None, None
        if times_prediction:
            predict_seconds = time_call(lambda: estimator.predict(x[:PREDICTED_ROW_COUNT]), time_budget)
        if workload.rank:
            return Measurement(
                seconds, peak_memory_mb, None, estimator.score(x_test, y_test), None, None, 0.0
            )
        if workload.kernel == "linear":
            w = np.ravel(estimator.coef_)
        elif not workload.is_classification or y.max() == 1:
            beta = np.zeros(len(y))
            beta[getattr(estimator, "support_", slice(None))] = np.ravel(estimator.dual_coef_)
        b = float(np.ravel(getattr(estimator, "intercept_", 0.0))[0])
        return Measurement(seconds, peak_memory_mb, predict_seconds, None, beta, w, b)

    return measure
