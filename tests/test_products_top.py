"""`matmul_top` against `keep_top` of the whole product, and what it may hold at once."""

import itertools

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.algorithms.products import top

from .support.checks import assert_canonical
from .support.tracing import allocations

KINDS = ("csr", "csr.T", "row_sparse", "dense")


def build(values, kind):
    return sd.array(values.T, stype="csr").T if kind == "csr.T" else sd.array(values, stype=kind)


def assert_is_top(a, b, k):
    found = sd.matmul_top(a, b, k)
    with sd.config(fallback="ignore"):
        expected = sd.keep_top(a @ b, k)
    assert_canonical(found)
    assert found.dtype == expected.dtype
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("ties", [False, True])
def test_rows_of_every_length(rng, dtype, ties):
    a, b = rng.standard_normal((70, 70)) * np.tri(70), rng.standard_normal((70, 900))
    b *= rng.random(b.shape) < np.arange(70)[:, None] / 1000
    a, b = (sd.array(x.round() if ties else x, dtype, "csr") for x in (a, b))
    for k in (1, 5, 16, 40, 10**30):
        assert_is_top(a, b, k)


def test_sums_that_overflow_are_ranked_as_numpy_sorts_them(rng):
    a, b = (rng.choice([0, 0, 1, 1e200, -1e200], shape) for shape in ((300, 4), (4, 200)))
    assert np.isnan(np.einsum("ij,jk", a, b)).any()
    for k in (3, 150):
        assert_is_top(sd.array(a, stype="csr"), sd.array(b, stype="csr"), k)


@pytest.mark.parametrize("scale", [1, 2**30 + 1])
def test_integers_are_exact_and_wrap(rng, scale):
    a, b = (sd.array(rng.integers(-2, 3, (9, 9)) * scale, stype="csr") for _ in range(2))
    assert_is_top(a, b, 4)


@pytest.mark.parametrize("path", ["small"], indirect=True)
@pytest.mark.parametrize("odd", [(1, 1), (np.inf, 1), (1, np.nan), (-np.inf, np.inf)])
def test_every_storage_type_in_several_blocks(rng, monkeypatch, path, odd):
    monkeypatch.setattr(top, "CHUNK", 1)
    a, b = (rng.integers(-3, 3, shape) * (rng.random(shape) < 0.4) * 1.0 for shape in ((30, 5), (5, 7)))
    a[3:6] = b[2] = 0
    a[7, 1], b[3, 4] = odd
    for left, right in itertools.product(KINDS, repeat=2):
        with np.errstate(all="ignore"):
            assert_is_top(build(a, left), build(b, right), 2)


@pytest.mark.parametrize("kind", ["csr", "dense"])
def test_the_product_is_never_held(rng, kind):
    x = sd.array(rng.random((4000, 2)), stype=kind)
    sd.matmul_top(x[:200], x.T, 3)
    with sd.config(fallback="raise", densify_limit=2**25), allocations() as seen:
        found = sd.matmul_top(x, x.T, 3)
    assert found.nnz == 12_000
    assert seen.peak < 4000**2 * 8 / 3


def test_the_result_is_limited():
    x = sd.array(np.ones((2000, 1)), stype="csr")
    with sd.config(densify_limit=2**20), pytest.raises(sd.DensifyError, match="up to 2000000 entries"):
        sd.matmul_top(x, x.T, 1000)
