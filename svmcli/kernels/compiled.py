"""Compiled kernel blocks and products for dense rows with few features. Importing this imports Numba.

The arguments are left factors (u, h, 1) of `AugmentedFeatures`. Each strip of 4 rows by one vector of columns
is accumulated in registers, and the kernel function is applied before it is stored.
"""

import numpy as np
from numba.extending import register_jitable

from svmcli.kernels import functions
from svmcli.kernels.functions import evaluate_laplacian, evaluate_polynomial, evaluate_rbf
from svmcli.utils.arrays import Floats, Indices
from svmcli.utils.linalg import has_many_zeros
from svmcli.utils.simd import (
    VECTOR_BYTES,
    broadcast,
    compile_cached,
    emit_exp,
    extend_to_vectors,
    full_like,
    load,
    store,
    sum_lanes,
)

STRIP_ROWS = 4  # Enough independent sums to hide the latency of a multiply-add.
STRIP_COLUMNS = 512  # Their packed features and the strip stay in the L1 or L2 cache.
MAX_UNFLUSHED_ROWS = 512  # Longer float32 sums would lose accuracy.
RBF, LAPLACIAN = map(functions.COMPILED_KERNEL_NAMES.index, ("rbf", "laplacian"))

extend_to_vectors(functions.exp_in_place, 1, emit_exp)
for _function in (functions.compute_distance, evaluate_rbf, evaluate_laplacian, evaluate_polynomial):
    register_jitable(_function)

# The index in `COMPILED_KERNEL_NAMES`, the degree, and the −h above which a row is prone to cancellation.
type KernelCode = tuple[int, int, float]
# The packed columns, the strip, and the indices of its non-zero features, which is empty for dense rows.
type Workspace = tuple[Floats, Floats, Indices]


