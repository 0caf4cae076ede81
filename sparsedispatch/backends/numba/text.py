"""The scanners of LIBSVM and Matrix Market text.

They take well-formed lines and give up on anything else: the parser in Python then decides, so there is one
set of error messages. A number is rounded by one exact operation where Clinger showed that to be enough, and
otherwise by the method of Eisel and Lemire ("Number parsing at a gigabyte per second", 2021). The few that
neither settles are listed for the caller.

The text ends in a line feed, at which every inner loop stops. Positions are unsigned, which spares each
load the test for a negative index.
"""

# ruff: noqa: SIM109 (Numba makes a loop of ``in``.)

from typing import Any

import numpy as np

from ...storage import NDArray
from .jit import helper, kernel

U: Any = np.uint64
S: Any = np.int64
_ONE, _TEN = U(1), U(10)
_TAB, _LF, _SPACE, _HASH, _PERCENT, _PLUS, _COMMA, _MINUS, _POINT, _ZERO, _COLON = b"\t\n #%+,-.0:"
_LOWER = 0x20  # the bit that makes a letter lower case
_A, _D, _E, _F, _I, _N, _Q = b"adefinq"
_LEAST_POWER, _MOST_POWER = -342, 308
_DIGITS = 19  # that always fit in 64 bits
_EXACT_DIGITS = 15  # that always fit in a double
_MOST_INDEX = U(2**63 - 2)


def _power_of_five(power: int) -> tuple[int, int]:
    """Return the leading 128 bits of ``5 ** power`` as two words, rounded up where that makes ties exact."""
    five = 5 ** abs(power)
    scaled = five << 128 if power >= 0 else (1 << 2 * five.bit_length() + 128) // five
    leading = (scaled >> scaled.bit_length() - 128) + (-27 <= power < 0)
    return leading >> 64, leading & (2**64 - 1)


_FIVES = np.array([_power_of_five(power) for power in range(_LEAST_POWER, _MOST_POWER + 1)], np.uint64)
_TENS = np.array([float(10**power) for power in range(23)])


@helper
def _digit(character: Any) -> Any:
    """Return the value of a digit, and more than 9 for any other character."""
    return U(character) - U(_ZERO)


@helper
def _high_product(a: Any, b: Any) -> Any:
    half, mask = U(32), U(0xFFFFFFFF)
    middle = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    other = (a & mask) * (b >> half) + (middle & mask)
    return (a >> half) * (b >> half) + (middle >> half) + (other >> half)


@helper
def _nearest(digits: Any, power: int) -> float:
    """Return the double nearest to ``digits * 10 ** power``, or -1 where that is not a normal number."""
    if not _LEAST_POWER <= power <= _MOST_POWER:
        return -1.0
    top = min(S(np.float64(digits).view(np.uint64) >> U(52)) - 1023, S(63))
    if digits >> U(top) == 0:  # The conversion rounded up to a power of two.
        top -= 1
    digits <<= U(63 - top)
    row = U(power - _LEAST_POWER)
    high, low = _high_product(digits, _FIVES[row, 0]), digits * _FIVES[row, 0]
    if high & U(0x1FF) == U(0x1FF):  # A carry from below could reach the bits that are kept.
        carry = _high_product(digits, _FIVES[row, 1])
        low += carry
        high += U(low < carry)
    dropped = (high >> U(63)) + U(9)
    mantissa = high >> dropped  # 54 bits: the last one rounds
    exponent = (217706 * power >> 16) + S(dropped) + top + 1014  # 217706 / 2**16 is log2(10)
    if low <= _ONE and -4 <= power <= 23 and mantissa & U(3) == _ONE and mantissa << dropped == high:
        mantissa -= _ONE  # a tie, which goes to even
    if not 0 < exponent < 2046:
        return -1.0
    result: float = U((U(exponent - 1) << U(52)) + ((mantissa + _ONE) >> _ONE)).view(np.float64)
    return result


@helper
def _digits(text: NDArray, at: Any) -> tuple[Any, Any]:
    """Return the value of the digits from `at` on, which wraps past 19 of them, and where they end."""
    value = U(0)
    while _digit(text[at]) < _TEN:
        value = value * _TEN + _digit(text[at])
        at += _ONE
    return value, at


@helper
def _past_blanks(text: NDArray, at: Any) -> Any:
    while text[at] == _SPACE or text[at] == _TAB:
        at += _ONE
    return at


