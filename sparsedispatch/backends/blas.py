"""Sharing the cores with OpenBLAS, the BLAS of NumPy's and SciPy's wheels.

After each call its threads spin for about 0.1 s, and a loop that mixes sparse and dense calls would leave our
own threads no core at all. How long they spin changes no result.
"""

import os
import sys

_SETTING = "OPENBLAS_THREAD_TIMEOUT"
# A power of two, in processor cycles: about 25 µs. That bridges BLAS calls made back to back, and is over
# early in the sparse product that follows them in a step of an iterative solver.
_BRIEF = "16"
_RESTART = "openblas_read_env", "blas_thread_shutdown_"  # exported, though not in its headers


def shorten_spin() -> None:
    """Make OpenBLAS's idle threads sleep soon, unless the user has said how long they should wait."""
    if _SETTING in os.environ:
        return
    os.environ[_SETTING] = _BRIEF
    # A copy that is already loaded takes the setting only when its threads start again, as they do after
    # a fork. Ending them is safe while no other thread can be inside a BLAS call.
    if len(sys._current_frames()) > 1:  # `threading` would miss those of `_thread`, Qt and the like.
        return
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(internal_api="openblas").lib_controllers:
        blas = library.dynlib
        if library.threading_layer == "pthreads" and all(hasattr(blas, name) for name in _RESTART):
            for name in _RESTART:
                getattr(blas, name)()
