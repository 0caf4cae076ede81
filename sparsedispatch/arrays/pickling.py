"""Pickles of an Array: its raw buffers, which protocol 5 can send out of band.

Saved pickles name `restore` by its module and pass these arguments, so both stay as they are.
"""

from typing import Any

import numpy as np

from ..core.handle import wrap
from ..storage import Csc, Csr, Dense, NDArray, Rows, Shape, Storage, build, read_only


def reduce(storage: Storage) -> tuple[Any, ...]:
    """Return what ``__reduce_ex__`` does. Gradients and the tape are left behind."""
    stored = storage.T if isinstance(storage, Csc) else storage
    buffers = [stored.data]
    if isinstance(stored, Csr | Rows):
        buffers.append(stored.indices)
    if isinstance(stored, Csr):
        buffers.append(stored.indptr)
    return restore, (stored.stype, stored.shape, storage.transposed, *map(read_only, buffers))


def _is_private(values: NDArray) -> bool:
    """Tell values that came inside the pickle from a buffer that was handed over beside it."""
    owner: Any = values
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
        if isinstance(owner, np.ndarray) and owner.base is None:
            return False
    return owner is None or isinstance(owner, bytes)


def restore(stype: str, shape: Shape, transposed: bool, data: NDArray, *indices: NDArray) -> Any:
    """Rebuild an Array, with the checks of a constructor. Out-of-band values are borrowed."""
    storage: Storage
    if stype == "csr":
        matrix = build.csr_from_buffers(data, indices[0], indices[1], shape)
        storage = matrix.T if transposed else matrix
    elif stype == "row_sparse":
        storage = build.rows_from_buffers(data, indices[0], shape)
    else:
        storage = Dense(build.as_values(data)).borrow()
    return wrap(build.owned(storage) if _is_private(data) else storage)
