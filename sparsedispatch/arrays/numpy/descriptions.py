"""NumPy functions that read no element, and so make no call and no copy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...core.nests import map_leaves
from ...storage import NDArray
from ..array import Array
from .functions import Function, composes

composes(np.shape)(lambda a: a.shape)
composes(np.ndim)(lambda a: a.ndim)


@composes(np.size)
def size(a: Array, axis: Any = None) -> int:
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    return math.prod(a.shape[position] for position in axes)


def _run_on_stand_ins(function: Function, stand_in: Callable[[Array], NDArray]) -> None:
    """Answer a function by calling it on ndarrays that match the Arrays in all that it looks at."""

    @composes(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = map_leaves(lambda x: stand_in(x) if isinstance(x, Array) else x, (args, kwargs))
        return function(*args, **kwargs)


_function: Function
for _function in (np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.result_type):
    _run_on_stand_ins(_function, lambda x: np.empty(0, x.dtype))
for _function in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _run_on_stand_ins(_function, lambda x: np.broadcast_to(False, x.shape))
for _function in (np.may_share_memory, np.shares_memory):
    _run_on_stand_ins(_function, lambda x: x._storage.data)
