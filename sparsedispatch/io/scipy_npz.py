"""The files of ``scipy.sparse.save_npz``.

``load_npz`` hands unchecked indices to compiled code, so the members are validated and converted here.
"""

import math

import numpy as np

from ..algorithms import build
from ..storage import NDArray, Shape, Storage, as_values, check_shape
from . import assemble
from .archive import Archive


def _indices(archive: Archive, name: str, ndim: int = 1) -> NDArray:
    found = archive.take(name)
    if found.dtype.kind not in "iu" or found.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-D integers, not {found.dtype} of shape {found.shape}")
    return found


def _pattern(archive: Archive) -> dict[str, NDArray]:
    return {name: _indices(archive, name) for name in ("indices", "indptr")}


def _coo(archive: Archive, data: NDArray, shape: Shape) -> Storage:
    if "coords" in archive.names:
        coordinates = list(_indices(archive, "coords", 2)[: len(shape) + 1])
    else:
        coordinates = [_indices(archive, "row"), _indices(archive, "col")][-len(shape) :]
    if not shape or len(coordinates) != len(shape) or data.ndim != 1:
        raise ValueError(f"the coordinates and values do not fit shape {shape}")
    if len(shape) == 2:
        return assemble.from_coordinates(data, coordinates, shape)
    rows = len(np.unique(coordinates[0]))
    assemble.check_implied(rows * math.prod(shape[1:]) * data.itemsize, f"{rows} dense rows")
    return build.rows_from_coordinates(data, coordinates, shape)


def _bsr(archive: Archive, data: NDArray, shape: Shape) -> Storage:
    if data.ndim != 3 or 0 in data.shape[1:] or shape[0] % data.shape[1] or shape[1] % data.shape[2]:
        raise ValueError(f"blocks of shape {data.shape[1:]} do not tile shape {shape}")
    _, height, width = data.shape
    grid = shape[0] // height, shape[1] // width
    build.csr_from_buffers(np.zeros(len(data), bool), **(pattern := _pattern(archive)), shape=grid)
    tops = np.arange(grid[0]).repeat(np.diff(pattern["indptr"]).astype(np.int64)) * height
    lefts = pattern["indices"].astype(np.int64) * width
    block, row, column = np.unravel_index(np.arange(data.size), data.shape)
    return assemble.from_coordinates(data.ravel(), (tops[block] + row, lefts[block] + column), shape)


def _dia(archive: Archive, data: NDArray, shape: Shape) -> Storage:
    offsets = _indices(archive, "offsets").astype(np.int64)
    if data.ndim != 2 or len(data) != len(offsets):
        raise ValueError(f"data of shape {data.shape} does not fit {len(offsets)} diagonals")
    diagonals, columns = np.nonzero(data[:, : shape[1]])  # Zeros are padding.
    rows = columns - offsets[diagonals]
    inside = (rows >= 0) & (rows < shape[0])
    return assemble.from_coordinates(data[diagonals, columns][inside], (rows[inside], columns[inside]), shape)


def read(archive: Archive) -> Storage:
    """Return a matrix as csr (csc is lazily transposed), and any other number of axes as row_sparse."""
    if "format" not in archive.names:
        raise ValueError(
            f"this zip file holds {archive.names[:5]}, and is not from sparsedispatch.save or "
            "scipy.sparse.save_npz: read plain arrays with numpy.load, and unzip anything else"
        )
    layout = archive.take("format").item()
    layout = layout.decode() if isinstance(layout, bytes) else layout
    shape = check_shape(_indices(archive, "shape").tolist())
    data = as_values(archive.take("data"))
    if layout == "coo":
        return _coo(archive, data, shape)
    if layout == "csr" and len(shape) == 1:
        row = build.csr_from_buffers(data, **_pattern(archive), shape=(1, *shape))
        return build.rows_from_buffers(row.data, row.indices, shape)
    if layout not in ("csr", "csc", "bsr", "dia") or len(shape) != 2:
        raise ValueError(f"SciPy has no format {layout!r} of shape {shape}")
    if layout in ("bsr", "dia"):
        return (_bsr if layout == "bsr" else _dia)(archive, data, shape)
    return build.from_buffers("csr", {"data": data, **_pattern(archive)}, shape, layout == "csc")
