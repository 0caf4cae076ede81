"""Calls of `where`."""

import numpy as np
from hypothesis import strategies as st

from ..support.operands import broadcastable, operands, scalars, shapes
from . import Case
from .shapes import requested


def reference(cond, x, y, axis=None):
    if axis is not None:
        ndim = max(np.ndim(x), np.ndim(y))
        cond = np.expand_dims(cond, [other for other in range(ndim) if other != axis % ndim])
    return np.where(cond, x, y)


@st.composite
def calls(draw):
    shape = draw(shapes())
    stypes = draw(st.sampled_from([None, ("csr", "row_sparse")])) if shape else None
    whole = operands(shape, stypes=stypes)
    smaller = broadcastable(shape).flatmap(lambda own: operands(own, stypes=stypes if own else None))
    branches = [draw(whole), draw(st.one_of(whole, smaller, st.just(0), scalars()))]
    if shape and draw(st.integers(0, 3)) == 3:
        axis = draw(st.sampled_from([0, 0, -1, len(shape) // 2]))
        cond, kwargs = draw(operands([shape[axis]], fixed=True)), {"axis": axis}
    elif draw(st.integers(0, 2)) == 2:
        cond, kwargs = draw(operands(shape, fixed=True)), {}
        branches[0] = draw(smaller | scalars())
    else:
        cond, kwargs = draw(operands(draw(broadcastable(shape)), fixed=True)), {}
    return Case(reference, (cond, *draw(st.permutations(branches))), kwargs, stype=draw(requested(shape)))


CASES = {"where": calls()}
