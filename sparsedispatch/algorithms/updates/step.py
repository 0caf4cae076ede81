"""One step on a weight and its state of any storage type, reduced to blocks of rows.

A sparse weight and its state share one pattern, which grows to hold the gradient's. What lies outside it is
zero in all three, and every formula keeps that zero.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backends import formulas
from ...storage import Csr, Dense, NDArray, Rows, Storage
from ...storage.formats import Memory
from .. import convert, finite, gather, merge
from ..guard import EXPLICIT, Guard
from . import blocks

_BAND = 1 << 18  # elements


def _matrix(values: NDArray) -> NDArray:
    return values.reshape(len(values) if values.ndim else 1, math.prod(values.shape[1:]))


def _bare(x: Any) -> Any:
    """Return the pattern of a csr or row_sparse, over one byte for each of its indices."""
    return x.with_data(np.zeros(len(x.indices), bool))


def _grow(written: Sequence[Any], grad: Csr | Rows) -> None:
    """Move sparse storages, which share their values with no other, onto one pattern that covers `grad`."""
    union = _bare(written[0])
    for other in (*written[1:], grad):
        merged = merge.align(union, _bare(other), union=True)[0]
        union = merged if len(merged.indices) > len(union.indices) else union
    count = len(union.indices)
    grown = [x.data if len(x.data) == count else merge.align(x, union, union=True)[0].data for x in written]
    for x, data in zip(written, grown, strict=True):
        was_finite = x.memory.finite
        x.data, x.indices, x.memory = data, union.indices, Memory(data)
        x.memory.finite = was_finite
        if isinstance(x, Csr):
            x.indptr = union.indptr


def _slots_in(written: Sequence[Any], grad: Rows) -> NDArray:
    """Return where the gradient's rows are in row_sparse storages, which gain those that they lack."""
    slots, found = gather.search(written[0].indices, grad.indices)
    if found.all() and all(merge.same_pattern(written[0], x) for x in written):
        return slots
    _grow(written, grad)
    return gather.search(written[0].indices, grad.indices)[0]


def _group_entries(weight: Csr, history: Storage, grad: NDArray, slots: Any, constants: NDArray) -> bool:
    """GroupAdaGrad at some entries of a csr. A row's mean counts its absent entries too."""
    rows, c = weight.row_ids()[slots], tuple(constants)
    with np.errstate(all="ignore"):
        grad = formulas.rescaled(grad.astype(constants.dtype), c)
        squares = np.zeros(weight.shape[0], constants.dtype)
        np.add.at(squares, rows, grad * grad)
        history.data[:, 0] += squares / max(weight.shape[1], 1)
        old = weight.data[slots].astype(constants.dtype)
        weight.data[slots] = formulas.descend(old, history.data[rows, 0], grad, c)
    return finite.scan(weight.data[slots])


def _update_csr(
    formula: formulas.Formula, written: Sequence[Any], grad: Csr, constants: NDArray, lazy: bool
) -> bool:
    weight, values, slots = written[0], grad.data, None
    sparse = [x for x in written if isinstance(x, Csr)]
    if not all(merge.same_pattern(grad, x) for x in sparse):
        _grow(sparse, grad)
        values = merge.align(grad, _bare(weight), union=True)[0].data
        if lazy:
            slots = (np.diff(grad.indptr) > 0).repeat(np.diff(weight.indptr)).nonzero()[0]
            values = values[slots]
    if formula is formulas.group_adagrad:
        return _group_entries(weight, written[1], values, slice(None) if slots is None else slots, constants)
    columns = [x.data[:, None] for x in written]
    if slots is None:
        return blocks.update_all(formula, columns, values[:, None], None, constants)
    return blocks.update_rows(formula, columns, values[:, None], slots, constants)


