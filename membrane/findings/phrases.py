"""One finding in words, for a warning, the terminal and the page alike."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from attrs import evolve

from ..registry.formatting import counted, format_size, printable
from ..registry.sites import format_path
from .finding import Finding, Frame, Group, Location, Site
from .suppression import can_be_suppressed, pattern_for

MOST_GROUPS = 10

# What a line of a finding says, for a format that gives each its own style.
LineKind = Literal["headline", "detail", "holder", "remedy", "hint"]


def what(group: Group, sign: str = "") -> str:
    """Return such as ``3 buffers 'weights'``. A total with no site has only its name."""
    if not group.count and " " in group.kind:
        return group.kind
    return " ".join([counted(group.count, group.kind, sign), *map(repr, group.labels)])


def owners(group: Group, sign: str = "") -> str:
    """Return `what` for a row with its bytes. Those of an event are not its own."""
    if group.kind != "event" or not group.bytes:
        return what(group, sign)
    arrays = "its pinned host array" if abs(group.count) == 1 else "pinned host arrays"
    return f"{what(group, sign)} with {arrays}"


def function(frame: Frame) -> str:
    return f" in {frame.function}" if frame.function not in ("", "<module>") else ""


def position(frame: Frame) -> str:
    """Return such as ``solver.py:12 in step: x = x + 1``."""
    return f"{frame}{function(frame)}" + (f": {frame.source}" if frame.source else "")


def place(location: Location) -> str:
    """Return the `position` of its innermost frame. A file of OpenCL C is named with its folder."""
    if not location.site:
        return "an unknown place"
    frame = location.site[0]
    if location.is_in_kernel and not (frame.cell or frame.file.endswith(".py")):
        return f"{format_path(frame.file)}:{frame.line}: {frame.source}"
    return position(frame)


def site_lines(site: Site) -> list[str]:
    return list(map(position, site))


def library_lines(site: Site) -> list[str]:
    """Return the frames from the user's line into a library, outermost first."""
    frames = site[0].library[::-1] if site else ()
    return [_folder_in_library(frame.file) + position(frame) for frame in frames]


def in_library(frame: Frame) -> str:
    return printable(_folder_in_library(frame.file)) + str(frame)


def _folder_in_library(file: str) -> str:
    folder = os.path.dirname(file.rpartition("-packages" + os.sep)[2])
    return folder and folder + os.sep


def inside(frame: Frame) -> str:
    """Name the line of a library that the user's line has led to, if there is one."""
    return "".join(f" (inside {inner})" for inner in frame.library[:1])


def amount(group: Group, name: Callable[[Group], str] = what) -> str:
    return name(group) + (f", {format_size(group.bytes)}" if group.bytes else "")


def companion(group: Group, beside: Group) -> str:
    """Describe a lesser group of a leak, by the first line that tells it from the largest."""
    frames = [frame for frame in group.site if frame not in beside.site] or group.site
    return amount(group, owners) + "".join(
        f", made at {position(at)}{inside(at)}" for at in frames[:1]
    )


def processes(names: Sequence[str]) -> str:
    listed = ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
    return f"{len(names)} processes: {listed}" if len(names) > 1 else listed


def subject(finding: Finding) -> str:
    """Return what its headline starts with: the objects of a leak, or else its rule."""
    return amount(finding.retained.groups[0]) if finding.is_leak else finding.rule


def headline(finding: Finding) -> str:
    return f"{subject(finding)}: {finding.message}"


def times(finding: Finding) -> str:
    return f" [{finding.count:,} times]" if finding.count > 1 else ""


def shown_locations(finding: Finding) -> list[Location]:
    """Return them without the callers that an earlier one has shown.

    A leak whose site is unknown has none to show. A hazard's always names its command.
    """
    found: list[Location] = []
    for each in finding.locations:
        shown = [earlier.site[at:] for earlier in found for at in range(1, len(earlier.site))]
        # Sites are cut at one depth, so of two that end alike either may be the longer.
        ends = (
            at for at in range(1, len(each.site)) if any(_agree(each.site[at:], s) for s in shown)
        )
        if each.site or not finding.is_leak:
            found.append(evolve(each, site=each.site[: next(ends, None)]))
    return found


def _agree(first: Site, second: Site) -> bool:
    return all(a == b for a, b in zip(first, second, strict=False))


def location_lines(location: Location) -> Iterator[str]:
    lead = f"{location.role}, on {location.queue}," if location.queue else location.role
    yield f"{lead} at {place(location)}"
    yield from (f"  inside {text}" for text in library_lines(location.site))
    yield from (f"  called from {text}" for text in site_lines(location.site[1:]))


def lines(finding: Finding, offers_pattern: bool = True) -> Iterator[tuple[LineKind, str]]:
    yield "headline", headline(finding) + times(finding)
    if finding.processes:
        yield "detail", f"in {processes(finding.processes)}"
    for location in shown_locations(finding):
        yield from (("detail", text) for text in location_lines(location))
    groups = finding.retained.groups
    for group in groups[1 : MOST_GROUPS + 1]:
        yield "detail", f"with {companion(group, groups[0])}"
    if more := groups[MOST_GROUPS + 1 :]:
        yield "detail", f"with the objects of {counted(len(more), 'more site')}"
    for number, holder in enumerate(finding.retained.holders):
        yield "holder", f"{'and' if number else 'held'} by {holder}"
    if finding.remedy:
        yield "remedy", finding.remedy
    if offers_pattern and can_be_suppressed(finding):
        yield "hint", f'If this is intended, allow "{pattern_for(finding)}"'


def in_full(finding: Finding, offers_pattern: bool = True) -> str:
    return "\n   ".join(printable(text) for _, text in lines(finding, offers_pattern))
