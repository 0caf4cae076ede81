"""Render docs/reference.md from the signatures and docstrings of the public names. It needs the extras.

Usage: python -m scripts.api_reference
"""

import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

import sparsedispatch as sd
from sparsedispatch import interop

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"

_INTRODUCTION = """# Reference

<!-- Rendered from the docstrings by `make docs`. -->

The public API is what this page and [Operators](operators.md) list, with `import sparsedispatch as sd`. Every
other module and name is internal, and may change."""

# The names of `sd`, by the part of the package that defines them. The last topic takes the rest.
_TOPICS = {
    "Arrays": ("arrays", "storage", "ops"),
    "Files": ("io",),
    "Gradients": ("autograd",),
    "Settings and errors": ("settings", "errors"),
    "Dispatch, traces and plans": (),
}
_ALIAS = re.compile(r"Return ``(sd|numpy)\.\w+\(self, \.\.\.\)``\.$")


def _is_ours(value: Any) -> bool:
    return getattr(value, "__module__", "").startswith("sparsedispatch")


def _arguments(function: Any) -> str:
    """Return a signature without `self` and annotations, whose text depends on the versions installed."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _prose(docstring: str | None) -> str:
    """Return a docstring as Markdown, in which its ``Args:`` are a list."""
    text, _, arguments = inspect.cleandoc(docstring or "").replace("``", "`").partition("Args:\n")
    arguments = re.sub(r"^ {4}(\*{0,2}\w+):", r"- `\1`:", arguments, flags=re.MULTILINE)
    return text + re.sub(r"^ +", "  ", arguments, flags=re.MULTILINE)


def _members(kind: type) -> Iterator[str]:
    """Yield a table of a class's public methods and properties, then lists of those with little to say."""
    members = {
        name: value for base in filter(_is_ours, kind.__mro__[::-1]) for name, value in vars(base).items()
    }
    fields = [field.name for field in attrs.fields(kind)] if attrs.has(kind) else []
    lists = {"Attributes": [*fields, *getattr(kind, "_fields", ()), *getattr(kind, "__members__", ())]}
    rows = []
    for name, value in sorted(members.items()):
        if name.startswith("_") or not (inspect.isfunction(value) or isinstance(value, property)):
            continue
        if not value.__doc__:
            lists.setdefault("Attributes" if isinstance(value, property) else "Methods", []).append(name)
        elif alias := _ALIAS.match(value.__doc__):
            lists.setdefault(f"Methods that call the function of `{alias[1]}` on this array", []).append(name)
        else:
            call = name if isinstance(value, property) else name + _arguments(value)
            words = _prose(value.__doc__).replace("\n- ", "<br>").split()
            rows.append(f"| `{call}` | {' '.join(words)} |")
    if rows:
        yield "\n".join(["| member | |", "|---|---|", *rows])
    for title, names in lists.items():
        if public := [f"`{name}`" for name in names if not name.startswith("_")]:
            yield f"{title}: {', '.join(public)}."


def _entry(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    is_class = inspect.isclass(value)
    # Users never build these themselves, and the rest of an Operator is internal.
    is_opaque = value in (sd.Array, sd.Operator, sd.Mode) or (is_class and issubclass(value, Exception))
    if not is_opaque:
        yield f"`{name.rpartition('.')[2]}{_arguments(value)}`"
    yield _prose(value.__doc__)
    if is_class and value is not sd.Operator:
        yield from _members(value)


def _topic(value: Any) -> str:
    part = value.__module__.split(".")[1]
    return next(title for title, parts in _TOPICS.items() if part in parts or not parts)


def _sections() -> Iterator[tuple[str, dict[str, Any]]]:
    named = {f"sd.{name}": getattr(sd, name) for name in sd.__all__}
    plain = {name: x for name, x in named.items() if callable(x) and not isinstance(x, sd.Operator)}
    for title in _TOPICS:
        yield title, {name: value for name, value in plain.items() if _topic(value) == title}
    others = [f"interop.{found.name}" for found in pkgutil.iter_modules(interop.__path__)]
    for path in ("optim", "rules", *others):
        module = importlib.import_module(f"sparsedispatch.{path}")
        if hasattr(module, "__all__"):
            yield f"`{module.__name__}`", {f"{path}.{name}": getattr(module, name) for name in module.__all__}


def render() -> str:
    blocks = [_INTRODUCTION]
    for title, names in _sections():
        blocks += [f"## {title}", *(block for name, value in names.items() for block in _entry(name, value))]
    return "\n\n".join(block.rstrip() for block in blocks if block) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
