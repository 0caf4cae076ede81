"""Intel's MKL, through sparse_dot_mkl, which offers products alone."""

import os
import sys
from pathlib import Path

# The mkl wheel puts its library where the loader does not look.
for _library in Path(sys.prefix, "lib").glob("libmkl_rt.so*"):
    os.environ.setdefault("MKL_RT", str(_library))

import sparse_dot_mkl  # noqa: E402

from .with_scipy import convert, export  # noqa: E402

__all__ = ["OPERATIONS", "VERSION", "convert", "export", "set_threads"]

VERSION = "{}.{}.{}".format(*sparse_dot_mkl.mkl_get_version())
set_threads = sparse_dot_mkl.mkl_set_num_threads

OPERATIONS = {
    "matmul": sparse_dot_mkl.dot_product_mkl,
    "transposed_matmul": lambda x, dense: sparse_dot_mkl.dot_product_mkl(x.T, dense),
}
