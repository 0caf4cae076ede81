"""Every operator against dense NumPy, on generated calls."""

import warnings

import numpy as np
import pytest
from hypothesis import given

import sparsedispatch as sd
from sparsedispatch.algorithms import convert

from .cases import all_cases
from .support.checks import assert_equals
from .support.registry import BUILT_IN

REFUSALS = (IndexError, OverflowError, TypeError, ValueError)


def test_every_operator_has_cases():
    assert set(all_cases()) == set(BUILT_IN)


@pytest.mark.parametrize("name", sorted(all_cases()))
def test_values_are_numpys(name, path, monkeypatch):
    compared, made_dense = [], []
    to_dense = convert.to_dense
    monkeypatch.setattr(convert, "to_dense", lambda x, *rest: made_dense.append(x) or to_dense(x, *rest))

    @given(all_cases()[name])
    def check(case):
        arrays = [operand.build() for operand in case.operands]
        try:
            expected = case.expected()
        except REFUSALS as error:
            with pytest.raises(tuple(kind for kind in REFUSALS if isinstance(error, kind)), match=name):
                case.run(BUILT_IN[name], arrays)
        else:
            made_dense.clear()
            with sd.trace() as calls:
                result = case.run(BUILT_IN[name], arrays)
            if name != "cast_storage" and all(event.mode != "Fallback" for event in calls.events):
                # An operand that gains axes by broadcasting is laid out as one row of the result.
                ndim = max(x.ndim for x in arrays) if arrays else 0
                sparse = [x._storage for x in arrays if x.stype != "dense" and x.ndim == ndim]
                assert not any(x is y for x in sparse for y in made_dense), "FComputeEx made an operand dense"
            assert_equals(result, expected, case.rounding)
            if isinstance(result, sd.Array) and case.call is None:
                assert calls.events[-1].output == result.spec
                assert case.stype in (None, result.stype)
            compared.append(case)
        for array, operand in zip(arrays, case.operands, strict=True):
            assert_equals(array, operand.values)

    with sd.config(fallback="ignore"), np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        check()
    assert compared, "NumPy refused every generated call"
