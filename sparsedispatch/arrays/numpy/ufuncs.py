"""``__array_ufunc__``: any ufunc as an element-wise operator, with ``out=``, ``where=`` and ``reduce``."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import autograd, ops
from ...core import dispatch
from ...core.decision import broadcast_shapes, shape_of
from ...core.handle import PLAIN, PYTHON_SCALARS, Handle, as_array, to_storage, wrap
from ...core.naming import with_context
from ...core.operator import Operator
from ...ops.elementwise.family import from_ufunc
from ...ops.elementwise.special import special_operator
from ...ops.masks import as_mask
from ...storage import Dense
from .fallback import check_out, fall_back, store
from .functions import call_ours, is_default

_REDUCTIONS: dict[np.ufunc, Operator] = {
    np.add: ops.sum,
    np.multiply: ops.prod,
    np.maximum: ops.max,
    np.minimum: ops.min,
    np.logical_or: ops.any,
    np.logical_and: ops.all,
}
_DEFAULTS = {"casting": "same_kind", "dtype": None, "where": True}


@functools.lru_cache(maxsize=1024)
def _operator(ufunc: np.ufunc) -> Operator | None:
    """Return the operator that is this very ufunc. Other libraries use NumPy's names for other functions."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc and isinstance(ours := getattr(ops, name, None), Operator):
        return ours
    if ufunc.signature is not None or (ufunc.types and all("O" in loop for loop in ufunc.types)):
        return None
    return special_operator(ufunc) or from_ufunc(ufunc, None)


def _as_operand(value: Any) -> Any:
    """Return an Array, but keep a scalar, which NumPy promotes by rules of its own."""
    return value if isinstance(value, np.generic) or type(value) in PYTHON_SCALARS else as_array(value)


def _try_on_nothing(ufunc: np.ufunc, inputs: Sequence[Any], outs: Sequence[Any], **options: Any) -> None:
    """Raise what NumPy raises for these dtypes and options."""
    empty = [np.empty(0, x.dtype) if isinstance(x, Handle) else x for x in inputs]  # type: ignore[attr-defined]
    targets = tuple(np.empty(0, out.dtype) if hasattr(out, "dtype") else out for out in outs)
    ufunc(*empty, out=targets, **options)


def _in_place(op: Operator, inputs: Sequence[Any], out: Any, options: Mapping[str, Any]) -> Any:
    """Run ``ndarray += x`` as for an Array on the same memory, so that a sparse sum costs what `x` stores."""
    autograd.check_written(op.name, inputs)
    target = wrap(Dense(out))
    op(*(target if x is out else x for x in inputs), out=target, **options)
    if (values := target._storage.data) is not out:
        out[...] = values
    return out


def _is_plain(out: Any) -> bool:
    return type(out) is np.ndarray and out.flags.behaved and out.dtype.isnative and out.dtype.kind in "biufc"


def _as_it_is_now(value: Any) -> Any:
    """Return an Array's present value and history, which the tape may keep when it is written to."""
    if not isinstance(value, Handle):
        return value
    before = wrap(value._storage.view())
    before._node = value._node
    return before


