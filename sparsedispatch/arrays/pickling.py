"""Pickles of an Array: its raw buffers, which protocol 5 can send out of band.

Saved pickles name `restore` and `from_bytes` by their module and pass these arguments, so all that stays.
"""

from pickle import PickleBuffer
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..algorithms import build
from ..core.handle import wrap
from ..storage import NDArray, Shape, Storage, checks, read_only

_WORTH_KEEPING = 1 << 16  # bytes of values, below which a copy costs less than to avoid it


def _raw(values: NDArray, protocol: int) -> PickleBuffer | bytes:
    return PickleBuffer(read_only(values.ravel()).data) if protocol >= 5 else values.tobytes()


def reduce(storage: Storage, protocol: int) -> tuple[Any, ...]:
    """Return the function that rebuilds an Array on this storage, and its arguments."""
    if storage.stype == "dense":
        return restore, ("dense", storage.shape, False, read_only(storage.data))
    # The pickler's buffer grows to 1.5 times what it needs, so after these two it has room for the rest.
    buffers = storage.buffers()
    buffers = {name: buffers[name] for name in ("indptr", "data") if name in buffers} | buffers
    parts = [(name, x.dtype.str, x.shape, _raw(x, protocol)) for name, x in buffers.items()]
    return from_bytes, (storage.stype, storage.shape, storage.transposed, parts)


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
    interface = values.__array_interface__
    interface["data"] = interface["data"][0], False
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=values)).view(checks.Private)


def from_bytes(stype: str, shape: Shape, transposed: bool, parts: list[tuple[str, str, Shape, Any]]) -> Any:
    """Rebuild a sparse Array, with the checks of a constructor. Out-of-band values are borrowed."""
    named = {name: np.frombuffer(raw, dtype).reshape(own) for name, dtype, own, raw in parts}
    is_private = all(type(part[-1]) is bytes for part in parts)
    # A block of rows is worth a copy that starts on a cache line. Long lists of entries are used in place.
    if is_private and stype == "csr" and named["data"].nbytes > _WORTH_KEEPING:
        named = {name: _unlocked(values) for name, values in named.items()}
        return wrap(build.from_buffers(stype, named, shape, transposed).frozen())
    storage = build.from_buffers(stype, named, shape, transposed)
    return wrap(storage.owned() if is_private else storage)


def restore(stype: str, shape: Shape, transposed: bool, *buffers: NDArray) -> Any:
    """Like `from_bytes`, from NumPy arrays. The shape of a lazy transpose is that of its buffers."""
    named = dict(zip(build.buffer_names(stype), buffers, strict=True))
    storage = build.from_buffers(stype, named, shape[::-1] if transposed else shape, transposed)
    return wrap(storage.owned() if _is_private(named["data"]) else storage)
