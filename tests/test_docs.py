"""The Python blocks of each page run, in order, as one script in an empty folder."""

import re

import pytest

from scripts import operator_reference

from .support.programs import ROOT, python
from .support.registry import BUILT_IN

BLOCK = re.compile(r'^```python(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    script = []
    for title, code in BLOCK.findall(page.read_text()):
        if title:  # A block with a title is a file that the page's other blocks use.
            (tmp_path / title).write_text(code)
        else:
            script.append(code)
    (tmp_path / "page.py").write_text("\n".join(script))
    python("page.py", cwd=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_operator_reference_is_current():
    assert operator_reference.PAGE.read_text() == operator_reference.render(BUILT_IN.values()), (
        "run make docs"
    )
