"""What the kernels need to know of a pattern. It is worked out on the device, once, at its first use.

Building any of it waits for the device. Using it again does not.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch

T = TypeVar("T")

# For the memory of each tensor of indices, and for as long as that lives: what was worked out from it.
_kept: WeakKeyDictionary[torch.UntypedStorage, dict[Hashable, Any]] = WeakKeyDictionary()

# Entries that one thread folds in turn. A longer row is cut up, so that no thread holds up the rest, and its
# partial results, which take 1/64 of the traffic again, are folded in a further round.
LONGEST_PIECE = 64


class Pieces(NamedTuple):
    """One round of a reduction over rows: runs of entries, the longest first so that neighbours are alike."""

    starts: torch.Tensor
    lengths: torch.Tensor
    targets: torch.Tensor  # the row of the result, or -1 less the number of a partial result
    partials: int  # how many partial results there are. They are the entries of the next round.


class Transpose(NamedTuple):
    """The entries in the order of their columns."""

    indptr: torch.Tensor
    sources: torch.Tensor  # the row of each
    order: torch.Tensor  # and its place in the pattern
    rounds: list[Pieces]


def _rounds(indptr: torch.Tensor) -> list[Pieces]:
    """Cut rows into pieces, and the partial results of long rows again, until every row is whole."""

    def by_length(starts: Any, lengths: Any, targets: Any, partials: int) -> Pieces:
        lengths, order = lengths.int().sort(descending=True, stable=True)
        return Pieces(starts[order].to(indptr.dtype), lengths, targets[order].to(indptr.dtype), partials)

    rounds: list[Pieces] = []
    starts, lengths = indptr[:-1], indptr.diff().long()
    rows = torch.arange(len(starts), device=indptr.device)
    while (lengths > LONGEST_PIECE).any():
        counts = ((lengths + LONGEST_PIECE - 1) // LONGEST_PIECE).clamp(min=1)  # An empty row writes zeros.
        owner = torch.repeat_interleave(counts)
        rank = torch.arange(len(owner), device=owner.device) - (counts.cumsum(0) - counts)[owner]
        skipped, is_partial = rank * LONGEST_PIECE, (counts > 1)[owner]
        targets = torch.where(is_partial, -is_partial.cumsum(0), rows[owner])
        sizes = (lengths[owner] - skipped).clamp(max=LONGEST_PIECE)
        rounds.append(by_length(starts[owner] + skipped, sizes, targets, int(is_partial.sum())))
        rows, lengths = rows[counts > 1], counts[counts > 1]
        starts = lengths.cumsum(0) - lengths
    return [*rounds, by_length(starts, lengths, rows, 0)]


def keep(buffer: Any, name: Hashable, build: Callable[[], T]) -> T:
    """Return what `build` gave for a `DeviceBuffer` of indices, and call it only the first time."""
    kept = _kept.setdefault(buffer.tensor.untyped_storage(), {})
    if name not in kept:
        with torch.inference_mode(False):  # A later call may be differentiated.
            built = build()
        if buffer.tensor.is_cuda:  # A later call may be on another stream.
            torch.cuda.current_stream(buffer.tensor.device).synchronize()
        kept[name] = built
    found: T = kept[name]
    return found


def rounds(indptr: Any) -> list[Pieces]:
    """Return the rounds of a reduction over each row."""
    return keep(indptr, "rounds", lambda: _rounds(indptr.tensor))


def entry_rows(indptr: Any) -> torch.Tensor:
    """Return the row of each entry."""
    return keep(indptr, "rows", lambda: torch.repeat_interleave(indptr.tensor.diff()))


def transpose(indices: Any, indptr: Any, columns: int) -> Transpose:
    """Return the transpose of a pattern of this many columns."""

    def build() -> Transpose:
        ordered, order = indices.tensor.sort(stable=True)
        bounds = torch.arange(columns + 1, dtype=ordered.dtype, device=ordered.device)
        offsets = torch.searchsorted(ordered, bounds).to(ordered.dtype)
        return Transpose(offsets, entry_rows(indptr)[order], order.to(ordered.dtype), _rounds(offsets))

    return keep(indices, ("transpose", columns), build)


def columns_in_use(indices: Any) -> tuple[Any, Any]:
    """Return buffers of the sorted ids of the columns in use, and of each entry's place among them."""

    def build() -> tuple[Any, Any]:
        ids, ranks = indices.tensor.unique(return_inverse=True)
        return indices.beside(ids.long()), indices.beside(ranks.to(indices.tensor.dtype))

    return keep(indices, "in use", build)
