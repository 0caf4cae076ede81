"""The forms in which storage meets outside code: `RowSparse`, and SciPy's sparse types."""

import numbers
import sys
from typing import Any

import attrs
import numpy as np

from ..interrupts import import_whole
from . import coo
from .checks import check_rows
from .formats import Csr, Rows, read_only
from .spec import NDArray, Shape


@attrs.frozen(init=False, eq=False)
class RowSparse:
    """Plain row_sparse buffers: ``data[i]`` is row ``indices[i]``, and every other row is zero.

    The constructor validates and sorts the ids, and adds up repeated rows. Operators accept it, and the
    kernels given to ``register`` take and return it.
    """

    data: NDArray
    indices: NDArray
    shape: Shape

    def __init__(self, data: Any, indices: Any, shape: Any) -> None:
        values, ids, axes = check_rows(data, indices, shape)
        if not (ids[1:] > ids[:-1]).all():
            order, is_first = coo.runs(ids)
            with np.errstate(all="ignore"):
                values = np.add.reduceat(values[order], is_first.nonzero()[0], dtype=values.dtype)
            ids = ids[order[is_first]]
        rows = Rows.of(values, ids, axes)
        object.__setattr__(self, "data", rows.data)
        object.__setattr__(self, "indices", read_only(rows.indices))
        object.__setattr__(self, "shape", axes)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)


def is_scipy(value: object) -> bool:
    """Tell a SciPy sparse matrix or array, without importing SciPy to do so."""
    module = sys.modules.get("scipy.sparse")
    return hasattr(value, "tocoo") and module is not None and bool(module.issparse(value))


def to_scipy(matrix: Csr) -> Any:
    """Return a ``csr_array`` over read-only views. SciPy has no float16, which is copied to float32."""
    data = matrix.data.astype(np.float32) if matrix.dtype == np.float16 else matrix.data
    result = import_whole("scipy.sparse").csr_array(
        (read_only(data), read_only(matrix.indices), read_only(matrix.indptr)), shape=matrix.shape
    )
    result.has_canonical_format = True
    return result


def to_row_sparse(rows: Rows) -> RowSparse:
    """Return a `RowSparse` over a read-only view."""
    return RowSparse(read_only(rows.data), rows.indices, rows.shape)


def sparse_columns(value: Any) -> list[Any]:
    """Return the columns of a pandas object in which any is sparse, as pandas arrays. Otherwise, none."""
    pandas = sys.modules.get("pandas")
    if pandas is None:
        return []
    if isinstance(value, pandas.DataFrame):
        is_sparse = any(isinstance(dtype, pandas.SparseDtype) for dtype in value.dtypes)
        return [column.array for _, column in value.items()] if is_sparse else []
    is_sparse = isinstance(getattr(value, "dtype", None), pandas.SparseDtype)
    return [getattr(value, "array", value)] if is_sparse else []


def fills_with_zeros(columns: list[Any]) -> bool:
    """Tell whether the absent entries of pandas arrays are all zeros. Their default for floats is nan."""
    fills = (column.fill_value for column in columns if hasattr(column, "sp_index"))
    return all(isinstance(fill, numbers.Number | np.bool_) and fill == 0 for fill in fills)
