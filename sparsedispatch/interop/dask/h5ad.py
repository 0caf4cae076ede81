"""A matrix of an AnnData file as a row-blocked array, read on the workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
from dask.task_spec import Task

from ...algorithms import build
from ...arrays import Array
from ...io import assemble, hdf5, sniff
from ...io.libsvm import check_count
from ...io.source import Path, open_source
from ...storage import Coo, Spec, Storage
from .blocks import fresh_name, row_blocked
from .workers import with_config

_SCAN = 1 << 22  # entries of a CSC matrix that are held at a time, while a block picks out its own


@contextmanager
def _open_matrix(path: str, key: str) -> Iterator[hdf5.Matrix]:
    with open_source(path, progress=False) as source:
        if source.is_compressed or sniff.format_of(source) != sniff.HDF5:
            raise ValueError("offset 0: the file is not HDF5, or is compressed as a whole")
        with hdf5.open_file(source.random_access()[0]) as file:
            if key not in file.paths or (matrix := hdf5.describe(file.node(key))) is None:
                keys = [other for other in file.paths if hdf5.describe(file.root[other])]
                raise ValueError(f"there is no matrix {key!r}, but there are {keys}")
            yield matrix


def _rows_of_csc(matrix: hdf5.Matrix, start: int, stop: int) -> Storage:
    indptr, width = matrix.offsets(), matrix.spec.shape[1]
    assert indptr is not None
    cuts = np.unique(indptr.searchsorted(np.arange(_SCAN, indptr[-1], _SCAN))).tolist()
    parts = []
    for first, last in pairwise([0, *cuts, width]):
        entries = matrix.read_range(first, last).to_coo()
        (columns, rows), data, _ = entries.subset((start <= entries.coords[1]) & (entries.coords[1] < stop))
        parts.append((rows - start, columns.astype(np.int64) + first, data))
    rows, columns, data = map(np.concatenate, zip(*parts, strict=True))
    return build.csr_from_coo(Coo([rows, columns], data, (stop - start, width)))


def _read_block(path: str, key: str, spec: Spec, start: int, stop: int) -> Array:
    with _open_matrix(path, key) as matrix:
        if matrix.spec != spec:
            raise ValueError(f"the file has changed since read_h5ad saw {spec}")
        return assemble.adopt(
            _rows_of_csc(matrix, start, stop) if spec.transposed else matrix.read_range(start, stop)
        )


def read_h5ad(path: Path, rows_per_chunk: int, key: str = "X") -> Any:
    """Return a matrix of an ``.h5ad`` file, such as ``"layers/counts"``, as a Dask array of row blocks.

    Blocks are csr, or dense if the file's matrix is. Each block of a CSC matrix has to read all of it.
    """
    step, path, key = check_count("rows_per_chunk", rows_per_chunk, 1), os.path.abspath(path), key.strip("/")
    with _open_matrix(path, key) as matrix:
        matrix.offsets()
        spec = matrix.spec
    blocks = list(pairwise([*range(0, spec.shape[0], step), spec.shape[0]])) or [(0, 0)]
    name, read = fresh_name("read_h5ad"), with_config(_read_block)
    tasks = [
        Task((name, k, *[0] * (spec.ndim - 1)), read, path, key, spec, *rows) for k, rows in enumerate(blocks)
    ]
    return row_blocked(
        name, {task.key: task for task in tasks}, [stop - start for start, stop in blocks], spec
    )
