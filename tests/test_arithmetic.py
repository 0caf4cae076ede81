"""Python's operators over every pair of operand kinds."""

import itertools
import operator

import numpy as np
import pytest
import scipy.sparse

import sparsedispatch as sd

from .support.checks import assert_equals

LEFT, RIGHT = np.array([[0, 3, 0], [0, 0, 0], [-2, 0, 5]]), np.array([[0, 0, 0], [1, 0, 2], [3, 0, 0]])
ARRAYS = ("dense", "row_sparse", "csr")
IN_PLACE = ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift", "matmul"]


@pytest.fixture(autouse=True)
def quiet():
    with sd.config(fallback="ignore"), np.errstate(all="ignore"):
        yield


def given_as(kind, values):
    if kind in ARRAYS:
        return sd.array(values, stype=kind)
    if kind == "RowSparse":
        return sd.RowSparse(values, range(3), values.shape)
    return {"ndarray": np.array, "list": np.ndarray.tolist, "scipy": scipy.sparse.coo_matrix}[kind](values)


@pytest.mark.parametrize("name", [*IN_PLACE, "truediv", "eq", "ne", "lt", "le", "gt", "ge"])
def test_plain_and_reflected(name):
    function = getattr(operator, f"__{name}__")
    others = ("ndarray", "list", "RowSparse")
    pairs = [*itertools.product(ARRAYS, (*ARRAYS, *others, "scipy")), *itertools.product(others, ARRAYS)]
    for left, right in pairs:
        assert_equals(function(given_as(left, LEFT), given_as(right, RIGHT)), function(LEFT, RIGHT))
    for stype, scalar in itertools.product(ARRAYS, (0, 2, np.int8(3)) if name != "matmul" else ()):
        assert_equals(function(given_as(stype, RIGHT), scalar), function(RIGHT, scalar))
        assert_equals(function(scalar, given_as(stype, RIGHT)), function(scalar, RIGHT))


@pytest.mark.parametrize("name", [*IN_PLACE, "truediv"])
def test_in_place_keeps_storage_and_dtype(name):
    function, left = getattr(operator, f"i{name}"), LEFT.astype("float32" if name == "truediv" else "int16")
    for stype, right in itertools.product(ARRAYS, (*ARRAYS, "ndarray")):
        x = given_as(stype, left)
        assert function(x, given_as(right, RIGHT)) is x and x.stype == stype
        assert_equals(x, function(left.copy(), RIGHT))


@pytest.mark.parametrize("stype", ARRAYS)
def test_a_refused_write_changes_nothing(stype):
    x = given_as(stype, LEFT)
    for other, error in ((0.5, TypeError), (np.ones((2, 3, 3), int), ValueError), (2**70, OverflowError)):
        with pytest.raises(error, match="add"):
            x += other
    with pytest.raises(ValueError, match="negative"):
        x **= LEFT
    assert_equals(x, LEFT)


def test_an_array_may_be_added_to_its_own_transpose():
    for stype in ARRAYS:
        x = given_as(stype, LEFT)
        x += x.T
        assert_equals(x, LEFT + LEFT.T)


def test_what_is_no_array_is_left_to_python():
    x = sd.eye(2)
    assert operator.eq(x, None) is False
    with pytest.raises(TypeError, match="unsupported operand"):
        x + None
    with pytest.raises(TypeError, match=r"add, operand 2 \(str\)"):
        sd.add(x, "1")


@pytest.mark.parametrize("exponent", [2, -1, 0.5])
@pytest.mark.parametrize("dtype", ["float16", "complex128"])
def test_a_power_in_place_takes_the_short_cuts_of_ndarray(dtype, exponent):
    values = np.array([[0, -np.inf, np.inf, 4]], dtype)
    x = sd.array(values, stype="csr")
    x **= exponent
    values **= exponent
    for part in ("real", "imag"):
        np.testing.assert_array_equal(getattr(x.to_numpy(), part), getattr(values, part))


def test_a_dense_product_written_into_a_csr_is_a_fallback():
    x = given_as("csr", LEFT)
    with sd.config(fallback="raise"), pytest.raises(sd.FallbackError, match="fills in the csr array"):
        x @= RIGHT
    assert_equals(x, LEFT)
    with sd.config(fallback="raise"):
        x @= given_as("csr", RIGHT)
        assert sd.matmul(x, RIGHT, stype="csr").stype == "csr"


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
@pytest.mark.parametrize("moved", [None, "an id", "a row's end"])
def test_patterns_that_are_equal_or_nearly(path, rng, ufunc, moved):
    a, b = rng.standard_normal((2, 30, 12)) * (np.arange(12) < 6)
    a[-2, 7], b[-2, 7], a[-1], b[-1] = 1, 2, 0, 0
    if moved:
        b[-2, 7], b[(-2, 8) if moved == "an id" else (-1, 7)] = 0, 2
    assert_equals(ufunc(*(sd.array(x, stype="csr") for x in (a, b))), ufunc(a, b))


