"""Buffers in canonical form, their descriptions, and the checks that input passes to become one."""

from .checks import as_values as as_values
from .coo import Coo as Coo
from .filled import Filled as Filled
from .formats import Csc as Csc
from .formats import Csr as Csr
from .formats import Dense as Dense
from .formats import Rows as Rows
from .formats import Sparse as Sparse
from .formats import Storage as Storage
from .formats import aligned_copy as aligned_copy
from .formats import allocate as allocate
from .formats import read_only as read_only
from .spec import FILLED as FILLED
from .spec import MATRIX_STYPES as MATRIX_STYPES
from .spec import PLAIN_STYPES as PLAIN_STYPES
from .spec import STYPES as STYPES
from .spec import FillKind as FillKind
from .spec import NDArray as NDArray
from .spec import Shape as Shape
from .spec import Spec as Spec
from .spec import broadcast_shapes as broadcast_shapes
from .spec import check_dtype as check_dtype
from .spec import check_shape as check_shape
from .spec import check_stype as check_stype
from .spec import fill_kind as fill_kind
from .spec import index_dtype as index_dtype
