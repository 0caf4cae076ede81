"""A csr from the columns of a table. No table library is imported: each column is asked in its own terms."""

import itertools
from collections import defaultdict
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np

from ..algorithms import build
from ..arrays import Array
from ..backends import pool
from ..backends.factorize import factorize
from ..storage import Coo, NDArray, as_values, coo, index_dtype

# For each element its place among some labels, or -1 if it is missing. Those may be unsorted, or unused.
Codes: TypeAlias = tuple[NDArray, NDArray]

_STEP = 1 << 12  # labels that are compared at a time, so that they stay in the cache
_POLARS_OBJECTS = ("String", "Categorical", "Enum", "Int128", "UInt128")  # types that NumPy lacks


def _objects(items: Any) -> NDArray:
    """Return a vector of objects, even if they are tuples."""
    return np.fromiter(items, object, len(items))


def _from_objects(items: list[Any]) -> Codes:
    """Number objects by their hashes, which is several times as fast as a large dict, and then check that."""
    codes, firsts = factorize(np.fromiter(map(hash, items), np.int64, len(items)))
    labels = _objects([items[at] for at in firsts.tolist()])
    steps = (slice(at, at + _STEP) for at in range(0, len(items), _STEP))
    if all(labels.take(codes[step]).tolist() == items[step] for step in steps):
        return codes, labels
    places: defaultdict[Any, int] = defaultdict(itertools.count().__next__)  # Two labels share a hash.
    return np.fromiter(map(places.__getitem__, items), codes.dtype, len(items)), _objects(places)


def _from_numpy(column: NDArray) -> Codes:
    if column.ndim != 1:
        raise ValueError(f"it must be 1-D, not of shape {column.shape}")
    if column.dtype.kind in "OSUTV":  # Records become tuples.
        codes, labels = _from_objects(column.tolist())
        return codes, labels.astype(column.dtype) if column.dtype.kind in "SU" else labels
    if column.dtype.kind in "biumM":
        codes, firsts = factorize(column.astype(np.int64))
        return codes, column[firsts]
    labels, codes = np.unique(column, return_inverse=True)
    return codes, labels


def _from_list(column: list[Any]) -> Codes:
    codes, labels = _from_objects(column)
    if all(isinstance(label, int | float | np.number | np.bool_ | np.datetime64) for label in labels):
        typed = np.array(labels.tolist())
        # Integers of both signs past int64 become floats, and a float64 rounds large integers.
        is_changed = typed.dtype.kind == "f" and set(map(type, labels)) == {int}
        if typed.dtype.kind == "M" or (not is_changed and typed.tolist() == labels.tolist()):
            labels = typed
    return codes, labels


def _from_arrow(column: Any) -> Codes:
    try:
        encoded = column.dictionary_encode()
    except NotImplementedError:  # for a type such as a UUID
        return _from_list(column.to_pylist())
    if hasattr(encoded, "combine_chunks"):
        encoded = encoded.combine_chunks()
    if encoded.dictionary.null_count:  # It would turn integers into floats, which round.
        return _from_list(column.to_pylist())
    labels = encoded.dictionary.to_numpy(zero_copy_only=False)
    return encoded.indices.cast("int64").fill_null(-1).to_numpy(), labels


def _from_polars(column: Any) -> Codes:
    """Number labels by Polars' own hashes, so that only the distinct ones become Python's objects."""
    codes, firsts = factorize(column.hash().to_numpy().astype(np.int64))
    labels = column.gather(firsts)
    if labels.gather(codes).equals(column):
        return codes, _objects(labels.to_list())
    return _from_objects(column.to_list())  # Two labels share a hash.


def _codes(column: Any) -> Codes:
    if isinstance(column, str | bytes | set | dict) or not hasattr(column, "__len__"):
        raise TypeError(f"it must be a column of labels, not {type(column).__name__}")
    if hasattr(column, "factorize") and not isinstance(column.dtype, np.dtype):  # a type of pandas' own
        codes, labels = column.factorize()
        return codes, np.asarray(labels)
    if hasattr(column, "dictionary_encode"):
        return _from_arrow(column)
    if hasattr(column, "gather") and type(column.dtype).__name__ in _POLARS_OBJECTS:
        return _from_polars(column)
    if not hasattr(column, "__array__"):
        return _from_list(column if isinstance(column, list) else list(column))
    codes, labels = _from_numpy(np.asarray(column))
    return np.where(np.ma.getmask(column), -1, codes) if np.ma.isMaskedArray(column) else codes, labels


def _is_missing(label: Any) -> bool:
    """Tell None, nan, NaT, and pandas' NA, which is not even equal or unequal to itself."""
    same = label == label
    return label is None or not (same is True or same is np.True_)


def _order(labels: NDArray) -> NDArray:
    """Return what sorts labels. A list sorts objects several times as fast as NumPy does."""
    if labels.dtype != object:
        return labels.argsort()
    return np.array(sorted(range(len(labels)), key=labels.tolist().__getitem__), np.intp)


def _ranked(column: Any) -> Codes:
    """Return the sorted labels that occur in a column, after the place of each element among them."""
    codes, labels = _codes(column)
    missing = np.fromiter(map(_is_missing, labels), bool) if labels.dtype == object else labels != labels
    missing = np.append(missing, True)  # The last place is that of -1.
    used = np.zeros(len(missing), bool)
    used[codes] = True
    if (used & missing).any():
        raise ValueError(f"the label at position {missing[codes].argmax()} is missing: drop or fill that row")
    kept = used.nonzero()[0]
    kept = kept[_order(labels[kept])]
    is_first = coo.run_starts(labels[kept])  # Arrow's dictionaries may repeat a label.
    places = np.empty(len(used), index_dtype(len(kept)))
    places[kept] = is_first.cumsum() - 1
    return places.take(codes), labels[kept[is_first]]


def _numbers(values: Any) -> NDArray:
    found = values if isinstance(values, np.ndarray) else np.asarray(values)
    if found.dtype.kind in "OSUT" and found.ndim == 1:  # One odd cell makes a table library read all as text.
        items = found.tolist()
        for at, item in enumerate(items):
            try:
                complex(item)
            except (TypeError, ValueError):
                raise TypeError(f"{item!r} at position {at} is not a number") from None
        found = np.array([float(item) if isinstance(item, Decimal | Fraction) else item for item in items])
    return as_values(found)


def _argument(name: str, read: Any, column: Any) -> Any:
    try:
        return read(column)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"from_triplets: {name}: {error}") from None


def from_triplets(rows: Any, columns: Any, values: Any = None) -> tuple[Array, NDArray, NDArray]:
    """Return the csr that has ``values[k]`` at the labels ``rows[k]`` and ``columns[k]``, and those labels.

    Each argument is a list, or a column of NumPy, pandas, Polars or Arrow. Labels are of any kind that can
    be sorted, and come back sorted. Repeats add up, a missing label is an error, and values default to 1.0.
    """
    jobs = [("rows", _ranked, rows), ("columns", _ranked, columns)]
    (i, row_labels), (j, column_labels) = pool.run(_argument, jobs)
    data = np.ones(len(i)) if values is None else _argument("values", _numbers, values)
    if not i.shape == j.shape == data.shape:
        lengths = f"{len(i)} rows, {len(j)} columns and values of shape {data.shape}"
        raise ValueError(f"from_triplets: {lengths} differ in length")
    matrix = build.csr_from_coo(Coo([i, j], data, (len(row_labels), len(column_labels))))
    if np.may_share_memory(matrix.data, data):
        matrix = matrix.with_data(matrix.data.copy())
    return Array._wrap(matrix), row_labels, column_labels
