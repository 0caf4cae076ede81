"""The reductions. Each takes groups and the result's dtype, and returns a number for each group.

The caller casts the numbers to that dtype, and silences floating-point warnings.
"""

from typing import Any

import numpy as np

from ...backends import tiers
from ...backends.elementwise import mapped
from ...backends.segments import DType
from ...storage import NDArray
from .groups import Groups, Ordered, Runs

_COUNT = np.dtype(np.intp)


def without_nan(values: NDArray, stand_in: float) -> tuple[NDArray, NDArray | None]:
    """Return the values with `stand_in` for nan, and the marks of the nans if there are any."""
    if values.dtype.kind not in "fc" or not (nans := np.isnan(values)).any():
        return values, None
    return np.where(nans, values.dtype.type(stand_in), values), nans


def _summed(groups: Groups, skip_nan: bool) -> tuple[NDArray, NDArray | None, Any]:
    """Return the values to sum, the marks of the nans that were skipped, and the count of the others."""
    values, nans = without_nan(groups.values, 0) if skip_nan else (groups.values, None)
    count = np.float64(groups.length)
    return values, nans, count if nans is None else count - groups.total(nans, _COUNT)


def total(groups: Groups, dtype: DType, skip_nan: bool = False) -> NDArray:
    return groups.total(without_nan(groups.values, 0)[0] if skip_nan else groups.values, dtype)


def square_sum(groups: Groups, dtype: DType, cast: bool = False) -> NDArray:
    values = groups.values.astype(dtype, copy=False) if cast else groups.values
    return (
        groups.squares(values, dtype) if values.dtype.kind == "f" else groups.total(np.square(values), dtype)
    )


def count_nonzero(groups: Groups, dtype: DType) -> NDArray:
    marks = groups.values if groups.values.dtype.kind == "b" else np.asarray(groups.values != 0)
    return groups.count(marks)


def any_true(groups: Groups, dtype: DType) -> NDArray:
    return count_nonzero(groups, _COUNT) > 0


def all_true(groups: Groups, dtype: DType) -> NDArray:
    found: NDArray = count_nonzero(groups, _COUNT) == groups.length
    return found


def mean(groups: Groups, dtype: DType, skip_nan: bool = False) -> NDArray:
    values, _, count = _summed(groups, skip_nan)
    found: NDArray = groups.total(values, dtype) / count
    return found


def variance(
    groups: Groups, dtype: DType, ddof: float = 0, cast: bool = False, skip_nan: bool = False
) -> NDArray:
    """Sum the squared distances from the mean, in NumPy's types. `cast`: a dtype was asked for."""
    values, nans, count = _summed(groups, skip_nan)
    mean_type = values.dtype if values.dtype.kind == "c" and not cast else dtype
    if values.dtype.kind in "biu" and mean_type == np.float64:
        values = values.astype(mean_type)
    if nans is None:
        squares = groups.scatter(values, mean_type, dtype)
    else:
        centres = groups.centres(values, mean_type, count)
        distances = np.where(nans, 0, values - groups.spread(centres))
        squares = groups.with_absent(groups.squares(distances, dtype), centres)
    found: NDArray = squares.astype(dtype, copy=False) / np.maximum(count - ddof, 0)
    return np.where(count > ddof, found, np.nan) if skip_nan and values.dtype.kind in "fc" else found


def deviation(groups: Groups, dtype: DType, **params: Any) -> NDArray:
    found: NDArray = np.sqrt(variance(groups, dtype, **params).astype(dtype))
    return found


def product(groups: Ordered, dtype: DType, start: Any = 1, skip_nan: bool = False) -> NDArray:
    values = (without_nan(groups.values, 1)[0] if skip_nan else groups.values).astype(dtype, copy=False)
    if dtype.kind in "fc":
        # The factors after a zero cannot overflow the product, though they can still make it nan.
        values = np.where(groups.leading(), values, values * 0)
    return groups.product(values, dtype.type(start))


