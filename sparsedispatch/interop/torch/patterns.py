"""A csr as the tensors that operators take: over its own indices on the host, and uploaded once elsewhere."""

import operator
import os
import weakref
from typing import Any, TypeAlias

import numpy as np
import torch

from ...algorithms.convert import to_csr
from ...algorithms.guard import EXPLICIT
from ...backends import triton
from ...storage import Csc, Csr, NDArray
from . import internals

Pattern: TypeAlias = tuple[torch.Tensor, torch.Tensor, int]  # indptr, indices, and the count of columns

# Index buffers are never written, and arrays of one pattern share them, so their identity is the key.
_indices: dict[tuple[int, int, torch.device], tuple[torch.Tensor, torch.Tensor]] = {}
# For each storage, by device and dtype: its values as they were uploaded, and the tensor.
_values: weakref.WeakKeyDictionary[Csr, dict[Any, tuple[Csr, torch.Tensor]]] = weakref.WeakKeyDictionary()


def device_name(tensor: torch.Tensor) -> str:
    """Return the device that rules and traces see. Under Triton's interpreter, CPU tensors are on one."""
    if not tensor.is_cpu:
        return str(tensor.device)
    return triton.INTERPRETER if os.environ.get("TRITON_INTERPRET") == "1" else "cpu"


def sum_dtype(tensor: torch.Tensor) -> torch.dtype:
    """Return the dtype in which the kernels compute with a tensor."""
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def in_row_order(x: Csr | Csc) -> Csr:
    """Return `x` as a `Csr`. That of a lazy transpose is kept with its values, so each ``a.T`` finds it."""
    if isinstance(x, Csr) or (prepared := x.prepared) is None:
        return to_csr(x, EXPLICIT)
    buffers = x.data, x.row_indices, x.column_offsets  # Arrays of other patterns may share the memory.
    earlier, found = prepared.get("row order", ((), None))
    if found is None or found.shape != x.shape or not all(map(operator.is_, earlier, buffers)):
        found = to_csr(x, EXPLICIT)
        prepared["row order"] = buffers, found
    csr: Csr = found
    return csr


def _upload(values: NDArray, device: torch.device) -> torch.Tensor:
    """Return a tensor that later calls can use, whether or not they are differentiated as this one is."""
    with torch.inference_mode(False), internals.outside_transforms():
        return torch.tensor(values, device=device)


def pattern_beside(x: Csr, tensor: torch.Tensor) -> Pattern:
    """Return the pattern of `x` where the kernels for a tensor read it."""
    if not triton.runs_on(device_name(tensor)):
        return torch.from_numpy(x.indptr), torch.from_numpy(x.indices), x.shape[1]
    key = id(x.indptr), id(x.indices), tensor.device
    if (found := _indices.get(key)) is None:
        found = _upload(x.indptr, tensor.device), _upload(x.indices, tensor.device)
        if not torch.compiler.is_compiling():  # An export makes tensors that hold no values.
            _indices[key] = found
            for buffer in (x.indptr, x.indices):
                weakref.finalize(buffer, _indices.pop, key, None)
    return *found, x.shape[1]


@torch.library.custom_op("sparsedispatch::snapshot", mutates_args=())
def _snapshot(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Copy values where the compiler cannot see it, as it would put a plain copy off until backward."""
    return values.to(dtype, copy=True)


_snapshot.register_fake(lambda values, dtype: torch.empty_like(values, dtype=dtype))


def _is_unchanged(x: Csr, earlier: Csr) -> bool:
    """Owned values move when they are written while `earlier` views them. Borrowed ones are compared."""
    return x.data is earlier.data or np.array_equal(x.data.view(np.uint8), earlier.data.view(np.uint8))


def _held(x: Csr) -> NDArray:
    """Return a view of owned values. For as long as it lives, a write to `x` moves `x` to a copy."""
    values: NDArray = x.data.view()
    weakref.finalize(values, lambda holder: None, x.view())
    return values


def values_beside(x: Csr, tensor: torch.Tensor) -> torch.Tensor:
    """Return the stored values of `x` for use with a tensor, out of the reach of writes before backward."""
    if torch.compiler.is_dynamo_compiling():
        return _snapshot(torch.from_numpy(x.data), sum_dtype(tensor))
    dtype = np.float64 if tensor.dtype == torch.float64 else np.float32
    if device_name(tensor) == "cpu":
        return torch.from_numpy(x.data.astype(dtype) if x.borrowed or x.dtype != dtype else _held(x))
    uploads, key = {} if torch.compiler.is_compiling() else _values.setdefault(x, {}), (tensor.device, dtype)
    if key not in uploads or not _is_unchanged(x, uploads[key][0]):
        uploads[key] = x.owned().view(), _upload(x.data.astype(dtype, copy=False), tensor.device)
    return uploads[key][1]
