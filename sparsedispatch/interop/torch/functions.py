"""The public functions: their checks, and the choice of what the compiler sees."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from ...arrays import Array, asarray
from ...arrays.tensors import from_torch
from ...core.fills import is_filled, refusal
from ...core.naming import with_context
from ...ops.graph.rule import check_reduce
from ...storage import Csc, Csr
from . import internals, operators, tables
from .patterns import device_name, in_row_order, pattern_beside, sum_dtype, values_beside

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def _is_beyond_compiler(x: Any, tensor: Any, sparse_grad: bool | None = False) -> bool:
    """Tell whether ``torch.compile`` is tracing a call that converts, uploads or has a sparse gradient.

    Nor can it trace a registered operator under ``torch.func`` or forward mode.
    """
    if not torch.compiler.is_dynamo_compiling():
        return False
    if internals.is_in_transform() or internals.is_in_forward_mode():
        return True
    if not (isinstance(x, Array) and type(x._storage) is Csr and isinstance(tensor, Tensor)):
        return True
    if device_name(tensor) != "cpu" or torch.from_numpy(x._storage.data).is_complex():
        return True
    if sparse_grad is False or not tables.is_table(tensor):
        return False
    return bool(sparse_grad) or _is_batch(x._storage) or internals.running_parallel_model() is not None


@torch.compiler.disable
def _uncompiled(function: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    return function(*args, **kwargs)


def _is_batch(x: Csr) -> bool:
    """Tell whether `x` has fewer entries than its table has rows."""
    return bool(torch.from_numpy(x.indices).shape[0] < x.shape[1])


def _csr(name: str, x: Any, learnt: str) -> Csr:
    """Return `x` as a csr in row order. `learnt` says what does get a gradient."""
    if torch.compiler.is_dynamo_compiling():
        storage: Any = x._storage
    else:
        if isinstance(x, Tensor) and x.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"{name}: x requires a gradient, but only {learnt} one; pass x.detach()")
        try:
            array = x if isinstance(x, Array) else from_torch(x) if isinstance(x, Tensor) else asarray(x)
        except Exception as error:
            raise with_context(error, f"{name}, operand x") from None
        if is_filled(array):
            raise refusal(name)
        if array.stype != "csr":
            raise TypeError(f'{name}: x must be csr, not {array.stype}; convert it with .tostype("csr")')
        if array.dtype.kind == "c":
            raise TypeError(f"{name}: x must be real, not {array.dtype}")
        storage = in_row_order(cast("Csr | Csc", array._storage))
    csr: Csr = storage
    return csr


def _check_tensors(name: str, **tensors: Any) -> torch.dtype:
    """Check the dense operands of a call, and return the dtype of its result."""
    leader, first = next(iter(tensors.items()))
    for operand, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name}: {operand} must be a torch.Tensor, not {type(tensor).__name__}")
        if tensor.layout != torch.strided or tensor.is_nested or tensor.dtype not in _DTYPES:
            raise TypeError(
                f"{name}: {operand} must be strided and floating-point, of float16, bfloat16, float32 or "
                f"float64, not {tensor.layout} of {tensor.dtype}"
            )
        if tensor.is_meta:
            raise ValueError(f"{name}: {operand} is on device meta, where it has no values")
        if tensor.device != first.device:
            raise ValueError(
                f"{name}: {operand} is on device {tensor.device}, but {leader} is on {first.device}"
            )
        if sum_dtype(tensor) != sum_dtype(first):
            raise TypeError(
                f"{name}: {operand} is {tensor.dtype}, but {leader} is {first.dtype}; convert one of them"
            )
    return torch.promote_types(first.dtype, tensor.dtype)


def matmul(x: Any, weight: Tensor, *, check_finite: bool = False, sparse_grad: bool = True) -> Tensor:
    """Return ``x @ weight`` in the dtype of `weight`, at the cost of the batch and not of the table.

    Args:
        x: a csr Array, a SciPy sparse matrix or a sparse CSR tensor, on the host. It gets no gradient.
        weight: a strided floating-point vector or matrix, on any device.
        check_finite: scan all of `weight` at each call. PyTorch owns it and we cannot see its writes, so
            without this a nan or inf in a row that `x` does not use goes unseen.
        sparse_grad: if `weight` is a leaf, give it a sparse gradient, as ``SparseAdam`` needs.
    """
    if _is_beyond_compiler(x, weight, bool(sparse_grad)):
        return _uncompiled(matmul, x, weight, check_finite=check_finite, sparse_grad=sparse_grad)
    csr, dtype = _csr("matmul", x, "weight gets"), _check_tensors("matmul", weight=weight)
    if weight.ndim not in (1, 2):
        raise ValueError(f"matmul: weight must be a vector or a matrix, not of shape {tuple(weight.shape)}")
    if weight.shape[0] != csr.shape[1]:
        call = f"matmul({csr.spec}, dense {str(dtype).removeprefix('torch.')}{list(weight.shape)})"
        raise ValueError(f"{call}: weight must have a row for each of the {csr.shape[1]} columns of x")
    is_sparse = tables.gets_sparse(weight, bool(sparse_grad))
    arguments = weight, values_beside(csr, weight), False, bool(check_finite)
    return operators.matmul(pattern_beside(csr, weight), *arguments, sparse_grad=is_sparse).to(dtype)


def aggregate(
    x: Any, h: Tensor, reduce: str = "sum", weights: Tensor | None = None, *, sparse_grad: bool | None = None
) -> Tensor:
    """Return the sum, mean, max or min of ``weights[e] * h[column[e]]`` over the stored entries of each row.

    Args:
        x: a csr Array, a SciPy sparse matrix or a sparse CSR tensor, on the host. It gets no gradient.
        h: a row for each column of `x`, on any device.
        reduce: ``"sum"``, ``"mean"``, ``"max"`` or ``"min"``. An empty row gives 0, and of ties the first
            gets the gradient.
        weights: a row for each stored entry, by row and then by column, and by default the stored values.
            ``(nnz, heads)`` goes with an `h` of ``(n, heads, d)``.
        sparse_grad: whether `h`, if it is a leaf, gets a sparse gradient. By default it does if it has more
            rows than `x` has entries, as a table has beside a small batch. DistributedDataParallel
            overrides both: it takes one for the weight of a sparse embedding, and for no other parameter.
    """
    if _is_beyond_compiler(x, h, sparse_grad):
        return _uncompiled(aggregate, x, h, reduce, weights, sparse_grad=sparse_grad)
    csr = _csr("aggregate", x, "h and weights get")
    dtype = _check_tensors("aggregate", h=h, **({} if weights is None else {"weights": weights}))
    weights = values_beside(csr, h) if weights is None else weights
    is_sparse = tables.gets_sparse(h, sparse_grad, _is_batch(csr))
    arguments = h, weights, None, check_reduce(reduce), weights.ndim - 1
    return operators.aggregate(pattern_beside(csr, h), *arguments, sparse_grad=is_sparse).to(dtype)


def edge_dot(x: Any, a: Tensor, b: Tensor) -> Tensor:
    """Return ``(a[row[e]] * b[column[e]]).sum(-1)`` for each stored entry of the csr `x`, in row order."""
    if _is_beyond_compiler(x, a):
        return _uncompiled(edge_dot, x, a, b)
    csr, dtype = _csr("edge_dot", x, "a and b get"), _check_tensors("edge_dot", a=a, b=b)
    return operators.edge_dot(pattern_beside(csr, a), a, b, None, "sum", a.ndim - 2).to(dtype)


def edge_softmax(x: Any, scores: Tensor) -> Tensor:
    """Return the softmax of `scores`, which has a row for each stored entry, within each row of `x`."""
    if _is_beyond_compiler(x, scores):
        return _uncompiled(edge_softmax, x, scores)
    csr, dtype = _csr("edge_softmax", x, "scores gets"), _check_tensors("edge_softmax", scores=scores)
    return operators.edge_softmax(pattern_beside(csr, scores), scores).to(dtype)
