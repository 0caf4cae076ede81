"""When a kernel leaves NumPy for compiled code."""

from collections import Counter
from typing import Any

import numpy as np

# Elements touched, from which a call is worth a wait for the compiler.
LARGE = 1 << 15
# Small calls of one kernel, after which they have cost about as much as loading it.
HOT = 2000

_calls: Counter[str] = Counter()
_NUMBA_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfdFD"))


def use_compiled(work: int, *dtypes: np.dtype[Any], hot: str | None = None) -> bool:
    """Tell whether a call that touches `work` elements of these dtypes runs compiled.

    A kernel whose two paths give the same bits passes its name as `hot`, and then moves to compiled code
    when it is called often. For all others the choice depends on the operands alone, so that a call gives
    the same bits every time.
    """
    if not _NUMBA_DTYPES.issuperset(dtypes):
        return False
    if work >= LARGE:
        return True
    if hot is None:
        return False
    _calls[hot] += 1
    return _calls[hot] > HOT
