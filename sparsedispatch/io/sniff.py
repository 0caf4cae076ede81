"""Telling a file's format from its first bytes."""

import re

from .source import Source

MATRIX_MARKET, NPZ, MXNET, LIBSVM = "Matrix Market", ".npz", "MXNet", "LIBSVM"

_FOREIGN = {
    rb"\x93NUMPY": "a NumPy .npy file: read it with numpy.load",
    rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ\x00|\x28\xb5\x2f\xfd": "compressed twice: unpack it once first",
    rb"(?s).{257}ustar[\0 ]": "a tar archive: extract the file that you want from it first",
    rb"\x89HDF|MATLAB \d": "an HDF5 or MATLAB file, which is not supported",
    rb"\x80[\x02-\x05]": "a pickle, which is never opened",
    rb"version https://git-lfs": "a Git LFS pointer, not the data: run git lfs pull",
    rb"(?i)\s*<(!doctype|html)": "a web page, not the data: the download may have failed",
}


def format_of(source: Source) -> str:
    """Return the format of a file. LIBSVM has no mark: it is any other text."""
    if source.head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return NPZ
    if source.head.startswith(b"\x12\x01\0\0"):
        return MXNET
    for mark, what in _FOREIGN.items():
        if re.match(mark, source.head):
            raise ValueError(f"offset 0: the file is {what}")
    return MATRIX_MARKET if re.match(rb"(?i)\s*%+[ \t]*MatrixMarket", source.preview) else LIBSVM


def has_libsvm_pairs(preview: bytes) -> bool:
    """Tell whether some line starts as a LIBSVM row with features does."""
    return bool(re.search(rb"(?mi)^[ \t]*+(?:[-+.,\w]++[ \t]++)?(?:qid|[0-9]++):", preview))


def is_multilabel(preview: bytes) -> bool:
    """Tell whether LIBSVM text has lists of labels that cannot be numbers with a decimal comma."""
    text = re.sub(rb"#.*", b"", preview)
    lists = re.findall(rb"(?m)^[ \t]*+[0-9]++((?:,[0-9]++)++)\s", text)
    if not lists or b":" not in text:
        return False
    return b"." in text or any(rest.count(b",") > 1 for rest in lists)
