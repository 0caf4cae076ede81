"""Selection: refusals, writes in place, gradient requests, and patterns."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedispatch as sd
from sparsedispatch.algorithms import finite

from .support.checks import assert_equals
from .support.tracing import peak_bytes

STYPES = ("dense", "row_sparse", "csr")
VALUES = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4], [5, 0, 0]])
BAD_KEYS = [
    4,
    -5,
    2**70,
    1.0,
    "a",
    (0, 0, 0),
    (..., ...),
    [0, 4],
    [0.0],
    [None],
    [[0], [0, 1]],
    ([0, 1], [0, 1, 2]),
    ([True, False, True, False], [0, 1, 2]),
    np.array([True, False]),
    np.ones((4, 3, 1), bool),
    (slice(0), [3]),
    slice(None, None, 0),
    slice(0.5),
    (None,) * 63,
]


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("key", BAD_KEYS, ids=lambda key: repr(key)[:30])
def test_a_bad_key_raises_what_numpy_raises_and_changes_nothing(stype, key):
    with pytest.raises(Exception) as expected:
        VALUES[key]
    x = sd.array(VALUES, stype=stype)
    with pytest.raises(expected.type, match="getitem"):
        x[key]
    with pytest.raises(expected.type, match="setitem"):
        x[key] = 9
    assert_equals(x, VALUES)


@pytest.mark.parametrize("stype", STYPES)
def test_keys_of_every_kind(stype):
    x, mask = sd.array(VALUES, stype=stype), VALUES > 2
    with sd.config(fallback="raise"):
        for key in ([], [[]], range(2), ((0, 2),), np.int8(2), np.array(2), True, slice(0, 2**80, 2**70)):
            assert_equals(x[key], VALUES[key])
        assert_equals(x[sp.csr_array(mask)], VALUES[mask])
        assert_equals(x[sd.array(1) : sd.array(3), sd.array(-1)], VALUES[1:3, -1])
        assert_equals(list(x), list(VALUES))


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize(
    ("index", "error"),
    [([0, 0, 0, 0.5], ValueError), ([0, 0, 0, np.nan], ValueError), ([0, 0, 0, np.inf], ValueError),
     ([0, 0, 0, 4], IndexError), ([0, 0, 0, -5], IndexError), ([0, 0, 0, 1e30], IndexError),
     (np.full(4, 2**64 - 1, np.uint64), IndexError), ([0, 0, 0, 1j], TypeError)],
)  # fmt: skip
def test_bad_ids(stype, index, error):
    x = sd.array(VALUES, stype=stype)
    calls = {
        "take": lambda: sd.take(x, index, axis=0),
        "pick": lambda: sd.pick(x, index, mode="raise"),
        "retain": lambda: sd.retain(x, index),
        "index_copy": lambda: sd.index_copy(x, index, np.ones((4, 3)), out=x),
        "index_add": lambda: sd.index_add(x, index, np.ones((4, 3)), out=x),
    }
    for name, call in calls.items():
        with pytest.raises(error, match=name):
            call()
    assert_equals(x, VALUES)


def test_bad_arguments():
    x = sd.array(VALUES, stype="csr")
    with pytest.raises(TypeError, match=r"retain.*nonzero"):
        sd.retain(x, [True, False, True, False])
    with pytest.raises(ValueError, match=r"pick.*mode"):
        sd.pick(x, [0] * 4, mode="nearest")
    with pytest.raises(np.exceptions.AxisError, match="pick"):
        sd.pick(x, [0] * 4, axis=2)
    with pytest.raises(ValueError, match=r"index_copy.*\(3, 3\) into shape \(2, 3\)"):
        sd.index_copy(x, [0, 1], np.ones((3, 3)))
    with pytest.raises(ValueError, match=r"setitem.*\(2,\) into shape \(3,\)"):
        x[x > 2] = [1, 2]


@pytest.mark.parametrize(
    ("index", "clipped", "wrapped"),
    [(np.uint64(2**64 - 1), 299, (2**64 - 1) % 300), (np.int8(-128), 0, 172), (np.float16(-3), 0, 297),
     (np.int64(-(2**63)), 0, -(2**63) % 300), (2.0**80, 299, 2**80 % 300)],
)  # fmt: skip
def test_extreme_ids_clip_and_wrap_exactly(index, clipped, wrapped):
    x = np.arange(300)[None]
    assert sd.pick(x, np.array([index])).item() == clipped
    assert sd.pick(x, np.array([index]), mode="wrap").item() == wrapped


@pytest.mark.parametrize("stype", STYPES)
def test_a_write_reaches_its_array_alone(stype):
    source = VALUES.copy()
    x = sd.asarray(source, stype=stype)
    whole, part, flipped = x[:], x[2:], x.T
    x[2, 1] = -1
    part[1, 0] = -2
    assert_equals(x, [[1.0, 0, 2], [0, 0, 0], [0, -1, 4], [5, 0, 0]])
    assert_equals(part, [[0.0, 3, 4], [-2, 0, 0]])
    assert_equals((whole, flipped, sd.array(source)), (VALUES, VALUES.T, VALUES))


@pytest.mark.parametrize("stype", STYPES)
def test_a_write_may_read_its_own_array(stype):
    x, expected = sd.array(VALUES, stype=stype), VALUES.copy()
    for array in (x, expected):
        array[1:] = array[:-1]
        array[[3, 2, 1, 0]] = array
        array[[0, 0, 2]] += 1 * array[1]
    assert_equals(x, expected)
    ids = sd.array([2, 0, 3, 1])
    ids[ids] = [10, 11, 12, 13]
    assert_equals(ids, [11, 13, 10, 12])


@pytest.mark.parametrize("stype", STYPES)
def test_a_write_scans_only_what_it_wrote(stype, monkeypatch):
    x = sd.array(np.ones((50, 3), np.float32), stype=stype)
    buffer, scanned, scan = x._storage.data, [], finite.scan
    assert finite.all_finite(x._storage)
    monkeypatch.setattr(finite, "scan", lambda values: scanned.append(values.size) or scan(values))
    x[7] = [1, 2, 3]
    x[[1, 1], 0] = [np.nan, 3e38]
    sd.index_add(x, [4, 4], np.ones((2, 3), np.float32), out=x)
    assert finite.all_finite(x._storage) and max(scanned) <= 6 and x._storage.data is buffer
    with np.errstate(over="ignore"):
        sd.index_add(x, [1], np.full((1, 3), 3e38, np.float32), out=x)
        assert not finite.all_finite(x._storage)
        x[1] = 1
        assert finite.all_finite(x._storage)
        x[2, 2] = np.float64(1e300)
    assert not finite.all_finite(x._storage) and x[2, 2].item() == np.inf


@pytest.mark.parametrize("stype", STYPES[1:])
def test_a_fill_in_is_seen_and_can_be_refused(stype):
    x = sd.array(np.eye(100, 100, 98), stype=stype)
    with sd.config(fallback="raise"):
        x[5, 5], x[[6, 7], [0, 1]], x[8], x[50:] = 1, 2, np.arange(100), 0
        before = x.to_numpy(copy=True)
        with pytest.raises(sd.FallbackError, match="setitem"):
            x[:] = 1
    with sd.config(densify_limit=10_000), pytest.raises(sd.DensifyError, match="setitem"):
        x[10:] = np.ones(100)
    assert_equals(x, before)
    held = x.nbytes
    with sd.trace() as calls, sd.config(fallback="ignore"):
        x[:] = 1
    assert [event.densified_bytes for event in calls.fallbacks] == [pytest.approx(x.nbytes - held, rel=0.01)]


@pytest.mark.parametrize("stype", STYPES)
def test_index_copy_honours_each_request(stype):
    head = np.arange(1.0, 13).reshape(4, 3)
    old, new, index = sd.array(VALUES, stype=stype), sd.array(np.ones((3, 3))), sd.array([2.0, 0, 2])

    def run():
        with sd.record():
            out = sd.index_copy(old, index, new)
        with sd.trace() as calls, sd.config(fallback="raise"):
            out.backward(sd.array(head))
        return [event.op for event in calls.events]

    of_new = np.array([[0.0, 0, 0], [1, 2, 3], [7, 8, 9]])
    new.attach_grad("add")
    assert run() == ["getitem"] and old.grad is None
    old.attach_grad("write")
    index.attach_grad()
    run()
    run()
    assert_equals(old.grad, [[0.0, 0, 0], [4, 5, 6], [0, 0, 0], [10, 11, 12]])
    assert_equals(new.grad, 3 * of_new)
    assert not index.grad.to_numpy().any()


@pytest.mark.parametrize("read", [lambda w, i: w[i], lambda w, i: sd.take(w, i, axis=0), sd.retain])
@pytest.mark.parametrize("stype", STYPES)
def test_a_gradient_stores_the_rows_that_were_read(read, stype):
    w = sd.array(VALUES, stype=stype)
    w.attach_grad()
    with sd.record():
        out = read(w, [3, 1, 3])
    with sd.config(fallback="raise"):
        out.backward(np.zeros(out.shape))
    assert (w.grad.stype, w.grad.indices.tolist()) == ("row_sparse", [1, 3])


def test_repeated_rows_add_up_in_order(path, rng):
    ids, head = rng.integers(0, 40, 500), rng.standard_normal((500, 7)).astype(np.float32)
    w, expected = sd.zeros((50, 7), dtype="float32"), np.zeros((50, 7), np.float32)
    np.add.at(expected, ids, head)
    w.attach_grad()
    with sd.record():
        out = w[ids]
    out.backward(head)
    assert_equals((w.grad, sd.index_add(w, ids, head)), (expected, expected))


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
def test_long_and_short_rows_are_gathered_whole(dtype, path, rng):
    values = (rng.integers(1, 99, (60, 300)) * (rng.random((60, 300)) < rng.random((60, 1)) ** 3)).astype(
        dtype
    )
    x, rows, columns = sd.array(values, stype="csr"), rng.integers(0, 60, 90), rng.integers(0, 300, 400)
    by_ids = (np.s_[:, columns], np.s_[:, np.sort(columns)], np.s_[:, [299, 0]])
    for key in (rows, np.s_[rows, 70:200], np.s_[::-3, :1], np.s_[5:, ::-7], *by_ids):
        assert_equals(x[key], values[key])
        assert x[key].nnz == np.count_nonzero(values[key])
    for width in (33, 300):
        table = values[:, :width].copy()
        assert_equals(sd.take(table, [59, *rows, 59], axis=0), table[[59, *rows, 59]])


@pytest.mark.parametrize("stype", STYPES)
def test_a_mask_over_every_axis(stype):
    x, mask = sd.array(VALUES, stype=stype), VALUES > 2
    assert finite.all_finite(x._storage)
    with pytest.raises(ValueError, match=r"setitem.*\(2,\) into shape \(3,\)"):
        x[mask] = [1, 2]
    x[VALUES > 9] = np.nan
    assert finite.all_finite(x._storage)
    x[mask] = [7, np.nan, 9]
    assert not finite.all_finite(x._storage)
    assert_equals((x[mask], x[~mask]), ([7, np.nan, 9], VALUES[~mask]))


@pytest.mark.parametrize("index", [[0, 4], [-5], [2**62], [-(2**63)]])
def test_row_ids_are_checked_on_either_path(index, path):
    with pytest.raises(IndexError, match="out of bounds for axis 0 with size 4"):
        sd.array(VALUES, stype="csr")[index]


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("rows", [[7, 0, 39], [7, -1, 7], np.s_[9:0:-3]])
def test_a_write_to_a_few_rows_of_a_csr_leaves_the_others(rows, stype, path, rng):
    values = rng.integers(0, 9, (40, 6)) * (rng.random((40, 6)) < 0.4)
    new, ids = np.array([[1, 0, 0, 2, 0, 3], [0] * 6, [0, 4, 0, 0, 0, 5]]), np.arange(40)[rows]
    for columns in (np.s_[:], np.s_[::-1], np.s_[1:4]):
        x, expected = sd.array(values, stype="csr"), values.copy()
        x[rows, columns], expected[rows, columns] = sd.array(new[:, columns], stype=stype), new[:, columns]
        assert_equals(x, expected)
    expected = values.copy()
    np.add.at(expected, ids, new)
    assert_equals(sd.index_add(sd.array(values, stype="csr"), ids, sd.array(new, stype=stype)), expected)


def test_dense_rows_enter_a_csr_without_a_list_of_coordinates(path):
    old, ids, new = sd.eye(2000), np.arange(100), np.ones((100, 2000))
    size = sd.index_copy(old, ids, new).nbytes
    assert peak_bytes(lambda: sd.index_copy(old, ids, new)) < 4 * size


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize(
    ("value", "error"), [(np.float32("nan"), ValueError), (np.int64(300), OverflowError)]
)
def test_a_numpy_scalar_that_the_dtype_cannot_hold_is_refused(stype, value, error):
    x = sd.array(VALUES, "int8", stype)
    with pytest.raises(error, match="setitem"):
        x[0, 1] = value
    assert_equals(x, VALUES.astype("int8"))
