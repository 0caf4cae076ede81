"""Arrays as Dask chunks: in this process, and on two worker processes."""

import gzip
import itertools
import logging
import os
import pickle
import signal
import time

import dask
import dask.array as da
import numpy as np
import pytest
from dask.sizeof import sizeof
from distributed import Client
from distributed.protocol import deserialize, serialize

import sparsedispatch as sd
from sparsedispatch.interop.dask import configure, from_array, matmul, read_libsvm, var

from .support.checks import assert_equals
from .support.programs import python

RNG = np.random.default_rng(0)
VALUES = RNG.integers(-4, 5, (23, 6)) * (RNG.random((23, 6)) < 0.3) * 0.5
VALUES[:, 4] = VALUES[3] = 0
X = sd.array(VALUES, stype="csr")
ROW = np.arange(1.0, 7.0)


@pytest.fixture
def local():
    with dask.config.set(scheduler="sync"), np.errstate(all="ignore"):
        yield


@pytest.fixture(scope="module")
def client():
    """One cluster for all tests, as it is slow to start."""
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_ordinary_operations_keep_sparse_storage(stype, local):
    sparse = ["x", "np.sqrt(abs(x)) + x", "x * row", "row * x", "x[2:15]", "x[::-2, 1:4]", "x[[17, 1, 1]]"]
    sparse += ["x / (abs(x).sum(axis=1, keepdims=True) + 1)", "np.concatenate([x, x])", "x.astype('f4')"]
    dense = ["x.sum()", "x.mean(axis=0)", "x.max(axis=1)", "np.nanmean(x, axis=0)", "x.any(axis=0)"]
    for text in sparse + dense:
        with sd.config(fallback="raise"):
            blocked = from_array(sd.array(VALUES, stype=stype), 5)
            result = eval(text, {"np": np, "x": blocked, "row": sd.array(ROW)}).compute()
        assert result.stype == (stype if text in sparse else "dense"), text
        assert_equals(result, eval(text, {"np": np, "x": VALUES, "row": ROW}), rounding=4)


@pytest.mark.parametrize("options", [{}, {"axis": 0, "ddof": 1}, {"axis": -1, "keepdims": True}])
@pytest.mark.parametrize("values", [VALUES, VALUES + 1e6, VALUES * 1j, VALUES.astype("f4"), VALUES > 0])
def test_variance_makes_no_chunk_dense(values, options, local):
    with sd.config(fallback="raise"):
        x = from_array(sd.array(values, stype="csr"), 5).rechunk({0: (5, 0, 18), 1: 4})
        result = var(x, **options).compute()
    expected = values.var(**options)
    np.testing.assert_allclose(result, expected, rtol=1e-6, strict=True)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_centred_chunks_stay_sparse(axis, local):
    filled = ["z", "z.T", "z[4:16]", "z.rechunk(7)", "np.exp(z)", "np.concatenate([z, z])"]
    dense = ["z.sum(axis=1)", "z.max(axis=0)", "x.var(axis=0)", "x.std()", "var(z)", "z.dot(row)"]
    dense += ["matmul(z.T, matmul(z, row))", "matmul(z.T, z)"]
    plain = {"matmul": np.matmul, "var": np.var, "x": VALUES, "z": VALUES - VALUES.mean(axis, keepdims=True)}
    with sd.config(keep_sparse=True, fallback="raise"):
        x = from_array(X, 5)
        names = {"matmul": matmul, "var": var, "x": x, "z": x - x.mean(axis, keepdims=True)}
        for text in filled + dense:
            result = sd.asarray(eval(text, {"np": np, "row": ROW, **names}).compute())
            assert result.stype == ("csr_fill" if text in filled else "dense"), text
            expected = eval(text.removesuffix(".rechunk(7)"), {"np": np, "row": ROW, **plain})
            assert_equals(result, expected, rounding=256)
        assert_equals(from_array(X - 1, 5).compute(), VALUES - 1)


def test_dasks_own_from_array_takes_an_array(local):
    result = (da.from_array(X, chunks=(5, 3)) * 2).compute()
    assert result.stype == "csr"
    assert_equals(result, VALUES * 2)


def test_dot_and_mapped_operators_make_nothing_dense(local):
    x, g = from_array(X, 5), np.arange(46.0).reshape(23, 2)
    with sd.config(fallback="raise"):
        assert_equals(x.dot(ROW).compute(), VALUES @ ROW)
        assert_equals(x.T.dot(g).compute(), VALUES.T @ g)
        for axis, expected in enumerate([VALUES.T @ VALUES, VALUES @ VALUES.T]):
            assert_equals(da.tensordot(x, x, (axis, axis)).compute(), expected)
        assert_equals(x.map_blocks(sd.relu, dtype=x.dtype).compute(), np.maximum(VALUES, 0))


