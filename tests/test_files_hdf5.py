"""AnnData, 10x Genomics and MATLAB files."""

import io
import struct

import anndata
import dask
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import sparsedispatch as sd
from sparsedispatch.cli import main
from sparsedispatch.interop.dask import h5ad, read_h5ad

from .support import files
from .support.checks import assert_equals
from .support.programs import python

COUNTS = np.array([[1, 0, 2, 0], [0, 0, 0, 0], [0, 3, 0, 0], [4, 0, 5, 0], [0, 0, 6, 0]], "float32")
CSR, CSC = scipy.sparse.csr_array(COUNTS), scipy.sparse.csc_array(COUNTS)
MATRICES = {
    "X": COUNTS,
    "layers/by_column": COUNTS.astype("int32"),
    "layers/dense": COUNTS,
    "obsm/X_pca": COUNTS[:, :2],
    "obsp/distances": COUNTS @ COUNTS.T,
    "raw/X": COUNTS,
}


@pytest.fixture(scope="module", params=[None, "gzip"])
def cells(request, tmp_path_factory):
    """A file that AnnData itself has written."""
    data = anndata.AnnData(CSR, obs={"kind": list("aabbc"), "size": range(5)}, uns={"k": 3, "note": "text"})
    data.layers.update(by_column=CSC.astype("int32"), dense=COUNTS)
    data.obsm["X_pca"], data.obsp["distances"], data.raw = COUNTS[:, :2], CSR @ CSR.T, data.copy()
    data.write_h5ad(path := tmp_path_factory.mktemp("h5ad") / "cells.h5ad", compression=request.param)
    return path


def test_every_matrix_of_an_anndata_file(cells):
    found = sd.load(cells)
    assert list(found) == list(MATRICES)
    assert_equals(list(found.values()), list(MATRICES.values()))
    assert [str(x.spec).split()[0] for x in found.values()] == [
        "csr",
        "csr.T",
        "dense",
        "dense",
        "csr",
        "csr",
    ]


def test_the_commands_take_it(cells, tmp_path, capsys):
    assert main(["info", str(cells)]) == main(["demo", str(cells)]) == 0
    assert "obsp/distances:" in capsys.readouterr().out
    assert main(["convert", str(cells), str(tmp_path / "x.mtx"), "--array", "layers/by_column"]) == 0
    assert sd.load(tmp_path / "x.mtx").tolist() == COUNTS.tolist()


@pytest.mark.parametrize("key", MATRICES)
@pytest.mark.parametrize("rows", [1, 2, 9])
def test_row_blocks(cells, monkeypatch, key, rows):
    monkeypatch.setattr(h5ad, "_SCAN", 2)
    x = read_h5ad(cells, rows, key)
    assert x.chunks[0] == {1: (1,) * 5, 2: (2, 2, 1), 9: (5,)}[rows]
    with sd.config(fallback="raise"):
        found = x.compute(scheduler="sync")
    assert found.stype == sd.load(cells)[key].stype
    assert_equals(found, MATRICES[key])


def test_row_blocks_of_what_is_absent_empty_or_changed(tmp_path):
    anndata.AnnData(CSR[:0]).write_h5ad(path := tmp_path / "a.h5ad")
    with pytest.raises(ValueError, match=r"a\.h5ad: .*no matrix 'layers/counts', but there are \['X'\]"):
        read_h5ad(path, 2, "layers/counts")
    x = read_h5ad(path, 2)
    with dask.config.set(scheduler="sync"):
        assert_equals(x.compute(), COUNTS[:0])
        anndata.AnnData(CSR).write_h5ad(path)
        with pytest.raises(ValueError, match="has changed"):
            x.compute()


@pytest.mark.parametrize("group", ["matrix", "GRCh38"])
def test_10x_is_features_by_barcodes(group):
    with h5py.File(stream := io.BytesIO(), "w") as file:
        # Cell Ranger lists the features of a barcode in falling order.
        parts = {"data": [4, 1, 2], "indices": [2, 0, 1], "indptr": [0, 2, 3], "shape": [3, 2]}
        file.create_group(group).update({**parts, "barcodes": [b"AC", b"GT"]})
    ((name, x),) = sd.load(io.BytesIO(stream.getvalue())).items()
    assert (name, x.spec.transposed, x.tolist()) == ("matrix", True, [[1, 0], [0, 2], [4, 0]])


def replace(name, value=None, **options):
    def change(file):
        del file[name]
        if options:
            file.create_dataset(name, **options)
        elif value is not None:
            file[name] = value

    return change


def under_a_hidden_name(file):
    replace("X/data", shape=(6,), dtype="f4", external=[("other.bin", 0, 24)])(file)
    file["#refs#"] = file["X"]


def virtual(file):
    layout = h5py.VirtualLayout((6,), "f4")
    layout[:] = h5py.VirtualSource("other.h5", "values", (6,))
    del file["X/data"]
    file.create_virtual_dataset("X/data", layout)


