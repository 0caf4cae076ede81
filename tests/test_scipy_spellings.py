"""SciPy's names on an Array. Expected values are those of SciPy's own csr_array."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedispatch as sd

VALUES = np.array([[0.0, 0.5, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0], [0.75, 0.0, 0.25, 0.125]])
UFUNCS = [
    "arcsin",
    "arcsinh",
    "arctan",
    "arctanh",
    "ceil",
    "deg2rad",
    "expm1",
    "floor",
    "log1p",
    "rad2deg",
    "rint",
    "sign",
    "sin",
    "sinh",
    "sqrt",
]
CALLS = [
    *(f"x.{name}()" for name in (*UFUNCS, "tan", "tanh", "trunc")),
    *(f"x.{name}({other})" for name in ("multiply", "maximum", "minimum") for other in ("0", "x.sqrt()")),
    *(f"x.multiply(np.full({shape}, 2.0))" for shape in ("4", "(3, 1)", "(3, 4)")),
    *(f"x.count_nonzero({axis})" for axis in ("", "0", "axis=-1")),
    *(f"x.diagonal({k})" for k in ("", "1", "k=-2", "k=9")),
    "x.power(2)",
    "x.power(3, dtype='float32')",
    "x.transpose(axes=(1, 0), copy=True)",
]


@pytest.fixture(params=["dense", "row_sparse", "csr", "csc"])
def x(request):
    with sd.config(fallback="raise"):
        is_lazy = request.param == "csc"
        yield sd.asarray(sp.csc_array(VALUES)) if is_lazy else sd.array(VALUES, stype=request.param)


@pytest.mark.parametrize("call", CALLS)
def test_a_method_gives_scipys_values_with_no_fallback(call, x):
    found, expected = (eval(call, {"np": np, "x": operand}) for operand in (x, sp.csr_array(VALUES)))
    assert isinstance(found, sd.Array)
    assert (found.stype != "dense") == (sp.issparse(expected) and x.stype != "dense") or found.ndim < 2
    expected = expected.toarray() if sp.issparse(expected) else expected
    np.testing.assert_allclose(found.toarray(), expected, rtol=1e-15)
    assert found.dtype == expected.dtype or "count" in call


def test_absent_entries_take_part_all_the_same(x):
    factors = np.array([np.nan, 1, 1, 1])
    with sd.config(fallback="ignore"):
        np.testing.assert_array_equal(x.multiply(factors).toarray(), VALUES * factors)
    assert not sp.issparse(x) and x.format == x.stype


@pytest.mark.parametrize("name", ["toarray", "todense"])
def test_a_dense_copy_is_the_callers_own(name, x):
    method, out = getattr(x, name), np.ones((3, 4))
    method()[:] = 7
    assert method(order="F").flags.f_contiguous and method(out=out) is out
    np.testing.assert_array_equal(out, VALUES, strict=True)
    with pytest.raises(ValueError, match="same dtype and shape"):
        method(out=np.ones((3, 4), "f"))


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_a_conversion_gives_scipys_own_writable_array(format, x):
    found = getattr(x, f"to{format}")()
    assert type(found) is getattr(sp, f"{format}_array")
    np.testing.assert_array_equal(found.toarray(), VALUES)
    found.data[:] = 0
    found.eliminate_zeros()
    np.testing.assert_array_equal(x.to_numpy(), VALUES)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
@pytest.mark.parametrize("view", ["x", "x.T", "x[1:2]", "x[:0]", "x[2:].T", "x.astype('float16')"])
def test_a_conversion_shares_no_buffer(format, view, x):
    x = eval(view, {"x": x})
    expected = x.toarray()
    found = getattr(x, f"to{format}")()
    np.testing.assert_array_equal(found.toarray(), expected)
    for buffer in (found.data, *(found.coords if format == "coo" else (found.indices, found.indptr))):
        buffer[:] = 0
    np.testing.assert_array_equal(x.toarray(), expected)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_scipy_has_no_place_for_a_fill(format):
    filled = sd.add(sd.eye(3), 1, stype="csr_fill")
    np.testing.assert_array_equal(filled.toarray(), np.eye(3) + 1)
    with pytest.raises((TypeError, ValueError), match=f"to{format}"):
        getattr(filled, f"to{format}")()


@pytest.mark.parametrize("k", [-2, -1, 0, 1, 3])
@pytest.mark.parametrize("values", [0, 4, [5], [1, 2, 3, 4, 5]])
def test_setdiag(values, k, x):
    x, expected = x.copy(), sp.lil_array(VALUES)
    expected.setdiag(values, k)
    assert x.setdiag(values, k) is None
    np.testing.assert_array_equal(x.toarray(), expected.toarray())


def test_eliminate_zeros_is_in_place():
    x = sd.csr(([0.0, 2.0], [0, 1], [0, 2]), shape=(1, 2))
    assert x.eliminate_zeros() is None
    assert (x.nnz, x.tolist()) == (1, [[0, 2]])


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix])
def test_each_name_of_scipys_is_there_or_has_an_equivalent(kind):
    x = sd.array(VALUES, stype="csr")
    for name in dir(kind(VALUES)):
        if name[0] != "_" and not hasattr(x, name):
            assert name not in dir(x)
            with pytest.raises(AttributeError, match=rf"'{name}': (use|leave it out)"):
                getattr(x, name)


@pytest.mark.parametrize(
    "call", ["sp.csr_array(x)", "sp.tril(x)", "sp.csgraph.laplacian(x)", "sklearn.preprocessing.normalize(x)"]
)
def test_the_advice_names_to_scipy_when_a_library_goes_dense(call):
    pytest.importorskip("sklearn.preprocessing")
    names = {"sp": sp, "sklearn": pytest.importorskip("sklearn"), "x": sd.eye(3)}
    with sd.config(fallback="ignore"), sd.trace() as calls:
        eval(call, names)
    assert calls.fallbacks and all("to_scipy()" in event.advice for event in calls.fallbacks)


def test_conj_takes_scipys_copy_and_a1_has_an_equivalent():
    x = sd.array(VALUES * 1j, stype="csr")
    np.testing.assert_array_equal(x.conj(copy=False).toarray(), VALUES * -1j)
    with pytest.raises(AttributeError, match=r"toarray\(\)\.ravel\(\)"):
        x.sum(axis=0).A1  # noqa: B018
