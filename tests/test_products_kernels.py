"""The product kernels against dense NumPy, on the small and the compiled path."""

import itertools

import numpy as np
import pytest

from sparsedispatch import settings
from sparsedispatch.algorithms import convert
from sparsedispatch.algorithms.build import csr_from_buffers, csr_from_coordinates
from sparsedispatch.algorithms.guard import EXPLICIT
from sparsedispatch.algorithms.products.matrices import matrix_product
from sparsedispatch.algorithms.products.sampled import sampled_matmul
from sparsedispatch.algorithms.products.stacks import matmul
from sparsedispatch.backends import pool, tiers
from sparsedispatch.ops.products.rule import decide_matmul
from sparsedispatch.storage import Csc, Csr, Dense, Rows, index_dtype

from .support.tracing import allocations

KINDS = ("dense", "csr", "csc", "rows")
PAIRS = [pair for pair in itertools.product(KINDS, KINDS) if pair != ("dense", "dense")]
WIDE = 40_000_000_000


class Recorder:
    def __init__(self):
        self.fills = []

    def reserve(self, nbytes, what):
        EXPLICIT.reserve(nbytes, what)

    def fill_in(self, nbytes):
        self.fills.append(nbytes)
        EXPLICIT.fill_in(nbytes)


@pytest.fixture(params=["small", "compiled"])
def tier(request, monkeypatch):
    monkeypatch.setattr(tiers, "LARGE", 0 if request.param == "compiled" else 2**62)
    monkeypatch.setattr(tiers, "HOT", 2**62)
    monkeypatch.setattr(pool, "GRAIN", 16)
    with np.errstate(all="ignore"):
        yield request.param


def draw(rng, shape, dtype="f8", density=0.4, bad=0):
    """Small whole numbers, so that sums are exact in any order."""
    values = rng.integers(-3, 4, shape) * (rng.random(shape) < density)
    values[rng.random(shape[0]) < 0.3] = 0
    values = (values * (1 + 2j if np.dtype(dtype).kind == "c" else 1)).astype(dtype)
    if values.size:
        values.flat[rng.integers(values.size, size=bad)] = rng.choice([np.nan, np.inf, -np.inf], bad)
    return values


def store(values, kind):
    if kind == "csc":
        return convert.to_csr(Dense(values.T), EXPLICIT).T
    return convert.to_stype(Dense(values), {"rows": "row_sparse"}.get(kind, kind), EXPLICIT)


def reference(x, y):
    """NumPy's own loop: some BLAS builds skip zeros."""
    wide = np.clongdouble if np.result_type(x, y).kind == "c" else np.longdouble
    if np.result_type(x, y).kind not in "fc":
        return x @ y
    return np.asarray(x.astype(wide) @ y.astype(wide)).astype(np.result_type(x, y))


def assert_canonical(x):
    if isinstance(x, Csr):
        assert x.indices.dtype == x.indptr.dtype == index_dtype(*x.shape, x.nnz)
        assert np.array_equal(csr_from_buffers(x.data, x.indices, x.indptr, x.shape).indices, x.indices)
    if isinstance(x, Rows):
        assert x.indices.dtype == index_dtype(x.shape[0])
        assert (np.diff(x.indices) > 0).all()
        assert x.data.shape == (len(x.indices), *x.shape[1:])
    assert isinstance(x, Dense) or x.data.flags.c_contiguous


def check(x, y, left, right):
    a, b, guard = store(x, left), store(y, right), Recorder()
    stype = decide_matmul(a.spec, b.spec).stype
    product = matmul(a, b, guard, dense=stype == "dense")
    assert product.stype == stype
    assert not isinstance(product, Csc)
    assert len(guard.fills) <= (product.stype != "dense")
    assert_canonical(product)
    np.testing.assert_array_equal(convert.to_dense(product), reference(x, y), strict=True)


@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_matrices_with_nan_and_inf(tier, left, right):
    rng = np.random.default_rng(0)
    for _ in range(120):
        m, k, n = rng.choice([0, 1, 2, 3, 19], 3)
        density = rng.choice([0.03, 0.3, 1])
        x, y = (draw(rng, shape, "f8", density, rng.integers(3)) for shape in [(m, k), (k, n)])
        check(x, y, left, right)


