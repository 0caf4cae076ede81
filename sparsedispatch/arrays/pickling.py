"""Pickles of an Array: its raw buffers, which protocol 5 can send out of band.

Saved pickles name `restore` by its module and pass these arguments, so both stay as they are.
"""

from typing import Any

import numpy as np

from ..algorithms import build
from ..core.handle import wrap
from ..storage import NDArray, Shape, Storage, read_only


def reduce(storage: Storage) -> tuple[Any, ...]:
    """Return the function that rebuilds an Array on this storage, and its arguments."""
    shape = storage.shape[::-1] if storage.transposed else storage.shape
    return restore, (storage.stype, shape, storage.transposed, *map(read_only, storage.buffers().values()))


def _is_private(values: NDArray) -> bool:
    """Tell values that came inside the pickle from a buffer that was handed over beside it."""
    owner: Any = values
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
        if isinstance(owner, np.ndarray) and owner.base is None:
            return False
    return owner is None or isinstance(owner, bytes)


def restore(stype: str, shape: Shape, transposed: bool, *buffers: NDArray) -> Any:
    """Rebuild an Array, with the checks of a constructor. Out-of-band values are borrowed."""
    named = dict(zip(build.buffer_names(stype), buffers, strict=True))
    storage = build.from_buffers(stype, named, shape[::-1] if transposed else shape, transposed)
    return wrap(storage.owned() if _is_private(named["data"]) else storage)
