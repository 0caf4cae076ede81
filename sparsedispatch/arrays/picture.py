"""An Array's sparsity pattern, as a notebook shows it. Drawing makes no call, and builds no transpose."""

import base64
import math
import struct
import zlib

import numpy as np

from .. import markup
from ..storage import Csc, Csr, NDArray, Rows, Storage

CELLS = 128  # along each axis, at most
_READS = 1 << 14  # entries read for one band of rows, at most
_PIXELS = 256  # of the longer side
_LEAST_PIXELS = 32  # of the shorter side
_INK = (47, 129, 247)


def _edges(length: int) -> NDArray:
    """Return where each cell of an axis starts, and its end."""
    cells = min(length, CELLS)
    return np.array([length * k // cells for k in range(cells + 1)])


def _cells(edges: NDArray, ids: NDArray) -> NDArray:
    return np.bincount(edges.searchsorted(ids, "right") - 1, minlength=len(edges) - 1)


def _picks(start: int, stop: int, most: int) -> NDArray:
    """Return all of a range, or one place from each of `most` equal parts: a stride could miss a stripe."""
    if stop - start <= most:
        return np.arange(start, stop)
    offsets = (np.arange(most) + np.random.default_rng(start).random(most)) * ((stop - start) / most)
    return np.minimum(start + offsets.astype(np.int64), stop - 1)


def filled(x: Storage) -> tuple[NDArray, bool]:
    """Return the share of each cell that is stored (if dense, not zero), and whether it is an estimate.

    Later axes of a row_sparse count as columns. A dense array has two axes.
    """
    if isinstance(x, Csc):
        shares, is_estimate = filled(x.T)
        return shares.T, is_estimate
    rows, columns = _edges(x.shape[0]), _edges(math.prod(x.shape[1:]))
    heights, widths = np.diff(rows).astype(float), np.diff(columns).astype(float)
    if isinstance(x, Rows):
        # In the ids' own type, as NumPy would otherwise convert them all.
        counts = np.diff(x.indices.searchsorted(rows.astype(x.indices.dtype)))
        return np.outer(counts / heights, np.ones(len(widths))), False
    if isinstance(x, Csr):
        bounds = x.indptr[rows].tolist()
        shares = np.zeros((len(heights), len(widths)))
        for band, share in enumerate(shares):
            slots = _picks(bounds[band], bounds[band + 1], _READS)
            weight = (bounds[band + 1] - bounds[band]) / max(len(slots), 1)
            share += _cells(columns, x.indices[slots]) * weight
        return shares / np.outer(heights, widths), bool(np.diff(bounds).max() > _READS)
    down, across = (_picks(0, length, 8 * CELLS) for length in x.shape)
    shares = (x.data[np.ix_(down, across)] != 0).astype(float)
    is_estimate = shares.size < x.size
    for edges, picked in ((rows, down), (columns, across)):
        sums = np.add.reduceat(shares, picked.searchsorted(edges[:-1]))
        shares = (sums / _cells(edges, picked)[:, None]).T
    return shares, is_estimate


def _png(shares: NDArray) -> bytes:
    """Encode cells as one colour of varying opacity, which shows on a light page and on a dark one."""
    pixels = np.empty((*shares.shape, 4), np.uint8)
    pixels[..., :3] = _INK
    pixels[..., 3] = np.where(shares > 0, 80 + 175 * np.sqrt(shares / (shares.max() or 1)), 0)
    lines = b"".join(b"\0" + line.tobytes() for line in pixels)
    header = struct.pack(">IIBBBBB", *shares.shape[::-1], 8, 6, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def as_html(x: Storage, text: str) -> str:
    """Return `text`, an array's repr, with a picture of its pattern if it has one."""
    if not x.size or not x.has_values or (x.stype == "dense" and x.ndim != 2):
        return markup.render("array.html", text=text)
    shares, is_estimate = filled(x.entries)
    extents = x.shape[0], x.size // x.shape[0]
    height, width = (max(_LEAST_PIXELS, _PIXELS * extent // max(extents)) for extent in extents)
    what = "non-zero" if x.stype == "dense" else "stored"
    image = {"png": base64.b64encode(_png(shares)).decode(), "width": width, "height": height}
    caption = {"what": what, "fullest": min(shares.max(), 1), "is_estimate": is_estimate}
    return markup.render("array.html", text=text, **image, **caption)
