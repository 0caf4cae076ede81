"""Render docs/operators.md from the registry.

Usage: python -m scripts.operator_reference
"""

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

Operators that decide alike share a section. Its table is for a typical call on matrices of one shape:
scalars, broadcasting, lazy transposes and `stype=` change decisions as [Dispatch](dispatch.md) describes,
and `sd.infer` or `sparsedispatch explain` answers for any call.
"""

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
    return f"- `{prefix}{signature(op)}`: {op.summary}" + f" Also {', '.join(aliases)}." * bool(aliases)


def render(operators: Iterable[sd.Operator]) -> str:
    alike: dict[Table, list[sd.Operator]] = defaultdict(list)
    for op in sorted(set(operators), key=lambda op: op.name):
        alike[tuple((stypes, found.stype, found.mode) for stypes, found in storage_table(op))].append(op)
    sections = [_INTRODUCTION]
    for table, ops in alike.items():
        title = ", ".join(op.name for op in ops[:6]) + f" and {len(ops) - 6} more" * (len(ops) > 6)
        sections.append("\n".join([f"## {title}\n", *map(_entry, ops), "", *_outcomes(table), ""]))
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(render(sd.operators().values()))
