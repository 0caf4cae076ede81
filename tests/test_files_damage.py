"""Files as people save them read like clean ones, and damaged files never pass for whole ones."""

import gzip
import io
import os
import re
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import sparsedispatch as sd
from sparsedispatch.io import source
from sparsedispatch.io.files import load_any

from .support import files

SAMPLES = files.samples()
TEXTS = ["libsvm", "multilabel", "coordinate", "array"]
MANY = settings(max_examples=7 * settings().max_examples)

HABITS = {
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "byte-order mark": lambda data: b"\xef\xbb\xbf" + data,
    "tabs": lambda data: data.replace(b" ", b"\t"),
    "repeated spaces": lambda data: data.replace(b" ", b" \t  ").replace(b"\n", b"  \n "),
    "blank lines": lambda data: b"\n" + data.replace(b"\n", b"\n \n\n"),
    "no final newline": bytes.rstrip,
    "upper case": bytes.upper,
    "lower case": bytes.lower,
    "Latin-1 comment": lambda data: data + (b"%" if data[:1] == b"%" else b"#") + b" caf\xe9\n",
    "UTF-16 in gzip": lambda data: gzip.compress(data.replace(b"\n", b"\r\n").decode().encode("utf-16")),
    **{
        name: lambda data, name=name: data.decode().encode(name) for name in ("utf-16", "utf-16-be", "utf-32")
    },
    **files.PACKERS,
    **{f"two {s} streams": lambda data, p=p: p(data[:9]) + p(data[9:]) for s, p in files.PACKERS.items()},
}


@pytest.mark.parametrize("habit", HABITS)
def test_text_as_people_save_it(path, habit):
    for name in TEXTS:
        found = load_any(io.BytesIO(HABITS[habit](SAMPLES[name])))
        assert files.contents(found) == files.read_or_refuse(SAMPLES[name]), name


@pytest.mark.parametrize("name", [*TEXTS, "native", "scipy coo", "mxnet", "h5ad", "mat"])
def test_paths_open_files_and_pipes(tmp_path, name):
    data = SAMPLES[name]
    expected = files.contents(load_any(io.BytesIO(data)))

    def check(file):
        assert files.contents(load_any(file)) == expected

    (file := tmp_path / "misleading.gz").write_bytes(data)
    for spelling in (file, str(file), os.fsencode(file)):
        check(spelling)
    for mode in ("rb", "r") if name in TEXTS else ("rb",):
        with open(file, mode) as stream:
            check(stream)
            assert not stream.closed
    for pack in files.PACKERS.values():
        check(io.BytesIO(pack(data)))
    with gzip.open(io.BytesIO(gzip.compress(data))) as stream:
        check(stream)
    (stream := io.BytesIO(b"skip" + data)).read(4)
    check(stream)
    reading, writing = os.pipe()
    os.write(writing, data)
    os.close(writing)
    with open(reading, "rb") as stream:
        check(stream)


def test_what_is_not_a_readable_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        sd.load(tmp_path / "absent")
    with pytest.raises(TypeError, match="a path or an open file"):
        sd.load(3)
    with pytest.raises(ValueError, match="open it with 'rb'"):
        sd.load(io.TextIOWrapper(io.BytesIO(SAMPLES["gz"]), "utf-8"))
    with pytest.raises(ValueError, match="Matrix Market format, not LIBSVM"):
        sd.read_libsvm(io.BytesIO(files.COORDINATE))
    with pytest.raises(ValueError, match=r"offset \d+: the UTF-16 text is cut off"):
        sd.read_libsvm(io.BytesIO(files.LIBSVM.decode().encode("utf-16")[:-3]))


