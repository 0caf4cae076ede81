"""The field cases, and what was recorded from MXNet 1.9.1."""

import json
import re

import numpy as np
import pytest

import sparsedispatch as sd
from scripts.mxnet_calls import is_update, recorded_array, translate
from scripts.mxnet_coverage import measure

from .support.checks import assert_canonical
from .support.programs import evaluate


@pytest.fixture(autouse=True)
def quiet():
    with sd.config(fallback="ignore"), np.errstate(all="ignore"):
        yield


def failures(file, check):
    """Run `check` on every line, so that one failure does not hide the rest."""
    found, cases = {}, [json.loads(line) for line in file.read_text().splitlines()]
    assert cases
    for case in cases:
        try:
            check(case)
        except (Exception, pytest.fail.Exception) as error:
            found[case["id"]] = f"{type(error).__name__}: {error}"
    return found


def decode(value):
    if isinstance(value, list):
        return [decode(item) for item in value]
    if isinstance(value, dict):
        return complex(decode(value["re"]), decode(value["im"]))
    return float(value) if isinstance(value, str) else value


def field_input(given):
    stype, shape = given["stype"], tuple(given["shape"])
    if stype == "scalar":
        return decode(given["dense"])
    if "dense" in given:
        return sd.array(np.array(decode(given["dense"]), given["dtype"]).reshape(shape), stype=stype)
    data = np.array(decode(given["data"]), given["dtype"])
    if stype == "csr":
        return sd.csr((data, given["indices"], given["indptr"]), shape=shape)
    return sd.row_sparse((data, given["indices"]), shape=shape)


def non_zeros(x):
    if x.stype == "row_sparse":
        slots, columns = x.data.nonzero()
        return x.indices[slots], columns, x.data[slots, columns]
    entries = (x.T if x.transposed else x).to_scipy().tocoo()
    rows, columns = entries.coords[:: -1 if x.transposed else 1]
    kept = [k for k in np.lexsort((columns, rows)) if entries.data[k] != 0]
    return rows[kept], columns[kept], entries.data[kept]


def check_field_case(case):
    def run():
        return evaluate(case["expr"], {name: field_input(given) for name, given in case["inputs"].items()})

    expect = case["expect"]
    if "error" in expect:
        with pytest.raises(Exception, match=re.escape(expect["error"])):
            run()
        return
    result = sd.asarray(run())
    assert (result.dtype, result.shape) == (expect["dtype"], tuple(expect["shape"]))
    if "entries" in expect:
        rows, columns, values = non_zeros(result)
        assert list(zip(rows, columns, strict=True)) == [(i, j) for i, j, _ in expect["entries"]]
        np.testing.assert_allclose(values, [decode(value) for _, _, value in expect["entries"]], rtol=1e-6)
        return
    assert_canonical(result)
    expected = np.array(decode(expect["dense"]), expect["dtype"]).reshape(expect["shape"])
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(result.to_numpy(), expected, rtol=1e-6)
    else:
        np.testing.assert_array_equal(result.to_numpy(), expected)


def test_field_cases(shared, path):
    assert failures(shared / "cases/field.jsonl", check_field_case) == {}


def check_mxnet_case(case):
    if is_update(case["op"]):  # The tests of the optimizers replay these.
        return
    inputs = [recorded_array(given) for given in case["inputs"]]
    wanted = [(x, grad) for x, grad in zip(inputs, case.get("grads", ()), strict=False) if grad is not None]
    for x, _ in wanted:
        x.attach_grad()
    with sd.record():
        result = translate(case["op"])(*inputs, **case["attrs"])
    expected = np.array(case["output"]["dense"], float)
    assert result.shape == expected.shape or (result.shape, expected.shape) == ((), (1,))
    np.testing.assert_allclose(result.to_numpy().astype(float), expected, rtol=1e-4, atol=1e-9)
    if wanted:
        result.backward(recorded_array(case["out_grad"]).reshape(result.shape))
    for x, grad in wanted:
        expected = np.array(grad["dense"], float)  # null, where there is nothing to compare, becomes nan
        known = ~np.isnan(expected)
        np.testing.assert_allclose(x.grad.to_numpy()[known], expected[known], rtol=1e-4, atol=1e-9)


def test_mxnet_values_and_gradients(shared):
    assert failures(shared / "mxnet-1.9.1/values.jsonl", check_mxnet_case) == {}


def test_three_times_mxnets_sparse_coverage(shared):
    coverage = measure(shared / "mxnet-1.9.1/dispatch.csv")
    assert coverage.failures == []
    assert coverage.ours >= 3 * coverage.theirs > 0