@helper
def _number(text: NDArray, at: Any, fortran: bool) -> tuple[Any, Any, int, bool]:
    """Return the number at `at`, its end (0 for none), its count of digits, and whether it is unsettled."""
    negative = text[at] == _MINUS
    at += U(negative | (text[at] == _PLUS))
    first_digit, power = at, 0
    digits, at = _digits(text, at)  # Past 19 of them, they are read again below.
    length = S(at - first_digit)
    if text[at] == _POINT:
        point = at = at + _ONE
        while _digit(text[at]) < _TEN:
            digits = digits * _TEN + _digit(text[at])
            at += _ONE
        power = -S(at - point)
        length -= power
    if length == 0:
        c = text[at] | _LOWER
        if at != first_digit:
            return 0.0, U(0), 0, False
        if c == _N and text[at + _ONE] | _LOWER == _A and text[at + U(2)] | _LOWER == _N:
            value = np.nan
        elif c == _I and text[at + _ONE] | _LOWER == _N and text[at + U(2)] | _LOWER == _F:
            value = np.inf
        else:
            return 0.0, U(0), 0, False
        at += U(3)
    else:
        inexact = False
        if length > _DIGITS:
            digits = U(0)
            for again in range(first_digit, at):
                digit = _digit(text[again])
                if digit < _TEN:
                    if digits < U(10 ** (_DIGITS - 1)):
                        digits = digits * _TEN + digit
                    else:
                        power += 1
                        inexact |= digit != 0
        if text[at] | _LOWER == _E or (fortran and text[at] | _LOWER == _D):
            at += _ONE
            down = text[at] == _MINUS
            first_digit = at = at + U(down | (text[at] == _PLUS))
            exponent = 0
            while _digit(text[at]) < _TEN:
                exponent = exponent * 10 + S(_digit(text[at]))
                at += _ONE
            if at == first_digit or at - first_digit > U(9):
                return 0.0, U(0), 0, False
            power += -exponent if down else exponent
        if digits == 0 or (power == 0 and digits <= U(2**53)):
            value = np.float64(S(digits))
        elif digits <= U(2**53) and -22 <= power <= 22:
            value = np.float64(S(digits))
            value = value / _TENS[U(-power)] if power < 0 else value * _TENS[U(power)]
        else:
            value = _nearest(digits, power)
            if inexact and value != _nearest(digits + _ONE, power):
                value = -1.0
    signed = U(np.float64(value).view(np.uint64) ^ U(negative) << U(63)).view(np.float64)
    return signed, at, length, value < 0


@kernel
def count(text: NDArray) -> tuple[int, int, int]:
    """Return the counts of line feeds, colons and commas, which bound those of rows, pairs and labels."""
    lines = colons = commas = 0
    for start in range(0, len(text), 1 << 14):
        block = text[start : start + (1 << 14)]
        a = b = c = np.int16(0)  # Narrow sums fill the vector registers.
        for at in range(len(block)):
            a = np.int16(a + (block[at] == _LF))
            b = np.int16(b + (block[at] == _COLON))
            c = np.int16(c + (block[at] == _COMMA))
        lines, colons, commas = lines + int(a), colons + int(b), commas + int(c)
    return lines, colons, commas


