"""NumPy's and SciPy's own functions, given Arrays."""

import collections

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import scipy.special

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.tracing import allocations

VALUES = np.array([[0.0, 1.5, 0.0], [0.0, 0.0, 0.0], [-2.0, 0.0, 0.25]])
MASK = np.array([True, False, True])
STYPES = ("dense", "row_sparse", "csr")


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise"):
        yield


@pytest.fixture(params=STYPES)
def x(request):
    return sd.array(VALUES, stype=request.param)


@pytest.fixture
def csr():
    return sd.array(VALUES, stype="csr")


def run(code, x):
    return eval(code, {"np": np, "special": scipy.special, "x": x, "mask": MASK, "deque": collections.deque})


@pytest.mark.parametrize(
    "code",
    [
        "np.sum(x)",
        "np.sum(x, 0, None, None, True)",
        "np.sum(a=x, axis=1, dtype='float32', where=True)",
        "np.amax(x, 1)",
        "np.var(x, axis=0, ddof=1)",
        "np.clip(x, -1, 1)",
        "np.clip(x, max=1)",
        "np.around(x, 1)",
        "np.dot(x, x, out=None)",
        "np.take(x, [2, 0], axis=0)",
        "np.where(x, x, 0)",
        "np.where(x)",
        "np.flatnonzero(x)",
        "np.concat([x, x], 1)",
        "np.append(x, x)",
        "x.repeat(2, axis=0)",
        "x.compress(mask, 1)",
        "np.permute_dims(x, (1, 0))",
        "np.reshape(x, (9, 1), order='F')",
        "np.ravel(x, 'K')",
        "np.swapaxes(x, -1, 0)",
        "np.swapaxes(x, 1, 1)",
        "np.moveaxis(np.reshape(x, (3, 1, 3)), [1, 0], [-1, 0])",
        "np.matrix_transpose(x)",
        "np.atleast_2d(np.ravel(x))",
        "np.copy(x)",
        "np.zeros_like(x, dtype='int8', order='K')",
        "np.astype(x, 'float32')",
        "np.diag(x, -2)",
        "np.trace(x, 1)",
        "np.linalg.trace(x)",
        "np.linalg.diagonal(x, offset=1)",
        "np.linalg.matmul(x, x)",
        "np.linalg.norm(x)",
        "np.linalg.norm(x, 'fro', keepdims=True)",
        "np.linalg.norm(x, 1, axis=0)",
        "np.linalg.norm(x, -np.inf, axis=0)",
        "np.linalg.norm(np.ravel(x), 3)",
        "np.linalg.norm(x != 0, 0, axis=1)",
        "np.linalg.vector_norm(x, ord=np.inf)",
        "np.linalg.norm(x, 1)",
        "np.linalg.norm(x, np.inf, keepdims=True)",
        "np.linalg.norm(x, 1, (-1, 0))",
        "np.linalg.matrix_norm(x.reshape(3, 1, 3), ord=np.inf)",
        "np.argwhere(x)",
        "np.ptp(x, 0, keepdims=True)",
        "x.sum(0, None, None, True, 1, True)",
        "x.var(ddof=np.array(1))",
        "x.take([0, 7], 0, None, 'wrap')",
        "x.swapaxes(0, 1)",
        "x.mT",
        "np.zeros_like(x, shape=2)",
        "np.zeros_like(x, 'int8', shape=(1, 4))",
        "x.astype('int8', 'K', 'unsafe', True, False)",
        "x.trace(-2)",
        "x.flatten('K')",
        "(x != 0).conj()",
        "(x * 1j).conj()",
        "np.multiply(x, 2, dtype='float32', order='C', subok=False)",
        "np.add(x, x, casting='no')",
        "np.modf(x)",
        "np.ones(3) @ x",
        "np.float32(2) * x",
        "np.add.reduce(x)",
        "np.add.reduce(x, None, 'float32', keepdims=True, initial=1)",
        "np.multiply.reduce(x, 1)",
        "np.maximum.reduce(x, (0, 1))",
        "np.minimum.reduce(x, dtype=None)",
        "np.logical_or.reduce(x)",
        "np.logical_and.reduce(x, 1)",
        "special.erf(x)",
        "special.j1(x)",
        "special.xlogy(x, 2)",
        "special.fresnel(x)",
        "special.cbrt(x.astype('int8'))",  # NumPy's function of this name gives float16.
        "special.betainc(2, 3, abs(x) / 4)",
    ],
)
def test_numpy_code_runs_with_no_fallback(code, x):
    assert_equals(run(code, x), run(code, VALUES), rounding=8)


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("np.linalg.slogdet(x)", "linalg.slogdet"),
        ("np.linalg.norm(x, 2)", "linalg.norm"),  # spectral, where ours is entry-wise
        ("np.linalg.norm(x, 'nuc')", "linalg.norm"),
        ("np.apply_along_axis(np.sum, 0, x)", "apply_along_axis"),
        ("np.dstack(deque([x, x]))", "dstack"),
        ("np.stack([x, x])", "stack"),
        ("np.nancumsum(x)", "nancumsum"),
        ("np.sum(x, where=mask)", "sum"),
        ("x.cumsum(0)", "cumsum"),
        ("x.argsort(kind='stable')", "argsort"),
        ("np.ones_like(x, shape=2)", "ones_like"),
        ("np.add.accumulate(x)", "add.accumulate"),
        ("np.add.reduceat(x, [0, 2])", "add.reduceat"),
        ("np.subtract.reduce(x)", "subtract.reduce"),
        ("np.multiply.outer(x, mask)", "multiply.outer"),
        ("np.add(x, x, dtype='int8', casting='unsafe')", "add"),
        ("np.vecdot(x, x, axis=0)", "vecdot"),
        ("special.expit(x)", "sigmoid"),
        ("special.j0(x)", "j0"),
    ],
)
def test_anything_else_is_a_logged_fallback(code, name, csr):
    with pytest.raises(sd.FallbackError):
        run(code, csr)
    with sd.config(fallback="ignore"), sd.trace() as calls:
        result = run(code, csr)
    assert_equals(result, run(code, VALUES))
    assert [(event.op, event.densified_bytes) for event in calls.fallbacks] == [(name, VALUES.nbytes)]


