"""Run an installed library's own tests, with the SciPy accelerator taking every call that it can.

Usage: python -m scripts.upstream_tests PACKAGE... [--one-in N] [--part K] [pytest's options]

    python -m scripts.upstream_tests scipy.sparse.tests scipy.sparse.csgraph.tests
    python -m scripts.upstream_tests sklearn -k "sparse or csr or csc or coo"
"""

import collections
import os
import sys
import zlib

import pytest

from sparsedispatch.core import events
from sparsedispatch.interop.scipy import accelerated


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


def main(arguments: list[str]) -> int:
    plugin = Plugin()
    events.process_sinks.append(plugin.count)
    options = ["-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider", "-q", "--disable-warnings"]
    with accelerated(min_stored=0):
        status = pytest.main([*options, "--pyargs", *arguments], plugins=[plugin])
    print(f"calls taken: {plugin.taken.total()}, by {len(plugin.taken)} operators")
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
