"""Running a user's script within this process, as ``python script.py`` would."""

import argparse
import atexit
import builtins
import concurrent.futures
import gc
import os
import runpy
import sys
import threading
import types
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeAlias

Ending: TypeAlias = tuple[int, str | None]  # Python's exit status, and the exception that ended the script

_PATIENCE = 0.2  # seconds that a thread gets to end, before we look for a pool that keeps it waiting


def add_argument(parser: argparse.ArgumentParser) -> None:
    """Let a command take a script and its arguments."""
    # PARSER takes everything from the first positional on as it stands, a later "--" included.
    parser.add_argument("script", nargs=argparse.PARSER, metavar="script.py", help="and its own arguments")


def command_line(args: argparse.Namespace) -> list[str]:
    """Return the script's ``sys.argv``. Raises OSError if there is no such script."""
    argv: list[str] = args.script[1:] if args.script[0] == "--" and args.script[1:] else args.script
    os.stat(argv[0])
    return argv


def _first_globals(stand_in: types.ModuleType, name: str) -> Iterator[tuple[str, Any]]:
    """Yield the script's first globals. `runpy` reads them once it has set ``__main__`` and ``argv[0]``.

    It takes its ``__main__`` away after the last line, when the script's threads may still pickle from it, so
    `stand_in` answers for it from then on. And it sets ``argv[0]`` to the full path, which Python does not.
    """
    vars(stand_in)["__getattr__"] = sys.modules["__main__"].__getattribute__
    sys.argv[0] = name
    yield "__builtins__", builtins


def _report(error: BaseException, path: str) -> Ending:
    """Print what Python prints when an exception ends a script."""
    if isinstance(error, SystemExit):
        if isinstance(error.code, int | None):
            return error.code or 0, None
        print(error.code, file=sys.stderr)
        return 1, None
    frames = error.__traceback__
    while frames is not None and not frames.tb_frame.f_code.co_filename.startswith(path):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)
    failure = type(error).__name__
    with suppress(Exception):  # Its __str__ is the script's code too.
        failure = f"{failure}: {error}".removesuffix(": ")
    return 130 if isinstance(error, KeyboardInterrupt) else 1, failure


def _wait_for_threads(earlier: list[threading.Thread]) -> None:
    """Let the script's threads finish, as the interpreter would before it exits."""
    while running := [t for t in threading.enumerate() if not t.daemon and t not in earlier]:
        running[0].join(_PATIENCE)
        if running[0].is_alive():  # The idle workers of a pool that was never shut down wait for ever.
            for found in gc.get_objects():
                if issubclass(type(found), concurrent.futures.Executor):
                    found.shutdown()
            running[0].join()


def _become(main: types.ModuleType, argv: list[str], path: list[str]) -> None:
    sys.modules["__main__"], sys.argv, sys.path[:] = main, argv, path


def run(argv: list[str]) -> Ending:
    """Run a script, and wait for its threads."""
    path, threads = os.path.abspath(argv[0]), threading.enumerate()
    status, failure = 0, None
    before, streams = (sys.modules["__main__"], sys.argv, sys.path[:]), (sys.stdout, sys.stderr)
    sys.modules["__main__"] = stand_in = types.ModuleType("__main__")
    sys.argv = list(argv)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    try:
        runpy.run_path(path, _first_globals(stand_in, argv[0]), "__main__")  # type: ignore[arg-type]
    except BaseException as error:
        status, failure = _report(error, path)
    try:
        _wait_for_threads(threads)
    except KeyboardInterrupt:
        status = 130
    finally:
        atexit.register(_become, stand_in, sys.argv, sys.path[:])  # It runs before the script's handlers.
        _become(*before)
        sys.stdout, sys.stderr = streams
    if sys.stdout.closed:  # by the script
        sys.stdout = sys.stderr
    return status, failure
