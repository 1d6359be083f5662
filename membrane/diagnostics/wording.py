"""Phrases that the terminal and the page share."""

from __future__ import annotations

from ..registry.formatting import format_size
from .values import Findings, Group, Site, Stats, Suspect, counted


def size(value: int, sign: str = "") -> str:
    return (sign if value > 0 else "") + format_size(value)


def what(group: Group, sign: str = "") -> str:
    """Return such as ``3 buffers 'weights'``. A total with no site has only its name."""
    if not group.count and " " in group.kind:
        return group.kind
    return " ".join([counted(group.count, group.kind, sign), *map(repr, group.labels)])


def site_lines(site: Site) -> list[str]:
    return [f"{frame}: {frame.source}" if frame.source else str(frame) for frame in site]


def headline(suspect: Suspect) -> str:
    group = suspect.group
    amount = f", {format_size(group.bytes)}" if group.bytes else ""
    return f"{what(group)}{amount}: {suspect.problem}"


def verdict(findings: Findings) -> str:
    leaks = findings.leaks
    total = sum(suspect.group.bytes for suspect in leaks)
    text = f"{counted(len(leaks), 'leak')} found" if leaks else "no leaks found"
    if total:
        text += f", {format_size(total)}"
    if findings.faults:
        text += f"; {counted(len(findings.faults), 'fault')} raised"
    return text + "."


def totals(stats: Stats) -> str:
    parts = [f"{format_size(now)} {name}" for name, now, _ in stats._totals() if now]
    return ", ".join(parts) or "no memory held"
