"""The ``profile`` command and the pytest marker."""

import io
import json
import re
import sys
import tracemalloc

import attrs
import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.cli import main
from sparsedispatch.tools import profiler

from .support.memory import array_memory
from .support.programs import ROOT, python
from .test_docs import BLOCK

START = "import sys, sparsedispatch as sd\nx = sd.eye(100)\n"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Profile lines that follow `START`, and return the exit status, the JSON report and the output."""
    monkeypatch.chdir(tmp_path)

    def profile(lines, *options, arguments=()):
        (tmp_path / "job.py").write_text(START + lines)
        status = main(["profile", "--json", "out.json", *options, "job.py", *arguments])
        return status, json.loads((tmp_path / "out.json").read_text()), capsys.readouterr()

    return profile


def counts(report):
    return [
        (site["site"], site["calls"], site["fallbacks"], site["densified_bytes"]) for site in report["sites"]
    ]


def test_sites_are_listed_by_bytes_made_dense(run):
    lines = "for _ in range(3): x + x\nsd.cos(x.astype('float32'))\nfor _ in range(2): sd.exp(x)\n"
    status, report, output = run(lines)
    assert status == 0
    assert counts(report) == [("job.py:5", 2, 2, 160_000), ("job.py:4", 2, 1, 40_000), ("job.py:3", 3, 0, 0)]
    assert (report["calls"], report["fallbacks"], report["densified_bytes"]) == (7, 3, 200_000)
    assert [line.split()[0] for line in output.out.splitlines()[2:5]] == ["job.py:5", "job.py:4", "job.py:3"]
    assert "job.py:5: exp(csr float64[100, 100]) made 156 KiB dense: exp(0) is 1" in output.out
    spent = sum(sum(part["seconds"].values()) for part in report["timeline"]["slices"])
    assert spent == pytest.approx(report["seconds"])


def test_the_script_runs_as_under_python(run, tmp_path):
    (tmp_path / "neighbour_of_job.py").touch()
    (tmp_path / "elsewhere").mkdir()
    lines = """import os, pickle, neighbour_of_job
class Own: pass
pickle.dumps(Own())
print(__name__, os.path.basename(__file__), sys.argv)
os.chdir("elsewhere")
"""
    before = sys.modules["__main__"], sys.argv[:], sys.path[:]
    status, _, output = run(lines, arguments=["--html", "a b", "--", "-h"])
    assert (status, output.out.splitlines()[0]) == (
        0,
        "__main__ job.py ['job.py', '--html', 'a b', '--', '-h']",
    )
    assert (sys.modules["__main__"], sys.argv, sys.path) == before


@pytest.mark.parametrize(
    ("ending", "expected", "message"),
    [
        ("1 / 0", 1, "ZeroDivisionError"),
        ("sys.exit(3)", 3, ""),
        ("sys.exit('no input')", 1, "no input"),
        ("sys.exit()", 0, ""),
        ("raise type('Mute', (Exception,), {'__str__': lambda self: 1 / 0})", 1, "Mute"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
    ],
)
def test_it_reports_however_the_script_ends(run, ending, expected, message):
    status, report, output = run(f"sd.exp(x)\n{ending}\n")
    assert (status, report["exit_status"], report["fallbacks"]) == (expected, expected, 1)
    assert "job.py:3" in output.out and message in output.err and "cli/" not in output.err
    assert "runpy" not in output.err


@pytest.mark.parametrize("setting", ["densify_limit=10**4", "fallback='raise'"])
def test_a_refused_call_is_listed(run, setting):
    status, report, output = run(f"with sd.config({setting}): x + x; x + 1\n")
    assert (status, report["fallbacks"], report["densified_bytes"], report["refused_bytes"]) == (
        1,
        1,
        0,
        80_000,
    )
    assert sum(part["refused"] for part in report["timeline"]["slices"]) == 1
    assert "job.py:3: add(csr float64[100, 100], dense int64[]) was refused 78.1 KiB" in output.out


@pytest.mark.parametrize(("limit", "expected"), [("0", 1), ("1", 1), ("2", 0)])
def test_the_gate_counts_fallbacks_and_fill_ins(run, limit, expected):
    status, _, output = run("sd.exp(x)\nx * ([float('nan')] * 100)\n", "--max-fallbacks", limit)
    assert (status, "--max-fallbacks" in output.err) == (expected, bool(expected))


@pytest.mark.parametrize(
    "arguments", [["absent.py"], ["--html", "no/folder.html", "job.py"], ["--html", "job.py", "job.py"]]
)
def test_bad_paths_are_refused_before_the_run(arguments, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.py").write_text("print('ran')")
    assert main(["profile", *arguments]) == 1
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n"), (tmp_path / "job.py").read_text()) == ("", 1, "print('ran')")


def test_the_gate_holds_for_a_status_that_wraps_to_zero(run):
    assert run("sd.exp(x)\nsys.exit(256)\n", "--max-fallbacks", "0", "--")[0] == 1


def test_a_script_may_close_its_output(run, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    status, _, output = run("sd.exp(x)\nsys.stdout.close()\n")
    assert status == 0 and "job.py:3" in output.err


def test_threads_are_covered_and_waited_for(tmp_path):
    lines = """import concurrent.futures, threading, time
