"""PyTorch on the CPU: csr tensors, and coalesced coo tensors with dense rows for row_sparse."""

import operator
import warnings

import numpy as np
import scipy.sparse as sp
import torch

from ..workloads import RowBlock
from . import LEARNING_RATE, Stateful

warnings.filterwarnings("ignore", "Sparse")  # that csr is in beta, and that invariants go unchecked
VERSION = torch.__version__
set_threads = torch.set_num_threads


def _tensor(values):
    return torch.from_numpy(np.array(values))  # In NumPy's memory, which has huge pages as ours does.


def convert(operand):
    if isinstance(operand, RowBlock):
        return torch.sparse_coo_tensor(
            _tensor(operand.ids)[None], _tensor(operand.data), operand.shape, is_coalesced=True
        )
    if sp.issparse(operand):
        buffers = map(_tensor, (operand.indptr, operand.indices, operand.data))
        return torch.sparse_csr_tensor(*buffers, operand.shape)
    return _tensor(operand)


def export(result):
    shape = tuple(result.shape)
    if result.layout == torch.strided:
        return result.detach().numpy()
    if result.layout == torch.sparse_coo:
        result = result.coalesce()
        return RowBlock(result.values().numpy(), result.indices()[0].numpy(), shape)
    buffers = (result.values(), result.col_indices(), result.crow_indices())
    matrix = sp.csr_array(tuple(buffer.numpy() for buffer in buffers), shape)
    return matrix.toarray().ravel() if 1 in shape else matrix  # A reduction has to keep its axis.


def _adam(forward):
    def prepare(batch, table):
        table.requires_grad_()
        optimizer = torch.optim.SparseAdam([table], lr=LEARNING_RATE)

        def step():
            optimizer.zero_grad()
            forward(batch, table).square().sum().backward()
            optimizer.step()
            return table

        return step

    return Stateful(prepare)


def _bag(batch, table):
    return torch.nn.functional.embedding_bag(
        batch.col_indices(), table, batch.crow_indices(), mode="sum", sparse=True,
        per_sample_weights=batch.values(), include_last_offset=True,
    )  # fmt: skip


OPERATIONS = {
    "matmul": operator.matmul,
    "transposed_matmul": lambda x, dense: x.t() @ dense,
    "sampled_matmul": lambda a, b, mask: torch.sparse.sampled_addmm(mask, a, b.T, beta=0),
    "add": operator.add,
    "multiply": operator.mul,
    "multiply_dense": operator.mul,
    "add_dense": lambda x, dense: dense + x,
    "sqrt": torch.sqrt,
    "sum_columns": lambda x: x.sum(0, keepdim=True),
    "sum_rows": lambda x: x.sum(1, keepdim=True),
    "transpose": lambda x: x.t().to_sparse_csr(),
    "to_csr": lambda dense: dense.to_sparse_csr(),
    "adam_bag": _adam(_bag),
    "adam_lookup": _adam(lambda ids, table: torch.nn.functional.embedding(ids, table, sparse=True)),
}
