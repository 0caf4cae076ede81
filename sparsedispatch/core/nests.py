"""Walking nests: values held in lists, tuples, deques and dicts, to any depth."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from ..storage import foreign


def _children(value: object) -> list[tuple[Any, Any]] | None:
    """Return a container's items with their keys or positions, or None for a leaf."""
    if isinstance(value, dict) and not foreign.is_scipy(value):  # SciPy's dok is a dict.
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list | tuple | deque) else None


def leaves(nest: object, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield each leaf after its path: the keys and positions that lead to it."""
    if (children := _children(nest)) is None:
        yield path, nest
    for key, child in children or ():
        yield from leaves(child, (*path, key))


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """Return a nest with `function` applied to each leaf. A container in which nothing changes is kept."""
    if (children := _children(nest)) is None:
        return function(nest)
    mapped = {key: map_leaves(function, child) for key, child in children}
    if all(mapped[key] is child for key, child in children):
        return nest
    return mapped if isinstance(nest, dict) else getattr(nest, "_make", type(nest))(list(mapped.values()))
