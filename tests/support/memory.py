"""Measuring the array memory of a real run, from its buffers."""

import contextlib
import weakref
from unittest import mock

import numpy as np

from sparsedispatch.core import events
from sparsedispatch.storage import Csc, Csr, Dense, Rows

CACHE_LINE = 64
BUFFERS = ("data", "indices", "indptr", "row_indices", "column_offsets")


def held_bytes(storages):
    """Return the size of the NumPy allocations that these keep alive, less padding to a cache line."""
    sizes = {}
    for view in (getattr(x, name) for x in storages for name in BUFFERS if hasattr(x, name)):
        buffer = view
        while isinstance(buffer.base, np.ndarray):
            buffer = buffer.base
        is_aligned = buffer.dtype == np.uint8 != view.dtype and buffer.nbytes >= view.nbytes + CACHE_LINE
        sizes[id(buffer)] = buffer.nbytes - CACHE_LINE * is_aligned
    return sum(sizes.values())


@contextlib.contextmanager
def array_memory(*existing):
    """Yield a list that gets, for each call, the bytes of every live array and of the call's dense copies."""
    storages = weakref.WeakSet(x._storage for x in existing)
    readings = []

    def listed(init):
        def build(self, *args):
            init(self, *args)
            storages.add(self)

        return build

    def read(event):
        copies = sum(x.dense_nbytes for x in event.inputs if x.stype != "dense" and event.mode == "Fallback")
        readings.append(held_bytes(list(storages)) + copies)

    with contextlib.ExitStack() as patches:
        for kind in (Csc, Csr, Dense, Rows):
            patches.enter_context(mock.patch.object(kind, "__init__", listed(kind.__init__)))
        events.process_sinks.append(read)
        patches.callback(events.process_sinks.remove, read)
        yield readings
