"""HTML from the files in ``templates/``. Values are escaped, so users' text stays text."""

import functools
from typing import TYPE_CHECKING

from .errors import format_bytes

if TYPE_CHECKING:
    import jinja2

# Each reads on white and on black, and they differ for the common kinds of colour blindness.
COLOURS = {"FCompute": "#8b949e", "FComputeEx": "#2f81f7", "Fallback": "#e8590c"}


@functools.cache
def _templates() -> "jinja2.Environment":
    import jinja2  # Few programs draw anything.

    loader = jinja2.PackageLoader("sparsedispatch")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def render(template: str, /, **values: object) -> str:
    """Fill in a template."""
    page = _templates().get_template(template).render(values, colours=COLOURS, format_bytes=format_bytes)
    return page.encode(errors="replace").decode()  # A file name that is not UTF-8 holds lone surrogates.
