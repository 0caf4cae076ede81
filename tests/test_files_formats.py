"""Matrix Market, SciPy's .npz and MXNet's saved arrays."""

import io
import struct
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse

import sparsedispatch as sd

from .support import files
from .support.checks import assert_equals
from .support.tracing import allocations

BANNER = b"%%MatrixMarket matrix "
REAL = BANNER + b"coordinate real general\n"


def load(data):
    return sd.load(io.BytesIO(data))


def npz(**members):
    return files.saved(members, lambda stream, members: np.savez(stream, **members))


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("field", ["real", "integer", "complex"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_every_field_and_symmetry(path, layout, field, symmetry):
    a = np.array([[1, 0, 0], [2, 0, 0], [0, -3, 4]]) * {"real": 0.1, "integer": 1, "complex": 1 + 2j}[field]
    a = a + {"general": 0, "symmetric": a.T, "skew-symmetric": -a.T, "hermitian": a.T.conj()}[symmetry]
    x = load(files.saved(layout(a), lambda *given: scipy.io.mmwrite(*given, field=field, symmetry=symmetry)))
    assert_equals(x, a)
    assert x.stype == ("dense" if layout is np.asarray else "csr")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"coordinate pattern symmetric\n2 2 1\n2 1\n", [[0.0, 1], [1, 0]]),
        (b"coordinate real symmetric\n2 2 1\n1 2 3\n", [[0.0, 3], [3, 0]]),
        (b"coordinate real general\n1 2 2\n1 2 1.0D+00\n1 2 +2.5d-1\n", [[0, 1.25]]),
        (b"coordinate integer general\n1 1 1\n1 1 9223372036854775807\n", [[2**63 - 1]]),
        (b"coordinate float general\n1 1 1\n1 1 0.75\n", [[0.75]]),
        (b"array integer general\n1 3\n3.0\n1e+05\n9.007199254740993e15\n", [[3, 100_000, 2**53 + 1]]),
        (b"coordinate real general\n0 3 0\n", np.empty((0, 3))),
        (b"array real general\n3 0\n", np.empty((3, 0))),
        (b"array real general\n1 4\n-Inf\nNaN\ninfinity\n.5\n", [[-np.inf, np.nan, np.inf, 0.5]]),
        (b"array double general\n1 3\n1e999\n% between\n1e-999\n5e-324 % after\n", [[np.inf, 0, 5e-324]]),
        (b"array real general\n1 2\n0.5-100\n-1.0+100\n", [[0.5e-100, -1e100]]),
        (b"array real general by hand\n1 1\n2\n", [[2.0]]),
        (b"array complex general\n1 1\n1D0 -2D0\n", [[1 - 2j]]),
    ],
)
def test_matrix_market_spellings(path, body, expected):
    assert_equals(load(BANNER + body), np.array(expected))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (REAL + b"2 2 1\n1 1 1,5\n", "line 3: .*decimal comma"),
        (REAL + b"2 2 1\n1,1,5\n", "line 3: .*CSV"),
        (REAL + b"2 2 1\n1 1 1.5x\n", "line 3: .*not a number"),
        (REAL + b"2 2 1\n1 1\n", "line 3: .*3 fields"),
        (REAL + b"2 2 1\n1 1 1 2\n", "line 3: .*3 fields"),
        (REAL + b"2 2 1\n1.5 1 1\n", "line 3: the row index"),
        (REAL + b"2 2 2\n1 1 1\n% note\n\n1 3 1\n", "line 6: .*2 x 2"),
        (REAL + b"2 2 1\n0 1 1\n", "line 3: .*indices start at 1"),
        (REAL + b"2 2 1\n1 1 1\n2 2 1\n", "line 4: more entries"),
        (REAL + b"2 2 2\n1 1 1\n", "line 3: .*cut off"),
        (REAL + b"2 -2 1\n", "line 2: expected the counts"),
        (REAL, "line 1: .*cut off"),
        (BANNER + b"coordinate real\n", "line 1: .*4 words"),
        (BANNER + b"coordinate quaternion general\n", "line 1: the field is 'quaternion'"),
        (BANNER + b"coordinate integer general\n1 1 1\n1 1 1.5\n", "line 3: .*not an integer"),
        (BANNER + b"coordinate integer general\n1 1 1\n1 1 9223372036854775808\n", "line 3: .*range"),
        (BANNER + b"coordinate real symmetric\n2 3 0\n", "line 2: .*square"),
        (BANNER + b"coordinate real symmetric\n2 2 2\n1 2 1\n2 1 1\n", "line 2: .*both listed"),
        (BANNER + b"coordinate real skew-symmetric\n2 2 1\n1 1 1\n", "line 3: .*zero diagonal"),
        (b"", "offset 0: .*empty"),
        (b"a,b\n1,2\n", "line 1: .*CSV"),
        (files.LIBSVM, "line 1: .*read_libsvm"),
        (files.saved(np.eye(2), np.save), "offset 0: .*numpy.load"),
        (b"<!DOCTYPE html>", "offset 0: .*web page"),
        (npz(a=np.eye(2)), "offset 0: .*numpy.load"),
        (npz(format=np.array([{}])), "offset 0 .*pickled"),
        (npz(format="csr", shape=[1, 2], data=[1], indices=[2], indptr=[0, 1]), r"indices\[0\] is 2"),
        (npz(format="csr", shape=[1, 2], data=[1], indices=[0], indptr=[0, 9]), r"indptr\[1\] is 9"),
        (npz(format="coo", shape=[1, 2], data=[1], row=[0]), "'col' is missing"),
        (files.mxnet_file((1, (3, 1), [[1]], [3])), r"offset 104: indices\[0\] is 3"),
        (files.mxnet_file((1, (3, 1), [[1], [2]], [1, 1])), "offset 108: an index is repeated"),
        (files.mxnet_file((0, (1,), [1])) + b"x", "offset 68: 1 bytes follow"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named_with_its_place(tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(ValueError, match=f"bad: .*{message}"):
        sd.load(tmp_path / "bad")


def test_a_pattern_with_values_is_read_as_a_pattern(path):
    with pytest.warns(UserWarning, match="<open file>: the banner says pattern") as seen:
        x = load(BANNER + b"coordinate pattern general\n2 2 2\n% note\n1 2 7\n2 1 0.5\n")
    assert_equals(x, [[0.0, 1], [1, 0]])
    assert seen[0].filename == __file__


@pytest.mark.parametrize(("code", "dtype"), [(8, "int16"), (9, "uint16"), (10, "uint32"), (11, "uint64")])
def test_mxnet_dtypes_and_uninitialised_arrays_of_version_3(code, dtype):
    values = np.array([1, np.iinfo(dtype).max], dtype)
    array = struct.pack("<Iiiqiii", 0xF993FACA, 0, 1, 2, 1, 0, code) + values.tobytes()
    nothing, x = load(struct.pack("<QQQIii", 0x112, 0, 2, 0xF993FACA, 0, -1) + array + bytes(8))
    assert nothing is None
    assert_equals(x, values)


BOEING = files.saved(
    scipy.sparse.csc_array(np.eye(3)),
    lambda stream, x: scipy.io.hb_write(text := io.StringIO(), x) or stream.write(text.getvalue().encode()),
)


@pytest.mark.parametrize("read", [sd.load, sd.read_libsvm, lambda file: list(sd.iter_libsvm(file, 1, 99))])
@pytest.mark.parametrize(
    ("name", "data", "what"),
    [
        ("a", b"1 0:17:0.5 1:42:1\n", "libffm"),
        ("a", BOEING, "Harwell-Boeing"),
        ("a", b"title\n  3  1  1  1\npsa   4   4   7   0\n(16I5)  (16I5)\n", "Rutherford-Boeing"),
        ("a", b"1 1 1 1.5\n1 2 2 2.5\n", "FROSTT"),
        ("a.tns", b"1 1 1.5\n", "FROSTT"),
    ],
)
def test_formats_that_are_not_read_are_named(tmp_path, read, name, data, what):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ValueError, match=what):
        read(tmp_path / name)


def test_lines_are_counted_across_pieces():
    with pytest.raises(ValueError, match=r"line 300003: .*'3 1 1'"):
        load(REAL + b"2 2 300001\n" + b"1 1 1\n" * 300_000 + b"3 1 1\n")


def npz_that_claims(count):
    header, stream = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (count,)})
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("format.npy", header.getvalue())
    return stream.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        REAL + b"9 9 100000000\n1 1 1\n",
        REAL + b"40000000000 40000000000 1\n1 1 1\n",
        BANNER + b"array real general\n10000 10000\n1\n",
        BANNER + b"array real symmetric\n10000 10000\n1\n",
        npz_that_claims(10**8),
        npz(format="coo", shape=[2**40, 2**40], data=[1], row=[0], col=[0]),
        files.mxnet_file((0, (10**8,), [1])),
        files.mxnet_file((1, (9, 10**8), [[1]], [0])),
        struct.pack("<3Q", 0x112, 0, 10**8),
    ],
    ids=range(9),
)
def test_a_header_that_claims_too_much_is_refused_before_allocating(data):
    load(files.COORDINATE)  # imports the readers
    with allocations() as seen, pytest.raises(ValueError, match=r"declares|claims|are needed|would take"):
        load(data)
    assert seen.peak < 1 << 20