def work():
    time.sleep(0.3)
    for _ in range(100): sd.exp(x)
threading.Thread(target=work).start()
pool = concurrent.futures.ThreadPoolExecutor(2)
for _ in range(3): pool.submit(work)
"""
    (tmp_path / "job.py").write_text(START + lines)
    python("-m", "sparsedispatch", "profile", "--json", "out.json", "job.py", cwd=tmp_path, timeout=120)
    assert counts(json.loads((tmp_path / "out.json").read_text())) == [("job.py:6", 400, 400, 32_000_000)]


def test_threads_pickle_the_scripts_functions_after_its_last_line(run):
    lines = """import pickle, threading, time
def work():
    time.sleep(0.1)
    print(pickle.loads(pickle.dumps(work)) is work)
threading.Thread(target=work).start()
sys.exit(2)
"""
    status, _, output = run(lines)
    assert (status, output.out.split()[0]) == (2, "True")


def test_memory_does_not_grow_with_the_calls(monkeypatch):
    with sd.trace() as calls:
        sd.eye(2) * 2
    clock = iter(np.arange(30_000) / 100)
    monkeypatch.setattr(profiler, "perf_counter", lambda: float(next(clock)))
    profile, sizes = profiler.Profile(), []
    tracemalloc.start()
    try:
        for count in (1000, 19_000):
            for k in range(count):
                profile.add(attrs.evolve(calls.events[0], reason=f"multiply(0, {k}) is 0"))
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert profile.total("calls") == 20_000 and len(profile.slices) <= profiler.SLICES
    assert sizes[1] - sizes[0] < 50_000


def test_the_guide_finds_the_line_and_then_runs_in_megabytes(tmp_path, monkeypatch, capsys):
    guide = (ROOT / "docs" / "dense-copies.md").read_text()
    monkeypatch.chdir(tmp_path)
    for title, code in BLOCK.findall(guide):
        (tmp_path / (title or "untitled")).write_text(code)
    broken, fixed, _ = (line.split() for line in re.findall(r"^\$ sparsedispatch (.*)", guide, re.MULTILINE))
    before = sd.get_config()
    try:
        assert main(broken) == 1
    finally:
        sd.set_config(**before)
    note = re.search(r"^topics.py:8: [^`]*", guide, re.MULTILINE)[0]
    assert " ".join(note.split()) in capsys.readouterr().out
    (line,) = (code for _, code in BLOCK.findall(guide) if "set_config" in code and code.count("\n") == 1)
    script = tmp_path / "topics.py"
    script.write_text(script.read_text().replace("as sd\n", f"as sd\n{line}"))
    try:
        with array_memory() as readings:
            assert main(fixed) == 0
    finally:
        sd.set_config(**before)
    assert 12e6 < max(readings) < 50e6


def test_the_marker(tmp_path):
    tests = """import pytest, threading
@pytest.mark.max_fallbacks(1)
def test_within(): sd.exp(x)
@pytest.mark.max_fallbacks(n=1)
def test_past(): sd.exp(x); sd.exp(x)
@pytest.mark.max_fallbacks
def test_in_a_thread(): t = threading.Thread(target=lambda: x + 1); t.start(); t.join()
@pytest.mark.max_fallbacks(-1)
def test_misused(): pass
def test_unmarked(): sd.exp(x)
"""
    (tmp_path / "test_job.py").write_text(START + tests)
    done = python("-m", "pytest", "-rA", "--strict-markers", cwd=tmp_path, check=False)
    outcomes = {
        line.split()[1].partition("::")[2]: line.split()[0]
        for line in done.stdout.splitlines()
        if ".py::" in line
    }
    passed = {name for name, outcome in outcomes.items() if outcome == "PASSED"}
    assert (passed, len(outcomes)) == ({"test_within", "test_unmarked"}, 5)
    assert "fallbacks: 2, but max_fallbacks is 1" in done.stdout and "test_job.py:7: exp(csr" in done.stdout


def test_the_plugin_does_not_import_the_package():
    python("-c", "import sys, pytest_sparsedispatch; assert not {'sparsedispatch', 'numpy'} & {*sys.modules}")
