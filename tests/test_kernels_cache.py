"""A Numba cache that is damaged, out of date or cannot be written costs time and nothing else."""

import os
import shutil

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


@pytest.mark.parametrize(
    ("suffix", "damage"), [("nbi", lambda data: b"cnowhere\nnothing\n."), ("nbc", zero_the_code)]
)
def test_damage_is_a_miss_and_is_mended(tmp_path, suffix, damage):
    assert run(tmp_path) == "42 miss"
    [file] = (tmp_path / "cache").rglob(f"*.{suffix}")
    file.write_bytes(damage(file.read_bytes()))
    assert [run(tmp_path), run(tmp_path)] == ["42 miss", "42 hit"]


def test_code_saved_for_other_types_is_not_run(tmp_path):
    assert run(tmp_path, "double(0.5)") == "42 miss"
    for_floats, for_integers = sorted((tmp_path / "cache").rglob("*.nbc"))
    shutil.copy(for_floats, for_integers)
    assert run(tmp_path).split()[0] == "42"
