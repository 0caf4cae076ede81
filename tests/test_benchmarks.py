"""The benchmark harness: its check of agreement can fail, and it reports what it could not run."""

import operator
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedispatch as sd
from benchmarks import __main__ as command
from benchmarks import publish, small_calls, spellings, sweep
from benchmarks.agreement import agree
from benchmarks.calls import Operands, calls_of
from benchmarks.cases import CASES
from benchmarks.libraries import Stateful, ours, with_scipy
from benchmarks.workloads import RowBlock, Source

DENSE = np.array([[0, 0, 0], [1, np.nan, 3], [0, 0, 0], [4, 0, 6]], "f4")
FORMS = [np.asarray, sp.csr_array, lambda x: RowBlock(x[[1, 3]], np.array([1, 3]), x.shape)]
WRONG_PEER = """
from benchmarks.libraries.with_scipy import VERSION, convert, export, set_threads
OPERATIONS = {"add": lambda a, b: a - b}
"""


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("other_form", FORMS)
def test_agreement_ignores_storage_and_rounding_alone(form, other_form):
    finite = np.nan_to_num(DENSE)
    assert agree(form(DENSE), other_form(DENSE * 1.00001))
    for wrong in (finite, DENSE[:, ::-1], DENSE[:, :2], DENSE * np.float32([1, 1, 1.01])):
        assert not agree(form(DENSE), other_form(wrong))


def test_a_wrong_peer_fails_the_run_and_a_missing_one_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "wrong_peer.py").write_text(WRONG_PEER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(command.MODULES, "PyTorch", "wrong_peer")
    monkeypatch.setitem(command.MODULES, "MKL", "not_installed")
    page = tmp_path / "page.md"
    page.write_text("above\n<!-- begin main -->\nstale\n<!-- end main -->\nbelow\n")
    options = ["--peers", "scipy", "pytorch", "mkl", "--seconds", "0.001", "--publish", str(page)]
    assert command.main(["dispatch", *options]) == 1
    assert "dispatch, main: PyTorch disagrees" in capsys.readouterr().err
    text = page.read_text()
    assert text.startswith("above\n") and text.endswith("below\n") and "stale" not in text
    assert "s | disagrees | missing |" in text
    assert "20 x 20" in "".join(ElementTree.parse(tmp_path / "page.svg").getroot().itertext())


@pytest.mark.parametrize("path", ["small"], indirect=True)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_case_runs_and_agrees_with_scipy(path, case):
    operands, results = case.inputs(Source(scale=0.002)), []
    for library in (ours, with_scipy):
        if operation := library.OPERATIONS.get(case.operation):
            result = (operation.prepare if isinstance(operation, Stateful) else operation)(
                *map(library.convert, operands)
            )
            results.append(library.export(result() if isinstance(operation, Stateful) else result))
    assert not case.traffic or case.traffic(results[0], *operands) > 0
    assert all(agree(results[0], other) for other in results[1:])


def test_the_chart_counts_a_case_as_ahead_only_beyond_the_noise():
    svg = ElementTree.fromstring(publish.chart([("`a < b`", 0.5), ("c", 0.9), ("d", 1.1), ("e", 9)]))
    behind, under, over, ahead = [bar.get("fill") for bar in svg.findall("{*}rect")[1:]]
    assert under == over and len({behind, over, ahead}) == 3


def test_the_sweep_finds_scipys_spellings_and_reports_what_is_behind(capsys):
    options = ["--sizes", "tiny", "--seconds", "0", "--all"]
    sweep.main(["add", "sum", "vstack", "getitem", "eliminate_zeros", "norm", "softmax", *options])
    text = capsys.readouterr().out
    for label in ("add(csr, csr.T)", "sum(row_sparse, axis=0)", "vstack(csr, csr)", "getitem(csr.T, [ix_])"):
        assert label in text
    assert "6 operators" in text and "sizes: softmax\n" in text and "in geometric mean" in text
    assert sweep.main(["softmax", *options]) == 2
    rows = [sweep.Row("", "", *times) for times in [(1, 1.2), (1, 1.05), (1e-6, 9e-6), (1e-6, 20e-6)]]
    assert [row.is_behind for row in rows] == [True, False, False, True]


@pytest.mark.parametrize("op", [*spellings._RECIPES, sd.block, sd.relu], ids=lambda op: op.name)
def test_each_recipe_gives_our_values(op):
    operands = Operands("csr", (12, 12), 40)
    with sd.config(fallback="ignore"):
        assert any(
            sweep.equivalents(call, spellings.spellings(op), operands) for call in calls_of(op, operands)
        )


def test_small_calls_are_timed_and_a_miss_fails(monkeypatch, capsys):
    assert small_calls.main(["--seconds", "0"]) in (0, 3)
    assert "conjugate_gradients(K, b)" in capsys.readouterr().out
    monkeypatch.setattr(small_calls, "GROUPS", [small_calls.Group("no time", lambda theirs: 0, ["V + V"])])
    assert small_calls.main(["--seconds", "0"]) == 3


def test_the_sweep_takes_no_spelling_that_gives_other_values():
    operands = Operands("csr", (8, 8), 20)
    call = calls_of(sd.add, operands)[0]
    found = sweep.equivalents(call, [operator.sub, operator.add], operands)
    assert found == [(operator.add, False)]


def test_the_sweep_tells_which_spellings_would_not_fit_in_memory():
    def listing(x, key):
        return np.indices(x[key].shape)

    assert sweep._stays_sparse(operator.getitem, sd.operators()["getitem"], "csr", "getitem(csr, [a:b])")
    assert not sweep._stays_sparse(listing, sd.operators()["getitem"], "csr", "getitem(csr, [a:b])")
