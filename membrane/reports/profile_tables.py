"""The tables of a profile, for the terminal and the page alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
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
    distinct = {*sites}
    sharing = Counter(site[:depth] for site in distinct for depth in range(1, len(site) + 1))
    found = {}
    for site in distinct:
        depths = range(1, len(site))
        callers = [site[at] for at in depths if sharing[site[: at + 1]] < sharing[site[:at]]]
        found[site] = " from ".join(map(str, [*site[:1], *callers]))
    return found


def host_title(row: ProfileRow) -> str:
    if row.kind in OF_HOST:
        return row.title
    return f"waiting: {row.title}" if row.blocks else f"enqueuing {row.title}"


class _Tabulator:
    """Makes the tables of the device's time, or of the host's."""

    def __init__(self, section: ProfileSection, is_of_host: bool) -> None:
        self._rows, self._is_of_host = section.rows, is_of_host
        self._places = places(row.site for row in section.rows)
        self._whole = sum(row.device_seconds for row in section.rows)
        if is_of_host:
            self._whole = max(section.seconds, section.process_seconds)

    def _seconds(self, indices: Iterable[int]) -> float:
        rows = (self._rows[index] for index in indices)
        return sum(row.host_seconds if self._is_of_host else row.device_seconds for row in rows)

    def _share(self, indices: Iterable[int]) -> float:
        return self._seconds(indices) / self._whole if self._whole else 0.0

    def _title(self, row: ProfileRow) -> str:
        return host_title(row) if self._is_of_host else row.title

    def _line(self, indices: Sequence[int], title: str = "") -> Line:
        """With a `title`, it adds up rows of several kinds."""
        rows = [self._rows[index] for index in indices]
        total, sites = sum_of(rows), {row.site for row in rows}
        seconds, share = self._seconds(indices), self._share(indices)
        place = self._places[total.site] if len(sites) == 1 else f"{len(sites):,} lines"
        timed = total.count if self._is_of_host else total.timed
        times, size, rate = ("", "", ""), "", ""
        if timed:
            times = format_time(seconds), percent(share), format_time(seconds / timed)
        if total.bytes and not title and (total.kind in OF_HOST) == self._is_of_host:
            size = format_size(total.bytes)
            if seconds and total.kind != "map":  # a map may copy nothing
                rate = f"{format_size(int(total.bytes * timed / total.count / seconds))}/s"
        cells = title or self._title(total), place, f"{total.count:,}", *times, size, rate
        return Line(cells, tuple(indices), share)

    def table(self, title: str, is_by_line: bool, most: int) -> ProfileTable:
        alike: dict[tuple[str, Site], list[int]] = {}
        for index, row in enumerate(self._rows):
            if self._is_of_host or row.kind not in OF_HOST:
                alike.setdefault((self._title(row), row.site if is_by_line else ()), []).append(
                    index
                )
        ranked = sorted(alike.values(), key=self._seconds, reverse=True)
        least = _LEAST_HOST_SHARE if self._is_of_host else 0
        lines = [self._line(each) for each in ranked[:most] if self._share(each) >= least]
        if rest := ranked[len(lines) :]:
            lines.append(self._line([*chain(*rest)], f"and {len(rest):,} more"))
        header: tuple[str, ...] = title, "", "Calls", "Total", "Share", "Each"
        if any(line.cells[len(header)] for line in lines):
            header += "Bytes", "Rate"
        return ProfileTable(header, [e._replace(cells=e.cells[: len(header)]) for e in lines])


def tables(section: ProfileSection, most: int) -> list[ProfileTable]:
    device, host = _Tabulator(section, False), _Tabulator(section, True)
    found = [device.table("Device time", True, most), host.table("Host time", True, most)]
    kernels = [row.name for row in section.rows if row.kind == "launch"]
    if len(set(kernels)) < len(kernels):  # one is launched from several lines
        found.insert(0, device.table("Device time by kernel", False, most))
    return [each for each in found if each.lines]
