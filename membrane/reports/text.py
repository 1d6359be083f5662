"""Whole reports for the terminal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..findings import phrases
from ..findings.finding import Finding, Group
from ..findings.summary import RunSummary
from ..leakcheck.census import Entry, Stats, groups_of
from ..registry.formatting import counted
from ..registry.sites import HOW_TO_DEBUG
from . import verdict, wording
from .formats import Report
from .terminal import MOST, Part, groups, line, numbered, plain, table

_MOST_LINES = 4  # of a report with no finding
_STYLES = {"bad": "bold red", "unsure": "bold yellow", "good": "bold green"}


def _hint(sites: Iterable[object]) -> Iterator[Part]:
    if not all(sites):
        yield line(f"To see where each was created, {HOW_TO_DEBUG}.", "dim")


def objects(names: Sequence[str], entries: Sequence[Entry], stats: Stats) -> Iterator[Part]:
    yield line(f"{counted(len(names), 'live object')}; {wording.totals(stats)}.", "bold")
    if names:
        pairs = zip(names, entries, strict=True)
        rows = [(name, phrases.site_lines(entry.site[:2])) for name, entry in pairs]
        yield table(("Object", "Created at"), rows)
    yield from _hint(entry.site for entry in entries)


def snapshot(found: Sequence[Group], stats: Stats) -> Iterator[Part]:
    yield line(wording.live(found), "bold")
    yield from groups(found, 50)
    yield line(f"Whole process: {wording.totals(stats)}.")
    yield from _hint(group.site for group in found)


def difference(found: Sequence[Group], before: Stats, after: Stats) -> Iterator[Part]:
    count, size = sum(g.count for g in found), wording.size(sum(g.bytes for g in found), "+")
    yield line(f"{counted(count, 'object', '+')}, {size}." if found else "No site changed.", "bold")
    yield from groups(found, 50, sign="+")
    pairs = zip(before._totals(), after._totals(), strict=True)
    moved = [
        f"{wording.size(new[1] - old[1], '+')} {new[0]}" for old, new in pairs if old[1] != new[1]
    ]
    if moved:
        yield line(f"Whole process: {', '.join(moved)}.")


def leaked(found: Sequence[Finding]) -> str:
    """Return the message of a test or a block that has leaked."""
    count, size = wording.extent(found)
    return plain([line(f"{count} leaked, {size}:"), *numbered(found)])


def _stalls(summary: RunSummary) -> Iterator[Part]:
    for stall in summary.stalls[:MOST]:
        yield from (line(), line(stall.headline, "bold"))
        yield from (line(f"   {text}") for text in stall.details())


def _faults(summary: RunSummary) -> Iterator[Part]:
    if summary.faults:
        yield from (line(), line("Faults, whether or not the program caught them:", "bold"))
    for text, times in Counter(map(str, summary.faults)).items():
        yield line(f"  {text}" + (f" [{times} times]" if times > 1 else ""))


def of_summary(
    summary: RunSummary, is_verbose: bool = False, report: Report | None = None
) -> Iterator[Part]:
    """Without its `report`, it says nothing of the objects that are alive."""
    yield line(f"membrane: {verdict.sentence(summary)}", _STYLES[verdict.tone(summary)])
    views = verdict.views(summary)
    scope = [text for view in views for text in view.scope()]
    yield from map(line, scope)
    is_full = is_verbose or any(view.wants_details() for view in views)
    of_views = (part for view in views for part in view.findings(is_full))
    found = [*_stalls(summary), *of_views, *_faults(summary)]
    remarks, details = verdict.remarks(summary, is_full), []
    if not is_full:
        running = [wording.alive(report)] if report and not summary.has_ended else []
        remarks = _at_most([*running, *remarks], _MOST_LINES - 1 - len(scope))
    elif report is not None:
        details = [part for view in views for part in view.details(report)]
    rest = [*map(line, remarks), *details]
    yield from (*found, *([line()] if found and rest else []), *rest)


def _at_most(remarks: list[str], room: int) -> list[str]:
    if len(remarks) <= room:
        return remarks
    more = counted(len(remarks) - room, "more remark")
    return [*remarks[: room - 1], f"{remarks[room - 1]} (--verbose shows {more}.)"]


def of_report(report: Report, is_verbose: bool = False) -> Iterator[Part]:
    """Return the report of a run, or else the table of a plain snapshot."""
    if report.summary is None:
        return snapshot(groups_of(report.objects), report.stats)
    return of_summary(report.summary, is_verbose, report)
