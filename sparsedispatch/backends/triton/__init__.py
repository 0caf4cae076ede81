"""Triton kernels, for buffers on a CUDA device or, under ``TRITON_INTERPRET=1``, on the CPU.

No kernel adds floats atomically, so every run gives the same bits.
"""

import functools
import importlib
from types import ModuleType

from ...errors import require
from ...storage import Spec

INTERPRETER = "interpreter"  # the device of CPU tensors that take the GPU's path


def runs_on(device: str) -> bool:
    """Tell whether the kernels run on a device, named as in ``"cuda:0"``."""
    return device.partition(":")[0] in ("cuda", INTERPRETER)


def takes(x: Spec, values: Spec) -> bool:
    """Tell whether there are kernels for a csr and these dense values, which are on a device."""
    return (
        x.stype == "csr" and values.stype == "dense" and values.dtype.char in "efd" and runs_on(values.device)
    )


@functools.cache
def load() -> ModuleType:
    """Import Triton, enter its forms in their primitives, and return the module that holds them."""
    require("triton", "gpu")
    return importlib.import_module(f"{__name__}.forms")
