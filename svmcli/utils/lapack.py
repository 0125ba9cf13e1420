"""LAPACK's cubic-time routines, called without the GIL.

The wrappers in `scipy.linalg` hold the GIL, which would keep Ctrl-C, the time limit's watchdog and other
threads waiting for seconds. These call the same routines through SciPy's Cython interface. NumPy releases
the GIL too, but lacks these routines, except for a Cholesky factorization that copies the matrix twice.
"""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from scipy.linalg import cython_lapack

from svmcli.utils.arrays import Floats, Indices

WORKSPACE_COLUMNS = 64  # At least LAPACK's block size.

_get_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_get_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def factorize_cholesky(matrix: Floats) -> Floats:
    """Overwrite the symmetric `matrix` with its factor, in the lower triangle, or raise `LinAlgError`."""
    factor, size = _as_fortran_array(matrix.T), len(matrix)
    if _call_routine("dpotrf", b"L", size, factor, max(size, 1)):
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    return factor


def factorize_pivoted_cholesky(matrix: Floats, min_pivot: float) -> tuple[Floats, Indices]:
    """Return L and a permutation p with LLᵀ ≈ matrix[p][:, p], for a symmetric `matrix`."""
    factor, size = np.array(matrix.T, float, order="F"), len(matrix)
    pivots, rank = np.arange(1, size + 1, dtype=np.intc), np.zeros(1, np.intc)
    _call_routine(
        "dpstrf", b"L", size, factor, max(size, 1), pivots, rank, float(min_pivot), np.empty(2 * size)
    )
    return np.triu(factor.T[: rank[0]]).T, pivots.astype(np.intp) - 1


def invert_lower_triangle(factor: Floats) -> Floats:
    """Return the inverse of the lower triangle of `factor`, which may be overwritten."""
    inverse, size = _as_fortran_array(factor), len(factor)
    if _call_routine("dtrtri", b"L", b"N", size, inverse, max(size, 1)):
        raise np.linalg.LinAlgError("the triangular matrix is singular")
    for column in range(1, size):
        inverse[:column, column] = 0.0
    return inverse


def tridiagonalize(matrix: Floats) -> tuple[Floats, Floats]:
    """Overwrite the symmetric `matrix`; return the diagonal and subdiagonal of QᵀAQ, where Qe₁ = e₁."""
    size = len(matrix)
    (diagonal, subdiagonal, reflectors), workspace = np.empty((3, size)), np.empty(WORKSPACE_COLUMNS * size)
    arrays = _as_fortran_array(matrix.T), size, diagonal, subdiagonal, reflectors
    _call_routine("dsytrd", b"L", size, *arrays, workspace, len(workspace))
    return diagonal, subdiagonal[:-1]


def compute_negative_eigenpairs(matrix: Floats) -> tuple[Floats, Floats]:
    """Return the eigenvalues up to 0 of the symmetric `matrix`, ascending, and their eigenvectors."""
    size, count = len(matrix), np.zeros(1, np.intc)
    values, vectors = np.empty(size), np.empty((size, size), order="F")
    workspace, integers = np.empty(WORKSPACE_COLUMNS * size), np.empty(10 * size, np.intc)
    inputs = b"V", b"V", b"L", size, np.array(matrix.T, float, order="F"), size, -np.inf, 0.0, 0, 0, 0.0
    outputs = count, values, vectors, size, np.empty(2 * size, np.intc)
    if _call_routine("dsyevr", *inputs, *outputs, workspace, len(workspace), integers, len(integers)):
        raise np.linalg.LinAlgError("the eigenvalues did not converge")
    return values[: count[0]], vectors[:, : count[0]]


def _as_fortran_array(matrix: Floats) -> Floats:
    return np.require(matrix, float, ["F_CONTIGUOUS", "WRITEABLE", "ALIGNED"])


def _call_routine(name: str, *arguments: bytes | int | float | np.ndarray) -> int:
    """Pass each argument by reference, followed by INFO, and return INFO."""
    info = ctypes.c_int()
    _load_routine(name)(*map(_make_reference, arguments), ctypes.byref(info))
    return info.value


def _make_reference(value: bytes | int | float | np.ndarray) -> object:
    if isinstance(value, np.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    if isinstance(value, bytes):
        return value
    return ctypes.byref(ctypes.c_int(value) if isinstance(value, int) else ctypes.c_double(value))


@functools.cache
def _load_routine(name: str) -> Callable[..., None]:
    capsule = cython_lapack.__pyx_capi__[name]
    return ctypes.CFUNCTYPE(None)(_get_capsule_pointer(capsule, _get_capsule_name(capsule)))
