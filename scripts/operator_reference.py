"""Render docs/operators.md from the registry.

Usage: python -m scripts.operator_reference
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import sparsedispatch as sd
from sparsedispatch.cli.decisions import signature
from sparsedispatch.core.infer import storage_table

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"

_INTRODUCTION = """# Operators

<!-- Rendered from the registry by `make docs`. -->

Operators have NumPy's names and arguments. Each is `sd.operators()[name]`; those shown with `sd.` are also
functions, work through `np.name(x)` where NumPy has the name, and are methods where `ndarray` has them. All
take `stype=` to ask for the result's storage type, and `out=` to write to an Array.
[Selection](selection.md) says more about `where`, `pick`, `index_copy` and indexing.

Within a family, operators that decide alike share a table. It is for a typical call on matrices of one shape:
scalars, broadcasting, lazy transposes and `stype=` change decisions as [Dispatch](dispatch.md) describes,
and `sd.infer` or `sparsedispatch explain` answers for any call. [Staying sparse](staying-sparse.md) has the
decisions for csr_fill.
"""

# The parts of the `ops` package. Each imports only from those before it, so the first to hold an operator
# is the one that declares it.
_FAMILIES = {
    "storage": "Storage and stored values",
    "elementwise": "Element-wise",
    "where": "Choosing by a condition",
    "shapes": "Shapes",
    "reductions": "Reductions",
    "products": "Products",
    "indexing": "Indexing",
}
_OPTIMIZER_STEPS = "Optimizer steps"
_INTERNAL = "Internal operators"
_NOTES = {
    _INTERNAL: "Subscripts, constructors and gradients call these. Traces and plans show their names.",
    _OPTIMIZER_STEPS: "`sd.optim` calls these. Traces and plans show their names.",
}

Table = tuple[tuple[tuple[str, ...], str, str], ...]


def _outcomes(table: Table) -> Iterator[str]:
    """Yield one row for each outcome, with the operands that lead to it."""
    operands = defaultdict(list)
    for stypes, stype, mode in table:
        operands[stype, mode].append(", ".join(stypes))
    yield "| operands | result | mode |\n|---|---|---|"
    for (stype, mode), found in operands.items():
        listed = "; ".join(found) if len(found) <= 27 else f"{len(found)} combinations"
        yield f"| {listed} | {stype} | {mode} |"


def _entry(op: sd.Operator) -> str:
    aliases = [f"`{name}`" for name, other in sd.operators().items() if other is op and name != op.name]
    prefix = "sd." if getattr(sd, op.name, None) is op else ""
    also = f" Also {', '.join(aliases)}." if aliases else ""
    return f"- `{prefix}{signature(op)}`: {op.summary}{also}"


def _families() -> dict[sd.Operator, str]:
    """Return the title of each public operator's family, in the order of the page."""
    modules = defaultdict(list)
    for name, module in sorted(sys.modules.items()):
        if name.startswith("sparsedispatch.ops."):
            modules[name.split(".")[2]].append(module)
    titles: dict[sd.Operator, str] = {}
    for part in dict.fromkeys([*_FAMILIES, *modules]):
        for value in (value for module in modules[part] for value in vars(module).values()):
            if isinstance(value, sd.Operator) and getattr(sd, value.name, None) is value:
                titles.setdefault(value, _FAMILIES.get(part, part.capitalize()))
    return titles


def _section(title: str, operators: Iterable[sd.Operator]) -> Iterator[str]:
    alike: dict[Table, list[sd.Operator]] = defaultdict(list)
    for op in operators:
        alike[tuple((stypes, found.stype, found.mode) for stypes, found in storage_table(op))].append(op)
    yield f"## {title}"
    if title in _NOTES:
        yield _NOTES[title]
    for table, ops in alike.items():
        yield "\n".join(map(_entry, ops))
        yield "\n".join(_outcomes(table))


def render(operators: Iterable[sd.Operator]) -> str:
    titles = _families()
    families: dict[str, list[sd.Operator]] = {title: [] for title in (*titles.values(), *_NOTES)}
    for op in sorted(set(operators), key=lambda op: op.name):
        families[titles.get(op, _OPTIMIZER_STEPS if op.name.endswith("_update") else _INTERNAL)].append(op)
    links = (f"[{title}](#{title.lower().replace(' ', '-')})" for title in families)
    blocks = [block for title, ops in families.items() for block in _section(title, ops)]
    return "\n\n".join([_INTRODUCTION.rstrip(), "Families: " + ", ".join(links) + ".", *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(sd.operators().values()))
