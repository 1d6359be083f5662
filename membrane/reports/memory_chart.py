"""The data from which the page's script draws memory over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..findings import phrases
from ..findings.finding import Group, Site
from ..findings.sets import MAIN_PROCESS
from ..leakcheck.section import OTHER, POOLS, QUEUED, LeakSection, MemoryUse, Series
from ..registry.formatting import noun, printable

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

    def __init__(self, section: LeakSection | None, most: int) -> None:
        self.frames, self._most = _Frames(), most
        self._holders: defaultdict[tuple[str, Site], dict[str, None]] = defaultdict(dict)
        for finding in (*section.findings, *section.suppressed)[: 4 * most] if section else ():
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

    def process(self, figures: MemoryUse, alive: Sequence[Group] = ()) -> Data:
        """`alive` is for a file that does not have the end in full."""
        shown, rest = list(figures.series[: self._most]), figures.series[self._most :]
        if rest:
            sizes = zip(*(series.bytes for series in rest), strict=True)
            shown.append(Series(OTHER, (), tuple(map(sum, sizes))))
        return {
            "name": printable(figures.name),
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


def chart_data(section: LeakSection | None, alive: Sequence[Group], most: int) -> Data:
    drawing = _Drawing(section, most)
    if section is None:
        moment = {"name": MAIN_PROCESS, "end": drawing.groups(alive), "times": [], "series": []}
        return {"processes": [moment], "first": 0, "frames": list(drawing.frames)}
    children = [child for child in section.of_children if child.series or child.at_end]
    processes = [drawing.process(section.memory, alive)]
    processes += [drawing.process(child) for child in children]
    first = _first_shown(section, children)
    return {"processes": processes, "first": first, "frames": list(drawing.frames)}


def _first_shown(section: LeakSection, children: Sequence[MemoryUse]) -> int:
    """Return the process of the largest leak. A main process may only hand out work."""
    names = [MAIN_PROCESS, *(child.name for child in children)]
    leaking = (name for leak in section.leaks for name in leak.processes or [MAIN_PROCESS])
    peaks = [section.memory.peak_bytes, *(child.peak_bytes for child in children)]
    otherwise = 0 if section.memory.peak_bytes else peaks.index(max(peaks))
    return next((names.index(name) for name in leaking if name in names), otherwise)
