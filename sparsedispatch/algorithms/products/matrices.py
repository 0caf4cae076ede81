"""The product of a matrix and a matrix or vector, with NumPy's values."""

from collections.abc import Callable
from typing import TypeAlias

from ...storage import Spec, Storage
from ..finite import all_finite
from ..guard import Guard
from .buffers import product_dtypes
from .nonfinite import add_nans
from .stored import choose_stored

Product: TypeAlias = Callable[[Guard, Storage, Storage], Storage]


def choose_product(a: Spec | Storage, b: Spec | Storage, *, dense: bool) -> Product:
    """Return the function for such factors. Its result is `dense`, or else as sparse as they allow."""
    dtype, summed = product_dtypes(a.dtype, b.dtype)
    multiply = choose_stored(a, b, dense=dense)
    a_meets_absent, b_meets_absent = b.stype != "dense", a.stype != "dense"

    def product(guard: Guard, a: Storage, b: Storage) -> Storage:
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
