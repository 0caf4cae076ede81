"""Constructors, conversions, memory and pickles."""

import copy
import itertools
import pickle
import weakref

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given

import sparsedispatch as sd
from sparsedispatch.algorithms import finite

from .support.checks import assert_equals
from .support.operands import operands
from .support.tracing import allocations

STYPES = ("dense", "row_sparse", "csr")
VALUES = np.array([[0.0, 2.0, 0.0], [0.0, 0.0, 0.0], [np.nan, 0.0, -1.0]])
WIDE = 40_000_000_000


@pytest.mark.parametrize("dtype", list("?bBhHiIlLefdgFDG"))
def test_every_dtype_converts_among_all_storage_types(dtype, path):
    values = np.array([[0, 1, 0], [0, 0, 0], [1, 0, 3]]).astype(dtype)
    for source, target in itertools.product(STYPES, repeat=2):
        converted = sd.array(values, stype=source).tostype(target)
        assert converted.stype == target
        assert_equals(converted, values)


@pytest.mark.parametrize("values", [["a"], [None], np.zeros(1, "M8[s]"), np.ma.masked_array([1.0], [True])])
def test_other_values_are_refused(values):
    with pytest.raises(TypeError, match=r"array: .*not supported"):
        sd.array(values)


def test_constructors_sort_and_sum_without_touching_the_buffers():
    data, indices, indptr = np.array([1.0, 2.0, 4.0, 0.0]), np.array([2, 0, 2, 1]), np.array([0, 3, 4])
    x = sd.csr((data, indices, indptr), shape=(2, 3))
    assert (x.data.tolist(), x.indices.tolist(), x.indptr.tolist()) == ([2, 5, 0], [0, 2, 1], [0, 2, 3])
    assert_equals(sd.csr((data, ([1, 0, 1, 0], indices))), [[2.0, 0.0, 0.0], [0.0, 0.0, 5.0]])
    assert_equals(sd.row_sparse((data, indices), shape=(4,)), [2.0, 0.0, 5.0, 0.0])
    assert_equals(sd.array(sd.RowSparse(data, indices, (4,))), [2.0, 0.0, 5.0, 0.0])
    assert (data.tolist(), indices.tolist(), indptr.tolist()) == ([1, 2, 4, 0], [2, 0, 2, 1], [0, 3, 4])


@pytest.mark.parametrize(
    ("indices", "indptr", "message"),
    [
        ([0, 3], [0, 1, 2], r"indices\[1\] is 3"),
        ([-1, 0], [0, 1, 2], r"indices\[0\] is -1"),
        ([0, 1.5], [0, 1, 2], r"indices\[1\] is 1.5"),
        ([0, 2**32], [0, 1, 2], r"indices\[1\] is 4294967296"),
        ([0], [0, 1, 1], "indices has 1 entries, but data has 2"),
        ([0, 1], [0, 2], "indptr has 2 entries"),
        ([0, 1], [1, 1, 2], r"indptr\[0\] is 1"),
        ([0, 1], [0, 3, 2], r"indptr\[2\] is 2, which is below"),
        ([0, 1], [0, 1, 1], r"indptr\[2\] is 1"),
    ],
)
def test_a_bad_pattern_is_named_with_its_position(indices, indptr, message):
    with pytest.raises(ValueError, match=f"csr: {message}"):
        sd.csr(([1.0, 2.0], indices, indptr), shape=(2, 3))


def test_a_damaged_scipy_operand_never_reaches_a_kernel(path):
    damaged = scipy.sparse.csr_array(np.eye(3))
    damaged.indices[1] = 10**9
    with pytest.raises(ValueError, match=r"matmul, operand 1 \(csr_array\): indices\[1\]"):
        sd.matmul(damaged, np.ones(3))


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_scipy_in_and_out(layout, kind):
    x = sd.array(getattr(scipy.sparse, f"{layout}_{kind}")(VALUES))
    assert x.stype == "csr"
    assert_equals(x, VALUES)
    back = x.to_scipy()
    assert isinstance(back, scipy.sparse.csr_array)
    assert np.shares_memory(back.data, x.data)
    np.testing.assert_array_equal(back.toarray(), VALUES)


