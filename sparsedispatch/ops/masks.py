"""The ``where=`` argument of ufuncs and reductions."""

from typing import Any

import numpy as np

from ..core.handle import Handle
from ..storage import Spec, foreign


def as_mask(where: Any) -> Any:
    """Read ``where=`` as NumPy does: an array must be of dtype bool, and anything else is cast to it.

    Text would always be true, so it is passed on to be refused.
    """
    is_array = isinstance(where, np.ndarray | Handle | Spec | foreign.RowSparse) or foreign.is_scipy(where)
    return where if is_array or isinstance(where, str) else np.asarray(where, bool)
