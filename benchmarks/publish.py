"""Writing the figures into a page, and the chart beside it."""

import html
import math
import re
from pathlib import Path

_LEFT, _WIDTH, _TOP, _ROW = 290, 460, 56, 22
_COLOURS = {"ahead": "#2a78b5", "level": "#999999", "behind": "#d9722b"}
NOISE = 1.2  # by which a ratio commonly moves from run to run


def standing(speed: float) -> str:
    """Say whether this speed over a peer is ahead, level or behind."""
    return "ahead" if speed > NOISE else "level" if speed >= 1 / NOISE else "behind"


def write_section(page: Path, name: str, text: str) -> None:
    """Replace what lies between a section's markers, or add the section at the end of the page."""
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    section, old = f"{begin}\n{text}\n{end}", page.read_text("utf-8") if page.exists() else ""
    new, found = re.subn(f"{begin}.*?{end}", lambda _: section, old, flags=re.DOTALL)
    page.write_text(new if found else f"{old}\n{section}\n", "utf-8")


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{html.escape(text)}</text>'


def chart(bars: list[tuple[str, float]]) -> str:
    """Return an SVG of ``(title, speed)`` on a logarithmic axis. Bars start from equal speed."""
    powers = [math.log2(speed) for _, speed in bars]
    low, high = math.floor(min([-0.5, *powers])), math.ceil(max([1, *powers]))
    bottom = _TOP + _ROW * len(bars)

    def place(speed: float) -> float:
        return _LEFT + _WIDTH * (math.log2(speed) - low) / (high - low)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_LEFT + _WIDTH + 70}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_LEFT, 20, "Speed of sparsedispatch over the fastest peer"),
        _text(_LEFT, 38, "A grey bar is within the noise, and an orange one behind."),
    ]
    for speed in (2.0**power for power in range(low, high + 1)):
        colour = "#555" if speed == 1 else "#ddd"
        parts.append(f'<path d="M{place(speed):.0f} {_TOP - 6}V{bottom}" stroke="{colour}"/>')
        parts.append(_text(place(speed), bottom + 16, f"{speed:g}x", "middle"))
    for number, (title, speed) in enumerate(bars):
        y, (left, right) = _TOP + _ROW * number, sorted((place(1), place(speed)))
        colour = _COLOURS[standing(speed)]
        parts += [
            _text(_LEFT - 10, y + 12, title.replace("`", ""), "end"),
            f'<rect x="{left:.0f}" y="{y}" width="{max(right - left, 2):.0f}" height="15" fill="{colour}"/>',
            _text(right + 6, y + 12, f"{speed:.1f}x"),
        ]
    return "\n".join([*parts, "</svg>\n"])
