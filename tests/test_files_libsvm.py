"""Reading, streaming and writing LIBSVM files."""

import gzip
import io
import math
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

import sparsedispatch as sd
from sparsedispatch.backends.libsvm import scan
from sparsedispatch.io import libsvm_stream, source

from .support import files
from .support.checks import assert_equals
from .support.tracing import allocations


def read(data, *args, **options):
    return sd.read_libsvm(io.BytesIO(data), *args, **options)


def numbered(rows):
    """Row i has the label i, the query i // 3, and the value i + 1 in column i % 5."""
    return "".join(f"{i} qid:{i // 3} {i % 5 + 1}:{i + 1}\n" for i in range(rows)).encode()


def joined(batches, part):
    return np.concatenate([getattr(batch, part).to_numpy() for batch in batches])


class Pipe(io.BytesIO):
    def seekable(self):
        return False


@pytest.fixture
def tiny_chunks(monkeypatch):
    """Cut a stream's text every few bytes, so that a small file has many pieces."""
    monkeypatch.setattr(libsvm_stream, "_STREAM_CHUNK", 37)
    monkeypatch.setattr(source, "_HEAD", 16)


def test_queries_comments_empty_rows_and_repeats(path):
    found = read(files.LIBSVM)
    assert_equals(found.X, np.array([[0.5, 0, -0.002, 0], [0, 0, 0, 0], [0, np.nan, 0, 3]]))
    assert_equals(found.y, np.array([1, -1, 0.25]))
    assert_equals(found.qid, np.array([7, 7, 9]))
    assert found.X.stype == "csr"


def test_lists_of_labels(path):
    found = read(files.MULTILABEL + b"3,0,3 1:1\n", multilabel=True, n_labels=5)
    assert_equals(found.y, np.array([[1.0, 0, 1, 1, 0], [0] * 5, [0, 1, 0, 0, 0], [1, 0, 0, 1, 0]]))
    assert_equals(found.X, np.array([[1.5, 0, 0, 2], [0, 1, 0, 0], [0] * 4, [1, 0, 0, 0]]))
    assert (found.y.stype, found.qid) == ("csr", None)


def test_labels_with_weights(path, tmp_path):
    data = b"+1:2.5 qid:4 +3:4\n-1 qid:4 1:6\n0:1e-1 qid:5\n"
    found = read(data, weights=True)
    assert_equals(
        (found.X, found.y, found.weight), ([[0.0, 0, 4], [6, 0, 0], [0, 0, 0]], [1.0, -1, 0], [2.5, 1, 0.1])
    )
    batches = list(sd.iter_libsvm(io.BytesIO(data), 2, 3, weights=True))
    assert joined(batches, "weight").tolist() == [2.5, 1, 0.1]
    sd.write_libsvm(stream := io.StringIO(), found.X, found.y, qid=found.qid, weight=found.weight)
    assert stream.getvalue() == "1:2.5 qid:4 3:4\n-1:1 qid:4 1:6\n0:0.1 qid:5\n"
    assert read(files.LIBSVM).weight is None


@pytest.mark.parametrize("data", [b"-1:2.5 3:4\n-1:1 1:6\n", b"0.5:2 3:4\n1.5:1 1:6\n"])
def test_rows_with_weights_are_not_taken_for_a_table(data):
    with pytest.raises(ValueError, match="weights=True"):
        read(data)


def test_weights_are_not_taken_for_features_in_silence():
    with pytest.warns(UserWarning, match="weights=True") as seen:
        read(b"1:2.5 3:4\n0:0.5 1:6\n", multilabel=True)
    assert seen[0].filename == __file__


def test_spaces_in_lists_of_labels(path):
    found = read(b"0, 2,\t3 1:3\n1 , 0 2:4\n2, 1\n", multilabel=True)
    assert_equals(
        (found.X, found.y), ([[3.0, 0], [0, 4], [0, 0]], [[1.0, 0, 1, 1], [1, 1, 0, 0], [0, 1, 1, 0]])
    )


