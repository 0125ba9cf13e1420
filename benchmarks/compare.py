"""Time fits of svmcli and its peers in process, with peak memory and each side's objective.

    python -m benchmarks.compare [SUITE ...] [--only WORD ...]

Needs the `benchmark` extra, the data packages that datasets.py names, and Linux or macOS.
"""

import argparse
import importlib.util
import statistics
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.implementations import PREDICTED_ROW_COUNT, Measurement, make_kernel, prepare_measurement
from benchmarks.measurement import print_header, print_row, run_isolated
from benchmarks.workloads import EPSILON, SUITES, Workload, build_arrays
from svmcli.kernels.gram import build_gram_matrix
from svmcli.utils.runtime import Runtime, limit_blas_threads

# In these suites a peer is stopped at this multiple of svmcli's time, so the ratio is a lower bound.
TIMEOUT_FACTORS = {"variants": 2.5, "rank": 3, "linear": 10}
MIN_TIMEOUT = 3.0
SUITES_WITH_PREDICTION = ("six", "held-out")
# After this many seconds of fitting, an implementation is not timed again.
TIME_BUDGET = 4.0


def compute_primal(workload: Workload, x: np.ndarray, y: np.ndarray, result: Measurement) -> float | None:
    """Evaluate the primal objective of any implementation's solution in float64."""
    if workload.nu or (result.w is None and result.beta is None):
        return None
    if result.w is not None:
        f, squared_norm = x @ result.w, result.w @ result.w
    else:
        with limit_blas_threads():
            f = build_gram_matrix(make_kernel(workload, x.shape[1]), x, Runtime.from_limits()).matvec(
                result.beta
            )
        squared_norm = result.beta @ f
    f = f + result.b
    if workload.is_classification:
        losses = np.maximum(0, 1 - (2 * y - 1) * f)
    else:
        losses = (y - f) ** 2 if workload.kind == "rn" else np.maximum(0, np.abs(y - f) - EPSILON)
    return float(squared_norm / 2 + workload.C * losses.sum())


def measure_workload(
    workload: Workload, peers: list[str], suite: str, path: Path
) -> tuple[float, dict[str, Measurement]]:
    """Print the workload's row. Return the fastest peer's time over svmcli's, and the finished runs."""
    arrays = build_arrays(workload)
    np.savez(path, **arrays)
    x, y, has_prediction = arrays["x"], arrays["y"], suite in SUITES_WITH_PREDICTION
    results = {
        "svmcli": run_isolated(prepare_measurement, "svmcli", workload, path, TIME_BUDGET, has_prediction)
    }
    seconds = {"svmcli": results["svmcli"].seconds}
    for peer in (peer for peer in peers if peer in workload.peers):
        timeout = (
            max(TIMEOUT_FACTORS[suite] * seconds["svmcli"], MIN_TIMEOUT) if suite in TIMEOUT_FACTORS else None
        )
        if has_prediction and (fastest := min(list(seconds.values())[1:], default=0)) > TIME_BUDGET / 2:
            timeout = 2 * fastest  # Only the fastest peer counts.
        time_budget = 0.0 if timeout else TIME_BUDGET
        result = run_isolated(
            prepare_measurement,
            peer,
            workload,
            path,
            time_budget,
            has_prediction and not timeout,
            timeout=timeout,
        )
        seconds[peer] = result.seconds if result else timeout
        results |= {peer: result} if result else {}

    def format_seconds(name: str) -> str:
        return (
            f"{seconds[name]:.3g}" if name in results else f"> {seconds[name]:.3g}" if name in seconds else ""
        )

    def format_quality(result: Measurement) -> str:
        primal = compute_primal(workload, x, y, result)
        return f"{result.test_score:.4f}" if workload.rank else "-" if primal is None else f"{primal:.7g}"

    fastest_peer = min(list(seconds)[1:], key=seconds.get, default=None)
    ratio = seconds[fastest_peer] / seconds["svmcli"] if fastest_peer else np.nan
    print_row(
        workload.name,
        f"{len(x):,} × {x.shape[1]}",
        *map(format_seconds, ("svmcli", *peers)),
        f"{'' if fastest_peer in results else '> '}{ratio:.1f}" if fastest_peer else "",
        " / ".join(f"{result.peak_memory_mb:.0f}" for result in results.values()),
        " / ".join(map(format_quality, results.values())),
    )
    return ratio, results


def print_prediction_times(results: dict[Workload, dict[str, Measurement]], peer: str) -> None:
    print_header(f"predicting {PREDICTED_ROW_COUNT:,} rows", "Data", "svmcli, s", f"{peer}, s", "Ratio")
    ratios = {}
    for workload, measurements in results.items():
        seconds, peer_seconds = (measurements[name].predict_seconds for name in ("svmcli", peer))
        ratios[workload] = peer_seconds / seconds
        print_row(workload.name, f"{seconds:.3f}", f"{peer_seconds:.3f}", f"{ratios[workload]:.1f}")
    print_mean_ratio(ratios)


def print_mean_ratio(ratios: dict[Workload, float]) -> None:
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios.values()):.2f}")
    others = [ratio for workload, ratio in ratios.items() if not workload.has_many_duplicates]
    if 0 < len(others) < len(ratios):
        print(f"Without the sets that have many duplicates: {statistics.geometric_mean(others):.2f}")


def run_suite(suite: str, words: list[str], path: Path) -> None:
    peers = list(dict.fromkeys(peer for workload in SUITES[suite] for peer in workload.peers))
    if "oneDAL" in peers and not importlib.util.find_spec("sklearnex"):
        peers.remove("oneDAL")
    time_columns = (f"{name}, s" for name in ("svmcli", *peers))
    quality_column = "Held-out score" if suite == "rank" else "Primal"
    print_header(suite, "Data", "Size", *time_columns, "Ratio", "Peak MB", quality_column)
    workloads = [workload for workload in SUITES[suite] if any(word in workload.name for word in words)]
    rows = {workload: measure_workload(workload, peers, suite, path) for workload in workloads}
    if suite in SUITES_WITH_PREDICTION and rows:
        print_mean_ratio({workload: ratio for workload, (ratio, _) in rows.items()})
        print_prediction_times({workload: results for workload, (_, results) in rows.items()}, peers[0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="*", choices=list(SUITES), help="default: all")
    parser.add_argument(
        "--only", nargs="+", default=[""], help="run only the rows whose name has such a word"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for suite in arguments.suites or SUITES:
            run_suite(suite, arguments.only, Path(directory) / "arrays.npz")


if __name__ == "__main__":
    main()
