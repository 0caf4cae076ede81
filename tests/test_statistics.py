"""NumPy's order statistics, counts, sets, moments and look-ups on sparse arrays, with no dense copy."""

import itertools
import warnings

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.backends import order

from .support.checks import assert_equals
from .support.tracing import traced

METHODS = [
    "inverted_cdf", "averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf", "hazen",
    "weibull", "linear", "median_unbiased", "normal_unbiased", "lower", "higher", "midpoint", "nearest",
]  # fmt: skip
STORAGES = {
    "csr": lambda x: sd.array(x, stype="csr"),
    "csr.T": lambda x: sd.array(x.T, stype="csr").T,
    "row_sparse": lambda x: sd.array(x, stype="row_sparse"),
}
WIDE = 40_000_000_000


@pytest.fixture(autouse=True)
def strict():
    with sd.config(fallback="raise"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


def sample(rng, kind, shape=(6, 8)):
    """Rows that are empty, thin and full, with ties."""
    shares = rng.permutation(np.resize([0, 0.3, 1, 0.6], shape[0])).reshape(-1, *[1] * (len(shape) - 1))
    values = np.where(rng.random(shape) < shares, rng.integers(-9, 12, shape) / 3, 0)
    if kind == "special":
        values.flat[rng.choice(values.size, 5)] = np.nan, np.nan, np.nan, np.inf, -np.inf
        values[-1] = np.nan
    return values * (1 + 2j) if kind == "complex" else values if kind == "special" else values.astype(kind)


def assert_like_numpy(code, values, build, rounding=0, **others):
    """Evaluate `code` with `x` and `y` dense, and with them sparse. Errors must agree too."""
    names = {"np": np, "x": values, "y": np.roll(values, 1, 0), "dense": values.copy(), **others}
    sparse = {**names, "x": build(names["x"]), "y": build(names["y"])}
    try:
        expected = eval(code, names)
    except (TypeError, ValueError, ZeroDivisionError, RuntimeError) as error:
        with pytest.raises(type(error)):
            eval(code, sparse)
        return
    found = eval(code, sparse)
    assert isinstance(found, tuple) == isinstance(expected, tuple), code
    if isinstance(expected, bool):
        assert found is expected, code
    else:
        assert_equals(found, expected, rounding)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("kind", ["float64", "float32", "int8", "bool", "special"])
def test_quantiles(rng, storage, kind):
    levels = [0.3, 0.5, 1, [0, 1], np.linspace(0, 1, 17), np.float32(0.7), [[0.125], [0.875]], 1.5]
    options = itertools.cycle(itertools.product([None, 0, -1, (1, 0), 2], [False, True, False]))
    for name, method, q in itertools.product(["quantile", "nanquantile"], [*METHODS, "unknown"], levels):
        axis, keepdims = next(options)
        code = f"np.{name}(x, q, {axis}, method={method!r}, keepdims={keepdims})"
        if kind == "special" and name == "nanquantile" and np.ndim(q) < 2 and method in METHODS:
            code += ".astype(float)"  # NumPy's dtype depends on whether the first line is all nan.
        assert_like_numpy(code, sample(rng, kind), STORAGES[storage], q=q)


CALLS = """
    np.median(x); np.median(x, 0); np.median(x[:, 1:], 1, keepdims=True); np.median(x[:0], 0); np.median(x, 2)
    np.nanmedian(x); np.nanmedian(x, 0, keepdims=True); np.nanmedian(x, -1); np.nanmedian(x, (0, 1))
    np.percentile(x, 35, 0); np.nanpercentile(x, [10, 50], 1); np.percentile(x, 101)
    np.quantile(x, [0, 0.4, 1], 1, method="inverted_cdf", weights=w)
    np.percentile(x, 50, 0, method="inverted_cdf", weights=w[:, 0], keepdims=True)
    np.nanquantile(x, 0.7, method="inverted_cdf", weights=w); np.quantile(x, 0.5, weights=w)
    np.quantile(x, 0.5, 1, method="inverted_cdf", weights=-w)
    np.quantile(x, 0.5, 1, method="inverted_cdf", weights=w[0, 1:])
    np.unique(x); np.unique(x, return_counts=True); np.unique(x, True, False, True, equal_nan=False)
    np.unique(x[:0])
    np.unique_counts(x); np.unique_values(x); np.unique(x[0], axis=0); np.unique(x, axis=2)
    np.union1d(x, y); np.intersect1d(x, [0, 1, 7]); np.setdiff1d(x, y[:2]); np.setxor1d(w, x)
    np.intersect1d(x, y[:3], return_indices=True)
    np.isin(x, [1, 2]); np.isin(x, y, invert=True); np.isin(w, x); np.isin(x, [1, 1], kind="neither")
    np.searchsorted([0, 1, 2], x); np.searchsorted([3, 1, 2], x, "right", [1, 2, 0])
    np.iscomplex(x); np.isposinf(x); np.isneginf(x); np.angle(x); np.angle(x, deg=True)
    np.real_if_close(x + 0j)
    np.polyval([2, 1, 0], x); np.full_like(x, 0, "f4"); np.nan_to_num(x, nan=5)
    np.select([x != 0, y != 0], [x, 2.5]); np.select([x != 0], [w], 0); np.select([x != 0], [])
    np.allclose(x, y); np.allclose(x, x); np.allclose(x, x * 1.01, 0.1, equal_nan=True); np.allclose(x, dense)
    np.allclose(dense + 1e-9, x, equal_nan=True); np.allclose(x, 1, atol=9); np.allclose(0, x)
    np.allclose(x, y[:2])
    np.allclose(x, w[0], atol=9); np.allclose(x, dense + 1); np.isclose(x, dense)
    np.allclose(x, dense, atol=w)
    np.array_equal(x, y); np.array_equal(x, x); np.array_equal(x, x, True); np.array_equal(dense, x, True)
    np.array_equal(x, x[0]); np.array_equiv(x, y[:2]); np.array_equiv(x * False, 0)
    np.array_equiv(x[[2, 2]], dense[2])
"""
REAL_CALLS = """
    np.unique(x, axis=0); np.unique(x[[0, 1, 0, 5, 5, 2, 2]], True, True, True, 0)
    np.unique(x[:2], True, True, axis=1)
    np.histogram(x); np.histogram(x, 4, (1, 3)); np.histogram(x, [-2, 0, 0.5, 9], density=True)
    np.histogram(x, 0)
    np.histogram(x, 3, (-1, 1), weights=w); np.histogram(x, 3, (-3, 0), weights=w > 1)
    np.histogram(x, weights=w[0])
    np.histogram(x[:0]); np.histogram_bin_edges(x, 3); np.digitize(x, [0.5, 1, 2])
    np.digitize(x, [0, 2], True)
    np.interp(x, [-9, 0, 9], [-1, 0, 2]); np.bincount(abs(x).ravel()); np.bincount(x.ravel()); np.bincount(x)
    np.bincount(abs(x).ravel(), w.ravel(), 20); np.bincount(abs(x[0]), w[0, 1:])
"""
SUMS = """
    np.average(x); np.average(x, 0, returned=True); np.average(x, weights=w); np.average(x, 1, w[0], True)
    np.average(x, 0, w[:, 0], keepdims=True); np.average(x, (1, 0), w.T); np.average(x, weights=w[0])
    np.average(x, 1, 0 * w); np.average(w, weights=x != 0); np.average(x, 0, w[0])
    np.trapezoid(x); np.trapezoid(x, dx=0.5, axis=0); np.trapezoid(x, w[:, 0], axis=0)
    np.trapezoid(x[:-1], w[:-1])
    np.cov(x); np.cov(x, rowvar=False, bias=True); np.cov(x, y, ddof=3); np.cov(x[1]); np.cov(x, ddof=0.5)
    np.cov(x, fweights=w[0]); np.cov(x, None, False, fweights=w[:, 0], aweights=w[:, 1] / 3)
    np.cov(x, aweights=-w[0])
    np.cov(x[1], y[1]); np.corrcoef(x, rowvar=False); np.corrcoef(x, y); np.corrcoef(x[1])
"""


def calls(text):
    return [code.strip() for line in text.strip().splitlines() for code in line.split(";")]


@pytest.mark.parametrize("code", calls(CALLS) + calls(REAL_CALLS) + calls(SUMS))
def test_numpys_answers(rng, code):
    kinds = ["float64", "float32", "int64", "bool", "special"] + ["complex"] * (code not in calls(REAL_CALLS))
    for kind, build in itertools.product(kinds, STORAGES.values()):
        values, w = sample(rng, kind), rng.integers(1, 4, (6, 8))
        assert_like_numpy(code, values, build, 64 * (code in calls(SUMS)), w=w)


@pytest.mark.parametrize("axis", [0, 1, (0, 2), (2, 1), None])
def test_more_axes(rng, axis):
    values = sample(rng, "special", (7, 2, 3))
    for code in ("np.median(x, axis)", "np.nanquantile(x, [0.2, 0.9], axis, keepdims=True)"):
        assert_like_numpy(code, values, STORAGES["row_sparse"], axis=axis)
        assert_like_numpy(code, values, sd.array, axis=axis)


@pytest.mark.parametrize("kind", ["float64", "int8", "bool", "special", "complex", "float16"])
def test_sorting_in_batches(rng, path, monkeypatch, kind):
    monkeypatch.setattr(order, "_FEW_ENTRIES", 0)
    monkeypatch.setattr(order, "_BATCH", 16)
    for axis in (0, 1, None):
        assert_like_numpy(f"np.sort(x, {axis})", sample(rng, kind, (40, 9)), STORAGES["csr"])


def test_the_cost_is_that_of_the_entries():
    x = sd.csr(([5.0, -2.0, 5.0], ([0, 0, 1], [7, WIDE - 1, 7])), shape=(3, WIDE))
    assert np.sort(x).indices.tolist() == [0, WIDE - 1, WIDE - 1]
    assert np.sort(x, 0).indices.tolist() == [WIDE - 1, 7, 7]
    assert sd.keep_top(x, 1, 0).indptr.tolist() == [0, 2, 2, 2]
    assert np.quantile(x, [0, 0.5, 1], 1).tolist() == [[-2, 0, 0], [0, 0, 0], [5, 5, 0]]
    assert [part.tolist() for part in np.unique(x.T, True, False, True)] == [
        [-2, 0, 5],
        [3 * WIDE - 3, 0, 21],
        [1, 3 * WIDE - 3, 2],
    ]
    assert np.unique(x, axis=1).tolist() == [[-2, 0, 5], [0, 0, 5], [0, 0, 0]]
    assert np.histogram(x, [-3, -1, 1, 9])[0].tolist() == [1, 3 * WIDE - 3, 2]
    assert np.allclose(x, x * (1 + 1e-9)) and not np.allclose(x, 5)
    assert sd.logsumexp(x, 1)[2].item() == np.log(WIDE)
    np.testing.assert_allclose(np.cov(x).to_numpy() * WIDE, [[29, 25, 0], [25, 25, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    "code", ["np.median(x, 0)", "np.nanquantile(x, 0.99, 1)", "np.unique(x)", "np.cov(x[:50])"]
)
def test_memory_follows_the_entries(code):
    x = sd.random((3000, 3000), density=0.01, seed=0)
    assert traced(lambda: eval(code, {"np": np, "x": x}), warm=True)[1] < 5 * x.nbytes


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("weights", [None, np.arange(200) % 3])
def test_a_covariance_does_not_cancel(rng, storage, weights):
    values = rng.standard_normal((4, 200)) + np.array([[1e9], [1e9], [0], [1e9]])
    values[1:3] *= rng.random((2, 200)) < 0.2
    values[3, ::3] = 0  # where the weights are zero too
    expected = np.cov(values.astype(np.longdouble), fweights=weights)
    scale = np.sqrt(np.outer(*[expected.diagonal()] * 2))
    found = np.cov(STORAGES[storage](values), fweights=weights).to_numpy()
    assert np.abs((found - expected) / scale).max() < 1e-12


GRADIENTS = """
    np.median(x, 0); np.nanmedian(x, 1); np.quantile(x, [0.2, 0.95]); np.average(x, 1, np.arange(8))
    np.cov(x); np.corrcoef(x[[1, 2]]); np.trapezoid(x); np.sinc(x); np.select([x > 1], [x * x])
"""


@pytest.mark.parametrize("code", calls(GRADIENTS))
@pytest.mark.parametrize("stored_only", [False, True])
def test_gradients_and_plans(rng, code, stored_only):
    def loss(x):
        result = eval(code, {"np": np, "x": x})
        return (result * np.arange(1, result.size + 1).reshape(result.shape)).sum()

    values = rng.standard_normal((5, 8)) * (rng.random((5, 8)) < [[0], [0.4], [1], [0.7], [0.7]])
    x = sd.array(values, stype="csr")
    x.attach_grad(stored_only=stored_only)
    with sd.config(fallback="ignore"):
        with sd.trace() as real, sd.record():
            found = loss(x)
        assert [step.op for step in sd.plan(loss, x.spec).events] == [event.op for event in real.events]
        found.backward()
    steps = 1e-6 * np.eye(values.size).reshape(-1, *values.shape)
    slopes = np.reshape([(loss(values + step) - loss(values - step)) / 2e-6 for step in steps], values.shape)
    np.testing.assert_allclose(x.grad.to_numpy(), slopes * ((values != 0) | (not stored_only)), atol=1e-4)