def test_a_merge_on_threads_reports_an_error_as_numpy_does(path):
    a, b = (sd.array(np.eye(40, k=k) + 1e300 * np.eye(40), stype="csr") for k in (1, 2))
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        sd.multiply(a.astype(complex), b, stype="csr")


@pytest.mark.parametrize(
    "code", ["x + y", "x != y", "x * y", "x * row", "column * x", "x / column", "x * full"]
)
@pytest.mark.parametrize("odd", [2, np.nan])
def test_lazy_transposes_meet_before_one_is_built(path, rng, code, odd):
    x, y = rng.standard_normal((2, 9, 13)) * (rng.random((2, 9, 13)) < 0.3)
    full = rng.standard_normal((9, 13))
    full[0, 0] = y[4, 4] = odd
    names = {"x": x, "y": y, "full": full, "row": full[0], "column": full[:, :1]}
    with sd.config(assume_finite=odd == 2):
        found = eval(code, names | {name: sd.array(names[name].T, stype="csr").T for name in "xy"})
    assert_equals(found, eval(code, names))
    assert not found.transposed


FILLING = "x + row; column - x; x - one; x > row; np.maximum(column, x); np.exp(x); x + 1; 2.0 ** x; x - full"


@pytest.mark.parametrize("code", FILLING.split("; "))
@pytest.mark.parametrize("dtype", ["float64", "float32", "int8"])
def test_filling_in_gives_numpys_bits(path, rng, monkeypatch, code, dtype):
    monkeypatch.setattr("sparsedispatch.backends.elementwise._TILE", 1)
    x = (rng.uniform(-9, 9, (11, 13)) * (rng.random((11, 1)) < 0.5) * (rng.random(13) < 0.7)).astype(dtype)
    full = rng.standard_normal((11, 13))
    names = {"np": np, "x": x, "full": full, "row": full[0], "column": full[:, :1].copy(), "one": full[0, :1]}
    for sparse in (sd.array(x, stype="csr"), sd.array(x.T, stype="csr").T, sd.array(x, stype="row_sparse")):
        assert_equals(eval(code, names | {"x": sparse}), eval(code, names))


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_filling_in_reports_what_numpy_does(path, stype):
    x = sd.array([[1e308, 2.0], [3.0, 0.0]], stype=stype)
    with np.errstate(all="raise"):
        assert_equals(np.log(x[:1]), np.log([[1e308, 2.0]]))  # No element is zero.
        for call in (lambda: np.log(x), lambda: np.exp(x), lambda: x + np.array([1e308, 0])):
            with pytest.raises(FloatingPointError):
                call()


@pytest.mark.parametrize("dtype", ["bool", "float16", "float64", "complex128"])
def test_reading_one_csr_at_the_entries_of_another(path, rng, dtype):
    x, y, z = (
        (rng.integers(1, 5, (17, 40)) * (rng.random((17, 40)) < share)).astype(dtype)
        for share in (0.2, 0.5, 0.7)
    )
    a, b, c = (sd.array(values, stype="csr") for values in (x, y, z))
    assert_equals(sd.where(a, b, c), np.where(x, y, z))
    assert_equals(sd.add_n(a, b, c), x + y + z)
    assert_equals(sd.sparse_mask(c, a), np.where(x, z, x))


def test_complex_sums_and_differences(path, rng):
    real, imaginary, other = rng.standard_normal((3, 17, 40)) * (rng.random((3, 17, 40)) < 0.4)
    z, other[3, 3] = real + 1j * imaginary, np.inf
    for ufunc, pair in itertools.product((np.add, np.subtract), [(z, other), (other, z), (z, z[::-1])]):
        assert_equals(ufunc(*(sd.array(x, stype="csr") for x in pair)), ufunc(*pair))


@pytest.mark.parametrize("function", [np.add, np.subtract, np.maximum, np.not_equal, np.hypot])
@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize("shape", [(3, 3), (3, 1), (1, 3)])
def test_a_union_with_an_operand_that_stores_nothing(function, stype, shape):
    dense, zeros = np.array([[0, -2, np.nan], [0, 0, 0], [np.inf, 0, 3]], "f4"), np.zeros(shape)
    x, empty = sd.array(dense).tostype(stype), sd.array(zeros).tostype(stype)
    with sd.config(fallback="raise"):
        results = function(x, empty), function(empty, x)
    for found, expected in zip(results, (function(dense, zeros), function(zeros, dense)), strict=True):
        assert found.stype == stype
        np.testing.assert_array_equal(found.to_numpy(), expected, strict=True)
        found[0, 0] = found[0, 1] = 7
    np.testing.assert_array_equal(x.to_numpy(), dense)
    assert empty.nnz == 0
