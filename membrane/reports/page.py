"""The self-contained page, and the pieces of HTML that a notebook shows."""

from __future__ import annotations

from collections.abc import Sequence

import jinja2

from ..findings import phrases, suppression
from ..findings.finding import Finding, Group, Site
from ..findings.sets import MAIN_PROCESS
from ..findings.summary import OTHER, POOLS, QUEUED, Child, RunSummary, Series
from ..leakcheck.census import groups_of
from ..registry.formatting import noun, printable
from . import wording
from .formats import Report

_LARGEST = 1_900_000  # bytes
_MOST_ROWS = (400, 100, 25, 6, 2)  # of each list, tried in turn until the page is small enough


def _as_text(value: object) -> object:
    return printable(value) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("membrane.reports"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(wording=wording, phrases=phrases, suppression=suppression)
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def table(groups: Sequence[Group], sign: str = "") -> str:
    return _templates.get_template("groups.html").render(groups=groups, sign=sign)


def output(summary: RunSummary) -> str:
    """Return the leak verdict and its findings, for a notebook."""
    return _templates.get_template("output.html").render(summary=summary, most=25)


def titled(title: str, found: Sequence[Finding]) -> str:
    template = _templates.get_template("output.html")
    return template.render(summary=None, title=title, found=found, most=25)


def render(report: Report) -> bytes:
    template, summary = _templates.get_template("report.html"), report.summary
    alive = groups_of(report.objects)
    for most in _MOST_ROWS:
        data = _chart_data(summary, alive, most)
        text = template.render(
            summary=summary, alive=alive, stats=report.stats, data=data, most=most
        )
        if len(page := text.encode()) <= _LARGEST:
            break
    return page


Data = dict[str, object]

_MOST_FRAMES = 40


class _Frames(dict[tuple[str, str, str], int]):
    """Numbers each frame: its position, its function and its source."""

    def stack(self, site: Site) -> list[int]:
        """Return a site outermost first, down into the library that it has called."""
        found = [(str(frame), frame) for frame in site[::-1]]
        found += [(phrases.in_library(f), f) for f in (site[0].library[::-1] if site else ())]
        keys = ((at, printable(phrases.function(f)), printable(f.source)) for at, f in found)
        return [self.setdefault(key, len(self)) for key in keys]


def _chart_data(summary: RunSummary | None, alive: Sequence[Group], most: int) -> Data:
    """Return what the page's script draws: each process's bytes by site over time."""
    frames = _Frames()
    main: Data = {"name": MAIN_PROCESS, "end": _groups(alive, frames, most)}
    processes: list[Data] = [main | {"times": [], "series": []}]
    if summary is not None:
        processes[0] |= _chart(summary, frames, most)
        processes[0]["peak"] = _groups(summary.at_peak, frames, most)
        processes += [
            {"name": printable(child.name), **_chart(child, frames, most)}
            for child in summary.children
            if child.series
        ]
    return {"processes": processes, "frames": list(frames)}


def _layer(kind: str, site: Site, frames: _Frames) -> Data:
    is_total, site = not site and kind in (POOLS, QUEUED, OTHER), site[:_MOST_FRAMES]
    name = kind if is_total else printable(noun(kind))
    return {"kind": name, "isTotal": is_total, "stack": frames.stack(site), "own": len(site)}


def _groups(groups: Sequence[Group], frames: _Frames, most: int) -> list[Data]:
    rest = [Group(OTHER, (), 0, sum(group.bytes for group in groups[most:]))] * (len(groups) > most)
    return [
        _layer(group.kind, group.site, frames)
        | {"bytes": group.bytes, "count": group.count, "labels": list(map(repr, group.labels))}
        for group in (*groups[:most], *rest)
    ]


def _chart(process: RunSummary | Child, frames: _Frames, most: int) -> Data:
    shown, rest = list(process.series[:most]), process.series[most:]
    if rest:
        sizes = zip(*(series.bytes for series in rest), strict=True)
        shown.append(Series(OTHER, (), tuple(map(sum, sizes))))
    return {
        "times": process.times,
        "peakTime": round(process.peak_seconds, 6),
        "peakBytes": process.peak_bytes,
        "series": [
            _layer(each.name, each.site, frames) | {"bytes": each.bytes, "counts": each.counts}
            for each in shown
        ],
    }
