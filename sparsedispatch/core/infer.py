"""Asking for a decision without making the call."""

import inspect
from collections.abc import Iterator
from itertools import product
from typing import Any

import attrs

from ..storage import STYPES, Spec, foreign
from .decision import Decision, Description, can_hold
from .dispatch import describe
from .handle import to_operand, to_storage
from .naming import with_context
from .operator import Operator, lookup
from .resolve import Resolved, resolve

_SHAPE = (4, 4)
_DTYPES = ("float64", "int64", "bool")  # a bare storage type has the first of these that the operator takes


def arity(op: Operator) -> int:
    """Return the number of arrays in the operator's typical call."""
    parameters = inspect.signature(op.example or op.bind).parameters.values()
    return sum(p.kind < p.VAR_POSITIONAL and p.default is p.empty for p in parameters)


def _is_stype(value: object) -> bool:
    return isinstance(value, str) and value in STYPES


def _stand_ins(op: Operator, args: tuple[Any, ...], dtype: str) -> list[Any]:
    """Replace the names of storage types by Specs, of the shape of the other operands where there are any."""
    shapes = [arg.shape for arg in args if can_hold("csr", getattr(arg, "shape", ()))]
    names = [*inspect.signature(op.bind).parameters, *[""] * len(args)]

    def stand_in(arg: Any) -> Any:
        if isinstance(arg, list | tuple) and any(map(_is_stype, arg)):
            return [stand_in(item) for item in arg]
        if not _is_stype(arg):
            return arg
        return Spec(shapes[0] if shapes else _SHAPE, dtype, arg)

    return [arg if name == "stype" else stand_in(arg) for name, arg in zip(names, args, strict=False)]


def _description(op: Operator, operand: Any, device: str | None) -> Description:
    if isinstance(operand, str):
        raise ValueError(f"{operand!r} is not a storage type: they are {', '.join(STYPES)}")
    if foreign.is_scipy(operand):
        operand = Spec(operand.shape, operand.dtype, "csr" if operand.ndim == 2 else "row_sparse")
    elif not isinstance(operand, Spec):
        operand = describe(to_operand(operand) if op.scalars else to_storage(operand))
    found: Description = operand
    if isinstance(found, Spec):
        return attrs.evolve(found, nnz=None, device=device or found.device)
    return found


def explain(
    op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any], stype: str | None, device: str | None
) -> Resolved:
    """Resolve a call whose operands are storage types, Specs, arrays or scalars."""
    is_bare = not kwargs and len(args) == arity(op) and all(map(_is_stype, args))
    errors = []
    for dtype in _DTYPES:
        try:
            if is_bare and op.example:
                given, named = op.example(*(Spec(_SHAPE, dtype, arg) for arg in args))
            else:
                given, named = _stand_ins(op, args, dtype), kwargs
            operands, params = op.bind(*given, **named)
            inputs = tuple(_description(op, operand, device) for operand in operands)
        except Exception as error:
            raise with_context(error, op.name) from None
        requested = params.pop("stype", None) or stype
        try:
            return resolve(op, inputs, {**params, "part": 0} if op.parts else params, requested)
        except (TypeError, IndexError) as error:
            errors.append(error)
    raise errors[0]


def infer(
    op: str | Operator, *operands: Any, stype: str | None = None, device: str | None = None, **params: Any
) -> Decision:
    """Return the decision for a call, without data.

    Operands are storage types (which stand for float64 matrices), Specs, arrays or scalars.
    """
    return explain(op if isinstance(op, Operator) else lookup(op), operands, params, stype, device).decision


def storage_table(op: Operator) -> Iterator[tuple[tuple[str, ...], Decision]]:
    """Yield the decision for the operator's typical call on each combination of storage types."""
    for stypes in product(STYPES, repeat=arity(op)):
        yield stypes, infer(op, *stypes)
