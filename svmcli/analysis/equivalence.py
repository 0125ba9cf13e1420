"""The equivalence study: fit a regularization network, with D computed from its operator, and an SVM."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import eigh_tridiagonal

from svmcli.analysis.operator_cases import OperatorCase, build_operator_cases
from svmcli.data.dataset import Dataset
from svmcli.errors import LimitError, Message, Option, OptionError
from svmcli.operators.custom import Network, fit_network
from svmcli.operators.domain import evaluate_null_space, has_dimension
from svmcli.operators.null_space import NullSpaceBasis
from svmcli.options import FitOptions
from svmcli.solver.dispatch import WHOLE_BYTES_PER_ENTRY
from svmcli.solver.kkt import Certificate
from svmcli.training.context import TrainingContext
from svmcli.utils.arrays import Floats
from svmcli.utils.lapack import tridiagonalize
from svmcli.utils.linalg import compute_pivoted_cholesky, to_dense
from svmcli.utils.parallel import map_in_processes, map_tasks_in_threads
from svmcli.utils.runtime import Runtime, limit_blas_threads

MAX_ROW_COUNT = 2000
BYTES_PER_MATRIX_ENTRY = 130  # The peak memory of one comparison, per entry of K.
TEST_POINT_COUNT = 200
MATRIX_TOLERANCE = 1e-9  # D equals K within this fraction of ‖K‖.
FUNCTION_TOLERANCE = 1e-5  # Two functions are equal within this fraction of the target's standard deviation.
MIN_RELATIVE_EIGENVALUE = 1e-13  # Smaller eigenvalues of K are rounding error.
MAX_LOW_RANK_FRACTION = 0.25  # Up to this rank, K is diagonalised through its Cholesky factor.
MIN_DENOMINATOR = 1e-300


@dataclass(frozen=True)
class FitSummary:
    certificate: Certificate
    predictions: Floats  # At the test points.
    term_count: int  # The number of kernel functions in the expansion.


@dataclass(frozen=True)
class OperatorComparison:
    name: str
    description: str
    target_std: float
    matrix_distance: float  # ‖D − K‖/‖K‖
    network: FitSummary
    svm: FitSummary
    prediction_difference: float  # The maximum over the rows and the test points.
    reproducing_error: float | None  # The maximum of |⟨f, k(·, z)⟩ − f(z)| over the same points.
    squared_norm: float  # The SVM's βᵀKβ.
    partial_norms: Floats  # The partial sums of Σ tₘ²/κₘ over the eigenfunctions.

    @property
    def is_same_matrix(self) -> bool:
        return self.matrix_distance <= MATRIX_TOLERANCE

    @property
    def is_same_function(self) -> bool:
        return self.prediction_difference <= FUNCTION_TOLERANCE * self.target_std

    @property
    def expansion_norm(self) -> float:
        return float(self.partial_norms[-1]) if len(self.partial_norms) else 0.0


@dataclass(frozen=True)
class EquivalenceResult:
    context: TrainingContext  # Of the first comparison.
    test_points: Floats  # Between the rows, in the file's units.
    comparisons: list[OperatorComparison]
    warnings: list[Message]


def check_equivalence_options(options: FitOptions) -> None:
    if options.kind not in (None, "rn", "svr"):
        raise OptionError(
            t"equivalence compares {Option('kind', 'rn')} with svr; remove {Option('kind', options.kind)}."
        )
    if options.loss not in (None, "epsilon", "squared"):
        raise OptionError(t"equivalence takes {Option('loss', 'epsilon')} or squared, not {options.loss}.")


def compare_operators(dataset: Dataset, options: FitOptions, runtime: Runtime) -> EquivalenceResult:
    if (row_count := len(dataset.y)) > MAX_ROW_COUNT:
        raise LimitError(
            f"{dataset.source} has {row_count:,} rows, which exceeds the limit of {MAX_ROW_COUNT:,} for "
            "equivalence: it integrates and diagonalises the full matrix D. Use a sample."
        )
    case_bytes = BYTES_PER_MATRIX_ENTRY * row_count * (row_count + TEST_POINT_COUNT)
    if case_bytes > runtime.memory_bytes:
        raise LimitError(
            t"equivalence stores the full matrices K and D, and {dataset.source} has {row_count:,} rows. "
            t"Pass {Option('memory', case_bytes // 10**6 + 1)} or more, or use a sample."
        )
    # The cases run in parallel, since each one's factorizations are single-threaded.
    is_primal = options.form == "primal"
    case_bytes += is_primal * WHOLE_BYTES_PER_ENTRY * row_count**2
    job_count = max(min(runtime.jobs, runtime.memory_bytes // case_bytes), 1)
    # OSQP holds the GIL while it factorises a primal.
    map_cases = map_in_processes if is_primal else map_tasks_in_threads
    with limit_blas_threads():
        cases, warnings = build_operator_cases(
            dataset, options, replace(runtime, jobs=1, progress_callback=None)
        )
        test_points = _sample_test_points(dataset, cases[0].context.scaling.fill, options.seed)
        compare = partial(_compare_case, test_points=test_points)
        comparisons = map_cases(compare, cases, replace(runtime, jobs=job_count), "operators")
    context = cases[0].context
    return EquivalenceResult(context, test_points, comparisons, [*context.warnings, *warnings])


def _sample_test_points(dataset: Dataset, fill_values: Floats, seed: int) -> Floats:
    """Return a uniform grid in one dimension, and otherwise the midpoints of random pairs of rows."""
    x = to_dense(dataset.x)
    x = np.where(np.isnan(x), fill_values, x)
    if has_dimension(dataset, 1):
        return np.linspace(x.min(axis=0), x.max(axis=0), TEST_POINT_COUNT)
    return x[np.random.default_rng(seed).integers(len(x), size=(2, TEST_POINT_COUNT))].mean(axis=0)


def _compare_case(case: OperatorCase, test_points: Floats) -> OperatorComparison:
    context = case.context
    x = to_dense(context.x)
    row_count, points = len(x), np.r_[x, context.scaling.apply(test_points)]
    gram = case.kernel(points, points)
    inner_products = case.penalty(points, x) if case.penalty else None
    penalty = np.diag(1 / context.weights) if inner_products is None else inner_products[:row_count]
    basis, unpenalized = gram[:, :row_count], evaluate_null_space(case.operator, points)
    network, svm = (_fit_case(case, x, basis[:row_count], matrix) for matrix in (penalty, None))
    network_predictions, svm_predictions = (
        basis @ fit.a + fit.b + unpenalized @ fit.gamma for fit in (network, svm)
    )
    context.runtime.check_deadline()

    # A spline's K, D and inner product are defined only modulo its unpenalised polynomials.
    row_null_space, point_null_space = (
        NullSpaceBasis.from_columns(evaluate_null_space(case.operator, rows), case.is_conditional)
        for rows in (x, points)
    )
    gram_norm = np.linalg.norm(row_null_space.project_matrix(gram[:row_count, :row_count]))
    distance = np.linalg.norm(row_null_space.project_matrix(penalty - gram[:row_count, :row_count]))

    def compute_max_norm(values: Floats) -> float:
        return float(np.abs(point_null_space.project_out(values)).max())

    # Da = Kβ has many solutions if D is singular. The network is sparse if β is one of them.
    beta = network.certificate.beta
    is_beta_solution = compute_max_norm(basis @ (network.a - beta)) <= FUNCTION_TOLERANCE * context.target_std
    network_term_count = int(np.count_nonzero(beta if is_beta_solution else network.a))
    reference_norm = max(gram_norm, MATRIX_TOLERANCE * np.linalg.norm(gram), MIN_DENOMINATOR)
    reproducing_error = None
    if inner_products is not None:
        reproducing_error = compute_max_norm(inner_products @ svm.a - basis @ svm.a)
    return OperatorComparison(
        case.name,
        case.description,
        context.target_std,
        matrix_distance=float(distance / reference_norm),
        network=FitSummary(network.certificate, network_predictions[row_count:], network_term_count),
        svm=FitSummary(svm.certificate, svm_predictions[row_count:], int(np.count_nonzero(svm.a))),
        prediction_difference=float(np.abs(network_predictions - svm_predictions).max()),
        reproducing_error=reproducing_error,
        squared_norm=svm.certificate.squared_norm,
        partial_norms=_compute_partial_norms(
            point_null_space.project_matrix(gram), point_null_space.project_out(basis @ svm.a)
        ),
    )


def _fit_case(case: OperatorCase, x: Floats, kernel_matrix: Floats, penalty: Floats | None) -> Network:
    """The result's kernel is the stored matrix, so it cannot predict."""
    context = case.context
    return fit_network(
        x,
        context.dataset.y,
        lambda *_: kernel_matrix,
        penalty,
        C=context.parameters["C"],
        epsilon=context.parameters.get("epsilon"),
        weights=context.weights,
        bias=context.options.bias,
        unpenalised=partial(evaluate_null_space, case.operator),
        conditional=case.is_conditional,
        form=context.options.form,
        runtime=context.runtime,
    )


