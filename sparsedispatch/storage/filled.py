"""csr_fill: a csr whose absent entries equal one number, one row or one column."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from .coo import Coo
from .formats import Csc, Csr, Storage
from .spec import FillKind, NDArray, Shape, Spec, fill_kind


class Filled(Storage):
    """Stored entries with their true values, and the `fill` that all others equal. It is never written to.

    No kernel for another storage type is ever given one, as it would read the absent entries as zeros.
    """

    __slots__ = ("_fill", "_pattern", "splits")
    stype = "csr_fill"
    layout: ClassVar = {**Csr.layout, "fill": "fill"}

    def __init__(self, entries: Csr | Csc, fill: Any) -> None:
        """Take a copy of `fill`, which has the shape ``()``, ``(1, n)`` or ``(m, 1)``."""
        self.data, self.shape, self.memory = entries.data, entries.shape, entries.memory
        self._pattern = entries
        fill = np.array(fill, entries.dtype, order="C")
        self._fill: NDArray = fill.reshape(()) if fill.size == 1 else fill
        # What products work out from the values and keep. Views and transposes share it.
        self.splits: dict[Any, Any] = {}

    @property
    def fill(self) -> NDArray:
        return self._fill

    @property
    def fill_kind(self) -> FillKind:
        return fill_kind(self._fill.shape)

    @property
    def entries(self) -> Csr | Csc:
        return self._pattern.with_data(self.data).aliasing(self)

    @property
    def transposed(self) -> bool:  # type: ignore[override]
        return self._pattern.transposed

    @property
    def T(self) -> "Filled":
        flipped = Filled(self.entries.T, self._fill.T)
        flipped.splits = self.splits
        return flipped

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype, self.stype, self.nnz, "cpu", self.transposed, self.fill_kind)

    @property
    def key(self) -> tuple[Any, ...]:
        return Filled, *self._pattern.key, self._fill.shape

    def buffers(self) -> dict[str, NDArray]:
        """Return every buffer by its name. Those of a lazy transpose are the ones of `T`."""
        return {**self.entries.buffers(), "fill": self._fill.T if self.transposed else self._fill}

    @classmethod
    def from_buffers(cls, buffers: Mapping[str, NDArray], shape: Shape) -> Self:
        return cls(Csr.from_buffers(buffers, shape), buffers["fill"])

    def to_coo(self) -> Coo:
        raise TypeError("a csr_fill is not the list of its stored entries")

    def with_data(self, data: NDArray) -> "Filled":
        """Return this pattern over other values. The fill is cast to their dtype."""
        result = Filled(self._pattern.with_data(data), self._fill)
        if data is self.data:
            result.splits = self.splits
        return result
