"""A regularization network with a user-defined kernel and penalty."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from formulations import operator_network
from svmcli.errors import DataError, LimitError, OptionError
from svmcli.kernels.gram import DenseGramMatrix
from svmcli.operators.null_space import NullSpaceBasis
from svmcli.operators.reduction import (
    MAX_DENSE_ROW_COUNT,
    check_convexity,
    reduce_general_penalty,
    reduce_green_kernel,
)
from svmcli.options import FitOptions
from svmcli.solver.dispatch import solve_program
from svmcli.solver.kkt import Certificate
from svmcli.solver.primal_check import check_primal
from svmcli.solver.program import QuadraticProgram
from svmcli.utils.arrays import Floats
from svmcli.utils.runtime import Runtime, limit_blas_threads

# Maps two arrays of rows to the matrix with an entry for each pair of rows.
type PairwiseFunction = Callable[[Floats, Floats], Floats]
# Maps an array of rows to a column for each basis function.
type BasisFunctions = Callable[[Floats], Floats]

SOLVER_TOLERANCE = 1e-8
SYMMETRY_TOLERANCE = 1e-8  # Relative to the largest entry.
TRANSPOSE_BLOCK_ROWS = 32  # A block and its transpose stay in the CPU cache.


@dataclass(frozen=True)
class Network:
    """f(x) = Σ aⱼk(xⱼ, x) + b + T(x)γ"""

    x: Floats
    kernel: PairwiseFunction
    unpenalised: BasisFunctions | None
    a: Floats
    b: float
    gamma: Floats
    certificate: Certificate

    def predict(self, x: ArrayLike) -> Floats:
        x = _validate_rows(x)
        if x.shape[1] != self.x.shape[1]:
            raise DataError(f"x has {x.shape[1]} columns, but the network was fitted on {self.x.shape[1]}.")
        return self.kernel(x, self.x) @ self.a + self.b + _evaluate_basis(self.unpenalised, x) @ self.gamma


def fit_network(
    x: ArrayLike,
    y: ArrayLike,
    kernel: PairwiseFunction,
    penalty: PairwiseFunction | Floats | None = None,
    *,
    C: float = 1.0,
    epsilon: float | None = None,
    weights: ArrayLike | None = None,
    bias: bool = True,
    unpenalised: BasisFunctions | None = None,
    conditional: bool = False,
    form: str = "auto",
    runtime: Runtime | None = None,
) -> Network:
    """Minimise ½aᵀDa + C Σ weightᵢ·loss(yᵢ − f(xᵢ)), without scaling `x`.

    `kernel` is any symmetric function. `penalty` is D, as a matrix or as a function like the kernel; it may
    be singular, and None means D = K. The loss is squared, or ε-insensitive if `epsilon` is given.
    `unpenalised` gives the columns of T other than the constant. `conditional` constrains the expansion to
    Tᵀa = 0, so that D must be positive semidefinite only on that subspace.
    """
    # The constructor validates the options.
    FitOptions("rn", None if epsilon is None else "epsilon", form=form).with_parameters(C=C, epsilon=epsilon)
    x = _validate_rows(x)
    if len(x) > MAX_DENSE_ROW_COUNT:
        raise LimitError(
            f"K and D are stored in full: {len(x):,} rows exceed the limit of {MAX_DENSE_ROW_COUNT:,}."
        )
    y = _validate_array(y, (len(x),), "y")
    weights = np.ones(len(x)) if weights is None else _validate_array(weights, y.shape, "weights")
    if weights.min() <= 0:
        raise OptionError(f"weights must be positive, but the minimum is {weights.min():g}.")
    with limit_blas_threads():
        kernel_matrix = _build_symmetric_matrix(kernel, x, "kernel")
        gram = DenseGramMatrix.from_array(kernel_matrix, runtime or Runtime.from_limits())
        columns = _evaluate_basis(unpenalised, x)
        if penalty is None:
            reduction = reduce_green_kernel(gram, NullSpaceBasis.from_columns(columns, bias), conditional)
            check_convexity(reduction)
        else:
            penalty_matrix = _build_symmetric_matrix(penalty, x, "penalty")
            reduction = reduce_general_penalty(gram, penalty_matrix, columns, bias, conditional)
        arguments = reduction.build_arguments(y, C * weights, epsilon)
        target_std = float(y.std()) or 1.0
        program = QuadraticProgram.from_formulation(operator_network, arguments, reduction.gram, target_std)
        solution = solve_program(program, SOLVER_TOLERANCE, polish=True, form=form)
        if form == "primal":
            check_primal(program, solution.certificate, solution.osqp_primal_point)
        expansion = reduction.recover_expansion(y, solution.certificate)
    return Network(x, kernel, unpenalised, expansion.a, expansion.b, expansion.gamma, solution.certificate)


def _validate_rows(x: ArrayLike) -> Floats:
    x = np.asarray(x, float)
    if x.ndim not in (1, 2) or not x.size or not np.isfinite(x).all():
        raise DataError("x must be a vector or a matrix of finite numbers, with a row for each example.")
    return x.reshape(len(x), -1)


def _validate_array(values: ArrayLike, shape: tuple[int, ...], name: str) -> Floats:
    array = np.asarray(values, float)
    if array.shape != shape:
        raise DataError(f"{name} must have the shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise DataError(f"{name} contains NaN or inf.")
    return array


def _evaluate_basis(unpenalised: BasisFunctions | None, x: Floats) -> Floats:
    if unpenalised is None:
        return np.empty((len(x), 0))
    columns = np.column_stack([unpenalised(x)])
    return _validate_array(columns, (len(x), columns.shape[1]), "unpenalised(x)")


def _build_symmetric_matrix(source: PairwiseFunction | Floats, x: Floats, name: str) -> Floats:
    matrix = _validate_array(source(x, x) if callable(source) else source, (len(x), len(x)), name)
    symmetric = np.empty(matrix.shape)
    max_asymmetry = SYMMETRY_TOLERANCE * max(matrix.max(), -matrix.min())
    for start in range(0, len(x), TRANSPOSE_BLOCK_ROWS):
        span = slice(start, start + TRANSPOSE_BLOCK_ROWS)
        transposed = matrix[:, span].copy().T.copy()
        if np.abs(matrix[span] - transposed).max() > max_asymmetry:
            raise DataError(f"{name} is not symmetric.")
        symmetric[span] = (matrix[span] + transposed) / 2
    return symmetric
