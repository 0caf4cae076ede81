"""Storage from the buffers that a reader has made, which nobody else holds."""

from collections.abc import Sequence

from .. import machine, settings
from ..algorithms import build
from ..arrays import Array
from ..errors import format_bytes
from ..storage import Coo, NDArray, Shape, Storage, index_dtype
from .source import FREE_EXPANSION, MOST_EXPANSION

_TALL = 1 << 26  # rows from which mostly empty offsets are worth avoiding
_TALL_RATIO = 16  # of rows to columns and entries, from which most offsets are empty
_ALWAYS_ALLOWED = 1 << 20  # bytes, however low densify_limit is


def adopt(storage: Storage) -> Array:
    """Return an Array that owns the values of `storage`."""
    return Array._wrap(storage.with_data(storage.data))


def check_implied(nbytes: int, what: str) -> None:
    """Refuse an allocation that a file's header implies and its contents do not back."""
    if nbytes <= _ALWAYS_ALLOWED:
        return
    if nbytes > (limit := min(settings.current().densify_limit, machine.usable_memory())):
        raise ValueError(
            f"{what} would take {format_bytes(nbytes)}, and densify_limit allows {format_bytes(limit)}. "
            "Raise the limit if the file's shape is right."
        )


def check_expansion(nbytes: int, packed: int, what: str) -> None:
    """Refuse contents that cannot fit, or that are large and unpack further than real data does."""
    if nbytes > FREE_EXPANSION + MOST_EXPANSION * packed:
        check_implied(nbytes, f"{what}, packed into {format_bytes(packed)},")
    machine.check_fits(nbytes, what)


def from_coordinates(
    data: NDArray, coords: Sequence[NDArray], shape: Shape, *, checked: bool = False
) -> Storage:
    """Build a csr, lazily transposed where it has a great many empty rows. Check what is not `checked`."""
    height, width = shape
    flip = height > max(_TALL, _TALL_RATIO * (width + len(data)))
    offsets = width if flip else height
    if offsets > len(data):
        check_implied((offsets + 1) * index_dtype(*shape).itemsize, f"the indptr of a {height} x {width} csr")
    if flip:
        coords, shape = coords[::-1], shape[::-1]
    if checked:
        matrix = build.csr_from_coo(Coo(coords, data, shape))
    else:
        matrix = build.csr_from_coordinates(data, coords[0], coords[1], shape)
    return matrix.T if flip else matrix
