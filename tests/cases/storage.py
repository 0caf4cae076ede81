import attrs
import numpy as np
from hypothesis import strategies as st

from ..support.operands import DTYPES, broadcastable, operands, shapes, stypes_for
from . import Case


def stored_part(x, values):
    if x.stype == "row_sparse":
        return values[x.stored.any(axis=tuple(range(1, values.ndim)))]
    return values[x.stored] if x.stype == "csr" else values


def casts(x):
    return st.sampled_from(stypes_for(x.shape)).map(lambda stype: Case(lambda x, stype: x, (x, stype)))


@st.composite
def new_values(draw):
    x = attrs.evolve(draw(operands()), fixed=True)

    def reference(_, values):
        result = np.zeros(x.shape, values.dtype)
        result[x.stored] = values.ravel()
        return result

    return Case(reference, (x, draw(operands(stored_part(x, x.values).shape, stypes=["dense"]))))


@st.composite
def masks(draw):
    mask = draw(operands(draw(shapes()), fixed=True))
    x = draw(operands(draw(broadcastable(mask.shape))))
    return Case(lambda x, _: np.where(mask.stored, x, np.zeros((), x.dtype)), (x, mask))


CASES = {
    "cast_storage": operands().flatmap(casts),
    "astype": st.tuples(operands(special=False), st.sampled_from([d for d in DTYPES if d != "uint8"])).map(
        lambda args: Case(np.ndarray.astype, args)
    ),
    **{
        name: operands().map(lambda x: Case(np.copy, (x,)))
        for name in ("copy", "stop_gradient", "eliminate_zeros")
    },
    "stored_values": operands().map(lambda x: Case(lambda values: stored_part(x, values), (x,))),
    "with_data": new_values(),
    "sparse_mask": masks(),
}
