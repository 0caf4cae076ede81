"""A typed computation on buffers, with a form for each back end."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar

from .. import settings
from . import deferral, tiers
from .tiers import Backend, Work

P = ParamSpec("P")
R = TypeVar("R")

# While a call is watched, the back ends other than NumPy on which its primitives ran.
ran: ContextVar[set[Backend] | None] = ContextVar("sparsedispatch_backends", default=None)
_allow_deferral = deferral.enabled.set  # looked up once, for small calls


class Primitive(Generic[P, R]):
    """Call it as a function. It runs the form that `tiers.pick` names."""

    def __init__(
        self, reference: Callable[P, R], work: Callable[..., Work | None], same_bits: bool, writes: bool
    ) -> None:
        self.forms: dict[Backend, Callable[P, R]] = {"numpy": reference}
        self.work = work
        self.same_bits = same_bits
        self.writes = writes
        self.has_run: set[Hashable] = set()  # if it writes, the dtypes for which it has run compiled
        self.__doc__ = reference.__doc__

    def numba(self, form: Callable[P, R]) -> Callable[P, R]:
        """Declare the form that runs kernels of `backends.numba`."""
        self.forms["numba"] = form
        return form

    def triton(self, form: Callable[P, R]) -> Callable[P, R]:
        """Declare the form that runs kernels of `backends.triton`, for a first argument on a device."""
        on_host = self.work

        def work(first: Any, *args: Any, **kwargs: Any) -> Work | None:
            return on_host(first, *args, **kwargs) if first.device == "cpu" else Work(0, (), first.device)

        self.forms["triton"], self.work = form, work
        return form

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        work = self.work(*args, **kwargs)
        if work is None or (backend := tiers.pick(work, self if self.same_bits else None)) == "numpy":
            return self.forms["numpy"](*args, **kwargs)
        if backend == "numba" and self.same_bits and work.elements <= deferral.MOST_ELEMENTS:
            if not self.writes:
                return self._without_waiting(work, args, kwargs)
            if work.dtypes not in self.has_run:
                # On one thread, a kernel is found missing before any part has written.
                with settings.config(threads=1):
                    return self._without_waiting(work, args, kwargs)
        return self._run(backend, args, kwargs)

    def _run(self, backend: Backend, args: Any, kwargs: Any) -> R:
        result = self.forms[backend](*args, **kwargs)
        if backend != "numpy" and (seen := ran.get()) is not None:
            seen.add(backend)
        return result

    def _without_waiting(self, work: Work, args: Any, kwargs: Any) -> R:
        """Run compiled if the kernels are ready, and otherwise as `deferral` decides."""
        if deferral.missed and deferral.is_too_soon((self, work.dtypes)):
            return self._run("numpy", args, kwargs)
        context = copy_context()  # which is dropped, so Ctrl-C cannot leave deferral on
        context.run(_allow_deferral, True)
        try:
            result = context.run(self._run, "numba", args, kwargs)
            if self.writes:
                self.has_run.add(work.dtypes)
            return result
        except deferral.NotCompiled as missing:
            request = missing.args[0]
        return deferral.answer(
            request,
            (self, work),
            (self, work.dtypes),
            stand_in=partial(self._run, "numpy", args, kwargs),
            wait=partial(self._run, "numba", args, kwargs),
        )


def primitive(
    work: Callable[..., Work | None], *, same_bits: bool, writes: bool = False
) -> Callable[[Callable[P, R]], Primitive[P, R]]:
    """Declare a primitive by its NumPy form, which takes any operands and is the reference for the others.

    Args:
        work: takes the primitive's arguments. It gives None for operands that only NumPy can take.
        same_bits: every form gives the same result, bit for bit, so either may answer any call.
        writes: it changes an argument in a way that cannot be done twice, as a sum in place does. Its
            Numba form must do all the writing with one kernel.
    """
    return lambda reference: Primitive(reference, work, same_bits, writes)
