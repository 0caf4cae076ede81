"""A csr Array times a PyTorch tensor, inside PyTorch's autograd."""

import math
from typing import Any

import attrs
import numpy as np

from .. import ops, settings
from ..algorithms import convert
from ..algorithms.finite import scan
from ..algorithms.guard import EXPLICIT
from ..arrays import Array, asarray
from ..arrays.tensors import as_tensor, from_torch
from ..errors import require
from ..storage import Csr, NDArray

require("torch", "torch")

import torch  # noqa: E402

__all__ = ["SparseLinear", "matmul"]

_DTYPES = (torch.float16, torch.float32, torch.float64)


def _matmul(batch: Csr, dense: Any) -> NDArray:
    product: NDArray = ops.matmul(Array._wrap(batch), dense)._storage.data
    return product


def _product(batch: Csr, table: NDArray, check_finite: bool) -> NDArray:
    if check_finite:
        return _matmul(batch, table)
    with settings.override(assume_finite=True):
        product = _matmul(batch, table)
    # A nan or inf in a row that the batch uses shows in the product, and only then can the rest differ.
    if settings.current().assume_finite or scan(product):
        return product
    return _matmul(batch, ops.retain(table, batch.indices))


def _terms(batch: Csr, head: NDArray) -> NDArray:
    """Return the terms of ``batch.T @ head`` for a finite `head`: a row for each stored entry."""
    offsets = np.arange(batch.nnz + 1, dtype=batch.indptr.dtype)
    entries = Csr.of(batch.data, batch.row_ids(), offsets, (batch.nnz, len(head)))
    with settings.override(assume_finite=True):
        return _matmul(entries, head)


def _gradient(batch: Csr, head: NDArray, sparse_grad: bool) -> Any:
    """Return ``batch.T @ head`` as a tensor."""
    # Ids seldom repeat in a tall table, and PyTorch's optimizers sort and add up the rows whether or not we
    # have. So each entry gives a row of its own.
    if sparse_grad and batch.nnz < batch.shape[1] and scan(head):
        rows, ids = _terms(batch, head), batch.indices.astype(np.int64)
    else:
        product = ops.matmul(Array._wrap(batch.T), head)
        if not sparse_grad:
            return as_tensor(product.tostype("dense")._storage, share=True)
        rows, ids = product._storage.data, product.indices.astype(np.int64)
    if not (rows.size and (rows.item(0) or rows.any())):
        return None  # PyTorch's spelling of zero. Its gradcheck takes no sparse zero for a strided tensor.
    indices, shape = torch.from_numpy(ids[None]), (batch.shape[1], *head.shape[1:])
    return torch.sparse_coo_tensor(indices, torch.from_numpy(rows), shape, check_invariants=False)


def _backward(ctx: Any, head: torch.Tensor) -> Any:
    values = (head if head.layout == torch.strided else head.to_dense()).numpy(force=True)
    if settings.current() is ctx.settings:
        return _gradient(ctx.batch, values, ctx.sparse_grad), None, None, None
    # PyTorch may run backward on another thread, or after the caller's `sd.config` block has ended.
    with settings.override(**attrs.asdict(ctx.settings)):
        return _gradient(ctx.batch, values, ctx.sparse_grad), None, None, None


_backward_once = torch.autograd.function.once_differentiable(_backward)


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, x: Any, check_finite: bool, sparse_grad: bool) -> Any:
        table = weight.numpy(force=True)
        ctx.batch, ctx.sparse_grad, ctx.settings = _snapshot(x, table.dtype), sparse_grad, settings.current()
        return torch.from_numpy(_product(ctx.batch, table, check_finite))

    @staticmethod
    def backward(ctx: Any, head: torch.Tensor) -> Any:
        return (_backward_once if torch.is_grad_enabled() else _backward)(ctx, head)


def _snapshot(x: Any, dtype: np.dtype[Any]) -> Csr:
    """Return the batch in row order and `dtype`, out of the reach of writes before backward."""
    batch: Csr = convert.to_csr(x, EXPLICIT) if x.transposed else x
    if batch.dtype == dtype and not batch.memory.borrowed:
        return batch.view()
    return batch.with_data(batch.data.astype(dtype))


def _check_weight(weight: Any) -> None:
    if not isinstance(weight, torch.Tensor):
        raise TypeError(f"matmul: weight must be a torch.Tensor, not {type(weight).__name__}")
    if not weight.is_cpu:
        raise ValueError(f"matmul: weight is on device {weight.device}, and kernels run on the CPU")
    if weight.layout != torch.strided or weight.dtype not in _DTYPES:
        raise TypeError(
            "matmul: weight must be strided and floating-point, of float16, float32 or float64, "
            f"not {weight.layout} of {weight.dtype}"
        )
    if weight.ndim not in (1, 2):
        raise ValueError(f"matmul: weight must be a vector or a matrix, not of shape {tuple(weight.shape)}")


def matmul(
    x: Any, weight: torch.Tensor, *, check_finite: bool = False, sparse_grad: bool = True
) -> torch.Tensor:
    """Return ``x @ weight`` in the dtype of `weight`, at the cost of the batch and not of the table.

    Args:
        x: a csr Array, a SciPy sparse matrix or a sparse CSR tensor. It gets no gradient.
        weight: a strided floating-point vector or matrix on the CPU.
        check_finite: scan all of `weight` at each call. PyTorch owns it and we cannot see its writes, so
            without this a nan or inf in a row that `x` does not use goes unseen.
        sparse_grad: give `weight` a sparse gradient, as ``SparseAdam`` needs. Otherwise it is dense.
    """
    if isinstance(x, torch.Tensor):
        if x.requires_grad and torch.is_grad_enabled():
            raise ValueError("matmul: x requires a gradient, but only weight gets one; pass x.detach()")
        x = from_torch(x)
    batch = (x if isinstance(x, Array) else asarray(x))._storage
    if batch.stype != "csr":
        raise TypeError(f'matmul: x must be csr, not {batch.stype}; convert it with .tostype("csr")')
    if batch.dtype.kind == "c":
        raise TypeError(f"matmul: x must be real, not {batch.dtype}")
    _check_weight(weight)
    result: torch.Tensor = _Matmul.apply(weight, batch, check_finite, sparse_grad)
    return result


class SparseLinear(torch.nn.Module):
    """``x @ weight + bias`` for a csr `x`. See `matmul` for `check_finite` and `sparse_grad`.

    `weight` has a row for each input feature, so it is the transpose of that of ``torch.nn.Linear``.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        *,
        check_finite: bool = False,
        sparse_grad: bool = True,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.check_finite, self.sparse_grad = check_finite, sparse_grad
        self.weight = torch.nn.Parameter(torch.empty(in_features, out_features, dtype=dtype))
        self.bias = torch.nn.Parameter(torch.empty(out_features, dtype=dtype)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters from the distribution that ``torch.nn.Linear`` starts from."""
        bound = 1 / math.sqrt(max(self.in_features, 1))
        for parameter in self.parameters():
            torch.nn.init.uniform_(parameter, -bound, bound)

    def forward(self, x: Any) -> torch.Tensor:
        product = matmul(x, self.weight, check_finite=self.check_finite, sparse_grad=self.sparse_grad)
        return product if self.bias is None else product + self.bias

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, bias={self.bias is not None}"
        )
