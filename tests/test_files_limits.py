"""Input that would take all memory is refused at a stated limit."""

import gzip
import io
import lzma
import sys

import pytest
import scipy.sparse

import sparsedispatch as sd

from .support import files
from .support.programs import python

# Each input would take far more than the 1 GiB that is left to it.
CAPPED = """
import bz2, gzip, io, resource
import psutil, sparsedispatch as sd

BANNER = b"%%MatrixMarket matrix array real general\\n"

class Endless(io.RawIOBase):
    def read(self, size):
        return b"1" * size

def packed(pack, start, line):
    return io.BytesIO(pack(start) + pack(line * (2**22 // len(line))) * 4000)

sd.set_config(threads=1)
sd.read_libsvm(io.BytesIO(b"1 1:1\\n" * 10**6))
cap = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for read in (
    lambda: sd.read_libsvm(Endless()),
    lambda: sd.read_libsvm(packed(gzip.compress, b"", b"1 1:1\\n")),
    lambda: sd.load(packed(bz2.compress, BANNER, b"%" * 999 + b"\\n")),
    lambda: sd.load(packed(gzip.compress, b"PK\\3\\4", b"\\0")),
):
    try:
        read()
    except ValueError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")
def test_endless_input_is_refused_under_a_cap_on_memory():
    line, *unpacked = python("-c", CAPPED).stdout.splitlines()
    assert "a line is longer than the limit of 128 MiB" in line
    assert ["unpacks to over 200 times its size" in message for message in unpacked] == [True] * 3


@pytest.mark.parametrize("pack", [gzip.compress, lambda data: lzma.compress(data, preset=0)])
def test_a_small_file_may_unpack_at_any_ratio(pack):
    assert sd.read_libsvm(io.BytesIO(pack((b"#" * 999 + b"\n") * 9000 + b"1 1:1"))).X.shape == (1, 1)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: files.saved(x, scipy.sparse.save_npz),
        lambda x: files.h5ad_file(x, compression="gzip"),
        lambda x: files.mat_file({"x": x}, do_compression=True),
    ],
    ids=["npz", "h5ad", "mat"],
)
def test_a_buffer_that_unpacks_too_far_is_held_to_densify_limit(monkeypatch, write):
    monkeypatch.setattr("sparsedispatch.io.assemble.FREE_EXPANSION", 0)
    data = write(scipy.sparse.csc_array((1, 600_000)))
    with sd.config(densify_limit=1 << 20), pytest.raises(ValueError, match=r"packed into .*densify_limit"):
        sd.load(io.BytesIO(data))
