"""Matrices made of blocks and of diagonals."""

import numpy as np
from hypothesis import strategies as st

from ..support.operands import DTYPES, operands
from . import Case

SIDES = st.sampled_from([2, 3, 1, 2, 3, 1, 0])
STYPES = st.sampled_from([None] * 6 + ["dense", "row_sparse"])


def _blocks(height, width, dtypes):
    shapes = [(height, width)] * 3 + [(width,)] * (height == 1) + [()] * (height == width == 1)
    return st.sampled_from(shapes).flatmap(lambda shape: operands(shape, dtypes))


def _placed(blocks, corners, shape):
    out = np.zeros(shape, np.result_type(*blocks))
    for x, (top, left) in zip(map(np.atleast_2d, blocks), corners, strict=True):
        out[top : top + x.shape[0], left : left + x.shape[1]] = x
    return out


@st.composite
def grids(draw):
    heights, widths = (draw(st.lists(SIDES, min_size=1, max_size=3)) for _ in range(2))
    cells = [(i, j) for i in range(len(heights)) for j in range(len(widths))]
    cells = [cell for cell in cells if draw(st.booleans())] or cells[:1]
    rows = [[None] * len(widths) for _ in heights]
    for i, j in cells:
        rows[i][j] = draw(_blocks(heights[i], widths[j], DTYPES))
    tops, lefts = (
        np.cumsum([0, *(side * any(cell[axis] == k for cell in cells) for k, side in enumerate(sides))])
        for axis, sides in enumerate((heights, widths))
    )
    corners, shape = [(tops[i], lefts[j]) for i, j in cells], (tops[-1], lefts[-1])
    return Case(
        lambda rows: _placed([rows[i][j] for i, j in cells], corners, shape), (rows,), stype=draw(STYPES)
    )


@st.composite
def stairs(draw):
    shapes = draw(st.lists(st.tuples(SIDES, SIDES), min_size=1, max_size=4))
    *corners, end = np.cumsum([(0, 0), *shapes], axis=0)
    blocks = [draw(_blocks(*shape, DTYPES)) for shape in shapes]
    return Case(lambda blocks: _placed(blocks, corners, end), (blocks,), stype=draw(STYPES))


def _banded(diagonals, offsets, shape):
    out = np.zeros(shape, np.result_type(*diagonals))
    for values, offset in zip(diagonals, offsets, strict=True):
        rows, columns = np.eye(*shape, offset).nonzero()
        out[rows, columns] = values.ravel()[: len(rows)]
    return out


@st.composite
def bands(draw):
    shape = draw(SIDES) + 1, draw(SIDES) + draw(SIDES)
    offsets = draw(st.lists(st.integers(-shape[0], shape[1]), min_size=1, max_size=4, unique=True))
    stypes, diagonals = draw(st.sampled_from([("dense",), None])), []
    for offset in offsets:
        n = np.count_nonzero(np.eye(*shape, offset))
        own = draw(st.sampled_from([(n,), (n,), (), (1,), (n + 2,), (1, n), (n, 1)]))
        diagonals.append(draw(operands(own, stypes=stypes)))
    return Case(_banded, (diagonals, offsets, shape), stype=draw(STYPES))


CASES = {"block": grids(), "block_diag": stairs(), "diags": bands()}