def test_vectors_and_stacks(tier):
    rng = np.random.default_rng(1)
    stacks = [(), (1,), (4,), (2, 1), (1, 4), (2, 4), (0, 1)]
    lefts, rights = [(5,), *[(*s, 3, 5) for s in stacks]], [(5,), *[(*s, 5, 2) for s in stacks]]
    for m, n, (left, right) in itertools.product(lefts, rights, PAIRS):
        if {m[:-2][:1], n[:-2][:1]} == {(0,), (2,)}:
            continue  # These stacks do not broadcast.
        if all(len(shape) == 2 or kind in ("dense", "rows") for shape, kind in [(m, left), (n, right)]):
            for bad_x, bad_y in [(0, 0), (0, 1), (1, 0), (1, 1)]:
                check(draw(rng, m, bad=bad_x), draw(rng, n, bad=bad_y), left, right)


@pytest.mark.parametrize("dtypes", ["??", "bb", "ee", "DD", "gg", "fi", "Qq", "?e"])
def test_dtypes(tier, dtypes):
    rng = np.random.default_rng(2)
    for (left, right), shape in itertools.product(PAIRS, [(9, 1), (9, 3)]):
        x, y = draw(rng, (7, 9), dtypes[0]), draw(rng, shape, dtypes[1])
        if dtypes == "bb":
            x *= 50  # so that sums wrap
        check(x, y, left, right)


def test_float16_sums_in_float32(tier):
    x = np.ones((1, 4096), "f2")
    assert matrix_product(store(x, "csr"), Dense(x[0]), EXPLICIT).data.tolist() == [4096]


@pytest.mark.parametrize("width", [1, 3, 19, 64, 150])
def test_widths_and_long_rows(tier, width):
    rng = np.random.default_rng(3)
    x = draw(rng, (40, 3000), density=0.01)
    x[7] = 2
    y = draw(rng, (3000, width), density=1)
    check(x, y, "csr", "dense")
    check(x, y, "csc", "dense")
    mask = store(draw(rng, (3000, 40)), "csr")
    found = sampled_matmul(Dense(y), Dense(y[:40].T), mask, EXPLICIT)
    np.testing.assert_array_equal(found.data, (y @ y[:40].T)[mask.to_coo().coords])


@pytest.mark.parametrize("width", [65_535, 65_536, 600_000])
def test_csr_product_is_sorted_at_any_width(tier, width):
    rng = np.random.default_rng(4)
    check(draw(rng, (4, 6), density=0.8), draw(rng, (6, width), density=0.15), "csr", "csr")


def test_csr_product_keeps_computed_zeros(tier):
    a, b = store(np.array([[1.0, -1.0]]), "csr"), store(np.array([[2.0, 0, 1], [2.0, 0, 0]]), "csr")
    product = matrix_product(a, b, EXPLICIT)
    assert (product.data.tolist(), product.indices.tolist()) == ([0, 1], [0, 2])


def test_bits_do_not_depend_on_threads(monkeypatch):
    monkeypatch.setattr(tiers, "LARGE", 0)
    monkeypatch.setattr(pool, "GRAIN", 16)
    rng = np.random.default_rng(5)
    x = rng.standard_normal((200, 200)) * (rng.random((200, 200)) < 0.2)
    a, v, d = store(x, "csr"), Dense(rng.standard_normal(200)), Dense(rng.standard_normal((200, 19)))
    seen = set()
    for threads in (1, 2, 7):
        with settings.config(threads=threads):
            results = [matrix_product(p, q, EXPLICIT) for p in (a, a.T) for q in (v, d, a)]
            results.append(sampled_matmul(d, Dense(d.data.T), a, EXPLICIT))
        seen.add(b"".join(result.data.tobytes() for result in results))
    assert len(seen) == 1


def test_hot_csr_product_keeps_its_bits(monkeypatch):
    rng = np.random.default_rng(6)
    a = store(rng.standard_normal((20, 20)) * (rng.random((20, 20)) < 0.6), "csr")
    results = []
    for hot in (2**62, -1):
        monkeypatch.setattr(tiers, "HOT", hot)
        results.append(matrix_product(a, a, EXPLICIT).data.tobytes())
    assert results[0] == results[1]


