"""Finding the user's line behind a call."""

import functools
import os
import sys
from types import FrameType

# Frames of these packages stand between the user's line and ours, as in np.sum(x) or cg(x, b).
_PLUMBING = frozenset(("sparsedispatch", "numpy", "scipy", "torch", "contextlib", "copy"))


@functools.lru_cache(maxsize=1024)
def _is_plumbing(module: str) -> bool:
    """The commands are users of the library."""
    return module.partition(".")[0] in _PLUMBING and not module.startswith("sparsedispatch.cli.")


@functools.lru_cache(maxsize=1024)
def _full_path(filename: str) -> str:
    return filename if filename.startswith("<") else os.path.abspath(filename)


def user_frame() -> tuple[FrameType, int]:
    """Return the innermost frame of user code, and its ``stacklevel`` as seen from the caller."""
    frame, level = sys._getframe(1), 1
    while _is_plumbing(str(frame.f_globals.get("__name__"))) and (caller := frame.f_back) is not None:
        frame, level = caller, level + 1
    return frame, level


def call_site() -> tuple[str, int]:
    """Return the full path and the line of the innermost user code."""
    frame, _ = user_frame()
    return _full_path(frame.f_code.co_filename), frame.f_lineno
