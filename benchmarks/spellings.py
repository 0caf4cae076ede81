"""How a user of SciPy would write one of our operators. The sweep keeps those that give our values."""

import functools
import inspect
import operator

import numpy as np
import scipy.sparse as sp
import scipy.sparse.linalg as sla
from sklearn import preprocessing
from sklearn.utils import sparsefuncs

import sparsedispatch as sd
from sparsedispatch.core.infer import arity
from sparsedispatch.ops.elementwise.rule import ElementwiseRule


class _Spy(np.lib.mixins.NDArrayOperatorsMixin):
    """A Python operator applied to this gives the name of its ufunc."""

    def __array_ufunc__(self, ufunc, *args, **kwargs):
        return ufunc.__name__


def _python_operators(op: sd.Operator):
    for name in operator.__all__:
        function = getattr(operator, name)
        for count in () if f"__{name}__" not in vars(operator) or name[1:] in vars(operator) else (1, 2):
            try:
                if name == op.name or function(*[_Spy()] * count) == op.name:
                    yield function
                    break
            except (TypeError, AttributeError):
                pass


def _method(name, x, *args, **kwargs):
    if not sp.issparse(x):
        raise TypeError("only the methods of a sparse array are SciPy's")
    found = getattr(x, name)
    return found(*args, **kwargs) if callable(found) else found


def _with_data(x, data):
    return type(x)((data, x.indices, x.indptr), shape=x.shape)


def _on_data(function, x, **kwargs):
    if function(np.zeros(1, x.dtype), **kwargs).any():
        raise ValueError("absent entries would not stay zero")
    return _with_data(x, function(x.data, **kwargs))


def _variance(x, axis=None):
    if axis is None:
        return x.power(2).mean() - x.mean() ** 2
    return sparsefuncs.mean_variance_axis(x, axis)[1]


def _edge_dot(x, a, b):
    rows, columns = x.tocoo().coords
    return np.einsum("ij,ij->i", a[rows], b[columns])


def _sampled_matmul(a, b, mask):
    if sp.issparse(a) and sp.issparse(b):
        return (a @ b).multiply(mask.astype(bool))
    if sp.issparse(a) or sp.issparse(b):
        raise TypeError("the whole product would be dense")
    return _with_data(mask, _edge_dot(mask, a, b.T))


def _edge_softmax(x, scores):
    powers = _with_data(x.tocsr(), np.exp(scores))
    return powers.data / powers.sum(axis=1).repeat(np.diff(powers.indptr))


def _keep_top(x, k, axis=1):
    if axis == 0:
        return _keep_top(x.T, k).T
    x = x.tocsr()
    lengths = np.diff(x.indptr)
    order = np.lexsort((-x.data, np.arange(len(lengths)).repeat(lengths)))
    kept = order[np.arange(x.nnz) - x.indptr[:-1].repeat(lengths) < k]
    indptr = np.concatenate(([0], lengths.clip(max=k).cumsum()))
    return sp.csr_array((x.data[kept], x.indices[kept], indptr), shape=x.shape)


def _logsumexp(x, axis=None):
    count = np.prod(x.shape) if axis is None else x.shape[axis]
    return np.log(x.expm1().sum(axis) + count)


# What takes more than one of SciPy's names, or another name than ours.
_RECIPES = {
    sd.add_n: operator.add,
    sd.aggregate: operator.matmul,
    sd.any: lambda x, axis=None: x.count_nonzero(axis) > 0,
    sd.concatenate: lambda arrays, axis=0: (sp.vstack, sp.hstack)[axis](arrays),
    sd.edge_dot: _edge_dot,
    sd.edge_softmax: _edge_softmax,
    sd.keep_top: _keep_top,
    sd.logsumexp: _logsumexp,
    sd.matmul_top: lambda a, b, k: _keep_top(a @ b, k),
    sd.normalize: lambda x, axis=1: preprocessing.normalize(x, axis=axis),
    sd.sampled_matmul: _sampled_matmul,
    sd.sparse_mask: lambda x, mask: mask.astype(bool).multiply(x),
    sd.square_sum: lambda x, axis=None: x.power(2).sum(axis),
    sd.std: lambda x, axis=None: np.sqrt(_variance(x, axis)),
    sd.take: lambda x, ids, axis: x[:, ids] if axis else x[ids],
    sd.var: _variance,
    sd.vecdot: lambda a, b: a.multiply(b).sum(axis=1),
    sd.with_data: _with_data,
}


def spellings(op: sd.Operator) -> list:
    """Return whatever in SciPy has one of this operator's names, or may do its work."""
    found = list(_python_operators(op))
    for name in (name for name, other in sd.operators().items() if other is op):
        methods = [method for method in (name, f"__{name}__") if hasattr(sp.csr_array, method)]
        found += [functools.partial(_method, method) for method in methods]
        functions = [(sp, name), (sp, f"{name}_array"), (sla, name)]
        found += [getattr(module, function) for module, function in functions if function in module.__all__]
    if not found and isinstance(inspect.unwrap(op.rule), ElementwiseRule) and arity(op) == 1:
        found.append(functools.partial(_on_data, op.dense))
    return [*found, _RECIPES[op]] if op in _RECIPES else found
