"""Finding the line that turns a table's row_sparse gradient dense.

That is exact, and no fallback, but every step then costs the whole table.
"""

from typing import Any

from .. import ops
from ..core.call import Origin
from .requests import Leaf
from .tape import Node

_REASON = "{} turns the row_sparse gradient of {} dense, so each step visits every row"
_ADVICE = "Apply it to the rows that the batch selects or, for a penalty, give the optimizer weight_decay=."


class Causes:
    """Follows one backward pass, and knows which call each gradient came from, or was made dense by."""

    def __init__(self) -> None:
        self._has_rows: set[Node | Leaf] = set()  # a row_sparse gradient was on its way to these
        self._dense: dict[Node | Leaf, Node] = {}
        self._sparse: dict[Node | Leaf, Node] = {}

    def passed(self, node: Node, source: Node | Leaf, part: Any) -> None:
        """Hear that `node` adds `part` to the gradient of `source`."""
        stype = part.stype
        if stype != "dense":
            self._sparse[source] = node
            if stype == "row_sparse":
                self._has_rows.add(source)
        elif node in self._has_rows and _has_same_rows(node, source, part):
            self._has_rows.add(source)
            self._dense[source] = self._dense.get(node, node)
        elif source not in self._dense:
            self._dense[source] = node

    def total(self, leaf: Leaf, parts: Any, origin: Origin) -> Any:
        """Return the sum of a leaf's `parts`. If that has turned dense, plans and traces get a note."""
        cause = self._dense.get(leaf) or self._sparse.get(leaf)
        origin.site = cause.site if cause else None
        grad = parts.total()
        if cause and leaf in self._has_rows and grad.stype == "dense" and leaf.stype != "dense":
            origin.note = _REASON.format(cause.op.name, f"a {grad.dtype}{list(grad.shape)} table"), _ADVICE
            ops.stop_gradient(grad)  # It copies nothing, and its event carries the note.
        origin.site = origin.note = None
        return grad


def _has_same_rows(node: Node, source: Node | Leaf, part: Any) -> bool:
    """Tell whether the rows of a result stand for those of an operand, as for `w` in ``w @ p``."""
    shape = node.out.shape
    return bool(part.shape == shape or (source is node.sources[0] and part.shape[:1] == shape[:1]))
