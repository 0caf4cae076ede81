"""Assertions on Arrays."""

import numpy as np

import sparsedispatch as sd


def assert_canonical(x):
    """The buffers are what kernels trust them to be."""
    if x.stype == "dense":
        return
    if x.stype == "csr_fill":
        fill = x._storage.fill
        assert fill.dtype == x.dtype and fill.shape in ((), (1, x.shape[1]), (x.shape[0], 1))
        x = x._wrap(x._storage.entries)
    extents = (*x.shape, x.nnz) if x.stype == "csr" else x.shape[:1]
    assert x.indices.dtype == (np.int32 if max(extents) < 2**31 else np.int64)
    assert x.data.flags.c_contiguous
    assert ((x.indices >= 0) & (x.indices < x.shape[x.stype == "csr"])).all()
    rising = np.diff(x.indices) > 0
    if x.stype == "row_sparse":
        assert x.data.shape == (len(x.indices), *x.shape[1:])
        assert rising.all()
        return
    assert x.indptr.dtype == x.indices.dtype
    assert (len(x.indptr), x.indptr[0], x.indptr[-1]) == (x.shape[0] + 1, 0, x.nnz)
    assert len(x.indices) == x.nnz
    rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
    assert (rising | (np.diff(rows) > 0)).all()


def assert_equals(result, expected, rounding=0):
    """An Array has NumPy's dtype, shape and values, to within `rounding` times the dtype's epsilon."""
    if isinstance(expected, tuple | list) and isinstance(result, tuple | list):
        for part, expected_part in zip(result, expected, strict=True):
            assert_equals(part, expected_part, rounding)
        return
    assert isinstance(result, sd.Array)
    assert_canonical(result)
    expected, found = np.asarray(expected), result.to_numpy()
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind not in "fc":
        np.testing.assert_array_equal(found, expected, strict=True)
        return
    tolerance = rounding * float(np.finfo(expected.dtype).eps)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance, strict=True)
