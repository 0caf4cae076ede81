"""``toarray``, which SciPy runs and we report. ``todense`` and most formats' ``toarray`` call it."""

import logging
import math
import sysconfig
import traceback
import warnings
from collections.abc import Callable
from pathlib import PurePath
from time import perf_counter
from typing import Any

import attrs
import scipy.sparse

from ... import settings
from ...core import events
from ...core.callsite import call_site, user_frame
from ...core.decision import Mode, call_text
from ...errors import FallbackError, FallbackWarning, format_bytes
from ...storage import Spec
from .table import COMPRESSED, TABLE, Matrix, takes

logger = logging.getLogger("sparsedispatch")

_INSTALLED = frozenset(("site-packages", "dist-packages"))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_REASON = "SciPy was asked for the dense array"
_ADVICE = "Select fewer rows or columns first, or use a function that takes sparse input."


def _own_line() -> str:
    """For a call that an installed library made, name the line by which the user's own code got there."""
    for depth, (frame, line) in enumerate(traceback.walk_stack(user_frame()[0])):
        path = PurePath(frame.f_code.co_filename)
        if not _INSTALLED.intersection(path.parts) and not path.is_relative_to(_STANDARD_LIBRARY):
            return f", on behalf of {path.name}:{line}" if depth else ""
    return ""


def _event(m: Matrix) -> events.Event:
    stype = "csr" if m.ndim == 2 else "row_sparse"
    given = Spec(m.shape, m.dtype, stype, min(m.nnz, math.prod(m.shape)), transposed=m.format == "csc")
    dense = Spec(m.shape, m.dtype, nnz=given.size)
    cost = dense.dense_nbytes, 0.0
    reason = _REASON + _own_line()
    return events.Event("toarray", (given,), dense, Mode.Fallback, reason, *cost, *call_site(), _ADVICE)


@takes("toarray", (*COMPRESSED, "coo"), size=lambda m, args, kwargs: math.prod(m.shape), is_ours=False)
def toarray(original: Callable[..., Any], m: Matrix, *args: Any, **kwargs: Any) -> Any:
    has_out = kwargs.get("out") is not None or any(out is not None for out in args[1:])
    if has_out or m.dtype.kind not in "biufc":  # It allocates nothing, or SciPy refuses it.
        return original(m, *args, **kwargs)
    event, now = _event(m), settings.current()
    refused = attrs.evolve(event, densified_bytes=0)
    if now.fallback == "raise":
        events.refuse(lambda: refused, event.densified_bytes)
        raise FallbackError(
            f"{call_text(event.op, event.inputs)} at {event.site} would make "
            f'{format_bytes(event.densified_bytes)} dense, and fallback is "raise": {event.reason}. {_ADVICE}'
        )
    if now.fallback == "warn":
        warnings.warn(str(event), FallbackWarning, stacklevel=user_frame()[1])
    # An unchanged program prints what it always did, unless this copy may be the end of it.
    is_risky = now.fallback == "log" and event.densified_bytes > now.densify_limit
    logger.log(logging.WARNING if is_risky else logging.DEBUG, "%s", event._line("Making"))
    start = perf_counter()
    try:
        result = original(m, *args, **kwargs)
    except MemoryError:
        events.refuse(lambda: refused, event.densified_bytes)
        raise
    events.publish(attrs.evolve(event, seconds=perf_counter() - start))
    return result


for _kind in (scipy.sparse.lil_array, scipy.sparse.lil_matrix):  # Theirs goes through no other format.
    TABLE[_kind, "toarray"] = TABLE[scipy.sparse.csr_array, "toarray"]
