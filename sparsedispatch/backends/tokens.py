"""The numbers in text files: their grammar, their exact conversion, and the wording of faults in them."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

# A decimal number. The possessive repeats keep a failed match linear in the token's length.
NUMBER = rb"[-+]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+|(?i:nan|inf(?:inity)?+))"
BYTES_PER_ELEMENT = 16  # of text, when it is weighed against the wait for the compiler
DOUBLE_BITS = 52  # in the fraction of a float64


class LineError(ValueError):
    """A fault in a line, counted from 1 at the start of the text that was parsed."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line
        self.cause = cause

    def after(self, lines: int) -> "LineError":
        """Return this error as seen from `lines` lines earlier."""
        return LineError(self.line + lines, self.cause)


def quote(token: bytes) -> str:
    """Return a token for a one-line message."""
    text = token[:160].decode(errors="replace")
    return repr(text if len(text) <= 40 else text[:40] + "...")


def not_a_number(token: bytes) -> str:
    """Say why `token` is not a number."""
    if re.fullmatch(rb"[-+]?[0-9.]*,[0-9]+(?:[eEdD][-+]?[0-9]+)?", token):
        return f"{quote(token)} has a decimal comma or a thousands separator: write numbers like 1234.5"
    if b"\0" in token:
        return f"{quote(token)} holds NUL bytes: the file is corrupt, or is not text"
    if not token.isascii():
        return f"{quote(token)} is not a number: it holds a character that is not ASCII"
    if b"," in token or b";" in token:
        return f"{quote(token)} is not a number: fields are separated by spaces, not as in CSV"
    return f"{quote(token)} is not a number"


def _round_to_odd(token: bytes) -> float:
    """Return a double that a cast to a narrower type rounds as it would the decimal itself."""
    value = float(token)
    if value and math.isfinite(value) and value / math.ulp(value) % 2 == 0:
        exact, rounded = Decimal(token.decode()), Decimal.from_float(value)
        if exact != rounded:
            return math.nextafter(value, math.inf if exact > rounded else -math.inf)
    return value


def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Return the least and the greatest value of a bool or integer dtype."""
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def converter(dtype: np.dtype[Any]) -> Callable[[bytes], Any]:
    """Return the function from a well-formed number to what `dtype` holds for it."""
    if dtype.kind in "fc":
        if np.finfo(dtype).nmant > DOUBLE_BITS:
            return lambda token: np.longdouble(token.decode())
        return float if np.finfo(dtype).nmant == DOUBLE_BITS else _round_to_odd
    least, most = integer_range(dtype)

    def to_integer(token: bytes) -> int:
        value: Any = float(token)
        if 0 < abs(value) < math.inf:
            value = Decimal(token.decode())  # A double may have lost digits.
        elif re.match(rb"[^eE]*[1-9]", token):  # It is out of a double's range, and maybe of Decimal's.
            value = math.nan
        if not least <= value <= most:
            raise ValueError(f"the value {quote(token)} does not fit the integer range of {dtype}")
        if value != int(value):
            raise ValueError(f"the value {quote(token)} is not an integer, so it does not fit {dtype}")
        return int(value)

    return to_integer
