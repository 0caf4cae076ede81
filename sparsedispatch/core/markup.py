"""HTML in which users' text stays text, and the table of calls that a notebook shows."""

import html
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .events import Event

# Each reads on white and on black, and they differ for the common kinds of colour blindness.
COLOURS = {"FCompute": "#8b949e", "FComputeEx": "#2f81f7", "Fallback": "#e8590c"}
_SHOWN_CALLS = 100
_EMPTY_TAGS = ("img", "meta")


class Html(str):
    """Markup that `tag` has built. Every other string is text, and is escaped."""


def _escaped(text: object) -> str:
    # A file name that is not UTF-8 holds lone surrogates, which no page can.
    return html.escape(str(text).encode(errors="replace").decode())


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Return an element. In attribute names ``_`` stands for ``-``, and a trailing one is dropped."""
    opening = name + "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_escaped(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    content = "".join(child if isinstance(child, Html) else _escaped(child) for child in children)
    return Html(f"<{opening}>" if name in _EMPTY_TAGS else f"<{opening}>{content}</{name}>")


def _row(kind: str, cells: Iterable[object], colour: str = "transparent") -> Html:
    return tag(
        "tr",
        *(tag(kind, cell, style="text-align:left") for cell in cells),
        style=f"border-left:4px solid {colour}",
    )


def call_table(rows: Sequence[Sequence[str]], events: "Sequence[Event]", summary: str) -> Html:
    """Return a heading row and a row for each event. Of many calls, the fallbacks are shown first."""
    ranked = sorted(range(len(events)), key=lambda position: not events[position].is_fallback)
    body = []
    for position in sorted(ranked[:_SHOWN_CALLS]):
        event = events[position]
        colour = COLOURS["Fallback" if event.is_fallback else event.mode]
        body.append(_row("td", rows[position + 1], colour))
        if event.is_fallback:
            note = tag("td", f"{event.reason}. {event.advice}", colspan=len(rows[0]), style="text-align:left")
            body.append(tag("tr", note, style=f"border-left:4px solid {colour};background:{colour}22"))
    if len(events) > _SHOWN_CALLS:
        summary += f" ({len(events) - _SHOWN_CALLS} calls are not shown; see .events)"
    table = tag(
        "table", tag("thead", _row("th", rows[0])), tag("tbody", *body), style="border-collapse:collapse"
    )
    # Jupyter typesets text between dollar signs unless told not to.
    return tag("div", table, tag("p", summary), class_="tex2jax_ignore mathjax_ignore")
