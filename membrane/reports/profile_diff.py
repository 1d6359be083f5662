"""What has changed between two profiles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from operator import attrgetter

from ..profiler.rows import ProfileRow, grouped
from ..profiler.section import ProfileSection
from ..registry.formatting import format_time
from .profile_tables import host_title, percent, places
from .terminal import MOST, Part, line, table

Rows = dict[Hashable, ProfileRow]
Seconds = Callable[[ProfileRow], float]


def _change(before: float, after: float) -> str:
    return ("+" if after > before else "") + format_time(after - before)


def _text_of_site(row: ProfileRow) -> Hashable:
    """An edit moves lines, so they are matched by their text."""
    return tuple((frame.function, frame.source or frame.line) for frame in row.site)


def _match_edited_lines(before: Rows, after: Rows, name: Callable[[ProfileRow], str]) -> None:
    """Take a line that has gone for a new one, if each is the only one with its name."""
    gone, new = defaultdict[str, list[Hashable]](list), defaultdict[str, list[Hashable]](list)
    for unmatched, rows, others in (gone, before, after), (new, after, before):
        for key in rows.keys() - others.keys():
            unmatched[name(rows[key])].append(key)
    for title, keys in gone.items():
        if len(keys) == len(new[title]) == 1:
            before[new[title][0]] = before.pop(keys[0])


def _table(
    title: str,
    profiles: tuple[ProfileSection, ProfileSection],
    name: Callable[[ProfileRow], str],
    is_by_line: bool,
    seconds: Seconds,
) -> Iterator[Part]:
    def key(row: ProfileRow) -> Hashable:
        return name(row), _text_of_site(row) if is_by_line else None

    before, after = (grouped(filter(seconds, each.rows), key) for each in profiles)
    _match_edited_lines(before, after, name)
    names = places(row.site for row in (after | before).values())
    names |= places(row.site for row in (before | after).values())
    found = []
    for each, row in (before | after).items():
        pair = before.get(each), after.get(each)
        counts = [f"{side.count if side else 0:,}" for side in pair]
        old, new = (seconds(side) if side else 0.0 for side in pair)
        where = names[row.site] + ("" if pair[1] else " (before)") if is_by_line else ""
        times = format_time(old), format_time(new), _change(old, new)
        found.append((abs(new - old), (name(row), where, " to ".join(counts), *times)))
    rows = [cells for _, cells in sorted(found, key=lambda each: -each[0])]
    if rows:
        header = title, "", "Calls", "Before", "After", "Change"
        more = [(f"and {len(rows) - MOST:,} more",)] if rows[MOST:] else []
        yield from (line(), table(header, [*rows[:MOST], *more], right=range(2, 6)))


def _busy(section: ProfileSection) -> str:
    least = "" if section.is_complete else "at least "
    share = percent(section.busy_seconds / (section.seconds or 1))
    return f"{least}{format_time(section.busy_seconds)} ({share})"


def difference(before: ProfileSection, after: ProfileSection) -> Iterator[Part]:
    old, new = before.seconds, after.seconds
    share = f", {(new - old) / old:+.0%}" if old else ""
    times = f"{format_time(old)} before, and {format_time(new)} after"
    yield line(f"The run took {times} ({_change(old, new)}{share}).", "bold")
    yield line(f"The device was busy for {_busy(before)} before, and for {_busy(after)} after.")
    costs = [{each.rule: each.seconds for each in side.findings} for side in (before, after)]
    for rule in costs[0] | costs[1]:
        was, now = (format_time(side[rule]) if rule in side else "no advice" for side in costs)
        yield line(f"{rule}: {was} before, and {now} after.")
    profiles, on_device = (before, after), attrgetter("device_seconds")
    yield from _table("Device time by kernel", profiles, lambda row: row.title, False, on_device)
    yield from _table("Device time", profiles, lambda row: row.title, True, on_device)
    yield from _table("Host time", profiles, host_title, True, lambda row: row.host_seconds)
