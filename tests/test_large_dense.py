"""Large dense calls run on threads and compiled kernels, with NumPy's bits, layouts and warnings."""

import math
import warnings

import numpy as np
import pytest
import scipy.special

import sparsedispatch as sd
from sparsedispatch.algorithms import large
from sparsedispatch.backends import tiers
from sparsedispatch.ops.indexing.getters import scatter_add

ROWS = large.SIZE // 32
each_float = pytest.mark.parametrize("dtype", ["f4", "f8"])


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setattr(tiers, "LARGE", 0)
    with sd.config(threads=3):
        yield


def normal(rng, shape, dtype):
    values = rng.standard_normal(shape, dtype)
    return np.where(abs(values) < 0.05, values * 0, values)  # zeros of both signs


def assert_same(call, *values, compiled=None):
    """Hold a call on Arrays to the bits, the strides and the warnings of the same call on ndarrays."""
    outcomes = []
    for operands in (values, [sd.asarray(x) if np.ndim(x) else x for x in values]):
        with warnings.catch_warnings(record=True) as seen, sd.trace() as calls:
            warnings.simplefilter("always")
            result = np.asarray(call(*operands))
        strides = [stride for stride, length in zip(result.strides, result.shape, strict=True) if length > 1]
        is_nan = np.isnan(result)
        bits = is_nan.tobytes() + np.where(is_nan, 0, result).tobytes()
        outcomes.append((result.shape, result.dtype, strides, [str(x.message) for x in seen], hash(bits)))
    assert outcomes[1] == outcomes[0]
    assert compiled in (None, calls.events[-1].backend == "numba")


@each_float
@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.divide])
def test_arithmetic_that_broadcasts(ufunc, dtype, rng):
    x = normal(rng, (ROWS, 3, 19), dtype)
    for other in (x[0, 0], x[0], x[:, :1], x[..., :1], x[:, :1, :1], x[::-1, ::-1], x[0, :, 3:4]):
        assert_same(ufunc, x, other, compiled=True)
        assert_same(ufunc, other, x, compiled=True)
    for other in (x, 2, np.float64(0.1), x.astype("f2"), x[..., ::-1], np.asfortranarray(x)):
        assert_same(ufunc, x, other)
    for view in (x.T, x.transpose(1, 0, 2), np.broadcast_to(x[:, :, :1], x.shape)):
        assert_same(ufunc, view, view[:1])


def relu(x):
    return sd.relu(x) if isinstance(x, sd.Array) else np.maximum(x, 0)


@pytest.mark.parametrize("function", [np.exp, np.log, np.tanh, np.negative, scipy.special.expit, relu])
def test_functions_of_one_operand(function, rng):
    x = normal(rng, (ROWS, 5, 27), "f4") * 40
    for view in (x, x.T, x[:, :, 1:], x.transpose(1, 0, 2)):
        assert_same(function, view)


def test_floating_point_errors_follow_errstate():
    x = np.ones((ROWS, 200), "f4")
    x[-1] = 3e38
    for call in (lambda y: y * y, lambda y: y * y[:, :1], lambda y: y.sum(axis=1), np.exp):
        assert_same(call, x)
        with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
            call(sd.array(x))
    with np.errstate(under="raise"), pytest.raises(FloatingPointError, match="underflow"):
        sd.array(x * 1e-30) * np.full(200, 1e-30, "f4")


