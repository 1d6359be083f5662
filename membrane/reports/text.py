"""Tables and reports for the terminal."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..findings import phrases
from ..findings.coverage import Coverage
from ..findings.finding import Finding, Group
from ..findings.summary import RunSummary
from ..leakcheck.census import Entry, Stats, groups_of
from ..registry.formatting import counted, format_size, printable
from ..registry.sites import HOW_TO_DEBUG
from . import wording
from .formats import Report

Part = Text | Table | Padding
Titled = tuple[str, Sequence[Finding]]

MOST = 10
_MOST_HAZARDS = 50
_MOST_LINES = 4  # of a report with no finding
_STYLES = {"bad": "bold red", "unsure": "bold yellow", "good": "bold green"}
_LINE_STYLES = {
    "headline": "bold",
    "detail": "",
    "holder": "cyan",
    "remedy": "green",
    "hint": "dim",
}
_UNWRAPPED = 10_000  # columns: in a file or a pipe a line stays whole


def plain(parts: Iterable[Part]) -> str:
    out = io.StringIO()
    console = Console(file=out, width=_UNWRAPPED, color_system=None, force_jupyter=False)
    for part in parts:
        console.print(part)
    return "\n".join(line.rstrip() for line in out.getvalue().splitlines())


def show(parts: Iterable[Part], stream: TextIO) -> None:
    if not stream.isatty():
        text = plain(parts) + "\n"
        encoding = stream.encoding or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
        return
    console = Console(file=stream, color_system=None if os.environ.get("NO_COLOR") else "auto")
    for part in parts:
        console.print(part, soft_wrap=isinstance(part, Text))


def line(text: str = "", style: str = "") -> Text:
    # Text, since rich would read markup in a str.
    return Text(printable(text), style=style)


def _table(header: Sequence[str], rows: Iterable[Sequence[str | list[str]]], right: int) -> Table:
    table = Table(box=None, pad_edge=False, show_header=any(header), header_style="bold")
    for at, title in enumerate(header):
        table.add_column(title, justify="right" if at == right else "left", overflow="fold")
    for row in rows:
        cells = ([cell] if isinstance(cell, str) else cell for cell in row)
        table.add_row(*(Text("\n").join(map(line, cell)) for cell in cells))
    return table


def groups(
    found: Sequence[Group], most: int, sign: str = "", brief: bool = False
) -> Iterator[Part]:
    rows: list[Sequence[str | list[str]]] = [
        (
            wording.size(group.bytes, sign) if group.bytes else "",
            phrases.owners(group, sign),
            phrases.site_lines(group.site[: 1 if brief else None]),
        )
        for group in found[:most]
    ]
    rest = found[most:]
    if rest:
        size = wording.size(sum(group.bytes for group in rest), sign)
        rows.append((size, f"and {counted(len(rest), 'more site')}", ""))
    if brief and rows:
        yield Padding.indent(_table(("", "", ""), rows, right=0), 2)
    elif rows:
        yield _table(("Bytes", "Objects", "Created at"), rows, right=0)


def _hint(sites: Iterable[object]) -> Iterator[Part]:
    if not all(sites):
        yield line(f"To see where each was created, {HOW_TO_DEBUG}.", "dim")


def objects(names: Sequence[str], entries: Sequence[Entry], stats: Stats) -> Iterator[Part]:
    yield line(f"{counted(len(names), 'live object')}; {wording.totals(stats)}.", "bold")
    if names:
        pairs = zip(names, entries, strict=True)
        rows = [(name, phrases.site_lines(entry.site[:2])) for name, entry in pairs]
        yield _table(("Object", "Created at"), rows, right=-1)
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


def finding(found: Finding, number: str = "", offers_pattern: bool = True) -> Iterator[Part]:
    for kind, text in phrases.lines(found, offers_pattern):
        yield line((number if kind == "headline" else "   ") + text, _LINE_STYLES[kind])


def numbered(found: Sequence[Finding], offers_pattern: bool = True) -> Iterator[Part]:
    for number, each in enumerate(found[:MOST], 1):
        yield from (line(), *finding(each, f"{number}. ", offers_pattern))
    if rest := found[MOST:]:
        size = format_size(sum(each.retained.bytes for each in rest))
        yield from (line(), line(f"... and {len(rest)} more, {size}."))


def leaked(found: Sequence[Finding]) -> str:
    """Return the message of a test or a block that has leaked."""
    count, size = wording.extent(found)
    return plain([line(f"{count} leaked, {size}:"), *numbered(found)])


def faults(found: Iterable[str]) -> Iterator[Part]:
    for text, times in Counter(found).items():
        yield line(f"  {text}" + (f" [{times} times]" if times > 1 else ""))


def _hazard_findings(summary: RunSummary) -> Iterator[Part]:
    for title, some in ("", summary.hazard_errors), (wording.HAZARD_NOTES, summary.hazard_notes):
        if title and some:
            yield from (line(), line(f"{title}:", "bold"))
        for each in some[:_MOST_HAZARDS]:
            yield from (line(), *finding(each))
        if rest := some[_MOST_HAZARDS:]:
            yield from (line(), line(f"... and {len(rest)} more."))


def hazards(summary: RunSummary) -> Iterator[Part]:
    """Return the report on hazards alone."""
    tone = wording.hazard_tone(summary)
    yield line(f"membrane: {wording.hazard_verdict(summary)}", _STYLES[tone])
    yield from map(line, wording.gaps(summary.coverage or Coverage()))
    yield from _hazard_findings(summary)


def _leak_findings(summary: RunSummary, lesser: Iterable[Titled]) -> Iterator[Part]:
    yield from numbered(summary.leaks)
    for title, found in lesser:
        yield from (line(), line(f"{title}:", "bold"), *numbered(found))
    if summary.faults:
        yield from (line(), line("Faults, whether or not the program caught them:", "bold"))
        yield from faults(map(str, summary.faults))


def _alive(summary: RunSummary, alive: Sequence[Group], stats: Stats) -> str:
    count = counted(sum(group.count for group in alive), "live object")
    return f"{wording.end(summary)}: {count}; {wording.totals(stats)}."


def _tables(summary: RunSummary, alive: Sequence[Group], stats: Stats) -> Iterator[Part]:
    if wording.is_cut_off(summary) or not any(kind.peak_count for kind in stats.kinds.values()):
        return
    holding = [group for group in summary.at_end or alive if group.bytes or group.labels]
    if summary.peak_bytes:
        yield line(f"At the peak: {format_size(summary.peak_bytes)}.")
        if [(g.site, g.bytes) for g in summary.at_peak] != [(g.site, g.bytes) for g in holding]:
            yield from groups(summary.at_peak, 4, brief=True)
    yield line(_alive(summary, alive, stats))
    yield from groups(holding, 4, brief=True)


def _run(
    summary: RunSummary, alive: Sequence[Group], stats: Stats, is_verbose: bool
) -> Iterator[Part]:
    verdicts = wording.verdicts(summary)
    yield line(f"membrane: {wording.verdict(summary)}", _STYLES[verdicts[0].tone])
    gaps = wording.gaps(summary.coverage or Coverage())
    yield from map(line, gaps)
    is_full = is_verbose or wording.has_memory_to_explain(summary)
    lesser = wording.lesser_findings(summary)
    found: list[Part] = []
    for each in verdicts:
        if each.is_of_hazards:
            found += _hazard_findings(summary)
        else:
            found += _leak_findings(summary, lesser if is_full else ())
    remarks = wording.remarks(summary) + ([wording.children(summary)] if summary.children else [])
    if is_full:
        rest = [*map(line, remarks), *_tables(summary, alive, stats)]
    else:
        running = [] if summary.has_ended else [_alive(summary, alive, stats)]
        remarks = [*running, *starmap(wording.in_brief, lesser), *remarks]
        rest = [*map(line, _at_most(remarks, _MOST_LINES - 1 - len(gaps)))]
    yield from (*found, *([line()] if found and rest else []), *rest)


def _at_most(remarks: Sequence[str], room: int) -> Sequence[str]:
    if len(remarks) <= room:
        return remarks
    more = counted(len(remarks) - room, "more remark")
    return [*remarks[: room - 1], f"{remarks[room - 1]} (--verbose shows {more}.)"]


def of_report(report: Report, is_verbose: bool = False) -> Iterator[Part]:
    """Return the report of a run, or else the table of a plain snapshot."""
    alive, stats = groups_of(report.objects), report.stats
    if report.summary is None:
        return snapshot(alive, stats)
    return _run(report.summary, alive, stats, is_verbose)
