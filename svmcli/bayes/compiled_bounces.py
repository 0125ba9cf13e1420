"""The billiard's bounces in compiled code: one pass over the constraints for each. Imports Numba."""

import math

import numpy as np

from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.simd import VECTOR_BYTES, compile_cached, full_like, load, select, store

LANE_COUNT = VECTOR_BYTES // 8


def run_bounces(
    state: Floats, cosines: Floats, bounce_count: int, min_margin: float
) -> tuple[Floats, Indices, float]:
    """The compiled equivalent of `billiard.run_bounces`."""
    # No comparison with NaN is true, so the padding is never the next constraint.
    padded = np.pad(state, [(0, 0), (0, 0), (0, -len(cosines) % LANE_COUNT)], constant_values=np.nan)
    constraints, scratch = np.zeros(len(state), np.intp), np.zeros((4, LANE_COUNT))
    scratch[0] = range(LANE_COUNT)
    total_length = 0.0
    for index, trajectory in enumerate(padded):
        constraints[index], length = _advance_trajectory(
            trajectory, cosines, bounce_count, min_margin, scratch
        )
        total_length += length
    return padded[:, :, : len(cosines)], constraints, total_length


@compile_cached
def _advance_trajectory(
    state: Floats, cosines: Floats, bounce_count: int, min_margin: float, scratch: Floats
) -> tuple[int, float]:
    """Return the last constraint and the length. The first row of `scratch` holds the lanes' indices."""
    positions, velocities, integrals = state[0], state[1], state[2]
    lane_ratios, lane_indices, last_cosines = scratch[1], scratch[2], scratch[3]
    tail_start = len(cosines) - len(cosines) % LANE_COUNT
    # The first pass moves nothing, and only finds the first constraint.
    constraint, cosine = 0, 1.0
    sine = versine = impulse = length = 0.0
    while True:
        normal, indices = cosines[constraint], load(scratch, 0)
        for index in range(tail_start, len(cosines)):
            last_cosines[index - tail_start] = normal[index]
        min_ratios, min_indices = full_like(cosines, np.inf), indices
        for index in range(0, len(positions), LANE_COUNT):
            position, velocity = load(positions, index), load(velocities, index)
            reflection = load(normal, index) if index < tail_start else load(last_cosines, 0)
            store(integrals, index, load(integrals, index) + sine * position + versine * velocity)
            next_position = cosine * position + sine * velocity
            next_velocity = cosine * velocity - sine * position + impulse * reflection
            store(positions, index, next_position)
            store(velocities, index, next_velocity)
            ratios = next_velocity / max(next_position, min_margin)
            is_lower = min_ratios > ratios
            min_ratios = select(is_lower, ratios, min_ratios)
            min_indices = select(is_lower, indices, min_indices)
            indices = indices + 1.0 * LANE_COUNT
        if not bounce_count:
            return constraint, length
        bounce_count -= 1
        store(lane_ratios, 0, min_ratios)
        store(lane_indices, 0, min_indices)
        min_lane = 0
        for lane in range(1, LANE_COUNT):
            if lane_ratios[lane] < lane_ratios[min_lane]:
                min_lane = lane
        constraint = int(lane_indices[min_lane])
        margin = positions[constraint] if positions[constraint] > 0 else 0.0
        speed = velocities[constraint]
        angle = math.atan2(margin, -speed)
        cosine, sine, impulse = math.cos(angle), math.sin(angle), 2 * math.hypot(margin, speed)
        versine = sine * math.tan(angle / 2)
        length += angle
