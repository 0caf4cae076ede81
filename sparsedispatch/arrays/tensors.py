"""Conversion to and from PyTorch's tensors. PyTorch is imported at the first call."""

from typing import Any

import numpy as np

from ..algorithms import build, convert
from ..algorithms.guard import EXPLICIT
from ..core.boundary import adopt
from ..core.fills import is_filled, refusal
from ..core.naming import named
from ..errors import require
from ..storage import Csr, Dense, NDArray, Rows, Storage, as_values


def _values(tensor: Any) -> NDArray:
    try:
        return as_values(tensor.detach().resolve_conj().resolve_neg().numpy())
    except TypeError:
        raise TypeError(
            f"NumPy has no dtype for {tensor.dtype}; convert it first, as with .float()"
        ) from None


def _storage(tensor: Any, torch: Any) -> Storage:
    if tensor.is_nested:
        raise ValueError("no storage type holds a nested tensor, whose rows differ in length: pad it first")
    if tensor.layout == torch.strided:
        return Dense(_values(tensor)).borrow()
    shape = tuple(tensor.shape)
    if tensor.layout == torch.sparse_coo and tensor.sparse_dim() == 1:
        return build.rows_from_buffers(_values(tensor._values()), tensor._indices()[0].numpy(), shape)
    if len(shape) != 2 or "sparse" not in str(tensor.layout) or tensor.dense_dim():
        raise ValueError(
            f"no storage type holds a {tensor.layout} tensor of shape {shape}: it must be strided, "
            "COO with one sparse axis, or a matrix with two"
        )
    if tensor.layout == torch.sparse_csr:
        pattern = tensor.col_indices().numpy(), tensor.crow_indices().numpy()
        return build.csr_from_buffers(_values(tensor.values()), *pattern, shape)
    entries = tensor if tensor.layout == torch.sparse_coo else tensor.to_sparse_coo()
    rows, columns = entries._indices().numpy()
    return build.csr_from_coordinates(_values(entries._values()), rows, columns, shape)


@named("from_torch")
def from_torch(tensor: Any) -> Any:
    """Return a CPU tensor as an Array that borrows its values where they need no reordering.

    Strided becomes dense, COO with one sparse axis row_sparse, and any other sparse matrix csr. The Array
    is outside PyTorch's autograd.
    """
    torch = require("torch", "torch")
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"expected a torch.Tensor, not {type(tensor).__name__}")
    if tensor.device.type != "cpu":
        raise ValueError(f"the tensor is on device {tensor.device}, and kernels run on the CPU: call .cpu()")
    return adopt(_storage(tensor.detach(), torch))


def as_tensor(storage: Storage, share: bool) -> Any:
    """Return a tensor over a copy of the indices, and over the values themselves if they may be shared."""
    if is_filled(storage):
        raise refusal("to_torch")
    torch = require("torch", "torch")
    if storage.transposed:
        storage, share = convert.to_csr(storage, EXPLICIT), True
    data = storage.data
    if not (share and data.flags.writeable and all(stride >= 0 for stride in data.strides)):
        data = data.copy()
    if data.dtype.char in "gG":
        raise TypeError(f"PyTorch has no dtype for {data.dtype}; convert it first, with .astype")
    values = torch.from_numpy(data.view(data.dtype.str))  # It knows only one of NumPy's two 64-bit integers.
    if isinstance(storage, Rows):
        ids = torch.from_numpy(storage.indices.astype(np.int64)[None])
        return torch.sparse_coo_tensor(ids, values, storage.shape, check_invariants=False, is_coalesced=True)
    if isinstance(storage, Csr):
        pattern = (torch.from_numpy(indices.copy()) for indices in (storage.indptr, storage.indices))
        return torch.sparse_csr_tensor(*pattern, values, storage.shape, check_invariants=False)
    return values
