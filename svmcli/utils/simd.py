"""Numba compilation with a disk cache, and a SIMD vector type for the compiled inner loops.

A vector is 64 bytes: 16 float32 or 8 float64 lanes, which LLVM splits into the processor's registers.
Arithmetic, `>`, `max`, `np.abs` and `np.sqrt` take vectors, and broadcast a scalar operand.
Indices into arrays are flat and are not bounds-checked. Importing this module imports Numba.
"""

import functools
import logging
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial

VECTOR_BYTES = 64
# By bit width: the degree of exp's polynomial (relative error 3e-7 and 6e-16), and the smallest argument,
# which keeps products with the result clear of slow subnormal numbers.
EXP_DEGREE = {32: 5, 64: 10}
MIN_EXP_ARGUMENT = {32: -40.0, 64: -300.0}


def compile_cached(function: Callable[..., Any]) -> Any:
    """Compile `function` on its first call. The machine code releases the GIL."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # Neither the installation nor the user's cache directory is writable.
        compiled.enable_caching()
    return compiled


class _CompilationNotice(event.Listener):
    is_shown = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.is_shown and compilation.data["dispatcher"].py_func.__module__.startswith("svmcli."):
            self.is_shown = True
            logging.getLogger("svmcli").warning(
                "Compiling for this processor; later runs use the cached code."
            )

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _CompilationNotice())


class Vector(types.Type):
    def __init__(self, dtype: Any, lane_count: int | None = None) -> None:
        self.dtype, self.lane_count = dtype, lane_count or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lane_count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lane_count))


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector: Vector) -> Any:
    if isinstance(value_type, Vector):
        return value
    index_type, undefined = ir.IntType(32), ir.Constant(context.get_value_type(vector), ir.Undefined)
    scalar = context.cast(builder, value, value_type, vector.dtype)
    first_lane = builder.insert_element(undefined, scalar, index_type(0))
    return builder.shuffle_vector(first_lane, undefined, ir.VectorType(index_type, vector.lane_count)(None))


def _emit_call(name: str, builder: Any, *operands: Any, flags: tuple[str, ...] = ()) -> Any:
    """Call an LLVM intrinsic whose last operand is a vector."""
    vector = operands[-1].type
    signature = ir.FunctionType(vector.element if "reduce" in name else vector, [x.type for x in operands])
    symbol = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    function = cgutils.get_or_insert_function(builder.module, signature, symbol)
    return builder.call(function, operands, fastmath=flags)


def _emit_arithmetic(instruction: str, builder: Any, a: Any, b: Any) -> Any:
    return getattr(builder, instruction)(a, b, flags=("contract",))  # Allows fused multiply-add.


def _emit_greater(builder: Any, a: Any, b: Any) -> Any:
    return builder.fcmp_ordered(">", a, b)


def _emit_max(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(_emit_greater(builder, a, b), a, b)


def _compute_exprel(r: Any) -> Any:
    return np.divide(np.expm1(r), r, out=np.ones_like(r), where=r != 0)


def emit_exp(builder: Any, x: Any) -> Any:
    """exp(x) = 2ⁿ·exp(r) for x ≤ 0, with n the integer nearest x/ln 2 and a polynomial in r = x − n ln 2."""
    precision = np.finfo(np.float32 if isinstance(x.type.element, ir.FloatType) else np.float64)
    integers, half_range = ir.VectorType(ir.IntType(precision.bits), x.type.count), np.log(2) / 2

    def emit_multiply_add(*operands: Any) -> Any:
        vectors = (value if isinstance(value, ir.Value) else x.type(float(value)) for value in operands)
        return _emit_call("fmuladd", builder, *vectors)

    x = _emit_max(builder, x.type(MIN_EXP_ARGUMENT[precision.bits]), x)
    # Adding this rounds to an integer, and leaves that integer in the low bits.
    rounder = 1.5 * 2.0**precision.nmant
    rounded = emit_multiply_add(x, 1 / np.log(2), rounder)
    r = emit_multiply_add(builder.fsub(rounded, x.type(rounder)), -np.log(2), x)
    # Interpolating (exp(r) − 1)/r makes exp(0) exactly 1.
    quotient = Chebyshev.interpolate(
        _compute_exprel, EXP_DEGREE[precision.bits] - 1, [-half_range, half_range]
    )
    value, *coefficients = [*quotient.convert(kind=Polynomial).coef[::-1], 1.0]
    for coefficient in coefficients:
        value = emit_multiply_add(value, r, coefficient)
    exponent = builder.shl(builder.bitcast(rounded, integers), integers(int(precision.nmant)))
    return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), x.type)


def extend_to_vectors(
    function: Any, arity: int, emit: Callable[..., Any], get_result_type: Any = lambda vector: vector
) -> None:
    def find_vector(*operand_types: Any) -> Any:
        return next((operand for operand in operand_types if isinstance(operand, Vector)), None)

    def infer_unary(a: Any) -> Any:
        return get_result_type(a) if isinstance(a, Vector) else None

    def infer_binary(a: Any, b: Any) -> Any:
        return infer_unary(find_vector(a, b))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, operands = find_vector(*signature.args), zip(values, signature.args, strict=True)
        return emit(builder, *(_emit_broadcast(context, builder, *operand, vector) for operand in operands))

    type_callable(function)(lambda _: infer_unary if arity == 1 else infer_binary)
    binary = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for operand_types in [(Vector,)] if arity == 1 else binary:
        lower_builtin(function, *operand_types)(lower)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _prefix in ("", "i"):
        extend_to_vectors(
            getattr(operator, _prefix + _name), 2, functools.partial(_emit_arithmetic, _instruction)
        )
extend_to_vectors(operator.neg, 1, lambda builder, a: builder.fneg(a))
extend_to_vectors(operator.gt, 2, _emit_greater, lambda vector: Vector(types.boolean, vector.lane_count))
extend_to_vectors(max, 2, _emit_max)
extend_to_vectors(np.abs, 1, functools.partial(_emit_call, "fabs"))
extend_to_vectors(np.sqrt, 1, functools.partial(_emit_call, "sqrt"))


def _emit_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the vector that starts at `array.flat[index]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer_type = context.get_value_type(signature.return_type).as_pointer()
        return builder.load(
            builder.bitcast(_emit_pointer(context, builder, array, *values), pointer_type), align=1
        )

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _emit_pointer(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(pointer, values[2].type.as_pointer()), align=1)

    return types.none(array, types.intp, Vector(array.dtype)), emit


@intrinsic
def broadcast(_: Any, array: Any, index: Any) -> Any:
    """Return the vector with `array.flat[index]` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = builder.load(_emit_pointer(context, builder, array, *values))
        return _emit_broadcast(context, builder, value, array.dtype, signature.return_type)

    return Vector(array.dtype)(array, types.intp), emit


@intrinsic
def full_like(_: Any, array: Any, value: Any) -> Any:
    """Return the vector of `array`'s precision with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_broadcast(context, builder, values[1], value, signature.return_type)

    return Vector(array.dtype)(array, value), emit


@intrinsic
def select(_: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], _emit_broadcast(context, builder, values[1], if_true, if_false), values[2]
        )

    return if_false(mask, if_true, if_false), emit


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_call(
            "vector.reduce.fadd", builder, values[0].type.element(-0.0), *values, flags=("reassoc",)
        )

    return vector.dtype(vector), emit


@intrinsic
def max_lanes(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_call("vector.reduce.fmax", builder, *values, flags=("nnan", "nsz"))

    return vector.dtype(vector), emit
