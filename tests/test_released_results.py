"""Results whose storage a program written against release 0.1 may rely on."""

import numpy as np
import pytest

import sparsedispatch as sd

from .support.checks import assert_equals

MATRIX = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4], [5, 0, 0]])
BUILDING = {
    "all": lambda x: x[:],
    "columns": lambda x: x[:, [2, 0]],
    "no columns": lambda x: x[:, :0],
    "column slice": lambda x: x[:, 1:],
    "column mask": lambda x: x[:, np.array([True, False, True])],
    "take": lambda x: np.take(x, [1, 1], axis=1),
    "vstack": lambda x: np.vstack([x, x]),
    "hstack": lambda x: np.hstack([x, x * 2]),
    "eliminate_zeros": sd.eliminate_zeros,
}


def lazy():
    return sd.array(MATRIX.T, stype="csr").T


@pytest.mark.parametrize("call", BUILDING.values(), ids=BUILDING)
def test_a_part_or_join_of_lazy_transposes_is_built_so_that_its_product_is_dense(call):
    found, expected = call(lazy()), np.asarray(call(MATRIX))
    assert not (found.transposed or sd.plan(call, lazy()).events[-1].output.transposed)
    weights = np.ones((expected.shape[1], 2))
    product = found @ weights
    assert (found.stype, product.stype) == ("csr", "dense")
    assert_equals(found, expected)
    assert_equals(product, expected @ weights)


def test_dropping_zeros_in_place_keeps_a_transpose_lazy():
    x = lazy() * 0
    x.eliminate_zeros()
    assert (x.shape, x.nnz, x.transposed) == (MATRIX.shape, 0, True)


def test_a_sparse_vector_joins_a_row_sparse_as_one_more_row():
    table = sd.array(MATRIX, stype="row_sparse")
    found = sd.vstack([table, table[2]])
    assert (found.stype, found.indices.tolist()) == ("row_sparse", [0, 2, 3, 4])
    assert_equals(found, MATRIX[[0, 1, 2, 3, 2]])


def test_the_gradient_of_columns_by_id_is_row_sparse():
    found = sd.grad(lambda w: w[:, [2, 2]].sum())(sd.array(MATRIX))
    assert found.stype == "row_sparse"
    assert_equals(found, np.tile([0.0, 0, 2], (4, 1)))
