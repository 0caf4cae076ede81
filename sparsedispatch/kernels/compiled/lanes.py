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


class _Blocks:
    """Emits operations on blocks. An array is the pair of its Numba type and its LLVM value."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def _address(self, array: tuple[Any, Any], start: Any) -> Any:
        kind, value = array
        first = self.builder.gep(
            self.context.make_array(kind)(self.context, self.builder, value).data, [start]
        )
        block = ir.VectorType(self.context.get_data_type(kind.dtype), LANES)
        return self.builder.bitcast(first, block.as_pointer())

    def load(self, array: tuple[Any, Any], start: Any) -> Any:
        return self.builder.load(self._address(array, start), align=1)

    def store(self, block: Any, array: tuple[Any, Any], start: Any) -> None:
        self.builder.store(block, self._address(array, start), align=1)

    def shuffle(self, block: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(block, block, ir.VectorType(_I32, LANES)(order))

    def swap(self, block: Any, distance: int) -> Any:
        return self.shuffle(block, [lane ^ distance for lane in _LANE_NUMBERS])

    def repeat(self, value: Any, kind: Any) -> Any:
        if isinstance(kind.element, ir.IntType):
            value = self.builder.trunc(value, kind.element)
        return self.shuffle(self.builder.insert_element(kind(None), value, _I32(0)), [0] * LANES)

    def load_ids(self, array: tuple[Any, Any], start: Any, count: Any, padding: int) -> Any:
        ids = self.load(array, start)
        used = self.builder.icmp_signed("<", ids.type(_LANE_NUMBERS), self.repeat(count, ids.type))
        return self.builder.select(used, ids, ids.type([padding] * LANES))

    def as_number(self, flags: Any) -> Any:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(LANES)), _I64)

    def count(self, flags: Any) -> Any:
        return self.builder.ctpop(self.as_number(flags))

    def compress(self, flags: Any, *blocks: Any) -> list[Any]:
        """Move the flagged lanes of each block to its front, in an order that a table gives."""
        builder, kind = self.builder, ir.VectorType(_I32, LANES)
        orders = [
            kind(sorted(_LANE_NUMBERS, key=lambda lane: ~bits >> lane & 1)) for bits in range(1 << LANES)
        ]
        table = cgutils.global_constant(builder, "orders", ir.ArrayType(kind, len(orders))(orders))
        order = builder.load(builder.gep(table, [_I64(0), self.as_number(flags)]))
        moved = [block.type(None) for block in blocks]
        for lane in map(_I32, _LANE_NUMBERS):
            source = builder.extract_element(order, lane)
            for n, block in enumerate(blocks):
                moved[n] = builder.insert_element(moved[n], builder.extract_element(block, source), lane)
        return moved

    def apply(self, operation: Any, x: Any, y: Any) -> Any:
        builder = self.builder
        is_integer = isinstance(x.type.element, ir.IntType)
        total, difference, product = (
            getattr(builder, name if is_integer else "f" + name)(x, y) for name in ("add", "sub", "mul")
        )
        subtracts, multiplies = (builder.icmp_signed("==", operation, _I64(n)) for n in (SUBTRACT, MULTIPLY))
        # In this order, as LLVM turns a choice of sum or difference into x + (-y), which flips a nan's sign.
        return builder.select(subtracts, difference, builder.select(multiplies, product, total))

    def join(self, left: Any, right: Any, x: Any, y: Any, padding: Any) -> tuple[Any, ...]:
        """Return the least ids of two blocks, in order, with the values that each block has there or zeros.

        An id of both blocks has both its values in its first lane. Flags follow: the lanes to keep for a
        union and for an intersection, and those that `left` and `right` gave.
        """
        builder, compare = self.builder, self.builder.icmp_signed
        # Against the reverse of the other block, the lesser of each pair are the least ids of all, in an
        # order that rises and then falls. Three rounds of exchanges sort that (Batcher's bitonic merge).
        right, y = self.swap(right, LANES - 1), self.swap(y, LANES - 1)
        from_a, from_b = compare("<=", left, right), compare(">=", left, right)
        ids = builder.select(from_a, left, right)
        real = compare("!=", ids, padding)
        taken = builder.and_(from_a, real), builder.and_(from_b, real)
        # A pair that ties holds the greatest of these ids, which the sort moves to the last lane.
        ties = builder.icmp_unsigned("!=", self.as_number(builder.and_(*taken)), _I64(0))
        lanes = [ids, builder.select(from_a, x, x.type(None)), builder.select(from_b, y, y.type(None))]
        for distance in (4, 2, 1):
            lower = self.shuffle(lanes[0], [lane & ~distance for lane in _LANE_NUMBERS])
            upper = self.shuffle(lanes[0], [lane | distance for lane in _LANE_NUMBERS])
            exchange = compare(">", lower, upper)
            lanes = [builder.select(exchange, self.swap(block, distance), block) for block in lanes]
        ids, following = lanes[0], [*_LANE_NUMBERS[1:], LANES - 1]
        real = compare("!=", ids, padding)
        last = real.type([False] * (LANES - 1) + [True])
        first_of_two = builder.and_(compare("==", ids, self.shuffle(ids, following)), builder.not_(last))
        second_of_two = self.shuffle(first_of_two, [LANES - 1, *_LANE_NUMBERS[:-1]])
        values = []
        for block in lanes[1:]:  # One of the two lanes holds zero bits.
            width = self.context.get_abi_sizeof(block.type.element) * 8
            bits = builder.bitcast(block, ir.VectorType(ir.IntType(width), LANES))
            both = builder.or_(bits, self.shuffle(bits, following))
            values.append(builder.bitcast(builder.select(first_of_two, both, bits), block.type))
        shared = builder.or_(builder.and_(first_of_two, real), builder.select(ties, last, last.type(None)))
        return ids, *values, builder.and_(real, builder.not_(second_of_two)), shared, *taken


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
        padding, ones = left.type([largest] * LANES), left.type([1] * LANES)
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
                keys, xs, ys, union, shared, from_a, from_b = blocks.join(left, right, x, y, padding)
                keep = builder.select(builder.icmp_signed("==", operation, _I64(MULTIPLY)), shared, union)
                finish(blocks.compress(keep, keys, *results(xs, ys)), from_a, from_b, keep)
        return builder.load(steps)

    return types.UniTuple(slot, 3)(*kinds), generate
