"""Scanning one piece of LIBSVM text. The form in Python defines the grammar, and words every fault."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from ..storage import NDArray
from . import numba, tokens
from .primitive import primitive
from .tiers import Work
from .tokens import NUMBER, LineError, not_a_number, quote

_MOST_INDEX = 2**63 - 2
_is_number = re.compile(NUMBER).fullmatch
_as_pair = re.compile(rb"\+?+([0-9]{1,30}+):(%s)" % NUMBER).fullmatch
_as_weighted = re.compile(rb"(%s):(%s)" % (NUMBER, NUMBER)).fullmatch
_SPACED_COMMA = re.compile(rb"(?<![ \t])[ \t]*+,[ \t]*+(?![^\s:]*+:)")  # between two labels
_as_qid = re.compile(rb"(?i:qid):([-+]?[0-9]{1,30})").fullmatch


# What starts a row: one label, a list of them, or ``label:weight``.
Labels: TypeAlias = Literal["single", "list", "weighted"]


class Scanned(NamedTuple):
    """The pairs and labels of some lines, as written."""

    values: NDArray
    indices: NDArray
    labels: NDArray  # A weight counts as a second label.
    rows: NDArray  # for each: its line, the ends of its pairs and labels, whether it has a qid, and that
    lines: int
    is_sorted: bool  # whether the indices rise within every row


def _label_fault(token: bytes, words: list[bytes], multilabel: bool) -> str:
    if token.startswith(b"%"):
        return (
            f"{quote(token)} is not a label: LIBSVM comments start with #, and Matrix Market needs its banner"
        )
    if re.search(rb"[,;]", token) and not any(b":" in word for word in words[1:]):
        hint = "" if multilabel else " (for lists of labels, pass multilabel=True)"
        return f"{quote(b' '.join(words))} looks like CSV, but LIBSVM lines are 'label index:value ...'{hint}"
    if b"," in token and not multilabel:
        return (
            f"the label {quote(token)} has a decimal comma, or is a list of labels: write a decimal point, "
            "or pass multilabel=True (--multilabel on the command line)"
        )
    if multilabel and b"" in token.split(b","):
        return f"the labels {quote(token)} have an empty item: put one comma between each two"
    return f"the label {not_a_number(token)}"


def _pair_fault(token: bytes) -> str:
    index, colon, value = token.partition(b":")
    if not colon:
        if not token.isascii() or b"\0" in token:
            return not_a_number(token)
        return f"expected index:value, but found {quote(token)}: the line is cut off, or is a table as in CSV"
    if index.lower() == b"qid":
        return f"{quote(token)} must come once, right after the label, and hold a 64-bit integer"
    if re.fullmatch(rb"[0-9]++:[0-9]++:%s" % NUMBER, token):
        return f"{quote(token)} is field:index:value as in libffm, a format that is not read"
    if not index.removeprefix(b"+").isdigit():
        return f"the index in {quote(token)} is not a non-negative integer"
    if not value:
        return f"{quote(token)} has no value: the line is cut off, or has a space after the colon"
    if not _is_number(value):
        return f"the value {not_a_number(value)}"
    return f"the index in {quote(token)} is past 2**63 - 2"


def _pop_labels(words: list[bytes], kind: Labels) -> Sequence[bytes]:
    """Remove the labels from the words of a row, and return them."""
    first, multilabel = words[0], kind == "list"
    if b":" not in first:
        items = first.split(b",") if multilabel else [first]
        if not all(map(_is_number, items)):
            raise ValueError(_label_fault(first, words, multilabel))
    elif weighted := kind == "weighted" and _as_weighted(first):
        items = list(weighted.groups())
    elif re.match(rb"[^:]*[,;\x80-\xff]", first):
        raise ValueError(_label_fault(first, words, multilabel))
    elif kind == "weighted":
        raise ValueError(f"expected label:weight, two numbers, but found {quote(first)}")
    elif multilabel and (_as_pair(first) or not _as_weighted(first)):
        return []
    else:
        raise ValueError(
            f"the label is missing before {quote(first)}, or that is label:weight: pass weights=True "
            "(--weights on the command line) if it is, and multilabel=True only if rows may have no label"
        )
    del words[0]
    return items


def _work(text: bytes, kind: Labels, dtype: np.dtype[Any], file_bytes: int) -> Work | None:
    if dtype.kind in "fc" and np.finfo(dtype).nmant > tokens.DOUBLE_BITS:
        return None
    return Work(file_bytes // tokens.BYTES_PER_ELEMENT)


@primitive(_work, same_bits=True)
def scan(text: bytes, kind: Labels, dtype: np.dtype[Any], file_bytes: int) -> Scanned:
    """Parse whole lines that end in line feeds, from a file that has at least `file_bytes`."""
    convert = tokens.converter(dtype)
    values: list[Any] = []
    indices: list[int] = []
    labels: list[float] = []
    rows, is_sorted = [], True
    lines = text.split(b"\n")[:-1]
    for number, line in enumerate(lines, 1):
        content = line.partition(b"#")[0]
        words = (_SPACED_COMMA.sub(b",", content) if kind == "list" else content).split()
        if not words:
            continue
        try:
            labels.extend(map(float, _pop_labels(words, kind)))
        except ValueError as error:
            raise LineError(number, str(error)) from None
        qid = None
        if words and (found := _as_qid(words[0])) and -(2**63) <= int(found[1]) < 2**63:
            qid = int(found[1])
            del words[0]
        previous = -1
        try:
            for word in words:
                if not (found := _as_pair(word)) or (index := int(found[1])) > _MOST_INDEX:
                    raise ValueError(_pair_fault(word))
                is_sorted, previous = is_sorted and index > previous, index
                indices.append(index)
                values.append(convert(found[2]))
        except ValueError as error:
            raise LineError(number, str(error)) from None
        rows.append((number, len(values), len(labels), qid is not None, qid or 0))
    buffers = np.array(values, dtype), np.array(indices, np.int64), np.array(labels)
    return Scanned(*buffers, np.array(rows, np.int64).reshape(-1, 5), len(lines), is_sorted)


def _cast_limits(dtype: np.dtype[Any]) -> tuple[int, bool, float, float]:
    """Describe to the kernel which doubles a cast to `dtype` could spoil."""
    if dtype.kind in "fc":
        info = np.finfo(dtype)
        highest_dropped_bit = 2 ** (tokens.DOUBLE_BITS - info.nmant) // 2
        return highest_dropped_bit, False, float(info.smallest_normal), math.inf
    least, most = tokens.integer_range(dtype)
    return 0, True, float(max(least, 1 - 2**53)), float(min(most, 2**53 - 1))


@scan.numba
def _scan_compiled(text: bytes, kind: Labels, dtype: np.dtype[Any], file_bytes: int) -> Scanned:
    characters = np.frombuffer(text, np.uint8)
    lines, colons, commas = numba.text.count(characters)
    values, indices = np.empty(colons), np.empty(colons, np.int64)
    labels, table = np.empty(2 * lines + commas), np.empty((lines, 5), np.int64)
    unsettled = np.empty((len(values) + len(labels), 3), np.int64)
    buffers = values, indices, labels, table, unsettled
    arguments = characters, kind == "list", kind == "weighted", *_cast_limits(dtype), *buffers
    rows, left, is_sorted = numba.text.scan(*arguments)
    if rows >= 0:
        stored, labelled = table[rows - 1, 1:3] if rows else (0, 0)
        values, convert = values[:stored].astype(dtype, copy=False), tokens.converter(dtype)
        with suppress(ValueError):
            for slot, start, stop in unsettled[:left].tolist():
                if slot < 0:
                    labels[~slot] = float(text[start:stop])
                else:
                    values[slot] = convert(text[start:stop])
            return Scanned(values, indices[:stored], labels[:labelled], table[:rows], lines, is_sorted)
    return scan.forms["numpy"](text, kind, dtype, file_bytes)  # The text is faulty or unusual.