def test_a_local_transpose_gives_row_sparse_parts(local):
    tall = sd.csr(([2.0, 3.0], ([0, 3], [7, 39_999_999_999])), shape=(4, 40_000_000_000))
    product = matmul(tall.T, da.arange(1.0, 5.0, chunks=2)).compute()
    assert product.stype == "row_sparse"
    assert (product.indices.tolist(), product.data.tolist()) == ([7, 39_999_999_999], [2, 12])


@pytest.mark.parametrize("odd", [1.0, np.nan, np.inf])
@pytest.mark.parametrize("columns", [(), (2,)])
def test_products_equal_numpys(odd, columns, local):
    w, g = RNG.integers(1, 5, (6, *columns)) * 1.0, RNG.integers(1, 5, (23, *columns)) * 1.0
    w.flat[4 * w[0].size], g.flat[3 * g[0].size] = odd, odd  # opposite an empty column, and an empty row
    x = from_array(X, 2)
    for wrap in (np.asarray, sd.array, lambda dense: da.from_array(dense, chunks=4)):
        forward, backward = matmul(x, wrap(w)), matmul(x.T, wrap(g))
        assert forward.chunks[0] == x.chunks[0]
        assert_equals(forward.compute(), np.einsum("ij,j...", VALUES, w).T)
        assert_equals(backward.compute(), np.einsum("ij,i...", VALUES, g).T)
        assert backward.compute().indices.tolist() == ([0, 1, 2, 3, 5] if odd == 1 else [0, 1, 2, 3, 4, 5])
    assert_equals(matmul(g.T, x).compute(), np.einsum("ij,i...", VALUES, g))


def test_graph_functions_carry_the_callers_settings(local):
    w = np.full(6, np.nan)
    with sd.config(assume_finite=True):
        trusting = matmul(from_array(X, 5), w)
    with sd.config(fallback="raise"):
        strict = matmul(from_array(X, 5).T, np.full(23, np.nan))
    assert trusting.compute()[3] == 0
    with pytest.raises(sd.FallbackError):
        strict.compute()


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="rows_per_chunk"):
        from_array(X, 0)
    with pytest.raises(TypeError, match="a Dask array already"):
        from_array(from_array(X, 5), 5)
    with pytest.raises(ValueError, match=r"matmul\(csr float64\[23, 6\], dense float64\[5\]\)"):
        matmul(from_array(X, 5), np.ones(5))
    with pytest.raises(FileNotFoundError, match=r"no file matches .*\*.svm"):
        read_libsvm(tmp_path / "*.svm", 3)


def test_arrays_travel_as_raw_buffers_and_report_their_size():
    x, buffers = sd.random((1000, 1000), density=0.1, seed=0), []
    assert len(pickle.dumps(x, 5, buffer_callback=buffers.append)) < 1000
    assert sum(buffer.raw().nbytes for buffer in buffers) == x.nbytes == 100_000 * 12 + 1001 * 4
    assert x.nbytes <= sizeof(x) < x.nbytes + 1000
    header, frames = serialize(x)
    assert len(frames) == 4
    assert_equals(deserialize(header, frames), x.to_numpy())


@pytest.mark.parametrize("blocksize", [1, 9, 30, None])
def test_blocks_give_each_line_once_and_agree_on_the_base(blocksize, tmp_path, local):
    (tmp_path / "a.svm").write_bytes(b"\xef\xbb\xbf1 qid:1 1:2 3:4\r\n# note\r\n\r\n-1 qid:1\r\n2 qid:2 2:5")
    (tmp_path / "b.svm").write_bytes(gzip.compress(b"3 qid:3 0:7\n"))
    data = read_libsvm(tmp_path / "*.svm", 5, blocksize)
    assert data.X.shape == (4, 5)
    assert_equals(data.X.compute(), [[0.0, 2, 0, 4, 0], [0, 0, 0, 0, 0], [0, 0, 5, 0, 0], [7, 0, 0, 0, 0]])
    assert_equals(data.y.compute(), [1.0, -1, 2, 3])
    assert_equals(data.qid.compute(), [1, 1, 2, 3])
    assert_equals(read_libsvm([tmp_path / "a.svm"], None, blocksize).X.compute()[0], [2.0, 0, 4])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_block_names_the_line_in_the_whole_file(tmp_path, local, encoding):
    (tmp_path / "rows.svm").write_text("1 1:1\r\n" * 40 + "1 oops\n", encoding)
    with pytest.raises(ValueError, match=r"rows\.svm: line 41: .*oops"):
        read_libsvm(tmp_path / "rows.svm", blocksize=100)


