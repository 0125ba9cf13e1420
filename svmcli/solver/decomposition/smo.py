"""Sequential minimal optimisation of a working set, compiled by Numba. Importing this imports Numba.

Each step takes the maximal violator i, pairs it with the j of greatest second-order decrease (Fan, Chen and
Lin, 2005), and minimises exactly along tᵢ + s, tⱼ − s. Without an equality, an extra variable with no
curvature and no bounds lets a step change a single variable.
"""

from collections.abc import Iterable

import numpy as np

from svmcli.kernels.gram import GramMatrix
from svmcli.solver.counters import get_counters
from svmcli.solver.decomposition.state import SolverState
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.simd import VECTOR_BYTES, compile_cached, full_like, load, max_lanes, select, store

LANE_COUNT = VECTOR_BYTES // 4  # Sizes are padded to whole vectors of float32, and so also of float64.
MIN_CURVATURE_IN_EPS = 16  # Times Kᵢᵢ; less is rounding error, as for duplicate rows.
STEP_COST_PER_VARIABLE = 5e-7  # In the milliseconds of `SubproblemSolver`.
MAX_CALL_COST = 50  # Ctrl-C and the deadline are checked between compiled calls.


@compile_cached
def _minimize_problems(
    hessians: Floats,
    gradients: Floats,
    t: Floats,
    lower: Floats,
    upper: Floats,
    labels: Indices,
    scale: float,
    target: float,
    max_step_count: int,
    step_counts: Indices,
    masks: Floats,
    half_diagonal: Floats,
    lane_indices: Floats,
    min_curvature: float,
) -> None:
    """Update `t` and `gradients`, which are divided by `scale`, for each problem along the first axis."""
    size, lane_count, group_count = t.shape[1], len(lane_indices), masks.shape[1]
    for problem in range(len(t)):
        hessian, gradient, x = hessians[problem], gradients[problem], t[problem]
        low, high, up_mask, down_mask = lower[problem], upper[problem], masks[0], masks[1]
        # A mask is 0 where a group's variable can move in that direction, and −∞ elsewhere.
        for k in range(size):
            half_diagonal[k] = hessian[k, k] / 2
            for group in range(group_count):
                is_member = labels[problem, k] == group
                up_mask[group, k] = 0.0 if is_member and x[k] < high[k] else -np.inf
                down_mask[group, k] = 0.0 if is_member and x[k] > low[k] else -np.inf
        i = j = group = step_count = converged_group_count = 0
        step = 0.0
        while True:
            # Apply the last step to the gradient, and find i.
            group = (group + 1) % group_count
            factor, indices = full_like(hessian, step / scale), load(lane_indices, 0)
            best, best_indices = full_like(hessian, -np.inf), indices
            for k in range(0, size, lane_count):
                value = load(gradient, k) - factor * (
                    load(hessian, i * size + k) - load(hessian, j * size + k)
                )
                store(gradient, k, value)
                value += load(up_mask, group * size + k)
                best_indices, best = select(value > best, indices, best_indices), max(value, best)
                indices += lane_count
            step, max_gradient = 0.0, max_lanes(best)
            if step_count == max_step_count:
                break
            i = int(max_lanes(select(max_gradient > best, 0.0, best_indices)))

            # Find j, and the violation.
            best = violations = full_like(hessian, 0.0)
            half_diagonal_i, indices = half_diagonal[i], load(lane_indices, 0)
            min_half_curvature = min_curvature * half_diagonal_i
            for k in range(0, size, lane_count):
                slope = max(max_gradient - load(gradient, k) + load(down_mask, group * size + k), 0.0)
                half_curvatures = half_diagonal_i + load(half_diagonal, k) - load(hessian, i * size + k)
                value = slope * slope / max(half_curvatures, min_half_curvature)
                best_indices, best = select(value > best, indices, best_indices), max(value, best)
                violations, indices = max(slope, violations), indices + lane_count
            if not (max_lanes(violations) > target and max_lanes(best) > 0):
                converged_group_count += 1
                if converged_group_count == group_count:
                    break
                continue
            j = int(max_lanes(select(max_lanes(best) > best, 0.0, best_indices)))

            curvature = 2 * max(
                np.float64(half_diagonal_i) + half_diagonal[j] - hessian[i, j], min_half_curvature
            )
            up_distance, down_distance = high[i] - x[i], x[j] - low[j]
            step = min(
                scale * (np.float64(max_gradient) - gradient[j]) / curvature, up_distance, down_distance
            )
            if not step < np.inf:
                break  # The dual is unbounded, which Newton's method reports.
            x[i] = high[i] if step == up_distance else min(x[i] + step, high[i])
            x[j] = low[j] if step == down_distance else max(x[j] - step, low[j])
            up_mask[group, i], down_mask[group, i] = 0.0 if x[i] < high[i] else -np.inf, 0.0
            down_mask[group, j], up_mask[group, j] = 0.0 if x[j] > low[j] else -np.inf, 0.0
            step_count, converged_group_count = step_count + 1, 0
        step_counts[problem] = step_count


