"""The sum of the gradients that reach one value."""

import functools
from typing import Any

from .. import ops


class Sum:
    """Adds up parts so that many small sparse ones never each cost the size of the total.

    Sparse parts are merged in pairs, then pairs of pairs, and meet the dense ones once. The order follows
    from storage types alone, so a plan makes the same calls as a run.
    """

    def __init__(self) -> None:
        self.dense: Any = None
        self.sparse: list[Any] = []  # sums of fewer and fewer parts, one for each set bit of `count`
        self.count = 0

    def add(self, part: Any) -> None:
        if part.stype == "dense":
            self.dense = part if self.dense is None else ops.add(self.dense, part)
            return
        carries = self.count
        while carries & 1:
            part, carries = ops.add(self.sparse.pop(), part), carries >> 1
        self.sparse.append(part)
        self.count += 1

    def total(self) -> Any:
        """Return the sum of one part or more."""
        parts = self.sparse if self.dense is None else [self.dense, *self.sparse]
        return functools.reduce(ops.add, reversed(parts))
