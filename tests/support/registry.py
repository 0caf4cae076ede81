"""The operators that come with the package, under their own names, before any test registers more."""

import attrs

import sparsedispatch as sd
from sparsedispatch.core.infer import arity

BUILT_IN = {op.name: op for op in sd.operators().values()}


def scaled_call(op, stypes, side, stored):
    """Return the operator's typical ``(args, kwargs)``, as Specs, with its 4 x 4 arrays grown to `side`.

    `stypes` is one storage type, or one for each array. A sparse one stores `stored` elements or, if it is
    row_sparse, the whole rows that hold as many.
    """
    stypes = [stypes] * arity(op) if isinstance(stypes, str) else stypes
    dtype = sd.Spec((), "float32" if takes(op, stypes, "float32") else "int64").dtype
    count = {"dense": None, "csr": stored, "row_sparse": -(-stored // side) * side}
    specs = [sd.Spec((side, side), dtype, stype, count[stype]) for stype in stypes]

    def grown(value):
        if any(value is spec for spec in specs):
            return value
        if isinstance(value, sd.Spec):  # Ids, say. Those that follow from the arrays have their size already.
            is_small = all(length <= 16 for length in value.shape)
            return attrs.evolve(value, shape=grown(value.shape)) if is_small else value
        if isinstance(value, tuple) and all(type(length) is int for length in value):
            return tuple(length * side // 4 if length > 1 else length for length in value)
        return value

    args, kwargs = op.example(*specs) if op.example else (specs, {})
    return [grown(value) for value in args], kwargs


def takes(op, stypes, dtype):
    """Tell whether the operator's typical call accepts this dtype."""
    specs = [sd.Spec((4, 4), dtype, stype) for stype in stypes]
    args, kwargs = op.example(*specs) if op.example else (specs, {})
    try:
        sd.infer(op, *args, **kwargs)
    except TypeError:
        return False
    return True
