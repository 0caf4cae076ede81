"""MXNet 1.9.1's operators, written as calls of ours. Each takes its inputs, and its attributes by name."""

from collections.abc import Callable
from typing import Any

import numpy as np

import sparsedispatch as sd

Function = Callable[..., Any]

_BINARY = {
    **{name: name for name in ("add", "mod", "maximum", "minimum", "hypot", "power", "equal", "not_equal")},
    **{name: name for name in ("greater", "greater_equal", "logical_and", "logical_or", "logical_xor")},
    "plus": "add",
    "sub": "subtract",
    "minus": "subtract",
    "mul": "multiply",
    "div": "divide",
    "lesser": "less",
    "lesser_equal": "less_equal",
}


def _reduction(op: Function) -> Function:
    def reduce(x: sd.Array, axis: Any = None, exclude: bool = False, **attrs: Any) -> Any:
        if exclude:
            axis = [other for other in range(x.ndim) if other != axis]
        return op(x, axis=tuple(axis) if isinstance(axis, list) else axis, **attrs)

    return reduce


def _dot(a: sd.Array, b: sd.Array, transpose_a: bool, transpose_b: bool, forward_stype: Any = None) -> Any:
    return sd.matmul(a.T if transpose_a else a, b.T if transpose_b else b, stype=forward_stype)


def _slice(x: sd.Array, begin: list[Any], end: list[Any], step: list[Any] | None = None) -> Any:
    return x[tuple(map(slice, begin, end, step or [None] * len(begin)))]


def _embedding(ids: sd.Array, weight: sd.Array, **attrs: Any) -> Any:
    return sd.take(weight, ids, axis=0)


def _fully_connected(x: sd.Array, weight: sd.Array, bias: sd.Array | None = None, **attrs: Any) -> Any:
    return x @ weight.T if bias is None else x @ weight.T + bias.reshape(-1)


def _copy_to(x: sd.Array, out: str) -> Any:
    return x.tostype(out)


def _binary_forms(name: str, op: Function) -> dict[str, Function]:
    return {
        **dict.fromkeys((name, f"elemwise_{name}", f"broadcast_{name}"), op),
        f"{name}_scalar": lambda x, scalar: op(x, scalar),
        f"r{name}_scalar": lambda x, scalar: op(scalar, x),
    }


CALLS: dict[str, Function] = {
    **{name: _reduction(getattr(sd, name)) for name in ("sum", "mean", "square_sum", "norm")},
    **{
        form: call
        for name, ours in _BINARY.items()
        for form, call in _binary_forms(name, getattr(sd, ours)).items()
    },
    "grad_add": sd.add,
    "dot": _dot,
    "slice": _slice,
    "slice_axis": lambda x, axis, begin, end: x[(slice(None),) * axis + (slice(begin, end),)],
    "concat": lambda *xs, dim: sd.concatenate(xs, axis=dim),
    "reshape": lambda x, shape: x.reshape(shape),
    "flatten": lambda x: x.reshape(len(x), -1),
    "cast": lambda x, dtype: x.astype(dtype),
    "copyto": _copy_to,
    "boolean_mask": lambda x, mask: x[mask != 0],
    "where": lambda cond, x, y: sd.where(cond, x, y, axis=0 if cond.ndim < x.ndim else None),
    "Embedding": _embedding,
    "SparseEmbedding": _embedding,
    "FullyConnected": _fully_connected,
    "Activation": lambda x, act_type: getattr(sd, act_type)(x),
}

# The positions of the inputs that hold indices.
INDICES = {"take": 1, "retain": 1, "pick": 1, "index_copy": 1, "Embedding": 0, "SparseEmbedding": 0}


def is_update(name: str) -> bool:
    """Tell MXNet's optimizer steps, which take their state as inputs where our optimizers own it."""
    return name.endswith("_update") or name.startswith("optimizer.")


def translate(name: str) -> Function | None:
    """Return our equivalent of an MXNet operator, if there is one."""
    return None if is_update(name) else CALLS.get(name) or sd.operators().get(name)


def recorded_array(record: dict[str, Any]) -> sd.Array:
    """Build an array that was recorded from MXNet, with its stored zeros."""
    values = np.array(record["dense"], record["dtype"]).reshape(record["shape"])
    if record["stype"] == "dense":
        return sd.array(values)
    indices = np.array(record["indices"], np.int64)
    if record["stype"] == "row_sparse":
        return sd.row_sparse((values[indices], indices), shape=values.shape)
    rows = np.repeat(np.arange(len(values)), np.diff(record["indptr"]))
    return sd.csr((values[rows, indices], indices, record["indptr"]), shape=values.shape)
