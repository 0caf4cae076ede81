"""Counting the values of a condensed array: its stored values, and one zero that stands for all others."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backends import pool
from ..storage import NDArray, coo

_HASH_TABLE = 1024  # NumPy sizes the table that orders unsorted results by the input, up to this length.


def _with_density(totals: NDArray, edges: NDArray, density: bool) -> tuple[NDArray, NDArray]:
    return totals / np.diff(edges).astype(float) / totals.sum() if density else totals, edges


def histogram(values: NDArray, size: int, bins: Any, span: Any, density: bool) -> tuple[NDArray, NDArray]:
    """Return the histogram of an array of `size` elements."""
    edges = np.histogram_bin_edges(values, bins, span)
    values = values.view(np.uint8) if values.dtype == bool else values
    # Given only edges, NumPy sorts the values. For even bins it computes each one's place.
    if span is None and len(values) and not np.ndim(bins):
        span = values.min(), values.max()
    parts = pool.over_range(
        lambda start, stop: np.histogram(values[start:stop], bins, span)[0], len(values), len(values)
    )
    zeros = np.histogram(np.zeros(1, values.dtype), edges)[0] * (size - len(values))
    return _with_density(sum(parts, zeros), edges, density)


def weighted_histogram(
    values: NDArray, weights: NDArray, rest: NDArray, bins: Any, span: Any, density: bool
) -> tuple[NDArray, NDArray]:
    """Return a weighted histogram. The zeros that were left out weigh `rest` together."""
    if rest:
        values, weights = (
            np.append(values, values.dtype.type(0)),
            np.append(weights, rest.astype(weights.dtype)),
        )
    return np.histogram(values, bins, span, density, weights)


def padded(values: NDArray, size: int) -> NDArray:
    """Put back as many of the zeros of an array of `size` elements as can reorder a hash table."""
    missing = min(size, _HASH_TABLE) - len(values)
    return np.pad(values, (0, missing)) if missing > 0 else values


def unique(
    sample: Sequence[NDArray], size: int, index: bool, counts: bool, options: Mapping[str, Any]
) -> tuple[NDArray, ...]:
    """Return what `np.unique` does for an array of `size` elements, from its values and their positions."""
    values = padded(sample[0], size) if "sorted" in options else sample[0]
    asked: dict[str, Any] = {"return_index": index, "return_counts": counts, **options}
    found: Any = np.unique(values, **asked)
    parts = list(found) if index or counts else [found]
    if index:
        parts[1] = sample[1][parts[1]]
    if counts:
        parts[-1][parts[0] == 0] += size - len(values)
    return tuple(parts)


def _row_keys(rows: NDArray, columns: NDArray, values: NDArray) -> tuple[NDArray, list[bytes]]:
    """Return the rows in use, and for each a string that sorts as the dense row does.

    Two rows first differ at an entry of one of them. If it is negative, then the earlier it comes the less
    its row is, and otherwise the greater. A row ends with a mark that sorts between those two kinds.
    """
    is_first = coo.run_starts(rows)
    tokens = np.empty(len(values), [("kind", "u1"), ("column", ">u8"), ("rank", ">u8")])
    tokens["kind"] = np.where(values < 0, 0, 2)
    tokens["column"] = np.where(values < 0, columns, ~columns)
    tokens["rank"] = np.unique(values, return_inverse=True)[1]
    text, bounds = tokens.tobytes(), np.append(is_first.nonzero()[0], len(rows)) * tokens.itemsize
    return rows[is_first], [text[start:stop] + b"\1" for start, stop in itertools.pairwise(bounds.tolist())]


def unique_rows(
    rows: NDArray, columns: NDArray, values: NDArray, height: int, inverse: bool
) -> tuple[NDArray, NDArray | None, NDArray]:
    """Return `np.unique`'s index, inverse and counts, from a real matrix's non-zeros in row-major order."""
    ids, keys = _row_keys(rows, columns, values)
    if empty := height - len(ids):  # The first empty row stands for them all.
        ids = np.append(ids, np.count_nonzero(ids == np.arange(len(ids))))
        keys.append(b"\1")
    texts = np.array(keys, object)
    ascending = texts.argsort(kind="stable")
    ids, texts = ids[ascending], texts[ascending]
    is_new = coo.run_starts(texts) | np.isin(ids, rows[values != values])  # A row with nan equals none.
    groups = is_new.cumsum() - 1
    counts, of_empty = np.bincount(groups), groups[texts == b"\1"]
    counts[of_empty] += empty - 1
    if not inverse:
        return ids[is_new], None, counts
    labels = np.full(height, of_empty.sum())
    labels[ids] = groups
    return ids[is_new], labels, counts
