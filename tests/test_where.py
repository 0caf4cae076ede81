"""`where`: every mix of storage, its gradients, and its cost on vast arrays."""

import itertools

import numpy as np
import pytest

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.tracing import allocations

STYPES = ("dense", "row_sparse", "csr")
VAST = 40_000_000_000
SIDE = 50_000


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise"):
        yield


def holed(rng, shape):
    values = rng.integers(1, 9, shape) * (rng.random(shape) < 0.5) * 1.0
    values[rng.random(shape[0]) < 0.3] = 0
    return values


@pytest.mark.parametrize("stypes", list(itertools.product(STYPES, repeat=3)), ids="-".join)
def test_every_mix_of_storage(stypes, rng, path):
    values = [holed(rng, (9, 7)) for _ in stypes]
    values[1][values[1] == 3], values[2][values[2] == 4] = np.nan, np.inf
    result = sd.where(*(sd.array(v, stype=stype) for v, stype in zip(values, stypes, strict=True)))
    assert_equals(result, np.where(*values))
    assert result.stype == ("dense" if "dense" in stypes[1:] else "csr" if "csr" in stypes else "row_sparse")


@pytest.mark.parametrize("shape", [(600, 1000), (5, 5000)], ids=["in blocks", "row by row"])
@pytest.mark.parametrize("columns", ["one", "all"])
def test_a_row_sparse_condition_on_large_dense_branches(shape, columns, rng):
    cond = holed(rng, (shape[0], 1) if columns == "one" else shape)
    x, y = rng.random(shape), rng.random(shape[1])
    assert_equals(sd.where(sd.array(cond, stype="row_sparse"), x, y), np.where(cond, x, y))


@pytest.mark.parametrize("cond", [True, 0, np.nan])
def test_a_scalar_condition(cond):
    x, y = np.array([[1, 0], [0, 0]]), np.array([[0, 0], [0, 2]])
    assert_equals(sd.where(cond, sd.array(x, stype="csr"), sd.array(y, stype="csr")), np.where(cond, x, y))


@pytest.mark.parametrize("cond_stype", STYPES)
@pytest.mark.parametrize("head_stype", STYPES)
def test_a_nan_in_the_head_reaches_only_the_chosen_branch(cond_stype, head_stype):
    x, y = sd.array([[1.0, np.nan], [3.0, 4.0]]), sd.array([[np.nan, 2.0], [np.inf, 4.0]])
    x.attach_grad()
    y.attach_grad()
    with sd.record():
        result = sd.where(sd.array([[1, 0], [0, 0]], stype=cond_stype), x, y)
    result.backward(sd.array([[np.nan, np.inf], [0.0, 0.0]], stype=head_stype))
    assert_equals(x.grad, [[np.nan, 0.0], [0.0, 0.0]])
    assert_equals(y.grad, [[0.0, np.inf], [0.0, 0.0]])
    assert x.grad.stype == y.grad.stype == head_stype


def test_a_request_on_one_branch_computes_nothing_for_the_other():
    cond, x, y = sd.array([1.0, 0.0]), sd.array(np.ones((2, 2))), sd.array(np.ones((2, 2)))
    y.attach_grad(req="add")
    for _ in range(2):
        with sd.record():
            result = sd.where(cond, x, y, axis=0)
        with sd.trace() as calls:
            result.backward()
        assert [event.op for event in calls.events].count("where") == 1
    assert x.grad is None
    assert_equals(y.grad, [[0.0, 0.0], [2.0, 2.0]])


def test_a_row_sparse_head_reads_only_its_rows_of_a_csr_condition():
    side = 100_000
    x = sd.eye(side)
    x.attach_grad()
    with sd.config(densify_limit=4 << 20):
        with sd.record():
            result = sd.where(sd.eye(side), x, 0)
        result.backward(sd.row_sparse((np.full((1, side), 2.0), [7]), shape=x.shape))
    assert (x.grad.stype, x.grad.indices.tolist()) == ("row_sparse", [7])
    assert x.grad.data[0, 7] == x.grad.data.sum() == 2


@pytest.mark.parametrize("stored_only", [False, True])
def test_the_gradient_under_a_sparse_condition_costs_what_is_stored(stored_only):
    x = sd.csr(([1.0, -2.0, 3.0], ([0, 1, 1], [5, 6, VAST - 1])), shape=(2, VAST))
    x.attach_grad(stored_only=stored_only)
    with sd.record():
        result = sd.where(x > 0, x, 0)
    result.backward()
    assert sd.eliminate_zeros(x.grad).indices.tolist() == [5, VAST - 1]
    assert x.grad.data.sum() == 2


def test_a_vast_axis_costs_what_is_stored():
    x = sd.row_sparse(([[1, 2], [3, 4]], [5, VAST - 1]), shape=(VAST, 2))
    y = sd.row_sparse(([[5, 6], [7, 8]], [6, VAST - 1]), shape=(VAST, 2))
    rows = sd.where(sd.row_sparse(([True], [VAST - 1]), shape=(VAST,)), x, y, axis=0)
    assert (rows.indices.tolist(), rows.data.tolist()) == ([6, VAST - 1], [[5, 6], [3, 4]])
    columns = sd.where([True, False], x.T, y.T, axis=0)
    assert (columns.indices.tolist(), columns.data.tolist()) == ([5, VAST - 1, 6, VAST - 1], [1, 3, 6, 8])


def test_a_broadcast_branch_is_read_only_where_it_is_chosen():
    cond = sd.csr(([1, 1], ([0, 1], [3, VAST - 1])), shape=(2, VAST))
    result = sd.where(cond, sd.array([[0], [7]], stype="csr"), 0)
    assert (result.indptr.tolist(), result.indices.tolist(), result.data.tolist()) == (
        [0, 0, 1],
        [VAST - 1],
        [7],
    )
    with pytest.raises(sd.DensifyError, match="where"):
        sd.where(cond, 0, sd.array([[0], [7]], stype="csr"))


@pytest.mark.huge
@pytest.mark.parametrize("form", ["csr", "dense rows", "row_sparse rows"])
def test_past_two_to_the_31_elements(form):
    columns = np.arange(SIDE)
    first, second = (columns % 100 + 1).astype(np.int8), -(columns % 7).astype(np.int8)
    x, y = (sd.broadcast_to(sd.array(row), (SIDE, SIDE)) for row in (first, second))
    if form == "csr":
        places = ([0, SIDE - 1, SIDE - 1, SIDE - 1], [0, 1, 2, SIDE - 1])
        cond, axis = sd.csr(([1, 1, 0, 1], places), shape=(SIDE, SIDE), dtype="int8"), None
        last = np.where(np.isin(columns, [1, SIDE - 1]), first, second)
    else:
        cond, axis, last = sd.array(columns % 2, stype=form.split()[0]), 0, first
    with allocations() as seen:
        result = sd.where(cond, x, y, axis=axis)
    assert seen.peak < 1.05 * SIDE * SIDE
    np.testing.assert_array_equal(result.to_numpy()[-2:], [second, last], strict=True)
