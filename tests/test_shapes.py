"""Operators that move elements: views, vast axes, limits and sparse gradients."""

import numpy as np
import pytest

import sparsedispatch as sd

from .support.checks import assert_canonical, assert_equals

VAST = 40_000_000_000


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise", densify_limit=1 << 24):
        yield


@pytest.fixture
def wide():
    return sd.csr(([1.0, 2.0, 3.0], ([0, 1, 1], [VAST - 1, 1, VAST - 2])), shape=(2, VAST))


@pytest.fixture
def tall():
    return sd.row_sparse(([[1.0, 2.0], [3.0, 4.0]], [1, VAST - 1]), shape=(VAST, 2))


def entries(x):
    """Return the non-zeros of a sparse array by position."""
    if x.transposed:
        return {place[::-1]: value for place, value in entries(x.T).items()}
    assert_canonical(x)
    if x.stype == "csr":
        rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))
        return {(int(i), int(j)): v for i, j, v in zip(rows, x.indices, x.data, strict=True) if v}
    return {(int(x.indices[at[0]]), *at[1:]): v for at, v in np.ndenumerate(x.data) if v}


VIEWS = {
    "transpose": lambda x: x.T,
    "reshape": lambda x: x.reshape(2, 1, 2),
    "broadcast_to": lambda x: sd.broadcast_to(x, (2, 2)),
    "squeeze": sd.squeeze,
    "diagonal": sd.diagonal,
    "tril": sd.tril,
    "concatenate": lambda x: sd.concatenate([x]),
}


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
@pytest.mark.parametrize("name", VIEWS)
def test_a_write_does_not_pass_between_an_operand_and_its_result(name, stype):
    values = np.array([[1.0, 2.0], [3.0, 4.0]])
    x = sd.array(values, stype=stype)
    first, second = VIEWS[name](x), VIEWS[name](x)
    before = first.to_numpy(copy=True)
    second *= 5
    assert_equals(x, values)
    x *= 3
    assert_equals(first, before)


def test_a_lazy_transpose_and_a_dense_broadcast_copy_nothing():
    x, row = sd.eye(3), sd.array([1, 2])
    assert np.shares_memory(x.T.T.data, x.data)
    assert np.shares_memory(sd.broadcast_to(row, (VAST, 2)).to_numpy()[-1], row.to_numpy())


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
def test_reshape_copies_borrowed_values_when_asked(stype):
    values = np.ones((2, 2))
    x = sd.asarray(values if stype == "dense" else sd.RowSparse(values, [0, 1], (2, 2)), stype=stype)
    result = x.reshape((2, 2), copy=True)
    values[0, 0] = 5
    assert_equals(result, np.ones((2, 2)))


def test_order_a_follows_the_memory_of_a_dense_array_forwards_and_backwards():
    values = np.arange(6.0).reshape(2, 3)
    x = sd.array(values)
    x.attach_grad()
    with sd.record():
        flat = x.T.reshape(-1, order="A")
    assert_equals(flat, values.T.reshape(-1, order="A"))
    flat.backward(flat)
    assert_equals(x.grad, values)


def test_transposes_of_vast_arrays(wide, tall):
    assert entries(wide.T) == {(VAST - 1, 0): 1, (1, 1): 2, (VAST - 2, 1): 3}
    assert entries(tall.T) == {(0, 1): 1, (1, 1): 2, (0, VAST - 1): 3, (1, VAST - 1): 4}


def test_reshapes_of_vast_arrays(wide, tall):
    assert entries(wide.reshape(-1)) == {(VAST - 1,): 1, (VAST + 1,): 2, (2 * VAST - 2,): 3}
    assert entries(wide.T.reshape(-1)) == entries(wide.ravel("F"))
    assert entries(wide.ravel("F")) == {(2 * VAST - 2,): 1, (3,): 2, (2 * VAST - 3,): 3}
    half = VAST // 2
    assert entries(wide.reshape(4, -1)) == {(1, half - 1): 1, (2, 1): 2, (3, half - 2): 3}
    assert entries(tall.reshape(-1, 4)) == {(0, 2): 1, (0, 3): 2, (half - 1, 2): 3, (half - 1, 3): 4}
    assert entries(tall.reshape(2, -1, stype="csr")) == {
        (0, 2): 1,
        (0, 3): 2,
        (1, VAST - 2): 3,
        (1, VAST - 1): 4,
    }
    assert entries(sd.expand_dims(tall, 1).squeeze()) == entries(tall)


