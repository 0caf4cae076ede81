"""The built-in operators, each declared once beside its family.

A family imports operators from the modules of earlier ones: storage, elementwise, where, shapes, reductions,
products, indexing, and then the rest. It reaches a later family through the methods of an Array.
"""

from typing import TYPE_CHECKING

from ..core.operator import Operator
from .assembly import *  # noqa: F403
from .elementwise.functions import *  # noqa: F403
from .elementwise.special import *  # noqa: F403
from .elementwise.ufuncs import *  # noqa: F403
from .graph import *  # noqa: F403
from .indexing import *  # noqa: F403
from .order import *  # noqa: F403
from .products import *  # noqa: F403
from .reductions.rescaling import *  # noqa: F403
from .reductions.totals import *  # noqa: F403
from .shapes import *  # noqa: F403
from .storage import *  # noqa: F403
from .where import *  # noqa: F403

if not TYPE_CHECKING:  # A type checker follows the imports above, and could not read this list.
    __all__ = sorted(name for name, value in globals().items() if isinstance(value, Operator))
