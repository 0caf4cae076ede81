"""One running call: its limits, its fallback policy, its log line and its event."""

import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any, TypeVar

import attrs
import numpy as np

from ..backends.primitive import ran
from ..backends.tiers import Backend
from ..errors import DensifyError, FallbackError, FallbackWarning, format_bytes
from ..settings import Settings
from ..storage import Spec, Storage
from . import advice, events
from .callsite import call_site, user_frame
from .decision import Mode, Scalar
from .declaration import FillIn
from .handle import Handle
from .resolve import Resolved

logger = logging.getLogger("sparsedispatch")
_warned: set[tuple[str, str, int]] = set()

if (_level := os.environ.get("SPARSEDISPATCH_LOG", "").strip().upper()) in logging.getLevelNamesMapping():
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(_level)
elif _level:
    warnings.warn(f"SPARSEDISPATCH_LOG={_level.lower()} is not a logging level; try debug", stacklevel=2)

T = TypeVar("T")
_BY_NAN = FillIn(
    "an operand holds nan, inf or a zero divisor, so absent entries become nan",
    "Remove the nan, inf or zero divisor from the other operand to keep the pattern.",
)


def spec_of(operand: Storage | Scalar) -> Spec:
    """Describe an operand for an event. A scalar is a 0-d array."""
    if isinstance(operand, Storage):
        return operand.spec
    return Spec((), type(operand) if isinstance(operand, int) else np.result_type(operand), nnz=1)


@attrs.define
class Origin:
    """What stands behind calls that the library makes for the user, as those of a gradient's formula."""

    way_out: str  # the advice for their fallbacks, as the user cannot change their arguments
    # Unless this is None, dense calls come under `densify_limit` too, past these bytes and for this reason.
    allowed_bytes: int | None = None
    why_limited: str = ""
    site: tuple[str, int] | None = None  # the user's line that they are charged to, if not the running one
    note: tuple[str, str] | None = None  # a reason and advice that their events carry


