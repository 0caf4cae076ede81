"""The tape: requests, misuse, long and shared graphs, threads, and the functional forms."""

import asyncio
import copy
import gc
import itertools
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import sparsedispatch as sd
from sparsedispatch.ops.elementwise import special

from .support.checks import assert_equals

STYPES = ("dense", "row_sparse", "csr")
REQUESTS = [
    pair for pair in itertools.product(("null", "write", "add"), repeat=2) if pair != ("null", "null")
]
HEAD = np.arange(1.0, 7.0).reshape(3, 2)


@pytest.fixture(autouse=True)
def no_fallback():
    with sd.config(fallback="raise"):
        yield


def leaf(values, req="write", stype=None, **options):
    x = sd.array(values, "float64", stype)
    x.attach_grad(req, **options)
    return x


def check_requests(requests, stype, values, passes):
    """Run each ``(function, head, gradients)`` of `passes` on the same leaves."""
    leaves = [leaf(x, req, stype) for x, req in zip(values, requests, strict=True)]
    totals = [0] * len(leaves)
    for function, head, gradients in passes:
        with sd.record():
            result = function(*leaves)
        result.backward(head)
        for k, (x, req) in enumerate(zip(leaves, requests, strict=True)):
            totals[k] = np.array(gradients[k], float) + (totals[k] if req == "add" else 0)
            if req == "null":
                assert x.grad is None
            else:
                assert_equals(x.grad, totals[k])


@pytest.mark.parametrize("requests", REQUESTS)
@pytest.mark.parametrize("stype", STYPES)
def test_index_copy_has_a_request_for_each_input(requests, stype):
    index = sd.array([2, 0])
    passes = [
        (lambda old, new: sd.index_copy(old, index, new), HEAD, ([[0, 0], [3, 4], [0, 0]], [[5, 6], [1, 2]])),
        (
            lambda old, new: sd.index_copy(old, [1, 1], new),
            HEAD,
            ([[1, 2], [0, 0], [5, 6]], [[0, 0], [3, 4]]),
        ),
    ]
    check_requests(requests, stype, [np.eye(3, 2), np.eye(2)], passes)
    assert index.grad is None


@pytest.mark.parametrize("requests", REQUESTS)
@pytest.mark.parametrize("stype", STYPES)
def test_where_has_a_request_for_each_input(requests, stype):
    cond = sd.array([[1, 0], [0, 0], [0, 1]], stype="csr")
    passes = [
        (lambda x, y: sd.where(cond, x, y), HEAD, ([[1, 0], [0, 0], [0, 6]], [[0, 2], [3, 4], [5, 0]])),
        (
            lambda x, y: sd.where([0, 1, 0], x, y, axis=0),
            HEAD,
            ([[0, 0], [3, 4], [0, 0]], [[1, 2], [0, 0], [5, 6]]),
        ),
    ]
    check_requests(requests, stype, [np.eye(3, 2), HEAD], passes)


@pytest.mark.parametrize("req", ["write", "add"])
@pytest.mark.parametrize("stype", STYPES)
def test_pick_follows_its_request_in_both_modes(req, stype):
    passes = [
        (lambda x: sd.pick(x, [2, -1, 0], mode="clip"), [1, 2, 3], ([[0, 1], [2, 0], [3, 0]],)),
        (lambda x: sd.pick(x, [2, -1, 0], mode="wrap"), [1, 2, 3], ([[1, 0], [0, 2], [3, 0]],)),
    ]
    check_requests([req], stype, [np.eye(3, 2)], passes)


def test_nothing_is_computed_for_an_input_without_a_request():
    old, new = sd.array(np.ones((1000, 2))), leaf([[1, 1]])
    with sd.record():
        result = sd.index_copy(old, [7], new)
    with sd.trace() as calls:
        result.backward(np.ones(old.shape))
    assert new.grad.tolist() == [[1, 1]]
    assert all(event.output.shape != old.shape for event in calls.events if event.op != "copy")


def test_a_request_may_change_between_recording_and_backward():
    a, b = leaf([[1.0, 1.0]]), leaf([[2.0, 0.0]], stype="csr", stored_only=True)
    with sd.record():
        y = a + 3 * b
    y.backward()
    a.attach_grad("add")
    b.attach_grad()  # What was recorded cannot give the whole gradient.
    assert (a.grad, b.grad) == (None, None)
    y.backward()
    y.backward()
    assert (a.grad.tolist(), b.grad) == ([[2, 2]], None)
    a.attach_grad("null")
    y.backward()
    assert a.grad is None


@pytest.mark.parametrize("stype", STYPES)
def test_the_gradient_has_the_storage_asked_for(stype):
    w = sd.array(np.ones((3, 2), "f4"))
    w.attach_grad("add", stype=stype)
    for count in (1, 2):
        with sd.record():
            y = w[[1]] * np.array([2.0, 3.0])
        y.backward()
        assert w.grad.stype == stype
        assert_equals(w.grad, np.array([[0, 0], [2, 3], [0, 0]], "f4") * count)


