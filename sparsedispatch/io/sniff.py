"""Telling a file's format from its first bytes, and what to do with one that is not read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..backends.tokens import NUMBER, LineError
from .source import Source

MATRIX_MARKET, NPZ, MXNET, HDF5, MATLAB, LIBSVM = "Matrix Market", ".npz", "MXNet", "HDF5", "MATLAB", "LIBSVM"

_BINARY = {
    rb"PK\x03\x04|PK\x05\x06": NPZ,
    rb"\x12\x01\0\0": MXNET,
    rb"(?s)(.{512}|.{1024}|.{2048})?\x89HDF": HDF5,  # MATLAB's version 7.3 is one, after a block of its own.
    rb"(?s)MATLAB \d|.{124}(\0\x01IM|\x01\0MI)": MATLAB,
    # Version 4 has no mark. It starts with five words: type, rows, columns, is complex, length of the name.
    rb"(?s)[\0-\x34]\0{3}.{8}[\0\x01]\0{3}[\x02-\x40]\0{3}[A-Za-z]\w*+\0": MATLAB,
    rb"(?s)\0\0[\x03\x04].{9}\0{3}[\0\x01]\0{3}[\x02-\x40][A-Za-z]\w*+\0": MATLAB,  # big-endian
}
_FOREIGN = {
    rb"\x93NUMPY": "a NumPy .npy file: read it with numpy.load",
    rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ\x00|\x28\xb5\x2f\xfd": "compressed twice: unpack it once first",
    rb"(?s).{257}ustar[\0 ]": "a tar archive: extract the file that you want from it first",
    rb"\x80[\x02-\x05]": "a pickle, which is never opened",
    rb"version https://git-lfs": "a Git LFS pointer, not the data: run git lfs pull",
    rb"(?i)\s*<(!doctype|html)": "a web page, not the data: the download may have failed",
}
_BINARY_TABLES = {b"PAR1": ("Parquet", "read_parquet"), b"ARROW1": ("Arrow", "read_feather")}
# Its third line has the matrix's type in three letters, and then its sizes.
_BOEING = rb"(?i).*\n(?: *+[0-9]++){1,5} *+\n *+[rcpiq][suhzr][ae] ++[0-9]++ "


def _triplets_recipe(call: str, columns: int) -> str:
    """Return the two lines that read a table of triplets, as one."""
    arguments = ", ".join(f"t.iloc[:, {column}]" for column in range(min(columns, 3)))
    return f"if it lists entries, run: t = pandas.{call}; x, rows, columns = sd.from_triplets({arguments})"


def format_of(source: Source) -> str:
    """Return the format of a file. LIBSVM has no mark: it is any other text."""
    for mark, kind in _BINARY.items():
        if re.match(mark, source.head):
            return kind
    for mark, what in _FOREIGN.items():
        if re.match(mark, source.head):
            raise ValueError(f"offset 0: the file is {what}")
    for mark, (kind, reader) in _BINARY_TABLES.items():
        if source.head.startswith(mark):
            recipe = _triplets_recipe(f"{reader}({source.name!r})", 3)
            raise ValueError(f"offset 0: the file is a table in {kind} format: {recipe}")
    return MATRIX_MARKET if re.match(rb"(?i)\s*%+[ \t]*MatrixMarket", source.preview) else LIBSVM


def _table(source: Source) -> str | None:
    """Describe a text whose first rows have one separator and as many fields each."""
    # A tab before the header alone ends the empty name of pandas' index. Any other is an indent.
    text = re.sub(rb"^(?=\t.*\n[^\t\n]++\t)", b'""', source.preview)
    rows = re.findall(rb"(?m)^[ \t]*+([^#%\s].*)", text)[:2]
    for separator in ("::", "\t", ";", ",", r"\s+"):
        # Quotes may hold separators.
        fields = [re.split(separator.encode(), re.sub(rb'"[^"]*"', b"_", row.strip())) for row in rows]
        if len(widths := set(map(len, fields))) == 1 and (width := widths.pop()) > 1:
            break
    else:
        if not (rows and re.search(r"(?i)\.csv(\.\w+)?$", source.name)):
            return None
        separator, width, fields = ",", 3, [rows[0].split(b",")]
    options = [] if separator == "," else [f"sep={separator!r}"]
    has_header = not any(re.fullmatch(NUMBER, field.strip()) for field in fields[0])
    if not has_header:
        options.append("header=None")
    elif width > 2 and rows[0].startswith((separator.encode(), b'""')):  # pandas' and R's row numbers
        options.append("index_col=0")
        width -= 1
    if comment := re.match(rb"\s*([#%])", source.preview):
        options.append(f"comment={comment[1].decode()!r}")
    if not source.text.encoding.startswith("utf-8"):
        options.append(f"encoding={source.text.encoding!r}")
    recipe = _triplets_recipe(f"read_csv({', '.join([repr(source.name), *options])})", width)
    if separator == r"\s+" and width > 3 and all(field.isdigit() for field in fields[0][:-1]):
        return f"is a FROSTT tensor, a format that is not read, or a table as in CSV: {recipe}"
    doubt = " (add header=None if its first line is an entry too)" if has_header else ""
    return f"looks like a table, as in CSV or an edge list{doubt}: {recipe}"


def other_text(source: Source) -> str | None:
    """Say what a text is that is neither Matrix Market nor LIBSVM, where that can be told."""
    if re.match(_BOEING, source.preview):
        return "is in Harwell-Boeing or Rutherford-Boeing format, which is not read: get it as Matrix Market"
    if re.match(rb"\s*+%s[ \t]++[0-9]++:[0-9]++:%s\s" % (NUMBER, NUMBER), source.preview):
        return "has field:index:value as in libffm, a format that is not read"
    if re.search(r"\.tns(\.\w+)?$", source.name):
        return "is a FROSTT tensor, a format that is not read"
    return None if has_libsvm_pairs(source.preview) or b"\0" in source.preview else _table(source)


@contextmanager
def naming_other_formats(source: Source) -> Iterator[None]:
    """Put what a file is in place of a fault in one of its lines, if it is not LIBSVM at all."""
    try:
        yield
    except LineError as error:
        if what := other_text(source):
            raise LineError(error.line, f"the file {what}") from None
        raise


def has_libsvm_pairs(preview: bytes) -> bool:
    """Tell whether some line starts as a LIBSVM row with features does."""
    labels = rb"[-+.\w]++(?::[-+.\w]++|(?:[ \t]*+,[ \t]*+[-+.\w]++)*+)[ \t]++"  # or label:weight
    pair = rb"(?:qid|\+?+[0-9]++):[^\s:]++(?!:)"  # A second colon is a time of day.
    return bool(re.search(rb"(?mi)^[ \t]*+(?:%s)?%s" % (labels, pair), preview))


def lacks_labels(preview: bytes) -> bool:
    """Tell whether every row starts with a pair. One that has no label is usually indented."""
    starts = re.findall(rb"(?m)^(?![ \t]*+(?:#|$))(\+?[0-9]++:)?", preview.rpartition(b"\n")[0] or preview)
    return bool(starts) and all(starts)


def is_multilabel(preview: bytes) -> bool:
    """Tell whether LIBSVM text has a line of counts, or lists of labels that cannot be decimal commas."""
    text = re.sub(rb"#.*", b"", preview)
    if not has_libsvm_pairs(text):
        return False
    if re.match(rb"\s*+[0-9]++(?:[ \t]++[0-9]++){2}[ \t]*+\n", text):
        return True
    lists = re.findall(rb"(?m)^[ \t]*+[0-9]++((?:, *+[0-9]++)++)\s", text)
    return any(b"." in text or b" " in rest or rest.count(b",") > 1 for rest in lists)
