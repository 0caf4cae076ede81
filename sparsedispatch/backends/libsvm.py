"""Scanning one piece of LIBSVM text. The form in Python defines the grammar, and words every fault."""

import math
import re
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..storage import NDArray
from . import numba, tokens
from .primitive import primitive
from .tiers import Work
from .tokens import NUMBER, LineError, not_a_number, quote

_MOST_INDEX = 2**63 - 2
_is_number = re.compile(NUMBER).fullmatch
_as_pair = re.compile(rb"([0-9]{1,30}+):(%s)" % NUMBER).fullmatch
_as_qid = re.compile(rb"(?i:qid):([-+]?[0-9]{1,30})").fullmatch


class Scanned(NamedTuple):
    """The pairs and labels of some lines, as written."""

    values: NDArray
    indices: NDArray
    labels: NDArray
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
        return f"the labels {quote(token)} have an empty item: join labels with commas and no spaces"
    return f"the label {not_a_number(token)}"


def _pair_fault(token: bytes) -> str:
    index, colon, value = token.partition(b":")
    if not colon:
        if not token.isascii() or b"\0" in token:
            return not_a_number(token)
        return f"expected index:value, but found {quote(token)}: the line is cut off, or is a table as in CSV"
    if index.lower() == b"qid":
        return f"{quote(token)} must come once, right after the label, and hold a 64-bit integer"
    if not index.isdigit():
        return f"the index in {quote(token)} is not a non-negative integer"
    if not value:
        return f"{quote(token)} has no value: the line is cut off, or has a space after the colon"
    if not _is_number(value):
        return f"the value {not_a_number(value)}"
    return f"the index in {quote(token)} is past 2**63 - 2"


def _work(text: bytes, multilabel: bool, dtype: np.dtype[Any], file_bytes: int) -> Work | None:
    if dtype.kind in "fc" and np.finfo(dtype).nmant > tokens.DOUBLE_BITS:
        return None
    return Work(file_bytes // tokens.BYTES_PER_ELEMENT)


@primitive(_work, same_bits=True)
def scan(text: bytes, multilabel: bool, dtype: np.dtype[Any], file_bytes: int) -> Scanned:
    """Parse whole lines that end in line feeds, from a file that has at least `file_bytes`."""
    convert = tokens.converter(dtype)
    values: list[Any] = []
    indices: list[int] = []
    labels: list[float] = []
    rows, is_sorted = [], True
    lines = text.split(b"\n")[:-1]
    for number, line in enumerate(lines, 1):
        words = line.partition(b"#")[0].split()
        if not words:
            continue
        if b":" not in words[0]:
            items = words[0].split(b",") if multilabel else words[:1]
            if not all(map(_is_number, items)):
                raise LineError(number, _label_fault(words[0], words, multilabel))
            labels.extend(map(float, items))
            del words[0]
        elif not (_as_pair(words[0]) or _as_qid(words[0])) and re.match(rb"[^:]*[,;\x80-\xff]", words[0]):
            raise LineError(number, _label_fault(words[0], words, multilabel))
        elif not multilabel:
            cause = f"the label is missing before {quote(words[0])}: only with multilabel=True may it be"
            raise LineError(number, cause)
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
def _scan_compiled(text: bytes, multilabel: bool, dtype: np.dtype[Any], file_bytes: int) -> Scanned:
    characters = np.frombuffer(text, np.uint8)
    lines, colons, commas = numba.libsvm.count(characters)
    values, indices = np.empty(colons), np.empty(colons, np.int64)
    labels, table = np.empty(lines + commas), np.empty((lines, 5), np.int64)
    unsettled = np.empty((len(values) + len(labels), 3), np.int64)
    buffers = values, indices, labels, table, unsettled
    rows, left, is_sorted = numba.libsvm.scan(characters, multilabel, *_cast_limits(dtype), *buffers)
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
    return scan.forms["numpy"](text, multilabel, dtype, file_bytes)  # The text is faulty or unusual.
