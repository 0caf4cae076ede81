"""A call of each function of ``interop.torch``, beside the same in dense PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from sparsedispatch.interop.torch import aggregate, edge_dot, edge_softmax, matmul

_FOLDS = {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}


class Layer(NamedTuple):
    call: Callable  # takes the csr, and then the tensors
    reference: Callable
    shapes: Callable  # of the tensors, given the counts of rows, columns and entries

    def inputs(self, x, dtype=torch.float64, device="cpu"):
        rng = np.random.default_rng(0)
        values = [rng.standard_normal(shape) for shape in self.shapes(*x.shape, x.nnz)]
        return [torch.tensor(v, dtype=dtype, device=device, requires_grad=True) for v in values]


def _rows(x, values):
    return values.split(np.diff(x.indptr).tolist())


def _aggregate(x, h, weights=None, *, reduce):
    weights = torch.tensor(x.data, dtype=h.dtype) if weights is None else weights
    terms = weights.reshape(weights.shape + (1,) * (h.ndim - weights.ndim)) * h[x.indices.tolist()]
    return torch.stack([_FOLDS[reduce](row, 0) if len(row) else row.sum(0) for row in _rows(x, terms)])


def _edge_dot(x, a, b):
    rows = np.arange(x.shape[0]).repeat(np.diff(x.indptr))
    return (a[rows.tolist()] * b[x.indices.tolist()]).sum(-1)


def _weighted(reduce):
    return Layer(
        lambda x, h, weights: aggregate(x, h, reduce, weights),
        partial(_aggregate, reduce=reduce),
        lambda rows, columns, entries: [(columns, 2, 3), (entries, 2)],
    )


LAYERS = {
    "matmul": Layer(
        matmul,
        lambda x, weight: torch.tensor(x.to_numpy(), dtype=weight.dtype) @ weight,
        lambda rows, columns, entries: [(columns, 2)],
    ),
    "stored values": Layer(
        partial(aggregate, reduce="max"),
        partial(_aggregate, reduce="max"),
        lambda rows, columns, entries: [(columns,)],
    ),
    **{reduce: _weighted(reduce) for reduce in _FOLDS},
    "edge_dot": Layer(edge_dot, _edge_dot, lambda rows, columns, entries: [(rows, 2, 3), (columns, 2, 3)]),
    "edge_softmax": Layer(
        edge_softmax,
        lambda x, scores: torch.cat([row.softmax(0) for row in _rows(x, scores)]),
        lambda rows, columns, entries: [(entries, 2)],
    ),
}


def both_passes(function, inputs):
    """Return a function's result and the gradients of its inputs, for a fixed head that halves can hold."""
    for tensor in inputs:
        tensor.grad = None
    out = function(*inputs)
    out.backward((torch.arange(out.numel(), device=out.device) % 7 - 2).reshape(out.shape).to(out.dtype))
    return [out.detach(), *(tensor.grad for tensor in inputs)]


def assert_close(found, expected, dtype=torch.float64):
    """Compare lists of tensors of any layout and device, to the precision of `dtype`."""
    tolerance = torch.finfo(dtype).eps * (1 if dtype.itemsize == 2 else 100)
    found, expected = ([x.to_dense().cpu().double() for x in tensors] for tensors in (found, expected))
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