class Call:
    """One call on its way through the interpreters. A kernel is given it as its `Guard`."""

    # What most calls leave as it is.
    into: Sequence[Handle] = ()  # the Arrays that are written
    in_place = False  # the first of them is the first operand, and may be overwritten
    computed: list[Any] | None = None  # all results of a `MultiOperator`, once one part has made them
    origin: Origin | None = None
    densified_bytes = 0
    seconds = 0.0
    backend = "numpy"
    logged = False

    def __init__(
        self,
        resolved: Resolved,
        operands: Sequence[Storage | Scalar],
        params: Mapping[str, Any],
        settings: Settings,
        given: Sequence[Any] = (),
    ) -> None:
        self.resolved = resolved
        self.operands = operands
        self.params = params
        self.settings = settings
        self.given = given  # the operands as the caller passed them

    @property
    def out(self) -> Spec:
        """The result's shape, dtype and storage type. A kernel may return another storage, which is cast."""
        assert self.resolved.out is not None
        return self.resolved.out

    def reserve(self, nbytes: int, what: str) -> None:
        """Refuse an allocation that passes the limit and outgrows every operand."""
        if nbytes > self.settings.densify_limit and self.is_too_large(nbytes):
            way_out = self.origin.way_out if self.origin and self.limited_bytes else advice.SELECT_FEWER
            raise self._past_limit(nbytes, what, way_out)

    def is_too_large(self, nbytes: int) -> bool:
        """Tell whether `reserve` would refuse this."""
        storages = [x for x in self.operands if isinstance(x, Storage)]
        if self.origin is None or self.origin.allowed_bytes is None:
            return nbytes > max(self.settings.densify_limit, *(x.nbytes for x in storages), 0)
        # The gradient of a sum is a broadcast view, which holds next to nothing.
        held = (min(x.nbytes, x.memory.values.nbytes) if x.stype == "dense" else x.nbytes for x in storages)
        return nbytes > max(self.settings.densify_limit, self.origin.allowed_bytes, *held)

    @property
    def limited_bytes(self) -> int:
        """The size of a dense call's result, if its `Origin` puts that under the limit and it is no view."""
        resolved, out = self.resolved, self.resolved.out
        if self.origin is None or self.origin.allowed_bytes is None or out is None:
            return 0
        is_dense = resolved.decision.mode is Mode.FCompute and out.stype == "dense"
        return out.dense_nbytes if is_dense and resolved.sharing(out).values is None else 0

    def fill_in(self, nbytes: int) -> None:
        """Apply the policy and the limit to the growth of a sparse result."""
        if nbytes:
            self.densify(nbytes, "the fill-in")

    def densify(self, nbytes: int, what: str) -> None:
        """Apply the policy and the limit to an implicit dense copy, before it is made."""
        self.densified_bytes += nbytes
        nbytes, policy = self.densified_bytes, self.settings.fallback
        if policy == "raise":
            event = self.event()
            events.refuse(self.event, nbytes)
            raise FallbackError(
                f"{self.resolved} at {event.where} would make {format_bytes(nbytes)} dense, and "
                f'fallback is "raise": {event.reason}. {event.advice}'
            )
        if nbytes > self.settings.densify_limit:
            event = self.event()
            raise self._past_limit(nbytes, f"{event.reason}, and {what}", event.advice)
        if policy == "warn":
            warnings.warn(str(self.event()), FallbackWarning, stacklevel=user_frame()[1])
        elif policy == "log" and nbytes and (site := (self.resolved.op.name, *self.site())) not in _warned:
            # Logged before the copy is made, as the copy may be what ends the process. Dask probes with
            # empty arrays, which copy nothing and are left to the debug log.
            _warned.add(site)
            logger.warning("%s", self.event())
            self.logged = True

    def _past_limit(self, nbytes: int, what: str, way_out: str) -> DensifyError:
        events.refuse(self.event, nbytes)
        limit = format_bytes(self.settings.densify_limit)
        return DensifyError(f"{what} would take {format_bytes(nbytes)} (densify_limit is {limit}). {way_out}")

    def event(self, output: Spec | None = None) -> events.Event:
        """Return the call's event. Without an `output`, it is what is known before the run."""
        resolved = self.resolved
        mode, reason, way_out = resolved.decision.mode, resolved.decision.reason, ""
        if mode is Mode.Fallback:
            way_out = advice.way_out(resolved, self.origin.way_out if self.origin else "")
        elif self.densified_bytes:
            reason, way_out, _ = resolved.op.fill_in or _BY_NAN
        elif self.origin and self.is_too_large(self.limited_bytes):
            reason, way_out = self.origin.why_limited, self.origin.way_out
        elif self.origin and self.origin.note:
            reason, way_out = self.origin.note
        inputs = tuple(map(spec_of, self.operands))
        output = output or resolved.out or Spec((0, 0), bool, resolved.decision.stype)
        cost, how = (self.densified_bytes, self.seconds), (self.backend, self.origin is not None)
        return events.Event(
            resolved.op.name, inputs, output, mode, reason, *cost, *self.site(), way_out, *how
        )

    def site(self) -> tuple[str, int]:
        """Return the user's line that the call is charged to."""
        return (self.origin and self.origin.site) or call_site()

    def timed(self, work: Callable[[], T]) -> T:
        """Do some of the call's work, and note for its event how long that took and on which back end."""
        backends: set[Backend] = set()
        token, start = ran.set(backends), perf_counter()
        try:
            return work()
        finally:
            self.seconds += perf_counter() - start
            self.backend = max(backends, default=self.backend)  # "triton", if that ran beside "numba"
            ran.reset(token)

    def publish(self, output: Spec) -> None:
        """Tell the log and the traces of the finished call."""
        event = self.event(output)
        if not self.logged:
            logger.debug("%s", event)
        events.publish(event)


# Looked up once, as every call asks.
_local_sinks, _process_sinks = events.local_sinks.get, events.process_sinks
_is_logged, _DEBUG = logger.isEnabledFor, logging.DEBUG


def is_watched() -> bool:
    """Tell whether anyone would see an event."""
    return True if _local_sinks() or _process_sinks else _is_logged(_DEBUG)
