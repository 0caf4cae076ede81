"""The sum of the gradients that reach one value."""

import functools
from typing import Any

from .. import ops

_WORTH_A_WRITE = 1 << 15  # elements, from which a new array costs more than the checks of a write in place


def _added(total: Any, part: Any, is_own: bool) -> Any:
    return ops.add(total, part, out=total if is_own and total.size >= _WORTH_A_WRITE else None)


class Sum:
    """Adds up parts of one dtype, so that many small sparse ones never each cost the size of the total.

    Sparse parts are merged in pairs, then pairs of pairs, and meet the dense ones once. The order follows
    from storage types alone, so a plan makes the same calls as a run.
    """

    def __init__(self) -> None:
        self.dense: Any = None
        self.owns_dense = False
        self.sparse: list[Any] = []  # sums of fewer and fewer parts, one for each set bit of `count`
        self.count = 0
        self.is_full = False  # the sum is wanted dense, whatever its parts are

    def add(self, part: Any, is_own: bool) -> None:
        """Take a part. One that `is_own` is held by nothing else, and may be written to."""
        if part.stype != "dense":
            carries = self.count
            while carries & 1:
                part, carries = ops.add(self.sparse.pop(), part), carries >> 1
            self.sparse.append(part)
            self.count += 1
        elif self.dense is None:
            self.dense, self.owns_dense = part, is_own
        elif self.owns_dense:
            self.dense = _added(self.dense, part, True)
        else:
            self.dense, self.owns_dense = _added(part, self.dense, is_own), True

    def total(self) -> Any:
        """Return the sum of one part or more."""
        if not self.sparse:
            return self.dense
        sparse = functools.reduce(ops.add, reversed(self.sparse))
        if self.dense is not None:
            return _added(self.dense, sparse, self.owns_dense)
        return ops.cast_storage(sparse, "dense") if self.is_full else sparse
