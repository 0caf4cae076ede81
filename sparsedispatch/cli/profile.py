"""The ``profile`` command."""

import argparse
import builtins
import concurrent.futures
import gc
import json
import linecache
import os
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..tools import report
from ..tools.profiler import profiling


@contextmanager
def _as_main(path: str, argv: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the globals of a script, in the surroundings that ``python script.py`` gives it.

    `runpy` would put back the old ``__main__`` while the script's threads may still need to pickle from it.
    """
    module = types.ModuleType("__main__")
    vars(module).update(__file__=path, __cached__=None, __builtins__=builtins)
    before = sys.modules["__main__"], sys.argv, sys.path[:], sys.stdout, sys.stderr
    sys.modules["__main__"], sys.argv = module, argv
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        yield vars(module)
    finally:
        sys.modules["__main__"], sys.argv, sys.path[:], sys.stdout, sys.stderr = before


def _wait_for_threads(earlier: set[threading.Thread]) -> None:
    """Let the script's threads finish, as the interpreter would before it exits."""
    while running := [t for t in threading.enumerate() if not t.daemon and t not in earlier]:
        running[0].join(0.2)
        if running[0].is_alive():  # The idle workers of a pool that was never shut down wait for ever.
            for found in gc.get_objects():
                if issubclass(type(found), concurrent.futures.Executor):
                    found.shutdown()
            running[0].join()


def _run(source: bytes, path: str, scope: dict[str, Any]) -> tuple[int, str | None]:
    """Run a script, and return the exit status that Python would give, and the exception that ended it."""
    earlier = set(threading.enumerate())
    status, failure = 0, None
    try:
        exec(compile(source, path, "exec", dont_inherit=True), scope)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        assert error.__traceback__ is not None
        frames = error.__traceback__.tb_next
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        status = 130 if isinstance(error, KeyboardInterrupt) else 1
        failure = type(error).__name__
        with suppress(Exception):  # Its __str__ is the script's code too.
            failure = f"{failure}: {error}".removesuffix(": ")
    try:
        _wait_for_threads(earlier)
    except KeyboardInterrupt:
        status = 130
    return status, failure


def _output(name: str | None, script: str) -> Path | None:
    """Check where a report goes before the run, which may be long and may change the directory."""
    if name is None:
        return None
    path = Path(name).absolute()
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise ValueError(f"cannot write a report to {name}")
    if path.suffix == ".py" or (path.exists() and path.samefile(script)):
        raise ValueError(f"a report would overwrite {name}; --html and --json each take a file name")
    return path


def profile(args: argparse.Namespace) -> int:
    """Run a script unchanged, and list its call sites by bytes made dense and by time."""
    argv = args.script[1:] if args.script[0] == "--" and args.script[1:] else list(args.script)
    name, path = argv[0], os.path.abspath(argv[0])
    source = Path(name).read_bytes()
    html_path, json_path = _output(args.html, path), _output(args.json, path)
    linecache.getlines(path)  # The report shows the text that ran, even if the file is edited meanwhile.
    process = os.getpid()
    with _as_main(path, argv) as scope, profiling() as found:
        status, failure = _run(source, path, scope)
    if os.getpid() != process:  # a child that the script forked
        return status
    if html_path:
        html_path.write_text(report.render(found, os.path.basename(name), failure), encoding="utf-8")
    if json_path:
        facts = {"script": path, "exit_status": status, "failure": failure, **found.as_json()}
        json_path.write_text(json.dumps(facts, indent=1) + "\n", encoding="utf-8")
    if sys.stdout.closed:  # by the script
        sys.stdout = sys.stderr
    encoding = sys.stdout.encoding or "utf-8"
    print(f"\n{found}".encode(encoding, "replace").decode(encoding), flush=True)
    if args.max_fallbacks is not None and (count := found.total("fallbacks")) > args.max_fallbacks:
        print(
            f"sparsedispatch: fallbacks: {count}, but --max-fallbacks is {args.max_fallbacks}",
            file=sys.stderr,
        )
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
        usage="%(prog)s [--html FILE] [--json FILE] [--max-fallbacks N] script.py [args]",
    )
    parser.add_argument("--html", metavar="FILE", help="write a self-contained report")
    parser.add_argument("--json", metavar="FILE", help="write the figures as JSON")
    parser.add_argument("--max-fallbacks", metavar="N", type=_count, help="exit with 1 after more than N")
    # PARSER takes everything from the first positional on as it stands, a later "--" included.
    parser.add_argument("script", nargs=argparse.PARSER, metavar="script.py", help="and its own arguments")
    parser.set_defaults(run=profile)
