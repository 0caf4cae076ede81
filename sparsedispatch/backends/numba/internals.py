"""All that we use of Numba beyond its public API. tests/test_kernels_cache.py fails when any of it moves."""

from collections.abc import Callable
from typing import Any, Protocol

import numba
import numpy.ma  # noqa: F401 - or Numba imports it in a first call, where a fork or Ctrl-C may cut in
from numba.core import caching, serialize
from numba.core import cgutils as cgutils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from ... import interrupts

dumps: Callable[[object], bytes] = serialize.dumps  # a pickle that also takes closures and machine code

interrupts.held_at_fork.append(global_compiler_lock)


class Store(Protocol):
    """Where one kernel's machine code is kept. A key tells its types, its constants and the processor."""

    def load(self, key: object) -> Any: ...

    def save(self, key: object, code: object) -> None: ...


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    on_miss: Callable[[Any], None]

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import all that it can compile, which triples the wait for a first call.
        rtsys.initialize(context)
        found = self._load_overload(signature, context)
        if found is None:
            self.on_miss(signature)
        return found

    def _save_overload(self, signature: Any, result: Any) -> None:
        if self._impl.check_cachable(result):
            self._cache_file.save(self._index_key(signature, result.codegen), self._impl.reduce(result))


def cached(
    function: Callable[..., Any],
    store: Callable[[str], Store],
    on_miss: Callable[[Any], None],
    **options: Any,
) -> Any:
    """Return ``numba.njit(function)``, with its code kept in ``store(folder)`` if one can be written.

    ``on_miss(signature)`` is called before code that is not there is compiled, and may raise to prevent that.
    """
    compiled = numba.njit(**options)(function)
    try:
        cache = _Cache(function)
    except RuntimeError:
        pass
    else:
        cache._cache_file, cache.on_miss = store(cache.cache_path), on_miss
        compiled._cache = cache
    compile_for = compiled._compile_for_args

    def compile_whole(*args: Any, **kwargs: Any) -> Any:
        with interrupts.uninterrupted():  # The compiler imports as it goes, and calls back from C.
            return compile_for(*args, **kwargs)

    compiled._compile_for_args = compile_whole
    return compiled
