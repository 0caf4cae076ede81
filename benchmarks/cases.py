"""The cases: what is computed, and on which operands."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from .workloads import NotApplicable, RowBlock, Source, skewed


def nbytes(*values) -> int:
    """Return the memory that operands or results hold."""
    total = 0
    for x in values:
        if isinstance(x, RowBlock):
            total += x.data.nbytes + x.ids.nbytes
        else:
            total += x.data.nbytes + x.indices.nbytes + x.indptr.nbytes if sp.issparse(x) else x.nbytes
    return total


@dataclass(frozen=True)
class Case:
    name: str  # on the command line
    title: str
    operation: str  # the key of each library's OPERATIONS
    inputs: Callable[[Source], tuple]
    # ``traffic(result, *operands)``: the least bytes that the call reads and writes, if memory bounds it.
    traffic: Callable[..., int] | None = nbytes
    varied: bool = True  # whether it also runs on other patterns and on real matrices
    scales: bool = True


def _matrices(*names):
    return lambda source: tuple(map(source.matrix, names))


def _with_dense(name, shape):
    """A matrix, and a dense operand whose shape follows from its rows and columns."""

    def inputs(source):
        matrix = source.matrix(name)
        return matrix, source.dense(shape(*matrix.shape), 11, matrix.dtype)

    return inputs


def _indexed_by_column(inputs):
    """Leave out matrices so wide that a result with an element for each column would not fit."""

    def checked(source):
        operands = inputs(source)
        if operands[0].shape[1] >= 2**31:
            raise NotApplicable
        return operands

    return checked


@_indexed_by_column
def _square(source):
    matrix = source.matrix("S")
    rows, columns = matrix.shape
    return matrix, matrix if rows == columns or columns >= 2**31 else matrix.T.tocsr()


def _sampled(source):
    mask = source.matrix("A")
    return source.dense((mask.shape[0], 64), 11), source.dense((mask.shape[1], 64), 12), mask


def _quarter_of_rows(source):
    matrix = source.matrix("A")
    return matrix, np.random.default_rng(11).integers(0, matrix.shape[0], -(-matrix.shape[0] // 4))


def _dense_m(source):
    matrix, _ = _with_dense("M", lambda m, n: (m, n))(source)
    return (matrix.toarray(),)


def _bag(source):
    batch = source.matrix("batch")
    return batch, source.dense((batch.shape[1], 16), 11)


def _lookup(source):
    rows = source.scaled(1_000_000)
    return np.random.default_rng(11).integers(0, rows, source.scaled(8192)), source.dense((rows, 64), 11)


def _used_rows(result, matrix, dense):
    return nbytes(result, matrix) + len(np.unique(matrix.indices)) * dense[0].nbytes


def _copied(result, *operands):
    return 2 * nbytes(result)


def _values_and_offsets(result, matrix):
    return nbytes(result, matrix.data, matrix.indptr)


def _scaling(result, matrix, row):
    return nbytes(result.data, matrix.data, matrix.indices, row)


def _cache_lines(result, matrix, dense):
    return nbytes(result.data, matrix) + min(64 * matrix.nnz, dense.nbytes)


_A, _AB = _matrices("A"), _matrices("A", "B")
_M_AND_DENSE = _with_dense("M", lambda m, n: (m, n))
_FIXED = {"traffic": None, "varied": False}

CASES = [
    Case("spmv", "`V @ vector`", "matmul", _with_dense("V", lambda m, n: n)),
    Case("spmm", "`A @ dense`, 64 columns", "matmul", _with_dense("A", lambda m, n: (n, 64))),
    Case("batch", "`X @ dense`, 16 columns", "matmul", _with_dense("X", lambda m, n: (n, 16)), _used_rows),
    Case(
        "batch-t", "`X.T @ dense`, 16 columns", "transposed_matmul",
        _indexed_by_column(_with_dense("X", lambda m, n: (m, 16))),
    ),
    Case("spgemm", "`S @ S`", "matmul", _square, traffic=None),
    Case("sampled", "`sampled_matmul` on `A`, rank 64", "sampled_matmul", _sampled, varied=False),
    Case("add", "`A + B`", "add", _AB),
    Case("multiply", "`A * B`", "multiply", _AB, lambda out, a, b: nbytes(out, a.indices, b.indices)),
    Case("scale", "`A * row vector`", "scale", _with_dense("A", lambda m, n: n), _scaling),
    Case("mask", '`multiply(M, dense, stype="csr")`', "multiply_dense", _M_AND_DENSE, _cache_lines),
    Case("add-dense", "`M + dense`", "add_dense", _M_AND_DENSE),
    Case("sqrt", "`sqrt(A)`", "sqrt", _A, lambda out, a: nbytes(out.data, a.data)),
    Case(
        "add-rows", "row_sparse + row_sparse", "add",
        lambda source: (source.row_block(1), source.row_block(2)), varied=False,
    ),
    Case(
        "dispatch", "csr + csr, 20 x 20", "add",
        lambda source: (skewed(20, 20, 4, 1), skewed(20, 20, 4, 2)), scales=False, **_FIXED,
    ),
    Case("sum0", "`A.sum(axis=0)`", "sum_columns", _indexed_by_column(_A)),
    Case("sum1", "`A.sum(axis=1)`", "sum_rows", _A, _values_and_offsets),
    Case("max1", "`A.max(axis=1)`", "max_rows", _A, _values_and_offsets),
    Case("rows", "`A[50,000 random rows]`", "take_rows", _quarter_of_rows, _copied),
    Case("transpose", "`A.T`, built", "transpose", _indexed_by_column(_A)),
    Case("to-csr", "dense `M` to csr", "to_csr", _dense_m),
    Case("adam-bag", "Adam step, batch times a 16-column table", "adam_bag", _bag, **_FIXED),
    Case("adam-ids", "Adam step, 8,192 ids in a 64-column table", "adam_lookup", _lookup, **_FIXED),
]  # fmt: skip
