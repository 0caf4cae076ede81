"""The product primitives: dense NumPy's values, and the same bits from every form."""

import numpy as np
import pytest

from sparsedispatch import settings
from sparsedispatch.algorithms.build import csr_from_coo
from sparsedispatch.backends import blocked, columns, pool
from sparsedispatch.backends import spmm as spmm_forms
from sparsedispatch.backends.masked import masked_spgemm, sample_spmm
from sparsedispatch.backends.sddmm import sddmm
from sparsedispatch.backends.spgemm import spgemm
from sparsedispatch.backends.spmm import spmm, spmm_transposed, spmm_transposed_rows
from sparsedispatch.storage import Csr

ROWS, COLUMNS = 203, 31
# A dtype, and the axes of a dense factor after its first.
FACTORS = [("f4", ()), ("f8", ()), ("c16", ()), ("f8", (1,)), ("f8", (2,)), ("f8", (19,)), ("f8", (150,))]
FACTORS += [("c16", (3,)), ("i8", (3,)), ("?", (3,)), ("f4", (4, 16)), ("f4", (3, 5)), ("c16", (2, 1))]


@pytest.fixture(autouse=True)
def every_split(monkeypatch):
    monkeypatch.setattr(pool, "GRAIN", 16)
    monkeypatch.setattr(spmm_forms, "_LEARNT_ROWS", 0)
    monkeypatch.setattr(spmm_forms, "_CACHE_BYTES", 0)
    with settings.config(threads=3):
        yield


def values(rng, shape, dtype):
    drawn = rng.standard_normal(shape) * (rng.random(shape) < 0.9) * 3
    return (drawn + 1j * rng.standard_normal(shape) if dtype[0] == "c" else drawn).astype(dtype)


