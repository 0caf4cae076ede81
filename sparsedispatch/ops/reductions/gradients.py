"""The gradients of the reductions. Each is written once, and a `Frame` says where it is evaluated."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from ... import ops
from ...core.operator import Gradient
from ...storage import Shape
from .axes import Axis, group_length, reduced


@attrs.define(eq=False)
class Frame:
    """The positions of `x` at which a gradient is computed: those that `mask` stores, or else all."""

    x: Any
    axes: Shape
    mask: Any = None

    def __attrs_post_init__(self) -> None:
        if self.mask is self.x and self.x.transposed:  # Built once, and not at each read.
            self.x = self.mask = self.x.tostype("csr")

    @property
    def length(self) -> np.float64:
        """The elements of `x` in each group."""
        return np.float64(group_length(self.x.shape, self.axes))

    @property
    def values(self) -> Any:
        return ops.stored_values(self.x) if self.mask is self.x else self.read(self.x)

    def read(self, array: Any) -> Any:
        """Return, at these positions, an array that broadcasts to the shape of `x`."""
        return array if self.mask is None else ops.stored_values(ops.sparse_mask(array, self.mask))

    def pack(self, values: Any) -> Any:
        """Return an array of the shape of `x`, with these values and zero at all other positions."""
        return values if self.mask is None else ops.with_data(self.mask, values)

    def reduce(self, op: Callable[..., Any], values: Any, **params: Any) -> Any:
        """Reduce the packed values, and return at each position the result of its group."""
        if self.mask is None or (self.mask.stype == "row_sparse" and 0 not in self.axes):
            return op(values, axis=self.axes, keepdims=True, **params)
        return self.read(op(self.pack(values), axis=self.axes, keepdims=True, **params))

    def stored(self) -> "Frame":
        """Return the frame for a gradient that is zero where `x` is."""
        return Frame(self.x, self.axes, self.x) if self.mask is None and self.x.stype != "dense" else self


# ``formula(frame, grad, out, **params)``. `grad` and `out` keep the reduced axes, and `out` is dense.
Formula: TypeAlias = Callable[..., Any]


def frame_for(x: Any, axes: Shape, grad: Any, stored: bool) -> Frame:
    """Return the stored positions if only they are wanted, or the rows of a row_sparse head, or all."""
    if stored:
        return Frame(x, axes, x)
    if grad.stype == "row_sparse" and 0 not in axes and x.stype != "csr":
        return Frame(x, axes, grad if grad.shape == x.shape else ops.broadcast_to(grad, x.shape))
    return Frame(x, axes)


def dense(array: Any) -> Any:
    """Make dense an array that is no larger than a dense result."""
    return array if array.stype == "dense" else array.tostype("dense")


def of_reduction(formula: Formula, stored: bool) -> Gradient:
    """Return the gradient of a reduction: everywhere, or at the stored positions of its operand."""

    def gradient(grad: Any, out: Any, x: Any, *others: Any, axis: Axis, keepdims: bool, **params: Any) -> Any:
        if others:
            raise RuntimeError(
                f"backward: a reduction with {params['others'][0]}= has no gradient. "
                "Write it without, as in sd.where(mask, x, 0).sum()."
            )
        axes = reduced(axis, x.ndim)
        params.pop("dtype", None)
        if stored or grad.stype == "csr" or 0 in axes or (x.stype == "csr" and formula not in (total, mean)):
            grad = dense(grad)
        grad, out = (_with_axes(array, axes, keepdims) for array in (grad, dense(out)))
        if formula in (total, mean):
            return formula(Frame(x, axes, x if stored else None), grad)
        return formula(frame_for(x, axes, grad, stored), grad, out, **params)

    return gradient


def _with_axes(array: Any, axes: Shape, keepdims: bool) -> Any:
    """Give a result a shape that broadcasts to its operand's."""
    return array if keepdims or axes == tuple(range(len(axes))) else ops.expand_dims(array, axes)


def _like(array: Any, model: Any) -> Any:
    return array if array.dtype == model.dtype else ops.astype(array, model.dtype)


