"""Selections and shapes make no unseen dense copy, and other libraries' objects do no harm."""

import contextlib
import itertools
import warnings

import numpy as np
import pytest
import scipy.sparse

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.tracing import traced

SIDE = 700  # A dense copy takes 3.9 MB.
SMALL = 400_000  # bytes
IDS = np.arange(SIDE - 1, 0, -1)
MATRIX = np.array([[4.0, 1, 0], [0, 0, 0], [0, 2, 3]])


def nearly_empty(kind):
    if kind == "row_sparse":
        return sd.random((SIDE, SIDE), 3 / SIDE, "row_sparse", seed=0)
    if kind == "vector":
        return sd.random(SIDE**2, 1e-3, "row_sparse", seed=0)
    x = sd.random((SIDE, SIDE), 1e-3, seed=0)
    return x.T if kind == "lazy" else x


def assert_seen(call, dense):
    """The call gives NumPy's values. It is small, or it reports what it takes and can be forbidden."""
    with sd.config(fallback="ignore"), sd.trace() as calls:
        result, peak = traced(call)
    reported = sum(event.densified_bytes for event in calls.fallbacks)
    assert peak < SMALL + 3 * reported
    np.testing.assert_array_equal(sd.asarray(result).to_numpy(), dense, strict=True)
    if reported:
        with sd.config(fallback="raise"), pytest.raises(sd.FallbackError):
            call()


@pytest.fixture(autouse=True)
def without_compiling(monkeypatch):
    monkeypatch.setattr("sparsedispatch.backends.tiers.LARGE", np.inf)
    monkeypatch.setattr("sparsedispatch.backends.tiers.HOT", np.inf)


@pytest.mark.parametrize("kind", ["csr", "lazy", "row_sparse", "vector"])
def test_a_new_axis_anywhere_in_a_subscript(kind):
    x = nearly_empty(kind)
    dense, ids = x.to_numpy(), IDS[::2]
    for items in itertools.product([slice(None), slice(1, None), 5, ids], repeat=x.ndim):
        for place, new in itertools.product(range(x.ndim + 1), [None, True]):
            key = (*items[:place], new, *items[place:])
            assert_seen(lambda: x[key], dense[key])  # noqa: B023
    assert_seen(lambda: x[ids[None]], dense[ids[None]])
    assert_seen(lambda: x[..., ids[:, None]], dense[..., ids[:, None]])


RESHAPINGS = {
    **{f"expand_dims {axis}": lambda x, axis=axis: np.expand_dims(x, axis) for axis in (0, 1, -1, (0, 1))},
    **{f"stack {axis}": lambda x, axis=axis: np.stack([x, x], axis) for axis in (0, 1, -1)},
    **{f"reshape {shape}": lambda x, shape=shape: x.reshape(shape) for shape in [(1, -1), (2, 2, -1), -1]},
    **{join.__name__: lambda x, join=join: join([x, x]) for join in (np.vstack, np.dstack, np.column_stack)},
    "atleast_2d": np.atleast_2d,
    "atleast_3d": np.atleast_3d,
    "broadcast_to": lambda x: np.broadcast_to(x, (2, *x.shape)),
    "moveaxis": lambda x: np.moveaxis(x[..., None], -1, 0),
    "retain": lambda x: sd.retain(x, np.arange(SIDE)) if isinstance(x, sd.Array) else retained(x),
}


def retained(dense):
    kept = dense.copy()
    kept[SIDE:] = 0
    return kept


@pytest.mark.parametrize("kind", ["csr", "lazy", "row_sparse", "vector"])
@pytest.mark.parametrize("name", RESHAPINGS)
def test_a_new_axis_by_a_function(kind, name):
    x = nearly_empty(kind)
    assert_seen(lambda: RESHAPINGS[name](x), RESHAPINGS[name](x.to_numpy()))