def extreme(ufunc: np.ufunc, groups: Groups, dtype: DType) -> NDArray:
    return groups.fold(ufunc, groups.values)


def extreme_of_numbers(ufunc: np.ufunc, groups: Groups, dtype: DType) -> NDArray:
    """`extreme` by `fmax` or `fmin`. Where there is no nan, the quicker functions give the same."""
    if groups.values.size >= tiers.LARGE and isinstance(groups, Runs):
        found = extreme(np.maximum if ufunc is np.fmax else np.minimum, groups, dtype)
        if not np.isnan(found).any():
            return found
    return extreme(ufunc, groups, dtype)


def position(ufunc: np.ufunc, groups: Ordered, dtype: DType, skip_nan: bool = False) -> NDArray:
    """The first position of the maximum or minimum, or of a nan."""
    values = groups.values
    if skip_nan:
        values, nans = without_nan(values, -np.inf if ufunc is np.maximum else np.inf)
        if nans is not None and (groups.total(nans, _COUNT) == groups.length).any():
            raise ValueError("All-NaN slice encountered")
    best = groups.fold(ufunc, values)
    marks = values == groups.spread(best)
    first = groups.first(marks | (values != values) if (best != best).any() else marks)
    if not (is_zero := best == 0).any():
        return first
    return np.where(is_zero, np.minimum(first, groups.first_absent()), first)


def inexact_type(dtype: DType) -> DType:
    """Return the type of a quotient of two values of this type."""
    return dtype if dtype.kind in "fc" else np.dtype(np.float64)


def inexact(values: NDArray) -> NDArray:
    """Return the values in a type that takes roots and exponentials, and holds the square of a float16."""
    if values.dtype.char in "fd":
        return values
    return values.astype(np.promote_types(inexact_type(values.dtype), np.float32), copy=False)


def logsumexp(groups: Groups, dtype: DType) -> NDArray:
    """The plain formula is accurate for a finite sum that is not near 1, which two absent zeros ensure."""
    values, absent = inexact(groups.values), np.asarray(groups.absent(), np.float64)
    sums = groups.total(mapped(np.exp, values), values.dtype) + absent
    is_accurate, found = (sums >= 2) & (sums < np.inf), np.log(sums)
    if not groups.length or is_accurate.all():
        return np.asarray(found)
    return np.where(is_accurate, found, _shifted_logsumexp(groups, values, absent))


def _shifted_logsumexp(groups: Groups, values: NDArray, absent: NDArray) -> NDArray:
    """The largest values are counted apart, so that the others tell even if they are tiny beside them."""
    largest = groups.fold(np.maximum, values)
    shifted = np.asarray(values - groups.spread(largest))
    is_below = shifted < 0
    powers = mapped(np.exp, shifted) * is_below
    rest = groups.total(powers, values.dtype) + np.where(largest > 0, absent * np.exp(-largest), 0)
    ties = groups.total(~is_below, _COUNT) + np.where(largest == 0, absent, 0)
    return np.where(np.isfinite(largest), np.log1p(rest / ties) + np.log(ties) + largest, largest)


def norm(groups: Groups, dtype: DType, ord: float = 2) -> NDArray:
    values = inexact(groups.values)
    real = values.real.dtype
    if ord == 2:
        return np.sqrt(groups.squares(values, real))
    if ord == 0:
        return count_nonzero(groups, _COUNT)
    sizes = np.abs(values)
    if abs(ord) == np.inf:
        return groups.fold(np.maximum if ord > 0 else np.minimum, sizes)
    if ord == 1:
        return groups.total(sizes, real)
    powers = groups.total(sizes**ord, real)
    if ord < 0:
        powers = powers + np.where(np.asarray(groups.absent(), bool), np.inf, 0)
    found: NDArray = powers ** (1 / real.type(ord))
    return found