@each_float
@pytest.mark.parametrize("length", [2, 7, 8, 9, 33, 128, 129, 1025, 8192, 9000])
def test_sums_and_means(length, dtype, rng):
    x = normal(rng, (large.SIZE // (3 * length) + 2, 3, length), dtype)
    for function in (np.sum, np.mean):
        for axis in (0, 1, (0, 1), (1, 0)):
            assert_same(lambda y: function(y, axis=axis), x, compiled=True)  # noqa: B023
        for axis in (-1, (1, 2), (0, 2), (0, 1, 2), ()):
            assert_same(lambda y: function(y, axis=axis, keepdims=True), x)  # noqa: B023
    assert_same(lambda y: y.sum(axis=1), x.reshape(-1, length, 1), compiled=length <= 8192)
    assert_same(lambda y: y.sum(axis=2), x.transpose(2, 1, 0))
    assert_same(lambda y: y.sum(axis=2), np.full(x.shape, -0.0, dtype))


@each_float
def test_where(dtype, rng):
    x, y = normal(rng, (2, ROWS, 33), dtype)
    for branches in ((x, y), (x, 0), (-0.0, y), (np.nan, x)):
        assert_same(np.where, x > 0, *branches, compiled=True)
    for branches in ((x, y[0]), (x, np.float64(0.1)), (1, 0), (x.astype("f2"), y)):
        assert_same(np.where, x > 0, *branches)


@each_float
def test_stacks_of_small_products(dtype, rng):
    x = normal(rng, (ROWS // 2, 2, 5, 9), dtype)
    for a, b in ((x, x.mT), (x.mT, x), (x, x[0, 0].T), (x[0], x.mT), (x[:, :, :1], x.mT), (x, x[0, 0, 0])):
        assert_same(np.matmul, a, b)
    assert_same(np.matmul, x.swapaxes(0, 1), x.mT.swapaxes(0, 1))


@each_float
@pytest.mark.parametrize("width", [1, 7, 16, 1025])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_rows(name, width, dtype, rng, monkeypatch):
    x = 20 * normal(rng, (large.SIZE // width + 6, width), dtype)
    x[0, 0], x[1, -1], x[2, 0], x[3] = np.nan, np.inf, -np.inf, -np.inf
    found = getattr(sd, name)(x).to_numpy()
    with np.errstate(all="ignore"):
        expected = getattr(scipy.special, name)(x.astype("f8"), axis=1)
    np.testing.assert_allclose(found, expected, rtol=64 * np.finfo(dtype).eps, atol=8 * np.finfo(dtype).eps)
    monkeypatch.setattr(tiers, "LARGE", np.inf)
    np.testing.assert_array_equal(getattr(sd, name)(x).to_numpy(), found)


@each_float
@pytest.mark.parametrize("shape", [(), (19,), (3, 19), (ROWS, 1, 19), (ROWS, 3, 1), (3, 1), (ROWS, 1, 1)])
def test_the_gradient_of_a_broadcast_factor(shape, dtype, rng):
    x, head = normal(rng, (2, ROWS, 3, 19), dtype)
    w = normal(rng, shape, dtype)
    axes = tuple(axis for axis, length in enumerate((1,) * (3 - w.ndim) + shape) if length == 1)
    for f, full in (
        (lambda w: w * x * head, head * x),
        (lambda w: (x * w).sum(axis=2) * head[..., 0], head[..., :1] * x),
    ):
        with sd.trace() as calls:
            found = sd.grad(f)(w).to_numpy()
        np.testing.assert_array_equal(found, full.sum(axis=axes).reshape(shape), strict=True)
        assert [e.op for e in sd.plan(sd.grad(f), w).events] == [e.op for e in calls.events]


@each_float
@pytest.mark.parametrize("row", [(), (3,), (8,), (3, 19)])
@pytest.mark.parametrize("spread", [0.01, 1, 100, 10**7, None])
def test_the_gradient_of_rows_adds_in_the_order_of_the_ids(spread, row, dtype, rng):
    count = large.SIZE // math.prod(row)
    height = int(count * (spread or 2))
    ids = rng.integers(0, height, count) if spread else rng.permutation(height)[:count]
    head = normal(rng, (count, *row), dtype)
    used, slots = np.unique(ids, return_inverse=True)
    expected = np.full((len(used), *row), -0.0, dtype)
    np.add.at(expected, slots, head)
    found = scatter_add(head, ids, (height, *row))
    np.testing.assert_array_equal(found.indices, used)
    assert found.data.tobytes() == expected.tobytes()


@each_float
@pytest.mark.parametrize("name", ["maximum", "minimum", "fmax", "fmin"])
def test_the_gradient_of_a_choice(name, dtype, rng):
    x, y, head = rng.choice(np.array([0, -0.0, 1, -2, np.nan, np.inf, -np.inf], dtype), (3, ROWS, 33))
    ours, theirs = getattr(sd, name), getattr(np, name)
    with np.errstate(all="ignore"):
        for other in (y, 1, y[0], y.astype("f2"), np.asfortranarray(y)):
            best = theirs(x, other)
            expected = head * np.where(x == other, 0.5, best == x).astype(dtype)
            for order in (1, -1):
                found = sd.grad(lambda x: ours(*[x, other][::order]) * head)(x)  # noqa: B023
                np.testing.assert_array_equal(found.to_numpy(), expected, strict=True)
        np.testing.assert_array_equal(sd.grad(lambda x: sd.relu(x) * head)(x).to_numpy(), head * (x > 0))
