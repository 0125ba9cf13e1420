"""The billiard algorithm: the centre of mass of {w : ‖w‖ = 1, constraint_normals @ w > 0}.

It averages trajectories that follow great circles and reflect at the constraints.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.runtime import Runtime

BATCH_COUNT = 2  # Fixed, so that the result does not depend on the number of threads.
BATCH_VALUES = 2**14  # Trajectories times constraints in a batch, so that its state fits in the CPU cache.
# Enough trajectories in a batch to estimate the standard error, and to amortise NumPy's call overhead.
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 4, 256
BURN_IN_SEGMENT_COUNT, SEGMENT_COUNT = 2, 10  # The burn-in removes the bias of the common initial point.
BASE_BOUNCE_COUNT = 20  # A segment has this many bounces, plus one for each dimension.
MIN_COMPILED_UPDATES = 2 * 10**8  # Bounces times constraints; this many repay loading Numba.
MIN_MARGIN = 1e-200  # A margin that rounding has made negative counts as contact.


@dataclass(frozen=True)
class CenterOfMass:
    w: Floats  # Its norm is below 1, since the region is curved.
    bounce_count: int
    standard_error_degrees: float  # Of the direction of w.


def run_bounces(
    state: Floats, cosines: Floats, bounce_count: int, min_margin: float
) -> tuple[Floats, Indices, float]:
    """Return the trajectories' new state, the constraint on which each ended, and their total length."""
    indices, next_state, total_length = np.arange(len(state)), np.zeros_like(state), 0.0
    ratios, transition = np.empty_like(state[:, 0]), np.zeros((len(indices), 3, 4))
    transition[:, 2, 2] = 1.0
    for _ in range(bounce_count):
        np.maximum(state[:, 0], min_margin, out=ratios)
        constraints = np.divide(state[:, 1], ratios, out=ratios).argmin(axis=1)
        margin, speed = np.maximum(state[indices, 0, constraints], 0.0), state[indices, 1, constraints]
        angle = np.arctan2(margin, -speed)
        sine = np.sin(angle)
        # Rotate by `angle`, reflect the velocity, and add the arc to the integral.
        transition[:, 0, 0] = transition[:, 1, 1] = np.cos(angle)
        transition[:, 0, 1] = transition[:, 2, 0] = sine
        transition[:, 1, 0], transition[:, 1, 3] = -sine, 2 * np.hypot(margin, speed)
        transition[:, 2, 1] = sine * np.tan(angle / 2)
        state[:, 3] = cosines[constraints]
        np.matmul(transition, state, out=next_state[:, :3])
        state, next_state = next_state, state
        total_length += angle.sum()
    return state, constraints, total_length


@dataclass
class TrajectoryBatch:
    """Trajectories that are advanced together by vectorised operations."""

    constraint_normals: Floats
    normal_cosines: Floats  # The Gram matrix of the normals.
    positions: Floats  # A row for each trajectory.
    rng: np.random.Generator
    run_bounces: Callable[[Floats, Floats, int, float], tuple[Floats, Indices, float]]
    active_constraints: Indices | None = None  # The constraint on which each trajectory ended.

    def simulate_segment(self, bounce_count: int) -> tuple[Floats, float]:
        """Advance in new random directions. Return each trajectory's integral of w, and their total length.

        Vectors are stored as their inner products with the normals, so a bounce reads one row of cosines.
        """
        count = len(self.positions)
        # For each trajectory: position, velocity, path integral, and the next constraint's normal.
        state = np.zeros((count, 4, len(self.constraint_normals)))
        vectors = np.stack([self.positions, self._sample_directions()], axis=1).reshape(2 * count, -1)
        state[:, :2] = (vectors @ self.constraint_normals.T).reshape(count, 2, -1)
        state, self.active_constraints, length = self.run_bounces(
            state, self.normal_cosines, bounce_count, MIN_MARGIN
        )
        positions, integrals = np.split(self._recover_vectors(np.r_[state[:, 0], state[:, 2]]), 2)
        self.positions = _normalize_rows(positions)
        return integrals, length

    def _sample_directions(self) -> Floats:
        """Return random unit tangents. At a constraint, Lambert's cosine law keeps the sampling uniform."""
        directions = self.rng.standard_normal(self.positions.shape)
        if self.active_constraints is not None:
            normals = self.constraint_normals[self.active_constraints]
            normal_speeds = self.rng.rayleigh(size=len(self.positions))
            directions += normals * (normal_speeds - np.vecdot(directions, normals))[:, None]
        return _normalize_rows(directions - self.positions * np.vecdot(directions, self.positions)[:, None])

    def _recover_vectors(self, inner_products: Floats) -> Floats:
        dimension = self.constraint_normals.shape[1]
        triangle = self.constraint_normals[:dimension]
        return solve_triangular(triangle, inner_products[:, :dimension].T, lower=True, check_finite=False).T


def estimate_center_of_mass(
    constraint_normals: Floats, cosines: Floats, initial_point: Floats, seed: int, runtime: Runtime
) -> CenterOfMass:
    """`constraint_normals` has unit rows and a nonsingular lower triangular leading block.

    `cosines` is its Gram matrix.
    """
    constraint_count, dimension = constraint_normals.shape
    if dimension == 1:
        return CenterOfMass(initial_point, 0, 0.0)
    batch_size = int(np.clip(BATCH_VALUES // constraint_count, MIN_BATCH_SIZE, MAX_BATCH_SIZE))
    bounce_count, segment_count = BASE_BOUNCE_COUNT + dimension, BURN_IN_SEGMENT_COUNT + SEGMENT_COUNT
    update_count = BATCH_COUNT * batch_size * segment_count * bounce_count * constraint_count
    bounce_function = run_bounces
    if update_count >= MIN_COMPILED_UPDATES:
        from svmcli.bayes import compiled_bounces

        bounce_function = compiled_bounces.run_bounces
    batches = [
        TrajectoryBatch(
            constraint_normals, cosines, np.tile(initial_point, (batch_size, 1)), rng, bounce_function
        )
        for rng in np.random.default_rng(seed).spawn(BATCH_COUNT)
    ]
    integrals, total_length = np.zeros((BATCH_COUNT * batch_size, dimension)), 0.0
    for segment in range(segment_count):
        runtime.report_progress(f"billiard, segment {segment + 1} of {segment_count}")
        results = runtime.map_in_threads(lambda batch: batch.simulate_segment(bounce_count), batches)
        segment_integrals, lengths = zip(*results, strict=True)
        if segment >= BURN_IN_SEGMENT_COUNT:
            integrals += np.concatenate(segment_integrals)
            total_length += sum(lengths)
    return CenterOfMass(
        integrals.sum(axis=0) / total_length,
        len(integrals) * SEGMENT_COUNT * bounce_count,
        _estimate_standard_error(integrals),
    )


def _estimate_standard_error(integrals: Floats) -> float:
    """Return the standard error, in degrees, of the direction of the sum of independent `integrals`."""
    total = integrals.sum(axis=0)
    orthogonal_parts = integrals - np.outer(integrals @ total, total) / (total @ total)
    variance = np.sum(orthogonal_parts**2) * len(integrals) / (len(integrals) - 1)
    return float(np.degrees(np.arctan(np.sqrt(variance / (total @ total)))))


def _normalize_rows(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
