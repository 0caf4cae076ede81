"""Where the gradient of a reduction is evaluated. Each formula is written once, over a `Frame`."""

from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from ...core.operator import Gradient
from ...storage import MATRIX_STYPES, Shape
from ..shapes.rearrange import broadcast_to, expand_dims
from ..storage import astype, sparse_mask, stored_values, with_data
from ..where import where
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
        return stored_values(self.x) if self.mask is self.x else self.read(self.x)

    def read(self, array: Any) -> Any:
        """Return, at these positions, an array that broadcasts to the shape of `x`."""
        return array if self.mask is None else stored_values(sparse_mask(array, self.mask))

    def pack(self, values: Any) -> Any:
        """Return an array of the shape of `x`, with these values and zero at all other positions."""
        return values if self.mask is None else with_data(self.mask, values)

    def reduce(self, op: Callable[..., Any], values: Any, **params: Any) -> Any:
        """Reduce the packed values, and return at each position the result of its group."""
        if self.mask is None or (self.mask.stype == "row_sparse" and 0 not in self.axes):
            return op(values, axis=self.axes, keepdims=True, **params)
        return self.read(op(self.pack(values), axis=self.axes, keepdims=True, **params))

    def stored(self) -> "Frame":
        """Return the frame for a gradient that is zero where `x` is."""
        has_zeros = self.x.stype in ("csr", "row_sparse")
        return Frame(self.x, self.axes, self.x) if self.mask is None and has_zeros else self


# ``formula(frame, grad, out, **params)``. `grad` and `out` keep the reduced axes, and `out` is dense.
Formula: TypeAlias = Callable[..., Any]


def frame_for(x: Any, axes: Shape, grad: Any, out: Any, stored: bool) -> Frame:
    """Return the stored positions if only they are wanted, or the rows of a row_sparse head, or all.

    Rows with a result of nan or inf join those of the head, as zero times their slope may be nan.
    """
    if stored:
        return Frame(x, axes, x)
    if grad.stype == "row_sparse" and 0 not in axes and x.stype != "csr":
        totals = out if out.shape != x.shape else out.sum(axes, keepdims=True)
        rows = grad + (totals - totals).tostype("row_sparse")
        return Frame(x, axes, rows if rows.shape == x.shape else broadcast_to(rows, x.shape))
    return Frame(x, axes)


def as_dense(array: Any) -> Any:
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
        is_linear = formula in (sum_gradient, mean_gradient)
        if stored or grad.stype in MATRIX_STYPES or 0 in axes or (x.stype == "csr" and not is_linear):
            grad = as_dense(grad)
        grad, out = (_with_axes(array, axes, keepdims) for array in (grad, as_dense(out)))
        if x.transposed and stored:  # It is not built, as its indptr may be huge.
            flipped = tuple(1 - axis for axis in axes[::-1])
            grad, out = (y.T if y.ndim != 1 else expand_dims(y, 1) for y in (grad, out))
            part = gradient(grad, out, x.T, axis=flipped, keepdims=True, **params)
            return None if part is None else part.T
        if is_linear:
            return formula(Frame(x, axes, x if stored else None), grad)
        return formula(frame_for(x, axes, grad, out, stored), grad, out, **params)

    return gradient


def _with_axes(array: Any, axes: Shape, keepdims: bool) -> Any:
    """Give a result a shape that broadcasts to its operand's."""
    return array if keepdims or axes == tuple(range(len(axes))) else expand_dims(array, axes)


def cast_like(array: Any, model: Any) -> Any:
    """Return an array in the dtype of the gradient of `model`, which for float16 is float32."""
    dtype = np.promote_types(model.dtype, np.float32)
    return array if array.dtype == dtype else astype(array, dtype)


def as_divisor(divisor: Any) -> Any:
    """Return a divisor that makes the gradient zero where it is zero itself, as it is at a kink."""
    return where(divisor == 0, np.inf, divisor)


def sum_gradient(frame: Frame, grad: Any) -> Any:
    grad = cast_like(grad, frame.x)  # A cast afterwards would copy the broadcast view.
    return broadcast_to(grad, frame.x.shape) if frame.mask is None else sparse_mask(grad, frame.mask)


def mean_gradient(frame: Frame, grad: Any) -> Any:
    return sum_gradient(frame, grad / max(frame.length, np.float64(1)))
