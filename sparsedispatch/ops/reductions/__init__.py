"""Reductions."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ... import ops
from ...core.decision import Layout
from ...core.operator import Operator, declare
from ...core.rules import dense_result
from ...kernels import convert
from ...storage import Dense, Rows

__all__ = ["mean", "sum"]


def _bind(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return (a,), {"axis": axis, "dtype": None if dtype is None else np.dtype(dtype), "keepdims": keepdims}


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def _declare(function: Any) -> Operator:
    def describe(x: Any, axis: Any, dtype: Any, keepdims: bool) -> Layout:
        axes = _axes(axis, x.ndim)
        shape = tuple(1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes)
        return Layout(shape, function(np.zeros(1, x.dtype), dtype=dtype).dtype)

    def kernel(call: Any, x: Any, axis: Any, dtype: Any, keepdims: bool) -> Dense:
        axes = _axes(axis, x.ndim)
        out = np.zeros([1 if k in axes else n for k, n in enumerate(x.shape)], call.out.dtype)
        if isinstance(x, Rows):
            out[slice(None) if 0 in axes else x.indices] = x.data.sum(axes, out.dtype, keepdims=True)
        else:
            at = tuple(ids * (k not in axes) for k, ids in enumerate(convert.coordinates(x)))
            np.add.at(out, at, x.data.astype(out.dtype))
        if function is np.mean:
            out = (out / math.prod(x.shape[k] for k in axes)).astype(out.dtype)
        return Dense(out.reshape(call.out.shape))

    def gradient(grad: Any, out: Any, x: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
        axes = _axes(axis, x.ndim)
        if function is np.mean:
            grad = grad / math.prod(x.shape[k] for k in axes)
        if keepdims or axes == tuple(range(len(axes))):
            return ops.broadcast_to(grad, x.shape)
        return ops.broadcast_to(ops.expand_dims(grad, axes), x.shape)

    return declare(
        Operator(
            name=function.__name__,
            bind=_bind,
            dense=function,
            describe=describe,
            rule=dense_result(),
            kernel=kernel,
            grads=(gradient,),
        )
    )


sum = _declare(np.sum)
mean = _declare(np.mean)