def _with_nan_rows(grad: Csr, history: NDArray, constants: NDArray, lazy: bool, guard: Guard) -> Csr:
    """Store the whole of each row whose GroupAdaGrad state will be nan, as it reaches every weight there."""
    broken = np.isnan(history[:, 0]) & (np.diff(grad.indptr) > 0 if lazy else True)
    with np.errstate(all="ignore"):
        broken[grad.row_ids()[np.isnan(grad.data * constants[2])]] = True
    rows, width = broken.nonzero()[0], grad.shape[1]
    if not len(rows):
        return grad
    guard.fill_in(len(rows) * width * (constants.itemsize + grad.indices.itemsize))
    whole = convert.to_csr(Rows.of(np.zeros((len(rows), width), bool), rows, grad.shape), guard)
    return merge.align(grad, whole, union=True)[0]


def conform(
    formula: formulas.Formula,
    written: Sequence[Storage],
    grad: Storage,
    constants: NDArray,
    lazy: bool,
    guard: Guard,
) -> Storage:
    """Return the gradient in the storage that a step reads. Nothing else in a step can be refused."""
    weight = written[0]
    if isinstance(weight, Dense):
        return grad
    sparse = convert.to_stype(grad, weight.stype, guard)
    if isinstance(grad, Dense) and weight.nnz < weight.size:
        guard.fill_in(_gain(weight, sparse, guard) * weight.dtype.itemsize)
    if formula is formulas.group_adagrad and isinstance(sparse, Csr):
        return _with_nan_rows(sparse, written[1].data, constants, lazy, guard)
    return sparse


def _gain(weight: Storage, grad: Any, guard: Guard) -> int:
    """Count the elements that a sparse weight lacks, and a gradient of its storage type stores."""
    pattern: Any = convert.to_stype(weight, weight.stype, guard)
    union = merge.align(_bare(pattern), _bare(grad), union=True)[0]
    return (len(union.indices) - len(pattern.indices)) * math.prod(grad.data.shape[1:])


def _update_by_entries(
    formula: formulas.Formula, written: Sequence[Storage], grad: Csr, constants: NDArray, lazy: bool
) -> bool:
    """Update a dense weight by a csr gradient, of which a band of rows at a time is spread out."""
    ids = np.diff(grad.indptr).nonzero()[0] if lazy else np.arange(grad.shape[0])
    matrices, width = [x.data for x in written], grad.shape[1]
    height, is_finite = max(1, _BAND // max(width, 1)), True
    for start in range(0, len(ids), height):
        rows = ids[start : start + height]
        offsets = np.append(grad.indptr[rows], grad.indptr[rows[-1] + 1])
        stored = slice(offsets[0], offsets[-1])
        band = Csr.of(grad.data[stored], grad.indices[stored], offsets - offsets[0], (len(rows), width))
        is_finite &= blocks.update_rows(formula, matrices, convert.to_dense(band), rows, constants)
    return is_finite


def update(
    formula: formulas.Formula,
    written: Sequence[Storage],
    grad: Storage,
    constants: NDArray,
    lazy: bool,
    guard: Guard,
) -> None:
    """Update a weight and its state, none of which is lazily transposed, and keep its finiteness known."""
    weight = written[0]
    for x in written:
        x.make_writable()
    lazy = lazy and not isinstance(grad, Dense)  # which stores every row
    grad = conform(formula, written, grad, constants, lazy, guard)
    if grad.stype == "csr":
        by = _update_by_entries if isinstance(weight, Dense) else _update_csr
        is_finite = by(formula, written, convert.to_csr(grad, EXPLICIT), constants, lazy)
    else:
        ids = None
        if isinstance(grad, Rows):
            ids = _slots_in(written, grad) if isinstance(weight, Rows) else grad.indices
        matrices = [_matrix(x.data) for x in written]
        if lazy and ids is not None:
            is_finite = blocks.update_rows(formula, matrices, _matrix(grad.data), ids, constants)
        else:
            is_finite = blocks.update_all(formula, matrices, _matrix(grad.data), ids, constants)
    weight.wrote(is_finite)
    for x in written[1:]:
        x.wrote(None)
