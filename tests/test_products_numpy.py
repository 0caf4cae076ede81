"""NumPy's products and assemblies: its values with no dense copy, its errors, and gradients."""

import itertools

import numpy as np
import pytest

import sparsedispatch as sd

from .support.checks import assert_equals
from .support.tracing import allocations

pytestmark = pytest.mark.parametrize("path", ["small"], indirect=True)

# x and y are 4 x 4, r is 4 x 3 and s is a vector, in the storage under test. d, v and t are ndarrays.
SPARSE = [
    *(
        f"np.{name}({pair})"
        for name in ("kron", "vdot", "inner")
        for pair in ("x, y", "d, x", "s, v", "s, s")
    ),
    *(f"np.outer({pair})" for pair in ("x, r", "v, s", "s, v", "r, v")),
    "np.kron(s, r)",
    "np.kron(r, [[1, 0], [2, 3]])",
    "np.kron(x, 2)",
    "np.vdot(r, r.T)",
    "np.inner(r.T, v)",
    "np.inner(x, 2.0)",
    "np.tensordot(x, y)",
    "np.tensordot(x, d, ((1, 0), (0, 1)))",
    "np.tensordot(x, r, 1)",
    "np.tensordot(r, x, (0, 1))",
    "np.tensordot(v, r, ((0,), (0,)))",
    "np.tensordot(t, x, ((1, 2), (1, 0)))",
    "np.tensordot(s, s, 0)",
    "np.linalg.tensordot(x, y, axes=1)",
    "np.linalg.vecdot(x, y)",
    "np.linalg.outer(s, v)",
    *(f"np.linalg.matrix_power(x, {n})" for n in (1, 2, 3, 5, 6)),
    "np.linalg.multi_dot([x, r])",
    "np.linalg.multi_dot([r.T, x, y, r])",
    "np.linalg.multi_dot([v, x, y, s])",
    "np.block([[x, r], [r.T, np.eye(3)]])",
    "np.block([[x, y], [v, s]])",
    "np.block([[r, x], [x, r]])",
    "np.block([s, 1, v])",
    "np.block([x, r])",
    *(f"np.einsum('{text}', x)" for text in ("ij", "ji", "ii", "ii->i", "ij->", "ij->j", "...i->...")),
    *(
        f"np.einsum('{text}', {pair})"
        for text in (
            "ij,jk",
            "ij, kj -> ki",
            "ij,ij->ij",
            "ij,ji->ij",
            "ij,ij->i",
            "ij,ji->j",
            "ij,ji",
            "...j,...j",
        )
        for pair in ("x, y", "d, x")
    ),
    *(f"np.einsum('{text}', x, v)" for text in ("ij,j", "ij,i", "ij,i->ij", "ij,j->ji", "ii,i->i")),
    "np.einsum('i,j', s, v)",
    "np.einsum('i,ij,j->ij', v, x, v)",
    "np.einsum('ij,ij->ij', x, d[:1])",
    "np.einsum(',ij', 2, x)",
    "np.einsum(x, [0, 1], r, [1, 2], [2, 0])",
    "np.einsum('ij,jk', x, y, dtype=complex, optimize=True)",
]
ADDED_FIRST = [
    "np.einsum('ij,ik,jk->ij', x, d, d)",
    "np.einsum('ik,kj,ji', x, y, x)",
    "np.einsum('i,ij,j', v, x, s)",
    "np.einsum('ij,jk->i', x, y)",
    "np.einsum('ij,jk,kl', x, y, r)",
]
n = 3000  # nodes of a graph
KINDS = ("csr", "csr.T", "row_sparse", "dense")


def values(kind):
    rng = np.random.default_rng(0)
    shapes = {"x": (4, 4), "y": (4, 4), "r": (4, 3), "s": (4,), "d": (4, 4), "v": (4,), "t": (2, 4, 4)}
    found = {name: rng.integers(-2, 4, shape) * (rng.random(shape) < 0.7) for name, shape in shapes.items()}
    found["x"][2] = 0
    if kind == "inf":
        found = {name: x.astype(float) for name, x in found.items()}
        found["x"][0, 1], found["y"][3, 3], found["v"][0] = np.inf, -np.inf, np.inf
        return found
    return {name: x * (1 + 2j) if kind == "complex" else x.astype(kind) for name, x in found.items()}


def built(arrays, kind):
    def build(x):
        if x.ndim == 1 or kind != "csr.T":
            return sd.array(x, stype="row_sparse" if x.ndim == 1 and kind != "dense" else kind)
        return sd.array(x.T, stype="csr").T

    return {name: build(x) if name in "xyrs" else x for name, x in arrays.items()}


@pytest.mark.parametrize("call", SPARSE + ADDED_FIRST)
def test_values(call, path):
    for dtype, kind in itertools.product(("float32", "int8", "bool", "complex", "inf"), KINDS):
        arrays = values(dtype)
        with np.errstate(all="ignore"), sd.config(fallback="ignore"), sd.trace() as calls:
            found, expected = (eval(call, {"np": np, **names}) for names in (built(arrays, kind), arrays))
        assert_equals(found, np.asarray(expected))
        if dtype != "inf" or call not in ADDED_FIRST:
            assert all(event.mode != "Fallback" for event in calls.events), (dtype, kind)
        assert kind != "dense" or found.stype == "dense"


