"""The shape of the package: its layers, and what importing it loads."""

import ast
import graphlib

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
    {"__main__"},
]
RANK = {name: rank for rank, names in enumerate(LAYERS) for name in names}
FILES = {
    file.relative_to(ROOT).with_suffix("").parts[: -1 if file.stem == "__init__" else None]: file
    for file in (ROOT / "sparsedispatch").rglob("*.py")
}


def statements(node):
    """Yield the nodes that run, inside functions too, and so none under ``if TYPE_CHECKING``."""
    yield node
    only_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if only_types else ast.iter_child_nodes(node):
        yield from statements(child)


def imported(file):
    """Return the modules of the package that a file imports."""
    package, names = file.relative_to(ROOT).parts[:-1], []
    for node in statements(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            names += [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            names += [(*base, a.name) if (*base, a.name) in FILES else base for a in node.names]
    return {name for name in names if name in FILES}


IMPORTS = {module: imported(file) for module, file in FILES.items()}


def test_imports_point_one_way():
    edges = [(a, b) for a, targets in IMPORTS.items() for b in targets if len(a) > 1 and len(b) > 1]
    assert len(edges) > len(FILES)
    assert [(a, b) for a, b in edges if RANK[b[1]] > RANK[a[1]]] == []


def test_there_is_no_import_cycle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(FILES)


def test_small_work_loads_no_compiler_and_no_extra():
    code = """
import sys, sparsedispatch as sd
assert (sd.eye(3) + sd.eye(3)).nnz == 3
print(*{name.partition(".")[0] for name in sys.modules})
"""
    assert not {"numba", "llvmlite", "dask", "torch", "tqdm"} & set(python("-c", code).stdout.split())
