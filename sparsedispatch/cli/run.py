"""The ``run`` command."""

import argparse
from typing import Any

from . import script


def run(args: argparse.Namespace) -> int:
    """Run a script unchanged, with its large SciPy sparse calls on our kernels."""
    from ..interop.scipy import accelerated  # The other commands start without SciPy.

    argv = script.command_line(args)
    with accelerated():
        status, _ = script.run(argv)
    return status


def add_commands(subparsers: Any) -> None:
    """Add ``run``."""
    parser = subparsers.add_parser(
        "run",
        help="speed up a script that uses scipy.sparse",
        description=run.__doc__,
        usage="%(prog)s script.py [args]",
    )
    script.add_argument(parser)
    parser.set_defaults(run=run)
