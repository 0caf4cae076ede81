"""Machine operations that Numba has no syntax for: vectors held in registers, prefetch and bit scans.

Vectors are LLVM's, so any length works on any CPU. Offsets count elements from the start of a C-contiguous
array of any shape, and are neither checked nor wrapped. A count of lanes is a compile-time constant.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from ..tiling import CACHE_LINE
from .internals import cgutils
from .jit import helper

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_EVERY_LEVEL = 3  # of the cache, as the locality of a prefetch
RUNS = 8  # that `add_runs` sums side by side


class Vector(types.Type):  # type: ignore[misc]
    """`count` floats or integers that are added and multiplied together."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a machine operation. `define` takes the types, and returns a signature and its emitter."""
    declared: Callable[..., Any] = intrinsic(prefer_literal=True)(define)
    return declared


def address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the address of the element that the first two arguments name."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    """Call the LLVM intrinsic `name`, which returns the type `result`."""
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def shuffle(builder: Any, vector: Any, lanes: Iterable[int], second: Any = None) -> Any:
    """Return these lanes of a vector. Those of `second` are numbered after its own."""
    order = list(lanes)
    return builder.shuffle_vector(vector, second or vector, ir.VectorType(_I32, len(order))(order))


def splat(builder: Any, value: Any, count: int) -> Any:
    """Return a vector of `count` copies of a number."""
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, _I32(0))
    return shuffle(builder, single, [0] * count)


def _read(builder: Any, first: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(first, kind.as_pointer()), align=1)


@operation
def uncounted(typer: Any, array: Any) -> Any:
    """Return an array that a kernel's argument keeps alive, so that a helper counts no references to it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), emit


@operation
def at(typer: Any, array: Any, offset: Any) -> Any:
    """Return one element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.unpack_value(builder, array.dtype, address(context, builder, signature, values))

    return array.dtype(array, types.int64), emit


@operation
def put(typer: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write one element, cast to the array's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cast = context.cast(builder, values[2], value, array.dtype)
        context.pack_value(builder, array.dtype, cast, address(context, builder, signature, values))

    return types.void(array, types.int64, value), emit


def _prefetcher(*, write: bool, keep: bool) -> Callable[..., Any]:
    """Make an operation that starts to fetch `count` elements into the cache. A bad address is harmless."""

    def fetch(typer: Any, array: Any, offset: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            first = builder.bitcast(address(context, builder, signature, values), cgutils.voidptr_t)
            last = (count.literal_value - 1) * context.get_abi_sizeof(context.get_data_type(array.dtype))
            hints = _I32(int(write)), _I32(_EVERY_LEVEL if keep else 0), _I32(1)
            for byte in sorted({*range(0, last, CACHE_LINE), last}):
                call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(first, [_I64(byte)]), *hints)

        return types.void(array, types.int64, count), emit

    return operation(fetch)


prefetch = _prefetcher(write=False, keep=True)
prefetch_once = _prefetcher(write=False, keep=False)
prefetch_to_write = _prefetcher(write=True, keep=True)


@operation
def zeros(typer: Any, array: Any, count: Any) -> Any:
    """Return `count` zeros of the array's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return Vector(array.dtype, count.literal_value)(array, count), emit


@operation
def load(typer: Any, array: Any, offset: Any, count: Any) -> Any:
    """Return `count` consecutive elements."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return _read(builder, address(context, builder, signature, values), vector)

    return Vector(array.dtype, count.literal_value)(array, types.int64, count), emit


@operation
def store(typer: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write consecutive elements."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        first = builder.bitcast(address(context, builder, signature, values), values[2].type.as_pointer())
        builder.store(values[2], first, align=1)

    return types.void(array, types.int64, vector), emit


def lanes_before(builder: Any, bound: Any, count: int) -> Any:
    """Return which of `count` lanes come before `bound`, which fits 32 bits."""
    lanes = ir.VectorType(_I32, count)(list(range(count)))
    return builder.icmp_signed("<", lanes, splat(builder, builder.trunc(bound, _I32), count))


@operation
def keep(typer: Any, vector: Any, start: Any, stop: Any) -> Any:
    """Return a vector with the lanes outside ``range(start, stop)`` zeroed. The bounds fit 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        early, in_time = (lanes_before(builder, bound, vector.count) for bound in values[1:])
        return builder.select(builder.and_(builder.not_(early), in_time), values[0], values[0].type(None))

    return vector(vector, types.int64, types.int64), emit


