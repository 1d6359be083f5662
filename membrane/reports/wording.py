"""Phrases that the terminal and the page share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import timedelta
from typing import Literal

from ..diagnostics.values import (
    Findings,
    Frame,
    Group,
    Rebuild,
    Seen,
    Site,
    Stats,
    Suspect,
    counted,
)
from ..registry.formatting import format_size, printable

Tone = Literal["bad", "unsure", "good"]


def size(value: int, sign: str = "") -> str:
    return (sign if value > 0 else "") + format_size(value)


def what(group: Group, sign: str = "") -> str:
    """Return such as ``3 buffers 'weights'``. A total with no site has only its name."""
    if not group.count and " " in group.kind:
        return group.kind
    return " ".join([counted(group.count, group.kind, sign), *map(repr, group.labels)])


def function(frame: Frame) -> str:
    return f" in {frame.function}" if frame.function not in ("", "<module>") else ""


def position(frame: Frame) -> str:
    """Return such as ``solver.py:12 in step: x = x + 1``."""
    return f"{frame}{function(frame)}" + (f": {frame.source}" if frame.source else "")


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else str(timedelta(seconds=round(seconds)))


def end(findings: Findings) -> str:
    return "At the end" if findings.has_ended else "Still running"


def live(groups: Sequence[Group]) -> str:
    count = counted(sum(group.count for group in groups), "live object")
    return f"{count}, {format_size(sum(group.bytes for group in groups))}."


def site_lines(site: Site) -> list[str]:
    return list(map(position, site))


def library_lines(site: Site) -> list[str]:
    """Return the way from the user's line into a library, outermost first."""
    frames = site[0].library[::-1] if site else ()
    return [_folder_in_library(frame.file) + position(frame) for frame in frames]


def in_library(frame: Frame) -> str:
    return printable(_folder_in_library(frame.file)) + str(frame)


def _folder_in_library(file: str) -> str:
    folder = os.path.dirname(file.rpartition("-packages" + os.sep)[2])
    return folder and folder + os.sep


def amount(group: Group) -> str:
    return what(group) + (f", {format_size(group.bytes)}" if group.bytes else "")


def headline(suspect: Suspect) -> str:
    return f"{amount(suspect.group)}: {suspect.problem}"


def companion(group: Group, beside: Group) -> str:
    """Describe a lesser group of a leak, by the first line that tells it from the largest."""
    frames = [frame for frame in group.site if frame not in beside.site] or group.site
    return amount(group) + "".join(f", made at {position(at)}{_inside(at)}" for at in frames[:1])


def processes(names: Sequence[str]) -> str:
    listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
    return f"{len(names)} processes: {listed}" if len(names) > 1 else listed


def extent(found: Sequence[Suspect]) -> tuple[str, str]:
    count = sum(group.count for suspect in found for group in suspect.groups)
    return counted(count, "OpenCL object"), format_size(sum(suspect.bytes for suspect in found))


def left_behind(found: Sequence[Suspect]) -> str:
    if not found:
        return "This cell left no OpenCL object behind."
    return "This cell left {} behind, {}.".format(*extent(found))


def _doubt(findings: Findings) -> str:
    """Return why no all-clear can be given, though no leak was found."""
    grown = findings.unexplained_bytes + sum(c.unexplained_bytes for c in findings.children)
    if findings.seen is Seen.NOTHING:
        return "nothing was watched: no OpenCL object was made"
    if grown:
        return f"memory grew by {format_size(grown)} that OpenCL objects do not explain"
    if findings.undecided or findings.seen is Seen.TOO_LITTLE:
        return "the run was too short to judge"
    if cut_off := sum(not child.has_ended for child in findings.children):
        return f"no leaks so far, but {cut_off} of the child processes gave no final report"
    return ""


def tone(findings: Findings) -> Tone:
    return "bad" if findings.leaks or findings.faults else "unsure" if _doubt(findings) else "good"


def verdict(findings: Findings) -> str:
    if findings.leaks:
        total = sum(suspect.bytes for suspect in findings.leaks)
        text = f"{counted(len(findings.leaks), 'leak')} found"
        text += f", {format_size(total)}" if total else ""
    else:
        text = _doubt(findings) or "no leaks found"
    if findings.excused:
        text += f"; {len(findings.excused)} excused"
    if findings.faults:
        text += f"; {counted(len(findings.faults), 'fault')} raised"
    return text + "."


def lesser_suspects(findings: Findings) -> list[tuple[str, Sequence[Suspect]]]:
    titled = {
        "Still growing, but more steps are needed to tell": findings.undecided,
        "No leak, but left to the cycle collector": findings.collected,
    }
    return [(title, found) for title, found in titled.items() if found]


def notes(findings: Findings) -> list[str]:
    """Return what the reader should know beside the verdict, in sentences."""
    found = []
    if findings.seen is Seen.NOTHING:
        found.append(
            "If a child process did the work, it was not watched: that needs membrane in its "
            "Python, the inherited environment, and none of -E, -I, -S and --no-children."
        )
    elif findings.seen is Seen.TOO_LITTLE and not findings.leaks:
        found.append("No line was repeated often enough to show growth. Run more steps.")
    if findings.excused:
        found.append("Excused by allow patterns: {}, {}.".format(*extent(findings.excused)))
    grown = [("The process", findings.unexplained_bytes)]
    grown += [(child.name, child.unexplained_bytes) for child in findings.children]
    for name, size in sorted(grown, key=lambda each: -each[1])[:4]:
        if size:
            found.append(
                f"{name} grew by {format_size(size)} more than OpenCL objects explain. "
                "A host profiler, such as memray or tracemalloc, can say where."
            )
    if cut_off := [child.name for child in findings.children if not child.has_ended]:
        found.append(f"Killed or still running, so judged only in part: {processes(cut_off)}.")
    found += map(_rebuilt, findings.rebuilds[:4])
    if len(findings.rebuilds) > 4:
        found.append(f"The same goes for {counted(len(findings.rebuilds) - 4, 'more site')}.")
    return found


def _rebuilt(rebuild: Rebuild) -> str:
    where = "".join(f" at {frame}{_inside(frame)}" for frame in rebuild.site[:1])
    how = f"A program was built {rebuild.count:,} times from the same source"
    if rebuild.sources > 1:
        how = f"Programs were built {rebuild.count:,} times from the same {rebuild.sources} sources"
    return f"{how}{where}, which took {rebuild.seconds:.2f} s. Build once, and keep the result."


def _inside(frame: Frame) -> str:
    return "".join(f" (inside {inner})" for inner in frame.library[:1])


def children(findings: Findings) -> str:
    most = format_size(max(child.peak_bytes for child in findings.children))
    count = len(findings.children)
    return f"{count} child process{'es' * (count > 1)} used OpenCL, with a peak of up to {most}."


def totals(stats: Stats) -> str:
    parts = [f"{format_size(now)} {name}" for name, now, _ in stats._totals() if now]
    return ", ".join(parts) or "no memory held"
