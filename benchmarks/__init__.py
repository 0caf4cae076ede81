"""Benchmarks of sparsedispatch beside SciPy, PyTorch, GraphBLAS and MKL. Run ``python -m benchmarks -h``."""

import os

# A call waits for its kernel, or NumPy would be timed in its place.
os.environ.setdefault("SPARSEDISPATCH_BACKGROUND_COMPILE", "0")
