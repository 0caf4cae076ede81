"""When a kernel leaves NumPy for compiled code."""

import functools
import importlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from . import pool

# Elements touched, from which a call is worth a wait for the compiler.
LARGE = 1 << 15
# Small calls of one kernel, after which they have cost about as much as loading it.
HOT = 2000
# Elements that cost NumPy as much as the overhead of one such call.
_ELEMENTS_PER_CALL = 512

_calls: Counter[tuple[object, ...]] = Counter()
_NUMBA_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfdFD"))


def use_compiled(work: int, *dtypes: np.dtype[Any], hot: str | None = None) -> bool:
    """Tell whether a call that touches `work` elements of these dtypes runs compiled.

    A kernel whose two paths give the same bits passes its name as `hot`, and then moves to compiled code
    when it is called often with these dtypes. For all others the choice depends on the operands alone, so
    that a call gives the same bits every time.
    """
    if not _NUMBA_DTYPES.issuperset(dtypes):
        return False
    if work >= LARGE:
        return True
    if hot is None:
        return False
    key = (hot, dtypes)
    if _calls[key] > HOT:
        return True
    _calls[key] += 1 + work // _ELEMENTS_PER_CALL
    return _calls[key] > HOT


@functools.cache
def compiled(module: str) -> Any:
    """Return a module of `compiled`. An import statement in a function costs a microsecond each time."""
    return importlib.import_module(f"{__package__}.compiled.{module}")


def over_range(function: Callable[..., Any], length: int, work: int, *arguments: Any) -> list[Any]:
    """Call ``function(*arguments, start, stop)`` over ``range(length)``, in as many parts as pay."""
    if work < 2 * pool.GRAIN:
        return [function(*arguments, 0, length)]
    ranges = pool.split_range(length, min(pool.part_count(work), max(length, 1)))
    return pool.run(function, [(*arguments, *part) for part in ranges])
