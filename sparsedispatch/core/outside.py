"""Handing dense copies to code that has no operator here. It counts as a fallback like any other."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TypeVar

import numpy as np

from .. import settings
from ..algorithms import convert
from ..storage import NDArray, Spec, Storage, read_only
from . import hooks
from .call import Call, is_watched
from .decision import Decision, Mode
from .dispatch import describe
from .naming import with_context
from .operator import Operator
from .resolve import resolve

T = TypeVar("T")


def on_dense_copies(
    name: str, reason: str, values: Sequence[Storage], use: Callable[[list[NDArray]], T], pure: bool = False
) -> T:
    """Return ``use(arrays)``. Dense values are read-only views, and sparse ones new, writable copies.

    If `use` is `pure`, it reaches no other array, so a plan may try it on samples and return planned Arrays.
    """
    decision = Decision(Mode.Fallback, "dense", reason)
    if all(value.stype == "dense" for value in values):
        decision = Decision(Mode.FCompute, "dense", "all operands are dense")
    op = Operator(name=name, dense=use, describe=None, rule=lambda *operands: decision)
    resolved = resolve(op, tuple(map(describe, values)), {})
    if pure and (planner := hooks.planner.get()) is not None and any(map(hooks.lacks_values, values)):
        planned: T | None = planner.outside(resolved, values)
        if planned is not None:
            return planned
    for value in values:
        hooks.need_values(value)
    call = Call(resolved, values, {}, settings.current())
    start = perf_counter()
    if decision.mode is Mode.Fallback:
        try:
            call.densify(resolved.densified_bytes, "a dense copy")
        except MemoryError as error:
            raise with_context(error, str(resolved)) from None
    result = use([read_only(x.data) if x.stype == "dense" else convert.to_dense(x) for x in values])
    if is_watched():
        first = result[0] if isinstance(result, tuple | list) and result else result
        is_numeric = isinstance(first, np.ndarray | np.generic) and first.dtype.kind in "biufc"
        shown = np.asarray(first if is_numeric else False)
        call.publish(Spec(shown.shape, shown.dtype, nnz=shown.size), perf_counter() - start)
    return result
