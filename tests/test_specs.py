"""The written-out rows in specs/."""

import builtins
import tomllib
from pathlib import Path

import numpy as np
import pytest

import sparsedispatch as sd

from .support.checks import assert_canonical
from .support.fills import with_fill
from .support.operands import Operand
from .support.programs import evaluate
from .support.registry import BUILT_IN

KEYS = {"why", "lhs", "rhs", "args", "kwargs", "call", "config", "out", "mode", "fill_in", "error", "match"}
ROWS = [
    pytest.param(name, row, id=f"{file.stem}-{name}-{number}")
    for file in sorted((Path(__file__).parents[1] / "specs").glob("*.toml"))
    for name, rows in tomllib.loads(file.read_text()).items()
    for number, row in enumerate(rows, 1)
]


def dense(table):
    values = np.array(table["values"], table.get("dtype"))
    return values.reshape(table.get("shape", values.shape))


def argument(value):
    if isinstance(value, list):
        return [argument(item) for item in value]
    if not isinstance(value, dict):
        return value
    values = dense(value)
    fill = np.array(value.get("fill", 0))
    stored = np.array(value.get("stored", values != fill), bool)
    if value["stype"] == "csr_fill":
        return with_fill(Operand(values, "csr", stored, value.get("transposed", False)), fill).build()
    return Operand(values, value["stype"], stored, value.get("transposed", False)).build()


def check(result, out):
    assert_canonical(result)
    expected = dense(out)
    assert (result.stype, result.shape, result.dtype) == (out["stype"], expected.shape, expected.dtype)
    assert result.nnz == out.get("nnz", result.nnz)
    if "fill" in out:
        np.testing.assert_allclose(
            result.fill_value.to_numpy(), np.array(out["fill"], float), 1e-6, strict=False
        )
        assert result.fill_value.shape == np.shape(out["fill"])
    assert result.transposed == out.get("transposed", False)
    if expected.dtype.kind in "fc":
        np.testing.assert_allclose(result.to_numpy(), expected, rtol=1e-6)
    else:
        np.testing.assert_array_equal(result.to_numpy(), expected)


def test_every_operator_has_a_row():
    assert {row.values[0] for row in ROWS if "out" in row.values[1]} == set(BUILT_IN)


@pytest.mark.parametrize(("name", "row"), ROWS)
def test_row(name, row, path):
    assert row["why"] and set(row) <= KEYS
    args = argument(row.get("args", [row[side] for side in ("lhs", "rhs") if side in row]))
    kwargs = {
        key: tuple(value) if key in ("axis", "axes", "shape") and isinstance(value, list) else argument(value)
        for key, value in row.get("kwargs", {}).items()
    }

    def run():
        with sd.config(**{"fallback": "ignore", **row.get("config", {})}):
            if "call" in row:
                return evaluate(row["call"], dict(zip("abcdefgh", args, strict=False)))
            return BUILT_IN[name](*args, **kwargs)

    if "error" in row:
        kind = next(
            getattr(m, row["error"]) for m in (sd, np.exceptions, builtins) if hasattr(m, row["error"])
        )
        with pytest.raises(kind, match=row["match"]):
            run()
        return
    with sd.trace() as calls:
        result = run()
    event = [event for event in calls.events if event.op == name][-1]
    assert event.mode == row["mode"]
    assert event.is_fallback == (row["mode"] == "Fallback" or row.get("fill_in", False))
    several = isinstance(row["out"], list)
    for part, out in zip(result, row["out"], strict=True) if several else [(result, row["out"])]:
        check(part, out)