def _compute_partial_norms(gram: Floats, f: Floats) -> Floats:
    """Return the partial sums of ‖f‖² in Mercer's expansion under the empirical measure, without using β."""
    eigenvalues, projections = _project_on_eigenvectors(gram, f)
    indices = np.flatnonzero(eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues.max(initial=0.0))[::-1]
    return np.cumsum(projections[indices] ** 2 / eigenvalues[indices])


def _project_on_eigenvectors(gram: Floats, f: Floats) -> tuple[Floats, Floats]:
    """Return the ascending eigenvalues and ±⟨f, eigenvector⟩, without forming the eigenvectors of `gram`."""
    factor, order = compute_pivoted_cholesky(gram, MIN_RELATIVE_EIGENVALUE)
    if not factor.size:
        return np.empty(0), np.empty(0)
    if factor.shape[1] <= MAX_LOW_RANK_FRACTION * len(gram):
        q, r = np.linalg.qr(factor)
        gram, f = r @ r.T, f[order] @ q
    # Reducing [[0, fᵀ], [f, K]] to tridiagonal form maps f to a multiple of the first basis vector.
    diagonal, subdiagonal = tridiagonalize(np.block([[np.zeros((1, 1)), f[None]], [f[:, None], gram]]))
    eigenvalues, eigenvectors = eigh_tridiagonal(diagonal[1:], subdiagonal[1:], lapack_driver="stevd")
    return eigenvalues, subdiagonal[0] * eigenvectors[0]
