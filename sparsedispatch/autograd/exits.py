"""The ways by which values leave the tape. Whatever is computed from them is a constant for backward.

A conversion that nobody asked for by name is refused. One that a program may make only to look at the values
is warned of. ``to_numpy`` and ``sd.stop_gradient`` leave on purpose, and are silent.
"""

import warnings
from collections.abc import Iterable
from typing import Any

from ..core.callsite import call_site, user_frame
from ..core.handle import Handle
from .tape import is_recorded, recorder


def check_written(name: str, values: Iterable[Any]) -> None:
    """Refuse to write recorded values to an ndarray, which could not pass their gradient on."""
    if any(map(is_recorded, values)):
        raise RuntimeError(
            f"{name}: a NumPy array cannot take recorded values, as their gradient would be lost. "
            "Write a = a + x in place of a += x, or pass x through sd.stop_gradient."
        )


def check_leaving(x: Handle, name: str) -> None:
    """Refuse to hand a recorded value to NumPy."""
    if is_recorded(x):
        raise RuntimeError(
            f"{name} has no gradient, and its operand ({x._storage.spec}) is being recorded. Use an sd "
            "operator (a SciPy matrix on the left needs sd.asarray), or leave the tape with "
            "x.to_numpy()."
        )


def warn_leaving(x: Handle, name: str, instead: str = "sd operators") -> None:
    """Warn that a recorded value is handed out as another library's array."""
    if is_recorded(x):
        warnings.warn(
            f"{name} takes a recorded value ({x._storage.spec}) off the tape, so no gradient flows through "
            f"what is computed from it. Use {instead}, or pass it through sd.stop_gradient if that is meant.",
            stacklevel=user_frame()[1],
        )


def note_reading(x: Handle) -> None:
    """Note that a recorded value becomes Python numbers.

    That is how a loss is logged, so the warning waits for a recorded call that could take them back in.
    """
    if is_recorded(x) and (tape := recorder()) is not None:
        tape.read_at = call_site()
