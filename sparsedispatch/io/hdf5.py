"""The matrices in HDF5 files: AnnData's ``.h5ad``, 10x Genomics' ``.h5``, and MATLAB's version 7.3."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import attrs
import numpy as np

from ..algorithms import build
from ..arrays import Array
from ..errors import require
from ..storage import Dense, NDArray, Spec, Storage, as_values, check_shape, checks
from . import assemble
from .source import Source, refusing_damage

_ENCODINGS = {"csr_matrix": False, "csc_matrix": True, "csr": False, "csc": True}  # whether each is CSC
_NOT_NUMBERS = ("char", "cell", "struct", "function_handle", "string")  # of MATLAB's classes


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _check_written(dataset: Any) -> None:
    """Refuse a dataset with gaps, which HDF5 reads as zeros, or one that unpacks too far."""
    if dataset.chunks:
        chunks = math.prod(-(-axis // step) for axis, step in zip(dataset.shape, dataset.chunks, strict=True))
        is_whole = dataset.id.get_num_chunks() >= chunks
    else:
        is_whole = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_whole:
        raise ValueError(f"part of {dataset.name} was never written: the file is cut off or corrupt")


def _read(dataset: Any, rows: slice | None = None) -> NDArray:
    """Return a dataset of numbers, or some rows of one that `_check_written` has passed."""
    nbytes = dataset.nbytes
    if rows is None:
        _check_written(dataset)
    elif nbytes:
        nbytes = nbytes // len(dataset) * (rows.stop - rows.start)
    assemble.check_expansion(nbytes, dataset.id.get_storage_size(), dataset.name)
    values = dataset[() if rows is None else rows]
    if dataset.dtype.names == ("real", "imag"):  # MATLAB's complex numbers
        parts, values = values, values["real"].astype(np.result_type(values["real"], np.complex64))
        values.imag = parts["imag"]
    return as_values(values)


@attrs.frozen
class Matrix:
    """An array that is still in its file: what it is, and a dataset for each of a storage's buffers."""

    spec: Spec
    datasets: dict[str, Any]

    def read(self) -> Storage:
        """Return all of it, checked."""
        buffers = {name: _read(dataset) for name, dataset in self.datasets.items()}
        return build.from_buffers(self.spec.stype, buffers, self.spec.shape, self.spec.transposed)

    def offsets(self) -> NDArray | None:
        """Check all that can be without reading the entries, and return the indptr if there is one."""
        for dataset in self.datasets.values():
            _check_written(dataset)
        if self.spec.stype == "dense":
            return None
        indptr = checks.check_indices("indptr", _read(self.datasets["indptr"]), None)
        for name in ("indices", "data"):
            checks.check_offsets(indptr, self.spec.shape[self.spec.transposed], len(self.datasets[name]))
        return indptr

    def read_range(self, start: int, stop: int) -> Storage:
        """Return these rows, checked. Of a CSC matrix they are the rows of its transpose."""
        if self.spec.stype == "dense":
            return Dense(_read(self.datasets["data"], slice(start, stop)))
        indptr = _read(self.datasets["indptr"], slice(start, stop + 1))
        entries = slice(int(indptr[0]), int(indptr[-1]))
        data, indices = (_read(self.datasets[name], entries) for name in ("data", "indices"))
        shape = stop - start, self.spec.shape[not self.spec.transposed]
        return build.csr_from_buffers(data, indices, indptr - indptr[0], shape)


def describe(node: Any) -> Matrix | None:
    """Return the matrix that a group or dataset of AnnData or 10x holds, if it holds one."""
    if hasattr(node, "dtype"):  # a dataset, or a type that has a name
        is_matrix = getattr(node, "ndim", 0) >= 2 and node.dtype.kind in "biufc"
        return Matrix(Spec(node.shape, node.dtype), {"data": node}) if is_matrix else None
    encoding = _text(node.attrs.get("encoding-type", node.attrs.get("h5sparse_format", "")))
    if encoding in _ENCODINGS:
        shape = node.attrs["shape" if "shape" in node.attrs else "h5sparse_shape"]
        is_csc = _ENCODINGS[encoding]
    elif encoding in ("dict", "dataframe") or not ("indptr" in node or {"data", "indices"} <= node.keys()):
        return None
    elif "shape" in node:  # 10x Genomics
        shape, is_csc = _read(node["shape"]), True
    else:
        raise ValueError(f"it has the buffers of a sparse matrix, but the unknown encoding {encoding!r}")
    datasets = {name: node[name] for name in build.buffer_names("csr")}
    return Matrix(Spec(shape.tolist(), datasets["data"].dtype, "csr", transposed=is_csc), datasets)


def _from_matlab(node: Any) -> Storage | None:
    """Return the numeric array that a node of a MAT file holds. HDF5 lists its axes in reverse."""
    kind = _text(node.attrs.get("MATLAB_class", "cell"))
    if kind in _NOT_NUMBERS or "MATLAB_object_decode" in node.attrs:
        return None
    if "MATLAB_sparse" in node.attrs:
        indptr = _read(node["jc"])
        data, indices = (_read(node[name]) if name in node else np.empty(0) for name in ("data", "ir"))
        shape = len(indptr) - 1, int(node.attrs["MATLAB_sparse"])
        return build.csr_from_buffers(data, indices, indptr, shape, bool if kind == "logical" else None).T
    values = _read(node)
    if node.attrs.get("MATLAB_empty"):  # The dataset holds the shape.
        if values.all():
            raise ValueError(f"an empty array cannot have the shape {values.tolist()}")
        dtype = {"logical": "bool", "canonical empty": "double"}.get(kind, kind)
        return Dense(np.empty(check_shape(values.tolist()), dtype))
    return Dense(values.T != 0 if kind == "logical" else values.T)


class File:
    """An open HDF5 file. ``where`` is the place that an error is about."""

    def __init__(self) -> None:
        self.where = "offset 0"
        self.paths: list[str] = []
        self.root: Any = None

    def node(self, path: str) -> Any:
        """Return a group or dataset, which later errors are then about."""
        self.where = f"object {path!r}"
        node = self.root[path]
        if getattr(node, "external", None) or getattr(node, "is_virtual", False):
            raise ValueError("its values lie in another file, and such links are never followed")
        return node


@contextmanager
def open_file(stream: IO[bytes]) -> Iterator[File]:
    """Open a file that refers to no other. Whatever its contents break in the block becomes a ValueError."""
    h5py, file = require("h5py", "hdf5"), File()
    with refusing_damage(lambda: file.where), h5py.File(stream, "r") as file.root:
        links: dict[str, Any] = {}
        file.root.visititems_links(links.__setitem__)
        for path, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                raise ValueError(f"{path!r} is a link to another file, and such links are never followed")
        file.paths = [path for path in links if not path.startswith("#")]  # MATLAB keeps cells in #refs#.
        for path in links:  # Any of them may be reached through a group that has a second name.
            file.node(path)
        file.where = "offset 0"
        yield file


def read(source: Source) -> dict[str, Array]:
    """Return every matrix by its path. One that is stored by columns is lazily transposed."""
    found: dict[str, Array] = {}
    with open_file(source.random_access()[0]) as file:
        for path in file.paths:
            if source.head.startswith(b"MATLAB"):
                storage = _from_matlab(file.node(path))
            else:
                matrix = describe(file.node(path))
                storage = None if matrix is None else matrix.read()
            if storage is not None:
                found[path] = assemble.adopt(storage)
    if len(found) == 1 and f"{min(found)}/barcodes" in file.paths:  # Cell Ranger 2 names it by its genome.
        return {"matrix": found.popitem()[1]}
    return found
