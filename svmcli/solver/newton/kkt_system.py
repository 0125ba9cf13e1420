"""The Newton system on the free variables, solved in the smaller of row space and feature space."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from svmcli.kernels.gram import DESIGN_CHUNK_VALUES, FeatureMatrix, GramMatrix
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.lapack import factorize_cholesky
from svmcli.utils.linalg import to_dense

NEWTON_BYTES_PER_ENTRY = 24  # In row space: K, a block of it and the factor, in float64.
MAX_FEATURE_COUNT = 2000  # A feature-space step takes cubic time in the features.
SMALL_FEATURE_COUNT = 200  # Up to this, feature space is cheap and more accurate even with fewer rows.
MAX_NORMAL_EQUATIONS_DIAGONAL = 1e11  # Above this, adding the identity loses most of its digits.
ZERO_NORM_TOLERANCE = 1e-12  # Rounding error of tᵀKt, relative to its terms.
ZERO_WEIGHT_TOLERANCE = 1e-11  # Rounding error of an entry of Φᵀt, relative to its terms.
MIN_REUSED_FACTOR_SIZE = 150  # A smaller matrix is faster to factorise again.
MAX_BORDER_FRACTION = 0.25  # Of the factor's size; a wider border costs more than a new factor.
MIN_RELATIVE_CURVATURE = 1e-6  # The Schur complement cancels, so it needs a well-conditioned factor.


def has_few_features(gram: GramMatrix) -> bool:
    """Return whether Newton's method works in feature space."""
    features = gram.feature_matrix
    return features is not None and features.feature_count <= min(
        MAX_FEATURE_COUNT, max(len(gram), SMALL_FEATURE_COUNT)
    )


def estimate_newton_cost(gram: GramMatrix, free_count: int, memory_bytes: int) -> float:
    """Return an empirical formula for a solve's milliseconds; infinity if it exceeds `memory_bytes`."""
    size, entry_cost = len(gram), gram.entry_cost
    if has_few_features(gram):
        return 7 + size * (entry_cost + 50) * 2e-5 + (free_count + entry_cost / 3) * entry_cost**2 * 5e-7
    if NEWTON_BYTES_PER_ENTRY * size**2 > memory_bytes:
        return np.inf
    return 25 + free_count**3 * 6e-8 + size**2 * (entry_cost + 800) * 2e-8


@dataclass(frozen=True)
class NewtonEquations:
    """Each free variable changes by the change of its residual over its curvature. The others stay at `t`."""

    t: Floats
    free_indices: Indices
    curvature: Floats
    equality_residual: Floats  # Δ − Et
    damping: Floats  # Regularises the equalities that involve no free variable.


@dataclass(frozen=True)
class NewtonDirection:
    point_step: Floats
    multiplier_step: Floats
    fitted_step: Floats  # The change in f − b at each variable.
    slope: float  # Of ½‖w‖² − wᵀΦᵀt along the step.
    curvature: float  # ‖Δw‖²


class KKTSystem(Protocol):
    point: Floats  # The primal point: w, or the coefficients of its expansion.

    def compute_direction(self, equations: NewtonEquations) -> NewtonDirection: ...

    def is_null_vector(self, t: Floats) -> bool:
        """Return whether Σ tᵢφ(xᵢ) is zero to working precision."""


