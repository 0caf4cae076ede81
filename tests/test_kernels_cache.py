"""A Numba cache that is damaged or cannot be written costs time and nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import sparsedispatch

PROGRAM = """
from sparsedispatch.kernels.compiled.jit import kernel

@kernel
def double(x):
    return 2 * x

{before}
print(double(21), "hit" if double.stats.cache_hits else "miss")
"""


def run(folder, before=""):
    program, text = folder / "program.py", PROGRAM.format(before=before)
    if not program.exists():  # A newer source file would empty the cache.
        program.write_text(text)
    environment = {
        **os.environ,
        **dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(folder / "cache")),
        "PYTHONPATH": str(Path(sparsedispatch.__file__).parent.parent),
    }
    done = subprocess.run([sys.executable, program], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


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
