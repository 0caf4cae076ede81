"""The kernels of the graph operators. Each takes a csr and dense buffers, on the host or on a device."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...algorithms import graph
from ...algorithms.guard import Guard
from ...core.call import Call
from ...storage import Csc, Csr, Dense, NDArray, Spec, Storage

_WIDER: dict[str, np.dtype[Any]] = {"e": np.dtype(np.float32), "?": np.dtype(np.uint8)}


def _working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype that a result is computed in."""
    return _WIDER.get(dtype.char, dtype)


def _counted(name: str, values: NDArray, x: Csr) -> NDArray:
    if len(values) != x.nnz:
        raise ValueError(
            f"{name} has shape {values.shape}, but must have a row for each of the {x.nnz} stored "
            "entries of x"
        )
    return values


def run(
    compute: Callable[..., Storage], out: Spec, guard: Guard, x: Storage, *values: Storage, **params: Any
) -> Storage:
    """Call one of the functions below, and round its result to the dtype of `out`."""
    if compute is aggregate and isinstance(x, Csc) and len(values) == 1 and params["reduce"] == "sum":
        # With its own values, a lazy transpose is summed as it is stored, and need not be built.
        compute, x, values = transposed, x.T, (*values, Dense(x.data))
    result = compute(out, guard, graph.as_pattern(x, guard), *(value.data for value in values), **params)
    return result if result.dtype == out.dtype else result.with_data(result.data.astype(out.dtype))


def as_kernel(compute: Callable[..., Storage]) -> Callable[..., Storage]:
    """Return one of the functions below as an operator's kernel."""

    @functools.wraps(compute)
    def kernel(call: Call, *operands: Storage, **params: Any) -> Storage:
        return run(compute, call.out, call, *operands, **params)

    return kernel


def aggregate(
    out: Spec,
    guard: Guard,
    x: Csr,
    h: NDArray,
    weights: NDArray | None = None,
    winners: NDArray | None = None,
    *,
    reduce: str,
) -> Storage:
    weights = x.data if weights is None else _counted("weights", weights, x)
    return Dense(graph.aggregate(x, h, weights, winners, reduce, _working_type(out.dtype)))


def winners(out: Spec, guard: Guard, x: Csr, h: NDArray, weights: NDArray, *, reduce: str) -> Storage:
    dtype = _working_type(np.promote_types(h.dtype, weights.dtype))
    return Dense(graph.find_winners(x, h, weights, reduce, dtype))


def transposed(
    out: Spec,
    guard: Guard,
    x: Csr,
    grad: NDArray,
    weights: NDArray,
    winners: NDArray | None = None,
    *,
    reduce: str,
) -> Storage:
    dtype = _working_type(out.dtype)
    if out.stype == "dense":
        return Dense(graph.aggregate_transposed(x, grad, weights, winners, reduce, dtype))
    return graph.aggregate_transposed_rows(x, grad, weights, winners, reduce, dtype, guard)


def edges(
    out: Spec,
    guard: Guard,
    x: Csr,
    a: NDArray,
    b: NDArray,
    winners: NDArray | None = None,
    *,
    reduce: str = "sum",
    head_axes: int | None = None,
) -> Storage:
    heads, dtype = out.shape[1:], _working_type(out.dtype)
    guard.reserve(x.nnz * math.prod(heads) * dtype.itemsize, "the edge values")
    return Dense(graph.edge_dot(x, a, b, winners, heads, reduce, dtype))


def softmax(out: Spec, guard: Guard, x: Csr, scores: NDArray) -> Storage:
    return Dense(graph.edge_softmax(x, _counted("scores", scores, x), _working_type(out.dtype)))


def softmax_gradient(out: Spec, guard: Guard, x: Csr, shares: NDArray, grad: NDArray) -> Storage:
    return Dense(graph.edge_softmax_gradient(x, shares, grad, _working_type(out.dtype)))
