"""Projection onto a box and a hyperplane, and the root finder that it shares with the exact line search."""

import numpy as np

from svmcli.utils.arrays import Floats

MAX_NEWTON_STEPS = 4  # A nearly feasible point needs one or two; after these, sorting is cheaper.
SUM_TOLERANCE = 4e-16  # Relative rounding error of a sum.


def find_piecewise_linear_root(
    start: Floats, rate: Floats, lower: Floats, upper: Floats, weight: Floats, constant: float, slope: float
) -> float:
    """Return the root of constant + slope·s + Σ weight·clip(start + s·rate, lower, upper).

    The function must be non-decreasing in s.
    """

    def compute_value(s: float) -> float:
        return constant + slope * s + float(weight @ np.minimum(np.maximum(start + s * rate, lower), upper))

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        breakpoints = np.concatenate([(lower - start) / rate, (upper - start) / rate, [0.0]])
    breakpoints = np.sort(breakpoints[np.isfinite(breakpoints)])
    radius = 1.0 + max(-breakpoints[0], breakpoints[-1])
    breakpoints = np.concatenate([[-2 * radius], breakpoints, [2 * radius]])
    left, right = 0, len(breakpoints) - 1
    while right - left > 1:
        middle = (left + right) // 2
        left, right = (middle, right) if compute_value(breakpoints[middle]) < 0 else (left, middle)
    low, high = compute_value(breakpoints[left]), compute_value(breakpoints[right])
    if high <= low:
        return float(breakpoints[right])
    # Interpolating from the nearer end avoids cancellation for a root close to a breakpoint.
    nearer, value = (left, low) if -low < high else (right, high)
    return float(breakpoints[nearer] - value * (breakpoints[right] - breakpoints[left]) / (high - low))


def project_onto_box_hyperplane(
    point: Floats, lower: Floats, upper: Floats, total: float, weights: Floats
) -> Floats:
    """Minimise Σ (t − point)²/weights subject to lower ≤ t ≤ upper and Σt = total."""
    shift = 0.0
    for _ in range(MAX_NEWTON_STEPS):
        shifted = point + shift * weights
        projected = np.minimum(np.maximum(shifted, lower), upper)
        residual = total - projected.sum()
        if abs(residual) <= SUM_TOLERANCE * np.abs(projected).sum():
            return projected
        if not (free_weight := weights @ (projected == shifted)):
            break
        shift += residual / free_weight
    shift = find_piecewise_linear_root(point, weights, lower, upper, np.ones(len(point)), -total, 0.0)
    return np.clip(point + shift * weights, lower, upper)
