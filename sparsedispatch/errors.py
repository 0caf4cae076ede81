"""The library's exceptions, and the wording of sizes in them."""

import importlib
from typing import Any


class FallbackWarning(UserWarning):
    """A call made something dense while ``fallback="warn"``."""


class FallbackError(RuntimeError):
    """A call would have made something dense while ``fallback="raise"``."""


class DensifyError(MemoryError):
    """A call would have allocated more than ``densify_limit``."""


class PlanError(RuntimeError):
    """Planned code needed a value, and a plan has descriptions alone."""


def require(module: str, extra: str) -> Any:
    """Import a module of an optional extra, or say what to install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} cannot be imported ({error}). Install the extra sparsedispatch[{extra}]: "
            f'in a clone, run pip install ".[{extra}]"'
        ) from error


def format_bytes(count: float) -> str:
    """Return a size with a binary unit and about three digits: ``16 KiB``, ``1.49 GiB``."""
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]
    while count >= 1024 and len(units) > 1:
        count /= 1024
        del units[0]
    return f"{count:.0f} {units[0]}" if count >= 100 else f"{count:.3g} {units[0]}"
