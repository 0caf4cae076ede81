"""One module for each library. Importing it imports the library, which only its own process does.

A module has ``set_threads(count)``; ``convert(operand)`` from an ndarray, a SciPy csr or a `RowBlock`;
``export(result)`` back to those; and ``OPERATIONS``, where each takes converted operands. An operation
that keeps state is a `Stateful`. What a library cannot do is left out.
"""

from collections.abc import Callable
from typing import NamedTuple

OURS = "sparsedispatch"
MODULES = {
    OURS: f"{__name__}.ours",
    "SciPy": f"{__name__}.with_scipy",
    "PyTorch": f"{__name__}.with_torch",
    "GraphBLAS": f"{__name__}.with_graphblas",
    "MKL": f"{__name__}.with_mkl",
}
LEARNING_RATE = 0.1  # so large that a wrong step fails the check of agreement


class Stateful(NamedTuple):
    """``prepare(*operands)`` is not timed, and returns the call that is."""

    prepare: Callable[..., Callable[[], object]]
