"""Operators that order the elements along an axis."""

import numpy as np
from hypothesis import strategies as st

from ..support.operands import REAL, operands, shapes
from . import Case
from .reductions import calls


def keep_top(stored, x, k, axis):
    out = np.zeros_like(x)
    for line, kept, marks in zip(*(np.moveaxis(a, axis, 1) for a in (x, out, stored)), strict=True):
        # A stable sort of the reversed line puts nan last, and the lower index later among equals.
        ids = marks.nonzero()[0][::-1]
        best = ids[line[ids].argsort(kind="stable")][::-1][:k]
        kept[best] = line[best]
    return out


@st.composite
def tops(draw):
    x = draw(operands(draw(shapes(2, 2)), REAL))
    arguments = x, draw(st.sampled_from([2, 1, 3, 0, 9])), draw(st.sampled_from([-1, 0, 1]))
    return Case(lambda *values: keep_top(x.stored, *values), arguments)


CASES = {"sort": calls(np.sort, several=False, rounding=0), "keep_top": tops()}
