"""Running Python that is given as text."""

import subprocess
import sys
from pathlib import Path

import numpy as np

import sparsedispatch as sd

ROOT = Path(__file__).resolve().parents[2]


def evaluate(source, names):
    """Run lines over `sd`, `np` and `names`, and return the value of the last."""
    *statements, last = source.strip().splitlines()
    scope = {"sd": sd, "np": np, **names}
    exec("\n".join(statements), scope)
    return eval(last, scope)


def python(*arguments, check=True, cwd=ROOT, **options):
    """Run a fresh interpreter, and return the finished process with its output as text."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
