"""Operators as functions, and the registry of them."""

import difflib
import inspect
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeVar

import attrs

from .declaration import Bound as Bound
from .declaration import Commit as Commit
from .declaration import Declaration
from .declaration import FillIn as FillIn
from .declaration import Gradient as Gradient
from .declaration import PerOperand as PerOperand
from .declaration import Unread as Unread
from .declaration import also_dense as also_dense
from .declaration import one_operand as one_operand
from .dispatch import apply
from .naming import with_context

if TYPE_CHECKING:
    from .handle import Array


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
class Operator(Declaration):
    __doc__ = _Help()

    def __call__(self, *args: Any, stype: str | None = None, out: Any = None, **kwargs: Any) -> "Array":
        try:
            operands, params = self.bind(*args, **kwargs)
        except Exception as error:
            raise with_context(error, self.name) from None
        if params and "stype" in params:
            stype = params.pop("stype") or stype
        return apply(self, operands, params, stype, () if out is None else (out,))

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
            apply(self, operands, {**params, "part": part}, stype, (), computed)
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
        near = difflib.get_close_matches(str(name), _registry)
        hint = f"; did you mean {' or '.join(near)}?" if near else ""
        raise ValueError(f"no operator is named {name!r}{hint}")
    return _registry[name]