def test_labels_and_empty_files(tmp_path, local):
    (tmp_path / "labels").write_text("0 1:1\n1,3 2:1\n")
    (tmp_path / "empty").write_text("")
    data = read_libsvm([tmp_path / "empty", tmp_path / "labels"], 2, 3, multilabel=True)
    assert_equals(data.y.compute() > 0, np.array([[1, 0, 0, 0], [0, 1, 0, 1]], bool))
    assert_equals(read_libsvm(tmp_path / "empty", 2).X.compute(), np.zeros((0, 2)))


def test_a_file_that_changes_is_noticed(tmp_path, local):
    (tmp_path / "x").write_text("1 1:1\n1 2:1\n")
    data = read_libsvm(tmp_path / "x", 2)
    (tmp_path / "x").write_text("1 1:1\n")
    with pytest.raises(ValueError, match="has changed"):
        data.X.compute()


def test_a_process_that_never_imports_this_module_gives_the_same_storage():
    x = da.from_array(X, (12, 6), asarray=False)
    lazy = [x.dot(x.T), da.tensordot(x, x, (0, 0)), np.concatenate([x, x]), x.dot(ROW), x.T.rechunk(-1)]
    blocks = [array.blocks[(0,) * array.ndim] for array in lazy]
    here = dask.compute(*blocks, scheduler="threads")
    there = dask.compute(*blocks, scheduler="processes", num_workers=1)
    assert [a.stype for a in here] == [a.stype for a in there] == ["csr", "csr", "csr", "dense", "csr"]
    assert_equals(there, [a.to_numpy() for a in here])
    assert_equals(there[0], VALUES[:12] @ VALUES[:12].T)


def test_on_workers(client, tmp_path, caplog):
    (tmp_path / "bad.svm").write_text("1 1:1\n" * 40 + "1 2:x\n")
    with pytest.raises(ValueError, match=r"bad.svm.*line 41"):
        read_libsvm(tmp_path / "bad.svm", 2, 50)

    with sd.config(densify_limit=12345, threads=64):
        configure(client)
    share = max(len(os.sched_getaffinity(0)) // 2, 1)
    for config in client.run(sd.get_config).values():
        assert config["densify_limit"] == 12345 and 1 <= config["threads"] <= share
    with caplog.at_level(logging.WARNING, "sparsedispatch"):
        assert_equals(np.exp(from_array(X, 23)).compute(), np.exp(VALUES), rounding=4)
        for _ in range(300):
            if not any("Fallback exp(csr float64[23, 6])" in message for message in caplog.messages):
                time.sleep(0.1)
    assert "Fallback exp(csr float64[23, 6])" in caplog.text

    def die_once(block, block_id=None):
        if block_id and block_id[0] == 7 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    x = from_array(X, 2)
    x = x.map_blocks(die_once, meta=x._meta)
    assert_equals(matmul(x.T, matmul(x, ROW)).compute(), VALUES.T @ (VALUES @ ROW))
    assert (tmp_path / "killed").exists()
    client.wait_for_workers(2, timeout=120)
    assert [config["densify_limit"] for config in client.run(sd.get_config).values()] == [12345] * 2


def test_the_example_joins_a_scheduler_and_learns_a9a(client, shared, tmp_path):
    lines = gzip.decompress((shared / "data/libsvm/a9a.gz").read_bytes()).splitlines(keepends=True)
    for shard, (start, stop) in enumerate(itertools.pairwise((0, 100, 20_000, len(lines)))):
        (tmp_path / f"{shard}.svm").write_bytes(b"".join(lines[start:stop]))
    script = "examples/sharded_logistic_regression.py"
    printed = python(script, tmp_path / "*.svm", "--scheduler", client.scheduler.address).stdout
    assert "3 shards, 32561 rows, 123 features" in printed and float(printed.split()[-1]) > 0.83


def test_a_missing_extra_says_what_to_install():
    done = python(
        "-c", "import sys; sys.modules['dask'] = None; import sparsedispatch.interop.dask", check=False
    )
    assert "sparsedispatch[dask]" in done.stderr.splitlines()[-1]
