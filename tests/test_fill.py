"""csr_fill as users meet it: accuracy, memory, advice, files, pickles and other libraries."""

import io
import json
import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse.linalg

import sparsedispatch as sd
from sparsedispatch.interop import dask as sdd
from sparsedispatch.interop import torch as sdt

from .support.checks import assert_equals
from .support.programs import ROOT
from .support.tracing import traced
from .test_examples import example

MATRIX = np.array([[0, 2, 0, 1], [0, 0, 0, 0], [3, 0, 0, 4]], "float32")
FILLS = {"scalar": np.float32(1.5), "row": MATRIX[2:] - 1, "column": MATRIX[:, 3:] + 2}


@pytest.fixture(autouse=True)
def no_dense_copy():
    with sd.config(keep_sparse=True, fallback="raise"):
        yield


def shifted(kind):
    return sd.array(MATRIX, stype="csr") + FILLS[kind]


@pytest.mark.parametrize("kind", FILLS)
def test_the_description_tells_the_fill(kind):
    z = shifted(kind)
    assert (z.stype, z.nnz, z.spec.fill_kind) == ("csr_fill", 4, kind)
    assert_equals(z.fill_value, FILLS[kind])
    assert z.data.tolist() == (MATRIX + FILLS[kind])[MATRIX != 0].tolist()
    assert (z.indices.tolist(), z.indptr.tolist()) == ([1, 3, 0, 3], [0, 2, 2, 4])
    assert z.nbytes == z.spec.nbytes == 16 + 16 + 16 + FILLS[kind].nbytes
    assert f"csr_fill({kind})" in repr(z) and "<img" in z._repr_html_()
    assert FILLS[kind].flat[-1] in z and 0 not in z


def test_it_arises_only_on_request():
    x = sd.array(MATRIX, stype="csr")
    with sd.config(keep_sparse=False, fallback="ignore"), sd.trace() as calls:
        assert (x + 1).stype == "dense" and sd.infer("exp", "csr").mode == "Fallback"
        assert sd.exp(sd.exp(x, stype="csr_fill")).stype == "csr_fill"
        assert sd.infer("exp", "csr_fill").stype == "csr_fill"
    assert calls.events[0].advice.startswith("With sd.set_config(keep_sparse=True) the result is csr_fill")
    assert (x + 1).stype == sd.infer("exp", "csr").stype == "csr_fill"


def test_a_write_to_the_source_does_not_reach_it():
    x = sd.array(MATRIX, stype="csr")
    z = x.tostype("csr_fill")
    x *= 2
    assert_equals(z, MATRIX)
    product = z @ np.ones(4, "float32")
    z += 1
    assert_equals(z @ np.ones(4, "float32") - product, np.full(3, 4, "float32"))


def relative_error(found, exact):
    return np.abs(np.asarray(found, float) - exact).max() / np.abs(exact).max()


@pytest.mark.parametrize("stored", [1, 0.9, 0.6, 0.3])
@pytest.mark.parametrize("flip", [False, True], ids=["row fill", "column fill"])
def test_a_large_mean_does_not_cancel(stored, flip, rng):
    """One column has a mean of 1e5 and a spread of 1. The reference is float64, on the same values."""
    a = (rng.normal(size=(2000, 40)) * (rng.random((2000, 40)) < 0.1)).astype("float32")
    a[:, 7] = (1e5 + rng.normal(size=2000)) * (rng.random(2000) < stored)
    mean, w, v = a.mean(axis=0), rng.normal(size=(40, 3)).astype("float32"), rng.random(2000, "float32")
    z = (sd.array(a.T, stype="csr") - mean[:, None]).T if flip else sd.array(a, stype="csr") - mean
    calls = [
        lambda z: z @ w,
        lambda z: v @ z,
        lambda z: z.T @ z,
        lambda z: z.sum(axis=1),
        lambda z: z.var(axis=1),
    ]
    for number, call in enumerate(calls):
        exact = call((a - mean).astype(float))
        ours, numpys = (relative_error(call(centred), exact) for centred in (z, a - mean))
        assert ours <= 4 * numpys + 4e-7, number


def test_a_huge_matrix_costs_its_entries_forward_and_backward(rng):
    side = 100_000
    x = sd.random((side, side), density=1e-5, seed=0)
    w, shift = sd.array(rng.normal(size=(side, 2))), sd.array(rng.normal(size=side))

    def run():
        x.attach_grad(stored_only=True), w.attach_grad(), shift.attach_grad()
        with sd.record():
            z = sd.tanh((x - x.mean(axis=0)) * 2 + shift)
            loss = sd.square(z[::2] @ w).sum() + z.max(axis=0).sum() + sd.softmax(x)[:, :9].sum()
        loss.backward()

    with sd.config(densify_limit=1 << 28):
        assert traced(run, warm=True)[1] < 100 * x.nbytes
        plan = sd.plan(run)
    assert not plan.fallbacks and plan.peak_bytes < 100 * x.nbytes
    assert x.grad.nnz == x.nnz and shift.grad.any()


