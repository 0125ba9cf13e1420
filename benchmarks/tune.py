"""Time `svmcli tune` beside scikit-learn's GridSearchCV: the same file, grid and cores, as whole processes.

python -m benchmarks.tune [--rows 5000 20000] [--data letter hi cps1988] [--jobs 2]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.datasets import load_frame
from benchmarks.measurement import print_header, print_row, run_python

COSTS = (0.1, 1, 10, 100)
GAMMA_FACTORS = (0.25, 1, 4)
EPSILON = 0.1


def sample_numeric_frame(name: str, row_count: int) -> pd.DataFrame:
    """Encode categories as numbers, so that both sides standardise the same columns."""
    frame = load_frame(name).sample(row_count, random_state=0)
    return pd.get_dummies(frame.iloc[:, :-1], dtype=float).assign(target=frame.iloc[:, -1])


def list_gammas(frame: pd.DataFrame) -> list[float]:
    return [factor / (frame.shape[1] - 1) for factor in GAMMA_FACTORS]


def is_regression(frame: pd.DataFrame) -> bool:
    return frame.target.dtype == float


def run_grid_search(path: str, jobs: int) -> None:
    from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC, SVR

    frame = pd.read_csv(path)
    machine, splitter = (SVR(epsilon=EPSILON), KFold) if is_regression(frame) else (SVC(), StratifiedKFold)
    search = GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("svm", machine.set_params(cache_size=2000 / jobs))]),
        {"svm__C": COSTS, "svm__gamma": list_gammas(frame)},
        cv=splitter(5, shuffle=True, random_state=0),
        n_jobs=jobs,
    )
    print(json.dumps({"score": search.fit(frame.iloc[:, :-1], frame.target).best_score_}))


def time_search(*arguments: object) -> tuple[float, float]:
    """Return the seconds that a module takes, and the best score that it prints."""
    start = time.perf_counter()
    report = json.loads(run_python("-m", *arguments))
    assert not any(candidate["failure"] for candidate in report.get("grid", [])), "a candidate failed"
    return time.perf_counter() - start, report["score"]


def compare_searches(name: str, row_count: int, jobs: int, path: Path) -> None:
    frame = sample_numeric_frame(name, row_count)
    frame.to_csv(path, index=False)
    machine = ["svr", "--epsilon", EPSILON] if is_regression(frame) else ["svc"]
    grid = ["-C", ",".join(map(str, COSTS)), "--gamma", ",".join(map(str, list_gammas(frame)))]
    seconds, score = time_search("svmcli", "tune", path, "--kind", *machine, *grid, "--jobs", jobs, "--json")
    peer_seconds, peer_score = time_search("benchmarks.tune", "--reference", path, "--jobs", jobs)
    times = (f"{value:.1f}" for value in (seconds, peer_seconds, peer_seconds / seconds))
    print_row(name, f"{row_count:,}", *times, f"{score:.3f} / {peer_score:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 20000])
    parser.add_argument("--data", nargs="+", default=["letter", "hi", "cps1988"])
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--reference", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.reference:
        run_grid_search(arguments.reference, arguments.jobs)
        return
    print_header("tune", "Data", "Rows", "svmcli, s", "GridSearchCV, s", "Ratio", "Best score")
    with tempfile.TemporaryDirectory() as directory:
        for row_count in arguments.rows:
            for name in arguments.data:
                compare_searches(name, row_count, arguments.jobs, Path(directory) / "data.csv")


if __name__ == "__main__":
    main()
