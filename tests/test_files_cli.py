"""The info and convert commands."""

import re

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.cli import main
from sparsedispatch.io.files import load_any

from .support import files
from .support.checks import assert_equals

MATRIX = np.array([[1, np.nan, 2], [0, 0, 0], [0, np.inf, 0], [0, 0, 0]])


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Run a command in an empty folder, and return its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(arguments)), *capsys.readouterr())


def facts(output):
    return dict(re.findall(r"(?m)^  (\S.*?)  +(.*)", output))


def test_info(run):
    sd.save("x.mtx", sd.array(MATRIX, stype="csr"))
    status, output, errors = run("info", "x.mtx")
    assert (status, errors) == (0, "")
    assert facts(output) == {
        "shape": "4 x 3",
        "dtype": "float64",
        "storage": "csr",
        "stored": "4 (33.3% of the elements)",
        "non-zero": "4",
        "non-finite": "2",
        "row length": "min 0, median 0.5, mean 1, max 3; 2 empty",
        "as dense": "96 bytes",
        "as row_sparse": "56 bytes",
        "as csr": "68 bytes",
    }


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr", "transposed"])
def test_info_gives_the_bytes_that_a_conversion_takes(run, stype):
    x = sd.array(MATRIX.T, stype="csr").T if stype == "transposed" else sd.array(MATRIX, stype=stype)
    sd.save("x.npz", x)
    found = facts(run("info", "x.npz")[1])
    for target in ("dense", "row_sparse", "csr"):
        assert found[f"as {target}"] == f"{(x if target == x.stype else x.tostype(target)).nbytes} bytes"


def test_info_on_odd_arrays(run):
    tall = sd.row_sparse(([[1.0, 2]], [5]), shape=(40_000_000_000, 2))
    sd.save("x.npz", {"tall": tall, "more": [sd.array(1), sd.zeros((0, 2), stype="csr"), np.empty((2, 0))]})
    status, output, _ = run("info", "x.npz")
    assert (status, re.findall(r"(?m)^(\S+):$", output)) == (0, ["tall", "more/0", "more/1", "more/2"])
    assert "39999999999 empty" in output
    assert "640000000000 bytes (596 GiB)" in output


@pytest.mark.parametrize(("name", "data"), files.samples().items(), ids=files.samples())
def test_every_format_is_described_and_converted(run, tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert "non-finite" in run("info", name)[1]
    assert run("convert", name, "out.npz") == (0, "Wrote out.npz\n", "")
    assert files.contents(sd.load("out.npz")) == files.contents(load_any(name))


def test_libsvm_goes_to_other_formats_and_back(run, tmp_path):
    (tmp_path / "in").write_bytes(files.LIBSVM)
    assert run("convert", "in", "a.npz")[0] == run("convert", "a.npz", "b.libsvm.xz")[0] == 0
    assert files.contents(sd.read_libsvm("b.libsvm.xz")) == files.contents(sd.read_libsvm("in"))
    assert "X alone" in run("convert", "in", "c.mtx", "--zero-based", "--n-features", "9")[1]
    assert_equals(sd.load("c.mtx"), sd.read_libsvm("in", 9, True).X.to_numpy())
    run("convert", "in", "y.npz", "--array", "y")
    assert_equals(sd.load("y.npz"), np.array([1, -1, 0.25]))


def test_weights_and_lines_of_counts(run, tmp_path):
    (tmp_path / "weighted").write_text("1:2.5 3:4\n")
    assert run("convert", "weighted", "a.npz", "--weights")[0] == run("convert", "a.npz", "b.svm")[0] == 0
    assert (tmp_path / "b.svm").read_text() == "1:2.5 3:4\n"
    (tmp_path / "counted").write_text("1 9 4\n2 1:1\n")
    assert re.findall(r"shape +(.*)", run("info", "counted")[1]) == ["1 x 9", "1 x 4"]


@pytest.mark.parametrize("data", [b"", b"\n \n", files.PACKERS["gz"](b"")])
def test_an_empty_file_is_libsvm_with_no_rows(run, tmp_path, data):
    (tmp_path / "rows").write_bytes(data)
    assert (sd.read_libsvm("rows").X.shape, list(sd.iter_libsvm("rows", 1, 1))) == ((0, 0), [])
    assert re.findall(r"shape +(.*)", run("info", "rows")[1]) == ["0 x 0", "0"]
    with pytest.raises(ValueError, match=r"empty.*read_libsvm"):
        sd.load("rows")
    (tmp_path / "rows").rename("cut.npz")
    assert "cut.npz: offset 0: the file is empty" in run("convert", "cut.npz", "out.npz")[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info bad.svm", "bad.svm: line 3: .*decimal comma"),
        ("convert bad.svm out.npz", "bad.svm: line 3: "),
        ("info absent", "absent"),
        ("info two.npz --multilabel", "not LIBSVM"),
        ("convert two.npz out.csv", "must end in"),
        ("convert two.npz out.mtx", "--array NAME: its arrays are 'a', 'b'"),
        ("convert two.npz out.svm", "needs labels"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(run, tmp_path, arguments, message):
    (tmp_path / "bad.svm").write_bytes(b"1 1:1\n\n1 1:1,5\n")
    sd.save("two.npz", {"a": MATRIX, "b": MATRIX})
    status, output, errors = run(*arguments.split())
    assert (status != 0, output) == (True, "")
    assert re.fullmatch(f".*{message}.*\n", errors)
    assert not list(tmp_path.glob("*out*"))


def test_a_csr_fill_is_described_with_its_fill_and_refused_as_text(tmp_path, capsys):
    x = sd.add(sd.array([[0, -1.0, 0], [0, 0, 0]], stype="csr"), [0, 1, np.inf], stype="csr_fill")
    sd.save(path := str(tmp_path / "z.npz"), x)
    assert main(["info", path]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert (
        "csr_fill with a row for a fill stored 1 (16.7% of the elements) non-zero 3 non-finite 2" in printed
    )
    assert main(["convert", path, str(tmp_path / "z.mtx")]) == 1
    assert "csr_fill" in capsys.readouterr().err and not (tmp_path / "z.mtx").exists()
