"""Machine operations that Numba has no syntax for: vectors held in registers, prefetch and bit scans.

Vectors are LLVM's, so any length works on any CPU. Offsets count elements from the start of a C-contiguous
array of any shape, and are neither checked nor wrapped. A count of lanes is a compile-time constant.
"""

import inspect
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
_INT = types.int64
_EVERY_LEVEL = 3  # of the cache, as the locality of a prefetch
RUNS = 8  # that `add_runs` sums side by side


class Vector(types.Type):  # type: ignore[misc]
    """`count` numbers that are added and multiplied together. A complex one takes two of LLVM's lanes."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.parts = 2 if isinstance(dtype, types.Complex) else 1
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(getattr(vector.dtype, "underlying_float", vector.dtype)).get_data_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count * vector.parts))


def operation(define: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a machine operation. `define` takes the types, and returns a signature and its emitter."""
    declared: Callable[..., Any] = intrinsic(prefer_literal=True)(define)
    return declared


def emits(typing: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Declare an `operation` by its emitter. `typing` takes the arguments' types, and gives the signature."""

    def declare(emit: Callable[..., Any]) -> Callable[..., Any]:
        define: Any = lambda typer, *kinds: (typing(*kinds), emit)  # noqa: E731
        typer = inspect.Parameter("typer", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        define.__signature__ = inspect.Signature([typer, *inspect.signature(typing).parameters.values()])
        define.__name__, define.__doc__ = emit.__name__, emit.__doc__
        return operation(define)

    return declare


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


def read(builder: Any, first: Any, kind: Any) -> Any:
    """Load a value of the type `kind` from an address of any type and alignment."""
    return builder.load(builder.bitcast(first, kind.as_pointer()), align=1)


@emits(lambda array: array(array))
def uncounted(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return an array that a kernel's argument keeps alive, so that a helper counts no references to it."""
    view = context.make_array(signature.args[0])(context, builder, values[0])
    view.meminfo = view.meminfo.type(None)
    return view._getvalue()


@emits(lambda array, offset: array.dtype(array, _INT))
def at(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return one element."""
    return context.unpack_value(builder, signature.return_type, address(context, builder, signature, values))


@emits(lambda array, offset, value: types.void(array, _INT, value))
def put(context: Any, builder: Any, signature: Any, values: Any) -> None:
    """Write one element, cast to the array's type."""
    array, _, value = signature.args
    cast = context.cast(builder, values[2], value, array.dtype)
    context.pack_value(builder, array.dtype, cast, address(context, builder, signature, values))


def _prefetcher(*, write: bool, keep: bool) -> Callable[..., Any]:
    @emits(lambda array, offset, count: types.void(array, _INT, count))
    def fetch(context: Any, builder: Any, signature: Any, values: Any) -> None:
        """Start to fetch `count` elements into the cache. A bad address is harmless."""
        array, _, count = signature.args
        first = builder.bitcast(address(context, builder, signature, values), cgutils.voidptr_t)
        last = (count.literal_value - 1) * context.get_abi_sizeof(context.get_data_type(array.dtype))
        hints = _I32(int(write)), _I32(_EVERY_LEVEL if keep else 0), _I32(1)
        for byte in sorted({*range(0, last, CACHE_LINE), last}):
            call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.gep(first, [_I64(byte)]), *hints)

    return fetch


prefetch = _prefetcher(write=False, keep=True)
prefetch_once = _prefetcher(write=False, keep=False)
prefetch_to_write = _prefetcher(write=True, keep=True)


@emits(lambda array, count: Vector(array.dtype, count.literal_value)(array, count))
def zeros(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return `count` zeros of the array's type."""
    return context.get_value_type(signature.return_type)(None)


@emits(lambda array, offset, count: Vector(array.dtype, count.literal_value)(array, _INT, count))
def load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return `count` consecutive elements."""
    vector = context.get_value_type(signature.return_type)
    return read(builder, address(context, builder, signature, values), vector)


@emits(lambda array, offset, vector: types.void(array, _INT, vector))
def store(context: Any, builder: Any, signature: Any, values: Any) -> None:
    """Write consecutive elements."""
    first = builder.bitcast(address(context, builder, signature, values), values[2].type.as_pointer())
    builder.store(values[2], first, align=1)


def lanes_before(builder: Any, bound: Any, count: int) -> Any:
    """Return which of `count` lanes come before `bound`, which fits 32 bits."""
    lanes = ir.VectorType(_I32, count)(list(range(count)))
    return builder.icmp_signed("<", lanes, splat(builder, builder.trunc(bound, _I32), count))


@emits(lambda vector, start, stop: vector(vector, _INT, _INT))
def keep(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return a vector with the numbers outside ``range(start, stop)`` zeroed. The bounds fit 32 bits."""
    lanes, parts = values[0].type.count, _I64(signature.return_type.parts)
    early, in_time = (lanes_before(builder, builder.mul(bound, parts), lanes) for bound in values[1:])
    return builder.select(builder.and_(builder.not_(early), in_time), values[0], values[0].type(None))


def _add(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    if dtype == types.boolean:
        return builder.or_(a, b)
    return builder.add(a, b) if isinstance(dtype, types.Integer) else builder.fadd(a, b)


def _multiply(builder: Any, dtype: Any, a: Any, b: Any) -> Any:
    if not isinstance(dtype, types.Complex):
        return builder.fmul(a, b) if isinstance(dtype, types.Float) else builder.mul(a, b)
    lanes = range(b.type.count)  # Real parts are in the even ones.
    by_real = builder.fmul(shuffle(builder, a, [lane & ~1 for lane in lanes]), b)
    swapped = shuffle(builder, b, [lane ^ 1 for lane in lanes])
    by_imaginary = builder.fmul(shuffle(builder, a, [lane | 1 for lane in lanes]), swapped)
    alternate = [lane + len(lanes) * (lane & 1) for lane in lanes]
    real, imaginary = builder.fsub(by_real, by_imaginary), builder.fadd(by_real, by_imaginary)
    return shuffle(builder, real, alternate, imaginary)


@emits(lambda factor, vector, addend: vector(factor, vector, vector))
def multiply_add(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return ``factor * vector + addend``. The factor is a real number, or a vector.

    Each number of a shorter factor scales an equal run of `vector`. The product is rounded before the sum,
    as it is in NumPy, so every CPU gives the same bits.
    """
    (factor, vector, addend), dtype = values, signature.return_type.dtype
    factor = factor if isinstance(signature.args[0], Vector) else splat(builder, factor, 1)
    parts, run = signature.return_type.parts, vector.type.count // factor.type.count
    lanes = [lane // (parts * run) * parts + lane % parts for lane in range(vector.type.count)]
    factor = shuffle(builder, factor, lanes)
    return _add(builder, dtype, _multiply(builder, dtype, factor, vector), addend)


@emits(lambda vector: vector.dtype(vector))
def total(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the sum of a power of two of numbers, by halves."""
    (sums,), dtype = values, signature.return_type
    while (half := sums.type.count // 2) >= signature.args[0].parts:
        low, high = shuffle(builder, sums, range(half)), shuffle(builder, sums, range(half, 2 * half))
        sums = _add(builder, dtype, low, high)
    place, pointer = cgutils.alloca_once_value(builder, sums), context.get_data_type(dtype).as_pointer()
    return context.unpack_value(builder, dtype, builder.bitcast(place, pointer))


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


@emits(lambda indptr, row, terms, shift, done, sums: sums(indptr, _INT, terms, _INT, _INT, sums))
def add_runs(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Add up to `RUNS` more terms to the sum of each of `RUNS` rows, one after the other, with no branch.

    Lane ``i`` of `sums` is row ``row + i``, of which `done` terms have been added. ``terms[0]`` is entry
    `shift`. Terms past the end of a row are read and ignored.
    """
    (*_, terms, shift, done, sums), offsets = values, address(context, builder, signature, values)
    origin = context.make_array(signature.args[2])(context, builder, terms).data
    origin = builder.gep(origin, [builder.sub(done, shift)])
    places = [builder.gep(offsets, [_I64(lane)]) for lane in range(RUNS)]
    rows = [read(builder, builder.gep(origin, [builder.load(place)]), sums.type) for place in places]
    bounds = ir.VectorType(context.get_data_type(signature.args[0].dtype), RUNS)
    lengths = builder.sub(read(builder, places[1], bounds), read(builder, places[0], bounds))
    left = builder.sub(lengths, splat(builder, builder.trunc(done, bounds.element), RUNS))
    for step, column in enumerate(_transpose(builder, rows)):
        inside = builder.icmp_signed(">", left, bounds([step] * RUNS))
        sums = builder.select(inside, builder.fadd(sums, column), sums)
    return sums


@emits(lambda word: _INT(_INT))
def lowest_bit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the position of the lowest set bit of a non-zero int64."""
    return builder.cttz(values[0], cgutils.true_bit)


@emits(lambda word: _INT(_INT))
def count_bits(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return the number of set bits in an int64."""
    return builder.ctpop(values[0])


@emits(lambda flags, offset: _INT(flags, _INT))
def drain_flags(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Zero 64 bytes, and return an int64 with a bit for each that was negative."""
    block = ir.VectorType(ir.IntType(8), 64)
    first = builder.bitcast(address(context, builder, signature, values), block.as_pointer())
    found = builder.icmp_signed("<", builder.load(first, align=1), block(None))
    builder.store(block(None), first, align=1)
    in_order = found if sys.byteorder == "little" else shuffle(builder, found, range(63, -1, -1))
    return builder.bitcast(in_order, _I64)


@emits(lambda value: _INT(_INT))
def opaque(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Return an int64 that LLVM knows nothing of. It cannot unroll a loop that counts with one.

    An unrolled loop has several exits to mispredict, which costs a short row more than it saves.
    """
    return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", values, False)


@helper
def if_negative(value: int) -> int:
    """Return the mask -1 if an integer is negative, else 0, for choices that a branch would mispredict.

    It is hidden from LLVM, which would turn its uses back into branches.
    """
    mask: int = opaque(np.int64(value) >> 63)
    return mask
