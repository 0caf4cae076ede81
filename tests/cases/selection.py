"""Calls of the selection operators, with NumPy's own indexing as the reference."""

import numpy as np
from hypothesis import strategies as st

from ..support.operands import DTYPES, REAL, Operand, broadcastable, operands, shapes, stypes_for
from . import Case

INTEGERS = ("int64", "int32", "int8", "uint8", "uint64")
IDS = (*INTEGERS, "float32", "float16")
MODES = st.sampled_from(["raise", "clip", "wrap"])


def often(draw, share):
    return draw(st.sampled_from(range(20))) < 20 * share


def as_index(draw, values, sparse_share):
    if not values.ndim or not often(draw, sparse_share):
        return Operand(values, fixed=True)
    stype = draw(st.sampled_from(stypes_for(values.shape)[:-1]))
    stored = (values != 0) | (np.arange(values.size).reshape(values.shape) % 3 == 0)
    if stype == "row_sparse":
        stored = np.broadcast_to(stored.any(tuple(range(1, values.ndim)), keepdims=True), values.shape)
    return Operand(values, stype, stored, stype == "csr" and draw(st.booleans()), fixed=True)


@st.composite
def ids(draw, shape, length, dtypes=IDS, mode="raise"):
    """Ids that repeat and count from the end, and sometimes leave the range."""
    rng, dtype = np.random.default_rng(draw(st.integers(0, 2**32))), np.dtype(draw(st.sampled_from(dtypes)))
    reach = length if length and mode == "raise" and often(draw, 0.95) else 2 * length + 1
    values = rng.integers(0 if dtype.kind == "u" else -reach, reach, shape)
    return as_index(draw, np.asarray(values, dtype), 0.25)


@st.composite
def subscripts(draw, shape):
    """Tuples of integers, slices, None, Ellipsis, ids and masks."""
    block = draw(shapes(max_dims=2, max_side=4))
    bounds = st.sampled_from([None, None, None, 0, 1, 2, -1, -2, 4, 9, -9])
    items, axis = [], 0
    while axis < len(shape) and often(draw, 0.9):
        kind = draw(
            st.sampled_from(["ids", "slice", "int", "ids", "slice", "mask", "all", "new", "rest", "flag"])
        )
        if kind == "ids":
            items.append(draw(ids(draw(broadcastable(block)), shape[axis], INTEGERS)))
        elif kind == "mask":
            rng, count = (
                np.random.default_rng(draw(st.integers(0, 99))),
                draw(st.integers(1, len(shape) - axis)),
            )
            items.append(as_index(draw, rng.random(shape[axis : axis + count]) < 0.5, 0.5))
            axis += count - 1
        elif kind == "int":
            items.append(draw(st.integers(-shape[axis], max(shape[axis] - 1, 0))))
        elif kind in ("slice", "all"):
            steps = st.sampled_from([None, 1, 2, -1, -2, 3])
            items.append(slice(None) if kind == "all" else slice(draw(bounds), draw(bounds), draw(steps)))
        elif kind == "rest" and not any(item is ... for item in items):
            items.append(...)
            last = draw(st.integers(axis, len(shape)))
            items += [draw(ids(block, length, INTEGERS) | st.just(slice(1, None))) for length in shape[last:]]
            break
        else:
            items.append(often(draw, 0.8) if kind == "flag" else None)
            continue
        axis += 1
    return tuple(items)


def selected_shape(shape, key):
    try:
        return np.empty(shape)[
            tuple(item.values if isinstance(item, Operand) else item for item in key)
        ].shape
    except IndexError:
        return ()


def requests(ndim):
    return st.sampled_from([None, None, None, *stypes_for((1,) * ndim)])


@st.composite
def getitem(draw):
    x = draw(operands())
    key = draw(subscripts(x.shape))
    return Case(lambda x, key: x[key], (x, key), stype=draw(requests(len(selected_shape(x.shape, key)))))


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


@st.composite
def values_for(draw, x, shape):
    """Values that NumPy casts to the dtype of `x` in one defined way."""
    same = often(draw, 0.7)
    dtypes = (
        (x.values.dtype.name,)
        if same
        else ("bool", "int8", "int64")
        if x.values.dtype.kind in "biu"
        else REAL
    )
    extra = () if often(draw, 0.9) or not (shape or x.values.dtype.kind == "f") else (1,)
    return draw(operands(extra + draw(broadcastable(shape)), dtypes, special=same))


