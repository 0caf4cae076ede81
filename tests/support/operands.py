"""Test operands, which know their dense values without asking the library, and strategies for them."""

import attrs
import numpy as np
from hypothesis import strategies as st

import sparsedispatch as sd

DTYPES = ("float64", "float32", "int64", "bool", "int8", "uint8", "int32", "float16", "complex128")
REAL = DTYPES[:-1]
FLOATS = ("float64", "float32", "float16")
# Each pair of dtypes that reaches a compiled arithmetic kernel costs a compile.
COMMON = ("float64", "float32", "int64")


@attrs.frozen(eq=False)
class Operand:
    """Dense `values`, of which `stored` marks those that the storage type holds."""

    values: np.ndarray
    stype: str = "dense"
    stored: np.ndarray = attrs.Factory(lambda self: np.ones(self.values.shape, bool), takes_self=True)
    transposed: bool = False
    fixed: bool = False  # an index, condition or mask: gradient tests neither vary nor differentiate it

    @property
    def shape(self):
        return self.values.shape

    def build(self):
        values, stored = self.values, self.stored
        if self.stype == "dense":
            return sd.array(values)
        if self.stype == "row_sparse":
            rows = np.flatnonzero(stored.any(axis=tuple(range(1, stored.ndim))))
            return sd.row_sparse((values[rows], rows), shape=values.shape)
        if self.transposed:
            return sd.csr((values.T[stored.T], stored.T.nonzero()), shape=values.shape[::-1]).T
        return sd.csr((values[stored], stored.nonzero()), shape=values.shape)


def shapes(min_dims=0, max_dims=3, min_side=0, max_side=5):
    """Shapes, most of them 2-D and few of them empty."""
    ndims = [n for n in (2, 2, 2, 2, 1, 3, 0, 4) if min_dims <= n <= max_dims]
    sides = [
        n for n in (3, 4, 2, 5, 1, 3, 4, 2, 5, 1, 0, *range(6, max_side + 1)) if min_side <= n <= max_side
    ]
    return st.sampled_from(ndims).flatmap(lambda n: st.tuples(*[st.sampled_from(sides)] * n))


def stypes_for(shape):
    return ("csr", "row_sparse", "dense")[(len(shape) != 2) + (not shape) :]


def _values(rng, shape, dtype, special):
    if dtype.kind in "biu":
        values = rng.integers(-3 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 4, shape).astype(dtype)
        if special and dtype.kind != "b":  # what overflows, and what a detour by float would round
            values = np.where(rng.random(shape) < 0.2, dtype.type(np.iinfo(dtype).max - 1), values)
        return values
    values = np.asarray(rng.integers(-8, 9, shape) / 4, dtype)  # Sums and products of these are exact.
    if dtype.kind == "c":
        values.imag = rng.integers(-1, 2, shape)
    if special:
        odd = rng.choice([np.nan, np.inf, -np.inf], shape).astype(dtype)
        values = np.where(rng.random(shape) < 0.2, odd, values)
    return values


@st.composite
def operands(draw, shape=None, dtypes=DTYPES, stypes=None, special=True, fixed=False):
    """Operands with stored zeros, empty rows and, if `special`, sometimes nan, inf or extreme integers."""
    shape = draw(shapes()) if shape is None else tuple(shape)
    stype = draw(st.sampled_from([s for s in stypes_for(shape) if stypes is None or s in stypes]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    values = _values(rng, shape, dtype, special and rng.random() < 0.4)
    if stype == "dense":
        return Operand(values, fixed=fixed)
    varies = shape if stype == "csr" else shape[:1] + (1,) * (len(shape) - 1)
    stored = np.broadcast_to(rng.random(varies) < rng.choice([0, 0.3, 0.5, 0.5, 0.7, 1]), shape)
    transposed = stype == "csr" and rng.random() < 0.3
    return Operand(np.where(stored, values, dtype.type(0)), stype, stored, transposed, fixed)


def broadcastable(shape):
    """Shapes that broadcast to `shape`, half of them equal to it."""
    sides = st.tuples(*(st.sampled_from([side, 1]) for side in shape))
    smaller = st.tuples(sides, st.integers(0, len(shape))).map(lambda pair: pair[0][pair[1] :])
    return st.one_of(st.just(shape), smaller)


def scalars():
    return st.sampled_from([2, 0, -1, 0.5, 0.0, -2.5, np.inf, np.nan, True, np.float32(3), np.int8(2)])
