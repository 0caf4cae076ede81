"""Our own format, and saves that leave a whole file whatever happens."""

import errno
import io
import json
import math
import os
import signal
import stat
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse

import sparsedispatch as sd
from sparsedispatch.io.files import load_any

from .support import files
from .support.checks import assert_equals
from .support.programs import ROOT, python

MATRIX = np.array([[1, 0, 2], [0, 0, 0], [0, 3, 0], [0, 0, 0]])


def again(obj):
    return sd.load(io.BytesIO(files.saved(obj)))


def with_manifest(change):
    members = dict(np.load(io.BytesIO(files.saved(sd.eye(2)))))
    manifest = json.loads(members["sparsedispatch_manifest"].item())
    change(manifest)
    np.savez(stream := io.BytesIO(), **{**members, "sparsedispatch_manifest": json.dumps(manifest)})
    return io.BytesIO(stream.getvalue())


def test_version_1_opens():
    """The file is never written again: every release must read it as it is."""
    found = sd.load(ROOT / "tests/data/version1.npz")
    assert list(found) == ["dense", "csr", "transposed", "row_sparse", "state"]
    assert [found[name].stype for name in list(found)[:4]] == ["dense", "csr", "csr", "row_sparse"]
    assert_equals(found["dense"], np.array([1.5, np.nan, -np.inf], "float16"))
    assert_equals(found["csr"], MATRIX.astype("float32"))
    assert_equals(found["transposed"], MATRIX.T.astype("int8"))
    assert_equals(found["row_sparse"], MATRIX * 1j)
    assert found["row_sparse"].indices.tolist() == [0, 2]
    expected = {0: [None, True, 2**70, 0.1, "größe"], "more": (math.inf, 1 - 2j, np.float32(0.5))}
    assert repr(found["state"]) == repr(expected)


@pytest.mark.parametrize("dtype", list("?bBhiqQefdgFDG"))
def test_arrays_keep_their_bits(dtype):
    a = MATRIX.astype(dtype)
    if a.dtype.kind in "fc":
        a[0, 0], a[2, 1] = np.nan, a.dtype.type(1) / 3
    arrays = [sd.array(a, stype=stype) for stype in ("dense", "row_sparse", "csr")]
    arrays += [arrays[0].T, arrays[2].T, sd.asarray(a[::-1, ::2]), sd.array(a[0, 2])]
    arrays += [sd.array(a.reshape(2, 3, 2), stype="row_sparse"), sd.zeros((0, 3), dtype, "csr")]
    for x in arrays:
        found = again(x)
        assert (found.stype, found.nnz, found._storage.spec) == (x.stype, x.nnz, x._storage.spec)
        assert_equals(found, x.to_numpy())
    assert_equals(again(arrays), [x.to_numpy() for x in arrays])


def test_huge_shapes_and_stored_zeros():
    wide = sd.csr(([0.0, -0.0], [1, 39_999_999_999], [0, 1, 2]), shape=(2, 40_000_000_000))
    arrays = [wide, wide.T, sd.row_sparse(([[0.0, 2]], [39_999_999_999]), shape=(40_000_000_000, 2))]
    assert files.contents(again(arrays)) == files.contents(arrays)


@pytest.mark.parametrize("obj", [[], {}, {"a/b": {"": [(), -math.inf, "\ud800"]}, 1: np.int8(3), "1": -0.0}])
def test_plain_values_keep_their_types(obj):
    assert repr(again(obj)) == repr(obj)


def test_numpy_opens_every_file_and_scipy_a_lone_csr(tmp_path):
    file, x = tmp_path / "x.npz", sd.array(MATRIX, stype="csr")
    for matrix in (x, x.T, x.astype("float16")):
        sd.save(file, matrix)
        np.testing.assert_array_equal(scipy.sparse.load_npz(file).toarray(), matrix.to_numpy())
    sd.save(file, {"x": x, "w": MATRIX})
    with np.load(file, allow_pickle=False) as members:
        assert json.loads(members["sparsedispatch_manifest"].item())["version"] == 1
        assert list(members)[1:] == ["0/data", "0/indices", "0/indptr", "1/data"]
        assert members["1/data"].tolist() == MATRIX.tolist()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(version=3, root=[]), "version 3, which is newer.*upgrade"),
        (lambda manifest: manifest.update(version="1"), "not a positive integer"),
        (lambda manifest: manifest.pop("root"), "lacks the key 'root'"),
        (lambda manifest: manifest["root"].update(type="set"), "unknown type"),
        (lambda manifest: manifest["root"].update(shape=[2, 1]), "out of range"),
        (lambda manifest: manifest["root"].update(dtype="int8"), "manifest says int8"),
        (lambda manifest: manifest["root"].update(prefix="7/"), "missing"),
    ],
)
def test_a_manifest_that_cannot_be_followed(change, cause):
    with pytest.raises(ValueError, match=cause):
        sd.load(with_manifest(change))


def test_what_cannot_be_saved_leaves_the_file(tmp_path):
    (file := tmp_path / "x.npz").write_bytes(b"old")
    (loop := []).append(loop)
    for obj, cause in [
        ({"a": [object()]}, r"obj\['a'\]\[0\]"),
        ({1.5: 1}, "key 1.5"),
        (loop, "holds itself"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            sd.save(file, obj)
    with pytest.raises(TypeError, match="'wb'"):
        sd.save(io.StringIO(), MATRIX)
    with pytest.raises(FileNotFoundError, match=r"absent.x\.npz"):
        sd.save(tmp_path / "absent/x.npz", MATRIX)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], b"old")


