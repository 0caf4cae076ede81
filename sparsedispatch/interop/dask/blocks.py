"""Row-blocked arrays, and their products."""

import itertools
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.dispatch import nannumel_lookup, numel_lookup
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from ... import ops
from ...arrays import Array, array, asarray, zeros
from ...autograd import pause, warn_leaving
from ...core.infer import explain
from ...io.libsvm import check_count
from ...storage import Spec
from .workers import with_config

_FAN_IN = 4  # parts that one task of a tree sum adds


def _count_numbers(x: Array, **options: Any) -> Any:
    """Count what is not nan, for ``nanmean``. Dask's own way inverts a sparse mask, which fills it in."""
    return numel_lookup(x, **options) - ops.sum(ops.isnan(x), **options)


da.register_chunk_type(Array)
nannumel_lookup.register(Array, _count_numbers)


def fresh_name(prefix: str) -> str:
    """Name a layer. Hashing would read all the data, and would miss the settings that its tasks carry."""
    return f"{prefix}-{uuid.uuid4().hex}"


def row_blocked(name: str, graph: Any, rows: Sequence[int], like: Spec) -> Any:
    """Return the Dask array of blocks with these row counts, and otherwise `like` an array."""
    chunks = (tuple(rows), *((length,) for length in like.shape[1:]))
    return da.Array(graph, name, chunks, meta=zeros((0,) * like.ndim, like.dtype, like.stype))


def _split(x: Array, rows: Sequence[int]) -> Any:
    name, graph = fresh_name("array"), {}
    warn_leaving(x, "Dask")
    with pause():
        for block, (start, stop) in enumerate(itertools.pairwise([0, *itertools.accumulate(rows)])):
            key = (name, block, *[0] * (x.ndim - 1))
            graph[key] = DataNode(key, array(x[start:stop]))
    return row_blocked(name, graph, rows, x.spec)


def from_array(x: Any, rows_per_chunk: int) -> Any:
    """Return a Dask array whose chunks are copies of the rows of `x`, in its storage type."""
    if isinstance(x, da.Array):
        raise TypeError("from_array: x is a Dask array already; use x.rechunk or x.map_blocks")
    step, x = check_count("rows_per_chunk", rows_per_chunk, 1), asarray(x)
    if not x.ndim:
        raise ValueError("from_array: a 0-d array has no rows to split")
    x = x.tostype("csr") if x.transposed else x
    return _split(x, [min(step, len(x) - start) for start in range(0, len(x), step)] or [0])


def _description(x: Any) -> Spec:
    meta = x._meta if isinstance(x, da.Array) else x
    if np.isnan(x.shape).any():
        raise ValueError("matmul: the chunk sizes are unknown; call .compute_chunk_sizes() first")
    if x.ndim not in (1, 2):
        raise ValueError(f"matmul: operands must be vectors or matrices, not of shape {x.shape}")
    return Spec(
        x.shape, x.dtype, getattr(meta, "stype", "dense"), transposed=getattr(meta, "transposed", False)
    )


def _tree_sum(
    graph: dict[Any, Any], key: tuple[Any, ...], parts: list[Task], add: Callable[..., Any]
) -> None:
    """Put the sum of `parts` under `key`. The order of additions is fixed, so the bits are too."""
    level = 0
    while len(parts) > 1:
        graph.update((part.key, part) for part in parts)
        groups = (parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN))
        parts = [
            Task((f"sum-{key[0]}", *key[1:], level, number), add, *(TaskRef(part.key) for part in group))
            for number, group in enumerate(groups)
        ]
        level += 1
    graph[key] = Task(key, parts[0].func, *parts[0].args)


def matmul(a: Any, b: Any) -> Any:
    """Return ``a @ b`` block by block, for vectors and matrices. One of them may be a local array.

    With a row-blocked `x`, ``matmul(x, w)`` is row-blocked, and ``matmul(x.T, g)`` is a tree sum of
    row_sparse parts.
    """
    a, b = (x if isinstance(x, da.Array) else asarray(x) for x in (a, b))
    out = explain(ops.matmul, (_description(a), _description(b)), {}, None, None).out
    assert out is not None
    if not isinstance(a, da.Array):
        cuts = b.chunks[0] if isinstance(b, da.Array) else a.shape[-1:]
        # A lazy transpose stays one in each block, so that its parts are row_sparse.
        a = _split(a.T, cuts).T if a.transposed else _split(a, [len(a)]).rechunk({-1: cuts})
    inner = a.chunks[-1]
    b = b.rechunk({0: inner}) if isinstance(b, da.Array) else _split(b, inner)

    name, graph = fresh_name("matmul"), dict[Any, Any]()
    multiply, add = with_config(ops.matmul), with_config(ops.add_n)
    for rows, columns in itertools.product(np.ndindex(a.numblocks[:-1]), np.ndindex(b.numblocks[1:])):
        parts = [
            Task(
                (f"part-{name}", *rows, k, *columns),
                multiply,
                TaskRef((a.name, *rows, k)),
                TaskRef((b.name, k, *columns)),
            )
            for k in range(len(inner))
        ]
        _tree_sum(graph, (name, *rows, *columns), parts, add)
    layers = HighLevelGraph.from_collections(name, graph, dependencies=[a, b])
    meta = zeros((0,) * out.ndim, out.dtype, out.stype)
    return da.Array(layers, name, (*a.chunks[:-1], *b.chunks[1:]), meta=meta)
