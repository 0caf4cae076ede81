"""The built-in operators, each declared once beside its family.

Gradients and methods reach other operators as ``ops.name`` when they run, so families need no order.
"""

from .elementwise.functions import *  # noqa: F403
from .elementwise.ufuncs import *  # noqa: F403
from .indexing import *  # noqa: F403
from .products import *  # noqa: F403
from .reductions import *  # noqa: F403
from .shapes import *  # noqa: F403
from .storage import *  # noqa: F403
from .where import *  # noqa: F403
