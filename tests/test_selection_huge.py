"""Selection on axes of 4e10, on large tables, and past 2**31 elements."""

import numpy as np
import pytest

import sparsedispatch as sd

from .support.tracing import traced

N = 40_000_000_000
SIDE = 50_000


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise"):
        yield


def entries(x):
    where = sd.nonzero(x)
    return list(zip(*(axis.tolist() for axis in where), x[where].tolist(), strict=True))


def wide():
    return sd.csr(([1.0, 2.0, 3.0], ([0, 0, 1], [5, N - 1, N - 2])), shape=(2, N))


def tall():
    return sd.row_sparse(([[1.0, 0.0], [0.0, 3.0], [2.0, 0.0]], [5, N - 2, N - 1]), shape=(N, 2))


def test_reading_a_wide_csr():
    x = wide()
    assert entries(x[::-1, ::-1]) == [(0, 1, 3), (1, 0, 2), (1, N - 6, 1)]
    assert entries(x[0, 1::2]) == [(2, 1), (N // 2 - 1, 2)]
    assert entries(x[[1, 1]]) == [(0, N - 2, 3), (1, N - 2, 3)]
    assert x[:, [-1, 5, -2]].tolist() == [[2, 1, 0], [0, 0, 3]]
    assert x[x > 1].tolist() == [2, 3]
    assert sd.take(x, [2 * N - 2, N - 1, 0]).tolist() == [3, 2, 0]
    assert sd.pick(x, [2.0 * N, N - 2]).tolist() == [2, 3]
    assert entries(x.T[:, 1]) == [(N - 2, 3)]
    assert x.T[-2:].tolist() == [[0, 3], [2, 0]]


def test_reading_a_tall_row_sparse():
    x = tall()
    assert entries(x[::-2]) == [(0, 0, 2), (N // 2 - 3, 0, 1)]
    assert entries(x[:, 0]) == [(5, 1), (N - 1, 2)]
    assert entries(x[:, None, [1, 1]]) == [(N - 2, 0, 0, 3), (N - 2, 0, 1, 3)]
    assert x[x[:, 0] > 0].tolist() == [[1, 0], [2, 0]]
    assert entries(sd.retain(x, [-1, 7])) == [(N - 1, 0, 2)]
    assert sd.pick(x, [5, -2], axis=0, mode="wrap").tolist() == [1, 3]


def test_flat_ids_into_more_than_2_to_the_63_elements():
    x = sd.csr(([7], ([2], [2**62 - 1])), shape=(3, 2**62))
    assert sd.take(x, [-1, 0]).tolist() == [7, 0]
    assert sd.take(x, np.array([3 * 2**62 - 1], np.uint64)).tolist() == [7]


def test_writing_to_huge_axes():
    x, y = wide(), tall()
    x[1, -1], x[:, 6 : N - 1] = 4, 0
    x[0, 1:] = x[1, :-1] + x[0, :-1]
    assert entries(x) == [(0, 6, 1), (1, N - 1, 4)]
    y[::2] = 0
    y[:, 1] = y[:, 0]
    y = sd.index_add(sd.index_copy(y, [N - 3], [[8, 0]]), [-1, -1], np.ones((2, 2)))
    assert entries(y) == [(5, 0, 1), (5, 1, 1), (N - 3, 0, 8), (N - 1, 0, 4), (N - 1, 1, 4)]


@pytest.mark.parametrize(
    "call",
    [lambda: wide().__setitem__(0, 1), lambda: tall().__setitem__(..., 1), lambda: wide()[None],
     lambda: tall()[None], lambda: sd.retain(wide(), [0]), lambda: wide().T[1:],
     lambda: sd.take_along_axis(wide(), np.zeros((1, 1), int), 0)],
)  # fmt: skip
def test_what_cannot_stay_small_meets_the_limit(call):
    with sd.config(fallback="ignore"), pytest.raises(sd.DensifyError):
        call()


@pytest.mark.parametrize(
    ("build", "read", "expected"),
    [(wide, lambda x: x[:, [-1, -1]], [(0, N - 1, 2), (1, N - 1, 2)]),
     (wide, lambda x: sd.pick(x, [7, N]), [(0, 7, 1), (1, N - 1, 1)]),
     (lambda: wide().T, lambda x: x[[-1]], [(N - 1, 0, 1), (N - 1, 1, 1)]),
     (tall, lambda x: x[-3:-1, 1], [(N - 3, 1, 1), (N - 2, 1, 1)])],
)  # fmt: skip
def test_gradients_on_huge_axes(build, read, expected):
    x = build()
    x.attach_grad()
    with sd.record():
        out = read(x)
    out.backward()
    assert entries(x.grad) == expected


def test_stored_only_gradients_pass_through_a_slice():
    x = wide()
    x.attach_grad(stored_only=True)
    with sd.record():
        loss = sd.square(sd.stored_values(x[[0, 0], 6:])).sum()
    loss.backward()
    assert entries(x.grad) == [(0, N - 1, 8)]


@pytest.mark.parametrize("read", [lambda w, i: w[i], lambda w, i: sd.take(w, i, axis=0), sd.retain])
def test_a_step_on_a_table_costs_its_batch(read):
    w = sd.zeros((1_000_000, 8), dtype="float32")
    w.attach_grad()

    def step():
        with sd.record():
            loss = sd.square(read(w, [7, 999_999, 7])).sum()
        loss.backward()
        w[w.grad.indices] = w.grad.data

    step()
    assert traced(step)[1] < 200_000


def test_reading_a_broadcast_view_copies_only_the_result():
    row = (np.arange(SIDE) % 127).astype(np.int8)
    x, ids = sd.broadcast_to(sd.array(row), (SIDE, SIDE)), np.arange(SIDE)[::-1]
    for call, expected in [
        (lambda: sd.pick(x, ids), row[::-1]),
        (lambda: sd.take(x, [-1], axis=0), row[None]),
        (lambda: sd.take(x, [-1], axis=1), np.full((SIDE, 1), row[-1])),
        (lambda: sd.take(x, [SIDE**2 - 1, 2**31]), row[[-1, 2**31 % SIDE]]),
    ]:
        result, peak = traced(call)
        np.testing.assert_array_equal(result.to_numpy(), expected, strict=True)
        assert peak < 4_000_000


@pytest.mark.huge
def test_results_past_2_to_the_31_elements():
    row = (np.arange(SIDE) % 127).astype(np.int8)
    x = sd.broadcast_to(sd.array(row), (SIDE, SIDE))
    out, peak = traced(lambda: sd.take(x, np.arange(SIDE), axis=0))
    assert peak < 1.02 * SIDE**2 and (out.to_numpy()[-1] == row).all()
    del out
    out, peak = traced(lambda: sd.index_copy(x, [-1, SIDE - 1], np.stack([row, -row])))
    assert peak < 1.02 * SIDE**2 and (out.to_numpy()[-2:] == [row, -row]).all()
    assert sd.pick(out, np.full(SIDE, 3))[-2:].tolist() == [3, -3]
    assert (sd.take(out, [-1], axis=0).to_numpy() == -row).all()
    assert sd.take(out, SIDE**2 - 1).item() == -row[-1]