BLOCKS = {
    "ix_": np.ix_(IDS, IDS),
    "masks": np.ix_(np.arange(SIDE) > 0, np.arange(SIDE) > 0),
    "column of rows": (IDS[:, None], IDS),
    "column of columns": (IDS, IDS[:, None]),
    "repeats": np.ix_(IDS // 2, IDS // 2),
    "slice and ids": (slice(1, None), IDS),
    "ids and slice": (IDS, slice(1, None)),
}


@pytest.mark.parametrize("kind", ["csr", "lazy", "row_sparse"])
@pytest.mark.parametrize("name", BLOCKS)
def test_a_block_costs_its_sides(kind, name):
    x, key = nearly_empty(kind), BLOCKS[name]
    with sd.config(fallback="raise"):
        assert x[key].stype == ("csr" if name == "column of columns" else x.stype)
    assert_seen(lambda: x[key], x.to_numpy()[key])

    def assigned(target, value):
        target = target.copy()
        target[key] = value
        return target

    few = sd.random((SIDE - 1, SIDE - 1), 1e-5, seed=1)
    for value in (0, few):
        expected = assigned(x.to_numpy(), sd.asarray(value).to_numpy())
        assert_seen(lambda: assigned(x, value), expected)  # noqa: B023
    if (kind, name) != ("row_sparse", "ids and slice"):  # Rows that are named and filled are what it is for.
        for value in (2.0, np.ones(SIDE - 1)):
            with sd.config(fallback="raise"), pytest.raises(sd.FallbackError):
                assigned(x, value)


@pytest.mark.parametrize("key", [(IDS, 3), (IDS, IDS), (IDS, slice(2)), (slice(1, None), 3)])
def test_rows_that_a_write_pads_are_reported(key):
    def assigned(target):
        target[key] = 1
        return target

    assert_seen(lambda: assigned(nearly_empty("row_sparse")), assigned(nearly_empty("row_sparse").toarray()))


@pytest.mark.parametrize("kind", ["block", "integer"])
@pytest.mark.parametrize(
    "take_in",
    [sd.array, sd.asarray, lambda frame: sd.array(frame, stype="csr"), lambda frame: sd.multiply(frame, 1)],
)
def test_sparse_columns_of_pandas_stay_sparse(kind, take_in):
    pandas = pytest.importorskip("pandas")
    dense = sd.random((20_000, 20), 1e-3, seed=0).to_numpy()
    columns = [pandas.arrays.SparseArray(column, fill_value=0.0, kind=kind) for column in dense.T]
    frame = pandas.DataFrame(dict(enumerate(columns)))
    with sd.config(fallback="raise"):
        assert take_in(frame).stype == "csr"
        assert_seen(lambda: take_in(frame), dense)
        assert_equals(take_in(frame.assign(full=1.0)), np.c_[dense, np.ones(len(dense))])
        for vector in (frame[3], columns[3]):
            assert sd.array(vector).stype == "row_sparse"
            assert_equals(sd.array(vector), dense[:, 3])


@pytest.mark.parametrize("take_in", [sd.array, sd.asarray, lambda frame: sd.multiply(frame, 1)])
@pytest.mark.parametrize("fill", [np.nan, 1.0])
def test_pandas_with_another_fill_is_reported(fill, take_in):
    pandas = pytest.importorskip("pandas")
    dense = np.full((20_000, 20), fill)
    dense[7] = 5
    columns = (pandas.arrays.SparseArray(column, fill_value=fill) for column in dense.T)
    frame = pandas.DataFrame(dict(enumerate(columns)))
    assert_seen(lambda: take_in(frame), dense)
    with sd.config(fallback="raise"):
        assert_equals(sd.array(frame, stype="dense"), dense)


@pytest.mark.parametrize("kind", ["csr", "lazy", "row_sparse"])
@pytest.mark.parametrize(
    "grow",
    [
        lambda x: np.pad(x, ((SIDE, 0), (0, 0)), constant_values=1),
        lambda x: np.pad(x, ((0, 0), (0, SIDE)), constant_values=1),
        lambda x: np.insert(x, IDS, 1.0, axis=1),
        lambda x: np.insert(x, IDS, np.arange(1.0, SIDE + 1), axis=0),
    ],
)
def test_a_thick_border_that_is_not_zero_is_reported(kind, grow):
    x = nearly_empty(kind)
    with sd.config(fallback="raise"), pytest.raises(sd.FallbackError):
        grow(x)
    with sd.config(fallback="ignore"):
        assert_equals(grow(x), grow(x.toarray()))
        with sd.config(densify_limit=SMALL), pytest.raises(sd.DensifyError):
            grow(x)


def lent_to_scipy(values):
    matrix = scipy.sparse.csr_array(np.ones((8, 8)))
    matrix.data = values
    return matrix


LOANS = {
    "asarray": ((8, 8), sd.asarray),
    "transpose": ((8, 8), lambda values: sd.transpose(sd.transpose(values))),
    "reshape": ((8, 8), lambda values: sd.reshape(values, (8, 8))),
    "cast": ((8, 8), lambda values: sd.cast_storage(values, "dense")),
    "scipy": (64, lambda values: sd.asarray(lent_to_scipy(values))),
    "RowSparse": ((8, 8), lambda values: sd.asarray(sd.RowSparse(values, np.arange(8), (8, 8)))),
    "with_data": (64, lambda values: sd.array(np.ones((8, 8)), stype="csr").with_data(values)),
}
CHANGES = {
    "shape": lambda values: setattr(values, "shape", (1, 2, -1)),
    "dtype": lambda values: setattr(values, "dtype", np.int8),
    "strides": lambda values: setattr(values, "strides", (0,) * values.ndim),
    "resize": lambda values: values.resize((2, 32)),
    "shrink": lambda values: values.resize(1, refcheck=False),
    "grow": lambda values: values.resize(1 << 20, refcheck=False),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("loan", LOANS)
def test_what_a_lender_does_to_its_object_reaches_no_array(loan, change):
    shape, lend = LOANS[loan]
    dense = np.arange(64.0).reshape(8, 8)
    values = dense.reshape(shape).copy()
    x = lend(values)
    handed_out = [x.to_numpy(), np.asarray(x) if x.stype == "dense" else x.data]
    for array in (values, *handed_out):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):  # NumPy may refuse.
            CHANGES[change](array)
    assert_equals(sd.eye(8) @ x, dense)


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
def test_tensors_work_wherever_ids_do(stype):
    torch = pytest.importorskip("torch")
    x, ids, mask = sd.array(MATRIX, stype=stype), np.array([2, 0, 2]), np.array([True, False, True])

    def assigned(x, key):
        x = x.copy()
        x[key] = 0
        return x

    keys = [(ids,), (mask,), (slice(None), ids), (ids, ids), np.ix_(ids, ids), (MATRIX > 1,), (ids[:0],)]
    for key in [*keys, (ids.astype("i4"),), (np.array(2), ids)]:
        tensors = tuple(torch.tensor(item) if isinstance(item, np.ndarray) else item for item in key)
        assert_equals(x[tensors], MATRIX[key])
        assert_equals(assigned(x, tensors), assigned(MATRIX, key))
    tensor = torch.tensor(ids)
    assert_equals(x[tensor[1] : tensor[0]], MATRIX[:2])
    assert_equals(sd.take(x, tensor, axis=1), MATRIX[:, ids])
    assert_equals(sd.pick(x, tensor), MATRIX[[0, 1, 2], ids])
    assert_equals(sd.take_along_axis(x, tensor[:, None]), MATRIX[[0, 1, 2], ids][:, None])
    assert_equals(sd.retain(x, tensor[:1]), MATRIX * [[0], [0], [1]])
    assert_equals(sd.index_add(x, tensor, 1.0), MATRIX + np.c_[[1, 0, 2]])
    assert_equals(sd.csr((torch.ones(3).double(), (tensor, tensor))), np.diag([1.0, 0, 2]))


def test_a_wrapped_csc_is_a_lazy_transpose():
    matrix = scipy.sparse.csc_array(MATRIX)
    x = sd.asarray(matrix)
    assert x.transposed
    assert not (sd.array(matrix).transposed or sd.asarray(matrix, stype="csr").transposed)
    matrix.data *= 2
    assert_equals(x, 2 * MATRIX)


def test_a_loop_over_a_lazy_transpose_sees_writes():
    x = sd.array(MATRIX.T, stype="csr").T
    rows = iter(x)
    assert_equals(next(rows), MATRIX[0])
    x[2, 0] = 9
    assert [row.tolist() for row in rows] == [[0, 0, 0], [9, 2, 3]]
    tall = sd.csr(([7], ([1], [3])), shape=(2, 40_000_000_000)).T
    assert [row.tolist() for row in itertools.islice(tall, 5)] == [[0, 0]] * 3 + [[0, 7], [0, 0]]
