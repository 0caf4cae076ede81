"""The Triton form of each primitive that has one. Their arrays are `DeviceBuffer` objects.

Once `layouts` knows a pattern, no form moves data to or from the host, or waits for the device.
"""

import math
from typing import Any

import numpy as np
import torch

from ...storage import Csr
from .. import columns, extremes, sddmm, softmax, spmm
from . import kernels, layouts

# Triton changes its default for fusion from one release to another.
OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}
_THREADS = 32 * OPTIONS["num_warps"]
_TILE = 1024  # elements that a program holds: 8 in each thread, or two 16-byte loads
_MOST_BLOCK = 128  # elements of a row in one tile. Wider rows are shared among programs.
_UNROLL = 4  # entries whose loads are in flight together


def _launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Run a kernel on its tensors' device, where Triton takes PyTorch's current stream."""
    if not programs:
        return
    tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    if not tensors[0].is_cuda:
        with np.errstate(all="ignore"):  # The interpreter computes with NumPy. A device gives no warnings.
            kernel[(programs,)](*arguments, **OPTIONS, **constants)
        return
    with torch.cuda.device(tensors[0].device):
        kernel[(programs,)](*arguments, **OPTIONS, **constants)
        stream = torch.cuda.current_stream()
    for tensor in tensors:  # A pattern's may be from another stream, which must not reuse them too soon.
        tensor.record_stream(stream)


def _block(width: int) -> int:
    return min(1 << max(width - 1, 0).bit_length(), _MOST_BLOCK)


def _tiles(count: int, width: int) -> tuple[int, int, int]:
    """Return the programs that cover `count` rows of `width`, and the rows and elements that each takes."""
    block = _block(width)
    rows = _TILE // block
    return math.ceil(count / rows) * math.ceil(width / block), rows, block


def _launch_round(kernel: Any, pieces: layouts.Pieces, out: torch.Tensor, *tensors: Any, **more: Any) -> None:
    """Run a round of a reduction into `out`, whose axes are (rows, heads, features) or have no heads."""
    heads, features = out.shape[1:] if out.ndim == 3 else (1, math.prod(out.shape[1:]))
    block, count = _block(features), len(pieces.starts)
    # With fewer lines than threads, each thread loads its own line's indices. With more, the compiler would
    # pass them through shared memory, and the threads would wait for each other at every step.
    pairs = min(_TILE // block, _THREADS // 2) if block > 1 else _THREADS
    programs = math.ceil(count * heads / pairs) * math.ceil(features / block)
    constants = {"HEADS": heads, "FEATURES": features, "PAIRS": pairs, "BLOCK": block, "UNROLL": _UNROLL}
    _launch(kernel, programs, *pieces[:3], *tensors, count, **constants, **more)


def _room_for_partials(pieces: layouts.Pieces, out: torch.Tensor) -> torch.Tensor:
    """The last round has none, and its kernel still takes a pointer."""
    return out.new_empty((pieces.partials, *out.shape[1:])) if pieces.partials else out


def _empty(shape: tuple[int, ...], *operands: torch.Tensor | None) -> torch.Tensor:
    """Return a tensor for a result: float64 if an operand is, and otherwise float32."""
    given = [operand for operand in operands if operand is not None]
    is_double = any(operand.dtype == torch.float64 for operand in given)
    return given[0].new_empty(shape, dtype=torch.float64 if is_double else torch.float32)


def _sum_rows(
    rounds: list[layouts.Pieces],
    height: int,
    x: torch.Tensor,
    weights: torch.Tensor | None = None,
    sources: torch.Tensor | None = None,
    order: torch.Tensor | None = None,
    winners: torch.Tensor | None = None,
    indptr: torch.Tensor | None = None,
) -> torch.Tensor:
    """Return `height` sums of weighted rows of `x`. `kernels.sum_pieces` describes the operands."""
    out = _empty((height, *x.shape[1:]), x, weights)
    terms = sources, order, weights, x, winners, indptr
    for pieces in rounds:
        partials = _room_for_partials(pieces, out)
        _launch_round(kernels.sum_pieces, pieces, out, *terms, out, partials)
        terms = None, None, None, partials, None, None
    return out


def _fold_rows(
    indptr: Any,
    x: torch.Tensor,
    weights: torch.Tensor | None = None,
    sources: torch.Tensor | None = None,
    *,
    largest: bool = True,
    winners: bool = False,
) -> torch.Tensor:
    """Return the extremes of weighted rows of `x` in each row of a pattern, or else the entries that won."""
    out = _empty((len(indptr) - 1, *x.shape[1:]), x, weights)
    entries = indptr.tensor.new_empty(out.shape) if winners else None
    terms: tuple[torch.Tensor | None, ...] = (sources, weights, x, None)
    for pieces in layouts.rounds(indptr):
        partials = _room_for_partials(pieces, out)
        partial_entries = None if entries is None else _room_for_partials(pieces, entries)
        results = out, partials, entries, partial_entries
        _launch_round(kernels.fold_pieces, pieces, out, *terms, *results, LARGEST=largest)
        terms = None, None, partials, partial_entries
    return out if entries is None else entries


@spmm.spmm.triton
def _spmm(data: Any, indices: Any, indptr: Any, x: Any, prepared: Any = None) -> Any:
    return x.beside(_sum_rows(layouts.rounds(indptr), len(indptr) - 1, x.tensor, data.tensor, indices.tensor))


@spmm.spmm_transposed.triton
def _spmm_transposed(data: Any, indices: Any, indptr: Any, x: Any, columns: int, prepared: Any = None) -> Any:
    _, sources, order, rounds = layouts.transpose(indices, indptr, columns)
    return x.beside(_sum_rows(rounds, columns, x.tensor, data.tensor, sources, order))


@extremes.winners_spmm_transposed.triton
def _winners_spmm_transposed(winners: Any, indices: Any, indptr: Any, x: Any, data: Any, columns: int) -> Any:
    _, sources, order, rounds = layouts.transpose(indices, indptr, columns)
    terms = x.tensor, data.tensor, sources, order, winners.tensor, indptr.tensor
    return x.beside(_sum_rows(rounds, columns, *terms))


@extremes.row_extremes.triton
def _row_extremes(data: Any, indices: Any, indptr: Any, x: Any, *, largest: bool, winners: bool) -> Any:
    out = _fold_rows(indptr, x.tensor, data.tensor, indices.tensor, largest=largest, winners=winners)
    if winners:  # From entries to places within a row. An empty row stays negative.
        out = out.sub_(indptr.tensor[:-1, None, None]).clamp_(min=-1)
        out = out.to(torch.int32 if len(x) < 2**31 else torch.int64)
    return x.beside(out)


@extremes.winners_spmm.triton
def _winners_spmm(winners: Any, indices: Any, indptr: Any, x: Any, data: Any) -> Any:
    out, (_, heads, features) = _empty(winners.shape, x.tensor, data.tensor), x.shape
    tensors = winners.tensor, indices.tensor, indptr.tensor, x.tensor, data.tensor, out
    programs = math.ceil(out.numel() / _TILE)
    _launch(kernels.take_winners, programs, *tensors, out.numel(), heads * features, features, BLOCK=_TILE)
    return x.beside(out)


def _dot_edges(winners: torch.Tensor | None, indices: Any, indptr: Any, a: Any, b: Any) -> Any:
    out = _empty((len(indices), *a.shape[1:-1]), a.tensor, b.tensor)
    heads, features = math.prod(a.shape[1:-1]), a.shape[-1]
    _, pairs, block = _tiles(out.numel(), features)
    tensors = layouts.entry_rows(indptr), indices.tensor, a.tensor, b.tensor, winners, indptr.tensor, out
    constants = {"HEADS": heads, "FEATURES": features, "PAIRS": pairs, "BLOCK": block}
    _launch(kernels.dot_edges, math.ceil(out.numel() / pairs), *tensors, out.numel(), **constants)
    return a.beside(out)


@sddmm.sddmm.triton
def _sddmm(indices: Any, indptr: Any, a: Any, b: Any) -> Any:
    return _dot_edges(None, indices, indptr, a, b)


@extremes.winners_sddmm.triton
def _winners_sddmm(winners: Any, indices: Any, indptr: Any, a: Any, b: Any) -> Any:
    return _dot_edges(winners.tensor, indices, indptr, a, b)


def _rescale(
    step: str, indptr: Any, values: torch.Tensor, totals: torch.Tensor, shares: torch.Tensor | None = None
) -> torch.Tensor:
    out = totals.new_empty(values.shape)
    arguments = layouts.entry_rows(indptr), values, totals, shares, out, out.numel()
    constants = {"STEP": step, "HEADS": out.shape[1], "PAIRS": _TILE}
    _launch(kernels.rescale_edges, math.ceil(out.numel() / _TILE), *arguments, **constants)
    return out


@softmax.segment_softmax.triton
def _segment_softmax(indptr: Any, scores: Any) -> Any:
    powers = _rescale("exp", indptr, scores.tensor, _fold_rows(indptr, scores.tensor[..., None]))
    sums = _sum_rows(layouts.rounds(indptr), len(indptr) - 1, powers[..., None])
    return scores.beside(_rescale("divide", indptr, powers, sums))


@softmax.segment_softmax_gradient.triton
def _segment_softmax_gradient(indptr: Any, shares: Any, grad: Any) -> Any:
    means = _sum_rows(layouts.rounds(indptr), len(indptr) - 1, grad.tensor[..., None], shares.tensor)
    return grad.beside(_rescale("gradient", indptr, grad.tensor, means, shares.tensor))


@softmax.over_lengths.triton
def _over_lengths(indptr: Any, rows: Any) -> Any:
    wide = rows.tensor.to(torch.promote_types(rows.tensor.dtype, torch.float32))
    return rows.beside(wide / indptr.tensor.diff().clamp_(min=1)[:, None, None])


@columns.renumber_columns.triton
def _renumber_columns(x: Csr) -> tuple[Any, Csr]:
    ids, ranks = layouts.columns_in_use(x.indices)
    return ids, Csr(x.data, ranks, x.indptr, (x.shape[0], len(ids)))


def count_not_finite(x: Any, ids: Any = None) -> Any:
    """Return how many nans and infs each column of a matrix holds, in the rows `ids` or in all."""
    height, width = len(x if ids is None else ids), math.prod(x.shape[1:])
    counts = x.tensor.new_zeros(width, dtype=torch.int64)
    programs, rows, block = _tiles(height, width)
    arguments = None if ids is None else ids.tensor, x.tensor, counts, height, width
    _launch(kernels.count_not_finite, programs, *arguments, ROWS=rows, BLOCK=block)
    return x.beside(counts)


def mark_absent_nans(
    product: Any, indices: Any, indptr: Any, x: Any, counts: Any, *, transposed: bool
) -> None:
    """Write the nans of ``0 * x`` into a product of `x`, given `count_not_finite` of its rows that count."""
    height, width = len(product), len(counts)
    pattern = (
        layouts.transpose(indices, indptr, height)[:2] if transposed else (indptr.tensor, indices.tensor)
    )
    programs, rows, block = _tiles(height, width)
    arguments = *pattern, x.tensor, counts.tensor, product.tensor, height, width
    _launch(kernels.mark_absent_nans, programs, *arguments, ROWS=rows, BLOCK=block)
