"""scipy.sparse, which has one thread. A row_sparse operand is a csr."""

import operator

import scipy
import scipy.sparse as sp

from ..workloads import RowBlock

VERSION = scipy.__version__


def set_threads(count):
    pass


def convert(operand):
    return operand.tocsr() if isinstance(operand, RowBlock) else operand.copy()


def export(result):
    if not sp.issparse(result):
        return result
    return result.toarray() if result.ndim == 1 else result.tocsr()


OPERATIONS = {
    "matmul": operator.matmul,
    "transposed_matmul": lambda x, dense: x.T @ dense,
    "add": operator.add,
    "multiply": operator.mul,
    "scale": operator.mul,
    "multiply_dense": operator.mul,
    "add_dense": operator.add,
    "sqrt": lambda x: x.sqrt(),
    "sum_columns": lambda x: x.sum(axis=0),
    "sum_rows": lambda x: x.sum(axis=1),
    "max_rows": lambda x: x.max(axis=1),
    "take_rows": operator.getitem,
    "transpose": lambda x: x.T.tocsr(),
    "to_csr": sp.csr_array,
}
