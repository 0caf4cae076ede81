"""Rules, decisions without data, and users' own operators."""

import itertools
import pydoc

import attrs
import numpy as np
import pytest
import scipy.sparse

import sparsedispatch as sd
from sparsedispatch.core import operator

from .support.checks import assert_equals

D, R, C = "dense", "row_sparse", "csr"
X, Y = np.array([[0.0, 2.0], [0.0, 0.0]]), np.array([[1.0, 3.0], [0.0, 4.0]])


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(operator, "_registry", dict(operator._registry))


@pytest.mark.parametrize(
    ("lhs_ok", "rhs_ok", "sparse"),
    [
        (True, True, {(R, D): R, (D, R): R, (C, D): C, (C, R): C, (D, C): C, (R, C): C}),
        (False, True, {(R, D): R, (C, D): C, (C, R): C}),
        (True, False, {(D, R): R, (D, C): C, (R, C): C}),
        (False, False, {}),
    ],
)
def test_allow_dense_input(lhs_ok, rhs_ok, sparse):
    rule = sd.rules.allow_dense_input(lhs_dense_ok=lhs_ok, rhs_dense_ok=rhs_ok)
    expected = {pair: ("FComputeEx", stype) for pair, stype in {**sparse, (R, R): R, (C, C): C}.items()}
    expected[D, D] = ("FCompute", D)
    for pair in itertools.product((D, R, C), repeat=2):
        decision = rule(*(sd.Spec((2, 2), float, stype) for stype in pair))
        assert (decision.mode, decision.stype) == expected.get(pair, ("Fallback", D))


def test_records_are_frozen():
    records = {"name": sd.add, "mode": sd.infer("add", C, C), "lhs_dense_ok": sd.rules.allow_dense_input()}
    for field, record in records.items():
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(record, field, None)


@pytest.mark.parametrize(
    ("arguments", "options", "mode", "stype"),
    [
        (("multiply", R, D), {}, "Fallback", D),
        (("multiply", R, D), {"stype": R}, "FComputeEx", R),
        (("multiply", C, 2.0), {}, "FComputeEx", C),
        (("multiply", C, np.float32("inf")), {}, "Fallback", D),
        (("multiply", sd.Spec((10**9, 5), "f4", C), np.ones(5)), {}, "FComputeEx", C),
        (("add", scipy.sparse.eye(2), sd.eye(2)), {}, "FComputeEx", C),
        (("add", C, C), {"device": "gpu"}, "Fallback", C),
        (("add", D, D), {"device": "gpu"}, "FCompute", D),
        (("sin", sd.Spec((2, 2), float, R, device="gpu")), {}, "Fallback", R),
        (("bitwise_or", C, C), {}, "FComputeEx", C),
        (("sum", C), {"axis": 0}, "FComputeEx", D),
        (("concatenate", [C, R]), {}, "FComputeEx", C),
        (("cast_storage", C), {"stype": R}, "FComputeEx", R),
        # A storage type takes a shape that fits the other operands, or the operator.
        (("multiply", C, np.ones(7)), {}, "FComputeEx", C),
        (("multiply", np.ones((7, 1)), R), {}, "FComputeEx", R),
        (("multiply", C, np.ones((7, 2))), {}, "Fallback", D),
        (("subtract", C, np.ones((1, 7))), {}, "Fallback", D),
        (("matmul", C, np.ones((7, 2))), {}, "FComputeEx", D),
        (("matmul", sd.Spec((3, 5), float, C, transposed=True), D), {}, "FComputeEx", R),
        (("pick", C, D), {}, "FComputeEx", D),
        (("take", C, D), {"axis": 0}, "FComputeEx", C),
        (("index_copy", R, D, D), {}, "FComputeEx", R),
        (("with_data", C, D), {}, "FComputeEx", C),
    ],
)
def test_infer(arguments, options, mode, stype):
    decision = sd.infer(*arguments, **options)
    assert (decision.mode, decision.stype) == (sd.Mode(mode), stype)
    assert decision.reason