class RowSpaceSystem:
    def __init__(self, gram: GramMatrix, equalities: Floats, t: Floats) -> None:
        self.gram, self.equalities, self.point = gram, equalities, t.copy()
        self.factorization: BorderedCholesky | None = None

    def compute_direction(self, equations: NewtonEquations) -> NewtonDirection:
        free, curvature = equations.free_indices, equations.curvature
        step = equations.t - self.point
        free_difference = step[free]
        step[free] = 0.0
        rhs = curvature[free] * free_difference - self.gram.matvec(step, free)
        if self.factorization is None or not self.factorization.can_solve(free, curvature):
            self.factorization = None  # Frees the old factor before the new one is allocated.
            self.factorization = BorderedCholesky(self.gram, free, curvature, self.equalities)
        equality_rhs = equations.equality_residual + self.equalities[:, free] @ free_difference
        step[free], multiplier_step = self.factorization.solve(free, rhs, equality_rhs, equations.damping)
        fitted_step = self.gram.matvec(step)
        slope = float(fitted_step @ (self.point - equations.t))
        return NewtonDirection(step, multiplier_step, fitted_step, slope, max(float(fitted_step @ step), 0.0))

    def is_null_vector(self, t: Floats) -> bool:
        return bool(
            t @ self.gram.matvec(t) <= ZERO_NORM_TOLERANCE * (np.sqrt(self.gram.diagonal) @ np.abs(t)) ** 2
        )


