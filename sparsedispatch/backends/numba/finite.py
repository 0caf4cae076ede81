"""The scan for nan and inf, on the bits of floats: integer reductions vectorise without fastmath."""

from typing import Any

import numpy as np

from ...storage import NDArray
from .jit import kernel


@kernel
def all_finite(words: NDArray, exponent: Any, start: int, stop: int) -> bool:
    """Tell that no word of a range has all the bits of `exponent` set."""
    found = False
    for k in range(start, stop):
        found |= words.dtype.type(words[np.uintp(k)] & exponent) == exponent
    return not found
