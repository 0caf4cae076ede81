"""The earlier name of `getters`."""

from .getters import getitem as getitem
