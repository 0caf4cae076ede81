"""Generated calls. Each module maps operator names to Hypothesis strategies of `Case`, in ``CASES``.

A strategy enrols its operator in the tests of values, plans and gradients.
"""

import functools
import importlib
import pkgutil
from collections.abc import Callable

import attrs

from ..support.operands import Operand


def _replace(value, function):
    if isinstance(value, Operand):
        return function(value)
    if isinstance(value, list | tuple):
        return type(value)(_replace(item, function) for item in value)
    return value


@attrs.frozen
class Case:
    """A call. Operands may stand anywhere in `args` and `kwargs`, also within lists and tuples."""

    reference: Callable  # takes the same arguments, with ndarrays for Operands, and uses NumPy alone
    args: tuple
    kwargs: dict = attrs.Factory(dict)
    stype: str | None = None
    rounding: float = 0  # epsilons allowed, for a sum in another order
    call: Callable | None = None  # in place of the operator itself, as for ``x[key] = value``
    domain: tuple[float, float] = (-2.0, 2.0)  # where gradient tests draw stored values

    @property
    def operands(self):
        found = []
        _replace((self.args, list(self.kwargs.values())), found.append)
        return list(dict.fromkeys(found))

    def _arguments(self, values):
        chosen = dict(zip(self.operands, values, strict=True)).__getitem__
        return _replace(self.args, chosen), {k: _replace(v, chosen) for k, v in self.kwargs.items()}

    def expected(self, values=None):
        """Run the reference, on other `values` for the operands if there are any."""
        args, kwargs = self._arguments([x.values.copy() for x in self.operands] if values is None else values)
        return self.reference(*args, **kwargs)

    def run(self, op, arrays):
        args, kwargs = self._arguments(arrays)
        return (self.call or op)(*args, **kwargs, **({"stype": self.stype} if self.stype else {}))


@functools.cache
def all_cases():
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {name: strategy for module in modules for name, strategy in module.CASES.items()}
