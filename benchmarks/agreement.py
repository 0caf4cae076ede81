"""Whether two libraries computed the same thing."""

import numpy as np
import scipy.sparse as sp

from .workloads import RowBlock

# Of the largest value in a row plus the mean one: sums of a million float32 terms differ by their order.
_TOLERANCE = 1e-3
_NAN, _INF = -12345.0, 54321.0  # stand-ins, so that equal non-finite values cancel


def _as_matrix(result):
    """Return a dense result with two axes, or a sparse one as a sorted csr, with finite inexact values."""
    if isinstance(result, RowBlock):
        result = result.tocsr()
    values = result.data if sp.issparse(result) else np.asarray(result)
    values = values.astype(np.promote_types(values.dtype, np.float32), copy=False)
    if not np.isfinite(values).all():
        values = np.nan_to_num(values, nan=_NAN, posinf=_INF, neginf=-_INF)
    if not sp.issparse(result):
        return values[:, None] if values.ndim == 1 else values
    matrix = sp.csr_array((values, result.indices, result.indptr), result.shape)
    return matrix if matrix.has_sorted_indices else matrix.sorted_indices()


def _row_maxima(matrix):
    largest = abs(matrix).max(axis=1)
    return largest.toarray() if sp.issparse(largest) else largest


def agree(ours, theirs) -> bool:
    """Tell whether two results are equal up to rounding, whatever their storage."""
    a, b = _as_matrix(ours), _as_matrix(theirs)
    if a.shape != b.shape:
        return False
    if sp.issparse(a) != sp.issparse(b):
        a, b = (x.toarray() if sp.issparse(x) else x for x in (a, b))
    buffers = [(x.indptr, x.indices, x.data) if sp.issparse(x) else (x,) for x in (a, b)]
    if all(map(np.array_equal, *buffers)):
        return True
    scale = _row_maxima(b)
    return bool((_row_maxima(a - b) <= _TOLERANCE * (scale + scale.mean())).all())
