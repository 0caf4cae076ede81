"""Selection: reading and writing parts of an array by slices, ids and masks."""

from .reading import nonzero, pick, retain, take, take_along_axis
from .writing import index_add, index_copy

__all__ = ["index_add", "index_copy", "nonzero", "pick", "retain", "take", "take_along_axis"]