@pytest.mark.parametrize("read", [sd.load, lambda path: read_h5ad(path, 2).compute(scheduler="sync")])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (replace("X/indices", [0, 2, 1, 0, 4, 2]), "is 4, which is out of range"),
        (replace("X/indices", [0, 2, 1, 0, -1, 2]), "is -1, which is out of range"),
        (replace("X/indptr", [0, 2, 1, 3, 5, 6]), r"indptr\[2\] is 1"),
        (replace("X/indptr", [0, 2, 2, 3, 5, 5]), r"indptr\[5\] is 5"),
        (replace("X/data", [1.0, 2]), "has 2"),
        (replace("X/data", [b"a"] * 6), "not supported"),
        (replace("X/indptr"), "indptr"),
        (replace("X/data", shape=(10**12,), dtype="f4", chunks=(1000,)), "never written"),
        (replace("X/data", shape=(6,), dtype="f4"), "never written"),
        (lambda file: file["X"].attrs.modify("shape", [9, 4]), "9 rows need 10"),
        (lambda file: file["X"].attrs.create("encoding-type", "bsr_matrix"), "unknown encoding"),
        (replace("X/data", h5py.ExternalLink("other.h5", "values")), "another file"),
        (replace("obsm", h5py.ExternalLink("other.h5", "/")), "another file"),
        (replace("X/data", shape=(6,), dtype="f4", external=[("other.bin", 0, 24)]), "another file"),
        (virtual, "another file"),
        (under_a_hidden_name, "another file"),
    ],
)
def test_an_unsound_hdf5_file_is_refused(tmp_path, read, change, cause):
    (path := tmp_path / "bad.h5ad").write_bytes(files.h5ad_file(CSR))
    with h5py.File(path, "a") as file:
        change(file)
    with pytest.raises(ValueError, match=rf"bad\.h5ad: .*{cause}"):
        read(path)


def test_a_named_type_is_no_matrix(tmp_path):
    (path := tmp_path / "a.h5ad").write_bytes(files.h5ad_file(CSR))
    with h5py.File(path, "a") as file:
        file["type"] = np.dtype("f4")
    assert_equals(sd.load(path)["X"], CSR.toarray())


def test_a_missing_extra_says_what_to_install(cells):
    program = "import sys; sys.modules['h5py'] = None; import sparsedispatch as sd; sd.load(sys.argv[1])"
    assert "sparsedispatch[hdf5]" in python("-c", program, cells, check=False).stderr.splitlines()[-1]


@pytest.mark.parametrize("compressed", [False, True])
def test_the_numeric_arrays_of_a_mat_file(compressed):
    problem = {"A": CSC.astype(float), "title": "text", "aux": {"b": COUNTS[0] * 1j}}
    variables = {"Problem": problem, "mask": CSC > 2, "flags": COUNTS > 2, "none": np.empty((0, 3), "int8")}
    variables["cells"] = np.array([7, "text"], object)
    found = sd.load(io.BytesIO(files.mat_file(variables, do_compression=compressed)))
    assert list(found) == ["Problem/A", "Problem/aux/b", "mask", "flags", "none", "cells/0"]
    assert_equals((found["Problem/A"], found["Problem/aux/b"]), (COUNTS.astype(float), COUNTS[:1] * 1j))
    assert_equals((found["flags"], found["none"], found["cells/0"]), (COUNTS > 2, variables["none"], [[7]]))
    assert (found["mask"].tolist(), found["Problem/A"].spec.transposed) == ((COUNTS > 2).tolist(), True)


def test_mat_files_of_version_4():
    scipy.io.savemat(stream := io.BytesIO(), {"A": CSC, "b": COUNTS}, format="4")
    found = sd.load(io.BytesIO(stream.getvalue()))
    assert {name: (x.stype, x.tolist()) for name, x in found.items()} == {
        "A": ("csr", COUNTS.tolist()),
        "b": ("dense", COUNTS.tolist()),
    }


def test_mat_files_of_version_7_3(tmp_path):
    def node(name, kind, values=None, **attributes):
        made = file.create_group(name) if values is None else file.create_dataset(name, data=values)
        made.attrs.update(MATLAB_class=np.bytes_(kind), **attributes)
        return made

    with h5py.File(path := tmp_path / "a.mat", "w", userblock_size=512) as file:
        node("Problem", "struct")
        node("Problem/A", "double", MATLAB_sparse=5).update(data=CSC.data, ir=CSC.indices, jc=CSC.indptr)
        node("Problem/b", "double", np.array([[(1, 2)], [(3, np.inf)]], [("real", "f8"), ("imag", "f8")]))
        node("Problem/name", "char", np.array([[104], [105]], "u2"))
        node("none", "single", np.array([0, 3], "u8"), MATLAB_empty=1)
    with open(path, "r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file")
    found = sd.load(path)
    assert list(found) == ["Problem/A", "Problem/b", "none"]
    assert_equals(list(found.values()), [COUNTS, [[1 + 2j, complex(3, np.inf)]], np.empty((0, 3), "f4")])


def test_no_word_of_a_mat_file_can_crash_the_reader():
    """SciPy alone dies of several of these, such as an unknown type or a stray mark of complex numbers."""
    data = files.samples()["mat"]
    refused = 0
    for at in range(128, len(data), 4):
        for word in (0, 8, 14, 0x806, 0x7FFF_FFFF):
            refused += files.read_or_refuse(data[:at] + struct.pack("<I", word) + data[at + 4 :]) is None
    assert refused > len(data) // 4


def test_the_indices_of_a_mat_file_are_checked():
    data = files.mat_file({"A": scipy.sparse.csc_array(([1.0], [76], [0, 1]), (78, 1))})
    with pytest.raises(ValueError, match=r"offset 128: indices\[0\] is 99"):
        sd.load(io.BytesIO(data.replace(struct.pack("<i", 76), struct.pack("<i", 99))))