def test_huge_axes_cost_what_is_stored(tier):
    x = csr_from_coordinates([1.0, 3.0, 5.0], [0, 0, 1], [11, WIDE - 1, WIDE - 1], (2, WIDE))
    small = np.array([[2.0, 3.0], [0.0, -1.0]])
    table = Rows.of(small, np.array([5, WIDE - 1]), (WIDE, 2))

    def times(a, b):
        return matrix_product(a, b, EXPLICIT)

    wide = times(store(small, "csr"), x)
    assert (wide.indices.tolist(), wide.data.tolist()) == ([11, WIDE - 1, WIDE - 1], [2, 21, -5])
    assert convert.to_dense(times(x, x.T)).tolist() == [[10, 15], [15, 25]]
    assert times(x, table).data.tolist() == [[0, -3], [0, -5]]
    assert times(x, Dense(np.broadcast_to(2.0, WIDE))).data.tolist() == [8, 10]
    for factor in (Dense(small), store(small, "rows")):
        tall = times(x.T, factor)
        assert (tall.indices.tolist(), tall.data.tolist()) == ([11, WIDE - 1], [[2, 3], [6, 4]])
    assert times(table, store(small, "csr")).data.tolist() == [[4, 3], [0, 1]]
    sampled = sampled_matmul(Dense(small), x, x, EXPLICIT)
    assert sampled.data.tolist() == [2, 21, -5]
    with pytest.raises(MemoryError):
        times(x.T, x)
    with pytest.raises(MemoryError):
        times(x.T, Dense(small * np.nan))
    with pytest.raises(MemoryError):
        times(store(small * np.inf, "csr"), x)


def test_fill_in_is_announced():
    x, y = np.diag([1.0, 0, 0, 2]), np.diag([np.inf, 0, 0, 1])
    guard = Recorder()
    matrix_product(store(x, "csr"), store(y, "csr"), guard)
    matrix_product(store(x, "csc"), Dense(y), guard)
    assert guard.fills == [3 * (8 + 4), 2 * 4 * 8]


def test_a_batch_never_pays_for_its_table(tier):
    rng = np.random.default_rng(7)
    height = 4_000_000
    rows, columns = np.arange(64).repeat(10), rng.integers(height, size=640)
    x = csr_from_coordinates(np.ones(640), rows, columns, (64, height))
    head, tables = Dense(np.ones((64, 2))), [Dense(np.ones((height, 2), "f4")), Dense(np.ones((2, height)).T)]

    def step():
        return [matrix_product(x.T, head, EXPLICIT), *(matrix_product(x, w, EXPLICIT) for w in tables)]

    step()
    with allocations() as seen:
        gradient, *outputs = step()
    assert seen.peak < 200_000
    assert gradient.indices.tolist() == sorted(set(columns.tolist()))
    assert all((output.data == 10).all() for output in outputs)


def test_small_product_sees_a_write():
    a, ones = store(np.eye(2), "csr"), Dense(np.ones(2))
    assert matrix_product(a, ones, EXPLICIT).data.tolist() == [1, 1]
    a.make_writable()[0] = 5
    assert matrix_product(a, ones, EXPLICIT).data.tolist() == [5, 1]
    a.borrow().make_writable()[1] = 7
    assert matrix_product(a, ones, EXPLICIT).data.tolist() == [5, 7]


@pytest.mark.parametrize("kind", KINDS)
def test_sampling(tier, kind):
    rng = np.random.default_rng(8)
    for (left, right), _ in itertools.product(itertools.product(KINDS, KINDS), range(25)):
        m, k, n = rng.choice([0, 1, 3, 19], 3)
        x, y = (draw(rng, shape, bad=rng.integers(3)) for shape in [(m, k), (k, n)])
        mask = store(draw(rng, (m, n)), kind)
        inside = convert.to_dense(mask.with_data(np.ones(mask.data.shape, bool)))
        full = reference(x, y)
        found = sampled_matmul(store(x, left), store(y, right), mask, EXPLICIT)
        assert_canonical(found)
        assert (found.stype, found.nnz, found.transposed) == (mask.stype, mask.nnz, False)
        np.testing.assert_array_equal(convert.to_dense(found), np.where(inside, full, 0), strict=True)
