"""The phrases that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta

from ..findings.finding import Finding, Group
from ..findings.summary import RunSummary
from ..leakcheck.census import Stats
from ..registry.formatting import counted, format_size
from .formats import Report

THINNED = "thinned to the longest slices and a sample of the others"
UNWATCHED_CHILD = (
    "If a child process did the work, it was not watched: that needs membrane in its "
    "Python, the inherited environment, and none of -E, -I, -S and --no-children."
)


def size(value: int, sign: str = "") -> str:
    return (sign if value > 0 else "") + format_size(value)


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))


def end(summary: RunSummary) -> str:
    if summary.has_died:
        return "When it last saved its findings"
    return "At the end" if summary.has_ended else "Still running"


def alive(report: Report) -> str:
    assert report.summary is not None
    count = counted(len(report.objects), "live object")
    return f"{end(report.summary)}: {count}; {totals(report.stats)}."


def live(groups: Sequence[Group]) -> str:
    count = counted(sum(group.count for group in groups), "live object")
    return f"{count}, {format_size(sum(group.bytes for group in groups))}."


def extent(found: Sequence[Finding]) -> tuple[str, str]:
    count = sum(group.count for each in found for group in each.retained.groups)
    return counted(count, "OpenCL object"), format_size(sum(each.retained.bytes for each in found))


def left_behind(found: Sequence[Finding]) -> str:
    if not found:
        return "This cell left no OpenCL object behind."
    return "This cell left {} behind, {}.".format(*extent(found))


def totals(stats: Stats) -> str:
    parts = [f"{format_size(now)} {name}" for name, now, _ in stats._totals() if now]
    return ", ".join(parts) or "no memory held"
