"""Exact, visible and fast arithmetic on mixed dense, row_sparse and csr arrays.

The public API is what ``__all__`` lists, here and in ``rules``, ``optim`` and each module of ``interop``.
Every other module is internal, and may change.
"""

# ruff: noqa: F403 - Each of these packages lists its public names.

import importlib as _importlib
import typing as _typing

from . import optim as optim
from . import rules as rules
from .arrays import *
from .arrays.tensors import from_torch as from_torch
from .autograd import grad as grad
from .autograd import record as record
from .autograd import value_and_grad as value_and_grad
from .core.decision import Decision as Decision
from .core.decision import Mode as Mode
from .core.events import Event as Event
from .core.events import Trace as Trace
from .core.events import trace as trace
from .core.infer import infer as infer
from .core.operator import Operator as Operator
from .core.operator import operators as operators
from .core.register import register as register
from .errors import DensifyError as DensifyError
from .errors import FallbackError as FallbackError
from .errors import FallbackWarning as FallbackWarning
from .errors import PlanError as PlanError
from .io import *
from .ops import *
from .planning import *
from .settings import config as config
from .settings import get_config as get_config
from .settings import set_config as set_config
from .storage import Spec as Spec
from .storage.foreign import RowSparse as RowSparse

__version__ = "0.2.0"

# A type checker cannot compute this list, and takes the same names from the imports above.
if not _typing.TYPE_CHECKING:
    __all__ = ["optim", "rules"]
    __all__ += sorted(name for name, value in globals().items() if callable(value) and name[0] != "_")


def load_ipython_extension(shell: object) -> None:
    """Turn the SciPy accelerator on, for ``%load_ext sparsedispatch``."""
    _importlib.import_module(f"{__name__}.interop.scipy").install()


def unload_ipython_extension(shell: object) -> None:
    """Turn it off again, for ``%unload_ext sparsedispatch``."""
    _importlib.import_module(f"{__name__}.interop.scipy").uninstall()
