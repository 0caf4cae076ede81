"""Numba kernels. A module here loads the compiler, so it is imported at its first use, as an attribute.

A cached kernel is compiled again when its file changes, or any module that it imports by a relative name.
The cache misses for a closure over another kernel, so what a kernel calls is a `helper` or is `inline`.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from ...interrupts import import_whole

if TYPE_CHECKING:
    from . import assembly as assembly
    from . import blocked as blocked
    from . import columns as columns
    from . import entries as entries
    from . import extremes as extremes
    from . import factorize as factorize
    from . import indexing as indexing
    from . import masked as masked
    from . import merge as merge
    from . import network as network
    from . import scale as scale
    from . import sddmm as sddmm
    from . import segments as segments
    from . import softmax as softmax
    from . import sort as sort
    from . import spgemm as spgemm
    from . import spgemm_top as spgemm_top
    from . import spmm as spmm
    from . import strided as strided
    from . import text as text
    from . import top as top
    from . import updates as updates
else:

    def __getattr__(name):
        # Other code probes every loaded module for names of its own, as `pickle` does for torch.compile.
        if not (name.isidentifier() and find_spec(f"{__name__}.{name}")):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_whole(f"{__name__}.{name}")