@st.composite
def setitem(draw):
    x = draw(operands())
    key = draw(subscripts(x.shape))
    return Case(assigned, (x, key, draw(values_for(x, selected_shape(x.shape, key)))))


def added(x, key, value):
    x = x.copy()
    np.add.at(x, key, assigned(np.empty(x[key].shape, value.dtype), ..., value))
    return x


@st.composite
def scatter_add(draw):
    shape = draw(shapes(min_dims=1))
    key = draw(subscripts(shape))
    values = draw(operands(draw(broadcastable(selected_shape(shape, key)))))

    def reference(values, key, shape, storage):
        flat = np.zeros(shape, values.dtype).reshape(-1)
        return added(flat, np.arange(flat.size).reshape(shape)[key], values).reshape(shape)

    return Case(reference, (values, key, shape, draw(st.sampled_from(stypes_for(shape)))))


def in_range(index, length, mode):
    index = index.astype(np.int64)
    if index.size and (not length or (mode == "raise" and ((index < -length) | (index >= length)).any())):
        raise IndexError
    return np.clip(index, 0, length - 1) if mode == "clip" else index % max(length, 1)


def axes(x):
    return st.integers(-len(x.shape), len(x.shape) - 1)


@st.composite
def take(draw):
    x, mode = draw(operands()), draw(MODES)
    axis = draw(axes(x)) if x.shape and often(draw, 0.8) else None
    length = x.values.size if axis is None else x.shape[axis]
    index = draw(ids(draw(st.sampled_from([(4,), (6,), (3, 2), (), (1,), (0,)])), min(length, 60), mode=mode))

    def reference(x, index, axis, mode):
        return np.take(x, in_range(index, length, mode), axis)

    return Case(reference, (x, index), {"axis": axis, "mode": mode})


@st.composite
def pick(draw):
    x, mode = draw(operands(draw(shapes(min_dims=1)))), draw(MODES)
    axis = draw(axes(x))
    kept = list(x.shape)
    kept[axis] = 1
    shape = kept if draw(st.booleans()) else np.delete(kept, axis).tolist()

    def reference(x, index, axis, keepdims, mode):
        found = np.take_along_axis(x, in_range(index, x.shape[axis], mode).reshape(kept), axis)
        return found if keepdims else found.squeeze(axis)

    arguments = {"axis": axis, "keepdims": draw(st.booleans()), "mode": mode}
    return Case(reference, (x, draw(ids(shape, x.shape[axis], mode=mode))), arguments)


@st.composite
def take_along_axis(draw):
    x = draw(operands(draw(shapes(min_dims=1))))
    if not often(draw, 0.9):
        return Case(np.take_along_axis, (x, draw(ids((3,), x.values.size, ("int64",))), None))
    axis = draw(axes(x))
    shape = [draw(st.sampled_from([side, side, 1] if side != 1 else [1, 3])) for side in x.shape]
    shape[axis] = draw(st.sampled_from([2, 1, 5, 0]))
    return Case(np.take_along_axis, (x, draw(ids(shape, x.shape[axis], INTEGERS)), axis))


@st.composite
def row_ids(draw, x):
    return draw(ids(draw(st.sampled_from([(3,), (4,), (6,), (1,), (), (0,)])), x.shape[0]))


@st.composite
def retain(draw):
    def reference(x, rows):
        rows = in_range(rows, len(x), "raise")
        return assigned(np.zeros_like(x), rows, x[rows])

    x = draw(operands(draw(shapes(min_dims=1))))
    return Case(reference, (x, draw(row_ids(x))))


@st.composite
def row_writes(draw, write):
    old = draw(operands(draw(shapes(min_dims=1)), DTYPES, special=write is assigned))
    index = draw(row_ids(old))
    new = draw(values_for(old, index.shape + old.shape[1:]))
    return Case(
        lambda old, index, new: write(old, in_range(index, len(old), "raise"), new), (old, index, new)
    )


CASES = {
    "getitem": getitem(),
    "index_add": row_writes(added),
    "index_copy": row_writes(assigned),
    "nonzero": operands().map(lambda x: Case(np.nonzero, (x,))),
    "pick": pick(),
    "retain": retain(),
    "scatter_add": scatter_add(),
    "setitem": setitem(),
    "take": take(),
    "take_along_axis": take_along_axis(),
}