@pytest.mark.parametrize("name", [name for name in SAMPLES if name not in TEXTS])
def test_a_binary_file_that_is_cut_anywhere_is_refused(name):
    data = SAMPLES[name]
    cuts = range(1, len(data), 1 + len(data) // 2000 * 10)
    assert [n for n in cuts if files.read_or_refuse(data[:n]) is not None] == []


@pytest.mark.parametrize("name", ["coordinate", "array"])
def test_matrix_market_that_is_cut_before_its_last_number_is_refused(name):
    data = SAMPLES[name]
    assert [n for n in range(1, data.rindex(b" ") + 2) if files.read_or_refuse(data[:n]) is not None] == []


@pytest.mark.parametrize("pack", files.PACKERS.values())
def test_compressed_libsvm_never_gives_part_of_its_rows(pack):
    first, second = pack(files.LIBSVM), pack(files.LIBSVM)
    for damaged in (first[:-1], first + second[:-1], first + b"?" + second[1:]):
        with pytest.raises(ValueError, match="cut off or corrupt"):
            sd.read_libsvm(io.BytesIO(damaged))
        with pytest.raises(ValueError, match="cut off or corrupt"):
            list(sd.iter_libsvm(io.BytesIO(damaged), 1, 4, False))


@pytest.mark.parametrize("name", ["native", "native csr", "scipy coo", "mat packed", *files.PACKERS])
def test_a_flipped_bit_under_a_checksum_never_changes_the_values(rng, name):
    data = SAMPLES[name]
    expected = files.read_or_refuse(data)
    for at in rng.permutation(len(data))[:500]:
        damaged = bytearray(data)
        damaged[at] ^= 1 << rng.integers(8)
        assert files.read_or_refuse(bytes(damaged)) in (None, expected), at


JUNK = st.binary(max_size=3) | st.sampled_from(
    [*b"0 1 - + . e D , : # % nan inf qid: 99999999999999999999 4000000000".split(), b" ", b"\n", b"\xff" * 8]
)


@st.composite
def mutated(draw, names):
    data = bytearray(SAMPLES[draw(st.sampled_from(names))])
    for _ in range(draw(st.integers(1, 3))):
        at, junk = draw(st.sampled_from(range(len(data)))), draw(JUNK)
        data[at : at + draw(st.sampled_from([0, 1, len(junk)]))] = junk
    return bytes(data)


@MANY
@given(mutated([*TEXTS, "mxnet", "mxnet", "native", "h5ad", "mat", "mat"]))
def test_any_bytes_give_valid_arrays_or_one_line(data):
    files.read_or_refuse(data)


ODD_MEMBERS = st.sampled_from(["csr", "csc", "coo", "bsr", "dia", b"\xff"]) | hnp.arrays(
    st.sampled_from(["i1", "i8", ">i4", "u8", "f8", "?", "S2"]),
    hnp.array_shapes(min_dims=0, min_side=0, max_side=3),
)
ODD_NODES = st.sampled_from(
    ["null", "[]", "{}", "[[]]", "-1", "0.5", "true", '"0/"', '"dense"', '"scalar"', "1e99"]
)


@MANY
@given(st.sampled_from([name for name in SAMPLES if name.startswith(("native", "scipy"))]), st.data())
def test_a_sound_zip_of_odd_members_gives_valid_arrays_or_one_line(name, data):
    """Checksums keep mutated bytes from reaching the code that reads members."""
    members = dict(np.load(io.BytesIO(SAMPLES[name])))
    if name.startswith("native") and data.draw(st.booleans()):
        manifest = members["sparsedispatch_manifest"].item().decode()
        old = data.draw(st.sampled_from(list(re.finditer(r'"[^"]*"|\w+|\[[\d, ]*\]', manifest))))
        members["sparsedispatch_manifest"] = (
            manifest[: old.start()] + data.draw(ODD_NODES) + manifest[old.end() :]
        )
    else:
        members[data.draw(st.sampled_from(list(members)))] = data.draw(ODD_MEMBERS)
    np.savez(stream := io.BytesIO(), **members)
    files.read_or_refuse(stream.getvalue())


NUMBERS = st.one_of(
    st.floats().map(repr),
    st.integers(-3, 300).map(str),
    st.from_regex(r"[-+]?[0-9]{0,22}\.?[0-9]{1,22}([eE][-+]?[0-9]{1,3})?", fullmatch=True),
)
ROWS = st.tuples(
    st.sampled_from(
        ["1", "0", "2,0", "2, 0", "2 ,0", "1:0.5", "+1:2", "1: 2", "", "-1.5e0", "+1 qid:-4", "3 QID:12"]
    ),
    st.lists(st.tuples(st.integers(0, 9) | st.integers(0, 2**63), NUMBERS), max_size=4),
).map(lambda row: row[0] + "".join(f" {index}:{value}" for index, value in row[1]))
DTYPES = st.sampled_from(["float64", "float32", "float16", "int16", "uint64", "bool"])


@MANY
@given(mutated(TEXTS[:2]) | st.lists(ROWS, max_size=3).map(lambda rows: "\n".join(rows).encode()), DTYPES)
def test_the_two_libsvm_parsers_agree(data, dtype):
    files.check_libsvm_parsers_agree(data, dtype)


FIELDS = (
    st.sampled_from(["1", "2", "3", "0", "+1", "1D2", "1.0-100", "2%", "3.0"]) | NUMBERS | JUNK.map(bytes.hex)
)


@MANY
@given(st.lists(st.lists(FIELDS, max_size=3).map(" ".join), max_size=2), JUNK, st.integers(0, 20))
def test_the_two_matrix_market_parsers_agree(lines, junk, at):
    for data in ("\n".join(lines).encode(), *(f"2 1 {line}".encode() for line in lines)):
        files.check_matrix_market_parsers_agree(data)
        files.check_matrix_market_parsers_agree(data[:at] + junk + data[at:])


@MANY
@given(st.lists(st.text("a\r\n", min_size=1, max_size=4).map(str.encode)), st.integers(1, 9))
def test_lines_do_not_depend_on_where_reads_end(chunks, size):
    reads = iter(chunks)
    trickle = SimpleNamespace(read=lambda _: next(reads, b""))
    with patch.object(source, "_HEAD", size), source.open_source(trickle) as opened:
        pieces = list(opened.lines(size))
    assert all(piece.endswith(b"\n") for piece in pieces)
    assert b"".join(pieces).split(b"\n")[:-1] == b"".join(chunks).splitlines()
