"""Python's arithmetic on vectors, so that a formula written for NumPy compiles to whole registers.

Left to itself, LLVM vectorises long rows only, and checks every row for overlap first.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import lower_builtin, type_callable

from .. import formulas
from .intrinsics import Vector, _address, _before, _call, _operation, _splat


def _define(function: Callable[..., Any], arity: int, emit: Callable[..., Any]) -> None:
    """Make `function` of vectors of one type compile to ``emit(builder, *vectors)``."""

    def binary(left: Any, right: Any) -> Any:
        return left if isinstance(left, Vector) and left == right else None

    def unary(x: Any) -> Any:
        return binary(x, x)

    type_callable(function)(lambda context: unary if arity == 1 else binary)
    lower_builtin(function, *[Vector] * arity)(lambda _, builder, __, values: emit(builder, *values))


def _suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def _at_least(builder: Any, x: Any, floor: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, floor), floor, x)


def _clip(builder: Any, x: Any, limit: Any) -> Any:
    x = _at_least(builder, x, builder.fneg(limit))
    return builder.select(builder.fcmp_ordered(">", x, limit), limit, x)


_define(operator.add, 2, ir.IRBuilder.fadd)
_define(operator.sub, 2, ir.IRBuilder.fsub)
_define(operator.mul, 2, ir.IRBuilder.fmul)
_define(operator.truediv, 2, ir.IRBuilder.fdiv)
_define(formulas.at_least, 2, _at_least)
_define(formulas.clip, 2, _clip)
_define(formulas.sqrt, 1, lambda builder, x: _call(builder, f"llvm.sqrt.{_suffix(x.type)}", x.type, x))


@_operation
def filled(typer: Any, like: Any, value: Any) -> Any:
    """Return a vector like another, with `value` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _splat(builder, context.cast(builder, values[1], value, like.dtype), like.count)

    return like(like, value), emit


def _place(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """Return, for ``(array, offset, left, vector)``: the address, if all lanes are left, and their mask."""
    vector = values[3].type
    address = builder.bitcast(_address(context, builder, signature, values), vector.as_pointer())
    is_whole = builder.icmp_signed(">=", values[2], values[2].type(vector.count))
    left = builder.select(is_whole, values[2].type(vector.count), values[2])
    return address, is_whole, _before(builder, left, vector.count)


@_operation
def read(typer: Any, array: Any, offset: Any, left: Any, rest: Any) -> Any:
    """Return a vector of consecutive elements. If only `left` remain, the other lanes are those of `rest`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address, _, mask = _place(context, builder, signature, values)
        name = f"llvm.masked.load.{_suffix(vector)}.p0"
        return _call(builder, name, vector, address, ir.IntType(32)(1), mask, values[3])

    return rest(array, types.int64, types.int64, rest), emit


@_operation
def write(typer: Any, array: Any, offset: Any, left: Any, vector: Any) -> Any:
    """Write a vector's lanes to consecutive elements, but to no more than `left`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, is_whole, mask = _place(context, builder, signature, values)
        with builder.if_else(is_whole) as (whole, partial):
            with whole:  # Some CPUs are slow at a masked store.
                builder.store(values[3], address, align=1)
            with partial:
                name = f"llvm.masked.store.{_suffix(values[3].type)}.p0"
                _call(builder, name, ir.VoidType(), values[3], address, ir.IntType(32)(1), mask)

    return types.void(array, types.int64, types.int64, vector), emit
