"""Run an installed library's own tests, with the SciPy accelerator taking every call that it can.

Usage: python -m scripts.upstream_tests PACKAGE... [--one-in N] [--part K] [pytest's options]

    python -m scripts.upstream_tests scipy.sparse.tests scipy.sparse.csgraph.tests
    python -m scripts.upstream_tests sklearn -k "sparse or csr or csc or coo"

A test that fails is run again without the accelerator, and counts only if it then passes.
"""

import collections
import os
import sys
import unittest
import zlib
from collections.abc import Generator

import pytest

from sparsedispatch.core import events
from sparsedispatch.interop.scipy import install, uninstall

_FAILURES = Exception, pytest.fail.Exception
_NO_FAILURES = unittest.SkipTest, pytest.xfail.Exception


def _fails_without_us(item: pytest.Item) -> bool:
    uninstall()
    try:
        item.runtest()
    except _FAILURES:
        return True
    finally:
        install(min_stored=0)
    return False


class Plugin:
    """Samples the tests, and counts the calls that were taken."""

    def __init__(self) -> None:
        self.taken: collections.Counter[str] = collections.Counter()

    def count(self, event: events.Event) -> None:
        if event.op != "toarray":  # SciPy runs that itself.
            self.taken[event.op] += 1

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        parser.addoption("--one-in", type=int, default=1, metavar="N", help="cut the tests into N samples")
        parser.addoption("--part", type=int, default=0, metavar="K", help="run this one of them")

    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> None:
        parts, part = config.option.one_in, config.option.part
        names = (item.nodeid.partition("::")[2].encode() for item in items)
        items[:] = [item for item, name in zip(items, names, strict=True) if zlib.crc32(name) % parts == part]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        try:
            return (yield)
        except _FAILURES as error:
            if not isinstance(error, _NO_FAILURES) and _fails_without_us(item):
                pytest.xfail("it fails without the accelerator too")
            raise


def main(arguments: list[str]) -> int:
    plugin = Plugin()
    events.process_sinks.append(plugin.count)
    options = ["-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider", "-q", "--disable-warnings"]
    install(min_stored=0)
    status = pytest.main([*options, "--pyargs", *arguments], plugins=[plugin])
    print(f"calls taken: {plugin.taken.total()}, by {len(plugin.taken)} operators")
    return status or not plugin.taken


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
