"""The memory that a call allocates."""

import contextlib
import tracemalloc
import types


@contextlib.contextmanager
def allocations():
    """Yield an object whose ``peak``, after the block, is the most that the block held at once."""
    seen = types.SimpleNamespace()
    tracemalloc.start()
    try:
        yield seen
        seen.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def traced(call, warm=False):
    """Return a call's result and its peak. A first call to `warm` it may compile, or scan for nan."""
    if warm:
        call()
    with allocations() as seen:
        result = call()
    return result, seen.peak


def peak_bytes(call, warm=False):
    """Run `call`, and return the most that it held at once."""
    return traced(call, warm)[1]
