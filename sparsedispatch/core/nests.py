"""Walking nests: values held in lists, tuples, deques and dicts, to any depth."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from ..storage import foreign

IsLeaf: TypeAlias = Callable[[Any], bool] | None  # tells the containers that are not to be opened


def _children(value: object, is_leaf: IsLeaf) -> list[tuple[Any, Any]] | None:
    """Return a container's items with their keys or positions, or None for a leaf."""
    if is_leaf is not None and is_leaf(value):
        return None
    if isinstance(value, dict) and not foreign.is_scipy(value):  # SciPy's dok is a dict.
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list | tuple | deque) else None


def leaves(
    nest: object, path: tuple[Any, ...] = (), is_leaf: IsLeaf = None
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each leaf after its path: the keys and positions that lead to it."""
    if (children := _children(nest, is_leaf)) is None:
        yield path, nest
    for key, child in children or ():
        yield from leaves(child, (*path, key), is_leaf)


def map_leaves(function: Callable[[Any], Any], nest: Any, is_leaf: IsLeaf = None) -> Any:
    """Return a nest with `function` applied to each leaf. A container in which nothing changes is kept."""
    if (children := _children(nest, is_leaf)) is None:
        return function(nest)
    mapped = {key: map_leaves(function, child, is_leaf) for key, child in children}
    if all(mapped[key] is child for key, child in children):
        return nest
    if isinstance(nest, dict):
        return nest | mapped  # An OrderedDict or a defaultdict keeps its class.
    return getattr(nest, "_make", type(nest))(list(mapped.values()))
