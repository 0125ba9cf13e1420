"""Solves and certifies a stack of small duals at once, to save the overhead of a call for each."""

from collections.abc import Iterator

import numpy as np

from svmcli.kernels.gram import GramMatrix
from svmcli.solver.dispatch import Solution
from svmcli.solver.kkt import Certificate, DualIterate, Expansion, certify_iterate
from svmcli.solver.program import ViolationScale, WarmStart
from svmcli.solver.standard_form import StandardForm
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.solver_stats import SolverStats

MAX_BATCHED_ROWS = 2048  # A larger problem gains more from working sets than it loses in calls.
MAX_STACKED_ROWS = 256  # Up to this size, the matrices are stacked too, in float64,
STACKED_TARGET = 1e-13  # and SMO quickly reaches this fraction of the initial gradient.
TARGET_FRACTION = 0.1  # Of the tolerance, for a larger problem. The gap is then usually within it too.
MAX_TARGET_FRACTION = 0.3  # Above this, a second solve is cheaper than the failed checks.
MAX_STEPS_PER_VARIABLE = 300  # An ill-conditioned problem is left to the usual route.
MAX_STEP_COUNT = 80_000


def solve_batch(
    form: StandardForm,
    gram: GramMatrix,
    rows: Indices,
    row_counts: Indices,
    scale: ViolationScale,
    tol: float,
) -> Iterator[Solution | None]:
    """Yield the solution of each form in the stack, or None if its error exceeds `tol`.

    Form k has one variable for each of the rows `rows[k, : row_counts[k]]` of `gram`, followed by padding.
    """
    from svmcli.solver.decomposition.smo import HessianBuffer, get_padded_size, run_smo

    count, size = len(form), get_padded_size(form)
    matrices = gram.stack_blocks(rows) if count <= MAX_STACKED_ROWS else None

    def compute_products(t: Floats) -> Floats:
        if matrices is not None:
            return np.matvec(matrices, t)
        return np.array([gram.take(indices).matvec(beta) for indices, beta in zip(rows, t, strict=True)])

    def build_hessians() -> Iterator[Floats]:
        if matrices is not None:
            hessians = np.pad(matrices, [(0, 0), (0, size - count), (0, size - count)])
            hessians[:, range(count), range(count)] += form.diagonal
            yield hessians
            return
        buffer = HessianBuffer()
        for indices, diagonal in zip(rows, form.diagonal, strict=True):
            gram.runtime.check_deadline()
            yield buffer.build_hessian(gram.take(indices), diagonal, size)

    t = _make_feasible_points(form)
    gradient = form.linear - compute_products(t) - form.diagonal * t
    dtype = gram.working_dtype if matrices is None else matrices.dtype
    fraction = TARGET_FRACTION * tol if matrices is None else STACKED_TARGET
    target, step_counts = fraction * float(np.abs(gradient).max()), np.zeros(len(rows), int)
    max_step_count = min(MAX_STEPS_PER_VARIABLE * count, MAX_STEP_COUNT)
    for _ in range(2):  # The violation scale of a ν machine is known only after a first solve.
        t, _, counts = run_smo(form, build_hessians(), dtype, t, gradient, target, max_step_count)
        step_counts += counts
        stack = certify_iterate(
            form, DualIterate(t), gram.diagonal[rows], Expansion.from_product(t, compute_products(t))
        )
        min_scale = min(map(scale, stack.multipliers))
        if target <= MAX_TARGET_FRACTION * tol * min_scale or counts.max() == max_step_count:
            break
        gradient = form.linear - stack.fitted - form.diagonal * t - form.apply_multipliers(stack.multipliers)
        target = TARGET_FRACTION * tol * min_scale
    features = gram.feature_matrix
    scalars = zip(stack.squared_norm, stack.primal, stack.dual, stack.violation, stack.rounding_error)  # type: ignore[call-overload]  # noqa: B905
    for index, (row_count, step_count) in enumerate(
        zip(row_counts.tolist(), step_counts.tolist(), strict=True)
    ):
        squared_norm, primal, dual, violation, rounding_error = next(scalars)
        span = index, slice(row_count)
        certificate = Certificate(
            t=t[span],
            beta=t[span],
            w=None if features is None else t[span] @ features.get_rows(rows[span]),
            fitted=stack.fitted[span],
            squared_norm=squared_norm,
            multipliers=stack.multipliers[index],
            intervals=stack.intervals[index],
            slack=stack.slack[span],
            bounded=stack.bounded[span],
            primal=primal,
            dual=dual,
            violation=violation,
            rounding_error=rounding_error,
        )
        violation /= scale(certificate.multipliers)
        if violation <= tol and certificate.gap <= tol:
            stats = SolverStats("smo", smo_iterations=step_count)
            yield Solution(
                certificate, violation, "dual", "working-set", stats, WarmStart(certificate.t), None
            )
        else:
            yield None


def _make_feasible_points(form: StandardForm) -> Floats:
    """Give the variables of each group the same fraction of their bound. An infeasible form exceeds it."""
    t = np.zeros(form.linear.shape)
    if form.groups and form.totals.any():
        for group, sums in enumerate(form.groups.sums.T[:, :, None]):
            bounds = np.where(sums > 0, form.upper, form.lower) * (form.groups.labels == group)
            t += bounds * (sums / bounds.sum(axis=1, keepdims=True))
    return t
