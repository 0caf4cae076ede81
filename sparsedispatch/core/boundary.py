"""The operators by which arrays come to be, and by which they reach code that has no operator here."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ..algorithms import build
from ..storage import Dense, NDArray, Spec, Storage, allocate
from .decision import Decision, Layout, Mode
from .dispatch import apply
from .handle import Handle, wrap
from .interpreter import current
from .operator import Operator, also_dense

if TYPE_CHECKING:
    from .handle import Array

T = TypeVar("T")


def constructor(make: Callable[..., Storage]) -> Operator:
    """Return the operator of ``make(spec, **others)``, whose result `spec` describes, ``nnz`` included."""
    return Operator(
        name=make.__name__.lstrip("_"),
        kind="constructor",
        bind=lambda spec, **others: ((), {"spec": spec, **others}),
        opaque=tuple(inspect.signature(make).parameters)[1:],
        describe=lambda spec: Layout(spec.shape, spec.dtype, spec.transposed, explicit=True),
        rule=also_dense(lambda spec: Decision(Mode.FCompute, spec.stype, "it is built in that storage")),
        dense=make,
    )


@constructor
def zeros(spec: Spec) -> Storage:
    if spec.stype == "dense":
        return Dense(allocate(spec.shape, spec.dtype, zeroed=True)).mark_finite()
    return build.zeros(spec.shape, spec.dtype, spec.stype).mark_finite()


def adopt(storage: Storage) -> "Array":
    """Return an Array on a storage that was built from the user's own data."""
    current().adopt(storage)
    return wrap(storage)


@functools.lru_cache(maxsize=1024)
def _external(name: str, reason: str) -> Operator:
    return Operator(
        name=name,
        kind="external",
        opaque=("use", "pure"),
        describe=None,
        rule=lambda *operands: Decision(Mode.Fallback, "dense", reason),
        dense=lambda *arrays, use, pure: use(list(arrays)),
    )


def on_dense_copies(
    name: str, reason: str, arrays: Sequence[Handle], use: Callable[[list[NDArray]], T], pure: bool = False
) -> T:
    """Return ``use(ndarrays)``: read-only views of dense arrays, and writable copies of sparse ones.

    It is a Fallback like any other. If `use` is `pure`, it reaches no other array, so a plan may try it on
    samples and return planned Arrays.
    """
    result: Any = apply(_external(name, reason), arrays, {"use": use, "pure": pure})
    return result  # type: ignore[no-any-return]
