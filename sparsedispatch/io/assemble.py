"""Storage from the buffers that a reader has made, which nobody else holds."""

from collections.abc import Sequence

from .. import settings
from ..algorithms import build
from ..arrays import Array
from ..errors import format_bytes
from ..storage import NDArray, Shape, Storage, index_dtype

_TALL = 1 << 26  # rows from which mostly empty offsets are worth avoiding
_TALL_RATIO = 16  # of rows to columns and entries, from which most offsets are empty
_ALWAYS_ALLOWED = 1 << 20  # bytes, however low densify_limit is


def adopt(storage: Storage) -> Array:
    """Return an Array that owns the values of `storage`."""
    return Array._wrap(storage.with_data(storage.data))


def check_implied(nbytes: int, what: str) -> None:
    """Refuse an allocation that a file's header implies and its contents do not back."""
    limit = settings.current().densify_limit
    if nbytes > max(limit, _ALWAYS_ALLOWED):
        raise ValueError(
            f"{what} would take {format_bytes(nbytes)}, and densify_limit is {format_bytes(limit)}. "
            "Raise the limit if the file's shape is right."
        )


def from_coordinates(data: NDArray, coords: Sequence[NDArray], shape: Shape) -> Storage:
    """Check coordinates and build a csr, lazily transposed where it has a great many empty rows."""
    (rows, columns), (height, width) = coords, shape
    flip = height > max(_TALL, _TALL_RATIO * (width + len(data)))
    offsets = width if flip else height
    if offsets > len(data):
        check_implied((offsets + 1) * index_dtype(*shape).itemsize, f"the indptr of a {height} x {width} csr")
    if flip:
        return build.csr_from_coordinates(data, columns, rows, (width, height)).T
    return build.csr_from_coordinates(data, rows, columns, shape)
