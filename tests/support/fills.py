"""csr_fill operands, made from the csr operands of generated calls."""

import attrs
import numpy as np

from sparsedispatch.core.handle import wrap
from sparsedispatch.storage import Filled

from .operands import Operand, _values


@attrs.frozen(eq=False)
class FilledOperand(Operand):
    fill: np.ndarray = None

    @property
    def entries(self):
        """The csr of the stored entries."""
        return Operand(self.values, "csr", self.stored, self.transposed).build()

    def build(self):
        return wrap(Filled(self.entries._storage, self.fill))


def with_fill(x, fill):
    """Return a 2-D operand whose absent entries equal `fill`."""
    fill = np.asarray(fill, x.values.dtype)
    return FilledOperand(
        np.where(x.stored, x.values, fill), "csr_fill", x.stored, x.transposed, x.fixed, fill
    )


def with_fills(operands, rng, special=True):
    """Give most sparse matrices a fill. Most have one kind, and if `special` some hold nan or inf."""
    usual = rng.integers(3)

    def filled(x):
        if x.stype == "dense" or len(x.shape) != 2 or rng.random() < (0.6 if x.fixed else 0.15):
            return x
        shape = [(), (1, x.shape[1]), (x.shape[0], 1)][usual if rng.random() < 0.7 else rng.integers(3)]
        has_special = special and x.values.dtype.kind in "fc" and rng.random() < 0.4
        return with_fill(x, _values(rng, shape, x.values.dtype, has_special))

    return [filled(x) for x in operands]
