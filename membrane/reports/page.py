"""The self-contained page, and the pieces of HTML that a notebook shows."""

from __future__ import annotations

from collections import defaultdict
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


class _Drawing:
    """Turns the figures of each process into what the page's script draws."""

    def __init__(self, summary: RunSummary | None, most: int) -> None:
        self.frames, self._most = _Frames(), most
        self._holders: defaultdict[tuple[str, Site], dict[str, None]] = defaultdict(dict)
        for finding in (*summary.findings, *summary.suppressed)[: 4 * most] if summary else ():
            for group in finding.retained.groups[:most]:
                self._holders[group.kind, group.site] |= dict.fromkeys(finding.retained.holders)

    def _layer(self, kind: str, site: Site) -> Data:
        is_total, shown = not site and kind in (POOLS, QUEUED, OTHER), site[:_MOST_FRAMES]
        return {
            "kind": kind if is_total else printable(noun(kind)),
            "isTotal": is_total,
            "stack": self.frames.stack(shown),
            "own": len(shown),
            "holders": [*map(printable, self._holders.get((kind, site), ()))][: self._most],
        }

    def groups(self, groups: Sequence[Group]) -> list[Data]:
        shown, rest = groups[: self._most], groups[self._most :]
        others = [Group(OTHER, (), 0, sum(group.bytes for group in rest))] * bool(rest)
        return [
            self._layer(group.kind, group.site)
            | {"bytes": group.bytes, "count": group.count, "labels": list(map(repr, group.labels))}
            for group in (*shown, *others)
        ]

    def process(self, name: str, figures: RunSummary | Child, alive: Sequence[Group] = ()) -> Data:
        """`alive` is for a file that does not have the end in full."""
        shown, rest = list(figures.series[: self._most]), figures.series[self._most :]
        if rest:
            sizes = zip(*(series.bytes for series in rest), strict=True)
            shown.append(Series(OTHER, (), tuple(map(sum, sizes))))
        return {
            "name": printable(name),
            "times": figures.times,
            "peakTime": round(figures.peak_seconds, 6),
            "peakBytes": figures.peak_bytes,
            "peak": self.groups(figures.at_peak),
            "end": self.groups(figures.at_end or alive),
            "series": [
                self._layer(each.name, each.site) | {"bytes": each.bytes, "counts": each.counts}
                for each in shown
            ],
        }


def _chart_data(summary: RunSummary | None, alive: Sequence[Group], most: int) -> Data:
    drawing = _Drawing(summary, most)
    if summary is None:
        moment = {"name": MAIN_PROCESS, "end": drawing.groups(alive), "times": [], "series": []}
        return {"processes": [moment], "first": 0, "frames": list(drawing.frames)}
    children = [child for child in summary.children if child.series or child.at_end]
    processes = [drawing.process(MAIN_PROCESS, summary, alive)]
    processes += [drawing.process(child.name, child) for child in children]
    first = _first_shown(summary, children)
    return {"processes": processes, "first": first, "frames": list(drawing.frames)}


def _first_shown(summary: RunSummary, children: Sequence[Child]) -> int:
    """Return the process of the largest leak. A main process may only hand out work."""
    names = [MAIN_PROCESS, *(child.name for child in children)]
    leaking = (name for leak in summary.leaks for name in leak.processes or [MAIN_PROCESS])
    peaks = [summary.peak_bytes, *(child.peak_bytes for child in children)]
    otherwise = 0 if summary.peak_bytes else peaks.index(max(peaks))
    return next((names.index(name) for name in leaking if name in names), otherwise)
