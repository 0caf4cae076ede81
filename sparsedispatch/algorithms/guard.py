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


class Padding:
    """The guard of a call that moves `held` stored elements into whole rows, and pads those with zeros.

    Rows that are mostly padding are a dense copy in all but name, and count as a fill-in.
    """

    def __init__(self, guard: Guard, held: int) -> None:
        self.guard, self.held, self.reported = guard, held, 0

    @staticmethod
    def counted(size: int, itemsize: int, held: int) -> int:
        """Return the bytes that rows of `size` elements count as.

        Up to four elements for each one held take about as much as entries with their indices, and a page
        takes no more than the call itself.
        """
        return size * itemsize if size > 4 * held and size * itemsize > 4096 else 0

    def reserve(self, nbytes: int, what: str) -> None:
        self.guard.reserve(nbytes, what)

    def fill_in(self, nbytes: int) -> None:
        self.guard.fill_in(nbytes)

    def report(self, size: int, itemsize: int) -> None:
        """Announce rows of `size` elements. Of blocks made one from another, the largest counts."""
        if (nbytes := self.counted(size, itemsize, self.held)) > self.reported:
            self.fill_in(nbytes - self.reported)
            self.reported = nbytes
