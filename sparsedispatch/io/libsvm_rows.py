"""Rows of a LIBSVM file on their way to Arrays."""

from typing import Any, TypeAlias

import attrs
import numpy as np

from ..arrays import Array
from ..storage import Csr
from .pieces import Vector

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


class _Matrix:
    """A csr that grows by rows, and is as wide as the widest of them."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.data = Vector(dtype)
        self.indices = Vector(np.dtype(np.int32))
        self.indptr = Vector(np.dtype(np.int64))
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
                self._fields[name] = (_Matrix if isinstance(part, Csr) else Vector)(part.dtype)
            self._fields[name].extend(part)
        self.rows += block["X"].shape[0]

    def finish(self) -> Block:
        return {name: field.finish() for name, field in self._fields.items()}
