"""The buffers that a real run would hold, and when.

Planned arrays are ordinary Python objects, so they die just when the real ones would: as names are
rebound, functions return and the tape is dropped. Each holds `Block` objects that note their own death.
"""

import itertools
import sys
import weakref
from typing import Any, NoReturn

import attrs
import numpy as np

from ..core.callsite import call_site
from ..errors import PlanError
from ..storage import NDArray, Spec, Storage
from ..storage.formats import Memory


@attrs.define(eq=False)
class _Life:
    """Bytes that are held from moment `first` up to, but not at, moment `end`."""

    nbytes: int
    first: int
    end: int | None = None


class Block:
    """One allocation. It is alive for as long as a planned array, or the real buffer, refers to it."""

    __slots__ = ("ledger", "life", "users")

    def __init__(self, ledger: "Ledger", nbytes: int) -> None:
        self.ledger = ledger
        self.life = _Life(nbytes, ledger.now)
        self.users: weakref.WeakSet[Held] = weakref.WeakSet()
        ledger.lives.append(self.life)

    def __del__(self) -> None:
        self.life.end = self.ledger.now


class Held(Memory):
    """The blocks behind a planned array. Its views, which share its `Memory`, hold them too."""

    def __init__(self, values: list[Block], pattern: list[Block], is_view: bool = False) -> None:
        nbytes = min(sum(block.life.nbytes for block in values), sys.maxsize)
        super().__init__(np.ndarray(nbytes, np.uint8, b"0", strides=0))  # of that size, in one byte
        self.value_blocks, self.pattern_blocks, self.is_view = values, pattern, is_view
        self.may_view: frozenset[Block] = frozenset()  # kept alive, though this array has paid for a copy
        for block in values:
            block.users.add(self)


def value_bytes(spec: Spec) -> int:
    return spec.stored * spec.dtype.itemsize


def no_values(spec: Spec) -> PlanError:
    filename, lineno = call_site()
    return PlanError(
        f"{filename}:{lineno} needs the values of {spec}, and a plan has none. "
        "Decide from shapes or dtypes, or move this line out of the planned function."
    )


class Planned(Storage):
    """A description that stands in for storage. ``nnz`` is an upper bound."""

    __slots__ = ("dtype", "key", "nbytes", "nnz", "spec", "stype", "transposed")
    has_values = False

    def __init__(self, spec: Spec, memory: Memory) -> None:
        for name in ("shape", "dtype", "nbytes", "stype", "transposed"):
            setattr(self, name, getattr(spec, name))
        self.spec: Spec = spec
        self.key: tuple[Spec] = (spec,)
        self.nnz: int = spec.stored
        self.memory = memory

    def __getattr__(self, name: str) -> NoReturn:
        raise no_values(self.spec) if name in ("data", "indices", "indptr") else AttributeError(name)

    def view(self) -> "Planned":
        return Planned(self.spec, self.memory).share(self)


class Ledger:
    """Lifetimes, counted in moments. A moment is a call, or the making of an array."""

    def __init__(self) -> None:
        self.now = 0
        self.lives: list[_Life] = []
        self._real: dict[int, tuple[Any, Block]] = {}
        self._found: list[_Life] = []  # real buffers that nobody saw being made

    def allocate(self, spec: Spec) -> Held:
        """Return new blocks for an array."""
        values = value_bytes(spec)
        return Held([Block(self, values)], [Block(self, spec.nbytes - values)])

    def tick(self, scratch: int = 0) -> int:
        """End the moment, during which `scratch` more bytes were held, and return its number."""
        self.lives.append(_Life(scratch, self.now, self.now + 1))
        self.now += 1
        return self.now - 1

    def held_by(self, storage: Storage, is_new: bool = False) -> Held:
        """Return the blocks of a planned or real array."""
        if isinstance(storage.memory, Held):
            return storage.memory
        if isinstance(storage, Planned):  # It is left over from another plan.
            return self.allocate(storage.spec)
        data = storage.data
        pattern = [self.real(buffer, is_new) for buffer in storage.buffers().values() if buffer is not data]
        is_view = data is not storage.memory.values or not (data.flags.c_contiguous and data.flags.writeable)
        return Held([self.real(data, is_new)], pattern, is_view)

    def real(self, buffer: NDArray, is_new: bool = False) -> Block:
        """Return the block of the real allocation that `buffer` views."""
        while isinstance(buffer.base, np.ndarray):
            buffer = buffer.base
        key, known = id(buffer), self._real
        if key not in known:
            block = Block(self, buffer.nbytes)
            known[key] = weakref.ref(buffer, lambda _: known.pop(key, None)), block
            if not is_new:
                self._found.append(block.life)
        return known[key][1]

    def close(self) -> list[int]:
        """Return the bytes held at each moment."""
        for life in self._found:
            if life.end is None:  # It outlives the plan, as a model's weights do, so it was there before.
                life.first = 0
        changes = [0] * (self.now + 2)
        for life in self.lives:
            changes[life.first] += life.nbytes
            changes[self.now + 1 if life.end is None else life.end] -= life.nbytes
        self._real.clear()
        return list(itertools.accumulate(changes[:-1]))
