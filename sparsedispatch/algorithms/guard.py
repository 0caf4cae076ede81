"""What a kernel asks before it allocates more than its operands hold."""

from typing import Protocol

from .. import machine


class Guard(Protocol):
    """The running call, as a kernel sees it. Either method may raise, so ask before allocating."""

    def reserve(self, nbytes: int, what: str) -> None:
        """Announce `what` (``"the result's indptr"``), an allocation that the mathematics needs."""

    def fill_in(self, nbytes: int) -> None:
        """Announce, once, the bytes that a sparse result grows by because of nan, inf or 0 / 0."""


class _Explicit:
    """The guard of a conversion that the user asked for by name: it refuses only what cannot fit."""

    def reserve(self, nbytes: int, what: str) -> None:
        machine.check_fits(nbytes, what)

    def fill_in(self, nbytes: int) -> None:
        self.reserve(nbytes, "the fill-in")


EXPLICIT: Guard = _Explicit()
