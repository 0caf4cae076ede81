"""Steps of a merge on `LANES` ids at once, in LLVM's portable vectors, which Numba cannot express.

`merge_block` reads and writes a whole block however few ids are left: the caller leaves room.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types

from .internals import cgutils
from .intrinsics import operation, shuffle, splat

ADD, SUBTRACT, MULTIPLY = range(3)
LANES = 8
_LANE_NUMBERS = list(range(LANES))
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_NUMBERS = ir.VectorType(_I32, LANES)
# AVX2 has one instruction to permute 8 lanes of 32 bits, and none for 8 of 64.
_FEATURES = binding.get_host_cpu_features()
_PERMUTES_WIDE_LANES = _FEATURES.get("avx512f") or not _FEATURES.get("avx2")
# An id's origin has four bits for each operand: its lane in that operand's block, and above that a one.
_B_BITS = 4
IN_A, IN_B = LANES, LANES << _B_BITS


def _constant(kind: Any, value: int) -> Any:
    return kind([value] * LANES)


class _Blocks:
    """Emits operations on blocks. An array is the pair of its Numba type and its LLVM value."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def _address(self, array: tuple[Any, Any], start: Any) -> Any:
        kind, value = array
        first = self.context.make_array(kind)(self.context, self.builder, value).data
        if isinstance(kind.dtype, types.Complex):  # A value of 16 bytes takes two lanes.
            block = ir.VectorType(_I64, 2 * LANES)
        else:
            block = ir.VectorType(self.context.get_data_type(kind.dtype), LANES)
        return self.builder.bitcast(self.builder.gep(first, [start]), block.as_pointer())

    def load(self, array: tuple[Any, Any], start: Any) -> Any:
        return self.builder.load(self._address(array, start), align=1)

    def store(self, block: Any, array: tuple[Any, Any], start: Any) -> None:
        self.builder.store(block, self._address(array, start), align=1)

    def swap(self, block: Any, distance: int) -> Any:
        return shuffle(self.builder, block, [lane ^ distance for lane in _LANE_NUMBERS])

    def permute(self, block: Any, order: Any) -> Any:
        """Shuffle by lanes that are known only at run time. LLVM makes this one instruction if it can."""
        builder, moved = self.builder, block.type(None)
        if block.type.element in (_I64, ir.DoubleType()) and not _PERMUTES_WIDE_LANES:
            words = builder.bitcast(block, ir.VectorType(_I32, 2 * LANES))
            return builder.bitcast(self.by_halves(words, lambda half: self.permute(half, order)), block.type)
        for lane in map(_I32, _LANE_NUMBERS):
            value = builder.extract_element(block, builder.extract_element(order, lane))
            moved = builder.insert_element(moved, value, lane)
        return moved

    def by_halves(self, block: Any, move: Callable[[Any], Any]) -> Any:
        """Move values that take two lanes each, by moving their first halves and their second ones alike."""
        even, odd = (move(shuffle(self.builder, block, range(first, 2 * LANES, 2))) for first in (0, 1))
        return shuffle(self.builder, even, [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)], odd)

    def repeat(self, value: Any, kind: Any) -> Any:
        return splat(self.builder, self.builder.trunc(value, kind.element), LANES)

    def load_ids(self, array: tuple[Any, Any], start: Any, count: Any, padding: int) -> Any:
        ids = self.load(array, start)
        used = self.builder.icmp_signed("<", ids.type(_LANE_NUMBERS), self.repeat(count, ids.type))
        return self.builder.select(used, ids, _constant(ids.type, padding))

    def as_number(self, flags: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(LANES)), _I64)

    def count(self, flags: Any) -> Any:
        return self.builder.ctpop(self.as_number(flags))

    def flagged_first(self, flags: Any) -> Any:
        """Return the order that moves the flagged lanes to the front, from a table of them all."""
        orders = [sorted(_LANE_NUMBERS, key=lambda lane: ~bits >> lane & 1) for bits in range(1 << LANES)]
        builder, packed = self.builder, ir.VectorType(ir.IntType(8), LANES)
        table = ir.ArrayType(packed, len(orders))(list(map(packed, orders)))
        first = cgutils.global_constant(builder, "orders", table)
        return builder.zext(builder.load(builder.gep(first, [_I64(0), self.as_number(flags)])), _NUMBERS)

    def has_bits(self, block: Any, bits: int) -> Any:
        mask = _constant(block.type, bits)
        return self.builder.icmp_signed("==", self.builder.and_(block, mask), mask)

    def fetch(self, block: Any, origins: Any, shift: int) -> Any:
        """Return the lanes of one operand's block that `origins` names, and zeros where it names none."""
        builder, words = self.builder, block.type
        if words.count > LANES:
            return self.by_halves(block, lambda half: self.fetch(half, origins, shift))
        if words.element in (ir.IntType(8), ir.IntType(16)):
            return builder.trunc(self.fetch(builder.zext(block, _NUMBERS), origins, shift), words)
        lanes = builder.and_(
            builder.lshr(origins, _constant(_NUMBERS, shift)), _constant(_NUMBERS, LANES - 1)
        )
        return builder.select(self.has_bits(origins, LANES << shift), self.permute(block, lanes), words(None))

    def as_complex(self, block: Any) -> Any:
        """Return a block of complex128 or of float64 as real and imaginary parts in turn."""
        if block.type.count > LANES:
            return self.builder.bitcast(block, ir.VectorType(ir.DoubleType(), 2 * LANES))
        lanes = [LANES if lane % 2 else lane // 2 for lane in range(2 * LANES)]
        return shuffle(self.builder, block, lanes, block.type(None))

    def apply(self, opcode: Any, x: Any, y: Any) -> Any:
        builder = self.builder
        prefix = "" if isinstance(x.type.element, ir.IntType) else "f"
        total, difference, product = (getattr(builder, prefix + name)(x, y) for name in ("add", "sub", "mul"))
        subtracts, multiplies = (builder.icmp_signed("==", opcode, _I64(n)) for n in (SUBTRACT, MULTIPLY))
        # In this order, as LLVM turns a choice of sum or difference into x + (-y), which flips a nan's sign.
        return builder.select(subtracts, difference, builder.select(multiplies, product, total))

    def join(self, left: Any, right: Any, padding: Any, needs: Any) -> tuple[Any, ...]:
        """Merge the least ids of two blocks.

        Return the ids, their origins, and flags that count what `left` gave, `right` gave, and is kept.
        """
        builder, compare = self.builder, self.builder.icmp_signed
        # Against the reverse of the other block, the lesser of each pair are the least ids of all, in an
        # order that rises and then falls. Three rounds of exchanges sort that (Batcher's bitonic merge).
        right = self.swap(right, LANES - 1)
        ids = builder.select(compare("<=", left, right), left, right)
        from_a = builder.and_(compare("<=", left, right), compare("!=", left, padding))
        from_b = builder.and_(compare(">=", left, right), compare("!=", right, padding))
        in_a = _NUMBERS([LANES + lane for lane in _LANE_NUMBERS])
        in_b = _NUMBERS([LANES + lane << _B_BITS for lane in reversed(_LANE_NUMBERS)])
        nowhere = _NUMBERS(None)
        origins = builder.or_(builder.select(from_a, in_a, nowhere), builder.select(from_b, in_b, nowhere))
        for distance in (4, 2, 1):
            lower = shuffle(builder, ids, [lane & ~distance for lane in _LANE_NUMBERS])
            upper = shuffle(builder, ids, [lane | distance for lane in _LANE_NUMBERS])
            exchange = compare(">", lower, upper)
            ids, origins = (builder.select(exchange, self.swap(x, distance), x) for x in (ids, origins))
        # An id of both blocks now has two lanes side by side, or is the last, from a pair that tied.
        following, preceding = [*_LANE_NUMBERS[1:], LANES - 1], [0, *_LANE_NUMBERS[:-1]]
        both = builder.or_(origins, shuffle(builder, origins, following))
        origins = builder.select(compare("==", ids, shuffle(builder, ids, following)), both, origins)
        before = builder.insert_element(shuffle(builder, ids, preceding), ids.type.element(-1), _I32(0))
        is_new = builder.and_(compare("!=", ids, before), compare("!=", ids, padding))
        of_a = builder.select(
            compare("==", needs, _I64(IN_A)), self.has_bits(origins, IN_A), is_new.type([1] * LANES)
        )
        intersects = compare("==", needs, _I64(IN_A | IN_B))
        keep = builder.select(intersects, self.has_bits(origins, IN_A | IN_B), builder.and_(is_new, of_a))
        order = self.flagged_first(keep)
        return self.permute(ids, order), self.permute(origins, order), from_a, from_b, keep


@operation
def merge_block(
    typer: Any, a: Any, b: Any, opcode: Any, a_data: Any, b_data: Any, ids: Any, out: Any, b_out: Any,
    needs: Any,
) -> Any:  # fmt: skip
    """Write the next block of `merge.fill`'s outputs, and return how far both operands and they move on.

    `a` and `b` are ids, a slot, and how many are left from there. `ids` is the result's, and a slot.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        blocks = _Blocks(context, builder)
        (a_ids, i, a_left), (b_ids, j, b_left), (out_ids, k) = (
            cgutils.unpack_tuple(builder, values[position]) for position in (0, 1, 5)
        )
        largest = a[0].dtype.maxval  # No id is, as a length must fit the type too.
        left = blocks.load_ids((a[0], a_ids), i, a_left, largest)
        right = blocks.load_ids((b[0], b_ids), j, b_left, largest)
        padding = _constant(left.type, largest)
        x, y = blocks.load((a_data, values[3]), i), blocks.load((b_data, values[4]), j)
        steps = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))

        def finish(keys: Any, x: Any, y: Any, *flags: Any) -> None:
            blocks.store(keys, (ids[0], out_ids), k)
            if b_out != types.none:
                blocks.store(y, (b_out, values[7]), k)
            elif out.dtype == types.complex128:  # only ever a sum or a difference
                x = blocks.apply(values[2], blocks.as_complex(x), blocks.as_complex(y))
                x = builder.bitcast(x, ir.VectorType(_I64, 2 * LANES))
            else:
                x = blocks.apply(values[2], x, y)
            blocks.store(x, (out, values[6]), k)
            builder.store(cgutils.pack_array(builder, list(map(blocks.count, flags))), steps)

        differences = blocks.as_number(builder.icmp_signed("!=", left, right))
        with builder.if_else(builder.icmp_unsigned("==", differences, _I64(0))) as (equal, unequal):
            with equal:
                finish(left, x, y, *[builder.icmp_signed("!=", left, padding)] * 3)
            with unequal:
                keys, origins, *flags = blocks.join(left, right, padding, values[8])
                finish(keys, blocks.fetch(x, origins, 0), blocks.fetch(y, origins, _B_BITS), *flags)
        return builder.load(steps)

    return types.UniTuple(types.int64, 3)(a, b, opcode, a_data, b_data, ids, out, b_out, types.int64), emit
