"""The Kronecker product, with NumPy's values, and its adjoint."""

import numpy as np

from ...backends.assembly import kronecker
from ...storage import Coo, Csr, Dense, Shape, Spec, Storage
from ..assembly import as_csr_matrix, reserve_entries
from ..build import csr_from_coo
from ..convert import to_dense
from ..finite import all_finite
from ..gather import lookup
from ..guard import Guard
from ..merge import select


def _absent(x: Csr) -> Csr:
    """Return a csr that stores a zero wherever `x` stores nothing."""
    rows, columns = (~to_dense(x.marks())).nonzero()
    return Csr.from_sorted(np.zeros(len(rows), x.dtype), rows, columns, x.shape)


def _not_finite(x: Csr) -> Csr | None:
    return None if all_finite(x) else select(x, ~np.isfinite(x.data))


def kron(a: Storage, b: Storage, out: Spec, guard: Guard) -> Csr:
    """Return ``numpy.kron(a, b)``. A nan or inf in one factor also meets the absent entries of the other."""
    left, right = (as_csr_matrix(x, guard).astype(out.dtype) for x in (a, b))
    reserve_entries(left.nnz * right.nnz, out, guard)
    bad_left, bad_right = _not_finite(left), _not_finite(right)
    added = sum(bad.nnz * (x.size - x.nnz) for bad, x in ((bad_left, right), (bad_right, left)) if bad)
    guard.fill_in(added * (out.dtype.itemsize + left.indices.itemsize))
    parts = [kronecker(left, right)]
    if not added:
        return parts[0]
    if bad_left:
        parts.append(kronecker(bad_left, _absent(right)))
    if bad_right:
        parts.append(kronecker(_absent(left), bad_right))
    places = [np.concatenate(axis) for axis in zip(*(x.to_coo().coords for x in parts), strict=True)]
    return csr_from_coo(Coo(places, np.concatenate([x.data for x in parts]), out.shape), guard)


@np.errstate(all="ignore")
def contract(head: Storage, other: Storage, shape: Shape, is_left: bool, guard: Guard) -> Storage:
    """Return the gradient of a factor of this shape, from that of the product and the `other` matrix."""
    places, values, _ = head.to_coo()
    inner = other.shape if is_left else shape
    quotients, remainders = zip(*map(np.divmod, places, np.array(inner)), strict=True)
    own, opposite = (quotients, remainders) if is_left else (remainders, quotients)
    factors = lookup(other, *opposite)
    sums = csr_from_coo(Coo(own, values * factors, shape), guard)
    if all_finite(other):
        return sums
    # A sum that missed one of the non-finite factors has it opposite an absent entry.
    guard.fill_in(sums.size * sums.dtype.itemsize)
    met = csr_from_coo(Coo(own, (~np.isfinite(factors)).astype(np.int64), shape), guard)
    is_nan = to_dense(met) < np.count_nonzero(~np.isfinite(other.data))
    return Dense(np.where(is_nan, sums.dtype.type(np.nan), to_dense(sums)))
