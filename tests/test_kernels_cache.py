"""A Numba cache that is damaged, out of date or cannot be written costs time and nothing else."""

import os
import re

import pytest

from .support.programs import ROOT, python

PROGRAM = """
from sparsedispatch.backends.numba.jit import kernel

@kernel
def double(x):
    return 2 * x

{before}
print(double(21), "hit" if double.stats.cache_hits else "miss")
"""


def output(folder, *arguments):
    environment = {
        **os.environ,
        **dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(folder / "cache")),
        "PYTHONPATH": str(ROOT),
    }
    done = python("-B", *arguments, env=environment, cwd=folder)
    assert done.stderr == ""
    return done.stdout.strip()


def run(folder, before=""):
    program = folder / "program.py"
    if not program.exists():  # Another source would empty the cache.
        program.write_text(PROGRAM.format(before=before))
    return output(folder, program)


def test_a_change_to_a_callee_in_another_file_is_noticed(tmp_path):
    package = tmp_path / "package"
    (package / "inner").mkdir(parents=True)
    (package / "inner" / "__main__.py").write_text(
        "from .steps import (\n    times,\n)" + PROGRAM.format(before="").replace("2 * x", "times(x)")
    )
    (package / "inner" / "steps.py").write_text(
        "from sparsedispatch.backends.numba.jit import helper\nfrom .. import constants\n"
        "@helper\ndef times(x):\n    return constants.FACTOR * x\n"
    )
    seen = []
    for factor in (2, 2, 3):
        (package / "constants.py").write_text(f"FACTOR = {factor}")
        seen.append(output(tmp_path, "-m", "package.inner"))
    assert seen == ["42 miss", "42 hit", "63 miss"]


def test_no_folder_can_be_made(tmp_path):
    for name in ("cache", "__pycache__"):  # Files in the way stop even root.
        (tmp_path / name).touch()
    assert run(tmp_path) == "42 miss"


def test_the_folder_goes_after_import(tmp_path):
    before = "import os, shutil; shutil.rmtree(os.environ['HOME']); open(os.environ['HOME'], 'w').close()"
    assert run(tmp_path, before) == "42 miss"


def zero_the_code(data):
    start = len(data) // 16
    return data[:start] + bytes(512) + data[start + 512 :]


@pytest.mark.parametrize("damage", [lambda data: b"cnowhere\nnothing\n.", lambda data: b"", zero_the_code])
def test_damage_is_a_miss_and_is_mended(tmp_path, damage):
    assert run(tmp_path) == "42 miss"
    [file] = (tmp_path / "cache").rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(tmp_path), run(tmp_path)] == ["42 miss", "42 hit"]


CLOSURES = """
import sys
from sparsedispatch.backends.numba.jit import kernel

def times(factor):
    @kernel
    def scaled(x):
        return factor * x
    return scaled

for factor, x in zip(sys.argv[1::2], sys.argv[2::2]):
    scaled = times(int(factor))
    print(scaled(eval(x)), "hit" if scaled.stats.cache_hits else "miss")
"""


def test_code_for_other_types_or_constants_is_never_run(tmp_path):
    """Each is compiled by a process of its own, so that Numba would give them all one symbol."""
    (program := tmp_path / "program.py").write_text(CLOSURES)
    calls = [("2", "7"), ("3", "7"), ("2", "0.25")]
    assert [output(tmp_path, program, *call) for call in calls] == ["14 miss", "21 miss", "0.5 miss"]
    assert output(tmp_path, program, *sum(calls, ())).splitlines() == ["14 hit", "21 hit", "0.5 hit"]
    files = sorted((tmp_path / "cache").rglob("*.nbc"))
    contents = [file.read_bytes() for file in files]
    for file, content in zip(files, contents[1:] + contents[:1], strict=True):
        file.write_bytes(content)
    assert output(tmp_path, program, *sum(calls, ())).splitlines() == ["14 miss", "21 miss", "0.5 miss"]


def test_a_full_disk_leaves_no_file(tmp_path):
    pytest.importorskip("resource")
    assert (
        run(tmp_path, "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (512, 512))") == "42 miss"
    )
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == []


def test_numbas_internals_are_where_we_use_them():
    """If this fails, Numba has moved something, and backends/numba/internals.py must follow."""
    from numba.core import caching, dispatcher

    from sparsedispatch.backends.numba import internals

    def double(x):
        return 2 * x

    class Kept(dict):
        load, save = dict.get, dict.__setitem__

    kept = Kept()
    missed = []
    first, second = (internals.cached(double, lambda folder: kept, missed.append) for _ in range(2))
    assert (first(21), len(kept), len(missed)) == (42, 1, 1)
    assert (second(21), len(second.stats.cache_hits), len(missed)) == (42, 1, 1)
    assert {"_load_overload", "_save_overload", "_index_key"} <= set(dir(caching.FunctionCache))
    assert hasattr(dispatcher.Dispatcher, "_compile_for_args")


def test_numbas_code_generator_has_the_methods_that_our_intrinsics_call():
    from numba.core.base import BaseContext

    sources = (path.read_text() for path in (ROOT / "sparsedispatch/backends/numba").glob("*.py"))
    called = {name for source in sources for name in re.findall(r"\bcontext\.(\w+)\(", source)}
    assert "make_array" in called
    assert called <= set(dir(BaseContext))


def test_one_module_alone_imports_numbas_internals():
    private = re.compile(r"^\s*(from|import) numba\.(core|np|cpython)\b", re.MULTILINE)
    users = [
        path.name for path in (ROOT / "sparsedispatch").rglob("*.py") if private.search(path.read_text())
    ]
    assert users == ["internals.py"]
