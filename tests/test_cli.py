"""The explain, ops and demo commands."""

import re

import numpy as np
import pytest
import scipy.sparse

from sparsedispatch.cli import main

from .support.programs import python
from .support.registry import BUILT_IN


@pytest.mark.parametrize(
    ("arguments", "start", "part"),
    [
        ("multiply row_sparse dense", "Fallback", "0 * nan is nan.\nWith sd.set_config(keep_sparse=True)"),
        ("multiply row_sparse dense", "Fallback", 'same values. Pass stype="row_sparse"'),
        ("multiply row_sparse dense --stype row_sparse", "FComputeEx", "-> row_sparse"),
        ("multiply csr inf", "Fallback", "multiply(0, inf) is nan"),
        ("multiply csr -inf", "Fallback", "multiply(0, -inf) is nan"),
        ("multiply --stype csr csr dense", "FComputeEx", "-> csr"),
        ("multiply csr -2", "FComputeEx", "-> csr"),
        ("add csr csr --device gpu", "Fallback", "'gpu'"),
        ("matmul csr.T:float32[9,5] dense[5,2]", "FComputeEx", "-> row_sparse"),
        ("sum csr axis=0", "FComputeEx", "-> dense"),
    ],
)
def test_explain(arguments, start, part, capsys):
    assert main(["explain", *arguments.split()]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith(f"{start} ") and part in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("explain mulitply csr csr", "did you mean multiply"),
        ("explain add csr", "missing 1 required"),
        ("explain add csr coo", "'coo' is not a storage type"),
        ("explain add csr:text csr", "'text'"),
        ("explain sum csr axis=2", "axis 2 is out of bounds"),
        ("ops nothing", "no operator is named 'nothing'"),
        ("demo absent.mtx", "absent.mtx"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, capsys):
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_ops(capsys):
    assert main(["ops", "multiply"]) == 0
    rows = [line.split()[:4] for line in capsys.readouterr().out.splitlines()[3:]]
    assert len(rows) == 9 and ["row_sparse,", "dense", "dense", "Fallback"] in rows
    assert main(["ops"]) == 0
    assert {block.partition("(")[0] for block in capsys.readouterr().out.split("\n\n")} >= set(BUILT_IN)


def test_demo_on_a_real_matrix(shared):
    printed = python("-m", "sparsedispatch", "demo", shared / "data/mtx/bayer10.mtx.gz").stdout
    for part in ("compiled kernels", "fallbacks: 0", "The results agree.", "sparsedispatch  [[nan, 0.0]"):
        assert part in printed
    _, accelerator, arrays = re.split(r"^[12]\. ", printed, flags=re.MULTILINE)
    assert "sparsedispatch run" in accelerator and "On Arrays" in arrays
    assert all("matmul(csr " in part and "The results agree." in part for part in (accelerator, arrays))


def test_demo_on_a_rectangular_npz(tmp_path, capsys):
    scipy.sparse.save_npz(tmp_path / "x.npz", scipy.sparse.coo_array(np.arange(6).reshape(2, 3)))
    assert main(["demo", str(tmp_path / "x.npz")]) == 0
    assert "The results agree." in capsys.readouterr().out
