"""The ``where=`` argument of ufuncs and reductions."""

from typing import Any

import numpy as np

from ..core.handle import Handle
from ..storage import Spec, foreign


def as_mask(where: Any) -> Any:
    """Read ``where=`` as NumPy does: an array must be of dtype bool, and anything else is cast to it."""
    is_array = isinstance(where, np.ndarray | Handle | Spec | foreign.RowSparse) or foreign.is_scipy(where)
    return where if is_array else np.asarray(where, bool)