@operation
def multiply_add(typer: Any, factor: Any, vector: Any, addend: Any) -> Any:
    """Return ``factor * vector + addend``, for a factor that is a vector or one number.

    The product is rounded before the sum, as it is in NumPy, so every CPU gives the same bits.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = values[0] if factor == vector else splat(builder, values[0], vector.count)
        if isinstance(vector.dtype, types.Integer):
            return builder.add(builder.mul(first, values[1]), values[2])
        return builder.fadd(builder.fmul(first, values[1]), values[2])

    return vector(factor, vector, vector), emit


@operation
def total(typer: Any, vector: Any) -> Any:
    """Return the sum of a power of two of lanes, by halves."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, half = values[0], vector.count // 2
        while half:
            low, high = shuffle(builder, sums, range(half)), shuffle(builder, sums, range(half, 2 * half))
            sums, half = builder.fadd(low, high), half // 2
        return builder.extract_element(sums, _I32(0))

    return vector.dtype(vector), emit


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Return the columns of a square of vectors. Each round exchanges one bit of the row and the lane."""
    size = len(rows)
    for bit in (1 << shift for shift in range(size.bit_length() - 1)):
        low = [size + lane - bit if lane & bit else lane for lane in range(size)]
        high = [lane + bit for lane in low]
        rows = [
            shuffle(builder, rows[row & ~bit], high if row & bit else low, rows[row | bit])
            for row in range(size)
        ]
    return rows


@operation
def add_runs(typer: Any, indptr: Any, row: Any, terms: Any, first: Any, done: Any, sums: Any) -> Any:
    """Add up to `RUNS` more terms to the sum of each of `RUNS` rows, one after the other, with no branch.

    Lane ``i`` of `sums` is row ``row + i``, of which `done` terms have been added. ``terms[0]`` is entry
    `first`. Terms past the end of a row are read and ignored.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        *_, terms_value, first_value, done_value, result = values
        offsets = address(context, builder, signature, values)
        origin = context.make_array(terms)(context, builder, terms_value).data
        origin = builder.gep(origin, [builder.sub(done_value, first_value)])
        places = [builder.gep(offsets, [_I64(lane)]) for lane in range(RUNS)]
        rows = [_read(builder, builder.gep(origin, [builder.load(place)]), result.type) for place in places]
        bounds = ir.VectorType(context.get_data_type(indptr.dtype), RUNS)
        lengths = builder.sub(_read(builder, places[1], bounds), _read(builder, places[0], bounds))
        left = builder.sub(lengths, splat(builder, builder.trunc(done_value, bounds.element), RUNS))
        for step, column in enumerate(_transpose(builder, rows)):
            inside = builder.icmp_signed(">", left, bounds([step] * RUNS))
            result = builder.select(inside, builder.fadd(result, column), result)
        return result

    return sums(indptr, types.int64, terms, types.int64, types.int64, sums), emit


@operation
def lowest_bit(typer: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@operation
def count_bits(typer: Any, word: Any) -> Any:
    """Return the number of set bits in an int64."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


@operation
def drain_flags(typer: Any, flags: Any, offset: Any) -> Any:
    """Zero 64 bytes, and return an int64 with a bit for each that was negative."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        block = ir.VectorType(ir.IntType(8), 64)
        first = builder.bitcast(address(context, builder, signature, values), block.as_pointer())
        found = builder.icmp_signed("<", builder.load(first, align=1), block(None))
        builder.store(block(None), first, align=1)
        in_order = found if sys.byteorder == "little" else shuffle(builder, found, range(63, -1, -1))
        return builder.bitcast(in_order, _I64)

    return types.int64(flags, types.int64), emit


@operation
def opaque(typer: Any, value: Any) -> Any:
    """Return an int64 that LLVM knows nothing of. It cannot unroll a loop that counts with one.

    An unrolled loop has several exits to mispredict, which costs a short row more than it saves.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", values, False)

    return types.int64(types.int64), emit


@helper
def if_negative(value: int) -> int:
    """Return the mask -1 if an integer is negative, else 0, for choices that a branch would mispredict.

    It is hidden from LLVM, which would turn its uses back into branches.
    """
    mask: int = opaque(np.int64(value) >> 63)
    return mask
