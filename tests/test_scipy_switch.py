"""Turning the SciPy accelerator on and off, and what it shows of itself."""

import inspect
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import sparsedispatch as sd
from sparsedispatch.interop.scipy import accelerated, install, patches, table, uninstall

from .support.programs import python

VALUES = np.array([[0.0, 2.0, 0.0], [1.0, 0.0, 3.0], [0.0, 0.0, 0.0]])
SCRIPT = """\
import sys
import numpy as np, scipy.sparse as sp
import library
m = sp.eye_array(20_000, format="csr")
m.argmax(axis=1)
m.tolil()
library.fit(m[:500])
print(sys.argv[1:], sp.csr_array.tocoo.__code__.co_filename.endswith(".py"))
sys.exit(3)
"""


@pytest.fixture
def m():
    return sp.csr_array(VALUES)


def methods():
    return [dict(vars(base)) for kind in table.CLASSES.values() for base in kind.__mro__[:-1]]


def taken(call):
    with sd.trace() as calls:
        call()
    return [event.op for event in calls.events]


def test_importing_changes_nothing_and_nothing_is_left_behind():
    program = """
import scipy.sparse as sp
kinds = [base for kind in vars(sp).values() if isinstance(kind, type) for base in kind.__mro__]
before = [dict(vars(kind)) for kind in kinds]
from sparsedispatch.interop.scipy import install, uninstall
assert before == [dict(vars(kind)) for kind in kinds]
install(), install(), uninstall(), uninstall()
assert before == [dict(vars(kind)) for kind in kinds]
"""
    python("-c", program)


def test_blocks_nest_and_outlast_uninstall(m):
    before = methods()
    with pytest.raises(KeyError), accelerated(min_stored=0):
        with accelerated(min_stored=4):
            assert not taken(lambda: m.sum(0))
        with accelerated():
            install()
            uninstall()
            assert taken(lambda: m.sum(0)) == ["sum"]
        raise KeyError
    assert methods() == before


def test_a_method_that_outlives_its_block_is_scipys(m):
    with accelerated(min_stored=0):
        kept = m.sum
    assert not taken(lambda: kept(0))


@pytest.mark.parametrize("bad", [-1, float("nan"), "0", True])
def test_a_bad_min_stored_changes_nothing(bad):
    before = methods()
    with pytest.raises((TypeError, ValueError), match="min_stored"):
        install(bad)
    assert methods() == before


def test_only_public_methods_are_wrapped_and_they_look_the_same(m):
    assert all(name[0] != "_" or name.endswith("__") for _, name in table.TABLE)
    signature, text = inspect.signature(m.sum), m.sum.__doc__
    with accelerated():
        assert (inspect.signature(m.sum), m.sum.__doc__) == (signature, text)
        saved = pickle.dumps((m, m.sum, type(m).sum))
    assert b"sparsedispatch" not in saved and pickle.loads(saved)[1]() == VALUES.sum()


def test_small_calls_never_reach_our_operators(m, monkeypatch):
    large = sp.eye_array(table.MOST, format="csr")
    large_matrix = sp.csr_matrix(large)
    monkeypatch.setattr(patches, "_take", lambda entry, *args: pytest.fail(f"{entry.run} was tried"))
    with accelerated():
        m @ m, m + m, m[[0]], m.sum(0), m.tocsc(), m.toarray(), m * 2
        large[5], large[5, 5], large[:9], large[[1, 2]] @ large, large.sum(), large_matrix.getnnz()


def test_large_calls_are_taken_by_default():
    large = sp.eye_array(table.FEW, format="csr")
    with accelerated():
        assert taken(lambda: large.sum(axis=1)) == ["sum"]


@pytest.mark.parametrize("format", ["csr", "csc"])
def test_a_product_is_taken_where_its_entries_lead_to_long_rows(format):
    nodes = np.arange(30_000)
    ring = sp.coo_array((np.ones(60_000), (nodes.repeat(2), (nodes[:, None] + [1, 2]).ravel() % 30_000)))
    # As many entries and a few more, but half of them name node 0, which has 100 neighbours.
    rows, columns = np.r_[nodes, nodes, [0] * 98], np.r_[nodes, 0 * nodes, nodes[1:99]]
    star = sp.coo_array((np.ones(len(rows)), (rows, columns)))
    ring, star = (m.tocsr() if format == "csr" else m.T.tocsc() for m in (ring, star))
    with accelerated():
        assert taken(lambda: ring @ ring) == []
        assert taken(lambda: star @ star) == ["matmul"]


def test_a_write_between_calls_is_seen(m):
    with accelerated(min_stored=0):
        assert (m @ np.ones(3)).tolist() == [2, 4, 0] and m.max(axis=0).toarray().tolist() == [1, 2, 3]
        m.data[0], m.indices[1:] = np.inf, [2, 0]
        assert (m @ np.arange(3)).tolist() == [np.inf, 2, 0]
        assert m.max(axis=0).toarray().tolist() == [3, np.inf, 1]


def test_repeats_written_into_a_maximum_are_added_up():
    with accelerated(min_stored=0):
        largest = sp.csr_matrix([[1.0, 2.0], [3.0, 0.0]]).max(axis=0)
        largest.col[:] = 0
        largest.sum_duplicates()
    assert largest.data.tolist() == [5.0]


def test_our_settings_and_tape_do_not_reach_scipys_answers(m):
    weights = np.array([np.nan, 1, 1])
    with accelerated(min_stored=0), sd.config(densify_limit=1, keep_sparse=True), sd.record():
        np.testing.assert_array_equal(m @ weights, [2, np.nan, 0])
        assert np.isnan((sd.asarray(m) @ weights).to_numpy()).all()
        assert m.multiply(weights).nnz == m.nnz