@compile_cached
def _pack_columns(columns: Floats, panels: Floats) -> int:
    """Transpose `columns` into panels of one vector's width, padding with the last. Return their count."""
    lane_count = panels.shape[2]
    panel_count = -(-len(columns) // lane_count)
    for panel in range(panel_count):
        for lane in range(lane_count):
            column = min(panel * lane_count + lane, len(columns) - 1)
            for feature in range(panels.shape[1]):
                panels[panel, feature, lane] = columns[column, feature]
    return panel_count


@compile_cached
def _evaluate_strip(
    kernel: KernelCode, rows: Floats, first_row: int, panel_count: int, workspace: Workspace
) -> None:
    """Fill the strip with the kernel values of four rows, repeating the last row if fewer remain."""
    kernel_index, degree, max_offset = kernel
    panels, strip, nonzero_features = workspace
    width, feature_count, lane_count = rows.shape[1], rows.shape[1] - 2, panels.shape[2]
    last = (len(rows) - 1) * width
    r0 = first_row * width
    r1, r2, r3 = min(r0 + width, last), min(r0 + 2 * width, last), min(r0 + 3 * width, last)
    uses_differences = False
    for row in range(first_row, min(first_row + STRIP_ROWS, len(rows))):
        uses_differences |= rows[row, feature_count] < -max_offset
    # Indicator columns are mostly zero, and a feature that is zero in all four rows adds nothing.
    flat_rows, nonzero_count = rows.ravel(), 0
    for k in range(len(nonzero_features)):
        nonzero_features[nonzero_count] = k
        magnitude = abs(flat_rows[r0 + k]) + abs(flat_rows[r1 + k]) + abs(flat_rows[r2 + k])
        nonzero_count += magnitude + abs(flat_rows[r3 + k]) != 0
    is_sparse = len(nonzero_features) > 0
    for panel in range(panel_count):
        start = panel * (feature_count + 1) * lane_count
        if uses_differences:
            s0 = s1 = s2 = s3 = full_like(rows, 0.0)
            for k in range(feature_count):
                u = load(panels, start + k * lane_count)
                d0, d1 = broadcast(rows, r0 + k) - u, broadcast(rows, r1 + k) - u
                d2, d3 = broadcast(rows, r2 + k) - u, broadcast(rows, r3 + k) - u
                s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
            s0, s1, s2, s3 = -0.5 * s0, -0.5 * s1, -0.5 * s2, -0.5 * s3
        else:
            h = load(panels, start + feature_count * lane_count)
            s0, s1 = h + broadcast(rows, r0 + feature_count), h + broadcast(rows, r1 + feature_count)
            s2, s3 = h + broadcast(rows, r2 + feature_count), h + broadcast(rows, r3 + feature_count)
            for position in range(nonzero_count if is_sparse else feature_count):
                k = nonzero_features[position] if is_sparse else position
                u = load(panels, start + k * lane_count)
                s0, s1 = s0 + broadcast(rows, r0 + k) * u, s1 + broadcast(rows, r1 + k) * u
                s2, s3 = s2 + broadcast(rows, r2 + k) * u, s3 + broadcast(rows, r3 + k) * u
        if kernel_index == RBF:
            s0, s1, s2, s3 = evaluate_rbf(s0), evaluate_rbf(s1), evaluate_rbf(s2), evaluate_rbf(s3)
        elif kernel_index == LAPLACIAN:
            s0, s1 = evaluate_laplacian(s0), evaluate_laplacian(s1)
            s2, s3 = evaluate_laplacian(s2), evaluate_laplacian(s3)
        else:
            s0, s1 = evaluate_polynomial(s0, degree), evaluate_polynomial(s1, degree)
            s2, s3 = evaluate_polynomial(s2, degree), evaluate_polynomial(s3, degree)
        column = panel * lane_count
        store(strip, column, s0)
        store(strip, column + STRIP_COLUMNS, s1)
        store(strip, column + 2 * STRIP_COLUMNS, s2)
        store(strip, column + 3 * STRIP_COLUMNS, s3)


def _make_workspace(rows: Floats) -> Workspace:
    lane_count = VECTOR_BYTES // rows.itemsize
    panels = np.empty((STRIP_COLUMNS // lane_count, rows.shape[1] - 1, lane_count), rows.dtype)
    strip = np.empty((STRIP_ROWS, STRIP_COLUMNS), rows.dtype)
    is_sparse = has_many_zeros(rows)
    return panels, strip, np.empty((rows.shape[1] - 2) * is_sparse, np.intp)


@compile_cached
def _fill_rows(
    kernel: KernelCode,
    rows: Floats,
    columns: Floats,
    out: Floats,
    slots: Indices,
    workspace: Workspace,
) -> None:
    panels, strip = workspace[:2]
    lane_count = panels.shape[2]
    for start in range(0, len(columns), STRIP_COLUMNS):
        column_count = min(STRIP_COLUMNS, len(columns) - start)
        vector_end = column_count - column_count % lane_count
        panel_count = _pack_columns(columns[start : start + column_count], panels)
        for first_row in range(0, len(rows), STRIP_ROWS):
            _evaluate_strip(kernel, rows, first_row, panel_count, workspace)
            for row in range(min(STRIP_ROWS, len(rows) - first_row)):
                slot = slots[first_row + row]
                for column in range(0, vector_end, lane_count):
                    store(
                        out, slot * out.shape[1] + start + column, load(strip, row * STRIP_COLUMNS + column)
                    )
                for column in range(vector_end, column_count):
                    out[slot, start + column] = strip[row, column]


@compile_cached
def _accumulate_products(
    kernel: KernelCode,
    rows: Floats,
    row_coefficients: Floats,
    columns: Floats,
    column_coefficients: Floats,
    row_product: Floats,
    column_product: Floats,
    workspace: Workspace,
    sums: Floats,
) -> None:
    panels, strip = workspace[:2]
    lane_count = panels.shape[2]
    for start in range(0, len(columns), STRIP_COLUMNS):
        column_count = min(STRIP_COLUMNS, len(columns) - start)
        panel_count = _pack_columns(columns[start : start + column_count], panels)
        for first_row in range(0, len(rows), STRIP_ROWS):
            _evaluate_strip(kernel, rows, first_row, panel_count, workspace)
            c0, c1 = broadcast(row_coefficients, first_row), broadcast(row_coefficients, first_row + 1)
            c2, c3 = broadcast(row_coefficients, first_row + 2), broadcast(row_coefficients, first_row + 3)
            for column in range(0, column_count, lane_count):
                upper = c0 * load(strip, column) + c1 * load(strip, column + STRIP_COLUMNS)
                lower = c2 * load(strip, column + 2 * STRIP_COLUMNS) + c3 * load(
                    strip, column + 3 * STRIP_COLUMNS
                )
                store(sums, column, load(sums, column) + (upper + lower))
            for row in range(min(STRIP_ROWS, len(row_product) - first_row)):
                total = full_like(strip, 0.0)
                for column in range(0, column_count, lane_count):
                    total += load(column_coefficients, start + column) * load(
                        strip, row * STRIP_COLUMNS + column
                    )
                row_product[first_row + row] += sum_lanes(total)
            if (first_row + STRIP_ROWS) % MAX_UNFLUSHED_ROWS == 0 or first_row + STRIP_ROWS >= len(rows):
                for column in range(column_count):
                    column_product[start + column] += sums[column]
                    sums[column] = 0.0


def fill_rows(kernel: KernelCode, rows: Floats, columns: Floats, out: Floats, slots: Indices) -> None:
    """Set out[slots] = k(rows, columns)."""
    assert out.flags.c_contiguous and out.shape[1] == len(columns) and out.dtype == rows.dtype
    _fill_rows(kernel, rows, columns, out, slots, _make_workspace(rows))


def multiply_block(
    kernel: KernelCode,
    rows: Floats,
    row_coefficients: Floats,
    columns: Floats,
    column_coefficients: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Return k @ column_coefficients (empty if they are None) and row_coefficients @ k, in float64."""
    # The loops read whole vectors, and zero coefficients cancel the repeated last row or column.
    padding = np.zeros(VECTOR_BYTES // rows.itemsize, rows.dtype)
    products = np.zeros(0 if column_coefficients is None else len(rows)), np.zeros(len(columns))
    _accumulate_products(
        kernel,
        rows,
        np.concatenate([row_coefficients, padding]),
        columns,
        padding if column_coefficients is None else np.concatenate([column_coefficients, padding]),
        *products,
        _make_workspace(rows),
        np.zeros(STRIP_COLUMNS, rows.dtype),
    )
    return products
