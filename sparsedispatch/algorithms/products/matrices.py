"""The product of a matrix and a matrix or vector, with NumPy's values."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...backends.terms import DType
from ...storage import Dense, Sparse, Spec, Storage
from ..finite import all_finite
from ..guard import Guard
from ..shapes.rearrange import transpose
from .nonfinite import add_nans
from .stored import choose_stored

Product: TypeAlias = Callable[[Guard, Storage, Storage], Storage]


def product_dtypes(left: DType, right: DType) -> tuple[DType, DType]:
    """Return the dtype of a product, and the one it is summed in. NumPy sums float16 in float32."""
    result = np.promote_types(left, right)
    return result, np.dtype(np.float32) if result == np.float16 else result


def flipped(x: Storage, guard: Guard) -> Storage:
    """Return the transpose of a matrix, for the length of one call."""
    return transpose(x, (1, 0), guard) if isinstance(x, Sparse) else Dense(x.data.T).aliasing(x)


def choose_product(a: Spec | Storage, b: Spec | Storage, *, dense: bool) -> Product:
    """Return the function for such factors. Its result is `dense`, or else as sparse as they allow."""
    dtype, summed = product_dtypes(a.dtype, b.dtype)
    multiply = choose_stored(a, b, dense=dense)
    a_meets_absent, b_meets_absent = b.stype != "dense", a.stype != "dense"
    stays_sparse = not dense and (a.stype == "row_sparse" or a.transposed or a.stype == b.stype == "csr")
    dense_bytes = 0 if stays_sparse else math.prod(a.shape[:-1] + b.shape[1:]) * summed.itemsize

    def product(guard: Guard, a: Storage, b: Storage) -> Storage:
        guard.reserve(dense_bytes, "a dense result")
        found = multiply(a, b, summed, guard)
        from_a = a_meets_absent and not all_finite(a)
        from_b = b_meets_absent and not all_finite(b)
        if from_a or from_b:
            found = add_nans(found, a, b, guard, from_a=from_a, from_b=from_b)
        return found if summed is dtype else found.with_data(found.data.astype(dtype))

    return product


def matrix_product(a: Storage, b: Storage, guard: Guard, *, dense: bool = False) -> Storage:
    """Return ``a @ b``."""
    return choose_product(a, b, dense=dense)(guard, a, b)