def test_indices_widen_unasked_and_huge_axes_cost_nothing():
    assert sd.csr(([1.0], np.array([1], np.int64), [0, 1])).indices.dtype == np.int32
    wide = sd.csr(([1.0, 2.0], ([0, 1], [5, WIDE - 1])), shape=(2, WIDE))
    tall = sd.row_sparse(([[1.0, 2.0]], [WIDE - 1]), shape=(WIDE, 2))
    for x in (wide, tall):
        result = sd.sqrt(x * x) + x
        assert (result.data.ravel().tolist(), result.indices[-1]) == ([2.0, 4.0], WIDE - 1)
        assert result.nbytes < 100
        with pytest.raises(sd.DensifyError, match="596 GiB"):
            x + 1


def test_zeros_eye_and_random():
    assert (sd.zeros((2, 3)).stype, sd.eye(2).stype, sd.random((2, 3)).stype) == ("dense", "csr", "csr")
    for stype, k in itertools.product(STYPES, (-4, -1, 0, 2, 5)):
        assert_equals(sd.zeros((2, 3), "int8", stype), np.zeros((2, 3), "int8"))
        assert_equals(sd.eye(3, 4, k, stype=stype), np.eye(3, 4, k))
    for stype in STYPES:
        x = sd.random((20, 10), density=0.25, stype=stype, seed=1)
        assert (x.stype, np.count_nonzero(x.to_numpy())) == (stype, 50)
        assert_equals(sd.random((20, 10), density=0.25, stype=stype, seed=1), x.to_numpy())
    assert sd.random((2, WIDE), density=1e-10, seed=0).nnz == 8


def test_repr_shows_storage_shape_dtype_count_and_bytes():
    assert repr(sd.eye(1000, dtype="float32")) == "<Array csr float32[1000, 1000], 1000 stored, 11.7 KiB>"


def test_array_copies_and_asarray_borrows_values_alone():
    source = scipy.sparse.csr_array(np.eye(2))
    owned, borrowed = sd.array(source), sd.asarray(source)
    source.data[0], source.indices[0] = 7, 1
    assert_equals(owned, np.eye(2))
    assert_equals(borrowed, [[7.0, 0.0], [0.0, 1.0]])


@pytest.mark.parametrize("stype", STYPES)
def test_an_owner_hands_out_read_only_views(stype):
    x = sd.array(VALUES, stype=stype)
    views = [x.to_numpy()] + ([np.asarray(x)] if stype == "dense" else [x.data, x.indices, x.to_scipy().data])
    for view in views:
        with pytest.raises(ValueError, match="read-only"):
            view[0] = 1
    x.to_numpy(copy=True)[0] = 9
    assert_equals(x, VALUES)


@pytest.mark.parametrize("stype", STYPES)
def test_a_write_changes_its_target_and_nothing_else(stype):
    source = VALUES.copy()
    x = sd.asarray(source, stype=stype)
    relatives = [x.T.T, x.tostype(stype), sd.stop_gradient(x), x.reshape(3, 3), x[:], x.copy(), copy.copy(x)]
    same = x
    x *= 2
    assert x is same and x.stype == stype
    relatives[0] *= 3
    assert_equals(x, VALUES * 2)
    assert_equals(relatives.pop(0), VALUES * 3)
    for relative in (*relatives, sd.asarray(source)):
        assert_equals(relative, VALUES)


def test_finiteness_is_remembered_when_owned_and_scanned_when_borrowed(monkeypatch):
    scanned, scan = [], finite.scan
    monkeypatch.setattr(finite, "scan", lambda values: scanned.append(values.size) or scan(values))
    source, x = np.ones((100, 2)), sd.csr(([1.0], ([0], [0])), shape=(1, 100))
    owned, borrowed = sd.array(source), sd.asarray(source)
    x @ owned, x @ borrowed
    scanned.clear()
    owned += sd.row_sparse(([[1.0, 1.0]], [3]), shape=(100, 2))
    assert_equals(x @ owned, [[1.0, 1.0]])
    assert max(scanned) <= 2
    owned += sd.row_sparse(([[np.inf, 1.0]], [3]), shape=(100, 2))
    source[3, 0] = np.inf
    with np.errstate(invalid="ignore"):
        assert_equals(x @ owned, [[np.nan, 1.0]])
        assert_equals(x @ borrowed, [[np.nan, 1.0]])


