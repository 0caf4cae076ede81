"""The ``info`` and ``convert`` commands."""

import argparse
import math
from typing import Any

import attrs
import numpy as np

from .. import ops
from ..arrays import Array
from ..errors import format_bytes
from ..io import LibsvmData, save, write_libsvm
from ..io.files import arrays_in, load_any
from ..io.sink import suffix_of
from ..storage import STYPES, Csr, Dense, Filled, NDArray, Spec, Storage

_LIBSVM_SUFFIXES = (".libsvm", ".svm", ".svmlight", ".txt")


def _row_lengths(x: Storage) -> NDArray:
    """Return the entries in each row that has any: those stored, or the non-zeros of a dense array."""
    if isinstance(x, Csr):
        lengths = np.diff(x.indptr)
    elif isinstance(x, Dense):
        lengths = np.count_nonzero(x.data, axis=tuple(range(1, x.ndim))) if x.nnz else np.empty(0, int)
    else:
        lengths = np.unique(x.to_coo().coords[0], return_counts=True)[1]
    return np.sort(lengths[lengths > 0])


def _spread(lengths: NDArray, rows: int) -> str:
    empty = rows - len(lengths)  # counted, not listed: there may be billions

    def ranked(rank: int) -> int:
        return 0 if rank < empty else int(lengths[rank - empty])

    median = (ranked((rows - 1) // 2) + ranked(rows // 2)) / 2
    mean = int(lengths.sum()) / rows
    return f"min {ranked(0)}, median {median:.12g}, mean {mean:.6g}, max {ranked(rows - 1)}; {empty} empty"


def _describe_filled(array: Array, x: Filled) -> dict[str, str]:
    """Describe the stored entries of a csr_fill, but count what the fill stands for too."""
    facts = _describe(x.entries)
    for stype in ("row_sparse", "csr"):
        del facts[f"as {stype}"]
    return facts | {
        "storage": facts["storage"].replace("csr", f"csr_fill with a {x.fill_kind} for a fill"),
        "non-zero": str(int(ops.count_nonzero(array))),
        "non-finite": str(x.size - int(ops.count_nonzero(ops.isfinite(array)))),
        "as csr_fill": _size(x.spec.nbytes),
    }


def _size(nbytes: int) -> str:
    return f"{nbytes} bytes" + (f" ({format_bytes(nbytes)})" if nbytes >= 1024 else "")


def _describe(x: Storage) -> dict[str, str]:
    facts = {
        "shape": " x ".join(map(str, x.shape)) or "a scalar",
        "dtype": str(x.dtype),
        "storage": f"{x.stype} (lazily transposed)" if x.transposed else x.stype,
        "stored": f"{x.nnz}" + (f" ({100 * x.nnz / x.size:.3g}% of the elements)" if x.size else ""),
        "non-zero": str(np.count_nonzero(x.data)),
        "non-finite": str(x.nnz - np.count_nonzero(np.isfinite(x.data))),
    }
    stored = {"dense": x.size}
    if x.ndim:
        lengths = _row_lengths(x)
        stored["row_sparse"] = len(lengths) * math.prod(x.shape[1:])
        if x.ndim == 2:
            stored["csr"] = int(lengths.sum())
        if x.ndim > 1 and x.shape[0]:
            facts["row length"] = _spread(lengths, x.shape[0])
    for stype in filter(stored.__contains__, STYPES):
        transposed = x.transposed and stype == "csr"
        facts[f"as {stype}"] = _size(
            Spec(x.shape, x.dtype, stype, stored[stype], transposed=transposed).nbytes
        )
    return facts


def _load(path: str, args: argparse.Namespace) -> Any:
    options = {name: getattr(args, name) for name in ("n_features", "zero_based", "multilabel", "weights")}
    given = {name: value for name, value in options.items() if value is not None}
    loaded = load_any(path, **given)
    if given and not isinstance(loaded, LibsvmData):
        raise ValueError(f"{path}: the file is not LIBSVM, so the LIBSVM options do not apply")
    return loaded


def info(args: argparse.Namespace) -> int:
    """Describe each array in a file."""
    loaded = _load(args.file, args)
    arrays = arrays_in(loaded)
    print(args.file if arrays else f"{args.file} holds no arrays")
    for name, array in arrays.items():
        if name:
            is_indicator = isinstance(loaded, LibsvmData) and name == "y" and array.stype == "csr"
            print(f"{name if name.isprintable() else ascii(name)}{' (multi-label)' if is_indicator else ''}:")
        x = array._storage
        for fact, value in (_describe_filled(array, x) if isinstance(x, Filled) else _describe(x)).items():
            print(f"  {fact:<15}{value}")
    return 0


def _is_labelled(arrays: dict[str, Array]) -> bool:
    """Tell whether these are the arrays of a LIBSVM file."""
    return {"X", "y"} <= arrays.keys() <= attrs.fields_dict(LibsvmData).keys()


def _one_array(arrays: dict[str, Array], args: argparse.Namespace) -> Array:
    if args.array is None and len(arrays) == 1:
        return next(iter(arrays.values()))
    if args.array is None and _is_labelled(arrays):
        return arrays["X"]
    if args.array not in arrays:
        names = f"its arrays are {', '.join(map(repr, arrays))}" if arrays else "it holds no arrays"
        raise ValueError(f"{args.input}: choose one array with --array NAME: {names}")
    return arrays[args.array]


def _write(loaded: Any, suffix: str, args: argparse.Namespace) -> str:
    """Write what the format has a place for, and return a note on what it has none for."""
    arrays: dict[str, Any] = arrays_in(loaded)
    if suffix in _LIBSVM_SUFFIXES:
        if not _is_labelled(arrays) or args.array is not None:
            raise ValueError(f"{args.input}: LIBSVM needs labels, so the input must hold arrays X and y")
        write_libsvm(args.output, **arrays)
    elif suffix == ".mtx" or args.array is not None:
        save(args.output, _one_array(arrays, args))
        if _is_labelled(arrays) and args.array is None:
            return " (X alone: Matrix Market has no place for labels, and .npz has)"
    else:
        save(args.output, loaded)
    return ""


def convert(args: argparse.Namespace) -> int:
    """Write a file's contents in the format that the output's suffix names."""
    suffix = suffix_of(args.output)
    if suffix not in (".npz", ".mtx", *_LIBSVM_SUFFIXES):
        known = ", ".join((".npz", ".mtx", *_LIBSVM_SUFFIXES))
        raise ValueError(f"{args.output}: the name must end in one of {known}, to say which format to write")
    loaded = _load(args.input, args)
    try:
        note = _write(loaded, suffix, args)
    except TypeError as error:  # The format cannot hold such an array.
        raise ValueError(f"{args.input}: {error}") from None
    print(f"Wrote {args.output}{note}")
    return 0


def _add_libsvm_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("LIBSVM input")
    group.add_argument("--n-features", type=int, metavar="N", help="columns (default: up to the last index)")
    group.add_argument(
        "--zero-based",
        action=argparse.BooleanOptionalAction,
        help="whether indices count from 0 (default: if an index is 0)",
    )
    group.add_argument("--multilabel", action="store_true", default=None, help="labels are lists like 1,4")
    group.add_argument("--weights", action="store_true", default=None, help="rows start with label:weight")


def add_commands(subparsers: Any) -> None:
    """Add ``info`` and ``convert``."""
    formats = "Matrix Market, LIBSVM, .npz, .h5ad, 10x .h5, .mat or MXNet file, which may be compressed"
    parser = subparsers.add_parser("info", help="describe the arrays in a file", description=info.__doc__)
    parser.add_argument("file", metavar="FILE", help=f"a {formats}")
    _add_libsvm_options(parser)
    parser.set_defaults(run=info)

    parser = subparsers.add_parser(
        "convert", help="write a file in another format", description=convert.__doc__
    )
    parser.add_argument("input", metavar="IN", help=f"a {formats}")
    parser.add_argument(
        "output", metavar="OUT", help="a .npz, .mtx or .libsvm name; add .gz, .bz2, .xz or .zst to pack"
    )
    parser.add_argument("--array", metavar="NAME", help="write only this array, as info names it")
    _add_libsvm_options(parser)
    parser.set_defaults(run=convert)