class FeatureSpaceSystem:
    def __init__(self, features: FeatureMatrix, equalities: Floats, t: Floats, w: Floats | None) -> None:
        """If `w` is None, `point` is the change in w since `t`."""
        self.features, self.equalities = features, equalities
        self.point = np.zeros(features.feature_count) if w is None else w.copy()
        self.reference_t = t.copy() if w is None else np.zeros(len(t))

    def compute_direction(self, equations: NewtonEquations) -> NewtonDirection:
        gradient = self.point - self.features.compute_weights(equations.t - self.reference_t)
        rhs = np.concatenate([gradient, equations.equality_residual])
        solution = -cho_solve((self._factorize(equations), True), rhs, check_finite=False)
        step, multiplier_step = solution[: len(gradient)], solution[len(gradient) :]
        fitted_step = self.features.apply_weights(step)
        return NewtonDirection(step, multiplier_step, fitted_step, float(gradient @ step), float(step @ step))

    def is_null_vector(self, t: Floats) -> bool:
        rows, coefficients = self.features.get_rows(t != 0), t[t != 0]
        return bool(
            (np.abs(coefficients @ rows) <= ZERO_WEIGHT_TOLERANCE * (np.abs(coefficients) @ abs(rows))).all()
        )

    def _factorize(self, equations: NewtonEquations) -> Floats:
        """Return the lower Cholesky factor of the Hessian in w and the equality multipliers."""
        features, width, free = self.features, len(self.point), equations.free_indices
        size, equalities = width + len(equations.equality_residual), self.equalities[:, free].T
        scales = equations.curvature[free] ** -0.5
        hessian = np.eye(size)
        hessian[width:, width:] = equations.damping
        hessian += features.compute_normal_matrix(free, equalities, scales)
        if hessian.diagonal()[:width].max() < MAX_NORMAL_EQUATIONS_DIAGONAL:
            return factorize_cholesky(hessian)
        # QR gives the same factor without squaring the condition number.
        upper_factor = np.eye(size)
        eigenvalues, eigenvectors = np.linalg.eigh(equations.damping)
        upper_factor[width:, width:] = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T
        for chunk in np.array_split(np.arange(len(free)), len(free) * size // DESIGN_CHUNK_VALUES + 1):
            design = np.c_[to_dense(features.get_rows(free[chunk])), equalities[chunk]] * scales[chunk, None]
            upper_factor = np.asarray(np.linalg.qr(np.r_[design, upper_factor], mode="r"))
        return upper_factor.T


class BorderedCholesky:
    """Solves with [[K_FF + diag(curvature), E_Fᵀ], [E_F, −damping]] for changing F, from one factor LLᵀ.

    L belongs to the initial set `base`. The border has a column for each equality, a column of K for each
    variable added to F, and a column of the identity for each variable removed, which fixes it at zero.
    """

    def __init__(self, gram: GramMatrix, base: Indices, curvature: Floats, equalities: Floats) -> None:
        self.gram, self.base, self.curvature, self.equalities = gram, base, curvature, equalities
        matrix = gram.block(base, base)
        self.is_reusable = (
            len(base) >= MIN_REUSED_FACTOR_SIZE
            and curvature.min() >= MIN_RELATIVE_CURVATURE * matrix.diagonal().max()
        )
        matrix.flat[:: len(base) + 1] += curvature[base]
        self.factor = factorize_cholesky(matrix)
        self.is_in_base = np.zeros(len(gram), bool)
        self.is_in_base[base] = True
        # Row k of `border` is L⁻¹ times a border column. `border_indices` has each variable's k, or −1.
        capacity = len(equalities) + int(MAX_BORDER_FRACTION * len(base))
        self.border, self.border_products = np.empty((capacity, len(base))), np.empty((capacity, capacity))
        self.border_indices, self.border_size = np.full(len(gram), -1), 0
        self._append_columns(equalities[:, base])

    def can_solve(self, free: Indices, curvature: Floats) -> bool:
        if curvature is not self.curvature:
            return False
        changed = self._find_changed_variables(free)
        new_count = int(np.count_nonzero(self.border_indices[changed] < 0))
        return not len(changed) or (self.is_reusable and self.border_size + new_count <= len(self.border))

    def solve(
        self, free: Indices, rhs: Floats, equality_rhs: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        """Return the unknowns on `free`, and the equality multipliers."""
        changed, equality_count = self._find_changed_variables(free), len(equality_rhs)
        self._append_variables(changed[self.border_indices[changed] < 0])
        added, removed = changed[~self.is_in_base[changed]], changed[self.is_in_base[changed]]
        active = np.concatenate(
            [np.arange(equality_count), self.border_indices[added], self.border_indices[removed]]
        )
        equality_span, added_span = slice(equality_count), slice(equality_count, equality_count + len(added))
        border, vector = self.border[: self.border_size], np.zeros(len(self.is_in_base))
        vector[free] = rhs
        forward = self._solve_triangular(vector[self.base])

        schur = -self.border_products[np.ix_(active, active)]
        schur[equality_span, equality_span] -= damping
        if len(added):
            schur[added_span, added_span] += self.gram.block(added, added) + np.diag(self.curvature[added])
            schur[equality_span, added_span] += self.equalities[:, added]
            schur[added_span, equality_span] += self.equalities[:, added].T
        schur_rhs = -(border @ forward)[active]
        schur_rhs[equality_span] += equality_rhs
        schur_rhs[added_span] += vector[added]
        border_solution = np.linalg.solve(schur, schur_rhs)

        forward -= np.bincount(active, border_solution, self.border_size) @ border
        vector[self.base], vector[added] = self._solve_triangular(forward, "T"), border_solution[added_span]
        return vector[free], border_solution[equality_span]

    def _find_changed_variables(self, free: Indices) -> Indices:
        is_changed = self.is_in_base.copy()
        is_changed[free] ^= True
        return np.flatnonzero(is_changed)

    def _append_variables(self, variables: Indices) -> None:
        if not len(variables):
            return
        is_removed = self.is_in_base[variables]
        columns = np.zeros((len(variables), len(self.base)))
        columns[is_removed, np.searchsorted(self.base, variables[is_removed])] = 1.0
        columns[~is_removed] = self.gram.block(variables[~is_removed], self.base)
        self.border_indices[variables] = self.border_size + np.arange(len(variables))
        self._append_columns(columns)

    def _append_columns(self, columns: Floats) -> None:
        size = self.border_size + len(columns)
        span, self.border_size = slice(self.border_size, size), size
        self.border[span] = self._solve_triangular(columns.T).T
        self.border_products[span, :size] = self.border[span] @ self.border[:size].T
        self.border_products[:size, span] = self.border_products[span, :size].T

    def _solve_triangular(self, rhs: Floats, trans: str = "N") -> Floats:
        return solve_triangular(self.factor, rhs, trans, lower=True, check_finite=False)