@pytest.mark.parametrize("call", SPARSE + ADDED_FIRST)
def test_a_fill_is_never_read_as_zeros(call, path):
    arrays = values("float64")
    with sd.config(fallback="ignore", keep_sparse=True):
        shifted = {name: built(arrays, "csr")[name] + 1 for name in "xyr"}
        found = eval(call, {"np": np, **built(arrays, "csr"), **shifted})
    assert shifted["x"].stype == "csr_fill"
    assert_equals(found, np.asarray(eval(call, {"np": np, **arrays, **{k: arrays[k] + 1 for k in shifted}})))


@pytest.mark.parametrize("call", SPARSE[:-1] + ADDED_FIRST)
def test_gradients_and_plans(call, path):
    arrays, rng = values("float64"), np.random.default_rng(1)
    steps = {name: rng.random(arrays[name].shape) for name in "xyrs"}

    def moved(size):
        return eval(
            call, {"np": np, **{name: x + size * steps.get(name, 0) for name, x in arrays.items()}}
        ).sum()

    def loss(leaves):
        return eval(call, {"np": np, **arrays, **leaves}).sum()

    leaves = {name: x for name, x in built(arrays, "csr").items() if name in steps}
    with sd.config(fallback="ignore"):
        slopes = sd.grad(loss)(leaves)
        assert sd.plan(loss, {name: x.spec for name, x in leaves.items()}).events
    along = sum((slopes[name].to_numpy() * steps[name]).sum() for name in steps)
    assert along == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        "np.einsum('ij,ik,jk->ij', x, d * np.nan, d)",
        "np.einsum('ij,ik->ijk', x, r)",
        "np.einsum('bij,bjk', t, t * x[0, 1])",
        "np.kron(t, x)",
        "np.tensordot(x, t, (1, 1))",
        "np.tensordot(x, y, 0)",
        "np.block([[[x]], [[y]]])",
        "np.linalg.matrix_power(x + np.eye(4), -1)",
        "np.linalg.matrix_power(x, 0)",
        "np.diag(s, -1)",
        "np.diagflat(r, 2)",
    ],
)
def test_other_forms_have_numpys_values(call, path):
    arrays = values("float64")
    for kind in KINDS:
        with sd.config(fallback="ignore"):
            found, expected = (eval(call, {"np": np, **names}) for names in (built(arrays, kind), arrays))
        assert_equals(found, expected)


@pytest.mark.parametrize(
    "call",
    [
        "np.vdot(x, r)",
        "np.inner(x, r)",
        "np.tensordot(x, r)",
        "np.linalg.outer(x, s)",
        "np.linalg.matrix_power(r, 2)",
        "np.linalg.matrix_power(x, 2.0)",
        "np.linalg.multi_dot([x])",
        "np.linalg.multi_dot([x, s, x])",
        "np.block([[x], y])",
        "np.block([(x, y)])",
        "np.block([[x], []])",
        "np.block([[x], [r]])",
        "np.einsum('ij,ij', x, r)",
        "np.einsum('ii', r)",
        "np.einsum('ijk', x)",
        "np.einsum('ij->k', x)",
    ],
)
def test_errors_are_numpys_and_come_before_any_copy(call, path):
    arrays = values("float64")
    with pytest.raises((TypeError, ValueError)) as expected:
        eval(call, {"np": np, **arrays})
    with sd.config(fallback="raise"), pytest.raises(expected.type):
        eval(call, {"np": np, **built(arrays, "csr")})


@pytest.mark.parametrize(
    ("program", "slope"),
    [
        ("g @ g", 2),
        ("g @ sd.eye(n).T", 1),
        ("np.linalg.matrix_power(g, 3)", 3),
        ("sd.eliminate_zeros(g * (np.arange(n) % 2)) @ g", np.arange(n) % 2 * 2),
        ("sd.diags(w) @ g @ sd.diags(w)", 3),
        ("g.T @ g + 2 * (g @ g.T)", 6),
        ("sd.kron(g, sd.eye(2))", 2),
        ("sd.block([[g, None], [g, g]])", 3),
        ("sd.block_diag([g, g])", 2),
        ("sd.matmul_top(g, g, 1)", 2),
    ],
)
def test_the_gradient_of_edge_weights_costs_the_edges(program, slope, path):
    def loss(w):
        graph = eval(program, {"np": np, "sd": sd, "n": n, "w": w, "g": sd.eye(n).with_data(w)})
        return (graph @ np.ones((graph.shape[1], 2))).sum() / 2

    with sd.config(densify_limit=2**22, fallback="raise"):
        assert_equals(sd.grad(loss)(np.ones(n)), np.full(n, slope, float))


def test_einsum_builds_no_dense_product_that_a_csr_only_samples(path):
    factors = np.arange(2.0 * n).reshape(n, 2)
    with sd.config(fallback="raise"), allocations() as seen:
        found = np.einsum("ij,ik,jk->ij", sd.eye(n), factors, factors)
        with pytest.raises(sd.FallbackError):
            np.einsum("ij,ik,jk->ij", sd.eye(n), factors * np.nan, factors)
    assert_equals(found.diagonal(), (factors**2).sum(axis=1))
    assert seen.peak < n * n
