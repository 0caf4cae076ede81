"""An Array's request for a gradient: the leaves of the tape."""

from typing import Any, TypeAlias

import attrs

from ..core.fills import is_filled, refusal
from ..core.handle import Handle
from ..core.interpreter import Restorable, current
from ..storage import check_stype

REQUESTS = ("write", "add", "null")
Stamp: TypeAlias = tuple[int, int]


@attrs.define(eq=False, on_setattr=attrs.setters.NO_OP, getstate_setstate=False)
class Leaf(Restorable):
    """An Array's request for a gradient, and the gradient itself."""

    req: str
    stype: str | None = None
    stored_only: bool = False
    grad: Any = None
    writes: int = 0  # how often `grad` was set
    applied: Stamp | None = None  # of the last gradient that an optimizer's step has used
    unrounded: tuple[Stamp, Any] | None = None  # the float32 sum behind a float16 gradient that is added to
    is_leaf = True  # the request outlasts writes to its Array
    flows = True
    widened = None

    @property
    def stamp(self) -> Stamp:
        """What tells the present gradient from any earlier one, and from itself before a write in place."""
        return self.writes, 0 if self.grad is None else self.grad._version

    def set(self, grad: Any) -> None:
        self.grad, self.unrounded = grad, None
        self.writes += 1

    def __getstate__(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False) | {"grad_version": self.stamp[1]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy of an Array counts its writes afresh, which would make a used gradient look new."""
        version = state.pop("grad_version", 0)
        Leaf.__init__(self, **state)
        if self.grad is not None:
            self.grad._version = version


class Argument(Leaf):
    """The request on an argument of ``sd.grad``, which is for its first value: writes to it are recorded."""

    __slots__ = ()
    is_leaf = False


def request_of(x: Handle) -> Leaf | None:
    """Return the request for a gradient that is on `x`, if any."""
    return x._node if isinstance(x._node, Leaf) else None


def lasting_request(x: Handle) -> Leaf | None:
    """Return the request that makes `x` a parameter: writes to `x` leave it, and copies of `x` inherit it."""
    return x._node if x._node is not None and x._node.is_leaf else None


def inherit(x: Handle, request: Leaf) -> None:
    """Give a new copy of a parameter its copy of the request, unless the copying itself was recorded."""
    if x._node is None and request.req != "null":
        x._node = request


def check_trainable(x: Handle, name: str) -> None:
    """Refuse an array that has no gradient of its own, and could not be given one."""
    if x._storage.dtype.kind != "f":
        raise TypeError(f"{name} must be real floating-point, not {x._storage.dtype}")
    if is_filled(x):
        raise refusal(f"{name}: a lazy update")
    if x._node is not None and not request_of(x):
        raise ValueError(f"{name} is the result of a recorded call: call attach_grad() on it to train it")


def attach(x: Handle, req: str, stype: str | None, stored_only: bool) -> None:
    """Make `x` a leaf with this request, or a constant if the request is ``"null"``."""
    storage = x._storage
    if req not in REQUESTS:
        raise ValueError(f"attach_grad: req must be one of {REQUESTS}, not {req!r}")
    if req != "null" and storage.dtype.kind != "f":
        raise TypeError(f"attach_grad: only real floating-point arrays have gradients, not {storage.dtype}")
    if stype is not None:
        check_stype(stype, storage.shape)
    if stored_only and storage.stype == "dense":
        raise ValueError("attach_grad: stored_only needs a sparse array, and this one is dense")
    if stored_only and is_filled(storage):
        raise refusal("attach_grad: stored_only")
    current().changing(x, "_node")
    if leaf := request_of(x):
        # Calls that are already recorded follow the new request, unless they rely on the old stored_only.
        is_kept = req != "null" and leaf.stored_only == bool(stored_only)
        leaf.req, leaf.stype = req if is_kept else "null", stype
        leaf.set(None)
        if is_kept:
            return
    x._node = None if req == "null" else Leaf(req, stype, bool(stored_only))
