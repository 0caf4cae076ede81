"""Building from triplets and from unsorted rows, against `np.add.at`, on every path that the sorts have."""

import itertools
import pickle

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.backends import sort

from .support.checks import assert_equals


@pytest.fixture
def path(path, monkeypatch):
    """On the compiled path, even a tiny input is also sorted by buckets."""
    for name, value in {"_BUCKET": 32, "_FEW_BUCKETS": 1, "_MOST_BUCKETS": 16}.items():
        monkeypatch.setattr(sort, name, value)
    return path


def added_up(values, rows, columns, shape):
    total = np.zeros(shape, np.float32 if values.dtype == np.float16 else values.dtype)
    np.add.at(total, (rows, columns), values)
    return total.astype(values.dtype)


@pytest.mark.parametrize("dtype", ["?", "i1", "f2", "f4", "c16"])
def test_repeats_add_up_in_the_order_given(path, rng, dtype):
    """Rows are shorter than a vector, longer than one, and long enough for one to three passes of a radix."""
    shapes = [(1, 1), (1, 200), (3, 70_000), (2, 900), (40, 30), (700, 5), (70_000, 2)]
    for shape, count in itertools.product(shapes, (0, 1, 90, 1500, 7000)):
        rows, columns = (rng.integers(0, length, count) for length in shape)
        values = (rng.standard_normal(count) * 10.0 ** rng.integers(0, 3, count)).astype(dtype)
        orders = [np.arange(count), rows.argsort(), columns.argsort(), np.lexsort((columns, rows))]
        for order in orders:
            given = values[order], rows[order].astype("i4"), columns[order].astype("u8")
            x = sd.csr((given[0], given[1:]), shape=shape)
            assert_equals(x, added_up(*given, shape))
            assert x.nnz == len(set(zip(rows, columns, strict=True)))
            assert not np.may_share_memory(x.data, given[0])
            np.testing.assert_array_equal(given[0], values[order])


def test_unsorted_rows_are_sorted_in_a_copy(path, rng):
    lengths = rng.choice([0, 1, 15, 16, 17, 256, 257], 30)
    rows, columns = np.arange(30).repeat(lengths), rng.integers(0, 400, lengths.sum())
    values = rng.standard_normal(len(rows))
    before = values.copy()
    x = sd.csr((values, columns, np.r_[0, lengths.cumsum()]), shape=(30, 400))
    assert_equals(x, added_up(before, rows, columns, (30, 400)))
    np.testing.assert_array_equal(values, before)


@pytest.mark.parametrize("width", [2**20, 2**23, 2**23 + 1, 2**31 - 1, 2**52, 2**63 - 1])
@pytest.mark.parametrize("count", [20, 300])
def test_the_highest_columns_sort_last(path, rng, width, count):
    columns = np.r_[width - 1, width - 1, 0, rng.integers(1, width - 1, count)]
    x = sd.csr((np.ones(len(columns), "f4"), (np.ones_like(columns), columns)), shape=(2, width))
    assert x.indices.tolist() == sorted(set(columns.tolist()))
    assert (x.indptr.tolist(), x.data[-1]) == ([0, 0, count + 2], 2)


@pytest.mark.parametrize(
    "column", [np.int8(-1), np.int32(-1), np.int64(2**32), np.uint64(2**63), np.float64(2**32), 300]
)
def test_an_index_that_a_cast_would_wrap_is_refused(column):
    with pytest.raises(ValueError, match=r"column indices\[0\].*out of range"):
        sd.csr(([1.0], ([0], np.array([column]))), shape=(1, 300))


def test_any_one_damaged_index_is_refused_or_sorted(path):
    dense = np.array([[1.0, 0, 2, 3], [0, 0, 0, 0], [0, 4, 0, 0], [5, 0, 0, 6]] * 2)
    sound = sd.array(dense, stype="csr")
    for name, value in itertools.product(["indices", "indptr"], [-(2**31), -1, 0, 3, 4, 13, 2**31 - 1]):
        for place in range(len(getattr(sound, name))):
            buffers = {"indices": sound.indices.copy(), "indptr": sound.indptr.copy()}
            buffers[name][place] = value
            columns, offsets = buffers["indices"], buffers["indptr"].astype(int)
            lengths = np.diff(offsets)
            if (
                0 <= columns.min() <= columns.max() < 4
                and lengths.min() >= 0 == offsets[0] == offsets[-1] - 12
            ):
                expected = added_up(sound.data, np.arange(8).repeat(lengths), columns, dense.shape)
                assert_equals(sd.csr((sound.data, *buffers.values()), shape=dense.shape), expected)
            else:
                with pytest.raises(ValueError, match=name):
                    sd.csr((sound.data, *buffers.values()), shape=dense.shape)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_large_pickle_is_used_in_place_until_a_write(protocol, lazy):
    x = sd.random((200, 100), 0.5, seed=0)
    x = x.T if lazy else x
    restored = pickle.loads(pickle.dumps(x, protocol))
    assert restored.spec == x.spec
    before = restored._storage.data
    restored[restored > 0] = 2
    assert_equals(restored, 2.0 * (x.to_numpy() > 0))
    np.testing.assert_array_equal(before, x._storage.data)
