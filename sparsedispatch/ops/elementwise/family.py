"""Declaring an element-wise operator from its NumPy function and its derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import ops
from ...algorithms import convert, elementwise, finite, gather
from ...core.call import Call
from ...core.decision import is_sparse
from ...core.operator import Bound, Gradient, MultiOperator, Operator, PerOperand
from ...core.sharing import Sharing
from ...storage import Csc, Csr, Dense, Rows, Sparse, Spec, Storage, check_dtype
from . import rule

# The functions that cannot fail halfway, and so may write straight into their first operand.
_SAFE_IN_PLACE = (np.add, np.subtract, np.multiply, np.divide)


def unary_arguments(x: Any, /, *, dtype: Any = None) -> Bound:
    return (x,), {} if dtype is None else {"dtype": check_dtype(dtype)}


def binary_arguments(x1: Any, x2: Any, /, *, dtype: Any = None) -> Bound:
    return (x1, x2), {} if dtype is None else {"dtype": check_dtype(dtype)}


def kernel(
    function: Callable[..., Any], scaled: tuple[int, ...], call: Call, *operands: Any, **params: Any
) -> Storage:
    """Run the sparse kernel that the call's operands and result storage need."""
    if params:
        function = functools.partial(function, **params)
    out = call.out
    if out.stype == "dense":
        return elementwise.into_dense(function, operands, out.shape, call)
    arrays = [x for x in operands if isinstance(x, Storage)]
    if len(arrays) == 1:
        assert isinstance(arrays[0], Sparse)
        return elementwise.on_stored(function, operands, arrays[0])
    merge = elementwise.on_intersection if scaled else elementwise.on_union
    stype = "csr" if scaled and _meets_in_csr(arrays, out) else out.stype
    return merge(function, operands, stype, out.shape, out.dtype.itemsize, call)


def _meets_in_csr(factors: Sequence[Storage], out: Spec) -> bool:
    """Tell whether two sparse factors take less room as csr than with the rows of one made dense."""
    if out.ndim != 2 or not all(map(is_sparse, factors)):
        return False
    return any(x.stype == "csr" and x.nnz * x.shape[1] > out.shape[0] for x in factors)


def _update(ufunc: np.ufunc, call: Call, target: Storage, other: Any, **params: Any) -> bool:
    """Write into a dense target. Adding a sparse array touches, and checks, only what it stores."""
    if params or not isinstance(target, Dense):
        return False
    if not isinstance(other, Sparse):
        values = target.make_writable()
        target.wrote(None)
        ufunc(values, other.data if isinstance(other, Storage) else other, out=values)
        return True
    if ufunc not in (np.add, np.subtract) or other.shape != target.shape:
        return False
    if isinstance(other, Csr | Csc):
        places: Any = convert.coordinates(other)
        before = target.data[places]
    else:
        assert isinstance(other, Rows)
        places, before = other.indices, gather.at_rows(target, other.indices)[: len(other.indices)]
    after = ufunc(before, other.data).astype(target.dtype, copy=False)
    target.make_writable()[places] = after
    target.wrote(finite.scan(after))
    return True


def _sharing(may_view: int | None, out: Spec, *operands: Any, **params: Any) -> Sharing:
    """A result has the pattern of its only sparse operand. `_update` takes no broadcast sparse one."""
    sparse = [position for position, x in enumerate(operands) if is_sparse(x)]
    in_place = not params and all(operands[position].shape == out.shape for position in sparse)
    return Sharing(pattern=sparse[0] if len(sparse) == 1 else None, may_view=may_view, in_place=in_place)


def pass_through(grad: Any, *values: Any, **params: Any) -> Any:
    """The gradient of an operator that changes no value."""
    return grad


def at_stored(formula: Gradient) -> Gradient:
    """Evaluate a gradient formula only where a sparse head stores something, if an operand is sparse too.

    Written out on the operands themselves, ``grad * cos(x)`` would make a dense copy of a sparse `x`.
    """

    def gradient(grad: Any, *values: Any, **params: Any) -> Any:
        params.pop("dtype", None)
        if not is_sparse(grad) or not any(map(is_sparse, values)):
            return formula(grad, *values, **params)
        entries = (ops.stored_values(ops.sparse_mask(x, grad)) if hasattr(x, "stype") else x for x in values)
        result = formula(ops.stored_values(grad), *entries, **params)
        return None if result is None else ops.with_data(grad, result)

    return gradient


def _pattern_suffices(
    scaled: tuple[int, ...], flags: Sequence[bool | None], out: Any, *inputs: Any, **params: Any
) -> bool:
    """Operands that want stored positions alone pass that on, and a dense factor needs no others."""
    return all(
        flag is not False or (scaled and not is_sparse(x)) for flag, x in zip(flags, inputs, strict=True)
    )


def operator(
    name: str,
    function: Callable[..., Any],
    *,
    bind: Callable[..., Bound],
    grads: Sequence[Gradient | None] | PerOperand | None,
    summary: str,
    scaled: tuple[int, ...] = (),
    linear: bool = False,
    may_view: int | None = None,
    **fields: Any,
) -> Operator:
    """Build an element-wise operator. The gradients of a `linear` one do not read the operands."""
    if not linear and isinstance(grads, Sequence):
        grads = tuple(formula and at_stored(formula) for formula in grads)
    kind = MultiOperator if "parts" in fields else Operator
    return kind(
        name=name,
        summary=summary,
        bind=bind,
        dense=function,
        describe=functools.partial(rule.describe, function),
        rule=rule.ElementwiseRule(name, function, scaled),
        kernel=functools.partial(kernel, function, scaled),
        update=functools.partial(_update, function) if function in _SAFE_IN_PLACE else None,
        nnz_bound=functools.partial(rule.stored, scaled),
        shares=functools.partial(_sharing, may_view),
        grads=grads,
        pattern_suffices=functools.partial(_pattern_suffices, scaled),
        scalars=True,
        **fields,
    )


def from_ufunc(
    ufunc: np.ufunc, grads: Sequence[Gradient | None] | None, name: str | None = None, **options: Any
) -> Operator:
    """Build the operator of any element-wise ufunc."""

    def one_result(*values: Any, part: int, **params: Any) -> Any:
        return ufunc(*values, **params)[part]

    def any_arguments(*operands: Any, dtype: Any = None) -> Bound:
        return operands, {} if dtype is None else {"dtype": check_dtype(dtype)}

    if ufunc.nout > 1:
        options["parts"] = lambda *operands: ufunc.nout
    return operator(
        name or ufunc.__name__,
        ufunc if ufunc.nout == 1 else one_result,
        bind={1: unary_arguments, 2: binary_arguments}.get(ufunc.nin, any_arguments),  # type: ignore[arg-type]
        grads=grads,
        summary=f"`numpy.{ufunc.__name__}`, element by element.",
        **options,
    )