COUNTED = b"3 5 4\n0,2 1:3\n 2:4\n1 1:5\n"


def test_a_line_of_counts_gives_the_shapes_and_the_base(path, tiny_chunks):
    X, y = [[0.0, 3, 0, 0, 0], [0, 0, 4, 0, 0], [0, 5, 0, 0, 0]], [[1.0, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0]]
    found = read(COUNTED, multilabel=True)
    assert_equals((found.X, found.y), (X, y))
    batches = list(sd.iter_libsvm(Pipe(COUNTED), 2, 5, multilabel=True))
    assert (joined(batches, "X").tolist(), joined(batches, "y").tolist()) == (X, y)
    assert read(COUNTED, 7, multilabel=True).X.shape == (3, 7)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (COUNTED[:-6], {}, "line 1: it declares 3 rows, but 2 follow"),
        (COUNTED + b"1 1:1\n", {}, "line 1: it declares 3 rows, but 4 follow"),
        (COUNTED.replace(b"2:4", b"5:4"), {"n_features": 9}, "line 3: the index 5 is not below 5"),
        (COUNTED.replace(b"0,2", b"0,4"), {}, "line 2: the label 4 is not below 4"),
        (COUNTED, {"n_features": 4}, "line 1: it declares n_features=5"),
        (COUNTED, {"zero_based": False}, "line 1: .*indices from 0"),
        (COUNTED, {"multilabel": False}, "line 1: .*pass multilabel=True"),
    ],
)
def test_a_line_of_counts_is_checked(data, options, message):
    with pytest.raises(ValueError, match=message):
        read(data, **{"multilabel": True, **options})


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (b"1 1:5\n1 2:6", {}, [[5, 0], [0, 6]]),
        (b"1 1:5\n1 0:6", {}, [[0, 5], [6, 0]]),
        (b"1 1:5", {"zero_based": True}, [[0, 5]]),
        (b"1 1:5", {"n_features": 3}, [[5, 0, 0]]),
        (b"1\n2\n", {}, np.empty((2, 0))),
        (b"", {"n_features": 3}, np.empty((0, 3))),
        (b"# nothing\n", {}, np.empty((0, 0))),
    ],
)
def test_columns(path, data, options, expected):
    assert_equals(read(data, **options).X, np.array(expected, float))


def test_a_huge_index_costs_nothing(path):
    X = read(b"1 40000000000:2 3:1\n").X
    assert (X.shape, X.indices.tolist()) == ((1, 40_000_000_000), [2, 39_999_999_999])


def halfway(rng, dtype, count):
    """Decimals at, just above and just below the midpoints of neighbouring floats."""
    bits = np.frombuffer(rng.bytes(8 * count), dtype)[:count]
    lows = bits[np.abs(np.nan_to_num(bits, nan=np.inf, posinf=np.inf, neginf=np.inf)) < np.finfo(dtype).max]
    for low in [*np.abs(lows), *rng.uniform(0, 60000, count).astype(dtype)]:
        high = np.nextafter(low, dtype(np.inf))
        middle = (Fraction(float(low)) + Fraction(float(high))) / 2
        places = middle.denominator.bit_length() + 3
        digits = int(middle * 10**places)
        even = high if low.view(f"u{low.itemsize}") % 2 else low
        for nudge, nearest in ((-1, low), (0, even), (1, high)):
            yield f"{Decimal(digits + nudge)}e-{places}", nearest


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_halfway_cases_are_rounded_once(path, rng, dtype):
    words, expected = zip(*halfway(rng, dtype, 200), strict=True)
    found = read("".join(f"0 1:{word}\n" for word in words).encode(), dtype=dtype)
    np.testing.assert_array_equal(found.X.data, np.array(expected), strict=True)


