"""Rows of a LIBSVM file on their way to Arrays."""

from typing import Any, TypeAlias

import attrs
import numpy as np

from ..arrays import Array
from ..storage import Csr, NDArray

# The fields of a `LibsvmData` that a file has, for some of its rows. Indices are as written.
Block: TypeAlias = dict[str, Any]


@attrs.frozen(eq=False, slots=False)
class LibsvmData:
    """Examples: ``X`` is csr, ``y`` is dense (a csr indicator if multi-label), and the rest may be None."""

    X: Array
    y: Array
    qid: Array | None
    weight: Array | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"weight": None, **state})  # which pickles of release 0.1 lack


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
    """A csr that grows by rows, and is as wide as the widest of them."""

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


class Collector:
    """Joins blocks into one."""

    def __init__(self) -> None:
        self._fields: Block = {}
        self.rows = 0

    def add(self, block: Block) -> None:
        for name, part in block.items():
            if name not in self._fields:
                self._fields[name] = (_Matrix if isinstance(part, Csr) else _Vector)(part.dtype)
            self._fields[name].extend(part)
        self.rows += block["X"].shape[0]

    def finish(self) -> Block:
        return {name: field.finish() for name, field in self._fields.items()}