def test_what_keeps_and_what_clears_a_lazy_transpose():
    x = sd.array(VALUES, stype="csr").T
    assert x.indptr.tolist() == [0, 1, 2, 3]
    kept = [x, pickle.loads(pickle.dumps(x)), x.copy(), x.astype("float32"), -x, x * 2]
    cleared = [x.T, x.tostype("csr"), x + x, x * np.ones(3)]
    assert [y.transposed for y in kept + cleared] == [True] * len(kept) + [False] * len(cleared)


@given(operands())
def test_pickles_keep_everything(operand):
    x, buffers = operand.build(), []
    beside = pickle.dumps(x, 5, buffer_callback=buffers.append)
    for restored in (
        pickle.loads(pickle.dumps(x, 2)),
        pickle.loads(beside, buffers=buffers),
        copy.deepcopy(x),
    ):
        assert restored.spec == x.spec
        assert_equals(restored, operand.values)


def test_python_numbers():
    x = sd.array([[2.5]], stype="csr")
    assert (x.item(), float(x), int(x), complex(x), bool(x), f"{x:.2f}") == (2.5, 2.5, 2, 2.5, True, "2.50")
    with pytest.raises(ValueError, match="ambiguous"):
        bool(sd.eye(2))
    with pytest.raises(TypeError, match="size 1"):
        float(sd.eye(2))


def test_a_full_reduction_prints_and_rounds_as_a_number():
    total = sd.array([[2.26, 0.0]], stype="csr").sum()
    assert (str(total), f"{total}", round(total), round(total, 1)) == ("2.26", "2.26", 2, 2.3)


@pytest.mark.parametrize("stype", STYPES)
def test_astype_and_copy_take_the_arguments_of_ndarray(stype):
    x = sd.array(VALUES, stype=stype)
    assert_equals(x.astype(dtype="float32", order="F"), VALUES.astype("float32"))
    assert_equals(x.copy(order="C"), VALUES)
    with pytest.raises(ValueError, match="copy: order must be"):
        x.copy("X")


@pytest.mark.parametrize("rows", [10, 40, 100])
@pytest.mark.parametrize("stype", STYPES)
def test_a_write_spares_a_read_of_a_relative_that_is_under_way(stype, rows):
    x = sd.array(np.ones((100, 2)), stype=stype)
    part = x[:rows]
    being_read = part.to_numpy() if stype == "dense" else part.data  # as a kernel on another thread has it
    x[0, 0] = 5
    x += x
    assert (being_read == 1).all()


def test_a_small_slice_neither_keeps_its_table_alive_nor_makes_a_write_copy_it():
    table = sd.zeros((1000, 2))
    values, row = table.to_numpy(), table[3]
    table[3] = 1
    assert np.shares_memory(values, table.to_numpy())
    buffer, row = weakref.ref(values.base), table[3]
    del table, values
    assert buffer() is None
    assert_equals(row, [1.0, 1.0])


def test_the_buffers_of_a_lazy_transpose_follow_a_write():
    x = sd.array([[0.0, 1.0], [2.0, 0.0]], stype="csr").T
    assert x.data.tolist() == [2, 1]
    x *= 2
    assert x.transposed and x.data.tolist() == [4, 2]


@pytest.mark.parametrize("layout", ["coo", "csc", "dok"])
def test_a_tall_scipy_matrix_becomes_row_sparse_without_an_indptr(layout):
    tall = scipy.sparse.coo_array(([1.0, 2.0], ([WIDE - 1] * 2, [1, 1])), shape=(WIDE, 2)).asformat(layout)
    x = sd.array(tall, stype="row_sparse")
    assert (x.shape, x.indices.tolist(), x.data.tolist()) == ((WIDE, 2), [WIDE - 1], [[0, 3]])


def test_an_indptr_that_cannot_fit_is_refused_by_name():
    with pytest.raises(sd.DensifyError, match=f"csr: an indptr for {2**50} rows"):
        sd.csr(([1.0], ([0], [0])), shape=(2**50, 2))


def test_a_row_sparse_product_does_not_make_the_rows_of_a_csr_factor_dense():
    rows, matrix = sd.row_sparse((np.full((1, 2000), 3.0), [7]), shape=(2000, 2000)), sd.eye(2000)
    with allocations() as seen:
        rows *= matrix
    assert seen.peak < 2000 * 2000 * 8 // 4
    assert (rows.stype, rows.indices.tolist(), rows.data.sum()) == ("row_sparse", [7], 3)
