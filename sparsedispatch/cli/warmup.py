"""The ``warmup`` command: compiling the common kernels before a program needs them."""

import argparse
import functools
import io
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any, cast

import numpy as np

from .. import ops, settings
from ..arrays import Array, array, csr, random, row_sparse
from ..autograd import grad, record
from ..backends import deferral, numba
from ..io import from_triplets, load, read_libsvm
from ..optim import SGD, Adam

_SIDE = 8192
_DENSITY = 0.01  # enough entries for every kernel, and every way of splitting one, to be chosen
_WIDTHS = (2, 4, 8, 16, 32, 64)  # Products have a kernel for each width up to the widest registers.


class _Operands:
    """Seeded operands of one dtype."""

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.a, self.b = (self.sparse((_SIDE, _SIDE), _DENSITY, seed) for seed in (1, 2))
        self.thin = self.sparse((_SIDE, _SIDE), _DENSITY / 10, 3)
        self.slab = self.sparse((_SIDE // 16, _SIDE), _DENSITY, 4)
        self.ids = np.arange(0, _SIDE, 2)
        self.rows = [row_sparse((self.dense(_SIDE // 2, 64), self.ids + n), (_SIDE, 64)) for n in (0, 1)]

    def sparse(self, shape: tuple[int, int], density: float, seed: int) -> Array:
        return array(random(shape, density=density, seed=seed), self.dtype)

    def dense(self, *shape: int) -> Array:
        return array(np.ones(shape, self.dtype))


def _train(optimizer: Callable[..., Any], x: _Operands) -> None:
    table = x.dense(_SIDE, 64)
    table.attach_grad()
    steps = optimizer([table], lr=0.1)
    with record():
        loss = (x.thin @ table).sum() + table[x.ids].sum()
    loss.backward()
    steps.step()


def _dense_layers(x: _Operands) -> object:
    h = x.dense(_SIDE, 64) + x.dense(64)
    return h.sum(axis=0), ops.softmax(h), ops.where(h > 0, h, 0), grad(lambda h: ops.relu(h) * h)(h)


def _at_width(width: int, x: _Operands) -> object:
    """One more column takes the kernel that serves all widths up to the next power of two."""
    return [
        matrix @ x.dense(_SIDE, columns) for matrix in (x.thin, x.thin.T) for columns in (width, width + 1)
    ]


def _graph_layers(x: _Operands) -> None:
    """Their kernels are compiled for each shape of heads. These are 4 heads of 16, and 64 columns."""
    heads, h = x.dense(_SIDE, 4, 16), x.dense(_SIDE, 64)
    for leaf in (heads, h):
        leaf.attach_grad()
    with record():
        shares = ops.edge_softmax(x.thin, ops.edge_dot(x.thin, heads, heads))
        pooled = ops.aggregate(x.thin, h, "max") + ops.aggregate(x.thin, h, "mean")
        loss = ops.aggregate(x.thin, heads, weights=shares).sum() + pooled.sum()
    loss.backward()


def _batch_gradients(x: _Operands) -> object:
    """How a batch's columns are collected depends on how many of them it leaves empty."""
    batches = [x.sparse((256, 1 << 18), 2e-4, 6), x.sparse((256, 1 << 24), 2e-6, 7)]
    vector = x.sparse((1 << 12, 1 << 15), 3e-4, 8).T @ x.dense(1 << 12)
    return vector, [batch.T @ x.dense(256, 16) for batch in batches]


def _read_files(x: _Operands) -> object:
    count = _SIDE * 64
    header = f"%%MatrixMarket matrix coordinate real general\n1 1 {count}\n".encode()
    rows = read_libsvm(io.BytesIO(b"1 1:1\n" * count), dtype=x.dtype)
    return rows, load(io.BytesIO(header + b"1 1 1\n" * count)), from_triplets(x.a.indices, x.a.indices)


def _in_a_loop(x: _Operands) -> object:
    """A large, scattered matrix is laid out again after some products."""
    matrix, vector = x.sparse((1 << 16, 1 << 18), 4e-5, 9), x.dense(1 << 18)
    return [matrix @ vector for _ in range(10)]


def _from_triplets(x: _Operands) -> object:
    """Entries in rows, in no order, and so many of those that they are sorted by buckets. Some repeat."""
    rows, columns = (axis.to_numpy() for axis in x.a.nonzero())
    few = slice(len(rows) // 8)
    cases = [(rows, columns), (columns[few], rows[few] // 2), (columns, rows // 2)]
    return [csr((np.ones(len(case[0]), x.dtype), case), x.a.shape) for case in cases]


_GROUPS: dict[str, dict[str, Callable[[_Operands], object]]] = {
    "arithmetic": {
        "csr + csr": lambda x: x.a + x.b,
        "csr * csr": lambda x: x.a * x.b,
        "maximum(csr, csr)": lambda x: ops.maximum(x.a, x.b),
        "where(csr, csr, csr)": lambda x: ops.where(x.a > 0, x.b, x.a),
        "csr * vector": lambda x: x.a * x.dense(_SIDE),
        "csr + dense": lambda x: x.slab + x.dense(*x.slab.shape),
        "row_sparse + dense": lambda x: x.rows[0] + x.dense(*x.rows[0].shape),
        "row_sparse + row_sparse": lambda x: x.rows[0] + x.rows[1],
    },
    "conversions": {
        "csr to dense": lambda x: x.slab.to_numpy(),
        "csr.T, built": lambda x: (x.a.T.tostype("csr"), x.thin.T.tostype("csr")),
    },
    "files": {"LIBSVM, Matrix Market and tables": _read_files},
    "graphs": {"attention and pooling": _graph_layers},
    "products": {
        "csr @ vector": lambda x: (x.a @ x.dense(_SIDE), x.a.T @ x.dense(_SIDE)),
        **{f"csr @ {width} columns": functools.partial(_at_width, width) for width in _WIDTHS},
        "csr @ vector, short rows": lambda x: x.sparse((1 << 15, 64), 0.05, 5) @ x.dense(64),
        "batch.T @ dense": _batch_gradients,
        "dense @ csr": lambda x: x.dense(64, _SIDE) @ x.thin,
        "csr @ csr": lambda x: x.thin @ x.thin,
        "csr @ csr, cut": lambda x: (ops.matmul_top(x.thin, x.thin, 4), ops.sampled_matmul(*[x.thin] * 3)),
        "csr @ vector, in a loop": _in_a_loop,
        "diags and kron": lambda x: ops.kron(ops.diags([x.dense(_SIDE)] * 5, range(5)), x.dense(2, 2)),
        "sampled_matmul": lambda x: ops.sampled_matmul(x.dense(_SIDE, 64), x.dense(_SIDE, 64).T, x.a),
    },
    "reductions": {
        "sum": lambda x: (x.a.sum(axis=0), x.a.sum(axis=1)),
        "counts": lambda x: ((x.a > 0).sum(axis=0), (x.a > 0).sum(axis=1), ops.count_nonzero(x.a, 0)),
        "var and normalize": lambda x: (x.a.var(axis=0), ops.normalize(x.a)),
        "keep_top": lambda x: ops.keep_top(x.a, 5),
        "max": lambda x: (x.a.max(axis=0), x.a.max(axis=1)),
    },
    "selection": {
        "csr[rows]": lambda x: x.a[x.ids],
        "csr[:, columns]": lambda x: (x.a[:, x.ids[::-1]], x.a[:, ::-1], x.a[:, 1:]),
        "nonzero and diagonals": lambda x: (x.a.nonzero(), x.a.diagonal(), ops.tril(x.a)),
        "csr[rows, columns] = value": lambda x: x.a.copy().__setitem__((x.ids, x.ids), 1),
    },
    "building": {
        "from triplets": _from_triplets,
        "from buffers": lambda x: csr((x.a.data, x.a.indices, x.a.indptr), x.a.shape),
        "hstack and reshape": lambda x: (ops.hstack([x.a, x.b]), x.a.reshape(_SIDE // 2, -1)),
    },
    "torch": {f"layer of {width} columns": functools.partial(_at_width, width) for width in _WIDTHS},
    "training": {
        "SGD": functools.partial(_train, SGD),
        "Adam": functools.partial(_train, Adam),
        "dense layers": _dense_layers,
    },
}


def _group(name: str) -> str:
    if name not in _GROUPS:
        raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(_GROUPS)}")
    return name


def _cache_folder() -> str:
    """Return where kernels are kept, or raise, as compiling them would then gain nothing."""
    folder = cast(Any, numba.scale.all_finite).stats.cache_path
    if folder is None:
        raise OSError("no folder for compiled kernels can be written; name one in NUMBA_CACHE_DIR")
    return str(folder)


def warmup(args: argparse.Namespace) -> int:
    """Compile the common kernels into the disk cache, so that no first call waits for the compiler."""
    from tqdm import tqdm

    deferral.seconds_left.update(new=0, repeated=0)  # Compile here and now.
    start, folder = perf_counter(), _cache_folder()
    steps = [step for group in dict.fromkeys(args.groups or _GROUPS) for step in _GROUPS[group].items()]
    dtypes = list(dict.fromkeys(args.dtype or ("float32", "float64")))
    # Several threads, as a kernel that divides work is compiled only when there is work to divide.
    with (
        settings.config(threads=3),
        tqdm(total=len(steps) * len(dtypes), unit="step", file=sys.stderr) as bar,
    ):
        for dtype in dtypes:
            operands = _Operands(dtype)
            for name, step in steps:
                bar.set_description(f"{dtype} {name}")
                step(operands)
                bar.update()
    print(f"Kernels for {' and '.join(dtypes)} are ready in {folder} ({perf_counter() - start:.0f} s).")
    return 0


def add_commands(subparsers: Any) -> None:
    """Add ``warmup``."""
    parser = subparsers.add_parser(
        "warmup", help="compile the common kernels ahead of time", description=warmup.__doc__
    )
    parser.add_argument(
        "groups", nargs="*", type=_group, metavar="GROUP", help=f"any of {', '.join(_GROUPS)} (default: all)"
    )
    parser.add_argument(
        "--dtype", action="append", choices=("float32", "float64"), help="only this dtype (default: both)"
    )
    parser.set_defaults(run=warmup)
