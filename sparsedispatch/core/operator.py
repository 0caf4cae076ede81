"""The record that declares an operator, and the registry of them."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import attrs

from ..storage import Storage
from . import dispatch
from .decision import ALL_DENSE, Choice, Decision, Description, Layout, Rule, is_sparse
from .naming import with_context
from .sharing import NOTHING, Sharing

if TYPE_CHECKING:
    from .handle import Array

Bound: TypeAlias = tuple[Sequence[Any], dict[str, Any]]
Gradient: TypeAlias = Callable[..., Any]
Kernel: TypeAlias = Callable[..., Storage | tuple[Storage, ...]]


def one_operand(x: Any, /) -> Bound:
    return (x,), {}


@attrs.frozen
class PerOperand:
    """The gradients of any number of operands: ``formula(position, grad, out, *inputs, **params)``."""

    formula: Gradient


class FillIn(NamedTuple):
    """Why an operator's sparse result can fill in where nan is not the cause, and what to do about it."""

    reason: str
    way_out: str
    bound: Callable[..., int] | None = None  # for plans: ``bound(*descriptions, **params)``, in bytes


@attrs.frozen
class also_dense:
    """Marks a rule that decides all-dense calls too, as their result can be sparse."""

    rule: Rule


def _complete(rule: Rule | also_dense) -> Rule:
    """Return a rule that answers for all operands, from one that is written for sparse ones."""
    if isinstance(rule, also_dense):
        return rule.rule

    @functools.wraps(rule)
    def complete(*operands: Description, **params: Any) -> Decision:
        return rule(*operands, **params) if any(map(is_sparse, operands)) else ALL_DENSE

    return complete


class _Help:
    """The ``__doc__`` of `Operator`, and of each operator its own."""

    def __get__(self, op: "Operator | None", owner: type) -> str:
        if op is not None:
            return f"{op.name}{op.__signature__}\n\n{op.summary}"
        return (
            "An operator, declared once. Call it as a function; ``stype=`` asks for the result's storage "
            "type.\n\nOf its fields, ``name``, ``summary`` and ``rule`` are public."
        )


@attrs.frozen(eq=False, repr=False, kw_only=True)
class Operator:
    __doc__ = _Help()

    name: str
    summary: str = ""
    # The public signature. Splits the arguments into array operands and hashable parameters, which every
    # function below takes as ``*operands, **params``. It reads no data, as operands may be Specs.
    bind: Callable[..., Bound] = one_operand
    # Whether scalar operands stay scalars, for NumPy's promotion rules, or become 0-d arrays.
    scalars: bool = False
    # Typical ``(args, kwargs)`` around some 4 x 4 arrays, for `infer` on bare storage types.
    example: Callable[..., Bound] | None = None

    # Over descriptions: checks the call, and gives the result's shape and dtype. None when unknown.
    describe: Callable[..., Layout] | None
    # Over descriptions, of which one at least is sparse. A parameter called ``stype`` gets the request.
    rule: Rule = attrs.field(converter=_complete)
    # ``nnz_bound(out, *descriptions, **params)`` bounds the elements that a sparse result stores.
    nnz_bound: Callable[..., int] | None = None
    # The buffers that the result shares with operands, or ``shares(out, *descriptions, **params)``.
    shares: Sharing | Callable[..., Sharing] = NOTHING
    fill_in: FillIn | None = None

    # Over ndarrays: FCompute, Fallback, and the reference for the kernel.
    dense: Callable[..., Any] | Choice
    # FComputeEx: ``kernel(call, *storages, **params)``. A mapping is keyed by the operands' storage types.
    kernel: Kernel | Choice | Mapping[tuple[str, ...], Kernel] | None = None
    # In place: ``update(call, *storages, **params)`` writes to the leading operands, or returns False
    # untouched, and then the result is computed as usual and replaces the first.
    update: Callable[..., bool] | None = None

    # ``formula(grad, out, *inputs, **params)`` for each operand, over Arrays. None in place of a formula,
    # or returned by one, is a zero gradient. None in place of them all makes backward an error.
    grads: Sequence[Gradient | None] | PerOperand | None = None
    # Formulas that stand in for `grads` when an operand wants its gradient masked to its own pattern.
    masked_grads: Sequence[Gradient | None] = ()
    # ``pattern_suffices(flags, out, *inputs, **params)``: whether backward needs the sparse result's
    # gradient on its pattern alone. An operand's flag says the same of it, and is None if it needs none.
    pattern_suffices: Callable[..., bool] | None = None

    def __call__(self, *args: Any, stype: str | None = None, out: Any = None, **kwargs: Any) -> "Array":
        try:
            operands, params = self.bind(*args, **kwargs)
        except Exception as error:
            raise with_context(error, self.name) from None
        if params and "stype" in params:
            stype = params.pop("stype") or stype
        return dispatch.apply(self, operands, params, stype, () if out is None else (out,))

    def __repr__(self) -> str:
        return f"<sparsedispatch operator {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return lookup, (self.name,)

    @property
    def __name__(self) -> str:
        return self.name

    @property
    def __signature__(self) -> inspect.Signature:
        own = [p.replace(annotation=p.empty) for p in inspect.signature(self.bind).parameters.values()]
        if all(parameter.name != "stype" for parameter in own):
            own.append(inspect.Parameter("stype", inspect.Parameter.KEYWORD_ONLY, default=None))
        return inspect.Signature(sorted(own, key=lambda parameter: parameter.kind))


@attrs.frozen(eq=False, repr=False, kw_only=True)
class MultiOperator(Operator):
    # An operator with several results. Each is decided, traced and differentiated as a call with ``part=``.
    # If `dense` or the kernel returns a tuple of them all, it runs only once.
    __doc__ = _Help()

    parts: Callable[..., int]  # the number of results, from the operands

    def __call__(  # type: ignore[override]
        self, *args: Any, stype: str | None = None, out: Any = None, **kwargs: Any
    ) -> tuple["Array", ...]:
        try:
            operands, params = self.bind(*args, **kwargs)
        except Exception as error:
            raise with_context(error, self.name) from None
        if out is not None:
            raise TypeError(f"{self.name} has several results, and takes no out=")
        computed: list[Any] = []
        return tuple(
            dispatch.apply(self, operands, {**params, "part": part}, stype, (), computed)
            for part in range(self.parts(*operands))
        )


_registry: dict[str, Operator] = {}
_Declared = TypeVar("_Declared", bound=Operator)


def declare(op: _Declared, *aliases: str) -> _Declared:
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
