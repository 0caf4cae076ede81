"""Calls that move elements."""

import math

import numpy as np
from hypothesis import strategies as st

from ..support.operands import DTYPES, broadcastable, operands, shapes, stypes_for
from . import Case


def requested(shape):
    """Mostly no storage type, and else one that holds `shape`."""
    return st.one_of(st.none(), st.none(), st.sampled_from(stypes_for(shape)))


def axes_of(ndim):
    return st.integers(-ndim, ndim - 1)


@st.composite
def transposes(draw):
    x = draw(operands(draw(shapes(max_dims=4, max_side=4))))
    ndim = len(x.shape)
    axes = draw(st.none() | st.permutations(range(ndim)) | st.permutations(range(-ndim, 0)))
    return Case(np.transpose, (x, axes), stype=draw(requested(x.shape)))


@st.composite
def reshapes(draw):
    x = draw(operands(draw(shapes(max_side=6))))
    left, shape = math.prod(x.shape), []
    for _ in range(draw(st.sampled_from([1, 1, 0, 2]))):
        shape.append(draw(st.sampled_from([n for n in range(1, max(left, 3) + 1) if left % n == 0])))
        left //= shape[-1]
    if shape or left != 1:
        shape.append(draw(st.sampled_from([left, left, -1, -1, left + 1])))
    shape = tuple(draw(st.permutations(shape)))
    order = draw(st.sampled_from("CCF"))
    return Case(np.reshape, (x, shape), {"order": order}, stype=draw(requested(shape)))


@st.composite
def expansions(draw):
    x = draw(operands())
    ndim = len(x.shape)
    return Case(np.expand_dims, (x, draw(axes_of(ndim + 1) | st.tuples(*[axes_of(ndim + 2)] * 2))))


@st.composite
def squeezes(draw):
    shape = draw(st.lists(st.sampled_from([1, 3, 1, 2]), max_size=3))
    return Case(np.squeeze, (draw(operands(shape)), draw(st.none() | axes_of(max(len(shape), 1)))))


@st.composite
def broadcasts(draw):
    shape = draw(shapes())
    x = draw(operands(draw(broadcastable(shape))))
    return Case(np.broadcast_to, (x, shape), stype=draw(requested(shape)))


@st.composite
def parts(draw, shape, axis):
    """Arrays whose shapes differ along `axis` alone, most often all sparse."""
    stypes = draw(st.sampled_from([("csr", "row_sparse"), ("row_sparse",), None]))
    dtypes = draw(st.sampled_from([*((dtype,) for dtype in DTYPES), DTYPES]))
    arrays = []
    for _ in range(draw(st.sampled_from([2, 3, 1]))):
        own = list(shape)
        own[axis] = draw(st.sampled_from([2, 3, 1, 0]))
        arrays.append(draw(operands(own, dtypes, stypes)))
    return arrays


@st.composite
def concatenations(draw):
    shape = draw(shapes(min_dims=1, max_side=4))
    axis = draw(axes_of(len(shape)))
    arrays = draw(parts(shape, axis))
    kwargs = {"axis": draw(st.sampled_from([axis] * 5 + [None, 0]))}
    if draw(st.integers(0, 5)) == 5:
        kwargs["dtype"] = "float32"
    stype = draw(requested((1,) if kwargs["axis"] is None else shape))
    return Case(np.concatenate, (arrays,), kwargs, stype=stype)


@st.composite
def vstacks(draw):
    shape = draw(shapes(min_dims=2, max_side=4))
    arrays = draw(parts(shape, 0))
    if len(shape) == 2 and draw(st.booleans()):
        arrays.append(draw(operands(shape[1:])))
    return Case(np.vstack, (arrays,), stype=draw(requested(shape)))


@st.composite
def hstacks(draw):
    shape = draw(shapes(min_dims=1, max_side=4))
    arrays = draw(parts(shape, int(len(shape) > 1)))
    if len(shape) == 1 and draw(st.booleans()):
        arrays.append(draw(operands(())))
    return Case(np.hstack, (arrays,), stype=draw(requested(shape)))


@st.composite
def diagonals(draw):
    x = draw(operands(draw(shapes(min_dims=1, max_dims=4, max_side=4))))
    ndim = max(len(x.shape), 2)
    axis1, axis2, *_ = draw(st.permutations(range(ndim)) | st.permutations(range(-ndim, 0)))
    return Case(np.diagonal, (x, draw(st.sampled_from([0, 1, -1, 2, -2, 7])), axis1, axis2))


def triangles(function):
    arguments = st.tuples(shapes(min_dims=1).flatmap(operands), st.sampled_from([0, 1, -1, 2, -2, 7, -7]))
    return arguments.map(lambda args: Case(function, args))


CASES = {
    "broadcast_to": broadcasts(),
    "concatenate": concatenations(),
    "diagonal": diagonals(),
    "expand_dims": expansions(),
    "hstack": hstacks(),
    "reshape": reshapes(),
    "squeeze": squeezes(),
    "transpose": transposes(),
    "tril": triangles(np.tril),
    "triu": triangles(np.triu),
    "vstack": vstacks(),
}
