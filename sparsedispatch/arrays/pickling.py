"""Pickles of an Array: its raw buffers, which protocol 5 can send out of band.

Saved pickles name `restore` by its module and pass these arguments, so both stay as they are.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ..algorithms import build
from ..core.handle import wrap
from ..storage import NDArray, Shape, Storage, checks, read_only

_WORTH_KEEPING = 1 << 16  # bytes of values, below which a copy costs less than to avoid it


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


def _unlocked(values: NDArray) -> NDArray:
    """Return a view that is only flagged as writable, as Numba compiles again for read-only arrays."""
    interface = {**values.__array_interface__, "data": (values.__array_interface__["data"][0], False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=values)).view(checks.Private)


def restore(stype: str, shape: Shape, transposed: bool, *buffers: NDArray) -> Any:
    """Rebuild an Array, with the checks of a constructor. Out-of-band values are borrowed."""
    is_private = all(map(_is_private, buffers))
    # A block of rows is worth a copy that starts on a cache line. Long lists of entries are used in place.
    in_place = is_private and all(x.ndim == 1 for x in buffers) and buffers[0].nbytes > _WORTH_KEEPING
    named = dict(
        zip(build.buffer_names(stype), map(_unlocked, buffers) if in_place else buffers, strict=True)
    )
    storage = build.from_buffers(stype, named, shape[::-1] if transposed else shape, transposed)
    if in_place:
        return wrap(storage.frozen())
    return wrap(storage.owned() if _is_private(buffers[0]) else storage)
