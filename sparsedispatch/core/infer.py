"""Asking for a decision without making the call."""

import inspect
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

import attrs

from ..storage import PLAIN_STYPES, STYPES, Shape, Spec, foreign
from .decision import Decision, Description, call_text, can_hold, describe, is_sparse
from .handle import to_operand, to_storage
from .naming import with_context
from .operator import Bound, MultiOperator, Operator, lookup
from .resolve import Resolved, resolve

_SHAPE = (4, 4)
_TRIES = 64  # of shapes for the storage types in one call
_DTYPES = ("float64", "int64", "bool")  # a bare storage type has the first of these that the operator takes


def arity(op: Operator) -> int:
    """Return the number of arrays in the operator's typical call."""
    parameters = inspect.signature(op.example or op.bind).parameters.values()
    return sum(p.kind < p.VAR_POSITIONAL and p.default is p.empty for p in parameters)


def _is_stype(value: object) -> bool:
    return isinstance(value, str) and value in STYPES


def _shapes(args: Sequence[Any]) -> list[Shape]:
    """Return the shapes that a storage type may stand for beside these arguments, the likeliest first."""
    given = [arg for arg in args if getattr(arg, "shape", ())]
    # Beside a dense row or column stands a matrix that it broadcasts against.
    alike = [
        x.shape if is_sparse(x) else tuple(_SHAPE[0] if length == 1 else length for length in x.shape)
        for x in given
        if len(x.shape) == 2
    ]
    lengths = [*(length for x in given for length in x.shape), _SHAPE[0]]
    return list(dict.fromkeys([*alike, *((n, n) for n in lengths), *((n,) for n in lengths)]))


def _stand_ins(op: Operator, args: Sequence[Any], dtype: str) -> Iterator[list[Any]]:
    """Yield the arguments with Specs for the names of storage types, in shapes that may suit the call."""
    names = [*inspect.signature(op.bind).parameters, *[""] * len(args)]
    typical = op.example(*[Spec(_SHAPE, dtype)] * arity(op))[0] if op.example else ()
    shapes = _shapes(args)

    def choices(position: int, arg: Any) -> list[Any]:
        if isinstance(arg, list | tuple) and any(map(_is_stype, arg)):
            shape = _shapes(arg)[0]
            return [[Spec(shape, dtype, item) if _is_stype(item) else item for item in arg]]
        if not _is_stype(arg) or names[position] == "stype":
            return [arg]
        specs = [Spec(shape, dtype) for shape in shapes]
        if position < len(typical) and getattr(typical[position], "shape", _SHAPE) != _SHAPE:
            specs.insert(0, typical[position])  # ids, say, which are no matrix
        return [attrs.evolve(spec, stype=arg) for spec in specs if can_hold(arg, spec.shape)]

    return map(list, islice(product(*map(choices, range(len(args)), args)), _TRIES))


def _calls(op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Bound]:
    """Yield the calls that the arguments may stand for."""
    is_bare = not kwargs and len(args) == arity(op) and all(map(_is_stype, args))
    for dtype in _DTYPES:
        if is_bare and op.example:
            yield op.example(*(Spec(_SHAPE, dtype, arg) for arg in args))
        else:
            yield from ((given, kwargs) for given in _stand_ins(op, args, dtype))


def _description(op: Operator, operand: Any, device: str | None) -> Description:
    if _is_stype(operand):
        raise ValueError(f"{operand!r} stands for an array only as a positional operand: pass a Spec")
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
    errors = []
    for given, named in _calls(op, args, kwargs):
        try:
            operands, params = op.bind(*given, **named)
            inputs = tuple(_description(op, operand, device) for operand in operands)
        except Exception as error:
            raise with_context(error, op.name) from None
        params = {name: value for name, value in params.items() if name not in op.opaque}
        own = params.pop("stype", None)
        if isinstance(op, MultiOperator):
            params["part"] = 0
        try:
            return resolve(op, inputs, params, stype or own)
        except (IndexError, OverflowError, TypeError, ValueError) as error:
            errors.append(with_context(error, call_text(op.name, inputs)))
    raise errors[0]


def infer(
    op: str | Operator, *operands: Any, stype: str | None = None, device: str | None = None, **params: Any
) -> Decision:
    """Return the decision for a call, without data.

    Operands are storage types (which stand for float64 matrices that fit the rest), Specs, arrays or scalars.
    """
    return explain(op if isinstance(op, Operator) else lookup(op), operands, params, stype, device).decision


def storage_table(op: Operator) -> Iterator[tuple[tuple[str, ...], Decision]]:
    """Yield the decision for the operator's typical call on each combination of the plain storage types."""
    for stypes in product(PLAIN_STYPES, repeat=arity(op)):
        yield stypes, infer(op, *stypes)
