"""The data from which the page's script draws memory over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from ..findings import phrases
from ..findings.finding import Finding, Group, Site
from ..findings.sets import MAIN_PROCESS
from ..leakcheck.section import OTHER, POOLS, QUEUED, LeakSection, MemoryUse, Series
from ..registry.formatting import noun, printable

T = TypeVar("T")
Data = dict[str, object]
Key = tuple[str, Site]  # the kind of some objects, and where they were made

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
        self._holders: defaultdict[Key, dict[str, None]] = defaultdict(dict)
        # So that a search for a label also finds its layer of the chart.
        self._labels: defaultdict[Key, dict[str, None]] = defaultdict(dict)
        for finding in (*section.findings, *section.suppressed)[: 4 * most] if section else ():
            for group in finding.retained.groups[:most]:
                self._holders[_key(group)] |= dict.fromkeys(finding.retained.holders)
                self._labels[_key(group)] |= dict.fromkeys(group.labels)

    def _layer(self, kind: str, site: Site) -> Data:
        is_total, shown = not site and kind in (POOLS, QUEUED, OTHER), site[:_MOST_FRAMES]
        return {
            "kind": kind if is_total else printable(noun(kind)),
            "isTotal": is_total,
            "stack": self.frames.stack(shown),
            "own": len(shown),
            "holders": [*map(printable, self._holders.get((kind, site), ()))][: self._most],
            "allLabels": [*map(repr, self._labels.get((kind, site), ()))][: self._most],
        }

    def _split(self, layers: Sequence[T], key: Callable[[T], Key]) -> tuple[list[T], list[T]]:
        """Return the largest with those of findings, however small, and then the rest."""
        shown, rest = list(layers[: self._most]), list[T]()
        for each in layers[self._most :]:
            has_room = len(shown) < 2 * self._most
            (shown if has_room and key(each) in self._holders else rest).append(each)
        return shown, rest

    def groups(self, groups: Sequence[Group]) -> list[Data]:
        shown, rest = self._split(groups, _key)
        if rest:
            shown.append(Group(OTHER, (), 0, sum(group.bytes for group in rest)))
        return [
            self._layer(group.kind, group.site)
            | {"bytes": group.bytes, "count": group.count, "labels": list(map(repr, group.labels))}
            for group in shown
        ]

    def process(self, figures: MemoryUse, leaks: Sequence[Finding], alive: Sequence[Group]) -> Data:
        """`alive` is for a file that does not have the end in full."""
        for group in (*figures.at_peak, *(figures.at_end or alive)):
            self._labels[_key(group)] |= dict.fromkeys(group.labels)
        shown, rest = self._split(figures.series, lambda each: (each.name, each.site))
        if rest:
            sizes = zip(*(series.bytes for series in rest), strict=True)
            shown.append(Series(OTHER, (), tuple(map(sum, sizes))))
        without_bytes = [group for group in _leaked_in(figures, leaks) if not group.bytes]
        return {
            "name": printable(figures.name),
            "times": figures.times,
            "peakTime": round(figures.peak_seconds, 6),
            "peakBytes": figures.peak_bytes,
            "peak": self.groups(figures.at_peak),
            "end": self.groups(figures.at_end or alive),
            "withoutBytes": self.groups(without_bytes[: self._most]),
            "series": [
                self._layer(each.name, each.site) | {"bytes": each.bytes, "counts": each.counts}
                for each in shown
            ],
        }


def chart_data(section: LeakSection | None, alive: Sequence[Group], most: int) -> Data:
    drawing = _Drawing(section, most)
    if section is None:
        moment = drawing.process(MemoryUse(), (), alive)
        return {"processes": [moment], "first": 0, "frames": list(drawing.frames)}
    children = [child for child in section.of_children if child.series or child.at_end]
    processes = [drawing.process(section.memory, section.leaks, alive)]
    processes += [drawing.process(child, section.leaks, ()) for child in children]
    first = _first_shown([section.memory, *children], section.leaks)
    return {"processes": processes, "first": first, "frames": list(drawing.frames)}


def _key(group: Group) -> Key:
    return group.kind, group.site


def _leaked_in(process: MemoryUse, leaks: Sequence[Finding]) -> list[Group]:
    """Their numbers are the sums over all the processes that have that leak."""
    own = (leak for leak in leaks if process.name in (leak.processes or [MAIN_PROCESS]))
    return [group for leak in own for group in leak.retained.groups]


def _first_shown(processes: Sequence[MemoryUse], leaks: Sequence[Finding]) -> int:
    """Return the one that leaks the most. A main process may only hand out work."""

    def rank(process: MemoryUse) -> tuple[int, int, int]:
        lines = {(group.kind, group.site[:1]) for group in _leaked_in(process, leaks)}
        series = [each for each in process.series if (each.name, each.site[:1]) in lines]
        at_end = [each for each in process.at_end if (each.kind, each.site[:1]) in lines]
        size = sum(max(each.bytes, default=0) for each in series)
        return size, len(lines) + sum(each.count for each in at_end), process.peak_bytes

    if not leaks and processes[0].peak_bytes:
        return 0
    return max(range(len(processes)), key=lambda at: rank(processes[at]))
