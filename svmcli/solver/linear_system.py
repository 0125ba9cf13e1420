"""Preconditioned conjugate gradients, and the `linear-system` route for a dual without bounds."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import cho_solve

from svmcli.kernels.cache import precompute_gram
from svmcli.kernels.gram import FeatureMatrix, GramMatrix
from svmcli.kernels.nystroem import NystroemApproximation
from svmcli.solver.counters import get_counters
from svmcli.solver.kkt import Certificate, DualIterate, evaluate_kkt_conditions
from svmcli.solver.program import QuadraticProgram
from svmcli.utils.arrays import Floats
from svmcli.utils.lapack import factorize_cholesky
from svmcli.utils.linalg import compute_squared_norms
from svmcli.utils.runtime import Runtime

MAX_ITERATIONS = 500  # Between KKT checks, which restart the recurrence from a true residual.
MAX_SINGLE_PRECISION_ATTEMPTS = 3  # If this many checks fail, float32 rounding is the likely cause.
TOLERANCE_FACTOR = 0.8  # Leaves a margin for the drift of the recurrence's residual.
CACHE_MEMORY_FRACTION = 0.75  # The preconditioner takes the rest.
MAX_RANK = 2000  # The preconditioner's set-up is quadratic in its rank.
RANK_PER_SQRT_ROW = 6  # At a rank proportional to √n, the set-up costs a fixed number of products.
BYTES_PER_FACTOR_ENTRY = 32  # Limits a float64 factor to a quarter of the memory.
LANDMARK_OVERSAMPLING = 2  # Sampled rows for each landmark, so that pivoting has a choice.
PIVOT_TOLERANCE = 1e-10  # A smaller relative pivot makes the whitening matrix inaccurate.
MAX_RESIDUAL_TRACE_RATIO = 30  # To the mean of d; it bounds the preconditioned condition number.
WOODBURY_CHUNK_ROWS = 4096  # Amortises one thread task.

type LinearMap = Callable[[Floats], Floats]


def iterate_conjugate_gradients(
    apply_hessian: LinearMap, precondition: LinearMap, equalities: Floats, gradient: Floats
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the iterates s of min ½sᵀHs − gᵀs subject to Es = 0, each with its projected residual."""
    preconditioned_equalities = np.reshape([precondition(row) for row in equalities], equalities.shape)
    multiplier_map = np.linalg.pinv(preconditioned_equalities @ equalities.T) @ preconditioned_equalities
    step, direction, previous_norm = np.zeros(len(gradient)), np.zeros(len(gradient)), np.inf
    while True:
        # Subtracting the multipliers keeps each direction in the null space of E.
        gradient = gradient - (multiplier_map @ gradient) @ equalities
        yield step, gradient
        preconditioned = precondition(gradient)
        squared_norm = float(preconditioned @ gradient)
        direction = preconditioned + squared_norm / previous_norm * direction
        product = apply_hessian(direction)
        curvature = float(direction @ product)
        if not (curvature > 0 and squared_norm > 0):
            return
        get_counters().cg_iterations += 1
        step_length, previous_norm = squared_norm / curvature, squared_norm
        step, gradient = step + step_length * direction, gradient - step_length * product


def make_woodbury_inverse(factor: Floats, diagonal: Floats, runtime: Runtime) -> LinearMap:
    """Return the inverse of ΦΦᵀ + diag(d). `factor` is Φ, and is overwritten."""
    sqrt_diagonal = np.sqrt(diagonal)
    factor /= sqrt_diagonal[:, None]
    chunks = np.array_split(factor, len(factor) // WOODBURY_CHUNK_ROWS + 1)
    partial_sums = runtime.map_in_threads(lambda rows: rows.T @ rows, chunks)
    capacitance_factor = factorize_cholesky(sum(partial_sums, np.eye(factor.shape[1])))
    features = FeatureMatrix(factor, np.arange(len(factor)), runtime)

    def apply_inverse(vector: Floats) -> Floats:
        scaled = vector / sqrt_diagonal
        w = cho_solve((capacitance_factor, True), features.compute_weights(scaled), check_finite=False)
        return (scaled - features.apply_weights(w)) / sqrt_diagonal

    return apply_inverse


def _make_preconditioner(gram: GramMatrix, diagonal: Floats) -> LinearMap:
    """Return the inverse of a Nyström approximation with the exact diagonal, or Jacobi's preconditioner."""
    if not gram.evaluates_kernel or not gram.diagonal.any():
        return lambda vector: vector / (diagonal + gram.diagonal)
    affordable_rank = gram.runtime.memory_bytes // (BYTES_PER_FACTOR_ENTRY * len(gram)) + 1
    max_rank = min(MAX_RANK, int(RANK_PER_SQRT_ROW * len(gram) ** 0.5), affordable_rank)
    nystroem = NystroemApproximation.from_sample(gram, LANDMARK_OVERSAMPLING * max_rank, PIVOT_TOLERANCE)
    is_too_coarse = len(gram) * nystroem.residual_variances > MAX_RESIDUAL_TRACE_RATIO * diagonal.mean()
    factor = nystroem.compute_features(min(max_rank, 1 + int(is_too_coarse.sum()), len(nystroem.landmarks)))
    residual_diagonal = np.maximum(gram.diagonal - compute_squared_norms(factor), 0)
    return make_woodbury_inverse(factor, diagonal + residual_diagonal, gram.runtime)


class ConjugateGradientSolver:
    def __init__(self, program: QuadraticProgram) -> None:
        self.program, self.attempt_count = program, 0
        self.precondition = _make_preconditioner(program.gram, program.form.diagonal)
        cache_bytes = int(CACHE_MEMORY_FRACTION * program.gram.runtime.memory_bytes)
        self.gram = precompute_gram(program.gram, cache_bytes) or program.gram

    def compute_iterate(self, certificate: Certificate | None, tolerance: float) -> DualIterate:
        """Reduce the violation to `tolerance`, starting from `certificate` or from 0."""
        program, form = self.program, self.program.form
        self.attempt_count += 1
        single_precision = self.attempt_count <= MAX_SINGLE_PRECISION_ATTEMPTS

        def apply_hessian(direction: Floats) -> Floats:
            return self.gram.matvec(direction, single_precision=single_precision) + form.diagonal * direction

        t = initial_t = certificate.t if certificate else np.zeros(len(form))
        gradient = program.compute_gradient(certificate)
        iterates = iterate_conjugate_gradients(apply_hessian, self.precondition, form.equalities, gradient)
        for step, gradient in itertools.islice(iterates, MAX_ITERATIONS):
            t = initial_t + step
            multipliers, _, violation = evaluate_kkt_conditions(form, t, gradient)
            violation /= program.violation_scale(multipliers)
            self.gram.runtime.report_progress(f"violation {violation:.1e}")
            if violation <= TOLERANCE_FACTOR * tolerance:
                break
        return DualIterate(form.project(t))
