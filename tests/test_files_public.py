"""Every public file gives the contents that its listing states."""

import gzip
import json
import re

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import load_svmlight_file

import sparsedispatch as sd

from .support.checks import assert_equals


def listed(shared, section):
    """Return the path and the last four cells of each table row under a heading of SOURCES.md."""
    body = (shared / "data/SOURCES.md").read_text().split(f"\n## {section}")[1].split("\n## ")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\| `.*", body)]
    return [(shared / "data" / row[0].strip("`"), *row[3:]) for row in rows]


def test_matrix_market(shared):
    rows = listed(shared, "Matrix Market")
    assert {row[0] for row in rows} == set(shared.glob("data/*/*.mtx*"))
    for file, flavour, shape, stored, non_zero, total in rows:
        x, peer = sd.load(file), scipy.io.mmread(file, spmatrix=False)
        if flavour.startswith("array"):
            assert_equals(x, peer)
            values = x.to_numpy()
        else:
            values, peer = x.data, peer.tocsr()
            for part in ("data", "indices", "indptr"):
                np.testing.assert_array_equal(getattr(x, part), getattr(peer, part), err_msg=file.name)
        assert (x.dtype, "{} x {}".format(*x.shape)) == (peer.dtype, shape), file
        assert (x.nnz, np.count_nonzero(values)) == (int(stored), int(non_zero)), file
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(values.sum(), complex(total), rtol=1e-10, err_msg=file.name)


def test_libsvm(shared, path):
    rows = listed(shared, "LIBSVM")
    assert {row[0] for row in rows} == {*shared.glob("data/libsvm/*"), *shared.glob("data/*/*.libsvm.gz")}
    for file, options, shape, stored, total, labels in rows:
        if "refuses" in options or (path == "small" and file.stat().st_size > 50_000):
            continue
        options = eval(f"dict({options})")
        found = sd.read_libsvm(file, **options)
        X, y = load_svmlight_file(str(file), **options)
        assert ("{} x {}".format(*found.X.shape), found.X.nnz, found.qid) == (shape, int(stored), None)
        assert found.X.data.sum() == pytest.approx(float(total), rel=1e-9)
        for part in ("data", "indices", "indptr"):
            np.testing.assert_array_equal(getattr(found.X, part), getattr(X, part), err_msg=file.name)
        if options.get("multilabel"):
            assert [tuple(np.flatnonzero(row)) for row in found.y.to_numpy()] == y
            assert labels == f"{found.y.nnz} labels in all"
        else:
            assert_equals(found.y, y)
            assert labels == f"label sum {y.sum():.0f}"


def test_unsorted_and_repeated_indices_with_queries(shared, path):
    file = shared / "data/libsvm/ranking_train.txt"
    expected = np.zeros((119, 136))
    for row, line in enumerate(file.read_text().splitlines()):
        for index, value in re.findall(r" (\d+):(\S+)", line):
            expected[row, int(index) - 1] += float(value)
    found = sd.read_libsvm(file)
    assert_equals(found.X, expected, rounding=2)
    assert found.X.data.sum() == pytest.approx(-29.527812)
    assert (found.y.to_numpy().sum(), len(set(found.qid.to_numpy()))) == (117, 27)


def test_streaming_gives_the_rows_of_a_whole_read(shared):
    file = shared / "data/libsvm/a9a.gz"
    X, y = load_svmlight_file(gzip.open(file), n_features=123)  # noqa: SIM115
    batches = list(sd.iter_libsvm(file, 1000, 123))
    assert (scipy.sparse.vstack([batch.X.to_scipy() for batch in batches]) != X).nnz == 0
    np.testing.assert_array_equal(np.concatenate([batch.y.to_numpy() for batch in batches]), y)


def test_scipy_npz(shared):
    rows = listed(shared, "scipy .npz")
    assert {row[0] for row in rows} == set(shared.glob("data/npz/*"))
    for file, kind, shape, stored, total in rows:
        x = sd.load(file)
        assert_equals(x, scipy.sparse.load_npz(file).toarray())
        assert (f"{x.stype} {x.dtype}", "{} x {}".format(*x.shape), x.nnz) == (kind, shape, int(stored))
        assert x.data.sum() == pytest.approx(float(total))


def test_mxnet(shared):
    files = sorted(shared.glob("mxnet-1.9.1/saved/*.nd"))
    assert files
    for file in files:
        listing, loaded = json.loads(file.with_suffix(".json").read_text("utf-8")), sd.load(file)
        assert type(loaded) is (dict if listing["container"] == "dict" else list), file
        if isinstance(loaded, dict):
            assert list(loaded) == listing["names"]
            loaded = loaded.values()
        for x, expected in zip(loaded, listing["arrays"], strict=True):
            assert x.stype == expected["stype"]
            assert_equals(x, np.array(expected["dense"], expected["dtype"]).reshape(expected["shape"]))
            for part in {"indices", "indptr"} & expected.keys():
                assert getattr(x, part).tolist() == expected[part], file


def test_oldest_mxnet_format(shared):
    assert_equals(sd.load(shared / "data/params/legacy_ndarray.v0"), [np.arange(128, dtype="float32")] * 6)
