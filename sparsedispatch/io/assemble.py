"""Storage from the buffers that a reader has made, which nobody else holds."""

from typing import TypeVar

from .. import settings
from ..errors import format_bytes
from ..storage import Csc, Csr, NDArray, Shape, Storage, build, index_dtype

S = TypeVar("S", bound=Storage)

_TALL = 1 << 26  # rows from which mostly empty offsets are worth avoiding


def adopt(storage: S) -> S:
    """Return `storage` as the owner of its values."""
    return storage.with_data(storage.data) if storage.memory.borrowed else storage


def check_implied(nbytes: int, what: str) -> None:
    """Refuse an allocation that a file's header implies and its contents do not back."""
    limit = settings.current().densify_limit
    if nbytes > max(limit, 1 << 20):
        raise ValueError(
            f"{what} would take {format_bytes(nbytes)}, and densify_limit is {format_bytes(limit)}. "
            "Raise the limit if the file's shape is right."
        )


def from_coordinates(data: NDArray, rows: NDArray, columns: NDArray, shape: Shape) -> Csr | Csc:
    """Check coordinates and build a csr, lazily transposed where it has a great many empty rows."""
    height, width = shape
    flip = height > max(_TALL, 16 * (width + len(data)))
    offsets = width if flip else height
    if offsets > len(data):
        check_implied((offsets + 1) * index_dtype(*shape).itemsize, f"the indptr of a {height} x {width} csr")
    if flip:
        return build.csr_from_coordinates(data, columns, rows, (width, height)).T
    return build.csr_from_coordinates(data, rows, columns, shape)
