"""Measuring the array memory of a real run, from its buffers."""

import contextlib
import weakref
from unittest import mock

import numpy as np

from sparsedispatch.core import dispatch
from sparsedispatch.storage import Csc, Csr, Dense, Rows

BUFFERS = ("data", "indices", "indptr", "row_indices", "column_offsets")


def allocations(storage, names=BUFFERS):
    """Return, by identity, the NumPy allocations that a storage keeps alive."""
    found = {}
    for name in names:
        buffer = getattr(storage, name, None)
        while isinstance(getattr(buffer, "base", None), np.ndarray):
            buffer = buffer.base
        if buffer is not None:
            found[id(buffer)] = buffer
    return found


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

    def run(call, *args, real=dispatch._run):
        result = real(call, *args)
        live = {key: buffer.nbytes for x in list(storages) for key, buffer in allocations(x).items()}
        sparse = [x for x in call.resolved.inputs if getattr(x, "stype", "dense") != "dense"]
        copies = sum(x.dense_nbytes for x in sparse) if call.resolved.decision.mode == "Fallback" else 0
        readings.append(sum(live.values()) + copies)
        return result

    with contextlib.ExitStack() as patches:
        for kind in (Csc, Csr, Dense, Rows):
            patches.enter_context(mock.patch.object(kind, "__init__", listed(kind.__init__)))
        patches.enter_context(mock.patch.object(dispatch, "_run", run))
        yield readings
