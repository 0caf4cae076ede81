"""The Python blocks of each page run, in order, as one script in an empty folder."""

import re
import subprocess

import pytest

from scripts import operator_reference

from .support.programs import ROOT, python
from .support.registry import BUILT_IN

BLOCK = re.compile(r'^```(?:python|text(?= title))(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = {"2464f4a": "arrays dask dense-copies dispatch files migrating pytorch selection training"}


def run_blocks(text, folder):
    script = []
    for title, code in BLOCK.findall(text):
        if title:  # A block with a title is a file that the page's other blocks use.
            (folder / title).write_text(code)
        else:
            script.append(code)
    assert script
    (folder / "page.py").write_text("\n".join(script))
    python("page.py", cwd=folder)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    run_blocks(page.read_text(), tmp_path)


@pytest.mark.parametrize(
    "page",
    [f"{commit}:docs/{name}.md" for commit, names in RELEASED.items() for name in names.split()]
    + [f"{commit}:README.md" for commit in RELEASED],
)
def test_the_code_of_released_manuals_runs_unchanged(page, tmp_path):
    shown = subprocess.run(["git", "show", page], cwd=ROOT, capture_output=True, encoding="utf-8")
    if shown.returncode:
        pytest.skip("this copy of the project has no history")
    run_blocks(shown.stdout, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_operator_reference_is_current():
    assert operator_reference.PAGE.read_text() == operator_reference.render(BUILT_IN.values()), (
        "run make docs"
    )
