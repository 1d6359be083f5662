"""The tables of a profile, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ..findings.finding import Site
from ..profiler.rows import OF_HOST, ProfileRow, sum_of
from ..profiler.section import ProfileSection
from ..registry.formatting import format_size, format_time

_LEAST_HOST_SHARE = 0.005  # of the run


class Line(NamedTuple):
    cells: tuple[str, ...]
    rows: tuple[int, ...]  # the indices of the profile's rows that it adds up
    share: float


class ProfileTable(NamedTuple):
    header: tuple[str, ...]  # the first two columns are text, and the others numbers
    lines: list[Line]


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def places(sites: Iterable[Site]) -> dict[Site, str]:
    """Name each by its line, and by the first caller that tells it from the others."""
    by_line: dict[Site, list[Site]] = {}
    for site in dict.fromkeys(sites):
        by_line.setdefault(site[:1], []).append(site)
    found = {}
    for alike in by_line.values():
        for site in alike:
            frames, others = [*site[:1]], alike
            for depth in range(1, len(site)):
                fewer = [
                    each for each in others if each[depth : depth + 1] == site[depth : depth + 1]
                ]
                frames += site[depth : depth + 1] if len(fewer) < len(others) else ()
                others = fewer
            found[site] = " from ".join(map(str, frames))
    return found


def host_title(row: ProfileRow) -> str:
    if row.kind in OF_HOST:
        return row.title
    return f"waiting: {row.title}" if row.blocks else f"enqueuing {row.title}"


def _transfer_cells(row: ProfileRow, seconds: float) -> tuple[str, str]:
    if not row.bytes:
        return "", ""
    has_rate = seconds and row.kind != "map"  # a map may copy nothing
    return format_size(row.bytes), f"{format_size(int(row.bytes / seconds))}/s" if has_rate else ""


def _table(
    section: ProfileSection,
    title: str,
    key: Callable[[ProfileRow], Hashable],
    is_of_host: bool,
    most: int,
) -> ProfileTable:
    """The rows with one key make a line."""
    alike: dict[Hashable, list[int]] = {}
    for index, row in enumerate(section.rows):
        if is_of_host or row.kind not in OF_HOST:
            alike.setdefault(key(row), []).append(index)

    def seconds(indices: Sequence[int]) -> float:
        rows = (section.rows[index] for index in indices)
        return sum(row.host_seconds if is_of_host else row.device_seconds for row in rows)

    def line(indices: Sequence[int], name: str = "") -> Line:
        rows, time = [section.rows[index] for index in indices], seconds(indices)
        total, sites = sum_of(rows), {row.site for row in rows}
        count, share = total.count if is_of_host else total.timed, time / (whole or 1)
        where = names[total.site] if len(sites) == 1 else f"{len(sites):,} lines"
        times = format_time(time), percent(share), format_time(time / max(count, 1))
        cells = (
            name or (host_title(total) if is_of_host else total.title),
            where,
            f"{total.count:,}",
        )
        has_bytes = not name and (not is_of_host or total.kind in OF_HOST)
        moved = _transfer_cells(total, time * total.count / count if count else 0)
        figures = *(times if count else ("", "", "")), *(moved if has_bytes else ("", ""))
        return Line((*cells, *figures), tuple(indices), share)

    names, ranked = (
        places(row.site for row in section.rows),
        sorted(alike.values(), key=seconds)[::-1],
    )
    whole = (
        max(section.seconds, section.process_seconds) if is_of_host else sum(map(seconds, ranked))
    )
    shown = [
        each for each in ranked if not is_of_host or seconds(each) >= _LEAST_HOST_SHARE * whole
    ]
    lines = [*map(line, shown[:most])]
    if rest := ranked[len(lines) :]:
        lines.append(line([index for each in rest for index in each], f"and {len(rest):,} more"))
    header: tuple[str, ...] = title, "", "Calls", "Total", "Share", "Each"
    header += ("Bytes", "Rate") if any(each.cells[6] for each in lines) else ()
    return ProfileTable(header, [each._replace(cells=each.cells[: len(header)]) for each in lines])


def tables(section: ProfileSection, most: int) -> list[ProfileTable]:
    by_line = _table(section, "Device time", lambda row: (row.title, row.site), False, most)
    by_kernel = _table(section, "Device time by kernel", lambda row: row.title, False, most)
    of_host = _table(section, "Host time", lambda row: (host_title(row), row.site), True, most)
    launches = [row for row in section.rows if row.kind == "launch"]
    is_spread = len({row.name for row in launches}) < len(launches)
    found = [by_kernel, by_line, of_host] if is_spread else [by_line, of_host]
    return [each for each in found if each.lines]
