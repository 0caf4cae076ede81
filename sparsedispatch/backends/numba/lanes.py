"""Steps of a merge on `LANES` ids at once, in LLVM's portable vectors, which Numba cannot express.

Each reads, and `merge_block` writes, a whole block however few ids are left: the caller leaves room.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

ADD, SUBTRACT, MULTIPLY = range(3)
LANES = 8
_LANE_NUMBERS = list(range(LANES))
_I32, _I64 = ir.IntType(32), ir.IntType(64)
_NUMBERS = ir.VectorType(_I32, LANES)
# An id's origin has four bits for each operand: its lane in that operand's block, and above that a one.
_B_BITS = 4


def _constant(kind: Any, value: int) -> Any:
    return kind([value] * LANES)


class _Blocks:
    """Emits operations on blocks. An array is the pair of its Numba type and its LLVM value."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def _address(self, array: tuple[Any, Any], start: Any) -> Any:
        kind, value = array
        first = self.context.make_array(kind)(self.context, self.builder, value).data
        block = ir.VectorType(self.context.get_data_type(kind.dtype), LANES)
        return self.builder.bitcast(self.builder.gep(first, [start]), block.as_pointer())

    def load(self, array: tuple[Any, Any], start: Any) -> Any:
        return self.builder.load(self._address(array, start), align=1)

    def store(self, block: Any, array: tuple[Any, Any], start: Any) -> None:
        self.builder.store(block, self._address(array, start), align=1)

    def shuffle(self, block: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(block, block, _NUMBERS(order))

    def swap(self, block: Any, distance: int) -> Any:
        return self.shuffle(block, [lane ^ distance for lane in _LANE_NUMBERS])

    def permute(self, block: Any, order: Any) -> Any:
        """Shuffle by lanes that are known only at run time. LLVM makes this one instruction if it can."""
        builder, moved = self.builder, block.type(None)
        for lane in map(_I32, _LANE_NUMBERS):
            value = builder.extract_element(block, builder.extract_element(order, lane))
            moved = builder.insert_element(moved, value, lane)
        return moved

    def repeat(self, value: Any, kind: Any) -> Any:
        first = self.builder.insert_element(kind(None), self.builder.trunc(value, kind.element), _I32(0))
        return self.shuffle(first, [0] * LANES)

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
        address = builder.gep(
            cgutils.global_constant(builder, "orders", table), [_I64(0), self.as_number(flags)]
        )
        return builder.zext(builder.load(address), _NUMBERS)

    def has_bits(self, block: Any, bits: int) -> Any:
        mask = _constant(block.type, bits)
        return self.builder.icmp_signed("==", self.builder.and_(block, mask), mask)

    def fetch(self, block: Any, origins: Any, shift: int) -> Any:
        """Return the lanes of one operand's block that `origins` names, and zeros where it names none."""
        builder = self.builder
        lanes = builder.and_(
            builder.lshr(origins, _constant(_NUMBERS, shift)), _constant(_NUMBERS, LANES - 1)
        )
        return builder.select(
            self.has_bits(origins, LANES << shift), self.permute(block, lanes), block.type(None)
        )

    def apply(self, operation: Any, x: Any, y: Any) -> Any:
        builder = self.builder
        prefix = "" if isinstance(x.type.element, ir.IntType) else "f"
        total, difference, product = (getattr(builder, prefix + name)(x, y) for name in ("add", "sub", "mul"))
        subtracts, multiplies = (builder.icmp_signed("==", operation, _I64(n)) for n in (SUBTRACT, MULTIPLY))
        # In this order, as LLVM turns a choice of sum or difference into x + (-y), which flips a nan's sign.
        return builder.select(subtracts, difference, builder.select(multiplies, product, total))

    def join(self, left: Any, right: Any, padding: Any, intersects: Any) -> tuple[Any, ...]:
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
            lower = self.shuffle(ids, [lane & ~distance for lane in _LANE_NUMBERS])
            upper = self.shuffle(ids, [lane | distance for lane in _LANE_NUMBERS])
            exchange = compare(">", lower, upper)
            ids, origins = (builder.select(exchange, self.swap(x, distance), x) for x in (ids, origins))
        # An id of both blocks now has two lanes side by side, or is the last, from a pair that tied.
        following, preceding = [*_LANE_NUMBERS[1:], LANES - 1], [0, *_LANE_NUMBERS[:-1]]
        both = builder.or_(origins, self.shuffle(origins, following))
        origins = builder.select(compare("==", ids, self.shuffle(ids, following)), both, origins)
        before = builder.insert_element(self.shuffle(ids, preceding), ids.type.element(-1), _I32(0))
        union = builder.and_(compare("!=", ids, before), compare("!=", ids, padding))
        keep = builder.select(intersects, self.has_bits(origins, LANES | LANES << _B_BITS), union)
        order = self.flagged_first(keep)
        return self.permute(ids, order), self.permute(origins, order), from_a, from_b, keep


@intrinsic  # type: ignore[untyped-decorator]
def count_matches(typing: Any, a: Any, i: Any, a_left: Any, b: Any, j: Any, b_left: Any) -> Any:
    """Count what the block of `a` at `i` shares with that of `b` at `j`, given how many ids each has left."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blocks = _Blocks(context, builder)
        left = blocks.load_ids((a, arguments[0]), arguments[1], arguments[2], -1)
        right = blocks.load_ids((b, arguments[3]), arguments[4], arguments[5], -2)
        found = builder.icmp_signed("==", left, right)
        for distance in range(1, LANES):  # Each lane meets every other one.
            found = builder.or_(found, builder.icmp_signed("==", left, blocks.swap(right, distance)))
        return blocks.count(found)

    return types.int64(a, types.int64, types.int64, b, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def merge_block(
    typing: Any, a: Any, i: Any, a_left: Any, b: Any, j: Any, b_left: Any,
    ids: Any, k: Any, operation: Any, a_data: Any, b_data: Any, out: Any, b_out: Any,
) -> Any:  # fmt: skip
    """Write the next block of `merge.fill`'s outputs, and return how far `i`, `j` and `k` move on."""
    slot = types.int64
    kinds = (a, slot, slot, b, slot, slot, ids, slot, slot, a_data, b_data, out, b_out)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blocks = _Blocks(context, builder)
        a, _, _, b, _, _, ids, _, _, a_data, b_data, out, b_out = zip(kinds, arguments, strict=True)
        _, i, a_left, _, j, b_left, _, k, operation, *_ = arguments
        largest = a[0].dtype.maxval  # No id is, as a length must fit the type too.
        left, right = blocks.load_ids(a, i, a_left, largest), blocks.load_ids(b, j, b_left, largest)
        padding, ones = _constant(left.type, largest), _constant(left.type, 1)
        wants_slots = a_data[0] == types.none
        if wants_slots:  # They count from one until they are stored, so that zero means absent.
            numbers = left.type([lane + 1 for lane in _LANE_NUMBERS])
            x, y = (builder.add(blocks.repeat(at, left.type), numbers) for at in (i, j))
        else:
            x, y = blocks.load(a_data, i), blocks.load(b_data, j)
        steps = cgutils.alloca_once(builder, context.get_value_type(signature.return_type))

        def results(x: Any, y: Any) -> list[Any]:
            return (
                [builder.sub(x, ones), builder.sub(y, ones)]
                if wants_slots
                else [blocks.apply(operation, x, y)]
            )

        def finish(outputs: list[Any], *flags: Any) -> None:
            for block, array in zip(outputs, (ids, out, b_out), strict=False):
                blocks.store(block, array, k)
            builder.store(cgutils.pack_array(builder, list(map(blocks.count, flags))), steps)

        differences = blocks.as_number(builder.icmp_signed("!=", left, right))
        with builder.if_else(builder.icmp_unsigned("==", differences, _I64(0))) as (equal, unequal):
            with equal:
                finish([left, *results(x, y)], *[builder.icmp_signed("!=", left, padding)] * 3)
            with unequal:
                intersects = builder.icmp_signed("==", operation, _I64(MULTIPLY))
                keys, origins, *flags = blocks.join(left, right, padding, intersects)
                xs, ys = blocks.fetch(x, origins, 0), blocks.fetch(y, origins, _B_BITS)
                finish([keys, *results(xs, ys)], *flags)
        return builder.load(steps)

    return types.UniTuple(slot, 3)(*kinds), generate
