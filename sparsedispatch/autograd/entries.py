"""Gradients through the constructors that take stored values and their places."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import ops
from ..core.boundary import adopt
from ..ops.indexing.getters import scatter_add
from ..storage import NDArray, Storage
from .tape import is_recorded


def from_entries(
    build: Callable[..., Storage],
    values: Any,
    dtype: npt.DTypeLike | None,
    slots: Callable[[Any], NDArray],
) -> Any:
    """Return the Array of ``build(values, dtype=dtype)``, through which a gradient flows to recorded values.

    For those, only the pattern is built, and ``slots(pattern)`` tells where in its data each value is added.
    """
    if not is_recorded(values):
        return adopt(build(values, dtype=dtype).owned())
    pattern = build(np.zeros(values.shape, bool), dtype=None).owned()
    values = values if dtype is None else ops.astype(values, dtype, copy=False)
    return ops.with_data(adopt(pattern), scatter_add(values, slots(pattern), pattern.data.shape, "dense"))
