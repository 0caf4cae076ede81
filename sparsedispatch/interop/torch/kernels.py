"""What each PyTorch operator runs: a call of one of ours, over the memory of its tensors.

Each takes a `Pattern` first. Results are float32 or float64, and half precision is read as float32.
The storages over their memory last for one call, so nothing that is learnt of them can go stale.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ... import ops, settings
from ...algorithms.finite import scan
from ...algorithms.products import device
from ...backends import triton
from ...backends.columns import renumber_columns
from ...core.dispatch import apply
from ...core.handle import wrap
from ...core.operator import Operator
from ...ops.graph import declarations as graph
from ...storage import Csc, Csr, Dense, NDArray, Rows, Storage
from ...storage.device import DeviceBuffer, OnDevice, as_ndarray
from .patterns import Pattern, device_name


def _dense(tensor: Tensor) -> Storage:
    if (name := device_name(tensor)) != "cpu":
        return OnDevice(DeviceBuffer.of(tensor.contiguous(), name))
    return Dense(as_ndarray(tensor))


@functools.lru_cache(maxsize=16)
def _marks(count: int) -> NDArray:
    """Return the values of a csr that is only a pattern. They take no memory."""
    return np.broadcast_to(True, count)


def _csr(pattern: Pattern, beside: Tensor, values: Tensor | None = None) -> Csr:
    """Return the csr for a call on the tensor `beside`. It is on the host unless there are kernels there."""
    indptr, indices, columns = pattern
    shape, name = (indptr.numel() - 1, columns), device_name(beside)
    if not triton.runs_on(name):
        data = _marks(indices.numel()) if values is None else values.numpy(force=True)
        return Csr(data, indices.numpy(), indptr.numpy(), shape)
    triton.load()
    values = indices.new_empty((), dtype=torch.bool).expand(len(indices)) if values is None else values
    buffers = [DeviceBuffer.of(tensor, name) for tensor in (values, indices, indptr)]
    return Csr(buffers[0], buffers[1], buffers[2], shape)


def _in_use(x: Csr, table: Tensor) -> tuple[Csr, Tensor]:
    """Drop the rows that `x` does not use from a long table of half precision, before it is converted."""
    if table.element_size() > 2 or device_name(table) != "cpu" or table.shape[:1] != x.shape[1:]:
        return x, table
    if x.nnz >= x.shape[1]:
        return x, table
    ids, x = renumber_columns(x)
    return x, table[torch.from_numpy(ids)]


def _call(op: Operator, x: Storage, *tensors: Tensor | None, stype: str = "dense", **params: Any) -> Storage:
    operands = [x, *(_dense(tensor) for tensor in tensors if tensor is not None)]
    return apply(op, [*map(wrap, operands)], params, stype)._storage


def _trusting_product(x: Csr | Csc, dense: Storage, stype: str = "dense") -> Storage:
    """Return ``x @ dense`` as if `dense`, which must be made for this call, held no nan or inf."""
    return apply(ops.matmul, [wrap(x), wrap(dense.mark_finite())], {}, stype)._storage


def _tensor(values: Any) -> Tensor:
    """Return a result. PyTorch forbids writes to one that it knows as a view, such as a reshaped one."""
    return values.tensor.detach() if isinstance(values, DeviceBuffer) else torch.from_numpy(values)


def _sparse_tensor(rows: Any, ids: Any, height: int, *, is_coalesced: bool) -> Tensor:
    values, shape = _tensor(rows), (height, *rows.shape[1:])
    # NumPy copies on the host, as PyTorch's threads would then spin on the cores that ours need.
    indices = _tensor(ids.astype(np.int64)[None]) if ids.device == "cpu" else ids.tensor[None].clone()
    return torch.sparse_coo_tensor(
        indices, values, shape, device=values.device, check_invariants=False, is_coalesced=is_coalesced
    )


def _as_sparse(found: Storage) -> Tensor:
    assert isinstance(found, Rows)
    return _sparse_tensor(found.data, found.indices, found.shape[0], is_coalesced=True)


def _product_of_used(x: Csr | Csc, dense: Tensor, stype: str = "dense") -> Storage:
    """Return ``x @ dense`` on a device, with nans as far as the rows that `x` uses or stores go."""
    dense = dense.contiguous()
    product = _trusting_product(x, _dense(dense), stype)
    if not settings.current().assume_finite:
        device.add_nans_in_use(product, x, _dense(dense))
    return product


def _host_product_of_used(x: Csr, table: Tensor) -> Storage:
    x, table = _in_use(x, table)
    product = _trusting_product(x, _dense(table))
    # A nan or inf in a row that the batch uses shows in the product, and only then can the rest differ.
    if settings.current().assume_finite or scan(product.data):
        return product
    ids, x = renumber_columns(x)
    return _call(ops.matmul, x, table[torch.from_numpy(ids)])


def matmul(pattern: Pattern, dense: Tensor, values: Tensor, transposed: bool, check_finite: bool) -> Tensor:
    x, name = _csr(pattern, dense, values), device_name(dense)
    if not (transposed or check_finite) and name == "cpu":
        product = _host_product_of_used(x, dense)
    elif not (transposed or check_finite) and triton.runs_on(name):
        product = _product_of_used(x, dense)
    else:
        product = _call(ops.matmul, x.T if transposed else x, dense)
    return _tensor(product.data)


def matmul_rows(
    pattern: Pattern, head: Tensor, values: Tensor, transposed: bool, check_finite: bool
) -> Tensor:
    """Return the gradient of the table in `matmul`, as a sparse tensor."""
    x, name = _csr(pattern, head, values), device_name(head)
    # To learn that a nan fills in, the host would have to wait.
    if triton.runs_on(name) and not check_finite:
        return _as_sparse(_product_of_used(x.T, head, "row_sparse"))
    if name != "cpu" or x.nnz >= x.shape[1] or not scan(heads := as_ndarray(head)):
        return _as_sparse(_call(ops.matmul, x.T, head, stype="row_sparse"))
    # Ids seldom repeat in a tall table, and PyTorch's optimizers sort and add up the rows whether or not we
    # have. So each entry gives a row of its own.
    offsets = np.arange(x.nnz + 1, dtype=x.indptr.dtype)
    terms = _trusting_product(Csr.of(x.data, x.row_ids(), offsets, (x.nnz, x.shape[0])), Dense(heads))
    return _sparse_tensor(terms.data, x.indices, x.shape[1], is_coalesced=False)


def aggregate(
    pattern: Pattern, h: Tensor, weights: Tensor, winners: Tensor | None, reduce: str, head_axes: int
) -> Tensor:
    return _tensor(
        _call(graph.aggregate, *_in_use(_csr(pattern, h), h), weights, winners, reduce=reduce).data
    )


def aggregate_winners(pattern: Pattern, h: Tensor, weights: Tensor, reduce: str) -> Tensor:
    places = _call(graph.aggregate_winners, *_in_use(_csr(pattern, h), h), weights, reduce=reduce)
    return _tensor(places.data).to(pattern[1].dtype)


def _transposed(stype: str, finish: Callable[[Storage], Tensor]) -> Callable[..., Tensor]:
    def kernel(
        pattern: Pattern, grad: Tensor, weights: Tensor, winners: Tensor | None, reduce: str, head_axes: int
    ) -> Tensor:
        x = _csr(pattern, grad)
        return finish(
            _call(graph.aggregate_transposed, x, grad, weights, winners, stype=stype, reduce=reduce)
        )

    return kernel


aggregate_transposed = _transposed("dense", lambda found: _tensor(found.data))
aggregate_rows = _transposed("row_sparse", _as_sparse)


def edge_dot(
    pattern: Pattern, a: Tensor, b: Tensor, winners: Tensor | None, reduce: str, head_axes: int
) -> Tensor:
    x, b = _in_use(_csr(pattern, a), b)
    if reduce == "sum" and head_axes == a.ndim - 2:
        return _tensor(_call(graph.edge_dot, x, a, b).data)
    return _tensor(_call(graph.aggregate_edges, x, a, b, winners, reduce=reduce, head_axes=head_axes).data)


def edge_softmax(pattern: Pattern, scores: Tensor) -> Tensor:
    return _tensor(_call(graph.edge_softmax, _csr(pattern, scores), scores).data)


def edge_softmax_gradient(pattern: Pattern, shares: Tensor, grad: Tensor) -> Tensor:
    return _tensor(_call(graph.edge_softmax_gradient, _csr(pattern, shares), shares, grad).data)
