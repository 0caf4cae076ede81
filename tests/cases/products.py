"""Products of vectors, matrices and stacks, on every storage type."""

import attrs
import numpy as np
from hypothesis import strategies as st

from ..support.operands import COMMON, operands
from . import Case

# Each dtype costs seconds of compiling. tests/test_products_kernels.py has the narrow integers.
RARE = ("float32", "float16", "bool", "complex128")
SIDES = st.sampled_from([3, 2, 4, 1, 3, 2, 4, 1, 0])
STACKS = st.sampled_from([(), (), (), (), (), (2,), (1,), (3, 1), (1, 2)])


def by_definition(function, a, b):
    """NumPy's own loops, which it uses for long doubles: some BLAS routines skip the zeros of a factor."""
    dtype = np.result_type(a, b)
    if dtype.kind not in "fc":
        return function(a, b)
    wide = np.clongdouble if dtype.kind == "c" else np.longdouble
    return np.asarray(function(a.astype(dtype).astype(wide), b.astype(dtype).astype(wide))).astype(dtype)


def _without_inf(values):
    return np.where(np.isinf(values), values.dtype.type(np.nan), values)


@st.composite
def factors(draw, left, right):
    dtypes = draw(st.sampled_from([COMMON, COMMON[:1], COMMON[:1], RARE]))
    a = draw(operands(left, dtypes))
    # An extreme integer beside a float would make the sum depend on its order.
    b = draw(operands(right, dtypes if a.values.dtype.kind in "fc" else [a.values.dtype]))
    if np.result_type(a.values, b.values).kind == "c":
        # NumPy's own answer for a complex inf depends on whether it calls BLAS. That for nan does not.
        return [attrs.evolve(x, values=_without_inf(x.values)) for x in (a, b)]
    return a, b


@st.composite
def products(draw, function):
    m, k, n = draw(SIDES), draw(SIDES), draw(SIDES)
    matrices = [(*draw(STACKS), m, k)] * 3, [(*draw(STACKS), k, n)] * 3
    others = [(k,), ()] if function is np.dot else [(k,)]
    a, b = draw(factors(*(draw(st.sampled_from(shapes + others)) for shapes in matrices)))
    ndim = function(np.empty(a.shape, bool), np.empty(b.shape, bool)).ndim
    stype = draw(st.sampled_from([None] * 5 + ["dense", "row_sparse", "csr"][: 1 + (ndim > 0) + (ndim == 2)]))
    return Case(lambda a, b: by_definition(function, a, b), (a, b), stype=stype, rounding=4)


@st.composite
def sampled(draw):
    m, k, n = draw(SIDES), draw(SIDES), draw(SIDES)
    a, b = draw(factors((m, k), (k, n)))
    mask = draw(operands((m, n), fixed=True))

    def reference(a, b, _):
        product = by_definition(np.matmul, a, b)
        return np.where(mask.stored, product, product.dtype.type(0))

    stype = draw(st.sampled_from([None] * 5 + ["dense", "row_sparse", "csr"]))
    return Case(reference, (a, b, mask), stype=stype, rounding=4)


@st.composite
def over_vectors(draw, function, left, right):
    """Calls of a generalized ufunc, whose operands end in the axes that `left` and `right` name."""
    sides = {axis: draw(SIDES) for axis in "mkn"}
    stacks = st.sampled_from([(), (), (), (2,), (2,), (1,), (3, 1), (1, 2)])
    a, b = draw(factors(*((*draw(stacks), *map(sides.get, axes)) for axes in (left, right))))
    return Case(lambda a, b: by_definition(function, a, b), (a, b), rounding=4)


@st.composite
def kronecker(draw):
    shapes = st.sampled_from([2, 2, 2, 2, 1, 0]).flatmap(lambda ndim: st.tuples(*[SIDES] * ndim))
    a, b = draw(factors(draw(shapes), draw(shapes)))
    stype = draw(st.sampled_from([None] * 6 + ["dense", "row_sparse"]))
    return Case(lambda a, b: np.kron(np.atleast_2d(a), np.atleast_2d(b)), (a, b), stype=stype)


def _stored_by_product(a, b):
    """Return where ``a @ b`` stores something, if both are finite."""
    if a.stype == b.stype == "csr":
        return a.stored @ b.stored
    met = a.stored & b.stored.any(axis=1) if b.stype == "row_sparse" and a.transposed else a.stored
    return met.any(axis=1, keepdims=True) if a.transposed or a.stype == "row_sparse" else True


@st.composite
def tops(draw):
    """Non-finite factors are in tests/test_products_top.py."""
    m, inner, n = draw(SIDES), draw(SIDES) + 1, draw(SIDES) + 1
    dtypes = draw(st.sampled_from([COMMON, COMMON[:1], RARE[:3]]))
    a, b = (draw(operands(shape, dtypes, special=False)) for shape in ((m, inner), (inner, n)))

    def reference(left, right, k):
        product = by_definition(np.matmul, left, right)
        stored = np.broadcast_to(_stored_by_product(a, b), product.shape)
        ranks = np.lexsort((-product.astype(float), ~stored)).argsort()
        return np.where(stored & (ranks < k), product, product.dtype.type(0))

    return Case(reference, (a, b, draw(st.integers(0, 3))), rounding=4, domain=(0.5, 2.0))


CASES = {
    "kron": kronecker(),
    "matmul_top": tops(),
    "matmul": products(np.matmul),
    "dot": products(np.dot),
    "sampled_matmul": sampled(),
    "matvec": over_vectors(np.matvec, "mk", "k"),
    "vecmat": over_vectors(np.vecmat, "k", "kn"),
    "vecdot": over_vectors(np.vecdot, "k", "k"),
}
