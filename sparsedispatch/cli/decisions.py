"""The ``explain`` and ``ops`` commands, which show what the registry decides."""

import argparse
import ast
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..core import advice, infer
from ..core.decision import Mode
from ..core.events import text_table
from ..core.operator import Operator, lookup, operators
from ..storage import STYPES, Spec

_SPEC = re.compile(rf"({'|'.join(STYPES)})(\.T)?(?::(\w+))?(?:\[([\d, ]*)\])?")


def _value(text: str) -> Any:
    """Read a storage type, a description such as ``csr.T:float32[10,20]``, or a Python literal."""
    if text in STYPES:
        return text
    if match := _SPEC.fullmatch(text):
        stype, transposed, dtype, axes = match.groups()
        shape = (4, 4) if axes is None else tuple(map(int, re.findall(r"\d+", axes)))
        return Spec(shape, dtype or "float64", stype, transposed=bool(transposed))
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    with suppress(ValueError):
        return float(text)  # nan and inf
    return text


def _options() -> argparse.ArgumentParser:
    """These are read again from among the operands, where argparse would take ``-inf`` for another."""
    parser = argparse.ArgumentParser(prog="sparsedispatch explain", add_help=False)
    parser.add_argument("--stype", choices=STYPES, help="ask for this storage type of the result")
    parser.add_argument("--device", help="the operands' device (default: cpu)")
    return parser


def explain(args: argparse.Namespace) -> int:
    """Print the decision for a call, and its reason."""
    op = lookup(args.operator)
    args, texts = _options().parse_known_args(args.operands, args)
    try:
        operands = tuple(_value(text) for text in texts if "=" not in text)
        named = dict(text.split("=", 1) for text in texts if "=" in text)
        params = {name: _value(text) for name, text in named.items()}
        stype = params.pop("stype", args.stype)
        resolved = infer.explain(op, operands, params, stype, params.pop("device", args.device))
    except (IndexError, OverflowError, TypeError) as error:
        raise ValueError(error) from None
    decision = resolved.decision
    print(f"{decision.mode} {resolved} -> {decision.stype}: {decision.reason}.")
    if decision.mode is Mode.Fallback:
        print(advice.way_out(resolved))
    return 0


def table(op: Operator) -> Iterator[tuple[str, ...]]:
    """Yield a heading, then a row for each combination of storage types in the operator's typical call."""
    yield "operands", "result", "mode", "reason"
    for stypes, decision in infer.storage_table(op):
        yield ", ".join(stypes), decision.stype, decision.mode, decision.reason


def signature(op: Operator) -> str:
    """Return the operator's name and arguments."""
    return f"{op.name}{inspect.signature(op)}"


def ops(args: argparse.Namespace) -> int:
    """Print the storage table of one operator, or of all."""
    chosen = [lookup(args.name)] if args.name else [op for name, op in operators().items() if name == op.name]
    print("\n\n".join(f"{signature(op)}\n{op.summary}\n{text_table(list(table(op)))}" for op in chosen))
    return 0


def add_commands(subparsers: Any) -> None:
    """Add ``explain`` and ``ops``."""
    parser = subparsers.add_parser(
        "explain",
        help="show the decision for a call",
        description=explain.__doc__,
        parents=[_options()],
        epilog="example: sparsedispatch explain multiply row_sparse dense",
    )
    parser.add_argument("operator", help="an operator's name, as in NumPy")
    parser.add_argument(
        "operands",
        nargs=argparse.REMAINDER,
        metavar="operand",
        help="a storage type, a description such as 'csr.T:float32[10,20]', a number, or NAME=VALUE",
    )
    parser.set_defaults(run=explain)

    parser = subparsers.add_parser("ops", help="show operators' storage tables", description=ops.__doc__)
    parser.add_argument("name", nargs="?", metavar="NAME", help="an operator (default: all)")
    parser.set_defaults(run=ops)
