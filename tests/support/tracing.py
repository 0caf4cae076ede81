"""The memory that a call allocates."""

import tracemalloc


def peak_bytes(call):
    """Run `call`, and return the most that it held at once."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