def test_our_own_calls_into_scipy_do_not_come_back(rng):
    x, w = sd.random((300, 300), density=0.1, seed=0), rng.random(300)
    calls = [lambda: x @ w, lambda: x @ x, x.tocsc, x.tocoo, lambda: sd.array(sp.coo_array(VALUES))]
    expected = [taken(call) for call in calls]
    with accelerated(min_stored=0):
        assert [taken(call) for call in calls] == expected


def test_threads_share_a_matrix_while_others_open_and_close_blocks(rng):
    m, w = sp.random_array((200, 200), density=0.1, format="csr", rng=rng), rng.random(200)
    before, expected = methods(), (m + m.T) @ w

    def work(number):
        with accelerated(min_stored=number % 2 * 10**6):
            return [(m + m.T) @ w for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(work, range(24))), np.broadcast_to(expected, (24, 5, 200)))
    assert methods() == before
    with accelerated(min_stored=0), ThreadPoolExecutor(1) as pool:
        assert pool.submit(taken, lambda: m @ w).result() == ["matmul"]


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia", "lil", "dok", "bsr"])
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.parametrize("name", ["toarray", "todense"])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_large_dense_copy_is_an_event_and_is_refused_on_request(format, family, name):
    m = getattr(sp, f"{format}_{family}")(sp.eye_array(500))
    expected = getattr(m, name)()
    with accelerated(), sd.config(densify_limit=1):
        with sd.trace() as calls:
            found, line = getattr(m, name)(), inspect.currentframe().f_lineno
        with sd.config(fallback="raise"), pytest.raises(sd.FallbackError, match=r"1\.91 MiB"):
            getattr(m, name)()
    (event,) = calls.events
    assert (event.op, event.densified_bytes, event.filename) == ("toarray", expected.nbytes, __file__)
    assert event.lineno == line and type(found) is type(expected) and np.array_equal(found, expected)


@pytest.fixture
def script(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "library.py").write_text("def fit(m):\n    return m.toarray()\n")
    return tmp_path / "script.py"


def test_run(script):
    done = python("-m", "sparsedispatch", "run", script, "--flag", "x", check=False)
    assert (done.returncode, done.stdout, done.stderr) == (3, "['--flag', 'x'] False\n", "")


def test_exit_handlers_see_the_script_as_python_shows_it(script):
    script.write_text("""
import atexit, pickle, sys
class Model: pass
@atexit.register
def save():
    import library
    print(sys.argv, library.__name__, pickle.dumps(Model()))
""")
    assert python("-m", "sparsedispatch", "run", script, "x").stdout == python(script, "x").stdout != ""


def test_profile_shows_what_was_taken_left_and_made_dense(script, tmp_path):
    reports = "--json", tmp_path / "out.json", "--html", tmp_path / "out.html"
    done = python("-m", "sparsedispatch", "profile", "--scipy", *reports, script, check=False)
    facts = json.loads((tmp_path / "out.json").read_text())
    sites = {site["site"]: (site["operators"][0]["op"], site["densified_bytes"]) for site in facts["sites"]}
    assert sites == {"library.py:2": ("toarray", 500 * 20_000 * 8), "script.py:5": ("argmax", 0)}
    left = {(site["lineno"], site["method"]) for site in facts["left_to_scipy"]["sites"]}
    assert (6, "csr_array.tolil") in left and (5, "csr_array.argmax") not in left
    for text in (done.stdout, (tmp_path / "out.html").read_text()):
        assert "csr_array.tolil" in text and "library.py:2" in text
    assert done.returncode == 3


def test_the_ipython_extension(tmp_path):
    pytest.importorskip("IPython")
    cell = """
import scipy.sparse as sp
before = sp.csr_array.sum
%load_ext sparsedispatch
print(sp.csr_array.sum is before)
%unload_ext sparsedispatch
print(sp.csr_array.sum is before)
"""
    assert python("-m", "IPython", f"--ipython-dir={tmp_path}", "-c", cell).stdout.split() == [
        "False",
        "True",
    ]


def test_the_oldest_scipy_that_we_declare():
    folder = os.environ.get("SPARSEDISPATCH_OLDEST_SCIPY")
    if not folder or not Path(folder, "scipy").is_dir():
        pytest.skip("SPARSEDISPATCH_OLDEST_SCIPY names no folder that holds SciPy; make test sets it")
    program = f"""
import sys
sys.path.insert(0, {folder!r})
import pytest, scipy
oldest = scipy.__version__.rpartition(".")[0]
assert f"scipy>={{oldest}}" in open("pyproject.toml").read(), oldest
sys.exit(pytest.main(["-q", "tests/test_scipy.py", "-k", "small and (that_we_take or repeats)"]))
"""
    python("-c", program)


def test_a_method_that_scipy_lacks_is_passed_over(m, monkeypatch):
    monkeypatch.setitem(table.TABLE, (sp.csr_array, "later"), table.TABLE[sp.csr_array, "sum"])
    with accelerated(min_stored=0):
        assert not hasattr(m, "later")


def test_an_argument_that_we_do_not_know_is_left_to_scipy(m, monkeypatch):
    monkeypatch.setattr(sp.csr_array, "sum", lambda self, axis, keepdims: "theirs", raising=False)
    with accelerated(min_stored=0):
        assert m.sum(0, keepdims=True) == "theirs"


def test_a_function_that_someone_replaces_in_scipy_is_still_called(m):
    module = inspect.getmodule(sp.csr_array.sum)
    with accelerated(min_stored=0):
        with mock.patch.object(module, "get_sum_dtype", wraps=module.get_sum_dtype) as spy:
            assert not taken(lambda: m.sum(1)) and spy.called
            assert taken(m.toarray) == ["toarray"]
        assert taken(lambda: m.sum(1)) == ["sum"]