def test_the_scanner_rounds_as_python_does(rng, monkeypatch):
    words = ["9007199254740993", "2.2250738585072011e-308", "4.9e-324", "2.4e-324", "1.7976931348623159e308"]
    words += ["1e23", "-0", "1e999", "1e-999", ".5", "5.", "+1E+2", "0." + "0" * 400 + "1e401", "-inf", "NaN"]
    words += map(repr, np.frombuffer(rng.bytes(80_000)).tolist())
    for length, power in zip(rng.integers(1, 26, 20_000), rng.integers(-345, 310, 20_000), strict=True):
        words.append(f"{str(int.from_bytes(rng.bytes(11)))[:length]}e{power if length % 2 else power // 12}")
    words += [f"{2**53 + 2 * int(odd) + 1}" for odd in rng.integers(0, 2**52, 1000)]
    data = "".join(f"{word} 1:{word}\n" for word in words).encode()
    monkeypatch.delitem(scan.forms, "numpy")  # so that the kernel cannot give up
    values, _, labels, *_ = scan.forms["numba"](data, "single", np.dtype(float), len(data))
    assert values.tobytes() == labels.tobytes() == np.array([float(word) for word in words]).tobytes()


@pytest.mark.parametrize(
    ("dtype", "word", "expected"),
    [
        ("int64", "9223372036854775807", 2**63 - 1),
        ("uint64", "18446744073709551615", 2**64 - 1),
        ("int8", "-1.28e2", -128),
        ("bool", "1", True),
        ("complex64", "0.1", np.float32(0.1)),
        ("longdouble", "0.1", np.longdouble(1) / 10),
    ],
)
def test_dtypes(path, dtype, word, expected):
    assert_equals(read(f"1 1:{word}".encode(), dtype=dtype).X, np.array([[expected]], dtype))


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        (b"1 1:1,5", {}, "decimal comma"),
        (b"1,5 1:1", {}, "decimal comma, or is a list of labels.*multilabel=True"),
        (b"1,0.5,2", {}, "CSV"),
        (b"label;a;b", {}, "CSV"),
        (b"1\t0.5\t2", {}, "CSV"),
        (b"1 2:", {}, "no value"),
        (b"1 2", {}, "cut off"),
        (b"1 -2:1", {}, "not a non-negative integer"),
        (b"1 2:1_0", {}, "not a number"),
        (b"1 2:0x10", {}, "not a number"),
        (b"1 2:1e", {}, "not a number"),
        (b"1 2:1\0\0", {}, "NUL"),
        ("1 2:\N{MINUS SIGN}1".encode(), {}, "not ASCII"),
        (b"1 99999999999999999999:1", {}, r"past 2\*\*63"),
        (b"cat 1:1", {}, "label 'cat' is not a number"),
        (b"2:1", {}, "label is missing.*weights=True"),
        (b"-1:0.5 2:1", {"multilabel": True}, "weights=True"),
        (b"1:x 2:1", {"weights": True}, "expected label:weight"),
        (b"1: 2 2:1", {"weights": True}, "expected label:weight"),
        (b"1 0:17:0.5", {}, "libffm"),
        (b"1, 2:1", {"multilabel": True}, "empty item"),
        (b"1 qid:1 2:1", {}, "earlier rows have none"),
        (b"1 2:1 qid:1", {}, "right after the label"),
        (b"1 0:1", {"zero_based": False}, "index 0"),
        (b"1 9:1", {"n_features": 3}, "index 9 is out of range for n_features=3"),
        (b"1 0:1 3:1", {"n_features": 3}, "index 3 is out of range"),
        (b"1 2:1.5", {"dtype": "int32"}, "does not fit"),
        (b"1 2:256", {"dtype": "uint8"}, "does not fit"),
        (b"1 2:nan", {"dtype": "int64"}, "does not fit"),
        (b"1 2:1.00000000000000000001", {"dtype": "int64"}, "does not fit"),
        (b"1 2:1e-999", {"dtype": "int64"}, "does not fit"),
        (b"-1 2:1", {"multilabel": True}, "label -1 is not a non-negative integer"),
        (b"1,, 2 2:1", {"multilabel": True}, "empty item"),
        (b"7 2:1", {"multilabel": True, "n_labels": 3}, "label 7 is out of range"),
    ],
)
def test_a_bad_line_is_named(path, tmp_path, line, options, cause):
    file = tmp_path / "bad.svm"
    file.write_bytes(b"1 1:1\n\n" + line + b"\n1 1:1\n")
    with pytest.raises(ValueError, match=rf"bad\.svm: line 3: .*{cause}"):
        sd.read_libsvm(file, **options)


