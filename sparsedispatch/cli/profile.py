"""The ``profile`` command."""

import argparse
import json
import linecache
import os
import sys
from pathlib import Path
from typing import Any

from ..tools import report
from ..tools.profiler import profiling
from . import script


def _output(name: str | None, source: str) -> Path | None:
    """Check where a report goes before the run, which may be long and may change the directory."""
    if name is None:
        return None
    path = Path(name).absolute()
    is_writable = os.access(path if path.exists() else path.parent, os.W_OK)
    if path.is_dir() or not path.parent.is_dir() or not is_writable:
        raise ValueError(f"cannot write a report to {name}")
    if path.suffix == ".py" or (path.exists() and path.samefile(source)):
        raise ValueError(f"a report would overwrite {name}; --html and --json each take a file name")
    return path


def profile(args: argparse.Namespace) -> int:
    """Run a script unchanged, and list its call sites by bytes made dense and by time."""
    argv = script.command_line(args)
    name, path = argv[0], os.path.abspath(argv[0])
    html_path, json_path = _output(args.html, path), _output(args.json, path)
    linecache.getlines(path)  # The report shows the text that ran, even if the file is edited meanwhile.
    process = os.getpid()
    with profiling(scipy=args.scipy) as found:
        status, failure = script.run(argv)
    if os.getpid() != process:  # a child that the script forked
        return status
    if html_path:
        html_path.write_text(report.render(found, os.path.basename(name), failure), encoding="utf-8")
    if json_path:
        facts = {"script": path, "exit_status": status, "failure": failure, **found.as_json()}
        json_path.write_text(json.dumps(facts, indent=1) + "\n", encoding="utf-8")
    encoding = sys.stdout.encoding or "utf-8"
    print(f"\n{found}".encode(encoding, "replace").decode(encoding), flush=True)
    if args.max_fallbacks is not None and (count := found.total("fallbacks")) > args.max_fallbacks:
        limit = args.max_fallbacks
        print(f"sparsedispatch: fallbacks: {count}, but --max-fallbacks is {limit}", file=sys.stderr)
        return status if status % 256 else 1
    return status


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"must be a whole number, 0 or more, not {text!r}")
    return int(text)


def add_commands(subparsers: Any) -> None:
    """Add ``profile``."""
    parser = subparsers.add_parser(
        "profile",
        help="find the lines of a script that make arrays dense",
        description=profile.__doc__,
        usage="%(prog)s [--scipy] [--html FILE] [--json FILE] [--max-fallbacks N] script.py [args]",
    )
    parser.add_argument("--scipy", action="store_true", help="accelerate scipy.sparse, and time what is left")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained report")
    parser.add_argument("--json", metavar="FILE", help="write the figures as JSON")
    parser.add_argument("--max-fallbacks", metavar="N", type=_count, help="exit with 1 after more than N")
    script.add_argument(parser)
    parser.set_defaults(run=profile)
