"""Steps of a merge on `LANES` ids at once, in LLVM's portable vectors, which Numba cannot express.

Each reads, and `merge_disjoint` writes, a whole block however few ids are left: the caller leaves room.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 8
_LANE_NUMBERS = list(range(LANES))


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
        return self.builder.shuffle_vector(block, block, ir.VectorType(ir.IntType(32), LANES)(order))

    def swap(self, block: Any, distance: int) -> Any:
        return self.shuffle(block, [lane ^ distance for lane in _LANE_NUMBERS])

    def repeat(self, value: Any, kind: Any) -> Any:
        if isinstance(kind.element, ir.IntType):
            value = self.builder.trunc(value, kind.element)
        return self.shuffle(self.builder.insert_element(kind(None), value, ir.IntType(32)(0)), [0] * LANES)

    def load_ids(self, array: tuple[Any, Any], start: Any, count: Any, padding: int) -> Any:
        ids = self.load(array, start)
        used = self.builder.icmp_signed("<", ids.type(_LANE_NUMBERS), self.repeat(count, ids.type))
        return self.builder.select(used, ids, ids.type([padding] * LANES))

    def count(self, flags: Any) -> Any:
        builder = self.builder
        return builder.ctpop(builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64)))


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
def merge_disjoint(
    typing: Any, a: Any, i: Any, a_left: Any, b: Any, j: Any, b_left: Any,
    ids: Any, k: Any, sign: Any, a_data: Any, b_data: Any, out: Any, b_out: Any,
) -> Any:  # fmt: skip
    """Write the next block of a union of runs that share no id, and return how many came from `a`.

    The outputs are those of `merge.fill`, for ``a + sign * b``.
    """
    slot = types.int64
    kinds = (a, slot, slot, b, slot, slot, ids, slot, sign, a_data, b_data, out, b_out)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blocks = _Blocks(context, builder)
        a, _, _, b, _, _, ids, _, _, a_data, b_data, out, b_out = zip(kinds, arguments, strict=True)
        _, i, a_left, _, j, b_left, _, k, sign, *_ = arguments
        largest = a[0].dtype.maxval
        left, right = blocks.load_ids(a, i, a_left, largest), blocks.load_ids(b, j, b_left, largest)
        wants_slots = a_data[0] == types.none
        if wants_slots:  # Those of `b` travel inverted.
            x, y = (builder.add(blocks.repeat(at, left.type), left.type(_LANE_NUMBERS)) for at in (i, j))
            y = builder.xor(y, left.type([-1] * LANES))
        else:  # The sums with zero give a zero the sign that NumPy gives it.
            x, y = blocks.load(a_data, i), blocks.load(b_data, j)
            is_float = isinstance(out[0].dtype, types.Float)
            add, multiply = (builder.fadd, builder.fmul) if is_float else (builder.add, builder.mul)
            zeros, signs = x.type(None), blocks.repeat(sign, x.type)
            x, y = add(x, multiply(signs, zeros)), add(zeros, multiply(signs, y))
        # Against the reverse of the other block, the lesser of each pair are the least ids of all, in an
        # order that rises and then falls. Three rounds of exchanges sort that (Batcher's bitonic merge).
        right, y = blocks.swap(right, LANES - 1), blocks.swap(y, LANES - 1)
        from_a = builder.icmp_signed("<", left, right)
        keys, values = builder.select(from_a, left, right), builder.select(from_a, x, y)
        for distance in (4, 2, 1):
            lower = blocks.shuffle(keys, [lane & ~distance for lane in _LANE_NUMBERS])
            upper = blocks.shuffle(keys, [lane | distance for lane in _LANE_NUMBERS])
            exchange = builder.icmp_signed(">", lower, upper)
            keys = builder.select(exchange, blocks.swap(keys, distance), keys)
            values = builder.select(exchange, blocks.swap(values, distance), values)
        blocks.store(keys, ids, k)
        if wants_slots:
            absent = values.type([-1] * LANES)
            in_b = builder.icmp_signed("<", values, values.type(None))
            blocks.store(builder.select(in_b, builder.xor(values, absent), absent), b_out, k)
            values = builder.select(in_b, absent, values)
        blocks.store(values, out, k)
        return blocks.count(from_a)

    return slot(*kinds), generate
