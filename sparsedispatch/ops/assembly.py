"""Operators that assemble a csr from blocks or from diagonals."""

import operator
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np

from ..algorithms import assembly
from ..algorithms.assembly import Corner, diagonal_length
from ..algorithms.guard import EXPLICIT
from ..core.decision import Decision, Layout, Mode
from ..core.handle import PYTHON_SCALARS, to_storage
from ..core.operator import Bound, Operator, PerOperand, also_dense, declare
from ..storage import Dense, NDArray, Shape, Spec, Storage, check_shape
from .products.kronecker import matrix_shape
from .products.rule import all_stored_only, stored_as
from .reductions.totals import sum as total
from .shapes.diagonals import diagonal
from .shapes.join import concatenate
from .shapes.rearrange import reshape_gradient

__all__ = ["block", "block_diag", "diags"]

# From the operands and the parameters: the top left corner of each, and the shape of the result.
Arrangement: TypeAlias = Callable[..., tuple[list[Corner], Shape]]


def _listed(items: Any, name: str) -> list[Any]:
    if isinstance(items, str | dict) or not np.iterable(items):
        raise TypeError(f"{name} must be a sequence, not {type(items).__name__}")
    return list(items)


def _operands(items: Sequence[Any]) -> list[Any]:
    """Return arrays, among which Python's numbers take the dtype of the others."""
    if not items:
        raise ValueError("need at least one array")
    if PYTHON_SCALARS.isdisjoint(map(type, items)):
        return list(items)
    kinds = (x if type(x) in PYTHON_SCALARS or hasattr(x, "dtype") else to_storage(x) for x in items)
    dtype = np.result_type(*(getattr(x, "dtype", x) for x in kinds))
    return [np.array(x, dtype) if type(x) in PYTHON_SCALARS else x for x in items]


def _common_dtype(arrays: Sequence[Any]) -> np.dtype[Any]:
    return np.result_type(*{x.dtype for x in arrays})


def _assembling(
    name: str, reason: str, describe: Callable[..., Layout], build: Any, **fields: Any
) -> Operator:
    """Declare an operator whose result is ``build(storages, out, guard, **params)`` for any operands."""

    def of_dense(*arrays: NDArray, **params: Any) -> Storage:
        found: Storage = build(
            list(map(Dense, arrays)), Spec(*describe(*arrays, **params)[:2]), EXPLICIT, **params
        )
        return found

    return declare(
        Operator(
            name=name,
            dense=of_dense,
            describe=describe,
            rule=also_dense(lambda *arrays, **params: Decision(Mode.FComputeEx, "csr", reason)),
            kernel=lambda call, *arrays, **params: build(arrays, call.out, call, **params),
            **fields,
        )
    )


def _placing(name: str, arrange: Arrangement, **fields: Any) -> Operator:
    def gradient(position: int, grad: Any, out: Any, *blocks: Any, **params: Any) -> Any:
        (top, left), own = arrange(blocks, **params)[0][position], blocks[position]
        height, width = matrix_shape(own)
        return reshape_gradient(grad[top : top + height, left : left + width], own)

    return _assembling(
        name,
        "the entries of the blocks are copied to their places",
        lambda *blocks, **params: Layout(check_shape(arrange(blocks, **params)[1]), _common_dtype(blocks)),
        lambda blocks, out, guard, **params: assembly.from_blocks(
            blocks, arrange(blocks, **params)[0], out, guard
        ),
        nnz_bound=lambda out, *blocks, **params: stored_as(out, sum(x.stored for x in blocks)),
        grads=PerOperand(gradient),
        pattern_suffices=all_stored_only,
        **fields,
    )


def _block_arguments(rows: Any) -> Bound:
    grid = _listed(rows, "rows")
    if not all(
        isinstance(row, list | tuple) or getattr(row, "dtype", None) == np.dtype(object) for row in grid
    ):
        raise TypeError("rows must be a list of lists of blocks, as in [[a, b], [None, c]]")
    if len(lengths := set(map(len, grid))) > 1:
        raise ValueError(f"rows must have equally many blocks, not {sorted(lengths)}: None is a zero block")
    cells = {(i, j): x for i, row in enumerate(grid) for j, x in enumerate(row) if x is not None}
    return _operands(list(cells.values())), {"cells": tuple(cells)}


def _edges(blocks: Sequence[Any], cells: Sequence[Corner], axis: int) -> list[int]:
    """Return where each row (axis 0) or column of a grid starts, and where the last ends."""
    sizes: dict[int, int] = {}
    for x, cell in zip(blocks, cells, strict=True):
        size = matrix_shape(x)[axis]
        if (others := sizes.setdefault(cell[axis], size)) != size:
            line = ("row", "column")[axis]
            raise ValueError(f"block {list(cell)} has {size} {line}s, but another in its {line} has {others}")
    return list(accumulate((sizes.get(line, 0) for line in range(max(sizes) + 1)), initial=0))