def test_csv_is_not_taken_for_lists_of_labels():
    with pytest.raises(ValueError, match=r"line 1: .*CSV"):
        read(b"1,0,2\n0,3,4\n", multilabel=True)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_file_of_many_pieces(threads):
    data = numbered(200_000)
    with sd.config(threads=threads):
        found = read(data)
        with pytest.raises(ValueError, match="line 200001: the value 'x'"):
            read(data + b"1 qid:1 1:x\n" + data + b"1 qid:1 1:y\n")
    rows = np.arange(200_000)
    assert_equals((found.y, found.qid), (rows.astype(float), rows // 3))
    assert_equals(found.X, np.eye(5)[rows % 5] * (rows[:, None] + 1))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"batch_size": 0}, ValueError),
        ({"batch_size": 2.0}, TypeError),
        ({"n_features": None}, TypeError),
        ({"zero_based": "yes"}, ValueError),
        ({"n_labels": 2}, ValueError),
        ({"shuffle": True, "buffer_size": 0}, ValueError),
    ],
)
def test_bad_arguments_raise_at_the_call(options, error):
    with pytest.raises(error, match=list(options)[-1]):
        sd.iter_libsvm(io.BytesIO(), **{"batch_size": 1, "n_features": 1, **options})


@pytest.mark.parametrize("stream", [io.BytesIO, Pipe])
@pytest.mark.parametrize("size", [1, 7, 50, 51])
def test_batches_tile_the_file(tiny_chunks, stream, size):
    whole, batches = read(numbered(50)), list(sd.iter_libsvm(stream(numbered(50)), size, 5))
    assert [batch.X.shape for batch in batches] == [(min(size, 50 - at), 5) for at in range(0, 50, size)]
    for part in ("X", "y", "qid"):
        assert_equals(getattr(whole, part), joined(batches, part))


def test_auto_never_shifts_columns_between_batches(tiny_chunks):
    data = b"1 1:5\n" * 100 + b"1 0:6\n"
    for packed in (data, gzip.compress(data)):
        batches = sd.iter_libsvm(io.BytesIO(packed), 2, 3)
        assert joined(batches, "X").tolist() == [[0, 5, 0]] * 100 + [[6, 0, 0]]
    with pytest.raises(ValueError, match=r"line 101: .*earlier batches.*zero_based=True"):
        list(sd.iter_libsvm(Pipe(data), 2, 3))
    with pytest.raises(ValueError, match=r"line 101: .*n_features is too small"):
        list(sd.iter_libsvm(io.BytesIO(data), 2, 1))


def test_batches_of_label_lists_have_one_width(tiny_chunks):
    data = b"0 1:1\n" * 50 + b"1,4 1:1\n"
    assert {batch.y.shape[1] for batch in sd.iter_libsvm(io.BytesIO(data), 4, 1, multilabel=True)} == {5}
    with pytest.raises(ValueError, match="pass n_labels"):
        next(sd.iter_libsvm(Pipe(data), 4, 1, multilabel=True))


