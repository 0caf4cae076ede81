"""Parsing one piece of LIBSVM text. The parser here defines the grammar, and the compiled one must agree."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import attrs
import numpy as np

from ..storage import Csr, NDArray, build
from .text import NUMBER, LineError, not_a_number, quote

_MOST_INDEX = 2**63 - 2
_is_number = re.compile(NUMBER).fullmatch
_as_pair = re.compile(rb"([0-9]{1,30}+):(%s)" % NUMBER).fullmatch
_as_qid = re.compile(rb"(?i:qid):([-+]?[0-9]{1,30})").fullmatch


@attrs.frozen
class Piece:
    """The rows of some text. The columns of ``X`` are the indices as written, and lines count from 1."""

    X: Csr
    y: NDArray | Csr
    qid: NDArray
    has_qid: NDArray
    row_lines: NDArray
    lines: int


def _to_odd(token: bytes) -> float:
    """Return a double that a cast to a narrower type rounds as it would the decimal itself."""
    value = float(token)
    if value and math.isfinite(value) and value / math.ulp(value) % 2 == 0:
        exact, rounded = Decimal(token.decode()), Decimal.from_float(value)
        if exact != rounded:
            return math.nextafter(value, math.inf if exact > rounded else -math.inf)
    return value


def _range(dtype: np.dtype[Any]) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _converter(dtype: np.dtype[Any]) -> Callable[[bytes], Any]:
    """Return the function from a well-formed number to what `dtype` holds for it."""
    if dtype.kind in "fc":
        bits = np.finfo(dtype).nmant
        return float if bits == 52 else _to_odd if bits < 52 else lambda token: np.longdouble(token.decode())
    least, most = _range(dtype)

    def to_integer(token: bytes) -> int:
        value: Any = float(token)
        if 0 < abs(value) < math.inf:
            value = Decimal(token.decode())  # A double may have lost digits.
        elif re.match(rb"[^eE]*[1-9]", token):  # It is out of a double's range, and maybe of Decimal's.
            value = math.nan
        if not least <= value <= most or value != int(value):
            raise ValueError(f"the value {quote(token)} does not fit dtype {dtype}")
        return int(value)

    return to_integer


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


_Buffers = tuple[NDArray, NDArray, NDArray, NDArray, int, bool]


def _scan(text: bytes, multilabel: bool, dtype: np.dtype[Any]) -> _Buffers:
    """Return values, indices, labels, the compiled scanner's table of rows, the line count and False."""
    convert = _converter(dtype)
    values: list[Any] = []
    indices: list[int] = []
    labels: list[float] = []
    rows = []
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
        try:
            for word in words:
                if not (found := _as_pair(word)) or (index := int(found[1])) > _MOST_INDEX:
                    raise ValueError(_pair_fault(word))
                indices.append(index)
                values.append(convert(found[2]))
        except ValueError as error:
            raise LineError(number, str(error)) from None
        rows.append((number, len(values), len(labels), qid is not None, qid or 0))
    table = np.array(rows, np.int64).reshape(-1, 5)
    return np.array(values, dtype), np.array(indices, np.int64), np.array(labels), table, len(lines), False


def _cast_limits(dtype: np.dtype[Any]) -> tuple[int, bool, float, float]:
    """Describe to the compiled scanner which doubles a cast to `dtype` could spoil."""
    if dtype.kind in "fc":
        info = np.finfo(dtype)
        return (1 << 52 - info.nmant) >> 1, False, float(info.smallest_normal), math.inf
    least, most = _range(dtype)
    return 0, True, float(max(least, 1 - 2**53)), float(min(most, 2**53 - 1))


def _scan_compiled(text: bytes, multilabel: bool, dtype: np.dtype[Any]) -> _Buffers | None:
    """Do as `_scan`, but say whether the rows are sorted, and return None for anything unusual."""
    from ..backends.numba import libsvm

    characters = np.frombuffer(text, np.uint8)
    lines, colons, commas = libsvm.count(characters)
    values, indices = np.empty(colons), np.empty(colons, np.int64)
    labels, table = np.empty(lines + commas), np.empty((lines, 5), np.int64)
    unsettled = np.empty((len(values) + len(labels), 3), np.int64)
    buffers = values, indices, labels, table, unsettled
    rows, left, in_order = libsvm.scan(characters, multilabel, *_cast_limits(dtype), *buffers)
    if rows < 0:
        return None
    stored, labelled = table[rows - 1, 1:3] if rows else (0, 0)
    values, convert = values[:stored].astype(dtype, copy=False), _converter(dtype)
    try:
        for slot, start, stop in unsettled[:left].tolist():
            if slot < 0:
                labels[~slot] = float(text[start:stop])
            else:
                values[slot] = convert(text[start:stop])
    except ValueError:
        return None
    return values, indices[:stored], labels[:labelled], table[:rows], lines, in_order


def _matrix(values: NDArray, indices: NDArray, ends: NDArray, in_order: bool) -> Csr:
    shape = len(ends), int(indices.max(initial=-1)) + 1
    matrix = Csr.of(values, indices, np.concatenate([[0], ends]), shape)
    return matrix if in_order else build.sum_coordinates(values, matrix.row_ids(), indices, shape)


def _indicator(labels: NDArray, table: NDArray) -> Csr:
    valid = (labels >= 0) & (labels < 2**53) & (labels == np.floor(labels))
    if not valid.all():
        at = int(valid.argmin())
        cause = (
            f"the label {labels[at]:g} is not a non-negative integer, so multilabel=True has no column for it"
        )
        raise LineError(int(table[table[:, 2].searchsorted(at, "right"), 0]), cause)
    pattern = _matrix(np.ones(len(labels)), labels.astype(np.int64), table[:, 2], False)
    return pattern.with_data(np.ones(pattern.nnz))  # A label that is repeated counts once.


def parse(text: bytes, multilabel: bool, dtype: np.dtype[Any], compiled: bool) -> Piece:
    """Parse whole lines that end in line feeds."""
    compiled = compiled and (dtype.kind not in "fc" or np.finfo(dtype).nmant <= 52)
    with np.errstate(all="ignore"):
        found = _scan_compiled(text, multilabel, dtype) if compiled else None
        values, indices, labels, table, lines, in_order = found or _scan(text, multilabel, dtype)
    X = _matrix(values, indices, table[:, 1], in_order)
    y = _indicator(labels, table) if multilabel else labels
    return Piece(X, y, table[:, 4], table[:, 3] != 0, table[:, 0], lines)
