"""Repeat the sinc, Ripley and Pima experiments of Tipping (2001) with the relevance vector machine.

    python -m benchmarks.tipping

M. E. Tipping, "Sparse Bayesian learning and the relevance vector machine", JMLR 1, 211-244, section 4.
A second table compares the classifiers under their default options.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measurement import print_header, print_row
from svmcli.bayes.evidence import EvidenceMaximizer, maximize_evidence
from svmcli.bayes.posterior import GaussianLikelihood
from svmcli.data.dataset import Dataset, build_dataset, load_dataset
from svmcli.model.predictor import Predictor
from svmcli.options import ColumnOptions, FitOptions, ReadOptions
from svmcli.training.pipeline import train_model
from svmcli.utils.arrays import Floats
from svmcli.utils.runtime import Runtime, limit_blas_threads

type Result = tuple[float, float]  # The test error and the number of vectors.

DATA_DIRECTORY = Path(__file__).parents[1] / "examples" / "data"
X, GRID = np.linspace(-10, 10, 100), np.linspace(-10, 10, 1000)
PIMA_GAMMAS = [2.0**-power for power in range(1, 9)]


def sinc(x: Floats) -> Floats:
    return np.sinc(x / np.pi)


def compute_spline_kernel(x: Floats, z: Floats) -> Floats:
    minimum = np.minimum.outer(x, z)
    return 1 + np.outer(x, z) * (1 + minimum) - np.add.outer(x, z) * minimum**2 / 2 + minimum**3 / 3


def fit_and_evaluate(
    training: Dataset, x: Floats, gamma: float | None = None, **options: Any
) -> tuple[Floats, int]:
    """Return f on the rows `x`, and the number of vectors."""
    model = train_model(training, FitOptions(**{"kind": "rvm", **options}).with_parameters(gamma=gamma)).model
    return Predictor(model).compute_decisions(x)[:, 0], len(model.row_numbers)


def run_noise_free_sinc() -> Result:
    """The paper fixes the noise at 0.01. A lower bound does the same here, since the targets have none."""
    likelihood = GaussianLikelihood(sinc(X), np.ones(len(X)), min_noise_std=0.01)
    kernel = compute_spline_kernel(X, X)
    with limit_blas_threads():
        maximizer = maximize_evidence(lambda: EvidenceMaximizer(kernel, True, likelihood, Runtime()))
    weights = maximizer.posterior.compute_mean()
    f = weights[0] + compute_spline_kernel(GRID, X[maximizer.active_indices]) @ weights[1:]
    return np.abs(f - sinc(GRID)).max(), len(maximizer.active_indices)


def run_noisy_sinc(
    draw_noise: Callable[[np.random.Generator], Floats], draw_count: int, spline: bool = False
) -> list[Result]:
    x, grid = (compute_spline_kernel(points, X) if spline else points[:, None] for points in (X, GRID))
    options = {"kernel": "precomputed"} if spline else {"gamma": 1 / 9, "scale": False}
    results = []
    for random in np.random.default_rng(0).spawn(draw_count):
        training = build_dataset(x, sinc(X) + draw_noise(random), None, "regression")
        f, vector_count = fit_and_evaluate(training, grid, **options)
        results.append((np.sqrt(np.mean((f - sinc(GRID)) ** 2)), vector_count))
    return results


def load_example(name: str) -> tuple[Dataset, Dataset]:
    training, test = (
        load_dataset(
            str(DATA_DIRECTORY / f"{name}_{part}.csv"), ReadOptions(), ColumnOptions(), "classification"
        )
        for part in ("train", "test")
    )
    return training, test


def evaluate_classifier(training: Dataset, test: Dataset, **options: Any) -> Result:
    f, vector_count = fit_and_evaluate(training, test.x, **options)
    return 100 * np.mean((f > 0) != test.y), vector_count


def run_ripley(draw_count: int) -> list[Result]:
    """The paper trains on 100 of the 250 rows, and does not say which."""
    training, test = load_example("synth")
    subsets = (random.permutation(250)[:100] for random in np.random.default_rng(0).spawn(draw_count))
    return [evaluate_classifier(training.take(subset), test, gamma=4.0, scale=False) for subset in subsets]


def run_pima() -> tuple[float, Result]:
    """The paper does not give γ, so it is selected by five-fold cross-validation of the training rows."""
    training, test = load_example("pima")
    folds = [np.arange(len(training.y)) % 5 == fold for fold in range(5)]

    def cross_validate(gamma: float) -> float:
        return sum(
            evaluate_classifier(training.take(~fold), training.take(fold), gamma=gamma)[0] for fold in folds
        )

    gamma = min(PIMA_GAMMAS, key=cross_validate)
    return gamma, evaluate_classifier(training, test, gamma=gamma)


def format_results(results: Iterable[Result], digits: int) -> str:
    errors, vector_counts = np.transpose(list(results))
    std = f" ± {errors.std():.{digits}f}" if len(errors) > 1 else ""
    return f"{errors.mean():.{digits}f}{std}, {vector_counts.mean():.3g}"


def main() -> None:
    gamma, pima = run_pima()
    spline = run_noisy_sinc(lambda random: random.uniform(-0.2, 0.2, 100), 100, spline=True)
    gaussian = run_noisy_sinc(lambda random: random.normal(0, 0.1, 100), 100)
    uniform = run_noisy_sinc(lambda random: random.uniform(-0.1, 0.1, 100), 100)
    print_header("error, vectors", "Experiment", "Published SVM", "Published RVM", "svmcli RVM")
    for *cells, results, digits in (
        ("sinc, no noise, spline kernel (maximum)", "0.0100, 36", "0.0070, 9", [run_noise_free_sinc()], 4),
        ("sinc, uniform ±0.2, spline kernel (RMS)", "0.0291, 29", "0.0245, 6", spline, 4),
        ("sinc, Gaussian 0.1 (RMS)", "0.0378, 45.2", "0.0326, 6.7", gaussian, 4),
        ("sinc, uniform ±0.1 (RMS)", "0.0215, 44.3", "0.0187, 7.0", uniform, 4),
        ("Ripley (%)", "10.6, 38", "9.3, 4", run_ripley(100), 1),
        (f"Pima, gamma 1/{1 / gamma:g} (%)", "20.1, 109", "19.6, 4", [pima], 1),
    ):
        print_row(*cells, format_results(results, digits))
    kinds = ("svc", "rvm", "bpm")
    print_header("defaults: error (%), vectors", "Data", *kinds)
    for name in ("synth", "pima"):
        print_row(
            name,
            *(format_results([evaluate_classifier(*load_example(name), kind=kind)], 1) for kind in kinds),
        )


if __name__ == "__main__":
    main()
