"""The decorators that compile kernels."""

import functools
import importlib
import marshal
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any, ParamSpec, TypeVar, cast

from numba.extending import register_jitable

from .. import deferral
from . import internals
from .store import CodeFiles, short_digest

P = ParamSpec("P")
R = TypeVar("R")

# NumPy's error model gives inf and nan where Python's raises. No fastmath: it assumes them away.
# Nothing calls a kernel through a C pointer, and leaving that wrapper out shortens every compile.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` at its first call with each set of types. A broken cache costs only time."""
    assert isinstance(function, FunctionType)
    if function.__closure__:
        # Symbols are named after the function. Closures that two processes compiled would share one.
        function.__qualname__ += f"_{short_digest(internals.dumps(_constants(function)))}"
    store, on_miss = functools.partial(CodeFiles, function), functools.partial(_on_miss, function)
    return cast(Callable[P, R], internals.cached(function, store, on_miss, **_OPTIONS))


def _constants(function: FunctionType) -> list[Any]:
    return [cell.cell_contents for cell in function.__closure__ or ()]


def _on_miss(function: FunctionType, signature: Any) -> None:
    if deferral.enabled.get():
        code, constants = marshal.dumps(function.__code__), _constants(function)
        request = function.__module__, code, function.__defaults__, constants, signature
        raise deferral.NotCompiled(internals.dumps(request))


def fulfil(module: str, code: bytes, defaults: Any, constants: list[Any], signature: Any) -> None:
    """Compile into the cache what a `NotCompiled` of another process asks for."""
    names, cells = vars(importlib.import_module(module)), tuple(map(CellType, constants))
    function = FunctionType(marshal.loads(code), names, None, defaults, cells)
    cast(Any, kernel(function)).compile(signature)


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from kernels."""
    return cast(Callable[P, R], register_jitable(inline="always", error_model="numpy")(function))


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Like `inline`, but left to LLVM: far quicker to compile when a kernel calls it in several places."""
    options = {"forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return cast(Callable[P, R], register_jitable(**options)(function))
