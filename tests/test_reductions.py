"""Reductions beyond the generated calls: long runs, accuracy, threads, and what huge shapes cost."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.special

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.tracing import traced

HUGE = 40_000_000_000
NUMPY = (
    *("sum", "mean", "prod", "max", "min", "argmax", "argmin", "var", "std"),
    *("nansum", "nanmean", "nanprod", "nanmax", "nanmin", "nanargmax", "nanargmin", "nanvar", "nanstd"),
    *("any", "all", "count_nonzero"),
)


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise"):
        yield


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("odd", [1000, np.nan, np.inf, -np.inf])
def test_runs_of_every_length_see_their_own_values_alone(dtype, odd, path, rng):
    """Compiled kernels read whole blocks, and so past the end of most rows."""
    values = -rng.integers(1, 9, (140, 70)).astype(dtype)
    values[np.arange(70) >= np.arange(140)[:, None] // 2 + 1] = 0
    for row in range(0, 140, 3):
        values[row, rng.integers(row // 2 + 1)] = odd
    for dense in (values, -values, values[::-1]):
        x = sd.array(dense, stype="csr")
        for name in ("sum", "max", "min", "argmax", "argmin"):
            for axis in (0, 1):
                assert_equals(getattr(sd, name)(x, axis), getattr(np, name)(dense, axis))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("axis", [None, 1])
def test_a_long_sum_is_as_accurate_as_a_pairwise_one(dtype, axis):
    count = 3_000_001
    x = sd.csr((np.full(count, 0.1, dtype), np.arange(count), [0, count]), shape=(1, count + 5))
    exact = float(Fraction(float(x.data[0])) * count)
    assert x.sum(axis).item() == pytest.approx(exact, rel=64 * float(np.finfo(dtype).eps))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint64", "bool", "complex128"])
def test_large_operands_of_each_storage(dtype, rng, monkeypatch):
    monkeypatch.setattr("sparsedispatch.backends.pool.GRAIN", 256)
    dense = (rng.integers(0, 7, (3001, 37)) * (rng.random((3001, 1)) < 0.6)).astype(dtype)
    dense[:2] = 1  # The first absent element is then in a later row.
    for x in (
        sd.array(dense, stype="csr"),
        sd.array(dense.T, stype="csr").T,
        sd.array(dense, stype="row_sparse"),
    ):
        for axis in (None, 0, 1):
            for name in ("sum", "max", "nanmin", "argmin", "argmax", "count_nonzero", "all"):
                assert_equals(getattr(sd, name)(x, axis), getattr(np, name)(dense, axis))
            wide = dense.astype(np.result_type(dtype, float))
            np.testing.assert_allclose(sd.var(x, axis).to_numpy(), wide.var(axis), 1e-4)
            np.testing.assert_allclose(sd.norm(x, 2, axis).to_numpy(), np.linalg.norm(wide, axis=axis), 1e-6)


def test_a_nan_in_a_normalized_row_stays_in_it():
    x = sd.row_sparse(([[1, np.nan], [3, 4]], [1, 3]), shape=(4, 2))
    assert_equals(sd.normalize(x), np.array([[0, 0], [np.nan, np.nan], [0, 0], [0.6, 0.8]]))


def test_a_float32_column_sum_does_not_stall():
    values = np.ones((100_000, 1), np.float32)
    values[0] = 2**24
    x = sd.array(values, stype="csr")
    assert x.sum(axis=0).item() == x.T.sum(axis=1).item() == np.float32(2**24 + 99_999)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_float16_counts_and_sums_pass_its_own_limits(stype, axis, path):
    shape = (70_000, 1) if axis == 0 else (1, 70_000)
    x = sd.array(np.full(shape, 0.5, np.float16), stype=stype)
    assert (x.sum(axis).item(), x.mean(axis).item(), x.var(axis).item()) == (np.float16(35_000), 0.5, 0)


@pytest.mark.parametrize("dtype", ["longdouble", "clongdouble", "complex64", "uint64", "int16"])
def test_dtypes_that_the_generated_calls_leave_out(dtype, rng):
    dense = (rng.integers(0, 4, (5, 4)) * (rng.random((5, 1)) < 0.7)).astype(dtype)
    for x in (sd.array(dense, stype="csr"), sd.array(dense, stype="row_sparse")):
        for axis in (None, 0, 1):
            for name in NUMPY:
                assert_equals(getattr(sd, name)(x, axis), getattr(np, name)(dense, axis), 16)
            assert_equals(sd.norm(x, 3, axis), np.linalg.vector_norm(dense, ord=3, axis=axis), 16)


def test_bits_do_not_depend_on_the_threads(rng):
    x = sd.array(rng.standard_normal((3000, 400)) * (rng.random((3000, 400)) < 0.5), stype="csr")

    def results(threads):
        with sd.config(threads=threads):
            found = [f(x, axis=axis) for f in (sd.sum, sd.var, sd.max, sd.normalize) for axis in (0, 1, None)]
        return [result.to_numpy().tobytes() for result in found]

    assert results(1) == results(2) == results(5)


def test_bits_stay_the_same_when_a_small_call_gets_hot(rng, monkeypatch):
    x = sd.array(rng.standard_normal((90, 50)) * (rng.random((90, 50)) < 0.5), stype="csr")
    found = []
    for hot in (math.inf, -1):
        monkeypatch.setattr("sparsedispatch.backends.tiers.HOT", hot)
        found.append([f(x, axis).to_numpy().tobytes() for f in (sd.sum, sd.max) for axis in (0, 1)])
    assert found[0] == found[1]


@pytest.mark.parametrize("axis", [0, 1, None, (0, 1)])
def test_softmax_is_scipys(axis, rng):
    dense = rng.standard_normal((4, 5)).astype(np.float32) * 50
    dense[0, 0] = -np.inf
    assert_equals(sd.softmax(dense, axis), scipy.special.softmax(dense, axis), 4)
    assert_equals(sd.log_softmax(dense, axis), scipy.special.log_softmax(dense, axis), 4)


def wide():
    return sd.csr(([-3.0, 4.0, 5.0], [0, HUGE - 1, HUGE - 1], [0, 2, 3]), shape=(2, HUGE))


def tall():
    return sd.row_sparse(([[-3.0, 0.0], [4.0, 5.0]], [0, HUGE - 1]), shape=(HUGE, 2))


@pytest.mark.parametrize(("build", "axis"), [(wide, 1), (lambda: wide().T, 0), (tall, 0)])
def test_a_huge_axis_costs_what_it_stores(build, axis):
    x = build()
    expected = {
        "sum": [1.0, 5.0],
        "mean": [1 / HUGE, 5 / HUGE],
        "var": [25 / HUGE, 25 / HUGE],
        "prod": [0.0, 0.0],
        "min": [-3.0, 0.0],
        "argmax": [HUGE - 1, HUGE - 1],
        "argmin": [0, 0],
        "all": [False, False],
        "count_nonzero": [2, 1],
        "norm": [5.0, 5.0],
    }
    for name, values in expected.items():
        result, peak = traced(lambda name=name: getattr(sd, name)(x, axis=axis), warm=True)
        np.testing.assert_allclose(result.to_numpy(), values, rtol=1e-9, err_msg=name)
        assert peak < 100_000
    assert (x.argmax().item(), x.sum().item(), x.prod().item()) == (2 * HUGE - 1, 6, 0)
    for name in NUMPY:
        for stype in (None, "row_sparse"):
            with pytest.raises(sd.DensifyError, match=name):
                getattr(sd, name)(x, axis=1 - axis, stype=stype)


def test_rescaling_across_a_huge_axis_costs_what_it_stores():
    np.testing.assert_allclose(sd.normalize(wide(), 1, axis=0).data, [-1, 4 / 9, 5 / 9])
    np.testing.assert_allclose(sd.normalize(tall(), 1).data, [[-1, 0], [4 / 9, 5 / 9]])
    shares = sd.softmax(wide(), axis=0, stored_only=True)
    np.testing.assert_allclose(shares.data, [1, 1 / (1 + math.e), math.e / (1 + math.e)])
    broken = wide().with_data([np.nan, 4.0, 5.0])
    with sd.config(fallback="ignore"):
        filled = sd.normalize(broken, 1, axis=0)
        with pytest.raises(sd.DensifyError, match="fill-in"):
            sd.normalize(broken, axis=1)
    np.testing.assert_allclose(filled.data, [np.nan, 4 / 9, np.nan, 5 / 9])


@pytest.mark.parametrize("name", NUMPY)
def test_columns_far_apart_are_reduced_where_they_are_stored(name, monkeypatch):
    dense = np.zeros((3, 200))
    dense[:, 7], dense[1, 150], dense[:2, 199] = [-1, -2, -3], 4, [-5, 6]
    monkeypatch.setattr("sparsedispatch.algorithms.reductions.groups.FEW_COLUMNS", 0)
    x = sd.array(dense, stype="csr")
    assert_equals(getattr(sd, name)(x, 0), getattr(np, name)(dense, 0), 4)
    assert_equals(getattr(sd, name)(x.T, 1), getattr(np, name)(dense, 0), 4)


def test_more_elements_than_an_int64_counts():
    x = sd.csr(([2.0, 6.0], [0, 2**62 - 1], [0, 1, 1, 1, 2]), shape=(4, 2**62))
    assert (x.mean().item(), x.min().item(), x.prod().item()) == (2.0**-61, 0, 0)
    assert x.var().item() == pytest.approx(40 * 2.0**-64, abs=0)
    with pytest.raises(ValueError, match="does not fit 64 bits"):
        x.argmax()


@pytest.mark.parametrize("name", [*NUMPY, "square_sum"])
@pytest.mark.parametrize("held", [(3, 1, 4), (1, 5, 1), (1, 1, 1)])
def test_a_broadcast_view_gives_what_its_copy_does(name, held, rng, monkeypatch):
    monkeypatch.setattr("sparsedispatch.ops.reductions.family.LARGE_VIEW", 1)
    reduce = getattr(sd, name)
    for dtype in ("int8", "float32"):
        view = np.broadcast_to(rng.integers(-3, 4, held).astype(dtype), (3, 5, 4))
        for axis in (None, 0, 1, 2, *([] if "arg" in name else [(0, 1), ()])):
            with np.errstate(over="ignore", invalid="ignore"):
                assert_equals(reduce(view, axis), reduce(view.copy(), axis).to_numpy(), 16)


def test_a_view_past_2_31_elements_is_reduced_without_a_copy():
    side = 50_000
    column = np.full((side, 1), 100, np.int8)
    column[-1] = 127
    x = sd.broadcast_to(column, (side, side))

    def reduce():
        found = (x.sum(), x.argmax(), sd.count_nonzero(x), x.sum(axis=1)[-1], x.max(axis=0)[-1], x.var())
        return [result.item() for result in found]

    found, peak = traced(reduce, warm=True)
    variance = pytest.approx(27**2 * (side - 1) / side**2)
    assert found == [100 * side**2 + 27 * side, side * (side - 1), side**2, 127 * side, 127, variance]
    assert peak < 10_000_000


@pytest.mark.huge
def test_a_result_past_2_31_elements():
    rows = 2**31 + 5
    x = sd.row_sparse((np.int8([[-1, 7]]), [rows - 1]), shape=(rows, 2))
    with sd.config(densify_limit=2**32):
        found = x.max(axis=1).to_numpy()
    assert (found.shape, found[-2:].tolist()) == ((rows,), [0, 7])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.sum(axis=1.0), TypeError, "sum: axis must be"),
        (lambda x: x.sum(axis=[0]), TypeError, "sum: axis must be"),
        (lambda x: x.max(axis=True), TypeError, "max: axis must be"),
        (lambda x: x.argmax(axis=(0, 1)), TypeError, "argmax.*tuple"),
        (lambda x: x.mean(dtype=object), TypeError, "mean: dtype object"),
        (lambda x: x.var(ddof="1"), TypeError, "var: ddof must be"),
        (lambda x: x.sum(initial=[1, 2]), ValueError, "sum: initial must be a scalar"),
        (lambda x: sd.sum(x, 0, None, np.zeros(3)), TypeError, "sum: out must be passed by keyword"),
        (lambda x: x.sum(where=[True, False]), ValueError, "sum.*broadcast"),
        (lambda x: x.sum(where=np.ones((2, 3, 3), bool)), ValueError, "sum.*where has shape"),
        (lambda x: x.any(where=x), TypeError, "any.*bool"),
        (lambda x: x.max(where=x > 0), ValueError, "max.*initial"),
        (lambda x: sd.nanmean(x, dtype=int), TypeError, "nanmean.*inexact"),
        (lambda x: sd.normalize(x, ord=0), ValueError, "normalize: ord must be positive"),
        (lambda x: sd.normalize(x, axis=2), np.exceptions.AxisError, "normalize.*axis 2"),
        (lambda x: sd.softmax(x * 1j), TypeError, "softmax.*must be real"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(sd.eye(3))


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("sum", {"where": [1, 0, 1]}),
        ("nansum", {"where": False}),
        ("mean", {"where": np.array([[True], [False]])}),
        ("max", {"where": np.array([True, False, True]), "initial": -9}),
        ("all", {"where": np.array([True, False, False])}),
        ("var", {"mean": 0.5}),
        ("std", {"mean": np.ones((1, 3)), "where": np.array([[True], [True]]), "ddof": 1}),
    ],
)
def test_where_and_mean_are_a_fallback_with_numpys_answer(name, arguments, stype):
    values = np.array([[1, 0, -2], [0, 0, 3]], np.float32)
    with sd.config(fallback="ignore"), sd.trace() as calls:
        result = getattr(sd, name)(sd.array(values, stype=stype), axis=0, **arguments)
    assert_equals(result, getattr(np, name)(values, axis=0, **arguments), rounding=4)
    assert [event.op for event in calls.fallbacks] == [name] * (stype != "dense")


def test_a_masked_reduction_loses_no_gradient_unseen():
    x = sd.array([1.0, 2.0])
    x.attach_grad()
    with sd.record():
        loss = x.sum(where=[True, False])
    with pytest.raises(RuntimeError, match="where= has no gradient"):
        loss.backward()
