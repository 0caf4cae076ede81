"""sparsedispatch, with its default, exact settings. Any fallback is an error."""

import operator

import sparsedispatch as sd

from ..workloads import RowBlock
from . import LEARNING_RATE, Stateful

VERSION = sd.__version__


def set_threads(count):
    sd.set_config(threads=count, fallback="raise")


def convert(operand):
    if isinstance(operand, RowBlock):
        return sd.row_sparse((operand.data, operand.ids), shape=operand.shape)
    return sd.array(operand)


def export(result):
    if result.stype == "row_sparse":
        return RowBlock(result.data, result.indices, result.shape)
    return result.to_scipy() if result.stype == "csr" else result.to_numpy()


def _adam(forward):
    def prepare(batch, table):
        table.attach_grad()
        optimizer = sd.optim.Adam([table], lr=LEARNING_RATE)

        def step():
            with sd.record():
                loss = sd.square(forward(batch, table)).sum()
            loss.backward()
            optimizer.step()
            return table

        return step

    return Stateful(prepare)


OPERATIONS = {
    "matmul": operator.matmul,
    "transposed_matmul": lambda x, dense: x.T @ dense,
    "sampled_matmul": lambda a, b, mask: sd.sampled_matmul(a, b.T, mask),
    "add": operator.add,
    "multiply": operator.mul,
    "scale": operator.mul,
    "multiply_dense": lambda x, dense: sd.multiply(x, dense, stype="csr"),
    "add_dense": operator.add,
    "sqrt": sd.sqrt,
    "sum_columns": lambda x: x.sum(axis=0),
    "sum_rows": lambda x: x.sum(axis=1),
    "max_rows": lambda x: x.max(axis=1),
    "take_rows": operator.getitem,
    "transpose": lambda x: x.T.tostype("csr"),
    "to_csr": lambda dense: dense.tostype("csr"),
    "adam_bag": _adam(operator.matmul),
    "adam_lookup": _adam(lambda ids, table: table[ids]),
}