def _in_a_grid(blocks: Sequence[Any], cells: Sequence[Corner]) -> tuple[list[Corner], Shape]:
    tops, lefts = _edges(blocks, cells, 0), _edges(blocks, cells, 1)
    return [(tops[i], lefts[j]) for i, j in cells], (tops[-1], lefts[-1])


def _corner_to_corner(blocks: Sequence[Any]) -> tuple[list[Corner], Shape]:
    heights, widths = zip(*map(matrix_shape, blocks), strict=True)
    *corners, end = zip(accumulate(heights, initial=0), accumulate(widths, initial=0), strict=True)
    return corners, end


block = _placing(
    "block",
    _in_a_grid,
    summary="The csr of a grid of blocks, given row by row. `None` is a block of zeros.",
    bind=_block_arguments,
    example=lambda a, b: (([[a, None], [None, b]],), {}),
)
block_diag = _placing(
    "block_diag",
    _corner_to_corner,
    summary="The csr that has these blocks along its diagonal.",
    bind=lambda arrays: (_operands(_listed(arrays, "arrays")), {}),
    example=lambda a, b: (([a, b],), {}),
)


def _diags_arguments(diagonals: Any, offsets: Any = 0, shape: Any = None) -> Bound:
    if np.iterable(offsets):
        places, vectors = tuple(map(operator.index, offsets)), _listed(diagonals, "diagonals")
    else:
        is_nested = isinstance(diagonals, list | tuple) and diagonals and np.ndim(diagonals[0])
        places, vectors = (operator.index(offsets),), list(diagonals) if is_nested else [diagonals]
    if len(vectors) != len(places):
        raise ValueError(f"there are {len(vectors)} diagonals, but {len(places)} offsets")
    if len(set(places)) < len(places):
        raise ValueError(f"offsets must differ, and are {list(places)}")
    return _operands(vectors), {"offsets": places, "shape": None if shape is None else check_shape(shape)}


def _describe_diags(*diagonals: Any, offsets: tuple[int, ...], shape: Shape | None) -> Layout:
    if shape is None:
        if not diagonals[0].ndim:
            raise ValueError("the first diagonal is a number, so shape must be given")
        shape = (diagonals[0].size + abs(offsets[0]),) * 2
    if len(shape) != 2:
        raise ValueError(f"shape must have two axes, not {shape}")
    for x, offset in zip(diagonals, offsets, strict=True):
        if (length := diagonal_length(shape, offset)) < 0:
            raise ValueError(f"offset {offset} is outside a matrix of shape {shape}")
        if x.ndim > 1 and (x.ndim > 2 or 1 not in x.shape):
            raise ValueError(f"diagonal {offset} must be a vector, a row or a column, not of shape {x.shape}")
        if x.size != 1 and x.size < length:
            raise ValueError(f"diagonal {offset} of shape {shape} needs {length} values or one, not {x.size}")
    return Layout(shape, _common_dtype(diagonals))


def _stored_on_diagonals(out: Spec, *diagonals: Spec, offsets: tuple[int, ...], shape: Any) -> int:
    lengths = (diagonal_length(out.shape, offset) for offset in offsets)
    counts = (min(n, x.stored) if x.size > 1 else n for x, n in zip(diagonals, lengths, strict=True))
    return stored_as(out, sum(counts))


def _diags_gradient(position: int, grad: Any, out: Any, *diagonals: Any, offsets: Any, shape: Any) -> Any:
    found, own = diagonal(grad, offsets[position]), diagonals[position]
    if own.size == 1:
        found = total(found)
    elif found.size < own.size:
        found = concatenate([found, np.zeros(own.size - found.size, found.dtype)])
    return reshape_gradient(found, own)


def _keeps_every_value(flags: Sequence[bool | None], out: Any, *diagonals: Any, **params: Any) -> bool:
    return all(flag is not False or x.stype == "dense" for flag, x in zip(flags, diagonals, strict=True))


diags = _assembling(
    "diags",
    "only the diagonals are written",
    _describe_diags,
    lambda diagonals, out, guard, offsets, shape: assembly.on_diagonals(diagonals, offsets, out, guard),
    summary="The csr with these diagonals, which are above the main one at positive `offsets`.",
    bind=_diags_arguments,
    nnz_bound=_stored_on_diagonals,
    grads=PerOperand(_diags_gradient),
    pattern_suffices=_keeps_every_value,
    example=lambda x: ((Spec((1, *x.shape[-1:]), x.dtype, x.stype) if x.ndim == 2 else x,), {}),
)