def test_a_fallback_meets_the_limit_before_it_copies():
    with sd.config(fallback="ignore"), pytest.raises(sd.DensifyError, match="cumsum"):
        np.cumsum(sd.zeros((2, 40_000_000_000), stype="csr"))


def test_results_that_are_no_numeric_arrays_pass_as_they_are(csr):
    with sd.config(fallback="ignore"):
        assert np.array_equal(csr, scipy.sparse.csr_array(VALUES)) is True
        assert np.frompyfunc(str, 1, 1)(csr)[0, 1] == "1.5"
        assert np.linalg.slogdet(csr).sign.shape == ()


def test_sparse_arrays_are_compared_where_they_store(csr):
    wide = sd.csr(([1.0, 0.0], [5, 7], [0, 2]), shape=(1, 40_000_000_000))
    assert np.array_equal(wide, sd.eliminate_zeros(wide)) is True
    assert np.array_equal(wide, wide * 2) is False
    assert np.array_equal(wide, csr) is False
    assert np.array_equal(csr, csr.tostype("row_sparse")) is True


@pytest.mark.parametrize("code", ["x.sort(0)", "x.sort()", "x.fill(2)", "x.fill(0)"])
def test_methods_that_write_keep_the_storage(code, x):
    expected, stype = VALUES.copy(), x.stype
    run(code, expected)
    with sd.config(fallback="ignore"):
        assert run(code, x) is None
    assert_equals(x, expected)
    assert (x.stype, x.itemsize) == (stype, 8)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
@pytest.mark.parametrize("number", [1, 1.5, 1j])
def test_python_numbers_are_joined_in_numpys_dtype(dtype, number, x):
    for code in (f"np.concatenate([x, {number}], None)", f"np.append(x, {number})"):
        with sd.config(fallback="ignore"):
            assert_equals(run(code, x.astype(dtype)), run(code, VALUES.astype(dtype)))


def test_stack_keeps_rows_sparse():
    rows = sd.array(VALUES, stype="row_sparse")
    result = np.stack([rows, rows], axis=-1)
    assert_equals(result, np.stack([VALUES, VALUES], axis=-1))
    assert result.nnz == 2 * rows.nnz


