"""Time a user's pinball SVM with and without its dual, beside the built-in machines.

    python -m benchmarks.formulations [--rows N]

Each time is that of `train_model` on synthetic rows with the RBF kernel, and includes any check of a dual.
"""

import argparse
import runpy
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import cvxpy as cp
import numpy as np

from benchmarks.measurement import print_header, print_row, run_isolated, time_call
from formulations import Dual, svmc
from formulations.base import Array, QuadraticForm, make_bias_constraint, make_problem
from svmcli.data.dataset import build_dataset
from svmcli.options import FitOptions
from svmcli.training.declaration import load_formulation
from svmcli.training.pipeline import train_model

PINBALL_PATH = Path(__file__).parents[1] / "examples" / "formulations" / "pinball_svm.py"
CASES = ("pinball, primal and dual", "pinball, primal only", "hinge, built in", "hinge, primal only")


def declare_pinball_dual(
    quadratic: QuadraticForm, y: Array, c: Array, bias: bool = True, tau: float = 0.5
) -> Dual:
    alpha = cp.Variable(len(y), name="alpha")
    beta = cp.multiply(y, alpha)
    equalities = make_bias_constraint(beta, bias)
    problem = make_problem(quadratic(beta) / 2 - cp.sum(alpha), alpha >= -tau * c, alpha <= c, *equalities)
    return Dual(problem, beta, equalities)


def prepare_fit(case: str, row_count: int) -> Callable[[], tuple[float, float]]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, 8))
    y = x[:, 0] + np.sin(2 * x[:, 1]) + 0.5 * rng.normal(size=row_count) > 0
    dataset = build_dataset(x, y, None, "classification", classes=("no", "yes"))
    primal = runpy.run_path(str(PINBALL_PATH))["primal"] if "pinball" in case else svmc.primal
    module = SimpleNamespace(
        TASK="classification", primal=primal, dual="dual" in case and declare_pinball_dual
    )
    options = FitOptions(formulation=None if "built in" in case else load_formulation(module))
    certificate = train_model(dataset, options).model.machines[0].certificate  # Also loads the compiled code.
    return lambda: (time_call(lambda: train_model(dataset, options)), certificate.primal)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=20_000)
    row_count = parser.parse_args().rows
    print_header(f"formulations, {row_count:,} rows", "Declaration", "Seconds", "Primal objective")
    for case in CASES:
        seconds, objective = run_isolated(prepare_fit, case, row_count)
        print_row(case, f"{seconds:.2f}", f"{objective:.7g}")


if __name__ == "__main__":
    main()