def nonzero(divisor: Any) -> Any:
    """Return a divisor that makes the gradient zero where it is zero itself, as it is at a kink."""
    return ops.where(divisor == 0, np.inf, divisor)


def total(frame: Frame, grad: Any) -> Any:
    grad = _like(grad, frame.x)  # A cast afterwards would copy the broadcast view.
    return ops.broadcast_to(grad, frame.x.shape) if frame.mask is None else ops.sparse_mask(grad, frame.mask)


def mean(frame: Frame, grad: Any) -> Any:
    return total(frame, grad / max(frame.length, np.float64(1)))


def _valid(frame: Frame, nans: Any) -> Any:
    return frame.length - frame.reduce(ops.sum, nans)


def nan_total(frame: Frame, grad: Any, out: Any, initial: Any = None) -> Any:
    return frame.pack(ops.where(ops.isnan(frame.values), 0, frame.read(grad)))


def nan_mean(frame: Frame, grad: Any, out: Any) -> Any:
    nans = ops.isnan(frame.values)
    return frame.pack(ops.where(nans, 0, _like(frame.read(grad) / _valid(frame, nans), grad)))


def square_sum(frame: Frame, grad: Any, out: Any) -> Any:
    return frame.pack(frame.values * frame.read(2 * grad))


def product(frame: Frame, grad: Any, out: Any, initial: Any = 1, skip_nan: bool = False) -> Any:
    """The product of the other factors, which a division by a zero would lose."""
    values = frame.values
    zeros = values == 0
    factors = ops.where(zeros, 1, values)
    rest = frame.reduce(ops.nanprod if skip_nan else ops.prod, factors, initial=initial)
    others = ops.where(frame.reduce(ops.sum, zeros) > zeros, 0, rest / factors)
    slope = frame.read(grad) * others
    return frame.pack(ops.where(ops.isnan(values), 0, slope) if skip_nan else slope)


def _shares(frame: Frame, values: Any, best: Any) -> Any:
    """Split one evenly among the elements that equal `best`, absent ones too. A nan equals a nan."""
    chosen = (values == best) | (ops.isnan(values) & ops.isnan(best))
    ties = frame.reduce(ops.sum, chosen)
    if frame.mask is not None:
        ties = ops.where(best == 0, frame.length - frame.reduce(ops.count_nonzero, values), ties)
    return ops.where(chosen, _like(1 / ties, best), 0)


def extreme(frame: Frame, grad: Any, out: Any, initial: Any = None) -> Any:
    values = frame.values
    if values.stype != "dense":  # The one dense copy, as absent elements may be the ones chosen.
        values = values + ops.zeros_like(out)
    return frame.pack(frame.read(grad) * _shares(frame, values, frame.read(out)))


def variance(frame: Frame, grad: Any, out: Any, ddof: float, skip_nan: bool = False) -> Any:
    values = frame.values
    distances = values - frame.reduce(ops.nanmean if skip_nan else ops.mean, values)
    nans = ops.isnan(values) if skip_nan else None
    count = _valid(frame, nans) if skip_nan else frame.length
    slope = distances * _like(frame.read(2 * grad) / (count - ddof), grad)
    return frame.pack(ops.where(nans, 0, slope) if skip_nan else slope)


def deviation(frame: Frame, grad: Any, out: Any, **params: Any) -> Any:
    return variance(frame, grad / nonzero(2 * out), out, **params)


def norm_slope(frame: Frame, values: Any, norms: Any, ord: float) -> Any:
    """Return the derivative of a norm by each of its values. It is zero at a zero."""
    if ord == 2:
        return values / nonzero(norms)
    if ord == 1:
        return ops.sign(values)
    if abs(ord) == np.inf:
        return ops.sign(values) * _shares(frame, abs(values), norms)
    return ops.sign(values) * ops.where(values == 0, 1, abs(values) / norms) ** (ord - 1)


def norm(frame: Frame, grad: Any, out: Any, ord: float) -> Any:
    if ord == 0:
        return None
    if ord not in (1, 2):  # Those two only scale `x`, so it stays sparse as it is.
        frame = frame.stored()
    return frame.pack(norm_slope(frame, frame.values, frame.read(out), ord) * frame.read(grad))
