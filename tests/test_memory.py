"""No dense copy goes unseen: every operator, forward and backward, on huge and nearly empty operands."""

import contextlib
import functools
import inspect
import itertools
import math
import random

import numpy as np
import pytest

import sparsedispatch as sd
from benchmarks.calls import SPARSE, Operands, calls_of
from sparsedispatch.core.nests import leaves, map_leaves
from sparsedispatch.ops.elementwise.rule import ElementwiseRule

from .support.checks import assert_equals
from .support.registry import BUILT_IN
from .support.tracing import allocations

# NumPy's forms hold several int64 temporaries for each int32 offset, and a formula several results.
# A dense copy of a square operand is a thousand times what it stores.
MULTIPLES = {"forward": 12, "backward": 20, "full backward": 20}
SLACK = 128 << 10  # Python's own objects, and NumPy's buffers
LIMIT = 32 << 10

# With no limit, a dense copy is either refused or reported. Under a limit, a long axis may cost no more.
LIMITED = {"fallback": "ignore", "densify_limit": LIMIT}
ALL = tuple(MULTIPLES)
SCENES = {
    "forbidden": ((1000, 1000), {"fallback": "raise", "densify_limit": math.inf}, ALL[:2]),
    "reported": ((250, 250), {"fallback": "ignore", "densify_limit": math.inf}, ALL[:1]),
    "limited": ((1000, 1000), LIMITED, ALL),
    "wide": ((3, 200_000), LIMITED, ALL),
    "tall": ((200_000, 3), LIMITED, ALL),
}


@functools.cache
def operands(kind, shape):
    return Operands(kind, shape, 12)


def arrays_in(nest):
    return [x for _, x in leaves(nest) if isinstance(x, sd.Array | np.ndarray)]


def with_leaves(call, stored_only):
    """Return the call on copies of its float operands, each of which asks for its gradient."""

    def leaf(x):
        if isinstance(x, sd.Array) and x.dtype.kind == "f":
            x = x.copy()
            x.attach_grad(stored_only=stored_only and x.stype != "dense")
        return x

    return call._replace(args=map_leaves(leaf, call.args))


def is_announced(op, result):
    """Tell whether a result's size follows from the decision: it is dense, or was asked for by name."""
    by_name = op in (sd.cast_storage, sd.kron)  # The latter stores every pair of its operands' entries.
    return result.stype == "dense" or by_name or (op.update and result.stype == "row_sparse")


def excess(call, title, limit):
    """Return a line on a peak that neither the operands, the trace nor the limit account for."""
    refusals, results = (sd.DensifyError, sd.FallbackError), []
    if title != "forward":
        with contextlib.suppress(*refusals), sd.record():
            results = arrays_in(with_leaves(call, stored_only=title == "backward").run())
            loss = results[0].sum()
        if not results or loss.dtype.kind != "f" or not loss._node:
            return None
    with allocations() as seen, sd.trace() as calls, contextlib.suppress(*refusals):
        if title == "forward":
            results = arrays_in(call.run())
        else:
            loss.backward()
    allowed = sum(x.nbytes * (8 if x.dtype == bool else 1) for x in arrays_in(call.args))  # A mask is ids.
    if limit == math.inf or call.op is sd.cast_storage or call.op.update:
        allowed += sum(x.nbytes for x in results if is_announced(call.op, x))
    allowed += limit if limit < math.inf else sum(event.densified_bytes for event in calls.events)
    return f"{seen.peak:,} bytes for {allowed:,}" if seen.peak > MULTIPLES[title] * allowed + SLACK else None


def settings_for(op):
    """Return pairs of a scene and a storage type. Element-wise operators share their kernels, and these."""
    pairs = list(itertools.product(SCENES, SPARSE))
    if isinstance(inspect.unwrap(op.rule), ElementwiseRule) and op not in (sd.add, sd.multiply, sd.sin):
        return random.Random(op.name).sample(pairs, 2)
    return pairs


@pytest.mark.parametrize("path", ["small"], indirect=True)
@pytest.mark.parametrize("name", sorted(BUILT_IN))
def test_peak_memory_is_what_is_stored_and_reported(name, path):
    op, failures, tried = BUILT_IN[name], [], 0
    for scene, kind in settings_for(op):
        shape, settings, passes = SCENES[scene]
        with sd.config(fallback="ignore"):
            calls = calls_of(op, operands(kind, shape))
        for call, title in itertools.product(calls, passes if op.grads else passes[:1]):
            tried += 1
            measure = functools.partial(excess, call, title, settings["densify_limit"])
            with sd.config(**settings):
                # The first run may import or compile, which a second does not.
                if measure() and (found := measure()):
                    failures.append(f"{scene}, {title}: {call.label}: {found}")
    assert tried
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(("into", "given"), list(itertools.product(["csr", "row_sparse"], repeat=2)))
@pytest.mark.parametrize("write", [sd.index_copy, sd.index_add])
def test_the_stored_zeros_of_a_write_keep_their_gradient(write, into, given):
    x, value = (sd.array(np.ones((rows, 2)), stype=stype) * 0 for rows, stype in ((3, into), (2, given)))
    weights = np.arange(6.0).reshape(3, 2) + 1
    x.attach_grad(stored_only=True)
    value.attach_grad(stored_only=True)
    with sd.record():
        result = write(x, [2, 0], value)
    result.backward(weights)
    assert_equals(value.grad, weights[[2, 0]])
    assert_equals(x.grad, weights if write is sd.index_add else weights * [[0], [1], [0]])


def test_a_row_that_many_ids_repeat_is_a_fill_in():
    x, ids = sd.zeros((100, 100), stype="csr"), np.arange(100)
    with sd.config(fallback="raise"):
        x[ids, 3] = 1.0
        x[ids[:2]] = np.ones(100)
        with pytest.raises(sd.FallbackError, match="repeated"):
            x[ids] = np.ones(100)
    assert x.nnz == 298
