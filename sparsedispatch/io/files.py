"""`load` and `save`, which choose a format. Each format's module is imported when it is first needed."""

from collections.abc import Mapping
from typing import Any

import attrs

from ..arrays import Array
from ..backends.tokens import quote
from ..core.fills import is_filled, refusal
from ..core.nests import leaves
from . import assemble, libsvm, sniff
from .libsvm_rows import LibsvmData
from .sink import open_sink, storage_to_write, suffix_of
from .source import File, Source, open_source, refusing_damage

# An empty file is LIBSVM with no rows, unless its name says that it is what is left of another format.
_NEVER_EMPTY = (".npz", ".mtx", ".h5ad", ".h5", ".mat", ".params")


def _read(source: Source, kind: str) -> Any:
    from . import archive, hdf5, matlab, matrix_market, mxnet, native, scipy_npz

    match kind:
        case sniff.MATRIX_MARKET:
            return Array._wrap(matrix_market.read(source))
        case sniff.NPZ:
            members = archive.Archive(*source.random_access())
            with refusing_damage(lambda: members.where):
                if native.MANIFEST in members.names:
                    return native.read(members)
                return assemble.adopt(scipy_npz.read(members))
        case sniff.MXNET:
            return mxnet.read(source)
        case sniff.HDF5:
            return hdf5.read(source)
        case sniff.MATLAB:
            return matlab.read(source)
    start = source.preview.lstrip().partition(b"\n")[0]
    if not start:
        raise ValueError("offset 0: the file is empty: it is cut off, or is no rows for read_libsvm")
    if what := sniff.other_text(source):
        raise ValueError(f"line 1: the file {what}")
    if sniff.has_libsvm_pairs(source.preview):
        raise ValueError("line 1: the file looks like LIBSVM text: read it with read_libsvm")
    expected = "a %%MatrixMarket banner, a .npz, HDF5, a MAT file or MXNet's arrays"
    raise ValueError(f"line 1: expected {expected}, but found {quote(start)}")


def load(path: File) -> Any:
    """Read Matrix Market, SciPy's ``.npz``, ``.h5ad``, 10x ``.h5``, ``.mat``, MXNet, or what `save` wrote.

    The format and any compression are recognised by content. The result is an Array, or a list or dict.
    A damaged file raises ValueError with its name, the place, and the cause.
    """
    with open_source(path) as source:
        return _read(source, sniff.format_of(source))


def load_any(path: File, **options: Any) -> Any:
    """Do as `load`, but read any other text as LIBSVM, with the `options` of ``read_libsvm``.

    Lists of labels are recognised unasked where they cannot be numbers with a decimal comma.
    """
    with open_source(path) as source:
        kind = sniff.format_of(source)
        if kind != sniff.LIBSVM or (not source.preview.strip() and suffix_of(source.name) in _NEVER_EMPTY):
            return _read(source, kind)
        options.setdefault("multilabel", sniff.is_multilabel(source.preview))
        return libsvm.read(source, libsvm.Options(**options))


def arrays_in(obj: Any) -> dict[str, Array]:
    """Return each Array in a result of `load_any` by a name such as ``state/0/m``. A lone one has none."""
    found = leaves(attrs.asdict(obj, recurse=False) if isinstance(obj, LibsvmData) else obj)
    return {"/".join(map(str, path)): leaf for path, leaf in found if isinstance(leaf, Array)}


def save(path: File, obj: Any) -> None:
    """Write an Array, or lists and dicts of Arrays and plain values, as a ``.npz`` without pickle.

    A name that ends in ``.mtx`` gives Matrix Market, and a further ``.gz``, ``.bz2``, ``.xz`` or ``.zst``
    compresses. A path is replaced atomically: a failure leaves the previous file whole.
    """
    from . import archive, matrix_market, native

    suffix = suffix_of(path)
    if obj is None or isinstance(obj, str):
        raise TypeError(f"save takes an array, or a list or dict of them, not {obj!r}")
    if isinstance(obj, LibsvmData):
        obj = arrays_in(obj)
    if suffix == ".mtx":
        if isinstance(obj, Mapping | list | tuple) and not hasattr(obj, "tocoo"):
            raise ValueError(f"Matrix Market holds one matrix, not a {type(obj).__name__}: save it as .npz")
        matrix = storage_to_write(obj, "save")
        if is_filled(matrix):
            raise refusal("a Matrix Market file")
        with open_sink(path) as stream:
            matrix_market.write(stream, matrix)
    else:
        members = native.encode(obj)
        with open_sink(path, binary=True) as stream:
            archive.write(stream, members)