@kernel
def scan(
    text: NDArray,
    multilabel: bool,
    weights: bool,
    tie: int,
    whole: bool,
    least: float,
    most: float,
    values: NDArray,
    indices: NDArray,
    labels: NDArray,
    rows: NDArray,
    unsettled: NDArray,
) -> tuple[int, int, bool]:
    """Parse `text` into buffers of the sizes that `count` gives.

    Each of `rows` gets a row's line, the ends of its pairs and its labels, whether it has a qid, and that.
    With `weights`, a weight counts as a second label.
    Each of `unsettled` gets the slot of a value (``~slot`` of a label) and its start and stop in the text.
    A value is also unsettled if a cast could spoil it: when `whole`, if it is not an integer from `least` to
    `most`, or has more digits than a double keeps; when `tie` is the highest bit that the cast drops, if it
    is halfway or smaller than `least`.

    Return the count of rows (-1 on giving up), that of unsettled numbers, and whether each row is sorted.
    """
    end = U(len(text))
    if end == 0 or text[end - _ONE] != _LF:
        return -1, 0, False
    at = stored = labelled = U(0)
    row = line = left = 0
    in_order = True
    while at < end:
        line += 1
        first_stored, first_label = stored, labelled
        previous, qid, has_qid, in_list = -1, 0, False, False
        while True:
            at = _past_blanks(text, at)
            c = text[at]
            if not in_list and (c == _LF or c == _HASH):
                break
            is_first = stored == first_stored and not has_qid

            # What stands before a colon.
            start = at
            is_qid = negative = False
            if c | _LOWER == _Q:
                if not (is_first and text[at + _ONE] | _LOWER == _I and text[at + U(2)] | _LOWER == _D):
                    return -1, 0, False
                if in_list or text[at + U(3)] != _COLON:
                    return -1, 0, False
                is_qid, negative = True, text[at + U(4)] == _MINUS
                start = at = at + U(4) + U(negative)
            index, at = _digits(text, at)
            is_label = is_first and labelled == first_label
            is_pair = text[at] == _COLON and not (weights and is_label)
            if is_pair or is_qid:
                if in_list or at == start or at - start > U(_DIGITS) or index > _MOST_INDEX:
                    return -1, 0, False
                if is_qid:
                    if text[at] > _SPACE:
                        return -1, 0, False
                    qid, has_qid = -S(index) if negative else S(index), True
                    continue
                start = at = at + _ONE
            elif in_list or is_label:
                at = start
            else:
                return -1, 0, False

            signed, at, length, hard = _number(text, at, False)
            if at == 0:
                return -1, 0, False
            c = text[at]
            in_list = not is_pair and ((multilabel and c == _COMMA) or (weights and is_label and c == _COLON))
            if not (c == _SPACE or c == _LF or c == _TAB or c == _HASH or in_list):
                return -1, 0, False
            if in_list and weights and text[at + _ONE] <= _SPACE:
                return -1, 0, False

            if is_pair:
                if whole:
                    hard |= length > _EXACT_DIGITS or not (
                        least <= signed <= most and signed == np.floor(signed)
                    )
                elif tie:
                    hard |= np.float64(signed).view(S) & (2 * tie - 1) == tie or 0 < abs(signed) < least
                slot = S(stored)
                values[stored], indices[stored] = signed, index
                in_order &= S(index) > previous
                previous = S(index)
                stored += _ONE
            else:
                slot = ~S(labelled)
                labels[labelled] = signed
                labelled += _ONE
            if hard:
                unsettled[left, 0], unsettled[left, 1], unsettled[left, 2] = slot, start, at
                left += 1
            at += U(in_list)

        if labelled > first_label or stored > first_stored or has_qid:
            if labelled == first_label and not multilabel:
                return -1, 0, False
            rows[row, 0], rows[row, 1], rows[row, 2] = line, stored, labelled
            rows[row, 3], rows[row, 4] = has_qid, qid
            row += 1
        while text[at] != _LF:
            at += _ONE
        at += _ONE
    return row, left, in_order


@kernel
def scan_table(
    text: NDArray, height: int, width: int, whole: bool, coords: NDArray, values: NDArray, unsettled: NDArray
) -> tuple[int, int]:
    """Parse Matrix Market entries: an index from 1 for each row of `coords`, then a row of `values`.

    Each of `unsettled` gets the flat slot of a value and its start and stop in the text. When `whole`, that
    includes each that is not an integer, or has more digits than a double keeps.

    Return the count of entries (-1 on giving up), and that of unsettled numbers.
    """
    end = U(len(text))
    if end == 0 or text[end - _ONE] != _LF:
        return -1, 0
    at = entry = U(0)
    left = 0
    while at < end:
        at = _past_blanks(text, at)
        if text[at] != _LF and text[at] != _PERCENT:
            for axis in range(len(coords)):
                index, stop = _digits(text, at)
                if (
                    text[stop] > _SPACE
                    or stop - at > U(_DIGITS)
                    or index - _ONE >= U(width if axis else height)
                ):
                    return -1, 0
                coords[U(axis), entry] = index - _ONE
                at = _past_blanks(text, stop)
            for part in range(values.shape[1]):
                value, stop, length, hard = _number(text, at, True)
                if stop == 0 or (text[stop] > _SPACE and text[stop] != _PERCENT):
                    return -1, 0
                if hard or (
                    whole and (length > _EXACT_DIGITS or not abs(value) < 2**53 or value != np.floor(value))
                ):
                    unsettled[left, 0] = S(entry) * values.shape[1] + part
                    unsettled[left, 1], unsettled[left, 2] = at, stop
                    left += 1
                values[entry, U(part)] = value
                at = _past_blanks(text, stop)
            if text[at] != _LF and text[at] != _PERCENT:
                return -1, 0
            entry += _ONE
        while text[at] != _LF:
            at += _ONE
        at += _ONE
    return S(entry), left