def get_padded_size(form: StandardForm) -> int:
    """Return the variable count, with the extra variable if there is no equality, in whole vectors."""
    return -(-(len(form) + (form.groups is None)) // LANE_COUNT) * LANE_COUNT


def run_smo(
    form: StandardForm,
    hessians: Iterable[Floats],
    dtype: np.dtype,
    t: Floats,
    gradient: Floats,
    target: float,
    max_step_count: int,
) -> tuple[Floats, Floats, Indices]:
    """Return t, the gradient and the step count, for one form or for a stack of forms.

    `hessians` yields K + diag(d) in `dtype`, padded with zeros to `get_padded_size`, for one form or several
    at a time. The gradient should be near 0 on the free variables, which keeps its digits in float32.
    """
    count, size = len(form), get_padded_size(form)

    def pad(values: Floats, padded_dtype: np.dtype | type = float) -> Floats:
        padded = np.zeros((values.size // count, size), padded_dtype)
        padded[:, :count] = values
        return padded

    scale = float(np.abs(gradient).max()) or 1.0
    lower, upper, padded_t, gradients = pad(form.lower), pad(form.upper), pad(t), pad(gradient / scale, dtype)
    labels = pad(form.groups.labels if form.groups else np.zeros_like(t), np.intp)
    if form.groups is None:
        lower[:, count], upper[:, count] = -np.inf, np.inf
    step_counts, span = np.zeros(len(labels), np.intp), slice(0, 0)
    for matrices in hessians:
        span = slice(span.stop, span.stop + matrices.size // size**2)
        _minimize_problems(
            matrices.reshape(-1, size, size),
            *(values[span] for values in (gradients, padded_t, lower, upper, labels)),
            scale,
            target / scale,
            max_step_count,
            step_counts[span],
            np.empty((2, max(form.equality_count, 1), size), dtype),
            np.empty(size, dtype),
            np.arange(VECTOR_BYTES // dtype.itemsize, dtype=dtype),
            MIN_CURVATURE_IN_EPS * float(np.finfo(dtype).eps),
        )
    new_t, new_gradient = padded_t[:, :count], scale * gradients[:, :count].astype(float)
    return new_t.reshape(t.shape), new_gradient.reshape(t.shape), step_counts


class HessianBuffer:
    """Holds one working set's matrix. Page faults on new memory would cost as much as its entries."""

    def __init__(self) -> None:
        self._bytes = np.empty(0, np.uint8)
        self._matrix: Floats = np.empty((0, 0))
        self._points, self._diagonal = np.empty(0, np.intp), np.empty(0)

    def build_hessian(self, gram: GramMatrix, diagonal: Floats, size: int) -> Floats:
        """Return K + diag(`diagonal`), padded to `size`, which the next call on this problem overwrites."""
        count, dtype = len(gram), gram.working_dtype
        has_same_layout = (len(self._matrix), self._matrix.dtype) == (size, dtype)
        has_same_points = np.array_equal(self._points, gram.point_indices)
        if has_same_layout and has_same_points and np.array_equal(self._diagonal, diagonal):
            return self._matrix
        byte_count = size**2 * dtype.itemsize
        if len(self._bytes) < byte_count:
            self._bytes = np.empty(byte_count, np.uint8)
        matrix: Floats = self._bytes[:byte_count].view(dtype).reshape(size, size)
        gram.take(np.minimum(np.arange(size), count - 1)).fill_array(matrix)
        matrix[count:] = matrix[:, count:] = 0.0
        matrix.flat[: count * (size + 1) : size + 1] += diagonal
        self._matrix, self._points, self._diagonal = matrix, gram.point_indices, diagonal
        return matrix


class SmoSolver:
    """A `SubproblemSolver` that stores the working set's matrix."""

    violator_count = 700  # The matrix then stays in the CPU's last-level cache.
    unstable_target_fraction = 0.1
    stable_target_fraction = 0.03
    max_cost = 2000.0
    min_cost_per_violator = 0.0
    max_initial_error = 1.0

    def __init__(self) -> None:
        self._buffer = HessianBuffer()

    def solve(self, state: SolverState, scale: float, target: float, max_cost: float) -> float:
        form, count, size = state.form, len(state.t), get_padded_size(state.form)
        hessian = self._buffer.build_hessian(state.gram, form.diagonal, size)
        step_cost, cost, counters = STEP_COST_PER_VARIABLE * size, 0.0, get_counters()
        while cost < max_cost:
            state.gram.runtime.check_deadline()
            offset = form.apply_multipliers(state.compute_multipliers())
            max_step_count = int(min(max_cost - cost, MAX_CALL_COST) / step_cost) + count
            t, gradient, (step_count,) = run_smo(
                form, [hessian], hessian.dtype, state.t, state.gradient - offset, target, max_step_count
            )
            counters.smo_iterations += int(step_count)
            counters.smo_decrease += float((t - state.t) @ (state.gradient - offset + gradient)) / 2
            state.t, state.gradient, cost = t, gradient + offset, cost + step_count * step_cost
            if step_count < max_step_count:
                break
        return cost
