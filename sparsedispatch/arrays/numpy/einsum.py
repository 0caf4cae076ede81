"""`numpy.einsum`, as diagonals, sums, scalings and products of two operands at a time."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import combinations
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

import numpy as np

from ... import ops, settings
from ...algorithms.finite import all_finite
from ...autograd.tape import needs_whole_gradient
from ...core.handle import as_array
from ..array import Array
from .functions import composes
from .moments import ZERO_FILLED
from .products import permuted, row_products, shaped, tensordot

_LETTERS = ascii_uppercase + ascii_lowercase  # that the numbers of the other spelling stand for
_UNNAMED = "".join(map(chr, range(256, 320)))  # labels for the axes of an ellipsis


class _Term(NamedTuple):
    x: Array
    labels: str

    def aligned(self, labels: str) -> Array:
        """Return the array with its axes in the order of `labels`, and of length one for those it lacks."""
        x = permuted(self.x, [self.labels.index(label) for label in labels if label in self.labels])
        shape = [self.x.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels]
        return (
            x
            if labels.endswith("".join(label for label in labels if label in self.labels))
            else shaped(x, shape)
        )


def _as_text(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """Return the subscripts and the operands, from either of NumPy's spellings."""
    if isinstance(arguments[0], str):
        return arguments[0].replace(" ", ""), arguments[1:]

    def spelt(numbers: Any) -> str:
        return "".join("..." if number is ... else _LETTERS[number] for number in numbers)

    output = "->" + spelt(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(spelt, arguments[1::2])) + output, arguments[:-1:2]


def _labels(text: str, arrays: Sequence[Array]) -> tuple[list[str], str]:
    """Return a label for each axis of each operand, and of the result, given valid subscripts."""
    inputs, arrow, output = text.partition("->")
    if not arrow:
        output = "..." + "".join(
            sorted(label for label, n in Counter(inputs).items() if n == 1 and label != ",")
        )
    given = inputs.split(",")
    counts = [x.ndim - len(own.replace("...", "")) for x, own in zip(arrays, given, strict=True)]
    found = [own.replace("...", _UNNAMED[:count][::-1]) for own, count in zip(given, counts, strict=True)]
    return found, output.replace("...", _UNNAMED[: max(counts)][::-1])