# Past the size limit, the system fails a write as on a full disk, or kills the process in the middle of it.
LIMITED = """
import resource, signal, sys
import numpy as np, scipy.io, sparsedispatch as sd

x = np.random.default_rng(0).random((200, 200))
sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for name in ("x.npz", "x.mtx", "x.mtx.gz", "x.svm"):
    try:
        sd.write_libsvm(name, x, x[0]) if name == "x.svm" else sd.save(name, x)
    except OSError as error:
        print(error.errno, error.filename, flush=True)
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
sd.save("x.npz", x)
"""


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="needs POSIX resource limits")
def test_a_full_disk_or_a_kill_leaves_the_previous_file(tmp_path):
    names = ["x.npz", "x.mtx", "x.mtx.gz", "x.svm"]
    for name in names:
        (tmp_path / name).write_bytes(b"old")
    done = python("-c", LIMITED, cwd=tmp_path, check=False)
    assert done.stdout.splitlines() == [f"{errno.EFBIG} {name}" for name in names], done.stderr
    assert done.returncode == -signal.SIGXFSZ
    assert [(tmp_path / name).read_bytes() for name in names] == [b"old"] * 4
    assert len(list(tmp_path.glob(".*.tmp"))) == 1  # Only the kill leaves its draft.


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_dev_stdout_reaches_the_file_behind_it_in_order(tmp_path, mode):
    program = """
import sparsedispatch as sd
print("before")
sd.write_libsvm("/dev/stdout", sd.eye(1), [1])
print("after")
sd.save("/dev/fd/1", sd.eye(2))
"""
    with open(tmp_path / "log", mode) as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, cwd=ROOT, check=True)
    before, row, after, saved = (tmp_path / "log").read_bytes().split(b"\n", 3)
    assert (before, row, after, os.listdir(tmp_path)) == (b"before", b"1 1:1", b"after", ["log"])
    assert_equals(sd.load(io.BytesIO(saved)), np.eye(2))


def test_loading_leaves_the_warnings_filters_alone():
    """Any change, even one that is undone, can outlast the load when another thread is loading too."""
    samples, changes = files.samples().values(), []
    for data in samples:  # Imports may add filters of their own.
        load_any(io.BytesIO(data))
    filters, before = warnings.filters, list(warnings.filters)
    sys.setprofile(lambda *_: (warnings.filters is filters and filters == before) or changes.append(1))
    try:
        for data in samples:
            load_any(io.BytesIO(data))
    finally:
        sys.setprofile(None)
    assert not changes


def test_a_save_keeps_permissions_and_links(tmp_path):
    (file := tmp_path / "x.npz").touch(0o600)
    (link := tmp_path / "latest").symlink_to(file)
    sd.save(link, MATRIX)
    assert_equals(sd.load(file), MATRIX)
    assert link.is_symlink()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_an_unbuffered_file_that_takes_little_at_a_time_gets_it_all():
    taken = bytearray()

    class Slow(io.RawIOBase):
        def write(self, data):
            taken.extend(data[:7])
            return len(data[:7])

    sd.save(Slow(), MATRIX)
    assert_equals(sd.load(io.BytesIO(taken)), MATRIX)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "AdaGrad", "GroupAdaGrad", "RMSProp", "Ftrl"])
@pytest.mark.parametrize("stype", ["dense", "row_sparse"])
def test_training_resumes_bit_for_bit(tmp_path, rng, name, stype):
    X = sd.random((48, 30), 0.05, seed=rng, dtype="float32")
    sd.write_libsvm(tmp_path / "rows.svm", X, rng.normal(size=48))
    batches = list(sd.iter_libsvm(tmp_path / "rows.svm", 8, 30, dtype="float32", shuffle=True, seed=0))
    start = sd.array(rng.normal(size=(30, 2)), "float32", stype)

    def train(w, batches, state=None):
        w.attach_grad()
        optimizer = getattr(sd.optim, name)([w], lr=0.1, **({"momentum": 0.9} if name == "SGD" else {}))
        if state:
            optimizer.load_state_dict(state)
        for batch in batches:
            with sd.record():
                loss = sd.square(batch.X @ w - batch.y.to_numpy()[:, None]).mean()
            loss.backward()
            optimizer.step()
        return {"w": w, "optimizer": optimizer.state_dict()}

    halfway = train(start.copy(), batches[:3])
    sd.save(tmp_path / "checkpoint.npz", halfway)
    loaded = sd.load(tmp_path / "checkpoint.npz")
    assert files.saved(again(halfway["optimizer"])) == files.saved(halfway["optimizer"])
    resumed, whole = train(loaded["w"], batches[3:], loaded["optimizer"]), train(start.copy(), batches)
    assert files.saved(resumed) == files.saved(whole) != files.saved(halfway)


def test_a_libsvm_result_is_saved_as_a_dict(tmp_path):
    (tmp_path / "rows.svm").write_text("1 qid:7 2:0.5\n")
    sd.save(tmp_path / "rows.npz", sd.read_libsvm(tmp_path / "rows.svm"))
    loaded = sd.load(tmp_path / "rows.npz")
    assert {name: x.tolist() for name, x in loaded.items()} == {"X": [[0, 0.5]], "y": [1], "qid": [7]}
