"""The initial point of a large solve.

A pilot sample is solved first. If its support is dense and K is approximately of low rank, a smoothed
low-rank problem then identifies most of the active set without any product with K.
"""

from dataclasses import replace
from math import isqrt

import numpy as np

from svmcli.kernels.gram import GramMatrix, LinearGramMatrix
from svmcli.kernels.nystroem import NystroemApproximation
from svmcli.solver.decomposition.state import SolverState, SubproblemSolver
from svmcli.solver.kkt import DualIterate
from svmcli.solver.newton.proximal_newton import solve_proximal_newton
from svmcli.solver.program import ViolationScale
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Indices

MIN_SAMPLED_ROWS = 5000  # On fewer rows, the pilot costs more than it saves.
PILOT_ROWS, PILOT_COST, PILOT_TOLERANCE = 1000, 18, 0.1  # Enough to estimate the support's density.
DENSE_SUPPORT_FRACTION = 0.15  # With a sparser support, products with K are cheaper than a low-rank start.

MAX_RANK = 600  # A Newton step is quadratic in the rank.
RANK_PER_SQRT_ROW = 2  # At a rank proportional to √n, a Newton step costs a fixed number of products.
BYTES_PER_FACTOR_ENTRY = 4  # The Nyström factor is float32.
BYTES_PER_SQUARED_RANK = 128  # The landmark sample, its factor and the Newton systems.
LANDMARK_OVERSAMPLING = 5 / 3  # Sampled rows for each landmark, so that pivoting has a choice.
PIVOT_TOLERANCE = 1e-5  # Smaller pivots are lost in float32.
SUFFICIENT_ERROR = 0.15  # Of f, in violation scales; blocks remove the rest faster than a higher rank.
MIN_DIVISOR, MIN_SMOOTHING_WIDTH = 1e-200, 1e-100  # Prevent division by zero.

SAMPLE_GROWTH, MAX_SAMPLE_LEVELS = 4, 9  # Each sample's solution is close enough to start the next.
INITIAL_SMOOTHED_FRACTION = 0.3  # Of the rows; wide, because the pilot's f is inaccurate.
SMOOTHED_FRACTION = 0.06  # Of the rows; enough free variables for a well-conditioned Newton system.
MIN_SMOOTHED_FRACTION, SMOOTHED_ROW_COUNT = 0.02, 2000  # A large sample needs only a fixed row count.
MIN_RELATIVE_WIDTH = 1e-3  # To the mean residual; a narrower band needs many Newton steps.
MAX_WIDTH_REDUCTION = 10  # From one sample to the next, for the same reason.
ACTIVE_FRACTION = 0.18  # Of the rows; those nearest the margin, whose active bounds may be wrong.


def make_feasible_point(form: StandardForm) -> Floats:
    """Return a feasible t with few non-zero variables."""
    t = np.zeros(len(form))
    if form.lower.max() > 0 or form.upper.min() < 0:
        return form.project(t)
    if form.groups and form.totals.any():
        for group, total in enumerate(form.groups.sums):
            members = np.random.default_rng(0).permutation(np.flatnonzero(form.groups.labels == group))
            capacity = np.minimum(np.abs((form.upper if total > 0 else form.lower)[members]), abs(total))
            t[members] = np.sign(total) * np.clip(abs(total) - (np.cumsum(capacity) - capacity), 0, capacity)
    return t


def initialize_solver(
    form: StandardForm,
    gram: GramMatrix,
    violation_scale: ViolationScale,
    solver: SubproblemSolver,
    prefers_newton: bool,
) -> tuple[Floats, Indices]:
    """Return a feasible t, and the variables to optimise first. `gram` has a row for each data row."""
    t, all_indices = make_feasible_point(form), np.arange(len(form))
    if len(gram) < MIN_SAMPLED_ROWS:
        return t, all_indices
    sample_order = np.random.default_rng(0).permutation(len(gram))[form.row_indices]
    sample = np.flatnonzero(sample_order < PILOT_ROWS)
    pilot_form = _subsample_form(form, sample)
    pilot = SolverState.from_point(pilot_form, gram, make_feasible_point(pilot_form))
    residuals = pilot.compute_residuals()
    scale = violation_scale(residuals.multipliers)
    solver.solve(pilot, scale, PILOT_TOLERANCE * max(residuals.max_violation, scale), PILOT_COST)
    if form.has_hard_constraints:
        # An inseparable sample raises `InseparableError` much sooner than the full problem would.
        solve_proximal_newton(
            pilot_form, pilot.gram, DualIterate(pilot.t), pilot.gradient, PILOT_TOLERANCE * scale
        )
    elif prefers_newton:
        return _solve_smoothed_low_rank(form, gram, gram, pilot, sample_order)
    elif np.count_nonzero(pilot.t) >= DENSE_SUPPORT_FRACTION * PILOT_ROWS and (
        low_rank := _approximate_gram(form, gram, scale, solver.max_initial_error)
    ):
        return _solve_smoothed_low_rank(form, gram, low_rank, pilot, sample_order)
    if not form.totals.any():
        t[sample] = pilot.t
    return t, all_indices


