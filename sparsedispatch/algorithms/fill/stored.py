"""Sums over the stored entries of each row, in the widest type."""

import numpy as np

from ...backends.terms import DType
from ...storage import Csc, Csr, NDArray
from ..guard import Guard
from ..reductions.groups import of_stored

_WIDEST = {"b": np.int64, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}


def widest(dtype: DType) -> DType:
    """Return the type in which values of this one are accumulated."""
    return np.promote_types(dtype, _WIDEST[dtype.kind])


def stored_sums(x: Csr | Csc, values: NDArray, dtype: DType, guard: Guard) -> NDArray:
    """Return the sum in each row of `values`, which has one for each entry of `x`."""
    sums = np.zeros((x.shape[0], 1), dtype)
    if x.nnz:
        groups = of_stored(x, (1,), guard)
        sums[groups.targets or (slice(None), 0)] = groups.total(values, dtype)
    return sums[:, 0]
