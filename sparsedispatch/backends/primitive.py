"""A typed computation on buffers, with a form for each back end."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Generic, ParamSpec, TypeVar

from . import tiers
from .tiers import Backend, Work

P = ParamSpec("P")
R = TypeVar("R")

# While a call is watched, the back ends other than NumPy on which its primitives ran.
ran: ContextVar[set[Backend] | None] = ContextVar("sparsedispatch_backends", default=None)


class Primitive(Generic[P, R]):
    """Call it as a function. It runs the form that `tiers.pick` names."""

    def __init__(self, reference: Callable[P, R], work: Callable[..., Work | None], same_bits: bool) -> None:
        self.forms: dict[Backend, Callable[P, R]] = {"numpy": reference}
        self.work = work
        self.same_bits = same_bits
        self.__doc__ = reference.__doc__

    def numba(self, form: Callable[P, R]) -> Callable[P, R]:
        """Declare the form that runs kernels of `backends.numba`."""
        self.forms["numba"] = form
        return form

    def triton(self, form: Callable[P, R]) -> Callable[P, R]:
        """Declare the form that runs kernels of `backends.triton`."""
        self.forms["triton"] = form
        return form

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        work = self.work(*args, **kwargs)
        backend = "numpy" if work is None else tiers.pick(work, self if self.same_bits else None)
        result = self.forms[backend](*args, **kwargs)
        if backend != "numpy" and (seen := ran.get()) is not None:
            seen.add(backend)
        return result


def primitive(
    work: Callable[..., Work | None], *, same_bits: bool, writes: bool = False
) -> Callable[[Callable[P, R]], Primitive[P, R]]:
    """Declare a primitive by its NumPy form, which takes any operands and is the reference for the others.

    Args:
        work: takes the primitive's arguments. It gives None for operands that only NumPy can take.
        same_bits: every form gives the same result, bit for bit, so either may answer any call.
        writes: it changes an argument in a way that cannot be done twice, as a sum in place does.
    """
    return lambda reference: Primitive(reference, work, same_bits)
