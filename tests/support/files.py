"""Sample files, and what must hold for any bytes. The property tests and the fuzz target share them."""

import bz2
import gzip
import io
import lzma
import re
import struct
import warnings

import h5py
import numpy as np
import scipy.io
import scipy.sparse

import sparsedispatch as sd
from sparsedispatch.backends import libsvm, matrix_market, tokens
from sparsedispatch.io.files import arrays_in, load_any

from .checks import assert_canonical

PACKERS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
LIBSVM = b"# two queries\n1 qid:7 1:0.5 3:-2e-3\n-1 qid:7\n0.25 qid:9 4:1 2:nan 4:2 # unsorted\n"
MULTILABEL = b"0,2,3 1:1.5 4:2\n 2:1\n1\n"
COORDINATE = (
    b"%%MatrixMarket matrix coordinate real symmetric\n% a note\n3 3 3\n1 1 1.5\n3 1 -2e-3\n3 2 nan\n"
)
ARRAY = b"%%MatrixMarket matrix array complex hermitian\n2 2\n1 0\n2.5 -1\n3 0\n"


def saved(obj, save=sd.save):
    stream = io.BytesIO()
    save(stream, obj)
    return stream.getvalue()


def mxnet_file(*arrays, names=()):
    """Lay out ``(storage code, shape, float32 values, *int64 index arrays)`` as ``mx.nd.save`` does."""

    def shape(axes):
        return struct.pack(f"<i{len(axes)}q", len(axes), *axes)

    parts = [struct.pack("<3Q", 0x112, 0, len(arrays))]
    for code, axes, values, *indices in arrays:
        parts += [struct.pack("<Ii", 0xF993FAC9, code), shape(np.shape(values)) * (code > 0), shape(axes)]
        parts += [struct.pack("<3i", 1, 0, 0), *(struct.pack("<i", 6) + shape([len(i)]) for i in indices)]
        parts += [np.array(values, "<f4").tobytes(), *(np.array(i, "<i8").tobytes() for i in indices)]
    parts.append(struct.pack("<Q", len(names)))
    return b"".join(parts + [struct.pack("<Q", len(name)) + name for name in names])


def h5ad_file(matrix, **options):
    """Lay out a SciPy csr or csc as the X of an AnnData file, beside a dense embedding."""
    with h5py.File(stream := io.BytesIO(), "w") as file:
        for name in ("data", "indices", "indptr"):
            file.create_dataset(f"X/{name}", data=getattr(matrix, name), track_times=False, **options)
        file["X"].attrs.update({"encoding-type": np.bytes_(f"{matrix.format}_matrix"), "shape": matrix.shape})
        file.create_dataset("obsm/X_pca", data=np.ones((matrix.shape[0], 2)), track_times=False, **options)
    return stream.getvalue()


def mat_file(variables, **options):
    scipy.io.savemat(stream := io.BytesIO(), variables, **options)
    return b"MATLAB 5.0 MAT-file".ljust(116) + stream.getvalue()[116:]  # without the time of day


def samples():
    """Return a small valid file of each kind, by name."""
    matrix = scipy.sparse.csr_array([[1.0, 0, 2, 0], [0, 0, 0, 3]])
    nest = {"x": sd.array(matrix), "rows": [sd.array(matrix, stype="row_sparse"), np.arange(3)], "t": 2}
    arrays = (0, (2,), [1, 2]), (1, (3, 2), [[1, 2]], [1]), (2, (2, 3), [1, 2], [0, 1, 2], [2, 0])
    problem = {
        "Problem": {"A": matrix, "b": np.array([[1j, 2]]), "name": "x", "notes": np.array([3, "y"], object)}
    }
    return {
        "libsvm": LIBSVM,
        "multilabel": MULTILABEL,
        "coordinate": COORDINATE,
        "array": ARRAY,
        "native": saved(nest),
        "native csr": saved(matrix),
        "h5ad": h5ad_file(matrix),
        "mat": mat_file(problem),
        "mat packed": mat_file(problem, do_compression=True),
        "mxnet": mxnet_file(*arrays, names=(b"a", b"b", b"c")),
        **{f"scipy {f}": saved(matrix.asformat(f), scipy.sparse.save_npz) for f in ("coo", "bsr", "dia")},
        **{suffix: pack(COORDINATE) for suffix, pack in PACKERS.items()},
    }


def contents(loaded):
    """Return all that the arrays of a result hold, down to the bits, in a form that == compares."""
    found = []
    for name, x in arrays_in(loaded).items():
        stored = x.T if x._storage.transposed else x
        assert_canonical(stored)
        parts = {"dense": (), "row_sparse": ("indices",), "csr": ("indices", "indptr")}[x.stype]
        buffers = [x.to_numpy() if x.stype == "dense" else stored.data, *(getattr(stored, p) for p in parts)]
        found.append((name, x.stype, x.shape, x.dtype, stored is x, [part.tobytes() for part in buffers]))
    return found


def read_or_refuse(data):
    """Return the contents of any bytes, or None after a one-line ValueError with the file and a place."""
    try:
        with sd.config(densify_limit=1 << 24), warnings.catch_warnings(action="ignore"):
            return contents(load_any(io.BytesIO(data)))
    except ValueError as error:
        assert re.fullmatch(r"<open file>: ((line|offset|past offset) -?\d+\b|object ['\"]).+", str(error)), (
            str(error)
        )
        return None


def _check_forms_agree(scan, data, *arguments):
    """The compiled scanner gives the bits, or the message, of the parser in Python."""
    text = b"".join(line + b"\n" for line in data.splitlines())

    def outcome(backend):
        try:
            with np.errstate(all="ignore"):
                found = scan.forms[backend](text, *arguments, len(text))
        except tokens.LineError as error:
            return str(error)
        return [np.asarray(part).tobytes() for part in found]

    assert outcome("numba") == outcome("numpy"), (data, arguments)


def check_libsvm_parsers_agree(data, dtype):
    for labels in ("single", "list", "weighted"):
        _check_forms_agree(libsvm.scan, data, labels, np.dtype(dtype))


def check_matrix_market_parsers_agree(data):
    for axes, numbers, dtype in [(2, 0, "d"), (2, 1, "d"), (2, 1, "q"), (0, 1, "Q"), (0, 2, "d")]:
        grammar = matrix_market.Grammar(axes, numbers, np.dtype(dtype), (300, 3))
        _check_forms_agree(matrix_market.scan_entries, data, grammar)
