"""Reading and writing files."""

from .files import load, save
from .libsvm import read_libsvm
from .libsvm_rows import LibsvmData
from .libsvm_stream import iter_libsvm
from .libsvm_write import write_libsvm
from .triplets import from_triplets

__all__ = ["LibsvmData", "from_triplets", "iter_libsvm", "load", "read_libsvm", "save", "write_libsvm"]
