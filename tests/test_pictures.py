"""The HTML report and the notebook views."""

import base64
import struct
import zlib
from html.parser import HTMLParser

import numpy as np
import pytest

import sparsedispatch as sd
from sparsedispatch.arrays import picture
from sparsedispatch.cli import main

from .support.tracing import allocations

MARKUP = "<b id=\"own\" title='x'>&amp;"


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, name):
        return [attributes for tag, attributes in self.elements if tag == name]


def test_the_report(tmp_path):
    script = tmp_path / f"{MARKUP}.py"
    line = "sd.exp(x + x)  # </td></table></style><script>1</script> $é"
    script.write_text(
        f"import sparsedispatch as sd\nx = sd.eye(50)\n{line}\nraise ValueError({MARKUP!r})\n", "utf-8"
    )
    assert main(["profile", "--html", str(tmp_path / "report.html"), str(script)]) == 1
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    for text in (f"{MARKUP}.py:3", line, f"ValueError: {MARKUP}", "x.with_data(sd.exp(sd.stored_values(x)))"):
        assert text in page.text
    assert not page.all("b") and not page.all("script")
    assert page.all("h3") == [{"title": str(script)}]
    links = {value for _, found in page.elements for name, value in found.items() if name in ("href", "src")}
    assert links == {f"#{row['id']}" for row in page.all("tr") if "id" in row} == {"#site-0"}
    assert {bar["fill"] for bar in page.all("rect")} == {"#2f81f7", "#e8590c"}
    assert len(page.all("polyline")) == 1


@pytest.mark.parametrize("source", ["", "1 +", "import sparsedispatch as sd\nexec('sd.eye(2) + 1')"])
def test_a_report_with_no_calls_or_no_source(source, tmp_path):
    (tmp_path / "job.py").write_text(source)
    main(["profile", "--html", str(tmp_path / "report.html"), str(tmp_path / "job.py")])
    text = Page((tmp_path / "report.html").read_text("utf-8")).text
    assert ("<string>:1" if "exec" in source else "called no operator") in text


@pytest.mark.parametrize("is_planned", [False, True])
def test_traces_and_plans_are_tables(is_planned):
    program = eval(compile("lambda x: ([-x for _ in range(150)], x + 1)", MARKUP, "eval"))
    with sd.trace() as calls, sd.config(fallback="ignore"):
        found = sd.plan(program, sd.eye(3)) if is_planned else program(sd.eye(3)) and calls
    page = Page(found._repr_html_())
    assert not page.all("b") and f"{MARKUP}:1" in page.text
    assert len(page.all("tr")) == 1 + 100 + 1
    assert found.events[-1].advice in page.text and "51 calls are not shown" in page.text


def opacity(x):
    (image,) = Page(x._repr_html_()).all("img")
    png = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
    width, height = struct.unpack(">II", png[16:24])
    lines = np.frombuffer(zlib.decompress(png[41:-16]), np.uint8).reshape(height, -1)
    return lines[:, 1:].reshape(height, width, 4)[..., 3]


@pytest.mark.parametrize("stype", ["csr", "row_sparse", "dense", "transposed"])
@pytest.mark.parametrize("cell", [(1, 1), (2, 3)])
def test_the_picture_is_the_pattern(stype, cell, rng):
    marked = (rng.random((128, 128)) < 0.1) & (rng.random((128, 1)) < 0.5)
    values = np.kron(marked, np.eye(*cell))
    x = sd.array(values.T, stype="csr").T if stype == "transposed" else sd.array(values, stype=stype)
    with sd.trace() as calls:
        found = opacity(x)
    expected = (
        np.broadcast_to(marked.any(axis=1, keepdims=True), marked.shape) if stype == "row_sparse" else marked
    )
    np.testing.assert_array_equal(found > 0, expected)
    assert calls.events == []


def test_a_huge_shape_is_drawn():
    wide = sd.csr(([1.0, 1.0], ([0, 1], [0, 2**63 - 2])), shape=(2, 2**63 - 1))
    assert np.argwhere(opacity(wide)).tolist() == [[0, 0], [1, 127]]
    assert np.argwhere(opacity(wide.T)).tolist() == [[0, 0], [127, 1]]
    tall = sd.row_sparse((np.ones((1, 2, 3)), [2 * 10**10]), shape=(4 * 10**10, 2, 3))
    assert np.argwhere(opacity(tall)).tolist() == [[64, column] for column in range(6)]


def test_many_entries_are_sampled_and_stripes_survive(monkeypatch):
    monkeypatch.setattr(picture, "_READS", 64)
    rows = 128 * 64 * 32
    x = sd.csr((np.ones(2 * rows, bool), np.tile([0, 127], rows), np.arange(rows + 1) * 2), shape=(rows, 128))
    with allocations() as seen:
        found = opacity(x)
    assert seen.peak < x.nbytes / 3
    np.testing.assert_array_equal(found > 0, np.broadcast_to(np.isin(range(128), [0, 127]), (128, 128)))
    assert "estimated" in x._repr_html_()


def test_arrays_without_a_pattern_show_their_text():
    arrays = [sd.array(1.5), sd.array([1, 2]), sd.zeros((0, 3), stype="csr")]
    sd.plan(arrays.append, sd.Spec((3, 3), "float32", "csr"))
    for x in arrays:
        page = Page(x._repr_html_())
        assert (page.text, page.all("img")) == (repr(x), [])
    assert not opacity(sd.zeros((3, 3), stype="csr")).any()