def test_flat_positions_may_pass_int64():
    x = sd.csr(([1.0, 2.0], ([0, 7], [3, 2**62 - 1])), shape=(8, 2**62))
    assert entries(x.reshape(16, 2**61)) == {(0, 3): 1, (15, 2**61 - 1): 2}
    assert entries(x.reshape(16, 2**61, order="F")) == {(8, 1): 1, (15, 2**61 - 1): 2}
    assert entries(x.T.reshape(2**62, 2, 4).reshape(2**61, 16)) == {(1, 8): 1, (2**61 - 1, 15): 2}
    with pytest.raises(ValueError, match="past 2"):
        x.reshape(-1)


def test_joins_of_vast_arrays(wide, tall, path):
    assert entries(sd.hstack([wide, wide]))[1, 2 * VAST - 2] == 3
    assert entries(sd.vstack([wide, tall.T]))[3, VAST - 1] == 4
    assert entries(sd.vstack([tall, tall]))[2 * VAST - 1, 1] == 4
    assert entries(sd.hstack([tall, tall]))[VAST - 1, 3] == 4


def test_joining_widens_the_indices(path):
    side = 1_500_000_000
    x = sd.csr(([1.0], ([0], [side - 1])), shape=(1, side))
    assert entries(sd.hstack([x, x])) == {(0, side - 1): 1, (0, 2 * side - 1): 1}
    assert entries(sd.hstack([x.ravel(), x.ravel()])) == {(side - 1,): 1, (2 * side - 1,): 1}


def test_diagonals_and_triangles_of_vast_arrays(wide, tall):
    assert_equals(wide.diagonal(), [0.0, 2.0])
    assert_equals(wide.T.diagonal(1 - VAST), [1.0])
    assert_equals(tall.diagonal(2 - VAST), [0.0, 4.0])
    assert entries(sd.tril(wide, VAST - 3)) == {(1, 1): 2, (1, VAST - 2): 3}
    assert entries(sd.triu(tall, 2 - VAST)) == {(1, 0): 1, (1, 1): 2, (VAST - 1, 1): 4}


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
def test_offsets_far_outside(stype):
    x = sd.array(np.ones((2, 2)), stype=stype)
    assert_equals(sd.tril(x, 2**70), np.ones((2, 2)))
    assert_equals(sd.triu(x, 2**70), np.zeros((2, 2)))
    assert x.diagonal(-VAST).shape == (0,)


@pytest.mark.parametrize(
    "call",
    [
        lambda wide, tall: wide.reshape(-1, 2),
        lambda wide, tall: sd.expand_dims(wide, 0),
        lambda wide, tall: tall.reshape(2, -1),
        lambda wide, tall: sd.hstack([tall, wide.T]),
        lambda wide, tall: sd.broadcast_to(sd.eye(1), (1, VAST)),
        lambda wide, tall: sd.broadcast_to(tall, (2, VAST, 2)),
        lambda wide, tall: sd.tril(wide.T),
    ],
)
def test_a_result_that_cannot_be_small_meets_the_limit(call, wide, tall):
    with pytest.raises(sd.DensifyError):
        call(wide, tall)


def test_gradients_of_vast_arrays_cost_what_is_stored(wide):
    wide.attach_grad()
    with sd.record():
        flat, diagonal, joined = wide.ravel(), wide.T.diagonal(), sd.hstack([wide, wide])
    flat.backward(flat)
    assert entries(wide.grad) == entries(wide)
    diagonal.backward()
    assert entries(wide.grad) == {(0, 0): 1, (1, 1): 1}
    joined.backward(joined)
    assert entries(wide.grad) == entries(2 * wide)


def test_the_gradient_of_a_row_sparse_diagonal_holds_no_dense_rows(tall):
    for x in (tall, sd.zeros((10_000, 10_000), stype="row_sparse")):
        x.attach_grad()
        with sd.record():
            diagonal = x.diagonal()
        diagonal.backward()
        assert entries(x.grad) == {(i, i): 1 for i in range(x.shape[1])}
        assert x.grad.nnz <= 2 * x.shape[1]


def test_a_sparse_head_passes_a_transpose_of_three_axes():
    x = sd.array(np.zeros((2, 3, 4)))
    x.attach_grad()
    with sd.record():
        result = x.transpose(2, 0, 1)
    head = sd.row_sparse((np.arange(6.0).reshape(1, 2, 3), [1]), shape=result.shape)
    result.backward(head)
    assert_equals(x.grad, head.to_numpy().transpose(1, 2, 0))
