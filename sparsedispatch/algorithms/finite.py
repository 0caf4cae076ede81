"""Whether values hold nan or inf, which decides if zero times them is zero."""

import numpy as np

from .. import settings
from ..backends import elementwise
from ..backends.views import unbroadcast as unbroadcast
from ..storage import NDArray, Storage

_FEW = 1 << 14  # values, for which the choice of a back end would be much of the cost


def scan(values: NDArray) -> bool:
    """Tell whether every value is finite, by reading them all."""
    if values.dtype.kind not in "fc":
        return True
    return 0 not in np.isfinite(values).tobytes() if values.size < _FEW else elementwise.all_finite(values)


def all_finite(x: Storage) -> bool:
    """Tell whether `x` holds no nan or inf. Owned memory is scanned once, and none under assume_finite."""
    return bool(x.known_finite) or settings.current().assume_finite or x.is_finite(scan)
