"""Scanning one piece of Matrix Market entries. The form in Python defines the grammar, and words faults."""

import re
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from ..storage import NDArray, index_dtype
from . import numba, tokens
from .primitive import primitive
from .tiers import Work
from .tokens import LineError, not_a_number, quote

ENTRY = re.compile(rb"(?m)^[ \t]*+[^%\s]")  # starts a line that is neither blank nor a comment
_INDEX = rb"\+?+0*[0-9]{1,30}+"
_REAL = tokens.NUMBER.replace(b"[eE]", b"[eEdD]")  # Fortran writes 1.0D+00
_FROM_FORTRAN = bytes.maketrans(b"dD", b"ee")
_LONG_EXPONENT = re.compile(rb"\.[0-9]++(?=[-+][0-9]{3}\s)")  # Fortran drops the letter: 1.0-100


class Grammar(NamedTuple):
    """What an entry holds: `axes` indices from 1 into `shape`, and then `numbers` numbers of a real dtype."""

    axes: int
    numbers: int
    dtype: np.dtype[Any]
    shape: tuple[int, int]


class Entries(NamedTuple):
    """A row of indices from 0 for each axis, a row of numbers for each entry, and the count of lines."""

    coords: NDArray
    numbers: NDArray
    lines: int


def line_of(entry: int, text: bytes) -> int:
    """Return the line of `text` that holds an entry, which is counted from 0."""
    return text.count(b"\n", 0, next(islice(ENTRY.finditer(text), entry, None)).start()) + 1


def _fault(line: bytes, grammar: Grammar) -> str:
    """Say why `line` is not an entry."""
    fields = grammar.axes + grammar.numbers
    for place, word in enumerate(line.partition(b"%")[0].split()[:fields]):
        if not re.fullmatch(_REAL, word):
            return not_a_number(word)
        if place < grammar.axes and not re.fullmatch(_INDEX, word):
            return f"the {('row', 'column')[place]} index {quote(word)} is not a positive integer in range"
    return f"an entry of this file has {fields} fields, but found {quote(line.strip())}"


def _words(text: bytes, grammar: Grammar) -> list[bytes]:
    """Return the fields of all entries, after checking the form of each line."""
    text = _LONG_EXPONENT.sub(rb"\g<0>e", text)
    entry = rb"[ \t]++".join([_INDEX] * grammar.axes + [_REAL] * grammar.numbers)
    valid = re.match(rb"(?:[ \t]*+(?:%s[ \t]*+)?+(?:%%.*+)?+\n)*+" % entry, text)
    if valid and (stop := valid.end()) < len(text):
        raise LineError(text.count(b"\n", 0, stop) + 1, _fault(text[stop:].partition(b"\n")[0], grammar))
    return re.sub(rb"%.*+", b"", text).translate(_FROM_FORTRAN).split()


@primitive(lambda text, grammar, file_bytes: Work(file_bytes // tokens.BYTES_PER_ELEMENT), same_bits=True)
def scan_entries(text: bytes, grammar: Grammar, file_bytes: int) -> Entries:
    """Parse whole lines that end in line feeds, from a file that has at least `file_bytes`."""
    axes, numbers, dtype, shape = grammar
    words, fields = _words(text, grammar), axes + numbers
    count = len(words) // fields
    coords, values = np.empty((axes, count), index_dtype(*shape)), np.empty((count, numbers), dtype)
    for place in range(fields):
        found: list[Any] = []
        try:
            found.extend(map(int if place < axes else tokens.converter(dtype), words[place::fields]))
        except ValueError as error:
            raise LineError(line_of(len(found), text), str(error)) from None
        if place >= axes:
            values[:, place - axes] = found
        elif found and not 0 < min(found) <= max(found) <= shape[place]:
            at = next(at for at, index in enumerate(found) if not 0 < index <= shape[place])
            entry = quote(b" ".join(words[at * fields : (at + 1) * fields]))
            limits = f"the matrix is {shape[0]} x {shape[1]}, and indices start at 1"
            raise LineError(line_of(at, text), f"an index is out of range in {entry}: {limits}")
        else:
            coords[place] = found
    return Entries(coords - 1, values, text.count(b"\n"))


@scan_entries.numba
def _scan_compiled(text: bytes, grammar: Grammar, file_bytes: int) -> Entries:
    axes, numbers, dtype, shape = grammar
    characters = np.frombuffer(text, np.uint8)
    lines = numba.text.count(characters)[0]
    coords, doubles = np.empty((axes, lines), index_dtype(*shape)), np.empty((lines, numbers))
    unsettled = np.empty((doubles.size, 3), np.int64)
    count, left = numba.text.scan_table(characters, *shape, dtype.kind != "f", coords, doubles, unsettled)
    if count >= 0 and (dtype.kind != "u" or doubles[:count].min(initial=0) >= 0):
        with np.errstate(invalid="ignore"):  # What does not fit is unsettled.
            values, convert = doubles[:count].astype(dtype, copy=False), tokens.converter(dtype)
        with suppress(ValueError):
            for slot, start, stop in unsettled[:left].tolist():
                values.flat[slot] = convert(text[start:stop].translate(_FROM_FORTRAN))
            return Entries(coords[:, :count], values, lines)
    return scan_entries.forms["numpy"](text, grammar, file_bytes)  # The text is faulty or unusual.