def test_gradients_share_nothing_with_each_other_or_the_head():
    a, b, head = leaf([1.0]), leaf([1.0]), np.array([5.0])
    with sd.record():
        y = a + b
    y.backward(head)
    head[0] = 0
    a.grad += 1
    assert (a.grad.item(), b.grad.item()) == (6, 5)


def test_broadcasting_and_shared_subexpressions():
    row, column, scalar = leaf([1, 2]), leaf([[1], [2], [3]]), leaf(2)
    with sd.record():
        shared = row * column
        y = shared * shared + scalar * shared
    y.backward()
    assert (row.grad.tolist(), column.grad.tolist(), scalar.grad.item()) == ([40, 68], [[16], [26], [36]], 18)


def test_each_call_is_visited_once():
    x = y = leaf(1)
    with sd.record():
        for _ in range(200):  # 2**200 paths
            y = y + y
    y.backward()
    assert x.grad.item() == 2.0**200


def test_a_long_tape_is_walked_and_freed_without_recursion():
    x = leaf(1)
    gc.disable()
    try:
        with sd.record():
            y = -x
            first = weakref.ref(y)
            for _ in range(100_000):
                y = -y
        y.backward()
        assert x.grad.item() == -1
        assert first() is not None
        del y
        assert first() is None
    finally:
        gc.enable()


def test_what_carries_no_gradient():
    x = leaf([1.5, -2.5])
    with sd.record():
        y = sd.stop_gradient(x) * x + (x > 0) + x.astype(int)
        constant = sd.stop_gradient(x) * 2
    y.backward()
    assert x.grad.tolist() == [1.5, -2.5]
    constant.backward()
    assert x.grad.tolist() == [0, 0]


def test_writes_in_place_are_recorded():
    x = leaf([1, 2, 3])
    with sd.record():
        y = x * 2
        y *= x
        y[0] = x[2]
        total = sd.zeros(3)
        total += y
    total.backward()
    assert x.grad.tolist() == [0, 8, 13]


def test_borrowed_values_may_change_after_recording():
    x, factors = leaf([1, 1]), np.array([2.0, 3.0])
    with sd.record():
        y = x * factors
    factors[:] = 0
    y.backward()
    assert x.grad.tolist() == [2, 3]


def test_backward_needs_a_recording():
    x = leaf([1.0])
    with sd.record():
        unrelated, changed = sd.array([1.0]) * 2, x * 2
    changed += 1
    for y in (x * 2, unrelated, changed):
        with pytest.raises(RuntimeError, match="not recorded"):
            y.backward()


@pytest.mark.parametrize(
    ("head", "error", "match"),
    [([1.0], ValueError, r"head has shape \(1,\)"), (1, ValueError, "shape"), ([1j, 1], TypeError, "real")],
)
def test_a_bad_head(head, error, match):
    x = leaf([1, 2])
    with sd.record():
        y = x * 2
    with pytest.raises(error, match=match):
        y.backward(head)
    assert x.grad is None


def step(x):
    x.grad = x
    sd.optim.SGD([x], 0.5).step()


@pytest.mark.parametrize("change", [lambda x: x.__iadd__(1), lambda x: x.__setitem__(0, 7), step])
@pytest.mark.parametrize("build", [sd.array, sd.asarray])
@pytest.mark.parametrize("position", [0, 1])
def test_an_operand_that_was_changed_in_place(change, build, position):
    operands, other = [build(np.ones(2)), build(np.ones(2))], leaf([1, 1])
    operands[0].attach_grad()
    with sd.record():
        y = operands[0] * operands[1] + other
    change(operands[position])
    with pytest.raises(
        RuntimeError, match=rf"operand {position + 1} of multiply at test_autograd.py:\d+ was"
    ):
        y.backward()
    assert other.grad is None


def test_a_recorded_write_may_use_the_values_that_it_replaces():
    x = leaf([1.0, 3.0])
    with sd.record():
        y = x * 1
        y[0] = y[1] * y[0]
        squares = y * y
        y += squares
    y.backward()  # y is [p + p * p, b + b * b], where p is a * b
    assert x.grad.tolist() == [7 * 3, 7 * 1 + 7]
    with pytest.raises(RuntimeError, match="changed in place"):
        squares.backward()


def test_a_leaf_takes_no_recorded_value_in_place():
    a, b = leaf([1.0]), leaf([2.0])
    with sd.record(), pytest.raises(RuntimeError, match="in place"):
        a += b
    assert a.item() == 1


def test_an_operator_without_a_gradient():
    opaque = sd.register("opaque_to_backward", np.sort, storage=lambda x: sd.Decision("FCompute", "dense"))
    x = leaf([2, 1])
    with sd.record():
        y = opaque(x) + x
    with pytest.raises(RuntimeError, match=r"opaque_to_backward at test_autograd.py:\d+ has no gradient"):
        y.backward()
    assert x.grad is None