def _elementwise(ufunc: np.ufunc, op: Operator, given: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    name, outs = op.name, kwargs.pop("out", (None,) * ufunc.nout)
    casting = kwargs.pop("casting", "same_kind")
    try:
        inputs = [_as_operand(x) for x in given]
        mask = wrap(to_storage(as_mask(kwargs.pop("where")))) if "where" in kwargs else None
        shape = broadcast_shapes(*map(shape_of, (*inputs, *outs, mask)))
        if mask is not None and mask.dtype != bool:
            raise TypeError(f"where must be of dtype bool, not {mask.dtype}")
        if casting != "same_kind":
            _try_on_nothing(ufunc, inputs, outs, casting=casting, **kwargs)
    except Exception as error:
        raise with_context(error, name) from None

    if len(outs) == 1 and mask is None and casting == "same_kind":
        [out] = outs
        fits = shape == shape_of(out) == broadcast_shapes(*map(shape_of, inputs))
        if fits and isinstance(out, Handle):
            return op(*inputs, out=out, **kwargs)
        if fits and given[0] is out and _is_plain(out):
            return _in_place(op, given, out, kwargs)

    inputs = [_as_it_is_now(x) if any(x is out for out in outs) else x for x in inputs]
    if mask is not None:  # Compute everywhere, but let no warning or gradient come from where it is false.
        inputs = [autograd.stop_gradient_outside(mask, x) for x in inputs]
    with np.errstate(all=None if mask is None else "ignore"):
        computed = op(*inputs, **kwargs)
    results = list(computed) if ufunc.nout > 1 else [computed]
    for position, (result, out) in enumerate(zip(results, outs, strict=True)):
        if out is not None:
            check_out(name, shape, result.dtype, out, casting)
        if mask is not None:  # Without `out` NumPy leaves the rest undefined, and zeros cost nothing.
            rest = result.dtype.type(0) if out is None else _as_it_is_now(out)
            cast = result if result.dtype == rest.dtype else ops.astype(result, rest.dtype)
            results[position] = ops.where(mask, cast, rest)
    done = [x if out is None else store(name, x, out) for x, out in zip(results, outs, strict=True)]
    return tuple(done) if ufunc.nout > 1 else done[0]


def _has_kernel(ufunc: np.ufunc, op: Operator, kwargs: Mapping[str, Any]) -> bool:
    """Tell whether the operator can do what these options, none of which is a default, ask."""
    if ufunc.signature is not None or not kwargs.keys() <= {"casting", "dtype", "out", "where"}:
        return False
    if "dtype" in kwargs and kwargs.get("casting") == "unsafe":
        return False
    # An integer to a negative power raises, even where the mask would leave it out.
    return not (ufunc is np.power and "where" in kwargs)


def _call(ufunc: np.ufunc, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    op = _operator(ufunc)
    if op is None:
        return NotImplemented
    ignored = "order", "subok"  # An Array has no subclasses, and does not show its memory order.
    options = {k: v for k, v in kwargs.items() if k not in ignored and not is_default(k, v, _DEFAULTS)}
    if not options:
        return op(*inputs)
    if ufunc.signature is not None and "out" in options:
        return call_ours(op.name, op, inputs, {**options, "out": options["out"][0]}, {})
    return _elementwise(ufunc, op, inputs, options) if _has_kernel(ufunc, op, options) else NotImplemented


def has_own_ufuncs(value: Any) -> bool:
    """Tell another library's array, which may know an Array while we do not know it."""
    theirs = getattr(type(value), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return theirs is not np.ndarray.__array_ufunc__ and not isinstance(value, Handle)


def _is_update(ufunc: np.ufunc, inputs: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Tell ``ndarray += x`` and its kin, for an Array of the same shape."""
    if len(inputs) != 2 or ufunc.nout != 1 or ufunc.signature is not None or kwargs.keys() != {"out"}:
        return False
    out, x = inputs
    return (
        kwargs["out"][0] is out and _is_plain(out) and isinstance(x, Handle) and x._storage.shape == out.shape
    )


def array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    """The method ``__array_ufunc__``."""
    if method == "__call__" and not kwargs and (op := _operator(ufunc)) is not None:
        for value in inputs:
            if type(value) not in PLAIN and not isinstance(value, Handle):
                break
        else:
            return dispatch.apply(op, inputs, {}) if type(op.direct) is np.ufunc else op(*inputs)
    if method == "__call__" and _is_update(ufunc, inputs, kwargs) and (op := _operator(ufunc)) is not None:
        return _in_place(op, inputs, inputs[0], {})
    if any(map(has_own_ufuncs, (*inputs, *kwargs.get("out", ()), kwargs.get("where")))):
        return NotImplemented
    name = f"{ufunc.__name__}.{method}".removesuffix(".__call__")
    result, reason = NotImplemented, f"{name} has no sparse kernel"
    if method == "__call__":
        result, reason = _call(ufunc, inputs, kwargs), "no sparse kernel takes these arguments"
    elif method == "reduce" and ufunc in _REDUCTIONS and kwargs.get("initial", 0) is not None:
        named = {"axis": 0, **kwargs, "out": kwargs.get("out", (None,))[0]}
        result = call_ours(name, _REDUCTIONS[ufunc], inputs, named, _DEFAULTS)
    elif method == "at" and isinstance(inputs[0], Handle):
        raise TypeError(f"{name} cannot write to an Array: use sd.index_add, or x[ids] = values")
    if result is not NotImplemented:
        return result
    return fall_back(name, reason, getattr(ufunc, method), inputs, kwargs, writes=method == "at")
