"""Exact, visible and fast arithmetic on mixed dense, row_sparse and csr arrays.

The names that this module imports, and those in ``rules``, ``optim`` and ``interop``, are the public API.
"""

from . import optim, rules
from .arrays import Array, array, asarray, csr, eye, random, row_sparse, zeros
from .arrays.tensors import from_torch
from .autograd import grad, record, value_and_grad
from .core.decision import Decision, Mode
from .core.events import Event, Trace, trace
from .core.hooks import PlanError
from .core.infer import infer
from .core.operator import Operator, operators
from .core.register import register
from .errors import DensifyError, FallbackError, FallbackWarning
from .io import LibsvmData, iter_libsvm, load, read_libsvm, save, write_libsvm
from .ops import *  # noqa: F403
from .planning import Plan, plan
from .settings import config, get_config, set_config
from .storage import Spec
from .storage.foreign import RowSparse

__version__ = "0.1.0"
