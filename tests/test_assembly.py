"""Assembly as SciPy spells it, past 32-bit indices, and within the limit."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedispatch as sd

from .support.checks import assert_canonical, assert_equals


@pytest.mark.parametrize(
    "arguments",
    [
        ([1.0, 2.0, 3.0],),
        ([[1.0, 2.0, 3.0]], [1]),
        (np.arange(1.0, 4), -2, (9, 3)),
        ([2.0], 1, (3, 7)),
        ([[1.0, 2.0, 3.0, 4.0], [5.0, 6.0, 7.0], [8.0, 9.0]], [0, -1, 2]),
        (np.arange(1.0, 61).reshape(2, 30), np.array([3, -4]), (40, 30)),
        ([np.arange(1.0, 50), 7.0, [2.0]], range(-1, 2), (40, 45)),
    ],
)
def test_diags_reads_its_arguments_as_scipy_does(arguments, path):
    named = dict(zip(("offsets", "shape"), arguments[1:], strict=False))
    assert_equals(sd.diags(*arguments), sp.diags_array(arguments[0], **named).toarray())


def test_blocks_may_be_scipys_and_in_an_array_of_objects():
    grid = np.empty((2, 2), object)
    grid[0, 1], grid[1, 0] = sp.coo_array([[1.0, 0.0]]), sp.eye_array(2)
    assert_equals(sd.block(grid), sp.block_array(grid).toarray())
    assert_equals(
        sd.block_diag(x for x in (grid[1, 0], [[2, 3]], 4)), sp.block_diag([np.eye(2), [[2, 3]], 4]).toarray()
    )


@pytest.mark.parametrize(
    ("build", "columns"),
    [
        (lambda x: sd.block([[x, x]]), [2**31 - 2, 2**32 - 3]),
        (lambda x: sd.block_diag([x, x]), [2**31 - 2, 2**32 - 3]),
        (lambda x: sd.kron(x, x), [(2**31 - 1) ** 2 - 1]),
        (lambda x: sd.diags([4.0, 4.0], [0, 2**33], (1, 2**34)), [0, 2**33]),
    ],
)
def test_indices_widen(build, columns, path):
    found = build(sd.csr(([2.0], ([0], [2**31 - 2])), shape=(1, 2**31 - 1)))
    assert_canonical(found)
    assert found.indices.tolist() == columns


def test_a_kronecker_product_is_limited_before_it_is_built():
    x = sd.array(np.ones((3, 1000)), stype="csr")
    with sd.config(densify_limit=2**20), pytest.raises(sd.DensifyError, match="9000000 entries"):
        sd.kron(x, x)