def test_infer_names_what_is_wrong():
    with pytest.raises(ValueError, match="did you mean multiply"):
        sd.infer("mulitply", C, C)
    with pytest.raises(ValueError, match="'coo' is not a storage type"):
        sd.infer("add", "coo", C)


def test_operators_have_numpys_names():
    assert sd.operators()["multiply"] is sd.multiply
    assert sd.operators()["abs"] is sd.operators()["absolute"] is sd.abs


def test_help_shows_the_operator_itself():
    assert "pick(x, index, axis=-1, keepdims=False, mode='clip'" in pydoc.render_doc(sd.pick)


def register_gate(**options):
    def gate_csr(x, y):
        assert isinstance(x, scipy.sparse.csr_array)
        return x.multiply(y.tanh())

    rule = sd.rules.allow_dense_input(rhs_dense_ok=False)
    return sd.register("gate", lambda x, y: x * np.tanh(y), rule, {(C, C): gate_csr}, **options)


@pytest.mark.parametrize(
    ("pair", "mode", "stype"),
    [((D, D), "FCompute", D), ((C, C), "FComputeEx", C), ((R, R), "Fallback", R), ((C, D), "Fallback", D)],
)
def test_a_users_operator_is_dispatched_like_any_other(pair, mode, stype):
    gate = register_gate()
    x, y = sd.array(X, stype=pair[0]), sd.array(Y, stype=pair[1])
    with sd.trace() as calls:
        result = gate(x, y)
    assert_equals(result, X * np.tanh(Y))
    assert sd.operators()["gate"] is gate
    assert (calls.events[0].mode, result.stype) == (mode, stype)
    assert attrs.astuple(sd.infer("gate", *pair))[:2] == (mode, stype)


def test_a_users_gradient():
    gate = register_gate(grads=(lambda grad, out, x, y: grad * sd.tanh(y), None))
    assert_equals(sd.grad(gate)(sd.array(X, stype=C), sd.array(Y, stype=C)).tostype(D), np.tanh(Y))


def test_a_users_kernel_can_neither_write_to_operands_nor_return_a_bad_pattern():
    def writes(x):
        x.data[:] = 0

    def lies(x):
        result = x.copy()
        result.indices[0] = 99
        return result

    op = sd.register("rogue", np.copy, sd.rules.same_storage(), {(R,): writes, (C,): lies})
    with pytest.raises(ValueError, match=r"rogue.*read-only"):
        op(sd.array(X, stype=R))
    with pytest.raises(ValueError, match=r"rogue.*indices\[0\] is 99"):
        op(sd.array(X, stype=C))


def test_a_rule_cannot_hide_a_dense_copy():
    op = sd.register("quiet", np.copy, lambda x: sd.Decision("FCompute", D, "trust me"))
    with sd.config(fallback="raise"), pytest.raises(sd.FallbackError):
        op(sd.eye(2))


def test_a_users_function_may_reuse_its_buffer():
    buffer = np.empty((2, 2))
    op = sd.register("reuses", lambda x: np.negative(x, out=buffer))
    first, written = op(X), op(X, out=sd.zeros((2, 2)))
    op(Y)
    assert_equals(first, -X)
    assert_equals(written, -X)


def test_an_error_keeps_its_class_and_names_the_call():
    with pytest.raises(np.linalg.LinAlgError) as caught:
        sd.register("inverse", np.linalg.inv)(X)
    assert caught.value.__notes__ == ["In inverse(dense float64[2, 2])."]


def test_bad_registrations():
    with pytest.raises(ValueError, match="'add' is already registered"):
        sd.register("add", np.add)
    with pytest.raises(ValueError, match="kernel key"):
        sd.register("bad", np.add, kernels={("coo", C): np.add})
    with pytest.raises(TypeError, match="not callable"):
        sd.register("bad", np.add, storage=C)
    assert "bad" not in sd.operators()


def test_a_keyword_operand_is_inferred_from_a_spec():
    assert sd.infer("sum", "csr", where=sd.Spec((4,), bool)).mode == "Fallback"
    with pytest.raises(ValueError, match="pass a Spec"):
        sd.infer("sum", "csr", where="dense")
