"""The earlier name of `setters`."""

from .setters import setitem as setitem
