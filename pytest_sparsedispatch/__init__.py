"""The pytest marker ``max_fallbacks``.

Every pytest run loads this plugin, so it stands outside the package, which it imports for marked tests alone.
"""

from collections.abc import Generator

import pytest


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "max_fallbacks(n=0): fail if the test's sparsedispatch calls fall back more than n times"
    )


def _limit(marker: pytest.Mark) -> int:
    given = [*marker.args, *marker.kwargs.values()] or [0]
    if len(given) > 1 or marker.kwargs.keys() - {"n"} or type(given[0]) is not int or given[0] < 0:
        pytest.fail("max_fallbacks takes one argument, n, a whole number of 0 or more", pytrace=False)
    return given[0]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    marker = item.get_closest_marker("max_fallbacks")
    if marker is None:
        return (yield)
    from sparsedispatch.tools.profiler import profiling

    with profiling() as profile:
        result = yield
    if (count := profile.total("fallbacks")) > (limit := _limit(marker)):
        pytest.fail(f"fallbacks: {count}, but max_fallbacks is {limit}\n{profile}", pytrace=False)
    return result
