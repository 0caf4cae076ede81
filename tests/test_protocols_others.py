"""An Array among other libraries' objects follows the rules that an ndarray does."""

import operator
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.sparse.linalg

import sparsedispatch as sd

from .support.checks import assert_equals

VALUES = np.array([[0, 3, 0], [0, 0, 0], [2, 0, 1]])
OTHER = np.array([[1, 2, 1], [3, 1, 2], [1, 1, 2]])
ARITHMETIC = [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
FUNCTIONS = [
    *(getattr(operator, f"__{name}__") for name in (*ARITHMETIC, *COMPARISONS)),
    *(getattr(operator, f"__i{name}__") for name in ARITHMETIC),
    divmod,
]


@pytest.fixture(params=["dense", "row_sparse", "csr"])
def stype(request):
    with sd.config(fallback="ignore"), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", PendingDeprecationWarning)  # of np.matrix
        yield request.param


class Mirrors:
    """Answers each of Python's operators with the name of the method that was called."""


for _name in (*COMPARISONS, *(f"r{name}" for name in (*ARITHMETIC, "divmod"))):
    setattr(Mirrors, f"__{_name}__", lambda self, other, name=_name: name)


class OptsOut(Mirrors):
    __array_ufunc__ = None


class Outranks(Mirrors):
    __array_priority__ = 20.0

    def __array__(self, dtype=None, copy=None):
        return OTHER


class Overrides(np.lib.mixins.NDArrayOperatorsMixin):
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return f"{ufunc.__name__}, on the left: {inputs[0] is self}, in place: {'out' in kwargs}"


class Converts(Mirrors):
    def __array__(self, dtype=None, copy=None):
        return OTHER


OTHERS = {
    "opts out": OptsOut,
    "outranks": Outranks,
    "overrides": Overrides,
    "converts": Converts,
    "matrix": lambda: np.matrix(OTHER),
    "list": OTHER.tolist,
}


def outcome(function, left, right):
    try:
        result = function(left, right)
    except TypeError:
        return TypeError
    return result if isinstance(result, str) else np.asarray(result)


@pytest.mark.parametrize("kind", OTHERS)
@pytest.mark.parametrize("is_left", [True, False])
def test_operators_yield_where_an_ndarrays_do(kind, is_left, stype):
    for function in FUNCTIONS:
        if kind == "list" and not is_left and function in (operator.iadd, operator.imul):
            continue  # They extend the list.
        pairs = [(x, OTHERS[kind]()) for x in (sd.array(VALUES, stype=stype), VALUES.copy())]
        found, expected = (outcome(function, *(pair if is_left else pair[::-1])) for pair in pairs)
        assert type(found) is type(expected), function
        np.testing.assert_array_equal(found, expected, err_msg=str(function))


@pytest.mark.parametrize("library", ["pandas", "polars"])
@pytest.mark.parametrize("kind", ["Series", "DataFrame"])
@pytest.mark.parametrize("key", [(), 2, (2, 0)], ids=["matrix", "vector", "scalar"])
def test_a_table_or_a_column_is_an_operand(library, kind, key, stype):
    values = OTHER[0] if kind == "Series" else OTHER
    x, other = sd.array(VALUES, stype=stype)[key], getattr(pytest.importorskip(library), kind)(values)
    for function in (operator.mul, operator.sub, operator.lt):
        found = function(x, other)
        np.testing.assert_array_equal(np.asarray(found), function(VALUES[key], values))
        assert isinstance(found, type(other) if library == "pandas" and x.ndim < 2 else sd.Array)


def test_a_type_that_is_no_array_gets_its_turn(stype):
    x = sd.array(VALUES, stype=stype)
    assert (x + Mirrors(), x @ Mirrors(), x < Mirrors(), x == Mirrors()) == ("radd", "rmatmul", "gt", "eq")


@pytest.mark.parametrize(
    "where", [[1, 0, 1], (0.5, 0.0, 2.0), [[1], [0], [0]], 1, 0.0, None, range(3), np.True_, VALUES > 0]
)
def test_where_takes_what_numpy_takes(where, stype):
    expected = np.negative(OTHER, where=where, out=np.ones((3, 3)))
    found = np.negative(sd.array(OTHER, stype=stype), where=where, out=np.ones((3, 3)))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64", "complex64"])
@pytest.mark.parametrize("view", ["x", "x.T", "x[::-1]", "x[1, 1]", "x[:0]"])
def test_dlpack_exports_a_dense_array(dtype, view):
    x = eval(view, {"x": sd.asarray(VALUES.astype(dtype))})
    expected = np.asarray(eval(view, {"x": VALUES.astype(dtype)}))
    np.testing.assert_array_equal(np.from_dlpack(x), expected, strict=True)
    np.from_dlpack(x, copy=True)[...] = 1
    assert_equals(x, expected)


def test_dlpack_shares_no_writes_and_refuses_sparse_storage():
    x = sd.array(VALUES)
    view = np.from_dlpack(x)
    assert np.shares_memory(view, x.to_numpy()) and not view.flags.writeable
    with pytest.raises(BufferError, match="tostype"):
        np.from_dlpack(x.tostype("csr"))


@pytest.mark.parametrize("take", ["from_dlpack", "as_tensor", "asarray"])
def test_a_write_to_a_tensor_from_dlpack_reaches_no_array(take):
    x = sd.array(VALUES, float)
    tensor = getattr(pytest.importorskip("torch"), take)(x)
    assert tensor.tolist() == VALUES.tolist()
    tensor[0, 0] = np.nan
    assert_equals(x, VALUES.astype(float))


@pytest.mark.parametrize("shape", [(3, 3), (2, 5), (7, 2), (8, 3), (0, 2), (3, 3, 3)])
@pytest.mark.parametrize("value", [0, 9.5, [4, 5], np.arange(10).reshape(2, 5), []])
@pytest.mark.parametrize("wrap", [False, True])
def test_fill_diagonal(shape, value, wrap, stype, rng):
    expected = rng.integers(0, 3, shape)
    x = sd.array(expected, stype="row_sparse" if stype == "csr" and len(shape) > 2 else stype)
    before = x.stype
    np.fill_diagonal(expected, value, wrap)
    with sd.config(fallback="raise"):
        np.fill_diagonal(x, value, wrap)
    assert_equals(x, expected)
    assert x.stype == before


@pytest.mark.parametrize("solve", ["lobpcg(a, start, maxiter=200)[0][::-1]", "eigsh(a, 2)[0]"])
def test_eigensolvers_take_an_array(solve, stype, rng):
    names = {"a": sd.array(np.diag(np.arange(1.0, 65)), stype=stype), "start": rng.random((64, 2))}
    with sd.config(fallback="raise"):
        np.testing.assert_allclose(eval(solve, vars(scipy.sparse.linalg), names), [63, 64])


@pytest.mark.parametrize("code", ["x.matvec(w)", "x.rmatvec(w)", "x.rmatmat(w[:, None])"])
def test_products_for_solvers_keep_the_gradient(code, stype):
    x = sd.array(VALUES, float, stype)
    gradient = sd.grad(lambda w: sd.sum(eval(code, {"x": x, "w": w})))(np.ones(3))
    assert_equals(gradient, VALUES.sum(0 if code == "x.matvec(w)" else 1).astype(float))


@pytest.mark.parametrize(
    "code", ["s.data", "s.to_scipy()", "s.toarray()", "s.todense()", "s.tocsr()", "s.tocsc()", "s.tocoo()"]
)
def test_values_that_leave_the_tape_warn(code):
    x = sd.array(VALUES, float, "csr")
    x.attach_grad()
    with sd.record(), pytest.warns(Warning, match="gradient"):
        eval(code, {"s": x * 2})


@pytest.mark.parametrize(
    "code", ["x.rmatmat(np.ones((2, 4)))", "x.rmatvec(np.ones(2))", "x.T.matvec([1, 1])"]
)
def test_products_for_solvers_keep_to_the_limit(code):
    x = sd.asarray(sp.csr_array(([1.0], ([0], [5])), shape=(2, 10**11)))
    with pytest.raises(sd.DensifyError):
        eval(code, {"np": np, "x": x})


@pytest.mark.parametrize("given", [sp.csr_array, lambda values: sd.array(values, stype="csr")])
@pytest.mark.parametrize(
    ("method", "expected"), [("matvec", VALUES @ VALUES), ("rmatmat", VALUES.T @ VALUES)]
)
def test_a_product_for_solvers_with_a_sparse_matrix_reports_its_dense_result(given, method, expected):
    product = getattr(sd.array(VALUES, stype="csr"), method)
    with sd.config(fallback="raise"), pytest.raises(sd.FallbackError):
        product(given(VALUES))
    with sd.config(fallback="ignore"):
        result = product(given(VALUES))
    assert isinstance(result, np.ndarray) and result.flags.writeable
    np.testing.assert_array_equal(result, expected)