def _subsample_form(form: StandardForm, sample: Indices) -> StandardForm:
    """Restrict `form` to `sample`, scaling each group's sum by its remaining fraction of box width."""
    sampled_form = form.take(sample)
    if not (form.groups and form.totals.any()):
        return sampled_form
    labels, widths = form.groups.labels, form.upper - form.lower
    fractions = np.bincount(labels[sample], widths[sample], len(form.totals)) / np.bincount(labels, widths)
    return replace(sampled_form, totals=form.groups.columns @ (fractions * form.groups.sums))


def _approximate_gram(
    form: StandardForm, gram: GramMatrix, violation_scale: float, max_error: float
) -> GramMatrix | None:
    """Return a float32 Nyström approximation; None if no affordable rank is accurate enough."""
    memory_bytes = gram.runtime.memory_bytes
    max_rank = min(
        MAX_RANK,
        RANK_PER_SQRT_ROW * isqrt(len(gram)),
        memory_bytes // (BYTES_PER_FACTOR_ENTRY * len(gram)),
        isqrt(memory_bytes // BYTES_PER_SQUARED_RANK),
    )
    if not (max_rank and gram.evaluates_kernel and gram.working_dtype == np.float32):
        return None
    nystroem = NystroemApproximation.from_sample(gram, int(LANDMARK_OVERSAMPLING * max_rank), PIVOT_TOLERANCE)
    # The approximation errors of the support vectors add like independent noise.
    multiplier_bounds = np.minimum(
        form.upper - form.lower, violation_scale / np.maximum(form.diagonal, MIN_DIVISOR)
    )
    errors = (
        np.sqrt(len(gram))
        * multiplier_bounds.mean()
        * nystroem.residual_variances[:max_rank]
        / violation_scale
    )
    if not len(errors) or errors[-1] > max_error:
        return None
    rank = min(len(errors), 1 + int(np.count_nonzero(errors > SUFFICIENT_ERROR)))
    return LinearGramMatrix.from_features(
        nystroem.compute_features(rank, single_precision=True), gram.runtime
    )


def _solve_smoothed_low_rank(
    form: StandardForm, gram: GramMatrix, low_rank: GramMatrix, pilot: SolverState, sample_order: Indices
) -> tuple[Floats, Indices]:
    """Run Newton's method on growing samples, with each loss made quadratic across a band of residuals."""
    residual_diagonal = np.maximum(gram.diagonal - low_rank.diagonal, 0)[form.row_indices]
    pilot_residuals, pilot_features = (
        pilot.compute_residuals(),
        low_rank.take(pilot.form.row_indices).feature_matrix,
    )
    assert pilot_features is not None
    w, multipliers = pilot_features.compute_weights(pilot.t), pilot_residuals.multipliers
    residual, rows_per_variable = np.abs(pilot_residuals.violations), len(gram) / len(form)
    residual = residual[np.isfinite(residual)]  # A fixed variable has no violation.
    width = float(np.quantile(residual, INITIAL_SMOOTHED_FRACTION * rows_per_variable))
    sizes = [len(gram) // SAMPLE_GROWTH**level for level in range(MAX_SAMPLE_LEVELS, -1, -1)]
    for size in [PILOT_ROWS, *(size for size in sizes if size > PILOT_ROWS)]:
        sample = np.flatnonzero(sample_order < size)
        smoothed = _subsample_form(form, sample)
        width = max(width, MIN_RELATIVE_WIDTH * float(residual.mean()), MIN_SMOOTHING_WIDTH)
        box_width = np.where(smoothed.upper > smoothed.lower, smoothed.upper - smoothed.lower, 1.0)
        diagonal = smoothed.diagonal + residual_diagonal[sample] + width / box_width
        smoothed, sample_gram = replace(smoothed, diagonal=diagonal), low_rank.take(smoothed.row_indices)
        assert sample_gram.feature_matrix is not None
        linear_residual = smoothed.linear - sample_gram.feature_matrix.apply_weights(w)
        initial = DualIterate(np.zeros(len(smoothed)), w, multipliers)
        result = solve_proximal_newton(smoothed, sample_gram, initial, linear_residual, np.inf)
        assert result.iterate.w is not None and result.iterate.multipliers is not None
        w, multipliers = result.iterate.w, result.iterate.multipliers
        residual = np.abs(result.linear_residual - multipliers @ smoothed.equalities)
        fraction = np.clip(SMOOTHED_ROW_COUNT / size, MIN_SMOOTHED_FRACTION, SMOOTHED_FRACTION)
        width = max(float(np.quantile(residual, fraction * rows_per_variable)), width / MAX_WIDTH_REDUCTION)
    # A residual is less reliable on a row that the approximation represents poorly.
    confidence = residual / (1 + residual_diagonal / (residual_diagonal.mean() or 1.0))
    is_uncertain = confidence <= np.quantile(confidence, ACTIVE_FRACTION * rows_per_variable)
    return result.iterate.t, np.flatnonzero(is_uncertain | form.is_free(result.iterate.t))