@pytest.mark.parametrize("shape", [(2, 40_000_000_000), (40_000_000_000, 2)])
def test_huge_shapes_cost_what_they_store(tmp_path, shape):
    data = REAL + b"%d %d 1\n%d %d 7\n" % (*shape, *shape)
    x = load(data)
    assert (x.shape, x.nnz) == (shape, 1)
    sd.save(tmp_path / "x.mtx", x)
    assert (tmp_path / "x.mtx").read_bytes() == data


@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr", "transposed"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64", "complex64"])
def test_written_matrix_market_keeps_each_value(tmp_path, stype, dtype):
    a = np.array([[1, 0, 2], [0, 0, 0]]).astype(dtype)
    a[0, 0] = {"u": 2**64 - 1, "f": 1 / 3, "c": complex(0.1, np.inf)}.get(a.dtype.kind, 1)
    x = sd.array(a.T, stype="csr").T if stype == "transposed" else sd.array(a, stype=stype)
    sd.save(file := tmp_path / "x.MTX.gz", x)
    assert sd.load(file).to_numpy().tolist() == a.tolist()
    assert scipy.sparse.coo_array(scipy.io.mmread(str(file), spmatrix=False)).toarray().tolist() == a.tolist()


@pytest.mark.parametrize("obj", [np.ones(3), [np.eye(2)], {"a": np.eye(2)}])
def test_matrix_market_holds_one_matrix(tmp_path, obj):
    with pytest.raises(ValueError, match=r"save it as \.npz"):
        sd.save(tmp_path / "x.mtx", obj)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_array, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_every_scipy_format(rng, compressed, kind, layout):
    a = rng.integers(-9, 9, (4, 6), np.int16) * (rng.random((4, 6)) < 0.4)
    matrix = kind(a).tobsr((2, 3)) if layout == "bsr" else kind(a).asformat(layout)
    x = load(files.saved(matrix, lambda *given: scipy.sparse.save_npz(*given, compressed=compressed)))
    assert x.stype == "csr"
    assert_equals(x, a)


@pytest.mark.parametrize(("layout", "shape"), [("coo", (6,)), ("csr", (6,)), ("coo", (3, 1, 2))])
def test_scipy_arrays_that_are_not_matrices(layout, shape):
    a = np.array([0, 1.5, 0, 0, 2, 3]).reshape(shape)
    x = load(files.saved(scipy.sparse.coo_array(a).asformat(layout), scipy.sparse.save_npz))
    assert x.stype == "row_sparse"
    assert_equals(x, a)