@pytest.mark.parametrize("kind", FILLS)
@pytest.mark.parametrize("flip", [False, True])
def test_pickles_and_files_keep_it(kind, flip):
    z, expected = shifted(kind), MATRIX + FILLS[kind]
    z, expected = (z.T, expected.T) if flip else (z, expected)
    stream = io.BytesIO()
    sd.save(stream, z)
    for found in (pickle.loads(pickle.dumps(z)), sd.load(io.BytesIO(stream.getvalue()))):
        assert found.spec == z.spec
        assert_equals(found, expected)
    with pytest.raises(ValueError, match="does not contain a sparse"):
        scipy.sparse.load_npz(io.BytesIO(stream.getvalue()))


def test_only_a_file_that_holds_one_is_of_version_2(tmp_path):
    for version, x in ((1, sd.array(MATRIX, stype="csr")), (2, shifted("row"))):
        sd.save(tmp_path / "x.npz", {"x": [x]})
        with np.load(tmp_path / "x.npz") as members:
            assert json.loads(members["sparsedispatch_manifest"].item())["version"] == version


def test_version_2_opens():
    """The file is never written again: every release must read it as it is."""
    found = sd.load(ROOT / "tests/data/version2.npz")
    for kind, fill in FILLS.items():
        assert found[kind].spec == sd.Spec((3, 4), "float32", "csr_fill", 4, fill_kind=kind)
        assert_equals(found[kind], MATRIX + fill)
    assert found["transposed"].transposed
    assert_equals(found["transposed"], (MATRIX + FILLS["row"]).T)


@pytest.mark.parametrize("fill", [np.ones((2, 2), "float32"), np.ones(4, "float32"), np.ones((1, 4))])
def test_a_file_with_a_wrong_fill_is_refused(fill, tmp_path):
    sd.save(tmp_path / "z.npz", shifted("row"))
    with np.load(tmp_path / "z.npz") as members:
        np.savez(tmp_path / "bad.npz", **{**members, "fill": fill})
    with pytest.raises(ValueError, match=r"bad\.npz.*the fill"):
        sd.load(tmp_path / "bad.npz")


READS_ZEROS = {
    "to_scipy": lambda z, path: z.to_scipy(),
    "tocsc": lambda z, path: z.tocsc(),
    "to_torch": lambda z, path: z.to_torch(),
    "Matrix Market": lambda z, path: sd.save(path / "z.mtx", z),
    "LIBSVM": lambda z, path: sd.write_libsvm(path / "z.svm", z, np.ones(3)),
    "torch": lambda z, path: sdt.matmul(z, sd.array(np.ones((4, 2), "float32")).to_torch()),
    "stored_only": lambda z, path: z.attach_grad(stored_only=True),
    "optimizer": lambda z, path: sd.optim.Adam([z], lr=0.1),
}


@pytest.mark.parametrize("name", READS_ZEROS)
def test_what_would_read_zeros_refuses_it(name, tmp_path):
    with pytest.raises(TypeError, match="csr_fill"):
        READS_ZEROS[name](shifted("row"), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_registered_kernel_never_sees_it():
    op = sd.register(
        "doubled_entries",
        lambda x: 2 * x,
        storage=lambda x: sd.Decision("FComputeEx", "csr"),
        kernels={("csr",): lambda x: 2 * x},
    )
    with sd.config(fallback="ignore"), sd.trace() as calls:
        assert_equals(op(shifted("row")), 2 * (MATRIX + FILLS["row"]))
    assert calls.events[-1].mode == "Fallback"


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_dasks_own_statistics_stay_sparse(axis, rng):
    a = rng.random((60, 8)) * (rng.random((60, 8)) < 0.3)
    x = sdd.from_array(sd.array(a, stype="csr"), 25)
    with sd.trace() as calls:
        z = (x - x.mean(axis=0)) / x.std(axis=0)
        variance, scores, product = da.compute(
            x.var(axis=axis), z, sdd.matmul(z, np.ones(8)), scheduler="sync"
        )
    expected = (a - a.mean(axis=0)) / a.std(axis=0)
    assert not calls.fallbacks and (scores.stype, scores.nnz) == ("csr_fill", np.count_nonzero(a))
    for found, right in ((variance, a.var(axis=axis)), (scores, expected), (product, expected.sum(axis=1))):
        np.testing.assert_allclose(sd.asarray(found).to_numpy(), right, atol=1e-12)


def test_the_example_finds_numpys_components():
    module = example("principal_components")
    found, _ = module.main(["--rows", "3000", "--columns", "1000", "-k", "3"])
    exact = np.linalg.svd(module.z_scores(module.counts(3000, 1000).to_numpy()), compute_uv=False)
    np.testing.assert_allclose(np.sort(found)[::-1], exact[:3], rtol=1e-4)
