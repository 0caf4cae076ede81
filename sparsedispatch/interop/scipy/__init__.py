"""The SciPy accelerator: SciPy's own sparse classes, with their large calls run by our operators.

`table` declares how a method is taken, the modules named after families fill it in, and `patches` puts it
on SciPy's classes. Importing this package changes nothing in SciPy.
"""

from . import conversions, dense, elementwise, indexing, products, reductions  # noqa: F401
from .patches import accelerated, install, uninstall

__all__ = ["accelerated", "install", "uninstall"]
