"""A profile as one HTML page. It runs no script and loads nothing."""

import linecache
from collections.abc import Iterator
from importlib import resources

from ..core.decision import Mode
from ..core.markup import COLOURS, Html, tag
from ..errors import format_bytes
from .profiler import Profile, Site, format_seconds

_CONTEXT = 3  # source lines on either side of a call
_LINE_LENGTH = 400
_MEANINGS = {Mode.FCompute: "dense", Mode.FComputeEx: "sparse", Mode.Fallback: "made dense"}


def _figures(profile: Profile) -> Html:
    figures = [
        ("calls", f"{profile.total('calls'):,}", False),
        ("fallbacks", f"{profile.total('fallbacks'):,}", profile.total("fallbacks")),
        ("made dense", format_bytes(profile.total("densified_bytes")), profile.total("densified_bytes")),
        ("time in calls", format_seconds(profile.total("seconds")), False),
        ("whole run", format_seconds(profile.seconds), False),
    ]
    if refused := profile.total("refused_bytes"):
        figures.insert(3, ("refused", format_bytes(refused), True))
    return tag(
        "dl",
        *(
            tag("div", tag("dt", name), tag("dd", value, class_="bad" if bad else None))
            for name, value, bad in figures
        ),
    )


def _chart(profile: Profile, label: str, *shapes: Html) -> Html:
    """Return a chart in which a slice is 1 wide, and the full height is 100."""
    count = len(profile.slices)
    times = (tag("span", format_seconds(count * profile.slice_seconds * k / 4) if k else 0) for k in range(5))
    drawing = tag(
        "svg", *shapes, viewBox=f"0 0 {count} 100", preserveAspectRatio="none", role="img", aria_label=label
    )
    return tag("div", drawing, tag("div", *times, class_="axis"))


def _timeline(profile: Profile) -> Iterator[Html]:
    bars = []
    # Threads can spend more than a slice's length within it.
    full = max(profile.slice_seconds, *(sum(part.seconds.values()) for part in profile.slices))
    for number, part in enumerate(profile.slices):
        top = 100.0
        for mode, seconds in reversed(part.seconds.items()):
            if seconds:
                height = max(100 * seconds / full, 3)  # The briefest fallback must still show.
                top -= height
                place = {"x": number, "y": f"{top:.1f}", "width": 1, "height": f"{height:.1f}"}
                title = tag("title", f"{mode}: {format_seconds(seconds)}")
                bars.append(tag("rect", title, **place, fill=COLOURS[mode], shape_rendering="crispEdges"))
        if part.refused:
            title = tag("title", f"refused: {part.refused}")
            bars.append(tag("rect", title, x=number, width=1, height=100, fill=COLOURS[Mode.Fallback]))
    legend = (
        tag("small", tag("i", style=f"background:{COLOURS[mode]}"), f"{mode} ({meaning})")
        for mode, meaning in _MEANINGS.items()
    )
    yield tag("h2", "Timeline", *legend)
    yield _chart(profile, "the share of time spent in calls of each mode", *bars)


def _memory(profile: Profile) -> Iterator[Html]:
    if not (peak := profile.peak_resident_bytes):
        return
    readings = [(k, part.resident_bytes) for k, part in enumerate(profile.slices) if part.resident_bytes]
    count = len(profile.slices)
    readings.append((count, readings[-1][1]))
    line = " ".join(f"{number},{100 - 94 * nbytes / peak:.1f}" for number, nbytes in readings)
    yield tag("h2", "Memory", tag("small", f"resident, from 0 to a peak of {format_bytes(peak)}"))
    area = tag("polygon", points=f"0,100 {line} {count},100")
    yield _chart(profile, "the process's resident memory over time", area, tag("polyline", points=line))


def _table(profile: Profile, sites: list[Site]) -> Html:
    heading, *rows = profile.rows(sites)
    body = (
        tag(
            "tr",
            tag("td", tag("a", name, href=f"#site-{rank}")),
            *(tag("td", cell) for cell in cells),
            class_="bad" if any(group.note for group in site.groups) else None,
        )
        for rank, (site, (name, *cells)) in enumerate(zip(sites, rows, strict=True))
    )
    table = tag("table", tag("tr", *(tag("th", cell) for cell in heading)), *body, class_="sites")
    return tag("div", table, class_="scrolls")


def _source_lines(filename: str, sites: dict[int, tuple[int, Site]]) -> Iterator[Html]:
    """Yield the rows of a file's lines around its call sites, which are keyed by line, with their ranks."""
    length = len(linecache.getlines(filename))
    near = {line + offset for line in sites for offset in range(-_CONTEXT, _CONTEXT + 1)}
    previous = 0
    for line in sorted({line for line in near if 1 <= line <= length} | sites.keys()):
        if previous and line > previous + 1:
            yield tag("tr", tag("td", "\N{VERTICAL ELLIPSIS}", class_="number"), tag("td", colspan=2))
        previous = line
        text = linecache.getline(filename, line).rstrip()[:_LINE_LENGTH] or " "
        cells = tag("td", line, class_="number"), tag("td", text, class_="code")
        if line not in sites:
            yield tag("tr", *cells, tag("td"))
            continue
        rank, site = sites[line]
        notes = [group.note for group in site.groups if group.note]
        mode = Mode.Fallback if notes else site.groups[0].example.mode
        look = {"style": f"--mode:{COLOURS[mode]}", "class_": "fallback" if notes else None}
        time = tag("td", format_seconds(site.total("seconds")), class_="number")
        yield tag("tr", *cells, time, id=f"site-{rank}", **look)
        for note in notes:
            yield tag("tr", tag("td"), tag("td", note, class_="note bad", colspan=2), **look)


def _source(sites: list[Site]) -> Iterator[Html]:
    files: dict[str, dict[int, tuple[int, Site]]] = {}
    for rank, site in enumerate(sites):
        files.setdefault(site.filename, {})[site.lineno] = rank, site
    for filename, lines in files.items():
        name = next(iter(lines.values()))[1].name.rpartition(":")[0]
        yield tag("h3", name, title=filename)
        yield tag("table", *_source_lines(filename, lines), class_="source")


def render(profile: Profile, title: str, failure: str | None = None) -> str:
    """Return the page. `failure` is the exception that ended the run, if one did."""
    sites = profile.sites
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; style-src 'unsafe-inline'",
        ),
        tag("title", f"Profile of {title}"),
        tag("style", Html(resources.files(__package__).joinpath("report.css").read_text())),
    )
    parts = [tag("h1", title, tag("small", "sparsedispatch profile")), _figures(profile)]
    if failure:
        parts.append(tag("p", f"The run ended with {failure}", class_="failure"))
    parts += [*_timeline(profile), *_memory(profile)]
    if sites:
        parts += [tag("h2", "Call sites"), _table(profile, sites), tag("h2", "Source"), *_source(sites)]
    else:
        parts.append(tag("p", "The run called no operator."))
    return f"<!doctype html>\n{tag('html', head, tag('body', *parts), lang='en')}\n"
