"""Decides whether the dual has more than one solution.

Every solution has the same w and is complementary to the same primal solution. So only the multipliers of
active constraints without a quadratic term can change, along a direction that preserves w and the equalities.
"""

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import nnls

from svmcli.explain.fit import ExplainedFit
from svmcli.utils.arrays import Floats, Mask
from svmcli.utils.linalg import to_dense

TOLERANCE = 1e-9  # Relative, for a zero constraint slack and for a zero singular value.


def find_other_solution(fit: ExplainedFit) -> Floats | None:
    """Return another optimal `t` of the standard form, or None if the solution is unique."""
    form, t = fit.problem.form, fit.certificate.t
    is_active = form.is_free(t) | (np.abs(fit.reduced_gradient) <= TOLERANCE * fit.violation_scale)
    indices = np.flatnonzero(is_active & (form.diagonal == 0))
    if not len(indices):
        return None
    signs = np.where(t < form.upper, 1.0, -1.0)[indices]  # The direction away from a variable's bound.
    invariants = np.r_[_get_features(fit)[form.row_indices[indices]].T, form.equalities[:, indices]]
    direction = _find_null_direction(invariants * signs, form.is_free(t)[indices])
    if direction is None:
        return None
    step = np.zeros(len(t))
    step[indices] = np.where(np.abs(direction) > TOLERANCE * np.abs(direction).max(), signs * direction, 0)
    distances = (np.where(step > 0, form.upper, form.lower) - t)[step != 0] / step[step != 0]
    return t + distances.min() * step


def _get_features(fit: ExplainedFit) -> Floats:
    """Return a matrix of norm about 1 whose rows have the linear dependencies of the φ(xᵢ)."""
    kernel = fit.context.kernel
    if kernel.spec.is_radial and kernel.name != "periodic":
        # K is strictly positive definite on distinct rows, however small its computed eigenvalues are.
        x = to_dense(fit.context.x[fit.subproblem.row_indices])
        return np.eye(len(x))[np.unique(x, axis=0, return_inverse=True)[1]]
    magnitudes = np.abs(fit.phi).max(axis=0)
    is_nonzero = magnitudes > np.finfo(float).eps * magnitudes.max()
    return fit.phi[:, is_nonzero] / magnitudes[is_nonzero]


def _find_null_direction(matrix: Floats, is_free: Mask) -> Floats | None:
    """Return a nonzero d with `matrix` @ d = 0 and d ≥ 0 outside `is_free`, if there is one."""
    free = matrix[:, is_free]
    bounded = matrix[:, ~is_free]
    direction = np.zeros(len(is_free))
    if (basis := null_space(free, TOLERANCE)).size:
        direction[is_free] = basis[:, 0]
        return direction
    if is_free.all():
        return None
    compensation = np.linalg.lstsq(free, -bounded)[0]
    system = np.r_[bounded + free @ compensation, np.ones((1, bounded.shape[1]))]
    weights, residual = nnls(system, np.r_[np.zeros(len(matrix)), 1.0])
    direction[is_free] = compensation @ weights
    direction[~is_free] = weights
    return direction if residual <= TOLERANCE else None
