import functools

import numpy as np
import scipy.special
from hypothesis import strategies as st

from ..support.operands import DTYPES, REAL, broadcastable, operands, scalars, shapes, stypes_for
from . import Case

INTEGERS = ("int64", "int8", "uint8", "int32", "bool")
DOMAINS = {
    (0.2, 3.0): "sqrt rsqrt log log2 log10 log1p power float_power gamma gammaln",
    (-0.9, 0.9): "arcsin arccos arctanh erfinv tan",
    (1.2, 3.0): "arccosh",
}
FORMULAS = {
    "relu": lambda x: np.where(x <= 0, 0, x + 0),
    "sigmoid": scipy.special.expit,
    "softsign": lambda x: x / (1.0 + np.abs(x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    **{name: getattr(scipy.special, name) for name in ("erf", "erfinv", "gamma", "gammaln")},
    **{name: getattr(np, name) for name in ("fix", "real", "imag", "zeros_like", "ones_like")},
}
UFUNCS = {
    f.__name__: f
    for f in vars(np).values()
    if isinstance(f, np.ufunc) and f.signature is None and f is not np.isnat
}


@st.composite
def calls(draw, name, reference, count=1, dtypes=DTYPES, kwargs=None):
    """`count` operands that broadcast together, some of them scalars, in any order."""
    shape = draw(shapes())
    others = st.one_of(*[broadcastable(shape).flatmap(lambda s: operands(s, dtypes))] * 3, scalars())
    args = draw(st.permutations([draw(operands(shape, dtypes)), *(draw(others) for _ in range(count - 1))]))
    stype = draw(st.sampled_from([None] * 6 + list(stypes_for(shape))))
    domain = next((domain for domain, names in DOMAINS.items() if name in names.split()), (-2.0, 2.0))
    named = draw(st.fixed_dictionaries({}, optional=kwargs or {}))
    # NumPy's vector and scalar loops may round differently, and which one runs depends on the strides.
    return Case(reference, tuple(args), named, stype, rounding=4, domain=domain)


def ufunc_calls(name, ufunc):
    if name == "ldexp":
        return (
            shapes()
            .flatmap(
                lambda s: st.tuples(operands(s, REAL), operands(s, ("int32",), special=False, fixed=True))
            )
            .map(lambda args: Case(ufunc, args))
        )
    takes = {signature[0] for signature in ufunc.types}
    return calls(name, ufunc, ufunc.nin, DTYPES if "D" in takes else REAL if "d" in takes else INTEGERS)


CASES = {
    **{name: ufunc_calls(name, ufunc) for name, ufunc in UFUNCS.items()},
    **{name: calls(name, f, dtypes=REAL if name == "relu" else DTYPES) for name, f in FORMULAS.items()},
    "round": calls("round", np.round, kwargs={"decimals": st.integers(-1, 2)}),
    "nan_to_num": calls("nan_to_num", np.nan_to_num, kwargs={"nan": st.just(2.0), "neginf": st.just(-7)}),
    "clip": st.one_of(
        calls("clip", np.clip, 3, REAL),
        calls("clip", np.clip, 1, REAL, {"min": scalars(), "max": scalars()}),
    ),
    "add_n": st.integers(1, 4).flatmap(lambda n: calls("add_n", lambda *xs: functools.reduce(np.add, xs), n)),
}
