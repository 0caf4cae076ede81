"""The graph operators on Arrays: their kernels at every width, their gradients and their costs."""

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.backends import tiers

from .support.checks import assert_equals
from .support.tracing import peak_bytes

REDUCTIONS = ("sum", "mean", "max", "min")


def gradients(function, *arrays, head=None):
    for array in arrays:
        array.attach_grad()
    with sd.record():
        out = function(*arrays)
    out.backward(head)
    return out, *(array.grad for array in arrays)


def attention(x, queries, keys, values, reduce="sum"):
    return sd.aggregate(x, values, reduce, sd.edge_softmax(x, sd.edge_dot(x, queries, keys)))


@pytest.mark.parametrize(
    ("axes", "reduce"),
    [((4, 16), "sum"), ((6, 2), "mean"), ((16, 8), "sum"), ((3, 5), "max"), ((1, 70), "min")],
)
def test_compiled_kernels_give_numpys_bits_on_any_threads(axes, reduce, rng, monkeypatch):
    x = sd.vstack([sd.random((600, 500), density=0.05, seed=0), sd.zeros((2, 500), stype="csr")])
    head, *inputs = (rng.standard_normal((n, *axes), "float32") for n in (602, 602, 500, 500))
    inputs[2][7, 0, 1] = np.nan
    monkeypatch.setattr("sparsedispatch.backends.pool.GRAIN", 1000)
    monkeypatch.setattr(tiers, "HOT", np.inf)

    def run(large, threads):
        monkeypatch.setattr(tiers, "LARGE", large)
        with sd.config(threads=threads, fallback="raise"):
            found = gradients(lambda *h: attention(x, *h, reduce), *map(sd.array, inputs), head=head)
        return [array.to_numpy() for array in found]

    expected = run(np.inf, 1)
    for threads in (1, 3):
        for found, other in zip(run(0, threads), expected, strict=True):
            np.testing.assert_array_equal(found, other)
    assert np.isnan(expected[0]).any(axis=(1, 2)).tolist() == (x[:, 7].to_numpy() != 0).tolist()


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_the_first_of_a_tie_gets_the_gradient(reduce, path):
    x = sd.array([[1.0, 1.0, 1.0], [0.0, 1.0, 1.0], [0.0, 0.0, 0.0]], stype="csr")
    h, weights = sd.array([[2.0, 0.0], [2.0, -0.0], [2.0, 0.0]]), sd.array([1.0] * 5)
    _, of_h, of_weights = gradients(lambda h, w: sd.aggregate(x, h, reduce, w), h, weights)
    assert_equals(of_h, [[1.0, 1.0], [1.0, 1.0], [0.0, 0.0]])
    assert_equals(of_weights, [2.0, 0.0, 0.0, 2.0, 0.0])


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_an_embedding_bag_costs_its_batch(reduce):
    table = sd.array(np.ones((300_000, 4), "float32"))
    batch = sd.csr(([1.0, 2.0, 3.0], ([0, 0, 2], [5, 299_999, 5])), shape=(3, 300_000))

    def step():
        return gradients(lambda table: sd.aggregate(batch, table, reduce), table)[1]

    with sd.config(fallback="raise"):
        grad = step()
        assert min(peak_bytes(step), peak_bytes(step)) < 100_000  # One of them may compile a hot kernel.
    assert (grad.stype, grad.dtype, grad.indices.tolist()) == ("row_sparse", np.float32, [5, 299_999])
    first_column = {"sum": [4, 2], "mean": [3.5, 1], "max": [3, 2], "min": [4, 0]}
    assert grad.data[:, 0].tolist() == first_column[reduce]


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_no_array_has_features_for_each_entry(reduce, rng):
    x = sd.random((400, 400), density=0.5, seed=0, dtype="float32")
    inputs = [sd.array(rng.standard_normal((400, 4, 16), "float32")) for _ in range(3)]
    peak = peak_bytes(lambda: gradients(lambda *h: attention(x, *h, reduce), *inputs), warm=True)
    assert peak < x.nnz * 4 * 16 * 4 / 2


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float64"])
def test_a_lazy_transpose_is_summed_where_it_lies(dtype, rng, path):
    values, h = (rng.integers(0, 2, shape).astype(dtype) for shape in ((400, 300), (400, 2, 3)))
    x = sd.array(values, stype="csr").T
    expected = np.tensordot(values.T * 1, h * 1, 1)  # Booleans are counted.
    np.testing.assert_array_equal(sd.aggregate(x, h).to_numpy(), expected, strict=True)


def test_a_fallback_copies_the_values_and_never_the_pattern():
    x, h = sd.random((50_000, 50_000), density=1e-7, seed=0), sd.zeros((50_000, 2), stype="row_sparse")
    with sd.config(fallback="ignore"), sd.trace() as calls:
        sd.aggregate(x, h)
    planned = sd.plan(sd.aggregate, x.spec, h.spec)
    assert calls.events[0].densified_bytes == planned.events[0].densified_bytes == 800_000
    assert planned.peak_bytes < 3_000_000


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda x: sd.aggregate(x, np.ones((2, 2))), ValueError, "h has shape .* 3 columns of x"),
        (lambda x: sd.aggregate(x, np.ones(3), "prod"), ValueError, "reduce must be"),
        (lambda x: sd.aggregate(x, np.ones(3, complex), "max"), TypeError, "h must be real"),
        (lambda x: sd.aggregate(x, np.ones((3, 4, 5)), weights=np.ones((2, 5))), ValueError, "weights has"),
        (lambda x: sd.aggregate(x, np.ones(3), weights=["a", "b"]), TypeError, "aggregate: operand weights"),
        (lambda x: sd.edge_dot(x, np.ones((2, 2)), {}), TypeError, "edge_dot: operand b"),
        (lambda x: sd.aggregate(x[0], np.ones(3)), ValueError, "x must be a matrix"),
        (lambda x: sd.edge_dot(x, np.ones((3, 2)), np.ones((3, 2))), ValueError, "a has shape .* 2 rows"),
        (lambda x: sd.edge_dot(x, np.ones((2, 2)), np.ones((3, 1))), ValueError, "a has shape .* b has"),
        (lambda x: sd.edge_softmax(x, np.ones(3)), ValueError, "scores has shape .* 2 stored entries"),
        (lambda x: sd.edge_softmax(x, 1.0), ValueError, r"scores has shape \(\)"),
    ],
)
def test_an_error_names_the_operand(call, error, cause):
    with pytest.raises(error, match=cause):
        call(sd.eye(2, 3))


@pytest.mark.parametrize("dtype", ["int16", "complex64"])
def test_heads_that_share_a_vector_keep_their_own_weights(dtype, rng, path):
    x = sd.random((30, 20), density=0.2, seed=0)
    h, weights = (rng.integers(-3, 4, (*shape, 2)) @ [1, 1j] for shape in ((20, 4, 2), (x.nnz, 4)))
    h, weights = ((z if dtype == "complex64" else z.real).astype(dtype) for z in (h, weights))
    expected = np.zeros((30, 4, 2), dtype)
    np.add.at(expected, np.arange(30).repeat(np.diff(x.indptr)), weights[..., None] * h[x.indices])
    np.testing.assert_array_equal(sd.aggregate(x, h, weights=weights).to_numpy(), expected)
