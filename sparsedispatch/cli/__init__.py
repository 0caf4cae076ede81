"""The ``sparsedispatch`` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import DensifyError
from . import decisions, demo, files, profile, run, warmup


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Bad input is reported on one line."""
    parser = argparse.ArgumentParser(
        prog="sparsedispatch", description="Exact arithmetic on mixed dense, row_sparse and csr arrays."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (demo, decisions, files, profile, run, warmup):
        module.add_commands(subparsers)
    args = parser.parse_args(arguments)
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has left, as `head` does. The flush at exit must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (DensifyError, OSError, ValueError) as error:
        print(f"sparsedispatch: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
