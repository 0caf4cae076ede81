"""One running call: its limits, its fallback policy, its log line and its event."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DensifyError, FallbackError, FallbackWarning, format_bytes
from ..settings import Settings
from ..storage import Spec, Storage
from . import advice, events
from .callsite import call_site, user_frame
from .decision import Mode, Scalar
from .resolve import Resolved

logger = logging.getLogger("sparsedispatch")
_warned_sites: set[tuple[str, str, int]] = set()

if (_level := os.environ.get("SPARSEDISPATCH_LOG", "").strip().upper()) in logging.getLevelNamesMapping():
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(_level)
elif _level:
    warnings.warn(f"SPARSEDISPATCH_LOG={_level.lower()} is not a logging level; try debug", stacklevel=2)

_FILL_IN_REASON = "an operand holds nan, inf or a zero divisor, so absent entries become nan"


def spec_of(operand: Storage | Scalar) -> Spec:
    """Describe an operand for an event. A scalar is a 0-d array."""
    if isinstance(operand, Storage):
        return operand.spec
    return (
        Spec((), type(operand), nnz=1)
        if isinstance(operand, int)
        else Spec((), np.result_type(operand), nnz=1)
    )


class Call:
    """What a kernel is told of its call. It is the kernel's `Guard`."""

    __slots__ = ("allowed", "densified_bytes", "logged", "operands", "params", "resolved", "settings")

    def __init__(
        self,
        resolved: Resolved,
        operands: Sequence[Storage | Scalar],
        params: Mapping[str, Any],
        settings: Settings,
    ) -> None:
        self.resolved = resolved
        self.operands = operands
        self.params = params
        self.settings = settings
        self.densified_bytes = 0
        self.logged = False
        self.allowed = False  # a dry run has applied the policy and the limit, and warned

    @property
    def out(self) -> Spec:
        """The result's shape, dtype and storage type. A kernel may return another storage, which is cast."""
        assert self.resolved.out is not None
        return self.resolved.out

    def reserve(self, nbytes: int, what: str) -> None:
        """Refuse an allocation that passes the limit and outgrows every operand."""
        if nbytes > self.settings.densify_limit and self.is_too_large(nbytes):
            raise self._past_limit(
                nbytes, what, advice.STORED_ONLY if self.gradient_bytes else advice.SELECT_FEWER
            )

    def is_too_large(self, nbytes: int) -> bool:
        """Tell whether `reserve` would refuse this."""
        sizes = (operand.nbytes for operand in self.operands if isinstance(operand, Storage))
        return nbytes > max(self.settings.densify_limit, *sizes, 0)

    @property
    def gradient_bytes(self) -> int:
        """The size of a dense call's result, if it is a sparse array's whole gradient and is no view."""
        resolved, out = self.resolved, self.resolved.out
        if out is None or resolved.decision.mode is not Mode.FCompute or resolved.op.name == "broadcast_to":
            return 0
        return out.dense_nbytes if out.stype == "dense" and 0 < self.settings.sparse_size <= out.size else 0

    def fill_in(self, nbytes: int) -> None:
        """Apply the policy and the limit to the growth of a sparse result."""
        if nbytes:
            self.densify(nbytes, "the fill-in")

    def densify(self, nbytes: int, what: str) -> None:
        """Apply the policy and the limit to an implicit dense copy, before it is made."""
        self.densified_bytes += nbytes
        if self.allowed:
            return
        nbytes, policy = self.densified_bytes, self.settings.fallback
        if policy == "raise":
            event = self.event()
            events.refuse(self.event, nbytes)
            raise FallbackError(
                f"{self.resolved} at {event.site} would make {format_bytes(nbytes)} dense, and "
                f'fallback is "raise": {event.reason}. {event.advice}'
            )
        if nbytes > self.settings.densify_limit:
            event = self.event()
            raise self._past_limit(nbytes, f"{event.reason}, and {what}", event.advice)
        if policy == "warn":
            warnings.warn(str(self.event()), FallbackWarning, stacklevel=user_frame()[1])
        elif (
            policy == "log"
            and nbytes
            and (site := (self.resolved.op.name, *call_site())) not in _warned_sites
        ):
            # Logged before the copy is made, as the copy may be what ends the process. Dask probes with
            # empty arrays, which copy nothing and are left to the debug log.
            _warned_sites.add(site)
            logger.warning("%s", self.event())
            self.logged = True

    def _past_limit(self, nbytes: int, what: str, way_out: str) -> DensifyError:
        events.refuse(self.event, nbytes)
        limit = format_bytes(self.settings.densify_limit)
        return DensifyError(f"{what} would take {format_bytes(nbytes)} (densify_limit is {limit}). {way_out}")

    def event(self, output: Spec | None = None, seconds: float = 0.0) -> events.Event:
        """Return the call's event. Without an `output`, it is what is known before the run."""
        resolved = self.resolved
        mode, reason, way_out = resolved.decision.mode, resolved.decision.reason, ""
        if mode is Mode.Fallback:
            way_out = advice.way_out(resolved)
        elif self.densified_bytes:
            reason, way_out = (
                resolved.op.fill_in[:2] if resolved.op.fill_in else (_FILL_IN_REASON, advice.FILL_IN)
            )
        elif self.settings.sparse_size and self.is_too_large(self.gradient_bytes):
            reason, way_out = "the gradient of a sparse array is that of its dense equal", advice.STORED_ONLY
        inputs = tuple(map(spec_of, self.operands))
        output = output or resolved.out or Spec((0, 0), bool, resolved.decision.stype)
        name = resolved.op.name
        return events.Event(
            name, inputs, output, mode, reason, self.densified_bytes, seconds, *call_site(), way_out
        )

    def publish(self, output: Spec, seconds: float) -> None:
        """Tell the log and the traces of the finished call."""
        event = self.event(output, seconds)
        if not self.logged:
            logger.debug("%s", event)
        for sink in (*events.local_sinks.get(), *events.process_sinks):
            sink(event)


def is_watched() -> bool:
    """Tell whether anyone would see an event."""
    return bool(events.local_sinks.get() or events.process_sinks) or logger.isEnabledFor(logging.DEBUG)
