"""What a rule sees, and what it answers."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, NamedTuple, TypeAlias

import attrs
import numpy as np

from ..storage import MATRIX_STYPES, FillKind, Shape, Spec, Storage, check_stype
from ..storage import broadcast_shapes as broadcast_shapes

Scalar: TypeAlias = bool | int | float | complex | np.generic
Description: TypeAlias = Spec | Scalar


class Mode(StrEnum):
    """How a call runs."""

    FCompute = "FCompute"  # all operands are dense, and NumPy runs
    FComputeEx = "FComputeEx"  # a sparse kernel runs, and no operand is made dense
    Fallback = "Fallback"  # operands are made dense, NumPy runs, and the result is cast


@attrs.frozen
class Decision:
    """A mode, the result's storage type, and the reason for both."""

    mode: Mode = attrs.field(converter=Mode)
    stype: str = attrs.field(validator=lambda self, field, stype: check_stype(stype))
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.mode} -> {self.stype}: {self.reason}"


Rule: TypeAlias = Callable[..., Decision]

ALL_DENSE = Decision(Mode.FCompute, "dense", "all operands are dense")


@attrs.frozen
class Choice:
    """Stands for an operator's kernel or dense function: ``choose(out, *descriptions, **params)`` returns it.

    It runs when a call is resolved, so a call whose decision is cached tests no types.
    """

    choose: Callable[..., Callable[..., Any]]


class Layout(NamedTuple):
    """What is known of a result before it is computed."""

    shape: Shape
    dtype: np.dtype[Any]
    transposed: bool = False  # if the result is csr, it is lazily transposed
    upper_bound: bool = False  # the shape depends on data, and is at most this
    explicit: bool = False  # the caller asked for this storage by name, so `densify_limit` does not apply
    fill_kind: FillKind = "scalar"  # if the result is csr_fill


def describe(value: Storage | Scalar) -> Description:
    """Return what a rule may know of an operand: all of its Spec but the stored count."""
    return attrs.evolve(value.spec, nnz=None) if isinstance(value, Storage) else value


def stype_of(operand: Any) -> str:
    """Return the storage type of a description, a storage or an Array. A scalar counts as dense."""
    return getattr(operand, "stype", "dense")


def is_sparse(operand: Any) -> bool:
    """Tell whether a description, a storage, an Array or a scalar is sparse."""
    return stype_of(operand) != "dense"


def shape_of(operand: Any) -> Shape:
    """Return the shape of a description, a storage, an Array or a scalar."""
    return getattr(operand, "shape", ())


def device_of(operands: tuple[Description, ...]) -> str:
    """Return the device on which a call runs: the first among its operands that is not the CPU."""
    return next((x.device for x in operands if isinstance(x, Spec) and x.device != "cpu"), "cpu")


def can_hold(stype: str, shape: Shape) -> bool:
    """Tell whether a storage type has arrays of this shape."""
    return len(shape) == 2 if stype in MATRIX_STYPES else stype == "dense" or len(shape) > 0


def call_text(name: str, operands: tuple[Description, ...]) -> str:
    """Return a call as logs and errors show it."""
    return f"{name}({', '.join(map(str, operands))})" if operands else name
