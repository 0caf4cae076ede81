"""Python's arithmetic on vectors, so that a formula written for NumPy compiles to whole registers.

Left to itself, LLVM vectorises long rows only, and checks every row for overlap first.
"""

import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, type_callable

from .. import formulas
from .intrinsics import Vector, address, call, emits, lanes_before, operation, splat


def _define(function: Callable[..., Any], arity: int, emit: Callable[..., Any]) -> None:
    """Make `function` compile to ``emit(builder, *vectors)``. One of two operands may be a number."""

    def binary(left: Any, right: Any) -> Any:
        return next((kind for kind in (left, right) if isinstance(kind, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = signature.return_type
        vectors = [
            x
            if kind == vector
            else splat(builder, context.cast(builder, x, kind, vector.dtype), vector.count)
            for x, kind in zip(values, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    type_callable(function)(lambda context: binary if arity == 2 else lambda x: binary(x, x))
    for kinds in itertools.product((Vector, types.Number), repeat=arity):
        if Vector in kinds:
            lower_builtin(function, *kinds)(lower)


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _at_least(builder: Any, x: Any, floor: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, floor), floor, x)


def _above_zero(builder: Any, x: Any) -> Any:
    tiny = np.finfo(np.float32 if x.type.element == ir.FloatType() else np.float64).tiny
    return _at_least(builder, x, x.type([float(tiny)] * x.type.count))


def _clip(builder: Any, x: Any, limit: Any) -> Any:
    x = _at_least(builder, x, builder.fneg(limit))
    return builder.select(builder.fcmp_ordered(">", x, limit), limit, x)


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(formulas.above_zero, 1, _above_zero)
_define(formulas.clip, 2, _clip)
_define(formulas.sqrt, 1, lambda builder, x: call(builder, f"llvm.sqrt.{_suffix(x.type)}", x.type, x))


@emits(lambda vector, other: vector(vector, vector))
def larger(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the lanes of `other` where they are larger, and else those of `vector`."""
    return _at_least(builder, *values)


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """Return, for ``(array, offset, left, vector)``: the address, if all lanes are left, and their mask."""
    vector = values[3].type
    first = builder.bitcast(address(context, builder, signature, values), vector.as_pointer())
    is_whole = builder.icmp_signed(">=", values[2], values[2].type(vector.count))
    left = builder.select(is_whole, values[2].type(vector.count), values[2])
    return first, is_whole, lanes_before(builder, left, vector.count)


@operation
def read(typer: Any, array: Any, offset: Any, left: Any, rest: Any) -> Any:
    """Return a vector of consecutive elements. If only `left` remain, the other lanes are those of `rest`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        first, _, mask = _place(context, builder, signature, values)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return call(builder, name, vector, first, ir.IntType(32)(1), mask, values[3])

    return rest(array, types.int64, types.int64, rest), emit


@operation
def write(typer: Any, array: Any, offset: Any, left: Any, vector: Any) -> Any:
    """Write a vector's lanes to consecutive elements, but to no more than `left`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first, is_whole, mask = _place(context, builder, signature, values)
        with builder.if_else(is_whole) as (whole, partial):
            with whole:  # Some CPUs are slow at a masked store.
                builder.store(values[3], first, align=1)
            with partial:
                name = f"llvm.masked.store.{_suffix(values[3].type)}.p0"
                call(builder, name, ir.VoidType(), values[3], first, ir.IntType(32)(1), mask)

    return types.void(array, types.int64, types.int64, vector), emit
