"""Calls of any operator at any size, derived from its declaration. The sweep and the memory test use them."""

import functools
import inspect
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

import sparsedispatch as sd
from sparsedispatch.core.infer import arity
from sparsedispatch.core.nests import map_leaves

SPARSE = ("csr", "csr.T", "row_sparse")
WIDTH = 8  # of the dense factors of products
_SIDE = 4  # of the arrays in an operator's example
_MOST_MIXES = 10  # of operands, for one operator and storage type


class Call(NamedTuple):
    """An operator with its arguments."""

    label: str
    op: sd.Operator
    args: tuple
    kwargs: dict

    def run(self) -> Any:
        return self.op(*self.args, **self.kwargs)


class Operands:
    """Arrays that go with a sparse one of this kind and shape, which stores about `stored` elements."""

    def __init__(self, kind: str, shape: tuple[int, int], stored: int) -> None:
        self.kind, self.shape, self.stored = kind, shape, stored
        self.rng = np.random.default_rng(0)
        self.named, self._grown = functools.cache(self._named), functools.cache(self._from_spec)
        rows, columns = shape
        self._dense = {
            "row": (columns,),
            "column": (rows, 1),
            "tall": (columns, WIDTH),
            "wide": (WIDTH, rows),
            "left": (rows, WIDTH),
            "right": (WIDTH, columns),
            "vector": (rows,),
        }
        self.names = [kind, "scalar", *(["csr.T"] if kind == "csr" else [])]
        if rows != columns:
            self.names.append("flipped")
        self.names += [
            name for name in self._dense if rows != columns or name not in ("left", "right", "vector")
        ]

    def _named(self, name: str, dtype: str, position: int) -> Any:
        """Return an operand. Those for different positions have different patterns."""
        if name == "scalar":
            return np.dtype(dtype).type(2).item()
        if name in self._dense:
            return sd.array(self._values(self._dense[name], dtype))
        if name == "flipped":
            return self._sparse(self.kind, self.shape[::-1], dtype)
        return self._sparse(name, self.shape, dtype)

    def _values(self, shape: Any, dtype: Any) -> np.ndarray:
        """Return values in (0, 1), where most functions are defined, or small positive integers."""
        values = self.rng.uniform(0.1, 0.9, shape)
        return (values if np.dtype(dtype).kind == "f" else values * 10).astype(dtype)

    def _sparse(self, kind: str, shape: tuple[int, int], dtype: Any) -> sd.Array:
        if kind == "csr.T":
            return self._sparse("csr", shape[::-1], dtype).T
        if kind == "csr":
            places = np.unravel_index(self.rng.choice(math.prod(shape), self.stored, replace=False), shape)
            return sd.csr((self._values(self.stored, dtype), places), shape=shape)
        rows = np.sort(self.rng.choice(shape[0], max(self.stored // shape[1], 1), replace=False))
        return sd.row_sparse((self._values((len(rows), shape[1]), dtype), rows), shape=shape)

    def ids(self, shape: Any, axis: int) -> np.ndarray:
        return self.rng.integers(0, self.shape[axis], shape)

    @functools.cached_property
    def keys(self) -> dict[str, Any]:
        """Subscripts, by their text."""
        (rows, columns), everything = self.shape, slice(None)
        some_rows, some_columns = self.ids(rows // 5 + 1, 0), self.ids(columns // 5 + 1, 1)
        return {
            "[i]": 1,
            "[i, j]": (1, 1),
            "[:, j]": (everything, 1),
            "[a:b]": slice(rows // 4, rows // 2 + 1),
            "[:, a:b]": (everything, slice(columns // 4, columns // 2 + 1)),
            "[:, ::-1]": (everything, slice(None, None, -1)),
            "[ids]": some_rows,
            "[:, ids]": (everything, some_columns),
            "[ids, ids]": (some_rows, self.ids(len(some_rows), 1)),
            "[ix_]": np.ix_(some_rows, some_columns),
            "[mask]": self.rng.random(rows) < 0.5,
            "[None]": None,
            "[..., None]": (..., None),
        }

    def _from_spec(self, spec: sd.Spec, axis: int) -> Any:
        if spec.dtype.kind == "i" and max(spec.shape, default=0) <= _SIDE:
            return self.ids((max(spec.shape[0] * self.shape[0] // _SIDE, 1), *spec.shape[1:]), axis)
        if spec.stype != "dense":  # an optimizer's state
            return sd.zeros(spec.shape, spec.dtype, stype=spec.stype)
        if spec.size > WIDTH * max(self.stored, *self.shape):
            spec = sd.Spec((spec.shape[0], WIDTH), spec.dtype)  # A call that needs all of it is left out.
        return sd.array(self._values(spec.shape, spec.dtype))

    def grown(self, value: Any, axis: int) -> Any:
        """Return an argument of an example at this size. Ids point along `axis`."""
        rows, columns = self.shape
        if isinstance(value, sd.Spec):
            return self._grown(value, axis)
        if isinstance(value, tuple) and len(value) == 2 and all(type(length) is int for length in value):
            return value[0] * rows // _SIDE, value[1] * columns // _SIDE
        return value


_parameters = functools.cache(lambda op: inspect.signature(op).parameters)


def _typical(op: sd.Operator, operands: Operands, arrays: list[Any]) -> tuple[tuple, dict]:
    """Return the operator's example around these arrays."""
    if op.example is None:
        return tuple(arrays), {}
    specs = [x.spec if isinstance(x, sd.Array) else sd.Spec((), type(x)) for x in arrays]
    args, kwargs = op.example(*specs)
    has_ids = any(isinstance(arg, sd.Spec) and all(arg is not spec for spec in specs) for arg in args)
    if has_ids and specs[0].shape != operands.shape:
        raise ValueError("the example's other arrays would not go with the first")
    given = {id(spec): x for spec, x in zip(specs, arrays, strict=True)}
    parameter = _parameters(op).get("axis")
    axis = kwargs.get("axis", parameter and parameter.default) or 0
    args = [map_leaves(lambda value: given.get(id(value), value), arg) for arg in args]
    return tuple(operands.grown(arg, axis) for arg in args), kwargs


def _variations(op: sd.Operator, operands: Operands, args: tuple, kwargs: dict):
    """Yield the text and the arguments of the typical call, and of those with another axis or key."""
    names = list(_parameters(op))
    if names[:2] == ["x", "key"]:
        for text, key in operands.keys.items() if np.shape(args[0]) == operands.shape else ():
            if len(args) == 2:
                yield text, (args[0], key), kwargs
            elif not isinstance(args[2], sd.Array):
                yield text, (args[0], key, args[2]), kwargs
                yield f"{text} = 0", (args[0], key, 0), kwargs
            elif args[2].shape == operands.shape and "None" not in text:
                yield text, (args[0], key, args[2][key]), kwargs
        return
    yield "", args, kwargs
    if "axis" in names[len(args) :] and not any(isinstance(arg, np.ndarray) for arg in args):
        default = _parameters(op)["axis"].default
        for axis in (0, 1):
            if default is None or axis != default % 2:
                yield f"axis={axis}", args, {**kwargs, "axis": axis}


def _mixes(op: sd.Operator, operands: Operands):
    """Yield the names of the operands, the most alike first."""
    mixes = itertools.product(operands.names, repeat=arity(op))
    return sorted((mix for mix in mixes if operands.kind in mix), key=lambda mix: -mix.count(operands.kind))


def _is_valid(call: Call) -> bool:
    try:
        sd.infer(call.op, *call.args, **call.kwargs)
    except (IndexError, TypeError, ValueError):
        return False
    return True


def calls_of(op: sd.Operator, operands: Operands) -> list[Call]:
    """Return the calls that the operator accepts, on floats or else on integers."""
    found: list[Call] = []
    mixes = 0
    for dtype in ("float64", "int64"):
        for mix in _mixes(op, operands):
            arrays = [operands.named(name, dtype, position) for position, name in enumerate(mix)]
            try:
                typical = _typical(op, operands, arrays)
            except (IndexError, ValueError):  # The example has no form for a scalar, say.
                continue
            calls = [
                Call(f"{op.name}({', '.join(filter(None, (*mix, text)))})", op, args, kwargs)
                for text, args, kwargs in _variations(op, operands, *typical)
            ]
            found += (valid := list(filter(_is_valid, calls)))
            mixes += bool(valid)
            if mixes == _MOST_MIXES:
                break
        if found:
            break
    return found


def built_in() -> list[sd.Operator]:
    """Return the operators that come with the package."""
    return [op for name, op in sd.operators().items() if name == op.name and op.kind == "built-in"]
