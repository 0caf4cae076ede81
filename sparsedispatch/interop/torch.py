"""A csr Array times a PyTorch tensor, inside PyTorch's autograd."""

import math
from typing import Any

import numpy as np

from .. import ops, settings
from ..arrays import Array, asarray
from ..arrays.tensors import as_tensor, from_torch
from ..autograd import pause
from ..errors import require
from ..kernels.finite import all_finite, scan
from ..storage import Csr

require("torch", "torch")

import torch  # noqa: E402

__all__ = ["SparseLinear", "matmul"]


def _product(x: Array, table: Array, check_finite: bool) -> Any:
    if check_finite or settings.current().assume_finite:
        return ops.matmul(x, table)
    with settings.override(assume_finite=True):
        product = ops.matmul(x, table)
    # A nan or inf in a row that the batch uses shows in the product, and only then can the rest differ.
    return product if scan(product._storage.data) else ops.matmul(x, ops.retain(table, x.indices))


def _gradient(x: Array, head: Array, sparse_grad: bool) -> Any:
    """Return ``x.T @ head`` as a tensor."""
    if not sparse_grad:
        return as_tensor(ops.matmul(x.T, head).tostype("dense")._storage, share=True)
    matrix = x._storage
    assert isinstance(matrix, Csr)
    if x.nnz < x.shape[1] and all_finite(head._storage):
        # Ids seldom repeat in a tall table, and PyTorch's optimizers sort and add up the rows whether or not
        # we have. So each entry gives a row of its own.
        offsets = np.arange(x.nnz + 1, dtype=matrix.indptr.dtype)
        entries = Array._wrap(Csr.of(matrix.data, matrix.row_ids(), offsets, (x.nnz, x.shape[0])))
        with settings.override(assume_finite=True):
            product = ops.matmul(entries, head)
        rows, ids = product._storage.data, matrix.indices
    else:
        product = ops.matmul(x.T, head)
        rows, ids = product._storage.data, product.indices
    if not (rows[:1].any() or rows.any()):
        return (
            None  # PyTorch's own spelling of zero. Its gradcheck takes no sparse zero for a strided tensor.
        )
    indices = torch.from_numpy(ids.astype(np.int64)[None])
    shape = (x.shape[1], *head.shape[1:])
    return torch.sparse_coo_tensor(indices, torch.from_numpy(rows), shape, check_invariants=False)


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor, x: Array, check_finite: bool, sparse_grad: bool) -> Any:
        # PyTorch may run backward on another thread, or after the caller's `sd.config` block has ended.
        ctx.x, ctx.sparse_grad, ctx.config = x, sparse_grad, settings.get_config()
        return as_tensor(_product(x, from_torch(weight), check_finite)._storage, share=True)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, head: torch.Tensor) -> Any:
        with settings.override(**ctx.config):
            return _gradient(ctx.x, from_torch(head), ctx.sparse_grad), None, None, None


def matmul(
    x: Any, weight: torch.Tensor, *, check_finite: bool = False, sparse_grad: bool = True
) -> torch.Tensor:
    """Return ``x @ weight`` in the dtype of `weight`, at the cost of the batch and not of the table.

    Args:
        x: a csr Array, or a SciPy sparse matrix.
        weight: a strided floating-point vector or matrix on the CPU.
        check_finite: scan all of `weight` at each call. PyTorch owns it and we cannot see its writes, so
            without this a nan or inf in a row that `x` does not use goes unseen.
        sparse_grad: give `weight` a sparse gradient, as ``SparseAdam`` needs. Otherwise it is dense.
    """
    x = asarray(x) if not isinstance(x, torch.Tensor) else from_torch(x)
    if x.stype != "csr":
        raise TypeError(f'matmul: x must be csr, not {x.stype}; convert it with .tostype("csr")')
    table = from_torch(weight)
    if table.stype != "dense" or table.dtype.kind != "f" or x.dtype.kind == "c":
        raise TypeError(
            f"matmul: needs a real x and a dense floating-point weight, not {x.spec} and {table.spec}"
        )
    if table.ndim not in (1, 2):
        raise ValueError(f"matmul: weight must be a vector or a matrix, not of shape {table.shape}")
    with pause():
        # Backward gets a snapshot: a later write to `x` copies its values first, unless they are borrowed.
        snapshot = ops.astype(
            x.tostype("csr") if x.transposed else x, table.dtype, copy=x._storage.memory.borrowed
        )
    result: torch.Tensor = _Matmul.apply(weight, snapshot, check_finite, sparse_grad)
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
