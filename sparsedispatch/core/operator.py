"""The record that declares an operator, and the registry of them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import attrs

from ..storage import Storage
from . import dispatch
from .decision import Layout, Rule
from .naming import with_context

Bound: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
Gradient: TypeAlias = Callable[..., Any]


def one_operand(x: Any, /) -> Bound:
    return (x,), {}


@attrs.frozen
class PerOperand:
    """The gradients of any number of operands: ``formula(position, grad, out, *inputs, **params)``."""

    formula: Gradient


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Operator:
    """An operator, declared once. Call it as a function; ``stype=`` asks for the result's storage type.

    Of its fields, ``name``, ``summary`` and ``rule`` are public.
    """

    name: str
    summary: str = ""
    # The public signature. Splits the arguments into array operands and hashable parameters, which every
    # function below takes as ``*operands, **params``. It reads no data, as operands may be Specs.
    bind: Callable[..., Bound] = one_operand
    # Over ndarrays: FCompute, Fallback, and the reference for the kernel.
    dense: Callable[..., Any]
    # Over descriptions: checks the call, and gives the result's shape and dtype. None when unknown.
    describe: Callable[..., Layout] | None
    # Over descriptions. A rule with a parameter called ``stype`` is also told what the caller asked for.
    rule: Rule
    # FComputeEx: ``kernel(call, *storages, **params)``. A mapping is keyed by the operands' storage types.
    kernel: Callable[..., Storage] | Mapping[tuple[str, ...], Callable[..., Storage]] | None = None
    # In place: ``update(call, *storages, **params)`` writes to the leading operands, or returns False
    # untouched, and then the result is computed as usual and replaces the first.
    update: Callable[..., bool] | None = None
    # For plans: ``stored(out, *descriptions, **params)`` bounds the elements that a sparse result stores.
    stored: Callable[..., int] | None = None
    # ``formula(grad, out, *inputs, **params)`` for each operand, over Arrays. None in place of a formula,
    # or returned by one, is a zero gradient. None in place of them all makes backward an error.
    grads: Sequence[Gradient | None] | PerOperand | None = None
    # Formulas that stand in for `grads` when only an operand's stored positions are wanted.
    stored_grads: Sequence[Gradient | None] = ()
    # ``stored_only(flags, out, *inputs, **params)``: whether backward needs the sparse result's gradient
    # at its stored positions alone. An operand's flag says the same of it, and is None if it needs none.
    stored_only: Callable[..., bool] | None = None
    # Why its sparse result can fill in, and the way out, where nan is not the cause.
    fill_in: tuple[str, str] | None = None
    # For plans: ``filled(*descriptions, **params)`` bounds the bytes of such a fill-in.
    filled: Callable[..., int] | None = None
    # Whether scalar operands stay scalars, for NumPy's promotion rules, or become 0-d arrays.
    scalars: bool = False
    # For an operator with several results: their number, from the operands. Each is a call with ``part=``.
    parts: Callable[..., int] | None = None
    # Typical ``(args, kwargs)`` around some 4 x 4 arrays, for storage tables. By default, just the arrays.
    example: Callable[..., Bound] | None = None

    def __call__(self, *args: Any, stype: str | None = None, out: Any = None, **kwargs: Any) -> Any:
        try:
            operands, params = self.bind(*args, **kwargs)
        except Exception as error:
            raise with_context(error, self.name) from None
        if params and "stype" in params:
            stype = params.pop("stype") or stype
        if self.parts is None:
            return dispatch.apply(self, operands, params, stype, () if out is None else (out,))
        if out is not None:
            raise TypeError(f"{self.name} has several results, and takes no out=")
        count = self.parts(*operands)
        return tuple(dispatch.apply(self, operands, {**params, "part": k}, stype) for k in range(count))

    def __repr__(self) -> str:
        return f"<sparsedispatch operator {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return lookup, (self.name,)

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def __doc__(self) -> str:  # type: ignore[override]
        return f"{self.name}{self.__signature__}\n\n{self.summary}"

    @property
    def __signature__(self) -> inspect.Signature:
        own = [p.replace(annotation=p.empty) for p in inspect.signature(self.bind).parameters.values()]
        if all(parameter.name != "stype" for parameter in own):
            own.append(inspect.Parameter("stype", inspect.Parameter.KEYWORD_ONLY, default=None))
        return inspect.Signature(sorted(own, key=lambda parameter: parameter.kind))


_registry: dict[str, Operator] = {}


def declare(op: Operator, *aliases: str) -> Operator:
    """Enter an operator in the registry, under its name and any others that NumPy has for it."""
    for name in (op.name, *aliases):
        if _registry.setdefault(name, op) is not op:
            raise ValueError(f"an operator named {name!r} is already registered")
    return op


def operators() -> Mapping[str, Operator]:
    """Return every registered operator by name."""
    return MappingProxyType(dict(sorted(_registry.items())))


def find(name: str) -> Operator | None:
    """Return the operator of this name, if there is one."""
    return _registry.get(name)


def lookup(name: str) -> Operator:
    """Return the operator of this name, or raise ValueError with the nearest names."""
    if name not in _registry:
        import difflib

        near = difflib.get_close_matches(str(name), _registry)
        hint = f"; did you mean {' or '.join(near)}?" if near else ""
        raise ValueError(f"no operator is named {name!r}{hint}")
    return _registry[name]
