"""What the page's script draws: each process's bytes by site over time, as plain data."""

from __future__ import annotations

from collections.abc import Sequence

from ..diagnostics.levels import OTHER, POOLS, QUEUED
from ..diagnostics.values import Child, Findings, Group, Series, Site, noun
from ..registry.formatting import printable
from . import wording

Data = dict[str, object]

_MOST_FRAMES = 40


class _Frames(dict[tuple[str, str, str], int]):
    """Numbers each frame: its position, its function and its source."""

    def stack(self, site: Site) -> list[int]:
        """Return a site outermost first, down into the library that it has called."""
        found = [(str(frame), frame) for frame in site[::-1]]
        found += [(wording.in_library(f), f) for f in (site[0].library[::-1] if site else ())]
        keys = ((at, printable(wording.function(f)), printable(f.source)) for at, f in found)
        return [self.setdefault(key, len(self)) for key in keys]


def for_page(findings: Findings | None, alive: Sequence[Group], most: int) -> Data:
    frames = _Frames()
    main: Data = {"name": "the main process", "end": _groups(alive, frames, most)}
    processes: list[Data] = [main | {"times": [], "series": []}]
    if findings is not None:
        processes[0] |= _timeline(findings, frames, most)
        processes[0]["peak"] = _groups(findings.at_peak, frames, most)
        processes += [
            {"name": printable(child.name), **_timeline(child, frames, most)}
            for child in findings.children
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


def _timeline(process: Findings | Child, frames: _Frames, most: int) -> Data:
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
