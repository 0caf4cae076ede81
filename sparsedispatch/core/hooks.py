"""Where the tape and the planner attach to the dispatcher. Both are local to a thread or task."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from ..errors import format_bytes
from ..storage import Spec, Storage
from ..storage.formats import Memory
from .callsite import call_site
from .decision import Scalar
from .handle import Handle

if TYPE_CHECKING:
    from .operator import Operator
    from .resolve import Resolved


class Recorder(Protocol):
    def __call__(
        self,
        op: "Operator",
        operands: Sequence[Handle | Scalar],
        params: Mapping[str, Any],
        result: Storage,
        from_dense: bool,
    ) -> Any:
        """Return the tape's node for a call with an operand that is on the tape."""


class Planner(Protocol):
    def step(
        self,
        resolved: "Resolved",
        operands: Sequence[Storage | Scalar],
        params: Mapping[str, Any],
        written: Sequence[Storage],
        in_place: bool = False,
    ) -> Storage:
        """Plan a call, and return a `Planned`. Its result replaces `written`, or overwrites it `in_place`."""

    def outside(self, resolved: "Resolved", operands: Sequence[Storage]) -> Any:
        """Plan a NumPy function that has no operator, and return its Arrays, or None if they are unknown."""

    def create(self, spec: Spec) -> Storage:
        """Plan an array that a constructor makes."""

    def adopt(self, storage: Storage) -> None:
        """Count a real array that the planned code has just built."""

    def keep(self, owner: object, names: Sequence[str]) -> None:
        """Restore these attributes of `owner` when the plan ends."""


recorder: ContextVar[Recorder | None] = ContextVar("sparsedispatch_recorder", default=None)
planner: ContextVar[Planner | None] = ContextVar("sparsedispatch_planner", default=None)


def before_change(owner: object, *names: str) -> None:
    """Announce an assignment to attributes of a user's object, so that a plan can undo it."""
    if (active := planner.get()) is not None:
        active.keep(owner, names)


def made(storage: Storage) -> Storage:
    """Announce a real array that a constructor has built, so that a plan knows when its life began."""
    if (active := planner.get()) is not None:
        active.adopt(storage)
    return storage


def lacks_values(storage: Storage) -> bool:
    """Tell whether an array is planned or, within a plan, would have to be made dense."""
    return isinstance(storage, Planned) or (storage.stype != "dense" and planner.get() is not None)


def need_values(storage: Storage) -> None:
    """Refuse to hand on every element of an array that `lacks_values`."""
    if lacks_values(storage):
        error = _no_values(storage.spec)
        if storage.stype != "dense":
            size = format_bytes(storage.spec.dense_nbytes)
            error.add_note(f"In a real run this line is a fallback, which makes {size} dense.")
        raise error


def _no_values(spec: Spec) -> "PlanError":
    filename, lineno = call_site()
    return PlanError(
        f"{filename}:{lineno} needs the values of {spec}, and a plan has none. "
        "Decide from shapes or dtypes, or move this line out of the planned function."
    )


class PlanError(RuntimeError):
    """Planned code needed a value, and a plan has descriptions alone."""


class Planned(Storage):
    """A description that stands in for storage. ``nnz`` is an upper bound."""

    __slots__ = ("described", "stype", "transposed")

    def __init__(self, spec: Spec) -> None:
        self.described = spec
        self.shape = spec.shape
        self.stype = spec.stype  # type: ignore[misc]
        self.transposed = spec.transposed  # type: ignore[misc]
        self.memory = Memory(np.empty(0))

    def __getattr__(self, name: str) -> NoReturn:
        if name not in ("data", "indices", "indptr"):
            raise AttributeError(name)
        raise _no_values(self.described)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.described.dtype

    @property
    def nnz(self) -> int:
        return self.described.stored

    @property
    def nbytes(self) -> int:
        return self.described.nbytes

    @property
    def spec(self) -> Spec:
        return self.described

    def view(self) -> "Planned":
        return Planned(self.described).share(self)