def _lengths(terms: Sequence[_Term]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for x, labels in terms:
        for label, length in zip(labels, x.shape, strict=True):
            is_repeated = length != x.shape[labels.index(label)]
            if is_repeated or len({length, lengths.get(label, 1)} - {1}) > 1:
                shapes = ", ".join(str(term.x.shape) for term in terms)
                raise ValueError(f"einsum: operands of shapes {shapes} could not be broadcast together")
            if length != 1 or label not in lengths:
                lengths[label] = length
    return lengths


def _simplified(term: _Term, lengths: dict[str, int]) -> _Term:
    """Take the diagonal along a repeated label, and drop the axes that are only broadcast."""
    x, labels = term
    for label in term.labels:
        if labels.count(label) > 1:
            first, second = labels.index(label), labels.rindex(label)
            x = ops.diagonal(x, 0, first, second)
            labels = labels[:first] + labels[first + 1 : second] + labels[second + 1 :] + label
    kept = "".join(label for label, length in zip(labels, x.shape, strict=True) if length == lengths[label])
    return _Term(shaped(x, [lengths[label] for label in kept]), kept)


def _summed(term: _Term, needed: Collection[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    x = ops.sum(term.x, axes, dtype=term.x.dtype) if axes else term.x
    return _Term(x, "".join(label for label in term.labels if label in needed))


def _result_labels(a: _Term, b: _Term, needed: Collection[str]) -> str:
    return "".join(label for label in dict.fromkeys(a.labels + b.labels) if label in needed)


def _contracted(a: _Term, b: _Term, needed: Collection[str]) -> _Term | None:
    """Multiply two terms, and sum over the labels that both have and are not needed. None if we cannot."""
    shared = [label for label in a.labels if label in b.labels]
    summed, labels = [label for label in shared if label not in needed], _result_labels(a, b, needed)
    if len(summed) == len(shared):
        axes = [[term.labels.index(label) for label in summed] for term in (a, b)]
        return _Term(tensordot(a.x, b.x, axes), labels)
    if not summed:
        whole = [term for term in (a, b) if term.x.stype in ZERO_FILLED and len(term.labels) == len(labels)]
        labels, stype = (whole[0].labels, whole[0].x.stype) if whole else (labels, None)
        return _Term(ops.multiply(a.aligned(labels), b.aligned(labels), stype=stype), labels)
    if len(summed) == 1 and set(a.labels) == set(b.labels):
        return _Term(row_products(*(term.aligned(labels + summed[0]) for term in (a, b))), labels)
    return None


def _cost(a: _Term, b: _Term, needed: Collection[str], lengths: dict[str, int]) -> tuple[bool, int, int]:
    """Rank a pair: one that has an axis in common goes first, and then the smallest result."""
    labels = _result_labels(a, b, needed)
    return set(a.labels).isdisjoint(b.labels), len(labels), math.prod(map(lengths.__getitem__, labels))


def _is_finite(x: Array) -> bool:
    """A plan takes it that values are."""
    return not x._storage.has_values or all_finite(x._storage)


def _masks(labels: str, others: Sequence[_Term]) -> list[_Term]:
    """Return the csr terms that will scale a product of these labels."""
    return [term for term in others if term.x.stype == "csr" and set(term.labels) == set(labels)]


def _sampled(a: _Term, b: _Term, labels: str, others: Sequence[_Term]) -> _Term | None:
    """Return a product of finite matrices only where a csr that it will scale stores something, or None."""
    masks = [term for term in _masks(labels, others) if not needs_whole_gradient(term.x)]
    inner = "".join(set(a.labels) & set(b.labels) - set(labels))
    if not (masks and inner and a.x.ndim == b.x.ndim == 2 and _is_finite(a.x) and _is_finite(b.x)):
        return None
    mask, row, column = masks[0].x, masks[0].labels[0], masks[0].labels[1]
    a, b = (a, b) if row in a.labels else (b, a)
    return _Term(ops.sampled_matmul(a.aligned(row + inner), b.aligned(inner + column), mask), row + column)


def _product(terms: list[_Term], output: str, lengths: dict[str, int]) -> _Term | None:
    """Multiply the terms in pairs. Two dense ones, whose product has no limit, must not outgrow the call."""
    most = max((x.size for x, _ in terms if x.stype == "dense"), default=0)
    while len(terms) > 1:
        choices = []
        for i, j in combinations(range(len(terms)), 2):
            others = [term for k, term in enumerate(terms) if k not in (i, j)]
            needed = output + "".join(term.labels for term in others)
            choices.append((_cost(terms[i], terms[j], needed, lengths), terms[i], terms[j], needed, others))
        (*_, size), a, b, needed, terms = min(choices, key=lambda choice: choice[0])
        labels = _result_labels(a, b, needed)
        # The whole gradient of a mask is this product, so backward would make an array of its size anyway.
        is_gradient = any(needs_whole_gradient(x) for x, _ in _masks(labels, terms))
        room = max(most, settings.current().densify_limit / a.x.dtype.itemsize if is_gradient else 0)
        fits = not terms or size <= room or not a.x.stype == b.x.stype == "dense"
        found = _sampled(a, b, labels, terms)
        if not (found := found or (_contracted(a, b, needed) if fits else None)):
            return None
        terms.append(found)
    return terms[0]


def _holds_inf(x: Array) -> bool:
    return not _is_finite(x) and bool(ops.any(ops.isinf(x)))


@composes(np.einsum)
def einsum(*arguments: Any, optimize: Any = False, **options: Any) -> Any:
    if options.keys() - {"dtype", "casting"}:
        return NotImplemented
    text, operands = _as_text(arguments)
    arrays = [as_array(x) for x in operands]
    dtype = np.einsum(text, *(np.zeros((1,) * x.ndim, x.dtype) for x in arrays), **options).dtype  # or raises
    labels, output = _labels(text, arrays)
    terms = [
        _Term(x if x.dtype == dtype else x.astype(dtype), own) for x, own in zip(arrays, labels, strict=True)
    ]
    lengths = _lengths(terms)
    terms = [_simplified(term, lengths) for term in terms]
    counts = Counter("".join(term.labels for term in terms))
    needed = {*output, *(label for label, count in counts.items() if count > 1)}
    # NumPy multiplies before it adds. The other order differs where an inf meets a zero, or both signs.
    adds_first = (len(terms) > 1 and len(needed) < len(counts)) or (
        len(terms) > 2 and len(output) < len(counts)
    )
    if adds_first and (0 in lengths.values() or any(_holds_inf(x) for x, _ in terms)):
        return NotImplemented
    found = _product([_summed(term, needed) for term in terms], output, lengths)
    if found is None:
        return NotImplemented
    return ops.copy(found.x) if found.x is arrays[0] and found.labels == output else found.aligned(output)
