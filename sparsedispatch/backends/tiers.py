"""The one place where a back end is chosen."""

import functools
from collections import Counter
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..interrupts import import_whole

# Elements touched, from which a call is worth a wait for the compiler.
LARGE = 1 << 15
# Small calls of one kernel, after which they have cost about as much as loading it.
HOT = 2000
# Elements that cost NumPy as much as the overhead of one such call.
_ELEMENTS_PER_CALL = 512

_calls: Counter[tuple[object, ...]] = Counter()
_NUMBA_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfdFD"))

Backend: TypeAlias = Literal["numpy", "numba", "triton"]


class Work(NamedTuple):
    """What the choice of a back end may know of a call."""

    elements: int  # that it touches, each counting as one entry of a csr times a vector
    dtypes: tuple[np.dtype[Any], ...] = ()  # that a kernel would be compiled for
    device: str = "cpu"


@functools.cache
def _compiled() -> Backend:
    """With ``NUMBA_DISABLE_JIT``, Numba would run kernels as Python, which ours are not."""
    return "numpy" if import_whole("numba").config.DISABLE_JIT else "numba"


def pick(work: Work, name: Hashable | None = None) -> Backend:
    """Return the back end for a call.

    A primitive whose forms give the same bits passes its `name`, and then moves to Numba once it has been
    called often with these dtypes. For all others the choice depends on `work` alone, so that a call gives
    the same bits every time.
    """
    elements, dtypes, device = work
    if device != "cpu":
        return "triton"
    if not _NUMBA_DTYPES.issuperset(dtypes):
        return "numpy"
    if elements >= LARGE:
        return _compiled()
    if name is None:
        return "numpy"
    key = (name, dtypes)
    if (calls := _calls[key]) <= HOT:
        calls = _calls[key] = calls + 1 + elements // _ELEMENTS_PER_CALL
    return _compiled() if calls > HOT else "numpy"
