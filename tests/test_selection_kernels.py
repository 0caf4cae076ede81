"""Selecting, reshaping and joining a csr against NumPy, with blocks and windows that rows straddle."""

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.algorithms import take
from sparsedispatch.backends import join, select, sort

from .support.checks import assert_equals

SHAPES = [(1, 60), (60, 1), (12, 30), (40, 6)]


@pytest.fixture
def path(path, monkeypatch):
    monkeypatch.setattr(select, "_BLOCK", 2)
    monkeypatch.setattr(sort, "_WINDOW_BITS", 5)
    monkeypatch.setattr(join, "_ROWS_PER_CALL", 3)
    monkeypatch.setattr(take, "_LONG_ROW", 20)
    return path


@pytest.fixture(params=["built", "lazy"])
def matrices(request, rng):
    """Pairs of a csr and its dense equal. Some rows are empty, and some full."""
    pairs = []
    for shape in SHAPES:
        for density in (0.1, 0.6):
            share = density * rng.choice([0, 1, 2], (shape[0], 1))
            dense = (rng.random(shape) + 1) * (rng.random(shape) < share)
            is_lazy = request.param == "lazy"
            pairs.append(
                (sd.array(dense.T, stype="csr").T if is_lazy else sd.array(dense, stype="csr"), dense)
            )
    return pairs


def assert_stores(x, dense):
    assert_equals(x, dense)
    assert (x.stype, x.nnz) == ("csr", np.count_nonzero(dense))


def keys(rng, length):
    order = rng.permutation(length)
    slices = [slice(None), slice(length // 3, length - length // 4), slice(None, None, -1), slice(0, None, 3)]
    almost = np.append(order[1:], order[-1])  # as long as a permutation
    ids = [order, almost, order[:1], np.arange(length), rng.integers(-length, length, 2 * length)]
    return [*slices, *ids, rng.random(length) < 0.5]


def test_every_kind_of_rows_with_every_kind_of_columns(path, rng, matrices):
    for x, dense in matrices:
        for rows in keys(rng, dense.shape[0]):
            for columns in keys(rng, dense.shape[1]):
                is_grid = not (isinstance(rows, slice) or isinstance(columns, slice))
                key = np.ix_(rows, columns) if is_grid else (rows, columns)
                assert_stores(x[key], dense[key])
        assert_stores(x, dense)


def test_reshaping(path, matrices):
    for x, dense in matrices:
        for rows in (rows for rows in range(1, dense.size + 1) if not dense.size % rows):
            for order in "CF":
                assert_stores(x.reshape((rows, -1), order=order), dense.reshape((rows, -1), order=order))


def test_many_parts_side_by_side(path, matrices):
    for x, dense in matrices:
        assert_stores(sd.hstack([x, x[:, :0], x[::-1], x]), np.hstack([dense, dense[::-1], dense]))


def test_assigning_stored_absent_and_zero_elements(path, rng, matrices):
    for x, dense in matrices:
        before, snapshot, (height, width) = dense.copy(), x[:], dense.shape
        for count in (1, 3, 200):
            pairs = rng.integers(-height, height, count), rng.integers(-width, width, count)
            element = pairs[0][0], int(pairs[1][0])
            writes = [(pairs, rng.choice([0, 5, 6.5], count)), (pairs, 7), (pairs, rng.random(count))]
            writes += [(element, value) for value in (0, 0.0, np.float64(3), 4)]
            writes += [((pairs[0][:2], slice(None, None, -2)), 8), (np.ix_(*(ids[:4] for ids in pairs)), 0)]
            for key, value in writes:
                x[key] = dense[key] = value
                assert_stores(x, dense)
        assert_equals(x[x > 1.5], dense[dense > 1.5])
        for bound, value in [(1.5, [9]), (8.5, 0)]:
            x[x > bound] = dense[dense > bound] = value
            assert_stores(x, dense)
        assert_stores(snapshot, before)


@pytest.mark.parametrize("key", [lambda x: (0, 0), lambda x: ([0], [0]), lambda x: x > 0])
def test_a_nan_that_is_written_in_place_is_remembered(key):
    x, zeros = sd.eye(2), sd.zeros((1, 2), stype="csr")
    assert (zeros @ x).tolist() == [[0, 0]]
    x[key(x)] = np.nan
    with sd.config(fallback="ignore"):
        assert np.isnan((zeros @ x).to_numpy()[0, 0])
