"""Machine operations that Numba has no syntax for: vectors held in registers, prefetch and bit scans.

Vectors are LLVM's, so any length works on any CPU. Offsets count elements from the start of a C-contiguous
array of any shape, and are neither checked nor wrapped. A count of lanes is a compile-time constant.
"""

import sys
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_CACHE_LINE = 64


class Vector(types.Type):
    """`count` floats that are added and multiplied together."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _operation(define: Callable[..., Any]) -> Callable[..., Any]:
    operation: Callable[..., Any] = intrinsic(prefer_literal=True)(define)
    return operation


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the address of the element that the first two arguments name."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _shuffle(builder: Any, vector: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(list(lanes)))


def _splat(builder: Any, value: Any, count: int) -> Any:
    return _shuffle(
        builder, builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0)), [0] * count
    )


@_operation
def uncounted(typer: Any, array: Any) -> Any:
    """Return an array that a kernel's argument keeps alive, so that a helper counts no references to it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), emit


@_operation
def at(typer: Any, array: Any, offset: Any) -> Any:
    """Return one element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.unpack_value(builder, array.dtype, _address(context, builder, signature, values))

    return array.dtype(array, types.int64), emit


@_operation
def put(typer: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write one element, cast to the array's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cast = context.cast(builder, values[2], value, array.dtype)
        context.pack_value(builder, array.dtype, cast, _address(context, builder, signature, values))

    return types.void(array, types.int64, value), emit


@_operation
def prefetch(typer: Any, array: Any, offset: Any, count: Any) -> Any:
    """Start to fetch `count` elements into the cache. A bad address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = builder.bitcast(_address(context, builder, signature, values), cgutils.voidptr_t)
        size = context.get_abi_sizeof(context.get_data_type(array.dtype))
        last = (count.literal_value - 1) * size
        for byte in sorted({*range(0, last, _CACHE_LINE), last}):
            line = builder.gep(first, [_I64(byte)])
            _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(3), _I32(1))

    return types.void(array, types.int64, count), emit


@_operation
def zeros(typer: Any, array: Any, count: Any) -> Any:
    """Return `count` zeros of the array's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return Vector(array.dtype, count.literal_value)(array, count), emit


@_operation
def load(typer: Any, array: Any, offset: Any, count: Any) -> Any:
    """Return `count` consecutive elements."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        address = builder.bitcast(_address(context, builder, signature, values), vector.as_pointer())
        return builder.load(address, align=1)

    return Vector(array.dtype, count.literal_value)(array, types.int64, count), emit


@_operation
def store(typer: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write consecutive elements."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, values), values[2].type.as_pointer())
        builder.store(values[2], address, align=1)

    return types.void(array, types.int64, vector), emit


def _before(builder: Any, bound: Any, count: int) -> Any:
    """Return which of `count` lanes come before `bound`, which fits 32 bits."""
    lanes = ir.VectorType(_I32, count)(list(range(count)))
    return builder.icmp_signed("<", lanes, _splat(builder, builder.trunc(bound, _I32), count))


@_operation
def keep(typer: Any, vector: Any, start: Any, stop: Any) -> Any:
    """Return a vector with the lanes outside ``range(start, stop)`` zeroed. The bounds fit 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        early, in_time = (_before(builder, bound, vector.count) for bound in values[1:])
        return builder.select(builder.and_(builder.not_(early), in_time), values[0], values[0].type(None))

    return vector(vector, types.int64, types.int64), emit


@_operation
def splice(typer: Any, head: Any, tail: Any, cut: Any) -> Any:
    """Return the lanes of `head` before `cut`, and then those of `tail`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(_before(builder, values[2], head.count), values[0], values[1])

    return head(head, head, types.int64), emit


@_operation
def add(typer: Any, left: Any, right: Any) -> Any:
    """Return the sum of two vectors."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(*values)

    return left(left, left), emit


@_operation
def multiply_add(typer: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """Return ``factor * vector + addend``, for a factor that is a vector or one number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = values[0] if factor == vector else _splat(builder, values[0], vector.count)
        name = f"llvm.fmuladd.v{vector.count}f{vector.dtype.bitwidth}"
        return _call(builder, name, first.type, first, *values[1:])

    return vector(factor, vector, vector), emit


@_operation
def total(typer: Any, vector: Any) -> Any:
    """Return the sum of a power of two of lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, half = values[0], vector.count // 2
        while half:
            low, high = _shuffle(builder, sums, range(half)), _shuffle(builder, sums, range(half, 2 * half))
            sums, half = builder.fadd(low, high), half // 2
        return builder.extract_element(sums, _I32(0))

    return vector.dtype(vector), emit


@_operation
def lowest_bit(typer: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@_operation
def count_bits(typer: Any, word: Any) -> Any:
    """Return the number of set bits in an int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


@_operation
def drain_flags(typer: Any, flags: Any, offset: Any) -> Any:
    """Zero 64 bytes, and return an int64 with a bit for each that was negative."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = ir.VectorType(ir.IntType(8), 64)
        address = builder.bitcast(_address(context, builder, signature, values), block.as_pointer())
        found = builder.icmp_signed("<", builder.load(address, align=1), block(None))
        builder.store(block(None), address, align=1)
        in_order = found if sys.byteorder == "little" else _shuffle(builder, found, range(63, -1, -1))
        return builder.bitcast(in_order, _I64)

    return types.int64(flags, types.int64), emit


@_operation
def opaque(typer: Any, value: Any) -> Any:
    """Return an int64 that LLVM knows nothing of. It cannot unroll a loop that counts with one.

    An unrolled loop has several exits to mispredict, which costs a short row more than it saves.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", values, False)

    return types.int64(types.int64), emit
