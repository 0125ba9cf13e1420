"""Time `svmcli inspect` beside scikit-learn's permutation_importance on its SVC.

python -m benchmarks.importance [--rows 5000] [--data letter hi] [--jobs 2]

Both sides fit the same machine on one sample, and inspect it on another with 5 repeats and the same cores.
svmcli is timed as a whole process. scikit-learn is timed for the call alone, in threads: LIBSVM releases the
GIL, so worker processes would only add their start-up.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import joblib
import pandas as pd
from sklearn.inspection import permutation_importance
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from benchmarks.measurement import print_header, print_row, run_python
from benchmarks.tune import sample_numeric_frame

REPEAT_COUNT = 5


def measure_call[T](function: Callable[[], T]) -> tuple[T, float, float]:
    """Return the result, the elapsed seconds, and the CPU seconds of this process and its children."""
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    return function(), time.perf_counter() - start, sum(os.times()[:4]) - cpu_start


def compare_importances(name: str, row_count: int, jobs: int, directory: Path) -> None:
    frame = sample_numeric_frame(name, 2 * row_count)
    train, test = frame[:row_count], frame[row_count:]
    train_path, test_path, model_path = (directory / name for name in ("train.csv", "test.csv", "model.json"))
    train.to_csv(train_path, index=False)
    test.to_csv(test_path, index=False)
    features = list(frame.columns[:-1])
    gamma = 1 / len(features)
    run_python("-m", "svmcli", "fit", train_path, "--kind", "svc", "--gamma", gamma, "-o", model_path)
    command = [
        "-m",
        "svmcli",
        "inspect",
        model_path,
        test_path,
        "--repeats",
        REPEAT_COUNT,
        "--jobs",
        jobs,
        "--json",
    ]
    run_python(*command)  # The first run after installation compiles the kernel code.
    output, seconds, cpu_seconds = measure_call(lambda: run_python(*command))

    scaler = StandardScaler().fit(train[features])
    peer = SVC(gamma=gamma).fit(scaler.transform(train[features]), train.target)
    x = scaler.transform(test[features])
    with joblib.parallel_config("threading"):
        peer_result, peer_seconds, peer_cpu_seconds = measure_call(
            lambda: permutation_importance(
                peer, x, test.target, n_repeats=REPEAT_COUNT, n_jobs=jobs, random_state=0
            )
        )
    means = pd.DataFrame(json.loads(output)["importances"]).set_index("feature")["mean"]
    difference = (means - pd.Series(peer_result.importances_mean, features)).abs().max()
    print_row(
        name,
        f"{row_count:,} × {len(features)}",
        *(
            f"{value:.1f}"
            for value in (seconds, peer_seconds, peer_seconds / seconds, peer_cpu_seconds / cpu_seconds)
        ),
        f"{means.max():.3f}",
        f"{difference:.3f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000])
    parser.add_argument("--data", nargs="+", default=["letter", "hi"])
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    times = ("svmcli, s", "scikit-learn, s", "Ratio", "CPU time ratio")
    print_header("inspect", "Data", "Size", *times, "Largest importance", "Largest difference")
    with tempfile.TemporaryDirectory() as directory:
        for row_count in arguments.rows:
            for name in arguments.data:
                compare_importances(name, row_count, arguments.jobs, Path(directory))


if __name__ == "__main__":
    main()
