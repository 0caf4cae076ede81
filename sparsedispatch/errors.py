"""The library's exceptions, and the wording of sizes in them."""


class FallbackWarning(UserWarning):
    """A call made something dense while ``fallback="warn"``."""


class FallbackError(RuntimeError):
    """A call would have made something dense while ``fallback="raise"``."""


class DensifyError(MemoryError):
    """A call would have allocated more than ``densify_limit``."""


def format_bytes(count: float) -> str:
    """Return a size with a binary unit and about three digits: ``16 KiB``, ``1.49 GiB``."""
    units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]
    while count >= 1024 and len(units) > 1:
        count /= 1024
        del units[0]
    return f"{count:.0f} {units[0]}" if count >= 100 else f"{count:.3g} {units[0]}"
