"""Text as people save it, turned into whole lines of UTF-8 that end in a line feed."""

import codecs
import re
from collections.abc import Iterator

from .source import peek

# A decimal number. The possessive repeats keep a failed match linear in the token's length.
NUMBER = rb"[-+]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:[eE][-+]?+[0-9]++)?+|(?i:nan|inf(?:inity)?+))"

_ENCODINGS = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff": "utf-32",
    rb"\xff\xfe|\xfe\xff": "utf-16",
    rb"[\t-~]\0[\t-~]\0": "utf-16-le",
    rb"\0[\t-~]\0[\t-~]": "utf-16-be",
}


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


def wide_encoding(head: bytes) -> str | None:
    """Return the encoding of a text that starts with `head`, or None where ASCII reads as itself."""
    return next((name for mark, name in _ENCODINGS.items() if re.match(mark, head)), None)


def preview(head: bytes) -> bytes:
    """Return the start of a file as `lines` would, whatever it holds."""
    return with_line_feeds(head.decode(wide_encoding(head) or "utf-8-sig", "replace").encode())


def with_line_feeds(text: bytes) -> bytes:
    """Return `text` with CRLF and CR as LF."""
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    line = 1
    try:
        for text in codecs.iterdecode(chunks, encoding):
            line += text.count("\n")
            yield text.encode()
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
        raise LineError(line, f"the {encoding.upper()} text is cut off or corrupt: {error.reason}") from None


def whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Cut `chunks` again at line ends. No piece is empty, and each ends in a line feed."""
    started: list[bytes | memoryview] = []
    for chunk in chunks:
        # A final CR may be half of a CRLF.
        cut = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if cut:
            yield with_line_feeds(b"".join([*started, memoryview(chunk)[:cut]]))
            started = []
        started.append(chunk[cut:])
    if last := b"".join(started):
        yield with_line_feeds(last + b"\n")


def lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Return the text of a whole file in pieces of whole lines."""
    head, chunks = peek(chunks, 4)
    if encoding := wide_encoding(head):
        chunks = _transcode(chunks, encoding)
    pieces = whole_lines(chunks)
    yield next(pieces, b"\n").removeprefix(codecs.BOM_UTF8)
    yield from pieces