@pytest.mark.parametrize(
    "escape",
    [
        np.asarray,
        scipy.special.softmax,
        lambda x: x + [x[0], x[1]],  # noqa: RUF005
        lambda x: scipy.sparse.eye_array(2).tocsr() @ x,
        lambda x: sd.array([x, x]),
    ],
)
def test_a_recorded_value_does_not_slip_out_through_numpy(escape):
    x = leaf(np.eye(2))
    with sd.record(), pytest.raises(RuntimeError, match="has no gradient"):
        escape(x)
    escape(x)


@pytest.mark.parametrize("dtype", ["complex128", "int32", "bool"])
def test_only_real_floats_are_leaves(dtype):
    with pytest.raises(TypeError, match=dtype):
        sd.zeros(2, dtype).attach_grad()
    with pytest.raises(TypeError, match=dtype):
        sd.grad(sd.sum)(np.zeros(2, dtype))


def test_complex_values_on_the_way_are_refused():
    x = leaf([1.0])
    with sd.record():
        z = x * 1j
        y = abs(z)
    for root in (y, z):
        with pytest.raises(TypeError, match="complex"):
            root.backward()


@pytest.mark.parametrize(
    ("options", "match"),
    [({"req": "inplace"}, "req must be"), ({"stype": "csr"}, "2-D"), ({"stored_only": True}, "sparse")],
)
def test_a_bad_request(options, match):
    with pytest.raises(ValueError, match=match):
        sd.zeros(2).attach_grad(**options)


def test_copies_and_numpy_functions_lose_no_gradient():
    x = leaf([2, 1])
    with sd.record():
        copied, unwrapped = copy.copy(x) + x, np.unwrap(x) + x
    copied.backward()
    assert x.grad.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"unwrap at .* has no gradient"):
        unwrapped.backward()


@pytest.mark.parametrize("name", special._GRADIENTS)
def test_special_functions_against_finite_differences(name, rng):
    function = getattr(scipy.special, name)
    values = rng.uniform(0.1, 0.9, (function.nin, 8))
    grads = sd.grad(function, range(function.nin))(*values)
    for grad, step in zip(grads, 1e-6 * np.eye(function.nin)[:, :, None], strict=True):
        slope = (function(*(values + step)) - function(*(values - step))) / 2e-6
        np.testing.assert_allclose(grad.to_numpy(), slope, rtol=1e-6, atol=1e-8)


def test_xlogy_is_constant_where_its_factor_is_zero():
    assert sd.grad(scipy.special.xlogy, 1)([0.0, 0.0, 3.0], [0.0, 1.0, 2.0]).tolist() == [0, 0, 1.5]


def test_recording_is_local_to_a_thread_and_a_task():
    x = leaf([1.0])

    async def in_tasks():
        async def recording():
            with sd.record():
                await asyncio.sleep(0)

        async def beside():
            return x * 2

        return (await asyncio.gather(recording(), beside()))[1]

    with sd.record(), ThreadPoolExecutor(1) as pool:
        elsewhere = pool.submit(lambda: x * 2).result()
    for y in (elsewhere, asyncio.run(in_tasks())):
        with pytest.raises(RuntimeError, match="not recorded"):
            y.backward()


def test_threads_add_to_one_gradient():
    x, start = leaf(np.ones(3), "add"), threading.Barrier(4)

    def work(factor):
        start.wait()
        for _ in range(200):
            with sd.record():
                y = x * factor
            y.backward()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, (1, 2, 3, 4)))
    finally:
        sys.setswitchinterval(interval)
    assert x.grad.tolist() == [2000] * 3


def test_functional_forms():
    def f(a, b, scale=1):
        return (a * a * b * outside).sum() * scale

    a, outside = leaf([1, 2]), leaf(1)
    assert sd.grad(f)(a, 3.0).tolist() == [6, 12]
    value, (d_b, d_a) = sd.value_and_grad(f, (1, 0))(np.array([1.0, 2.0]), 3.0, scale=2)
    assert (value.item(), d_a.tolist(), d_b.item()) == (30, [12, 24], 10)
    assert [g.tolist() for g in sd.grad(f, [0, -1])(a, a)] == [[2, 8], [1, 4]]
    assert sd.grad(lambda a, b: b * 2)(a, sd.array(1.0)).tolist() == [0, 0]
    assert (a.grad, outside.grad) == (None, None)
    with pytest.raises(TypeError, match="argnums has 2"):
        sd.grad(f, 2)(a, a)
    with pytest.raises(TypeError, match="argnums must be"):
        sd.grad(f, "a")
    with pytest.raises(TypeError, match="must return an Array"):
        sd.grad(float)(1.0)


def test_a_gradient_of_a_gradient_is_refused():
    slope, w = sd.grad(lambda x: x * x * x), leaf(2)
    with pytest.raises(RuntimeError, match="first order only"):
        sd.grad(slope)(2.0)
    with sd.record():
        through_closure = sd.grad(lambda x: x * w)(1.0) * w
        constant = (sd.stop_gradient(slope(w)) + slope(1.0)) * w
    with pytest.raises(RuntimeError, match="first order only"):
        through_closure.backward()
    constant.backward()
    assert w.grad.item() == 15
