"""A profile as one HTML page: the geometry and the source lines that ``templates/report.html`` shows."""

import linecache
import os
from collections.abc import Iterator

from .. import markup
from ..core.decision import Mode
from .profiler import Profile, Site, format_seconds

_CONTEXT = 3  # source lines on either side of a call
_LINE_LENGTH = 400  # of a source line; generated code can have megabytes on one
_LEAST_BAR = 3  # of a chart's height of 100, so that the briefest fallback still shows
_PEAK_HEIGHT = 94  # of the same, so that the line's stroke is not cut off


def _bars(profile: Profile) -> Iterator[tuple[int, float, float, str, str]]:
    """Yield the slice, top, height, mode and tooltip of each bar of the timeline."""
    # Threads can spend more than a slice's length within it.
    full = max(profile.slice_seconds, *(sum(part.seconds.values()) for part in profile.slices))
    for number, part in enumerate(profile.slices):
        top = 100.0
        for mode, seconds in reversed(part.seconds.items()):
            if seconds:
                height = max(100 * seconds / full, _LEAST_BAR)
                top -= height
                yield number, top, height, mode, f"{mode}: {format_seconds(seconds)}"
        if part.refused:
            yield number, 0, 100, Mode.Fallback, f"refused: {part.refused}"


def _memory(profile: Profile) -> str:
    """Return the points of the line that shows resident memory."""
    readings = [(k, part.resident_bytes) for k, part in enumerate(profile.slices) if part.resident_bytes]
    readings.append((len(profile.slices), readings[-1][1]))
    scale = _PEAK_HEIGHT / profile.peak_resident_bytes
    return " ".join(f"{number},{100 - scale * nbytes:.1f}" for number, nbytes in readings)


def _source(path: str, sites: list[Site]) -> Iterator[tuple[int, str, int | None]]:
    """Yield a file's lines around its call sites: each one's number, text, and position in `sites`."""
    ranks = {site.lineno: rank for rank, site in enumerate(sites) if site.filename == path}
    near = {line + offset for line in ranks for offset in range(-_CONTEXT, _CONTEXT + 1)}
    for line in sorted(near):
        if (text := linecache.getline(path, line)) or line in ranks:
            yield line, text.rstrip()[:_LINE_LENGTH], ranks.get(line)


def render(profile: Profile, title: str, failure: str | None = None) -> str:
    """Return the page. `failure` is the exception that ended the run, if one did."""
    sites = profile.sites
    return markup.render(
        "report.html",
        profile=profile,
        title=title,
        failure=failure,
        sites=sites,
        bars=_bars(profile),
        memory=_memory(profile),
        sources={site.filename: _source(site.filename, sites) for site in sites},
        basename=os.path.basename,
        format_seconds=format_seconds,
    )
