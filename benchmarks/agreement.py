"""Whether two libraries computed the same thing."""

import numpy as np
import scipy.sparse as sp

from .workloads import RowBlock

# Of the largest value in a row plus the mean one: sums of a million float32 terms differ by their order.
_TOLERANCE = 1e-3


def _as_matrix(result):
    """Return a dense result with two axes, or a sparse one as a sorted csr, with inexact values."""
    result = result.tocsr() if isinstance(result, RowBlock) else result
    result = result.astype(np.promote_types(result.dtype, np.float32), copy=False)
    if not sp.issparse(result):
        return result[:, None] if result.ndim == 1 else result
    return result if result.has_sorted_indices else result.sorted_indices()


def _split(matrix):
    """Return the finite values, and codes that tell nan, inf and -inf from those and from each other."""
    values = matrix.data if sp.issparse(matrix) else matrix
    is_finite = np.isfinite(values)
    if is_finite.all():
        return matrix, None
    parts = np.where(is_finite, values, 0), np.where(is_finite, 0, np.nan_to_num(values.real, True, 1, 2, 3))
    if sp.issparse(matrix):
        return [sp.csr_array((part, matrix.indices, matrix.indptr), matrix.shape) for part in parts]
    return parts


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
    (a, a_codes), (b, b_codes) = _split(a), _split(b)
    if (a_codes is None) != (b_codes is None) or (a_codes is not None and (a_codes != b_codes).sum()):
        return False
    scale = _row_maxima(b)
    return bool((_row_maxima(a - b) <= _TOLERANCE * (scale + scale.mean())).all())
