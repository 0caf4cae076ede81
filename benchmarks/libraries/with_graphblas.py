"""SuiteSparse:GraphBLAS, through python-graphblas. Each call waits, as the library defers work."""

import graphblas as gb
import numpy as np
import scipy.sparse as sp

from ..workloads import RowBlock
from . import Stateful

VERSION = ".".join(map(str, gb.ss.about["library_version"]))


def set_threads(count):
    gb.ss.config["nthreads"] = count


def convert(operand):
    if isinstance(operand, RowBlock):
        operand = operand.tocsr()
    if sp.issparse(operand):
        matrix = gb.io.from_scipy_sparse(operand)
        matrix.ss.config["format"] = "by_row"
        return matrix.wait()
    if operand.dtype.kind == "i":  # row ids
        return operand.astype(np.uint64)
    return (gb.Vector if operand.ndim == 1 else gb.Matrix).from_dense(operand)


def export(result):
    if isinstance(result, gb.Vector) or result.nvals == result.nrows * result.ncols:
        return result.to_dense(0)
    return sp.csr_array(gb.io.to_scipy_sparse(result))


def _now(expression):
    return lambda *operands: expression(*operands).new().wait()


def _scale(x, row):
    diagonal = row.diag().wait()
    return lambda: x.mxm(diagonal).new().wait()


OPERATIONS = {
    "matmul": _now(lambda x, y: x @ y),
    "transposed_matmul": _now(lambda x, dense: x.T @ dense),
    "sampled_matmul": lambda a, b, mask: a.mxm(b.T).new(mask=mask.S).wait(),
    "add": _now(lambda x, y: x.ewise_add(y, gb.binary.plus)),
    "multiply": _now(lambda x, y: x.ewise_mult(y, gb.binary.times)),
    "scale": Stateful(_scale),
    "multiply_dense": _now(lambda x, y: x.ewise_mult(y, gb.binary.times)),
    "add_dense": _now(lambda x, y: x.ewise_add(y, gb.binary.plus)),
    "sqrt": _now(lambda x: x.apply(gb.unary.sqrt)),
    "sum_columns": _now(lambda x: x.reduce_columnwise(gb.monoid.plus)),
    "sum_rows": _now(lambda x: x.reduce_rowwise(gb.monoid.plus)),
    "max_rows": _now(lambda x: x.reduce_rowwise(gb.monoid.max)),
    "take_rows": _now(lambda x, ids: x[ids, :]),
    "transpose": _now(lambda x: x.T),
    "to_csr": _now(lambda dense: dense.select("!=", 0)),
}
