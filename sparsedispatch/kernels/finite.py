"""The scan for nan and inf, and the memory of its answer."""

import numpy as np

from .. import settings
from ..storage import NDArray, Storage


def scan(values: NDArray) -> bool:
    """Tell whether every value is finite, by reading them all."""
    if values.dtype.kind not in "fc":
        return True
    return bool(np.isfinite(unbroadcast(values)).all())


def unbroadcast(values: NDArray) -> NDArray:
    """Return a view in which each axis that only repeats its values has length one."""
    if 0 not in values.strides:
        return values
    return values[tuple(slice(None) if stride else slice(1) for stride in values.strides)]


def all_finite(x: Storage) -> bool:
    """Tell whether `x` holds no nan or inf. Owned memory is scanned once, and none under assume_finite."""
    memory = x.memory
    if memory.finite or settings.current().assume_finite:
        return True
    if memory.borrowed or x.data.size != memory.values.size:
        return scan(x.data)
    if memory.finite is None:
        memory.finite = scan(memory.values)
    return memory.finite