def test_descriptions_cost_nothing():
    x = sd.zeros((2**62, 4), dtype="float32", stype="row_sparse")
    with sd.trace() as calls:
        assert (np.shape(x), np.ndim(x), np.size(x), np.size(x, axis=-1)) == ((2**62, 4), 2, 2**64, 4)
        assert np.result_type(x, 1.0) == np.common_type(x) == np.float32
        assert np.isrealobj(x) and not np.iscomplexobj(x) and np.can_cast(x, "float64")
        assert not np.may_share_memory(x, VALUES)
    assert not calls.events
    assert np.empty_like(x).shape == x.shape


@pytest.mark.parametrize(
    "code",
    [
        "np.copyto(x, 1)",
        "np.put(x, 0, 1)",
        "np.putmask(x, np.ones((3, 3), bool), 1)",
        "np.nan_to_num(x, copy=False)",
        "np.add.at(x, [0], 1)",
    ],
)
def test_a_function_that_writes_to_its_argument_raises(code, x):
    with sd.config(fallback="ignore"), pytest.raises((TypeError, ValueError), match=r"read-only|write"):
        run(code, x)
    assert_equals(x, VALUES)


def test_a_view_from_a_fallback_shares_no_writes():
    x, theirs = sd.array(VALUES), np.ones(3)
    deeper, (_, repeated) = np.atleast_3d(x), np.meshgrid(x[0], theirs, copy=False)
    x += 1
    assert_equals(deeper, VALUES[..., None])
    deeper += 1
    repeated += 1
    assert_equals(x, VALUES + 1)
    assert theirs.tolist() == [1, 1, 1]


WRITES = [
    "np.add(x, x, out=out)",
    "np.add(out, x, out=out)",
    "np.subtract(x, out, out=out)",
    "np.negative(x[:1], out=out)",
    "np.divide(1, x, out=out, where=x != 0)",
    "np.multiply(x, 2, out=out, where=mask)",
    "np.multiply(x, 2, out=out, where=False)",
    "np.power(x.astype(int), x.astype(int), out=out, where=x > 0)",
    "np.modf(x, out=(None, out))[1]",
    "np.matmul(x, x, out=out)",
    "np.clip(x, -1, 1, out)",
    "np.sum(np.reshape(x, (3, 3, 1)), 2, None, out)",
    "np.add.reduce(np.reshape(x, (3, 3, 1)), 2, out=out)",
    "np.cumsum(x, 0, None, out)",
    "np.add.accumulate(x, out=out)",
    "x.clip(-1, 1, out)",
    "x.reshape(3, 3, 1).max(2, out)",
    "x.reshape(3, 3, 1).mean(2, out=out)",
]


@pytest.mark.parametrize("code", WRITES)
@pytest.mark.parametrize("kind", ["ndarray", "strided", *STYPES])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_out_is_written_and_returned(code, kind, dtype, x):
    expected = np.eye(3, dtype=dtype)
    out = (
        sd.array(expected, stype=kind) if kind in STYPES else expected.copy("C" if kind == "ndarray" else "F")
    )
    eval(code, {"np": np, "x": VALUES, "mask": MASK, "out": expected})
    with sd.config(fallback="ignore"), np.errstate(all="raise"):
        assert eval(code, {"np": np, "x": x, "mask": MASK, "out": out}) is out
    assert_equals(sd.asarray(out), expected)
    assert getattr(out, "stype", kind) == kind


@pytest.mark.parametrize("make", [np.array, sd.array])
def test_a_refused_out_is_left_as_it_was(make, x):
    out = make(np.ones((3, 3), int))
    with pytest.raises(TypeError, match=r"add.*same_kind"):
        np.add(out, x, out=out)
    with pytest.raises(TypeError, match=r"add.*same_kind"):
        np.add(x, x, out=out, where=MASK)
    with pytest.raises(TypeError, match=r"add.*safe"):
        np.add(x.astype("int64"), 0.0, out=out, casting="safe")
    with pytest.raises(TypeError, match=r"negative.*bool"):
        np.negative(x, out=out, where=np.array([1.0, 0.0, 1.0]))
    with pytest.raises(ValueError, match=r"negative.*shape"):
        np.negative(x.astype(int), out=out[0])
    with pytest.raises(ValueError, match=r"sum.*shape"):
        np.sum(x.astype(int), axis=0, out=out)
    assert np.asarray(out).tolist() == [[1] * 3] * 3
    assert np.asarray(np.negative(x, out=out, casting="unsafe")).tolist() == [
        [0, -1, 0],
        [0, 0, 0],
        [2, 0, 0],
    ]


