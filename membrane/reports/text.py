"""Tables and reports for the terminal."""

from __future__ import annotations

import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..diagnostics.allowances import pattern_for
from ..diagnostics.values import (
    Checked,
    Entry,
    Findings,
    Group,
    Hazard,
    Site,
    Stats,
    Suspect,
    counted,
)
from ..registry.debug import HOW_TO_DEBUG
from ..registry.formatting import format_size, printable
from . import hazards, wording

Part = Text | Table | Padding

MOST = 10
_MOST_HAZARDS = 50
_STYLES = {"bad": "bold red", "unsure": "bold yellow", "good": "bold green"}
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
            wording.what(group, sign),
            wording.site_lines(group.site[: 1 if brief else None]),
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
        rows = [(name, wording.site_lines(entry.site[:2])) for name, entry in pairs]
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


def _site(lead: str, site: Site) -> Iterator[Part]:
    for text in wording.site_lines(site[:1]):
        yield line(f"   {lead} {text}")
    for text in wording.library_lines(site):
        yield line(f"     inside {text}")
    for text in wording.site_lines(site[1:]):
        yield line(f"     called from {text}")


def suspect(found: Suspect, number: str = "", can_be_excused: bool = True) -> Iterator[Part]:
    yield line(number + wording.headline(found), "bold")
    if found.processes:
        yield line(f"   in {wording.processes(found.processes)}")
    yield from _site("made at", found.group.site)
    yield from _site("address taken at", found.exposed_at)
    for group in found.other_groups[:MOST]:
        yield line(f"   with {wording.companion(group, found.group)}")
    if more := found.other_groups[MOST:]:
        yield line(f"   with the objects of {counted(len(more), 'more site')}")
    yield line(f"   held by {found.holder}", "cyan")
    for holder in found.other_holders:
        yield line(f"   and by {holder}", "cyan")
    if found.remedy:
        yield line(f"   {found.remedy}", "green")
    if can_be_excused:
        yield line(f'   If this is intended, allow "{pattern_for(found)}"', "dim")


def leaked(found: Sequence[Suspect]) -> str:
    """Return the message of a test or a block that has leaked."""
    count, size = wording.extent(found)
    return plain([line(f"{count} leaked, {size}:"), *suspects(found)])


def suspects(found: Sequence[Suspect], can_be_excused: bool = True) -> Iterator[Part]:
    for number, each in enumerate(found[:MOST], 1):
        yield line()
        yield from suspect(each, f"{number}. ", can_be_excused)
    rest = found[MOST:]
    if rest:
        size = format_size(sum(each.bytes for each in rest))
        yield line()
        yield line(f"... and {len(rest)} more, {size}.")


def faults(found: Iterable[str]) -> Iterator[Part]:
    for text, times in Counter(found).items():
        yield line(f"  {text}" + (f" [{times} times]" if times > 1 else ""))


def hazard(found: Hazard) -> Iterator[Part]:
    yield line(hazards.headline(found), "bold")
    yield from (line(f"   {text}") for text in hazards.places(found))
    yield line(f"   {found.remedy}", "green")
    yield line(f"   {hazards.excuse(found)}", "dim")


def checked(found: Checked) -> Iterator[Part]:
    yield line(f"membrane: {hazards.verdict(found)}", _STYLES[hazards.tone(found)])
    for title, some in ("", found.errors), (hazards.NOTES, found.notes):
        if title and some:
            yield from (line(), line(f"{title}:", "bold"))
        for each in some[:_MOST_HAZARDS]:
            yield from (line(), *hazard(each))
        if rest := some[_MOST_HAZARDS:]:
            yield from (line(), line(f"... and {len(rest)} more."))
    if found.hazards:
        yield line()


def run(findings: Findings, alive: Sequence[Group], stats: Stats) -> Iterator[Part]:
    if findings.checked is not None:
        yield from checked(findings.checked)
    yield line(f"membrane: {wording.verdict(findings)}", _STYLES[wording.tone(findings)])
    yield from suspects(findings.leaks)
    for title, found in wording.lesser_suspects(findings):
        yield line()
        yield line(f"{title}:", "bold")
        yield from suspects(found, found is findings.undecided)
    if findings.faults:
        yield line()
        yield line("Faults, whether or not the program caught them:", "bold")
        yield from faults(map(str, findings.faults))
    if findings.leaks or findings.undecided or findings.collected or findings.faults:
        yield line()
    yield from map(line, wording.notes(findings))
    if findings.children:
        yield line(wording.children(findings))
    if not any(kind.peak_count for kind in stats.kinds.values()):
        return
    holding = [group for group in alive if group.bytes or group.labels]
    if findings.peak_bytes:
        yield line(f"At the peak: {format_size(findings.peak_bytes)}.")
        if [(g.site, g.bytes) for g in findings.at_peak] != [(g.site, g.bytes) for g in holding]:
            yield from groups(findings.at_peak, 4, brief=True)
    count = counted(sum(group.count for group in alive), "live object")
    yield line(f"{wording.end(findings)}: {count}; {wording.totals(stats)}.")
    yield from groups(holding, 4, brief=True)


def saved(findings: Findings | None, alive: Sequence[Group], stats: Stats) -> Iterator[Part]:
    """Return the report of a run, or else the table of a plain snapshot."""
    return snapshot(alive, stats) if findings is None else run(findings, alive, stats)
