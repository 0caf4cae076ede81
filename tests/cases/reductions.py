"""Reductions, and the operators that rescale by one."""

import functools

import attrs
import numpy as np
from hypothesis import strategies as st

from ..support.operands import DTYPES, REAL, operands, shapes
from . import Case

ROUNDING = 32
TYPES = st.sampled_from([None] * 5 + ["float64", "float32", "complex128"])
DDOF = st.sampled_from([None, 1, 1, 0.5, 3])
INITIAL = st.sampled_from([None] * 4 + [0, 1])


def axes(ndim, several=True):
    """Mostly valid axes, of either sign."""
    one = st.sampled_from([*range(-ndim, ndim)] * 4 + [None, None, ndim])
    if not several:
        return one
    some = st.permutations(range(ndim)).flatmap(
        lambda order: st.integers(0, ndim).map(lambda n: tuple(k - ndim * (k % 2) for k in order[:n]))
    )
    return st.one_of(one, one, some)


def arrays(dtypes=DTYPES, special=True):
    """Operands that are mostly sparse."""
    return shapes().flatmap(
        lambda shape: st.one_of(
            operands(shape, dtypes, special=special),
            operands(shape, dtypes, ("csr", "row_sparse") if shape else None, special),
        )
    )


@st.composite
def calls(draw, reference, several=True, source=None, rounding=ROUNDING, **options):
    x = draw(arrays() if source is None else source)
    drawn = {name: draw(strategy) for name, strategy in options.items()}
    kwargs = {"axis": draw(axes(len(x.shape), several))} | {k: v for k, v in drawn.items() if v is not None}
    if x.values.dtype.kind == "c":
        kwargs.pop("dtype", None)
    if x.values.dtype.kind in "iu" and reference not in (np.sum, np.nansum) and rounding:
        # Beside integers near 2 ** 63, the rounding of a float sum is all that is left of the others.
        x = attrs.evolve(x, values=np.minimum(x.values, 126))
    elif x.values.dtype.kind in "iu" and "dtype" in kwargs:
        kwargs["dtype"] = draw(st.sampled_from(["int8", "uint16", "bool"]))
    if x.values.dtype.kind == "f" and "dtype" in kwargs:
        narrowest = np.finfo(x.values.dtype).eps / np.finfo(kwargs["dtype"]).eps
        rounding *= max(float(narrowest), 1)
    return Case(reference, (x,), kwargs, rounding=rounding)


reductions = functools.partial(calls, keepdims=st.booleans())


def square_sum(x, dtype=None, **kwargs):
    return np.sum(np.square(x.astype(dtype or x.dtype)), dtype=dtype, **kwargs)


def in_double(function):
    """Run a reference in double precision, and round its result once."""

    def reference(x, **kwargs):
        result = np.asarray(function(x.astype(complex if x.dtype.kind == "c" else float), **kwargs))
        return result.astype(x.dtype) if x.dtype.kind == "f" else result

    return reference


def norm(x, ord=2, **kwargs):
    sizes = np.abs(x)
    if ord == np.inf:
        return np.max(sizes, initial=0, **kwargs)
    if ord == -np.inf:
        return np.min(sizes, **kwargs)
    if ord == 0:
        return np.sum(sizes != 0, dtype=float, **kwargs)
    if ord == 2:  # abs(inf + nan * 1j) is inf, where NumPy's norm has nan
        return np.sqrt(np.sum(x.real**2 + x.imag**2, **kwargs))
    return np.sum(sizes**ord, **kwargs) ** (1 / ord)


def normalize(x, ord=2, axis=-1):
    # A row of zeros stays one under the step of a finite difference, as its gradient is defined to be zero.
    norms = norm(x, ord, axis=axis, keepdims=True)
    return x / np.where(norms < 1e-5, np.inf, norms)


def softmax(log, stored, x, axis=-1, stored_only=False):
    taking_part = stored if stored_only else True
    largest = np.max(x, axis, keepdims=True, initial=-np.inf, where=taking_part)
    shifted = x - (np.where(np.isfinite(largest), largest, 0) if log else largest)
    sums = np.sum(np.exp(shifted), axis, keepdims=True, where=taking_part)
    return np.where(taking_part, shifted - np.log(sums) if log else np.exp(shifted) / sums, 0)


def softmaxes(log):
    def with_pattern(case):
        reference = in_double(functools.partial(softmax, log, case.args[0].stored))
        return attrs.evolve(case, reference=reference)

    return calls(None, source=arrays(REAL), stored_only=st.sampled_from([True, True, None])).map(with_pattern)


def logsumexp(x, **kwargs):
    return np.logaddexp.reduce(x, **kwargs)


CASES = {
    "logsumexp": reductions(in_double(logsumexp), source=arrays(REAL)),
    "square_sum": reductions(square_sum, dtype=TYPES),
    "norm": reductions(in_double(norm), ord=st.sampled_from([None, 1, 2, 3, 0, 0.5, -1, np.inf, -np.inf])),
    "normalize": calls(in_double(normalize), ord=st.sampled_from([None, 1, 2, 3, np.inf])),
    "softmax": softmaxes(log=False),
    "log_softmax": softmaxes(log=True),
}
for names, options in [
    ("sum nansum", {"dtype": TYPES, "initial": INITIAL}),
    ("prod nanprod", {"dtype": TYPES, "initial": INITIAL.map(lambda start: start and 2)}),
    ("mean nanmean", {"dtype": TYPES}),
    ("var nanvar std nanstd", {"dtype": TYPES, "ddof": DDOF}),
    ("max min nanmax nanmin", {"initial": INITIAL, "rounding": 0}),
    ("argmax argmin nanargmax nanargmin", {"several": False, "rounding": 0}),
    ("any all count_nonzero", {"rounding": 0}),
]:
    CASES |= {name: reductions(getattr(np, name), **options) for name in names.split()}
