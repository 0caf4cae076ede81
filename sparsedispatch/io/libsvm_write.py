"""Writing LIBSVM / svmlight files."""

from itertools import pairwise
from typing import Any

import numpy as np

from ..algorithms import build, convert
from ..algorithms.guard import EXPLICIT
from ..backends import pool
from ..core.fills import is_filled, refusal
from ..storage import Csr, Dense, NDArray, Storage
from .sink import open_sink, storage_to_write
from .source import File

_STEP = 1 << 16  # entries formatted at a time


def _real(name: str, value: Any) -> Storage:
    storage = storage_to_write(value, "write_libsvm")
    if is_filled(storage):
        raise refusal("a LIBSVM file")
    if storage.dtype.kind == "c":
        raise TypeError(f"LIBSVM files hold real numbers, but {name} is {storage.dtype}")
    return storage


def _vector(name: str, x: Storage, rows: int) -> NDArray:
    if x.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} has shape {x.shape}, but X has {rows} rows")
    return convert.to_dense(x).reshape(-1)


def _labels(y: Storage, rows: int) -> NDArray | Csr:
    if y.ndim != 2 or y.shape[0] != rows or (isinstance(y, Dense) and y.shape[1] == 1):
        return _vector("y", y, rows)
    marks = convert.to_csr(y, EXPLICIT)
    if not ((marks.data == 0) | (marks.data == 1)).all():
        raise ValueError("a 2-D y marks each row's labels, and must hold only 0 and 1")
    return build.csr_from_coo(marks.to_coo().subset(marks.data != 0), canonical=True)


def _query_ids(qid: Any, rows: int) -> NDArray:
    given = _vector("qid", _real("qid", qid), rows)
    with np.errstate(all="ignore"):
        ids = given.astype(np.int64)
    if (wrong := ids != given).any():
        raise ValueError(f"qid[{wrong.argmax()}] is {given[wrong.argmax()]}, which is not a 64-bit integer")
    return ids


def _numbers(values: NDArray) -> list[str]:
    """Return digits that give back each value, whether it is read as float64 or in its own dtype."""
    items = (values.astype(np.uint8) if values.dtype.kind == "b" else values).tolist()
    return [word.removesuffix(".0") for word in map(str, items)]


def _joined(words: list[str], indptr: NDArray, separator: str) -> list[str]:
    return [separator.join(words[start:stop]) for start, stop in pairwise((indptr - indptr[0]).tolist())]


def write_libsvm(
    path: File, X: Any, y: Any, *, qid: Any = None, weight: Any = None, zero_based: bool = False
) -> None:
    """Write the rows of `X` with their labels: a vector, or a 0/1 matrix for a multi-label file.

    Indices count from 1 unless `zero_based`. A path is replaced atomically, and compressed if it ends in
    ``.gz``, ``.bz2``, ``.xz`` or ``.zst``. With `weight`, rows start with ``label:weight``.
    """
    if zero_based not in (True, False):
        raise ValueError(f"zero_based must be True or False, not {zero_based!r}")
    given = _real("X", X)
    if given.ndim != 2:
        raise ValueError(f"X must be 2-D, not of shape {given.shape}")
    rows, base = given.shape[0], 0 if zero_based else 1
    labels = _labels(_real("y", y), rows)
    ids = None if qid is None else _query_ids(qid, rows)
    weights = None if weight is None else _vector("weight", _real("weight", weight), rows)
    if weights is not None and isinstance(labels, Csr):
        raise ValueError("a multi-label file has no place for weights")
    features = convert.to_csr(given, EXPLICIT)
    if isinstance(labels, Csr) and rows and not features.shape[1]:
        raise ValueError("a multi-label file needs at least one column in X")
    with open_sink(path) as stream:
        for start, stop in pool.split_rows(features.indptr, (features.nnz + rows) // _STEP + 1):
            indptr = features.indptr[start : stop + 1]
            part = slice(indptr[0], indptr[-1])
            entries = zip(features.indices[part].tolist(), _numbers(features.data[part]), strict=True)
            tails = _joined([f" {index + base}:{value}" for index, value in entries], indptr, "")
            if isinstance(labels, Csr):
                indptr = labels.indptr[start : stop + 1]
                heads = _joined(_numbers(labels.indices[indptr[0] : indptr[-1]]), indptr, ",")
                # A stored zero keeps an empty row from being a blank line, and bare labels from being CSV.
                for at, head in enumerate(heads):
                    if not tails[at] and not (head and features.nnz):
                        tails[at] = f" {base}:0"
            else:
                heads = _numbers(labels[start:stop])
            if weights is not None:
                heads = list(map(":".join, zip(heads, _numbers(weights[start:stop]), strict=True)))
            if ids is not None:
                heads = [f"{head} qid:{i}" for head, i in zip(heads, ids[start:stop].tolist(), strict=True)]
            stream.write("".join(f"{head}{tail}\n" for head, tail in zip(heads, tails, strict=True)).encode())
