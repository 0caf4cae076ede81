"""Reading and writing files."""

from .files import load, save
from .libsvm import read_libsvm
from .libsvm_rows import LibsvmData
from .libsvm_stream import iter_libsvm
from .libsvm_write import write_libsvm

__all__ = ["LibsvmData", "iter_libsvm", "load", "read_libsvm", "save", "write_libsvm"]