def untidy(rng, rows, width, dtype, heads=()):
    """Unsorted, repeated columns in ragged rows, some empty and one long. The first column is not in use."""
    lengths = rng.choice([0, 1, 1, 2, 9, 20], rows)
    lengths[rows // 2] = 700
    indptr = np.r_[0, lengths.cumsum()].astype("i4")
    indices = rng.integers(1, width, indptr[-1], "i4")
    return Csr(values(rng, (len(indices), *heads), dtype), indices, indptr, (rows, width))


def dense(x):
    out = np.zeros(x.shape + x.data.shape[1:], np.result_type(x.data, "i8"))
    np.add.at(out, (x.row_ids(), x.indices), x.data)
    return out


def agreed(primitive, *arguments, parts=lambda result: [result]):
    results = [form(*arguments) for form in (primitive.forms["numpy"], primitive.forms["numba"])]
    for first, second in zip(*map(parts, results), strict=True):
        assert (first.shape, first.dtype, first.tobytes()) == (second.shape, second.dtype, second.tobytes())
    return results[0]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected.astype(found.dtype), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("few_terms", [0, 2**62], ids=["scipy", "numpy"])
@pytest.mark.parametrize(("dtype", "axes"), FACTORS)
def test_spmm(rng, monkeypatch, dtype, axes, few_terms):
    monkeypatch.setattr(spmm_forms, "_FEW_TERMS", few_terms)
    a = untidy(rng, ROWS, COLUMNS, dtype, axes[:-1])
    buffers, h = (a.data, a.indices, a.indptr), "h" * (len(axes) == 2)
    x, y = values(rng, (COLUMNS, *axes), dtype), values(rng, (ROWS, *axes), dtype)
    assert_close(agreed(spmm, *buffers, x), np.einsum(f"ij{h},j{h}...->i{h}...", dense(a), x))
    expected = np.einsum(f"ij{h},i{h}...->j{h}...", dense(a), y)
    assert_close(agreed(spmm_transposed, *buffers, y, COLUMNS), expected)


def test_rows_that_sum_to_zero_are_reached(rng):
    a = untidy(rng, ROWS, COLUMNS, "f8")
    arguments = -abs(a.data), a.indices, a.indptr, np.zeros(ROWS), COLUMNS
    sums, ids = agreed(spmm_transposed_rows, *arguments, parts=lambda pair: [pair[0], pair[1].astype("i8")])
    assert (sums.tolist(), ids.tolist()) == ([0] * (COLUMNS - 1), list(range(1, COLUMNS)))


@pytest.mark.parametrize(("dtype", "axes"), [factor for factor in FACTORS if factor[1]])
def test_sddmm(rng, dtype, axes):
    mask = untidy(rng, ROWS, COLUMNS, dtype)
    a, b = values(rng, (ROWS, *axes), dtype), values(rng, (COLUMNS, *axes), dtype)
    expected = (a[mask.row_ids()] * b[mask.indices]).sum(axis=-1)
    assert_close(agreed(sddmm, mask.indices, mask.indptr, a, b), expected)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("width", [40, 5000, 40_000])
def test_spgemm(rng, dtype, width):
    a, b, counts = untidy(rng, ROWS, COLUMNS, dtype), untidy(rng, COLUMNS, width, dtype), []
    product = agreed(spgemm, a, b, counts.append, parts=lambda x: x.buffers().values())
    assert_close(dense(product), dense(a) @ dense(b))
    rows, met = (dense(a.marks()) @ dense(b.marks())).nonzero()
    assert (product.row_ids().tolist(), product.indices.tolist()) == (rows.tolist(), met.tolist())
    assert counts[-1] == len(rows)


@pytest.mark.parametrize("width", [COLUMNS, 3000, 50_000])
def test_columns_in_use(rng, width):
    x = untidy(rng, 20, width, "f8")
    ids, packed = agreed(columns.renumber_columns, x, parts=lambda two: [two[0], *two[1].buffers().values()])
    assert ids.tolist() == sorted(set(x.indices.tolist()))
    np.testing.assert_array_equal(dense(packed), dense(x)[:, ids])


@pytest.mark.parametrize(("index", "width"), [("i4", 1 << 16), ("i4", 1 << 24), ("i8", 1 << 16)])
def test_spgemm_sorts_rows_of_every_length(rng, index, width):
    """Each row has two more terms than the last: past a vector, past the bits of a key, past the buffer."""
    lengths = np.array([*range(70), 127, 128, 129, 500, 1023, 1024, 1025, 1500, 20])
    indptr = np.r_[0, lengths.cumsum()].astype(index)
    indices = rng.integers(width, size=indptr[-1], dtype=index)
    indices[::9], indices[1::50] = 7, width - 1
    b = Csr(values(rng, len(indices), "f8"), indices, indptr, (len(lengths), width))
    pairs = np.arange(len(lengths)).repeat(2)[1:-1].astype(index)
    a = Csr(values(rng, len(pairs), "f8"), pairs, np.arange(0, len(pairs) + 1, 2, index), (78, len(lengths)))
    agreed(spgemm, a, b, lambda count: None, parts=lambda x: x.buffers().values())


@pytest.mark.parametrize("dtype", ["f8", "c16"])
def test_masked_products(rng, dtype):
    """The long row of the right factor is searched, and the others are walked."""
    a, b, mask = (csr_from_coo(untidy(rng, ROWS, ROWS, dtype).to_coo()) for _ in range(3))
    where = mask.to_coo().coords
    for right, full in ((b, dense(b)), (b.T, dense(b).T)):
        expected = (dense(a) @ full)[where]
        assert np.count_nonzero(expected) > 100
        assert_close(agreed(masked_spgemm, a, right, mask), expected)
        assert_close(agreed(sample_spmm, a, where[0], full, where[1]), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_blocked_layout_keeps_the_bits(rng, monkeypatch, dtype):
    for name, value in {
        "_pays": lambda *_: True,
        "_USES": 0,
        "_BLOCK_BYTES": 64,
        "LEAST_BLOCKED": 200,
    }.items():
        monkeypatch.setattr(blocked, name, value)
    monkeypatch.setattr(blocked, "_ENTRIES_PER_BLOCK", 1)
    a, prepared = csr_from_coo(untidy(rng, ROWS, 90, dtype).to_coo()), {}
    buffers = a.data, a.indices, a.indptr
    agreed(spmm, *buffers, values(rng, 90, dtype), prepared)
    assert len(prepared["blocked"].layout.strips) > 3
    for x in values(rng, ROWS, dtype), np.zeros(ROWS, dtype):
        agreed(spmm_transposed, *buffers, x, 90, prepared)
        agreed(
            spmm_transposed_rows, *buffers, x, 90, prepared, parts=lambda two: [two[0], two[1] + np.int64()]
        )
