"""Selection: reading and writing parts of an array by slices, ids and masks."""

from .getters import nonzero, pick, retain, take, take_along_axis
from .setters import index_add, index_copy

__all__ = ["index_add", "index_copy", "nonzero", "pick", "retain", "take", "take_along_axis"]
