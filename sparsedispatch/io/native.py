"""Our own format: a ``.npz`` whose JSON manifest describes a nest of arrays and plain values.

docs/files.md specifies it. Every later release must read what this one writes.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..algorithms import build
from ..storage import FILLED, Dense, NDArray, Storage, as_values, check_dtype, check_shape
from . import assemble
from .archive import Archive
from .sink import storage_to_write

MANIFEST = "sparsedispatch_manifest"
VERSION = 2
_FIRST_VERSION = {FILLED: 2}  # of the storage types that version 1 lacks
_MAX_DEPTH = 100


class _Encoder:
    def __init__(self) -> None:
        self.members: dict[str, NDArray] = {}
        self.arrays = 0
        self.version = 1  # the earliest that holds them all

    def array(self, x: Storage, kind: str, is_root: bool) -> dict[str, Any]:
        prefix = "" if is_root else f"{self.arrays}/"
        self.arrays += 1
        self.version = max(self.version, _FIRST_VERSION.get(x.stype, 1))
        self.members.update({prefix + name: values for name, values in x.buffers().items()})
        if is_root and x.stype == "csr":  # what scipy.sparse.load_npz looks for
            self.members["format"] = np.array(b"csc" if x.transposed else b"csr")
            self.members["shape"] = np.array(x.shape, np.int64)
            self.members["_is_array"] = np.array(True)
            if x.dtype == np.float16:  # which SciPy lacks
                self.members["data"] = x.data.astype(np.float32)
        description = {"stype": x.stype, "shape": x.shape, "dtype": x.dtype.name, "transposed": x.transposed}
        return {"type": kind, "prefix": prefix, **description}

    def node(self, value: Any, path: tuple[Any, ...]) -> Any:
        if len(path) > _MAX_DEPTH:
            raise ValueError(f"cannot save a nest that holds itself, or is over {_MAX_DEPTH} levels deep")
        if isinstance(value, np.number | np.bool_):
            return self.array(Dense(as_values(value)), "scalar", False)
        if isinstance(value, float) and not math.isfinite(value):  # which JSON lacks
            return {"type": "float", "value": repr(value)}
        if isinstance(value, complex):
            return {"type": "complex", "real": repr(value.real), "imag": repr(value.imag)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, list | tuple):
            items = [self.node(item, (*path, at)) for at, item in enumerate(value)]
            return {"type": "list" if isinstance(value, list) else "tuple", "items": items}
        where = "obj" + "".join(f"[{key!r}]" for key in path)
        if isinstance(value, Mapping) and not hasattr(value, "tocoo"):  # SciPy's dok is a dict
            for key in value:
                if not isinstance(key, str | int):
                    raise TypeError(f"cannot save {where}: its key {key!r} is not a str or an int")
            return {"type": "dict", "items": [[key, self.node(value[key], (*path, key))] for key in value]}
        try:
            return self.array(storage_to_write(value, "save"), "array", not path)
        except TypeError as error:
            raise TypeError(f"cannot save {where}, of type {type(value).__name__}: {error}") from None


def encode(obj: Any) -> dict[str, NDArray]:
    """Return the members of the file for `obj`. They view its arrays."""
    encoder = _Encoder()
    root = encoder.node(obj, ())
    manifest = {"version": encoder.version, "root": root}
    return {MANIFEST: np.array(json.dumps(manifest).encode()), **encoder.members}


def _storage(node: dict[str, Any], archive: Archive) -> Storage:
    buffers = {name: archive.take(node["prefix"] + name) for name in build.buffer_names(node["stype"])}
    data = as_values(buffers["data"])
    if (node["dtype"], data.dtype.name) == ("float16", "float32"):
        data = data.astype(np.float16)
    if check_dtype(data.dtype).name != node["dtype"]:
        raise ValueError(f"the values are {data.dtype}, but the manifest says {node['dtype']}")
    return build.from_buffers(
        node["stype"], buffers | {"data": data}, check_shape(node["shape"]), node["transposed"]
    )


def _decode(node: Any, archive: Archive) -> Any:
    if node is None or isinstance(node, int | float | str):
        return node
    match node["type"]:
        case "array":
            return assemble.adopt(_storage(node, archive))
        case "scalar":
            return _storage(node, archive).data[()]
        case "float":
            return float(node["value"])
        case "complex":
            return complex(float(node["real"]), float(node["imag"]))
        case "list":
            return [_decode(item, archive) for item in node["items"]]
        case "tuple":
            return tuple(_decode(item, archive) for item in node["items"])
        case "dict":
            return {key: _decode(item, archive) for key, item in node["items"]}
    raise ValueError(f"the manifest has a node of the unknown type {node['type']!r}")


def read(archive: Archive) -> Any:
    """Return the object that was saved."""
    manifest = json.loads(archive.take(MANIFEST).item())
    try:
        version = manifest["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"the manifest's version is {version!r}, which is not a positive integer")
        if version > VERSION:
            raise ValueError(
                f"the file has format version {version}, which is newer than version {VERSION} that this "
                "release reads: upgrade sparsedispatch"
            )
        return _decode(manifest["root"], archive)
    except KeyError as error:
        raise ValueError(f"the manifest lacks the key {error}") from None