def test_a_read_only_ndarray_is_refused(x):
    with pytest.raises(ValueError, match="read-only"):
        frozen = sd.array(VALUES).to_numpy()
        frozen += x


def test_where_without_out_gives_zeros(csr):
    result = np.negative(csr, where=MASK, out=None)
    assert_equals(result, -VALUES * MASK)
    assert result.stype == "csr"


def test_adding_to_an_ndarray_costs_what_is_stored():
    table = before = np.zeros((1000, 1000))
    x = sd.eye(1000)
    with allocations() as seen:
        table += x
    assert table is before and seen.peak < table.nbytes / 20
    np.testing.assert_array_equal(table, np.eye(1000))


@pytest.mark.parametrize("code", ["np.linalg.pinv(x)", "np.add.accumulate(x)", "special.j1(x)"])
def test_backward_through_a_function_with_no_gradient_is_an_error(code, x):
    x.attach_grad()
    with sd.config(fallback="ignore"), sd.record():
        result = run(code, x) + x
    with pytest.raises(RuntimeError, match=r"(pinv|accumulate|j1) at .* has no gradient"):
        result.backward()


@pytest.mark.parametrize(
    "code", ["out.__iadd__(x)", "np.sin(x, out=out)", "np.copyto(out, x)", "np.add.at(out, [0, 1, 2], x)"]
)
def test_an_ndarray_takes_no_recorded_values(code, x):
    x.attach_grad()
    out = np.zeros((3, 3))
    with sd.record(), pytest.raises(RuntimeError, match="gradient would be lost"):
        eval(code, {"np": np, "x": x, "out": out})
    assert not out.any()


def test_gradients_flow_through_numpy_and_scipy_names():
    x = sd.array([0.0, 2.0])
    x.attach_grad()
    with sd.record():
        logs = np.log(x, out=sd.zeros(2), where=x > 0)
        np.negative(logs, out=logs, where=[False, True])
        total = np.sum(np.stack([logs, scipy.special.expit(x)]))
    total.backward()
    sigmoid = 1 / (1 + np.exp(-2))
    assert_equals(x.grad, [0.25, sigmoid * (1 - sigmoid) - 0.5], rounding=8)


def test_another_array_type_gets_its_turn(csr):
    class Theirs:
        def __array_ufunc__(self, *args, **kwargs):
            return "theirs"

        __array_function__ = __array_ufunc__

    assert np.add(csr, Theirs()) == np.concatenate([csr, Theirs()]) == "theirs"


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("solver", ["cg", "gmres", "bicg"])
def test_scipys_solvers_take_an_array(solver, stype, rng):
    values = 4 * np.eye(20) - np.eye(20, k=1) - np.eye(20, k=-1)
    b = rng.random(20)
    solution, status = getattr(scipy.sparse.linalg, solver)(sd.array(values, stype=stype), b, rtol=1e-12)
    assert status == 0
    np.testing.assert_allclose(solution, np.linalg.solve(values, b))


@pytest.mark.parametrize("stype", STYPES)
@pytest.mark.parametrize("shape", [(12, 8), (8, 12)])
@pytest.mark.parametrize("imaginary", [0, 1j])
def test_svds_takes_an_array(stype, shape, imaginary, rng):
    values = (rng.random(shape) + imaginary * rng.random(shape)) * (rng.random(shape) < 0.4)
    u, s, vh = scipy.sparse.linalg.svds(sd.array(values, stype=stype), k=2, random_state=0)
    np.testing.assert_allclose(np.sort(s), np.linalg.svd(values, compute_uv=False)[1::-1])
    np.testing.assert_allclose(values @ vh.conj().T, u * s, atol=1e-8)


def test_scikit_learn_reads_our_buffers(csr):
    utils = pytest.importorskip("sklearn.utils")
    linear_model = pytest.importorskip("sklearn.linear_model")
    checked = utils.check_array(csr.to_scipy(), accept_sparse="csr")
    assert np.shares_memory(checked.data, csr.data) and np.shares_memory(checked.indices, csr.indices)
    model = linear_model.LogisticRegression(C=100).fit(csr.to_scipy(), [0, 1, 2])
    assert model.predict(csr.to_scipy()).tolist() == [0, 1, 2]