@pytest.mark.parametrize("buffer", [1, 30, 1000])
def test_a_shuffle_is_a_seeded_permutation(monkeypatch, buffer):
    def order(seed):
        options = {"shuffle": True, "buffer_size": buffer, "seed": seed}
        batches = list(sd.iter_libsvm(io.BytesIO(numbered(203)), 8, 5, **options))
        rows = joined(batches, "y").astype(int)
        assert [batch.y.shape[0] for batch in batches] == [8] * 25 + [3]
        assert (joined(batches, "X") == np.eye(5)[rows % 5] * (rows[:, None] + 1)).all()
        assert (joined(batches, "qid") == rows // 3).all()
        return rows.tolist()

    first = order(1)
    assert sorted(first) == list(range(203)) != first != order(2)
    monkeypatch.setattr(libsvm_stream, "_STREAM_CHUNK", 37)
    assert order(1) == first


@pytest.mark.parametrize("shuffle", [False, True])
def test_streaming_memory_does_not_follow_the_file(shuffle):
    def peak(copies):
        stream = io.BytesIO((b"1" + b"".join(b" %d:0.123456" % i for i in range(1, 60)) + b"\n") * copies)
        with allocations() as seen:
            with sd.config(threads=1):
                rows = sum(
                    batch.X.shape[0]
                    for batch in sd.iter_libsvm(stream, 100, 99, shuffle=shuffle, buffer_size=800)
                )
            assert rows == copies
        return seen.peak

    peak(48_000)  # loads the kernels
    assert peak(48_000) < min(1.2 * peak(6000), 8e6)  # files of 34 MB and 4 MB


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_read_shows_progress_on_a_terminal(monkeypatch, tmp_path, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    (file := tmp_path / "rows.svm").write_bytes(files.LIBSVM)
    sd.read_libsvm(file)
    monkeypatch.setattr(source, "_PROGRESS_DELAY", 0)
    sd.read_libsvm(file, progress=False)
    assert not screen.getvalue()
    sd.read_libsvm(file)
    assert ("rows.svm:" in screen.getvalue()) == is_terminal


@pytest.mark.parametrize("name", ["a.svm", "a.svm.gz", "a.svm.bz2"])
@pytest.mark.parametrize("stype", ["dense", "row_sparse", "csr"])
def test_what_is_written_is_read_back_here_and_by_scikit_learn(tmp_path, name, stype):
    X, y = np.array([[0.1, 0, 1e-320], [0, 0, 0], [1 / 3, -1e22, math.inf]]), np.array([1, -0.7, 2])
    sd.write_libsvm(tmp_path / name, sd.array(X, stype=stype), y, qid=[4, 4, 5])
    found = sd.read_libsvm(tmp_path / name)
    assert_equals((found.X, found.y, found.qid), (X, y, np.array([4, 4, 5])))
    peer = load_svmlight_file(str(tmp_path / name), query_id=True)
    assert_equals((found.X, found.y, found.qid), (peer[0].toarray(), *peer[1:]))


def test_written_text():
    sd.write_libsvm(stream := io.StringIO(), [[0, 2.5], [1, 0]], [1, -1])
    sd.write_libsvm(stream, np.array([[True, False]]), [3], zero_based=True)
    sd.write_libsvm(stream, [[0, 2], [0, 0]], sd.array([[1, 0, 1], [0, 0, 0]], stype="csr"))
    assert stream.getvalue() == "1 2:2.5\n-1 1:1\n3 0:1\n0,2 2:2\n 1:0\n"


@pytest.mark.parametrize(
    ("X", "y", "options", "cause"),
    [
        ([1, 2], [1], {}, "2-D"),
        ([[1], [2]], [1], {}, "X has 2 rows"),
        ([[1j]], [1], {}, "real numbers"),
        ([[1]], [[0, 2]], {}, "only 0 and 1"),
        ([[1]], [1], {"qid": [0.5]}, "not a 64-bit integer"),
    ],
)
def test_a_bad_write_leaves_no_file(tmp_path, X, y, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        sd.write_libsvm(tmp_path / "a.svm", X, y, **options)
    assert not list(tmp_path.iterdir())
