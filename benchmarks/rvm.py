"""Time the relevance vector machine beside fastrvm, with the test error of each.

    python -m benchmarks.rvm [NAME ...]

Both get the same standardised rows, the same Gaussian kernel and an intercept.
"""

import argparse
from collections.abc import Callable

import fastrvm
import numpy as np
import pandas as pd

from benchmarks.datasets import load_frame
from benchmarks.measurement import print_header, print_row, run_isolated, time_call
from svmcli import estimators
from svmcli.utils.arrays import Floats

DEFAULT_DATA_NAMES = ("cps1988", "diamonds", "hi", "letter")


def sample_rows(name: str, row_count: int) -> tuple[Floats, Floats]:
    """Return `row_count` training rows followed by as many test rows."""
    frame = load_frame(name).sample(2 * row_count, random_state=0)
    x, y = pd.get_dummies(frame.iloc[:, :-1]).to_numpy(float), frame.iloc[:, -1]
    std = x[:row_count].std(axis=0)
    x = (x - x[:row_count].mean(axis=0)) / np.where(std > 0, std, 1.0)
    return x, (y == "yes" if y.nunique() == 2 else y).to_numpy()


def prepare_fit(implementation: str, x: Floats, y: Floats) -> Callable[[], str]:
    (x, x_test), (y, y_test) = np.split(x, 2), np.split(y, 2)
    name, gamma = "RVC" if y.dtype == bool else "RVR", 1 / x.shape[1]
    if implementation == "svmcli":
        estimator = getattr(estimators, name)(gamma=gamma, scale=False, keep_sentinels=True)
    else:
        estimator = getattr(fastrvm, name)(gamma=gamma, fit_intercept=True)

    def measure() -> str:
        seconds = time_call(lambda: estimator.fit(x, y), max_run_count=1)
        vector_count = len(estimator.support_ if implementation == "svmcli" else estimator.relevance_)
        mean_squared_error = np.mean((estimator.predict(x_test).astype(float) - y_test) ** 2)
        error = f"{mean_squared_error:.1%}" if y.dtype == bool else f"RMSE {mean_squared_error**0.5:.4f}"
        return f"{seconds:.1f} s, {vector_count} vectors, {error}"

    return measure


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=DEFAULT_DATA_NAMES, help="from benchmarks/datasets.py")
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--timeout", type=float, default=30)
    arguments = parser.parse_args()
    implementations = ("svmcli", "fastrvm")
    print_header("rvm", "Data", "Features", *implementations)
    for name in arguments.names:
        x, y = sample_rows(name, arguments.rows)
        results = [
            run_isolated(prepare_fit, module, x, y, timeout=arguments.timeout) for module in implementations
        ]
        print_row(name, x.shape[1], *(result or f"> {arguments.timeout:g} s" for result in results))


if __name__ == "__main__":
    main()
