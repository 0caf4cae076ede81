"""The merge, scale, gather, convert and finite kernels against NumPy, on every path that they have."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sparsedispatch as sd
from sparsedispatch import settings
from sparsedispatch.algorithms import convert, finite, gather, merge
from sparsedispatch.algorithms.guard import EXPLICIT
from sparsedispatch.backends import elementwise as maps
from sparsedispatch.backends import pool, sort, tiers
from sparsedispatch.storage import Csr, Dense, Rows, coo, index_dtype

from .support.tracing import traced

DTYPES = ["?", "i1", "u2", "i8", "f2", "f4", "f8", "g", "c8", "c16", "G"]
SHAPES = [(0, 0), (0, 5), (5, 0), (1, 1), (1, 300), (300, 1), (23, 70)]
WIDE = 40_000_000_000


@pytest.fixture
def path(path, monkeypatch):
    """On the compiled path, even a tiny input is also cut into tiles and buckets."""
    if path == "compiled":
        monkeypatch.setattr(convert, "_TILE", 50)
        monkeypatch.setattr(maps, "_TILE", 50)
        for name, value in {"_BUCKET": 32, "_FEW_BUCKETS": 1, "_MOST_BUCKETS": 16}.items():
            monkeypatch.setattr(sort, name, value)
    return path


@pytest.fixture(params=["several parts", "one part"])
def merging(request, path, monkeypatch):
    """Force a merge into parts, or keep it whole."""
    monkeypatch.setattr(pool, "GRAIN", 1 << 16 if request.param == "one part" else 2)


def values(rng, shape, dtype, special=True):
    kind = np.dtype(dtype).kind
    if kind not in "fc":
        return rng.integers(-3, 4, shape).astype(dtype) * np.array(2**61 + 1).astype(dtype)
    out = rng.standard_normal(shape)
    odd = rng.choice([0.0, -0.0, np.nan, np.inf, -np.inf] if special else [0.0, -0.0], shape)
    out = np.where(rng.random(shape) < 0.2, odd, out).astype(dtype)
    if kind == "c":
        out.imag = rng.integers(-1, 2, shape)
    return out


def csr_of(dense, mask):
    return Csr.of(dense[mask], mask.nonzero()[1], np.append(0, mask.sum(axis=1).cumsum()), dense.shape)


def sample(rng, shape, dtype, density=0.3, special=True, mask=None):
    """Return a csr with stored zeros, its dense equal and its pattern."""
    mask = rng.random(shape) < density * rng.choice([0, 1, 1, 2], (shape[0], 1)) if mask is None else mask
    dense = np.where(mask, values(rng, shape, dtype, special), np.zeros((), dtype))
    return csr_of(dense, mask), dense, mask


def sample_rows(rng, shape, dtype, density=0.4, special=True):
    mask = rng.random(shape[0]) < density
    dense = values(rng, shape, dtype, special)
    dense[~mask] = 0
    return Rows.of(dense[mask], mask.nonzero()[0], shape), dense, mask


def widened(x):
    """Spread the columns over a width that needs int64."""
    return Csr.of(x.data, x.indices.astype(np.int64) * (WIDE // x.shape[1]), x.indptr, (x.shape[0], WIDE))


def layouts(dense):
    frozen = dense.copy()
    frozen.flags.writeable = False
    gaps = dense.repeat(2, axis=-1)[..., ::2]
    return [dense, frozen, np.asfortranarray(dense), gaps, dense[::-1].copy()[::-1]]


def assert_same(actual, expected):
    """Equal in dtype, shape and values, down to the sign of each zero."""
    assert_array_equal(actual, expected, strict=True)
    if expected.dtype.kind == "f":
        assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


def assert_csr(actual, expected):
    assert actual.shape == expected.shape
    for name in ("indptr", "indices", "data"):
        assert_same(getattr(actual, name), getattr(expected, name))
        assert getattr(actual, name).flags.c_contiguous


def assert_rows(actual, dense, mask):
    assert actual.shape == dense.shape
    assert_same(actual.indices, mask.nonzero()[0].astype(index_dtype(len(mask))))
    assert_same(actual.data, dense[mask])
    assert actual.data.flags.c_contiguous


def pattern_pairs(rng):
    """Masks that are unrelated, equal, disjoint, nearly so, or empty."""
    for shape, density in itertools.product(SHAPES, (0.05, 0.5, 1)):
        first, second = (sample(rng, shape, "f4", density)[2] for _ in range(2))
        few = rng.random(shape) < 0.02
        for other in (second, first, second & ~first, (second & ~first) | few, np.zeros(shape, bool)):
            yield first, other
            yield other, first


@pytest.mark.parametrize("union", [True, False])
def test_align_csr(path, merging, rng, union):
    dtypes = itertools.cycle(itertools.product(DTYPES, DTYPES[::2]))
    for (in_a, in_b), (a_dtype, b_dtype) in zip(pattern_pairs(rng), dtypes, strict=False):
        a, dense_a, _ = sample(rng, in_a.shape, a_dtype, mask=in_a)
        b, dense_b, _ = sample(rng, in_a.shape, b_dtype, mask=in_b)
        mask = in_a | in_b if union else in_a & in_b
        left, right = merge.align(a, b, union=union)
        assert_csr(left, csr_of(dense_a, mask))
        assert_csr(right, csr_of(dense_b, mask))
        assert left.shares_pattern(right)


@pytest.mark.parametrize("union", [True, False])
def test_align_rows(path, rng, union):
    for dtype, density, rest in itertools.product(DTYPES, (0, 0.1, 0.9), [(), (0,), (3,), (2, 2)]):
        a, dense_a, in_a = sample_rows(rng, (90, *rest), dtype, density)
        b, dense_b, in_b = sample_rows(rng, (90, 1), "f4")
        left, right = merge.align(a, b, union=union)
        assert_rows(left, dense_a, in_a | in_b if union else in_a & in_b)
        assert_rows(right, dense_b, in_a | in_b if union else in_a & in_b)


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.not_equal])
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f4", "f8"), ("i8", "?"), ("c8", "f4")])
def test_combine(path, merging, rng, ufunc, dtypes):
    union = ufunc is not np.multiply
    for in_a, in_b in pattern_pairs(rng):
        a, dense_a, _ = sample(rng, in_a.shape, dtypes[0], mask=in_a, special=union)
        b, dense_b, _ = sample(rng, in_a.shape, dtypes[1], mask=in_b, special=union)
        expected = csr_of(ufunc(dense_a, dense_b), in_a | in_b if union else in_a & in_b)
        assert_csr(merge.combine(ufunc, a, b, union=union), expected)
    for shape in [(90,), (90, 19), (90, 2, 3)]:
        (a, dense_a, in_a), (b, dense_b, in_b) = (sample_rows(rng, shape, dtype) for dtype in dtypes)
        result = merge.combine(ufunc, a, b, union=union)
        assert_rows(result, ufunc(dense_a, dense_b), in_a | in_b if union else in_a & in_b)


@pytest.mark.parametrize("ufunc", [np.add, np.subtract])
def test_a_merge_keeps_the_sign_of_a_nan(path, rng, ufunc):
    """Or its bits would depend on whether a vector or the scalar loop at the end of a part met it."""
    a, _, _ = sample(rng, (23, 70), "f4", special=False)
    b, _, _ = sample(rng, (23, 70), "f4")
    b.data[:] = np.nan
    values = merge.combine(ufunc, a, b, union=True).data
    assert np.isnan(values).sum() == b.nnz
    assert not np.signbit(values[np.isnan(values)]).any()


def test_int64_indices(path, rng):
    (a, dense_a, in_a), (b, dense_b, in_b) = (sample(rng, (23, 70), "f4", 0.2) for _ in range(2))
    a, b = widened(a), widened(b)
    assert_csr(merge.align(a, b, union=True)[1], widened(csr_of(dense_b, in_a | in_b)))
    assert_csr(merge.align(a, b, union=False)[0], widened(csr_of(dense_a, in_a & in_b)))
    assert_same(gather.at_entries(a, b), dense_a[in_b])
    row = np.broadcast_to(np.float32(3), (1, WIDE))
    assert_same(gather.at_entries(Dense(row), a), np.full(a.nnz, 3, "f4"))
    if path != "small":
        assert_csr(merge.combine(np.add, a, b, union=True), widened(csr_of(dense_a + dense_b, in_a | in_b)))
        assert_same(maps.scaled(a, row, False), a.data * 3)
    tall = [
        Rows.of(np.ones((2, 2)), np.array(ids), (WIDE, 2)) for ids in ([1, WIDE - 1], [2**32 + 1, WIDE - 1])
    ]
    left, _ = merge.align(*tall, union=True)
    assert left.indices.tolist() == [1, 2**32 + 1, WIDE - 1]
    assert left.data.tolist() == [[1, 1], [0, 0], [1, 1]]


def test_the_largest_int32_ids_are_not_taken_for_padding(path):
    width = 2**31 - 1
    ids = [np.tile(np.arange(width - 12 + first, width, 2), 9) for first in (0, 1)]
    a, b = (Csr.of(np.ones(54, "f4"), columns, np.arange(0, 55, 6), (9, width)) for columns in ids)
    left, _ = merge.align(a, b, union=True)
    assert left.indices.tolist() == list(range(width - 12, width)) * 9
    assert left.data.tolist() == [1, 0] * 54


def test_a_hot_small_merge_moves_to_compiled_code(rng, monkeypatch):
    monkeypatch.setattr(tiers, "LARGE", 1 << 15)
    monkeypatch.setattr(tiers, "HOT", 3)
    monkeypatch.setattr(tiers, "_calls", type(tiers._calls)())
    a, b = (sd.random((9, 9), density=0.3, seed=seed) for seed in range(2))
    with sd.trace() as calls:
        for _ in range(5):
            a + b
    assert [event.backend for event in calls.events] == ["numpy"] * 3 + ["numba"] * 2


def test_select(rng):
    x, dense, mask = sample(rng, (23, 70), "f4")
    assert_csr(merge.select(x, x.data > 0), csr_of(dense, mask & (dense > 0)))


@pytest.mark.parametrize("ufunc", [np.multiply, np.divide])
@pytest.mark.parametrize("dtypes", [("f4", "f4"), ("f4", "f8"), ("f8", "i1"), ("i8", "i8"), ("c8", "f4")])
def test_scaled(path, rng, ufunc, dtypes):
    for rows, columns in SHAPES:
        x, dense, mask = sample(rng, (rows, columns), dtypes[0], 0.8)
        for shape in [(1, 1), (1, columns), (rows, 1), (rows, columns)]:
            for factors in layouts(values(rng, shape, dtypes[1])):
                assert_same(maps.scaled(x, factors, ufunc is np.divide), ufunc(dense, factors)[mask])


@pytest.mark.parametrize("ufunc", [np.add, np.subtract])
@pytest.mark.parametrize(
    "dtypes", [("f4", "f4"), ("f8", "i1"), ("u2", "i1"), ("?", "f2"), ("f4", "G"), ("f4", "c8")]
)
def test_with_dense(path, rng, ufunc, dtypes):
    for shape in SHAPES:
        x, dense, _ = sample(rng, shape, dtypes[0])
        for other in layouts(values(rng, shape, dtypes[1])):
            assert_same(maps.added_to_dense(ufunc, x, other, True), ufunc(dense, other))
            assert_same(maps.added_to_dense(ufunc, x, other, False), ufunc(other, dense))


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8", "c8"])
def test_mapped_gives_numpys_bits(path, rng, dtype):
    x, y = (values(rng, (37, 29), dtype) for _ in range(2))
    for first in layouts(x):
        for function in (np.sqrt, np.exp, np.sin, np.absolute, np.isnan, np.round, lambda x: x - x[0]):
            assert_same(maps.mapped(function, first), function(first))
        for other in (y, y.T.copy().T, y[0], y[:, :1], y[:1, :1], np.array(2), 2, 0.5, np.float64(3), True):
            for function in (np.add, np.multiply, np.divide, np.less, np.float_power):
                assert_same(maps.mapped(function, first, other), function(first, other))
                assert_same(maps.mapped(function, other, first), function(other, first))


def test_mapped_keeps_numpys_errors_and_pairs_of_results(path):
    with pytest.raises(OverflowError):
        maps.mapped(np.add, np.ones(99, "i1"), 1000)
    with pytest.raises(ValueError, match="negative integer powers"):
        maps.mapped(np.power, np.ones(99, int), 90 - np.arange(99))
    assert_array_equal(maps.mapped(np.divmod, np.arange(99), 7), np.divmod(np.arange(99), 7))


@pytest.mark.parametrize("dtype", DTYPES)
def test_gathers(path, rng, dtype):
    for shape in SHAPES:
        pattern, _, mask = sample(rng, shape, "f4")
        for source in {shape, (1, shape[1]), (shape[0], 1), (1, 1)}:
            x, dense, _ = sample(rng, source, dtype)
            block, dense_block, _ = sample_rows(rng, source, dtype)
            lazy = csr_of(dense.T, dense.T != 0).T
            for operand in (x, *map(Dense, layouts(dense))):
                assert_same(gather.at_entries(operand, pattern), np.broadcast_to(dense, shape)[mask])
            assert_array_equal(gather.at_entries(lazy, pattern), np.broadcast_to(dense, shape)[mask])
            assert_same(gather.at_entries(block, pattern), np.broadcast_to(dense_block, shape)[mask])
    for shape in [(40,), (40, 0), (40, 3), (40, 2, 5)]:
        block, dense, _ = sample_rows(rng, shape, dtype)
        for ids, operand in itertools.product([rng.integers(0, 40, 70), np.arange(0)], [block, Dense(dense)]):
            assert_same(gather.at_rows(operand, ids), dense[ids])


@pytest.mark.parametrize("count", [0, 3, 200, 5000])
@pytest.mark.parametrize("index", ["u1", "i4", "i8", "u8"])
def test_locate(path, rng, count, index):
    x, dense, mask = sample(rng, (256, 200), "f8")
    rows, columns = (rng.integers(0, size, count).astype(index) for size in x.shape)
    slots, found = gather.locate(x, rows, columns)
    assert_array_equal(found, mask[rows, columns])
    assert_same(x.data[slots[found]], dense[rows, columns][found])
    assert_same(gather.lookup(x, rows, columns), dense[rows, columns])


@pytest.mark.parametrize("dtype", DTYPES)
def test_conversions(path, rng, dtype):
    for shape, density in itertools.product(SHAPES, (0.02, 0.6)):
        x, dense, mask = sample(rng, shape, dtype, density)
        assert_csr(convert.transpose(x, EXPLICIT), csr_of(dense.T, mask.T))
        assert_same(convert.to_dense(x), dense)
        assert_same(convert.to_dense(x.T), dense.T)
        assert_rows(convert.to_rows(x, EXPLICIT), dense, mask.any(axis=1))
        assert_rows(convert.to_rows(x.T, EXPLICIT), dense.T, mask.any(axis=0))
        for view in [*layouts(dense), np.broadcast_to(dense[:1], shape)]:
            assert_csr(convert.to_csr(Dense(view), EXPLICIT), csr_of(view, view != 0))
            assert_rows(convert.to_rows(Dense(view), EXPLICIT), view, (view != 0).any(axis=1))
        for out in [*layouts(np.ones(shape, dtype))[2:], np.ones(shape, "c16")]:
            convert.scatter(out, x)
            assert_array_equal(out, np.where(mask, dense, 1).astype(out.dtype))
    for shape in [(70,), (9, 0), (9, 8, 9)]:
        block, dense, _ = sample_rows(rng, shape, dtype)
        assert_same(convert.to_dense(block), dense)
        used = (dense != 0).any(axis=tuple(range(1, len(shape))))
        assert_rows(convert.to_rows(Dense(dense), EXPLICIT), dense, used)


@pytest.mark.parametrize("width", [40_000, 65_537, 3_000_000])
def test_transposes_by_buckets(rng, width):
    """Columns that fill the last bucket or just open it, and more of them than 16 bits tell apart."""
    keys = np.unique([0, 500 * width - 1, *rng.integers(0, 500 * width, 600_000)])
    rows, columns = np.divmod(keys, width)
    x = Csr.from_sorted(np.arange(len(keys), dtype="f4"), rows, columns, (500, width))
    assert sort._bucket_bits(x.indices, width)
    order = np.lexsort((rows, columns))
    expected = Csr.from_sorted(x.data[order], columns[order], rows[order], (width, 500))
    assert_csr(convert.transpose(x, EXPLICIT), expected)


def test_to_csr_past_two_to_the_31_elements():
    row = np.zeros(1 << 16, bool)
    row[-1] = True
    dense = np.lib.stride_tricks.sliding_window_view(np.append(row, np.zeros(1 << 15, bool)), 1 << 16)
    result, peak = traced(lambda: convert.to_csr(Dense(dense), EXPLICIT), warm=True)
    assert dense.size > 2**31
    assert result.indices.tolist() == [(1 << 16) - 1 - shift for shift in range(len(dense))]
    assert result.indptr.tolist() == list(range(len(dense) + 1))
    assert peak < 64 << 20


@pytest.mark.parametrize("dtype", DTYPES)
def test_scan(path, dtype):
    assert finite.scan(np.empty((0, 3), dtype))
    if np.dtype(dtype).kind not in "fc":
        assert finite.scan(np.ones(5, dtype))
        return
    bad = [np.nan, np.inf, -np.inf, *([complex(0, np.inf)] if np.dtype(dtype).kind == "c" else [])]
    for shape in [(), (1,), (131,), (5, 7, 11)]:
        clean = np.full(shape, -np.finfo(dtype).max, dtype)
        assert finite.scan(clean)
        for value, place in itertools.product(bad, {0, clean.size // 2, clean.size - 1}):
            dirty = clean.copy()
            dirty.flat[place] = value
            for view in [*(layouts(dirty) if shape else [dirty]), np.broadcast_to(dirty, (WIDE, *shape))]:
                assert not finite.scan(view)
    gaps = np.ones((9, 20), dtype)
    gaps[:, 1::2] = np.nan
    assert finite.scan(gaps[:, ::2])


def test_memory_follows_the_request(rng):
    (a, dense, _), (b, _, _) = (sample(rng, (2000, 2000), "f4", 0.1, special=False) for _ in range(2))
    few = np.array([3, 1999])
    with settings.config(threads=2):
        assert traced(lambda: gather.lookup(a, few, few), warm=True)[1] < 20_000
        assert traced(lambda: finite.scan(dense[:, ::2]), warm=True)[1] < dense.size // 4
        result, peak = traced(lambda: merge.combine(np.add, a, b, union=True), warm=True)
        assert peak < 1.1 * result.nbytes
        result, peak = traced(lambda: convert.transpose(a, EXPLICIT), warm=True)
        assert peak < 1.6 * result.nbytes  # two bytes an entry, and a bucket for each thread
        assert traced(lambda: merge.align(a, b, union=True), warm=True)[1] < 2.1 * (a.nbytes + b.nbytes)


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_large_inputs_on_any_thread_count(rng, threads):
    (a, dense_a, in_a), (b, dense_b, in_b) = (sample(rng, (700, 3000), "f4", d) for d in (0.2, 0.003))
    with settings.config(threads=threads), np.errstate(all="ignore"):
        assert_csr(merge.combine(np.subtract, a, b, union=True), csr_of(dense_a - dense_b, in_a | in_b))
        assert_csr(convert.transpose(a, EXPLICIT), csr_of(dense_a.T, in_a.T))
        assert_csr(convert.to_csr(Dense(dense_b), EXPLICIT), csr_of(dense_b, dense_b != 0))
        assert_same(maps.scaled(a, dense_b[:1], True), (dense_a / dense_b[:1])[in_a])
        assert_same(maps.added_to_dense(np.subtract, a, dense_b, False), dense_b - dense_a)
        assert maps.mapped(np.tanh, dense_a).tobytes() == np.tanh(dense_a).tobytes()


@pytest.mark.parametrize("shape", [(5,), (2000,), (40, 50)])
@pytest.mark.parametrize("least", [-3, 0, 7])
def test_a_search_for_few_needles_or_many(shape, least, rng):
    haystack, needles = np.sort(rng.integers(least, 900, 300, "i4")), rng.integers(-50, 1000, shape)
    needles.flat[:2] = haystack[0], haystack.item(1) + (1 << 32)
    slots, found = coo.search(haystack, needles)
    assert_array_equal(found, np.isin(needles, haystack))
    assert_array_equal(slots[found], haystack.searchsorted(needles[found]))
    assert slots.min() >= 0 and slots.max() < len(haystack)
