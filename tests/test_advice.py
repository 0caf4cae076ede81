"""Advice is followed as a user would follow it, from its text, and must then avoid the fallback."""

import re

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.core import advice, infer

from .support.programs import evaluate
from .support.registry import BUILT_IN

VALUES = np.array([[0, 0.5, 0, 2], [0, 0, 0, 0], [3, 0, 0.25, 0]])


@pytest.fixture(autouse=True)
def quietly():
    with sd.config(fallback="ignore"), np.errstate(all="ignore"):
        yield


@pytest.fixture
def arrays():
    dense = sd.array(VALUES + 1)
    return {"x": sd.array(VALUES, stype="csr"), "r": sd.array(VALUES, stype="row_sparse"), "d": dense}


def advice_for(source, names):
    with sd.trace() as calls:
        evaluate(source, names)
    return calls.fallbacks[0].advice


def without_fallback(source, names):
    with sd.config(fallback="raise"):
        return evaluate(source, names)


@pytest.mark.parametrize(
    ("source", "words", "followed", "expected"),
    [
        ("r * d", 'Pass stype="row_sparse" for an exact', 'sd.multiply(r, d, stype="row_sparse")', None),
        ("x / d", 'Pass stype="csr" for an exact', 'sd.divide(x, d, stype="csr")', None),
        ("x * r", 'Pass stype="csr" for an exact', 'sd.multiply(x, r, stype="csr")', None),
        ('sd.sqrt(x, stype="dense")', "Let the result be csr", "sd.sqrt(x)", None),
        ("y = x.copy()\ny += d\ny", "Let the result be dense", "x + d", None),
        (
            "(x - x.mean(axis=0)) @ d.T",
            "(x - y) @ w is x @ w - y @ w",
            "x @ d.T - x.mean(axis=0) @ d.T",
            None,
        ),
        (
            "sd.sparse_mask(x, d)",
            'If it is mostly zeros, store the second operand as csr, with .tostype("csr")',
            'sd.sparse_mask(x, d.tostype("csr"))',
            None,
        ),
        (
            "sd.softmax(x)",
            "pass stored_only=True",
            "sd.softmax(x, stored_only=True)[2]",
            np.exp([3, -np.inf, 0.25, -np.inf]) / np.exp([3, 0.25]).sum(),
        ),
        ("np.asarray(x)", ".to_scipy()", "sd.asarray(x.to_scipy())", VALUES),
    ],
)
def test_the_way_out_works(source, words, followed, expected, arrays):
    assert words in advice_for(source, arrays)
    expected = evaluate(source, arrays).to_numpy() if expected is None else expected
    np.testing.assert_allclose(without_fallback(followed, arrays).to_numpy(), expected)


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
@pytest.mark.parametrize(
    "source",
    [
        "sd.exp(x)",
        "x + 1",
        "1 / x",
        "x == 0",
        "x - y",
        "sd.maximum(y, x)",
        'sd.cos(x, dtype="float32")',
        "x - np.inf",
    ],
)
def test_the_code_for_stored_values_runs(source, stype):
    names = {"x": sd.array(VALUES, stype=stype), "y": sd.array([1.0, 2, 3, 4])}
    code = re.search(r"write (x\.with_data.*)\.$", advice_for(source, names))[1]
    stored = (VALUES != 0) if stype == "csr" else VALUES.any(axis=1, keepdims=True)
    expected = np.where(stored, evaluate(source, names).to_numpy(), 0)
    np.testing.assert_array_equal(without_fallback(code, names).to_numpy(), expected)


def test_hidden_parameters_are_not_spelled_out(arrays):
    assert "apply clip to sd.stored_values(x)" in advice_for("sd.clip(x, max=-1)", arrays)


def test_a_broadcast_operand_is_not_to_be_made_sparse(arrays):
    """The rules would allow csr - csr, which stores every element."""
    assert "tostype" not in advice_for("x - d[:1]", arrays)


@pytest.mark.parametrize("name", sorted(BUILT_IN))
def test_advice_on_storage_holds_for_every_operator(name):
    for stypes, decision in infer.storage_table(BUILT_IN[name]):
        if decision.mode == "Fallback":
            text = advice.way_out(infer.explain(BUILT_IN[name], stypes, {}, None, None))
            assert text.endswith(".")
            if asked := re.match(r'Pass stype="(\w+)"', text):
                assert sd.infer(name, *stypes, stype=asked[1]).mode == "FComputeEx"


def test_in_backward_the_way_out_is_stored_only(arrays):
    source = "x.attach_grad(stored_only={})\nwith sd.record(): y = sd.sin(x).sum()\ny.backward()\nx.grad"
    assert "attach_grad(stored_only=True)" in advice_for(source.format(False), arrays)
    found = without_fallback(source.format(True), arrays)
    np.testing.assert_allclose(found.to_numpy(), np.cos(VALUES) * (VALUES != 0))


def test_another_device():
    x = sd.Spec((4, 4), "float32", "csr", device="gpu")
    assert 'device "cpu"' in sd.plan(sd.add, x, x).fallbacks[0].advice


def test_a_users_operator(arrays):
    kernels = {("csr", "csr"): lambda x, y: x.multiply(y)}
    op = sd.register("advised", np.multiply, sd.rules.allow_dense_input(), kernels)
    names = {**arrays, "op": op}
    assert advice_for("op(x, r)", names) == 'Store the second operand as csr, with .tostype("csr").'
    assert without_fallback('op(x, r.tostype("csr"))', names).stype == "csr"
    assert "a kernel for ('row_sparse', 'row_sparse')" in advice_for("op(r, r)", names)


def test_the_rules_are_asked_once(arrays):
    asked = []

    def rule(x, stype):
        asked.append(stype)
        return sd.Decision("Fallback", "dense", "it never has a kernel")

    op = sd.register("asked_once", np.cos, rule)
    counts = []
    for _ in range(3):
        advice_for("op(x)", {**arrays, "op": op})
        counts.append(len(asked))
    assert 1 < counts[0] == counts[2]


@pytest.mark.parametrize("source", ["np.sort(z)", "np.median(z)", "sd.nonzero(z)"])
def test_a_fill_is_never_to_be_stored(arrays, source):
    words = advice_for(source, {"z": sd.add(arrays["x"], 1, stype="csr_fill")})
    assert words == advice.EXPLICIT_COPY
