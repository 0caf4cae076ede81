"""Products with a csr_fill factor, which is a sparse matrix plus a column times a row."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ...backends import pool
from ...backends.segments import count_labels
from ...backends.terms import DType
from ...backends.views import tiles
from ...storage import Csc, Csr, Dense, Filled, NDArray, Rows, Storage
from ..finite import all_finite, scan
from ..guard import Guard
from ..products.matrices import flipped, matrix_product, product_dtypes
from ..products.sampled import sampled_matmul
from .elementwise import as_filled, built, each, line_at, storing
from .stored import stored_sums, widest

Factor: TypeAlias = Dense | Filled
FiniteProduct: TypeAlias = Callable[[Factor, Factor, DType], NDArray]

_TILE = 1 << 16  # elements of a result that are added to at once, within the cache
_LONG = 128  # terms, from which a sum of one sign loses several times what dense NumPy does
_SAMPLES = 256  # rows of a dense factor that tell its mean
_COUNT = np.dtype(np.int64)
# Each kind of real number, by what its product with another kind is: finite, nan, inf or -inf.
_KINDS: dict[float, Callable[[NDArray], NDArray]] = {
    np.nan: np.isnan,
    np.inf: np.isposinf,
    -np.inf: np.isneginf,
    1.0: lambda values: np.isfinite(values) & (values > 0),
    -1.0: lambda values: np.isfinite(values) & (values < 0),
    0.0: lambda values: values == 0,
}


class Split(NamedTuple):
    """The matrix ``rest + outer(column, row)``, or just `rest` if the vectors are None."""

    rest: Storage
    column: NDArray | None = None
    row: NDArray | None = None


def settled(x: Filled, guard: Guard) -> tuple[Filled, NDArray, NDArray]:
    """Store all of each row and column that is mostly stored, which at most triples the entries.

    Return the matrix, and which rows and which columns still use the fill. Subtracting the fill from the
    entries of the others, to add it back later, would cancel: it may be far larger than they are.
    """
    entries, fill = built(x, guard)
    height, width = x.shape
    guard.reserve(width * _COUNT.itemsize, f"a count for each of {width} columns")
    open_rows = np.diff(entries.indptr) <= width // 2
    open_columns = count_labels(entries.indices, width) <= height // 2
    x = storing(Filled(entries, fill), ~open_rows[:, None], guard)
    return storing(x, ~open_columns[None], guard), open_rows, open_columns


def _new_split(x: Filled, dtype: DType, guard: Guard) -> Split:
    x, open_rows, open_columns = settled(x, guard)
    entries, fill = built(x, guard)
    column, row = open_rows.astype(dtype), open_columns.astype(dtype)
    (row if x.fill_kind == "row" else column).__imul__(fill.reshape(-1))
    shifts = line_at(fill, entries)
    if not (open_rows.all() and open_columns.all()):
        is_open = line_at(open_rows[:, None], entries) & line_at(open_columns[None], entries)
        shifts = np.where(is_open, shifts, fill.dtype.type(0))
    spare = shifts if (shifts.shape, shifts.dtype) == (entries.data.shape, dtype) else None
    return Split(entries.with_data(np.subtract(entries.data, shifts, out=spare, dtype=dtype)), column, row)


def _split(x: Factor, dtype: DType, guard: Guard) -> Split:
    """Split a factor, once for all the products that it takes part in. That doubles its values."""
    if isinstance(x, Dense):
        return Split(x)
    if not x.fill.any():
        return Split(x.entries.astype(dtype))
    if x.transposed:
        rest, column, row = _split(x.T, dtype, guard)
        return Split(flipped(rest, guard), row, column)
    found: Split | None = x.splits.get(dtype)
    if found is None:
        found = _new_split(x, dtype, guard)
        x.splits.clear()
        if not x.borrowed:
            x.splits[dtype] = found
    return found


def _dense_product(a: Storage, b: Storage, guard: Guard) -> NDArray:
    if isinstance(a, Dense) and isinstance(b, Dense):
        return a.data @ b.data
    return matrix_product(a, b, guard, dense=True).data


def _outer_terms(a: Split, b: Split, guard: Guard) -> list[tuple[NDArray, NDArray]]:
    """Return the columns and rows whose products ``a @ b`` has beyond ``a.rest @ b.rest``."""
    terms = []
    if b.column is not None and b.row is not None:
        terms.append((_dense_product(a.rest, Dense(b.column), guard), b.row))
    if a.column is not None and a.row is not None:
        row = _dense_product(flipped(b.rest, guard), Dense(a.row), guard)
        if b.column is not None and b.row is not None:
            row = row + (a.row @ b.column) * b.row
        terms.append((a.column, row))
    return terms


def _add_outer(out: NDArray, terms: list[tuple[NDArray, NDArray]], tile: tuple[slice, ...]) -> None:
    for column, row in terms:
        out[tile] += column[tile[0], None] * row[tile[1:]]


def _row_sums(x: Filled, split: Split, guard: Guard) -> NDArray:
    """Return the sums of the rows of a split matrix, rounded once."""
    rest, column, row = cast(tuple[Csr | Csc, NDArray, NDArray], split)
    key = rest.dtype, x.transposed
    found: NDArray | None = x.splits.get(key)
    if found is None:
        wide = widest(rest.dtype)
        found = (stored_sums(rest, rest.data, wide, guard) + column * row.sum(dtype=wide)).astype(rest.dtype)
        if not x.borrowed:
            x.splits[key] = found
    return found


def _bias(x: Factor, left: Split, b: Factor) -> NDArray | None:
    """Return about the mean of each column of a dense `b`, if that should be multiplied apart.

    Less its fill, a centred matrix has entries of one sign. Their long sums with a factor of one sign grow
    far past the result, and take their rounding errors into it.
    """
    if not isinstance(b, Dense) or left.row is None or left.row.dtype.kind not in "fc":
        return None
    if not b.size or x.nnz < _LONG * x.shape[0]:
        return None
    sample = b.data[:: len(b.data) // _SAMPLES + 1].astype(left.row.dtype)
    mean: NDArray = sample.mean(axis=0)
    is_biased = 2 * np.abs(mean) > np.abs(sample).mean(axis=0)
    return np.where(is_biased, mean, 0) if is_biased.any() else None


def _whole(guard: Guard, a: Factor, b: Factor, dtype: DType) -> NDArray:
    if isinstance(a, Dense) and isinstance(b, Filled):
        return _whole(guard, b.T, Dense(a.data.T).aliasing(a), dtype).T
    if isinstance(b, Filled) and dtype.kind in "fc":  # Neither factor can be centred without filling it in.
        dtype = widest(dtype)
    left, right, terms = _split(a, dtype, guard), _split(b, dtype, guard), []
    if (bias := _bias(a, left, b)) is not None:
        right = Split(Dense(b.data - bias))
        terms.append((_row_sums(cast(Filled, a), left, guard), bias))
    out = _dense_product(left.rest, right.rest, guard)
    if out.size and (terms := terms + _outer_terms(left, right, guard)):
        pool.run(partial(_add_outer, out, terms), [(tile,) for tile in tiles(out.shape, _TILE)])
    return out


def _sampled(pattern: Csr, guard: Guard, a: Factor, b: Factor, dtype: DType) -> NDArray:
    left, right = _split(a, dtype, guard), _split(b, dtype, guard)
    out = sampled_matmul(left.rest, right.rest, pattern, guard).data
    for column, row in _outer_terms(left, right, guard):
        out += line_at(column[:, None], pattern) * line_at(row[None], pattern)
    return out


def _each(function: Callable[[NDArray], NDArray], x: Factor) -> Factor:
    return each(function, x) if isinstance(x, Filled) else Dense(function(x.data))


def _is_finite(x: Factor) -> bool:
    return all_finite(x.entries) and (x.fill is None or scan(x.fill))


def _holds_any(x: Factor) -> bool:
    return bool(x.data.any() or (x.fill is not None and x.fill.any()))


def _real_product(multiply: FiniteProduct, a: Factor, b: Factor, dtype: DType) -> NDArray:
    """Multiply the finite values. Then count, exactly, which sums have a term that is nan or infinite."""
    finite = (_each(lambda values: np.where(np.isfinite(values), values, 0), x) for x in (a, b))
    out = multiply(next(finite), next(finite), dtype)
    left, right = ({kind: _each(test, x) for kind, test in _KINDS.items()} for x in (a, b))
    for first, second in itertools.product(left, right):
        if not np.isfinite(first * second) and _holds_any(left[first]) and _holds_any(right[second]):
            out[multiply(left[first], right[second], _COUNT) > 0] += first * second
    return out


@np.errstate(all="ignore")
def _exactly(multiply: FiniteProduct, a: Factor, b: Factor) -> NDArray:
    """Return a product with NumPy's dtype, and with nan and inf where NumPy has them."""
    dtype, summed = product_dtypes(a.dtype, b.dtype)
    if _is_finite(a) and _is_finite(b):
        return multiply(a, b, _COUNT if dtype.kind == "b" else summed).astype(dtype, copy=False)
    if dtype.kind != "c":
        return _real_product(multiply, a, b, summed).astype(dtype, copy=False)
    real = np.finfo(dtype).dtype
    parts = (
        [_each(lambda v: v.real.astype(real), x), _each(lambda v: v.imag.astype(real), x)] for x in (a, b)
    )
    rr, ri, ir, ii = (_real_product(multiply, x, y, real) for x, y in itertools.product(*parts))
    out = (rr - ii).astype(dtype)
    out.imag = ri + ir
    return out


def _factor(x: Storage, guard: Guard, *, on_left: bool) -> Factor:
    """Return a matrix, or a vector as a row on the left and a column on the right."""
    if x.ndim == 1:
        row = x.as_row() if isinstance(x, Rows) else Dense(x.data[None]).aliasing(x)
        x = row if on_left else flipped(row, guard)
    return x if isinstance(x, Dense) else as_filled(x, guard)


def matmul(a: Storage, b: Storage, guard: Guard) -> NDArray:
    """Return ``a @ b`` for matrices or vectors of any storage."""
    left, right = _factor(a, guard, on_left=True), _factor(b, guard, on_left=False)
    return _exactly(partial(_whole, guard), left, right).reshape(a.shape[:-1] + b.shape[1:])


def sampled(a: Storage, b: Storage, pattern: Csr, guard: Guard) -> Csr:
    """Return the product of two matrices at the entries of a pattern."""
    left, right = _factor(a, guard, on_left=True), _factor(b, guard, on_left=False)
    return pattern.with_data(_exactly(partial(_sampled, pattern, guard), left, right))
