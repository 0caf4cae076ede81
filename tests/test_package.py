"""The shape of the package: its layers, and what importing it loads."""

import ast

from .support.programs import ROOT, python

LAYERS = [
    {"errors", "interrupts", "machine"},
    {"markup", "settings", "storage"},
    {"backends"},
    {"algorithms"},
    {"core"},
    {"ops", "rules"},
    {"autograd"},
    {"arrays"},
    {"planning"},
    {"optim", "io"},
    {"interop"},
    {"tools"},
    {"cli"},
    {"__init__", "__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}


def imported_parts(file, package):
    """Yield the top-level parts of the package that a file imports."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (a.name.split(".")[1] for a in node.names if a.name.startswith("sparsedispatch."))
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            for alias in node.names:
                full = (*base, *filter(None, (node.module or "").split(".")), alias.name)
                if full[0] == "sparsedispatch" and full[1] != "__version__":
                    yield full[1]


def test_imports_point_one_way():
    upward = []
    for file in (ROOT / "sparsedispatch").rglob("*.py"):
        parts = file.relative_to(ROOT).with_suffix("").parts
        upward += [(parts, part) for part in imported_parts(file, parts[:-1]) if RANK[part] > RANK[parts[1]]]
    assert upward == []


def test_small_work_loads_no_compiler_and_no_extra():
    code = """
import sys, sparsedispatch as sd
assert (sd.eye(3) + sd.eye(3)).nnz == 3
print(*{name.partition(".")[0] for name in sys.modules})
"""
    assert not {"numba", "llvmlite", "dask", "torch", "tqdm"} & set(python("-c", code).stdout.split())
