"""Rows of a LIBSVM file on their way to Arrays: collecting, selecting and labelling them."""

from typing import Any

import attrs
import numpy as np

from ..algorithms.rows import keep_rows, slice_rows
from ..arrays import Array
from ..storage import Csr, Dense, NDArray, index_dtype


@attrs.frozen(eq=False)
class LibsvmData:
    """Examples: ``X`` is csr, ``y`` is dense (a csr indicator if multi-label), and ``qid`` may be None."""

    X: Array
    y: Array
    qid: Array | None


class _Vector:
    """A vector that grows in place, so that a file takes little more memory than its result."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.buffer = np.empty(0, dtype)
        self.length = 0

    def extend(self, values: NDArray) -> None:
        if values.itemsize > self.buffer.itemsize:
            self.buffer = self.buffer.astype(values.dtype)
        start, self.length = self.length, self.length + len(values)
        if self.length > len(self.buffer):
            self.buffer.flags.writeable = False  # NumPy would zero the new part, and hold the GIL for it.
            self.buffer.resize(max(self.length, len(self.buffer) * 9 // 8), refcheck=False)
            self.buffer.flags.writeable = True
        self.buffer[start : self.length] = values

    def finish(self) -> NDArray:
        self.buffer.resize(self.length, refcheck=False)
        return self.buffer


class _Matrix:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.data = _Vector(dtype)
        self.indices = _Vector(np.dtype(np.int32))
        self.indptr = _Vector(np.dtype(np.int64))
        self.indptr.extend(np.zeros(1, np.int64))
        self.width = 0

    def extend(self, rows: Csr) -> None:
        self.indptr.extend(rows.indptr[1:] + np.int64(self.data.length))
        self.data.extend(rows.data)
        self.indices.extend(rows.indices)
        self.width = max(self.width, rows.shape[1])

    def finish(self) -> Csr:
        shape = self.indptr.length - 1, self.width
        return Csr.of(self.data.finish(), self.indices.finish(), self.indptr.finish(), shape)


def _take(x: Any, rows: NDArray) -> Any:
    if not isinstance(x, Csr):
        return None if x is None else x[rows]
    return keep_rows(x, rows)


def _slice(x: Any, start: int, stop: int) -> Any:
    if not isinstance(x, Csr):
        return None if x is None else x[start:stop].copy()
    return slice_rows(x, start, stop)


def _reshaped(x: Csr, width: int | None, shift: int) -> Csr:
    width = max(x.shape[1] - shift, 0) if width is None else width
    if shift:
        x.indices -= shift
    index = index_dtype(x.shape[0], width, x.nnz)
    return Csr(
        x.data, x.indices.astype(index, copy=False), x.indptr.astype(index, copy=False), (x.shape[0], width)
    )


@attrs.frozen
class Block:
    """Rows with their indices as written. Selections are copies."""

    X: Csr
    y: NDArray | Csr
    qid: NDArray | None

    def __len__(self) -> int:
        return self.X.shape[0]

    def take(self, rows: NDArray) -> "Block":
        return Block(_take(self.X, rows), _take(self.y, rows), _take(self.qid, rows))

    def slice(self, start: int, stop: int) -> "Block":
        return Block(_slice(self.X, start, stop), _slice(self.y, start, stop), _slice(self.qid, start, stop))

    def release(self, zero_based: bool, n_features: int | None, n_labels: int | None) -> LibsvmData:
        """Give the buffers to Arrays. The block cannot be used again."""
        X = _reshaped(self.X, n_features, 0 if zero_based else 1)
        y = _reshaped(self.y, n_labels, 0) if isinstance(self.y, Csr) else Dense(self.y)
        qid = None if self.qid is None else Array._wrap(Dense(self.qid))
        return LibsvmData(Array._wrap(X), Array._wrap(y), qid)


class Collector:
    """Joins blocks into one."""

    def __init__(self, multilabel: bool, dtype: np.dtype[Any]) -> None:
        self._X = _Matrix(dtype)
        self._y: Any = (_Matrix if multilabel else _Vector)(np.dtype(np.float64))
        self._qid = _Vector(np.dtype(np.int64))

    def __len__(self) -> int:
        return self._X.indptr.length - 1

    def add(self, block: Block) -> None:
        self._X.extend(block.X)
        self._y.extend(block.y)
        if block.qid is not None:
            self._qid.extend(block.qid)

    def finish(self) -> Block:
        return Block(self._X.finish(), self._y.finish(), self._qid.finish() if self._qid.length else None)
