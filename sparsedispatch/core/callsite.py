"""Finding the user's line behind a call."""

import os
import sys
from types import FrameType

# Frames of these packages stand between the user's line and ours, as in np.sum(x) or cg(x, b).
_PLUMBING = frozenset(("sparsedispatch", "numpy", "scipy", "torch", "contextlib", "copy"))


def user_frame() -> tuple[FrameType, int]:
    """Return the innermost frame of user code, and its ``stacklevel`` as seen from the caller."""
    frame, level = sys._getframe(1), 1
    while frame.f_back is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in _PLUMBING:
        if frame.f_globals["__name__"].startswith("sparsedispatch.cli."):
            break  # The commands are users of the library.
        frame, level = frame.f_back, level + 1
    return frame, level


def call_site() -> tuple[str, int]:
    """Return the full path and the line of the innermost user code."""
    frame, _ = user_frame()
    filename = frame.f_code.co_filename
    return (filename if filename.startswith("<") else os.path.abspath(filename)), frame.f_lineno
