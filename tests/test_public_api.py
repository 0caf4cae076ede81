"""The public names, as programs, type checkers and the reference see them."""

import inspect
import pkgutil
import re

import pytest

import sparsedispatch as sd
from scripts import api_reference

from .support.programs import python

PROGRAM = """
from typing import assert_type
import numpy as np
import sparsedispatch as sd
from sparsedispatch import Array, matmul

x = sd.random((4, 4), seed=0)
assert_type(-(2 * x + x) @ np.ones(4) ** 2, Array)
assert_type((x > 0) & (x == x), Array)
assert_type(x.T[0].sum(axis=0).astype("float32").cumsum(), Array)
assert_type(matmul(sd.exp(x), sd.sum(x, axis=0)), Array)
assert_type(x.nonzero(), tuple[Array, ...])
assert_type(x.nnz, int)
x += x
sd.optim.SGD([x], lr=0.1)
sd.exp(x).nzz  # mistake
sd.epx(x)  # mistake
text: str = x * x  # mistake
"""


def test_all_lists_every_public_name_and_no_internal_module():
    own_modules = {found.name for found in pkgutil.iter_modules(sd.__path__)}
    named = {name for name in vars(sd) if name[0] != "_" and not name.endswith("_ipython_extension")}
    assert named - own_modules == set(sd.__all__) - own_modules
    assert [name for name in sd.__all__ if inspect.ismodule(getattr(sd, name))] == ["optim", "rules"]
    assert {"Array", "add", "load", "where", "PlanError"} <= set(sd.__all__)
    for name in own_modules & vars(sd).keys():
        assert getattr(sd, name).__name__ == f"sparsedispatch.{name}"


def test_every_public_operator_is_a_registered_one():
    public = (getattr(sd, name) for name in sd.__all__)
    assert {op for op in public if isinstance(op, sd.Operator)} <= set(sd.operators().values())


def test_a_type_checker_knows_the_results_and_finds_mistakes(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    found = python("-m", "mypy", tmp_path / "program.py", check=False).stdout
    reported = list(map(int, re.findall(r"program.py:(\d+): error", found)))
    assert reported == [k for k, line in enumerate(PROGRAM.splitlines(), 1) if "# mistake" in line], found


def test_the_reference_is_current():
    pytest.importorskip("dask")
    pytest.importorskip("torch")
    assert api_reference.PAGE.read_text("utf-8") == api_reference.render(), "run make docs"
