"""Memory that the program has let go of, and that work behind an unset user event still keeps."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from ..findings.finding import Finding, Group, SiteReader, error_if, largest_first, leak_finding
from ..registry import accounting, gates
from ..registry.listeners import Listener
from ..registry.records import Kind, Record
from ..registry.sites import RawSite
from ..registry.timelines import Stamp, is_over
from . import remedies

_HOLDER = "queued work that waits for a user event"
_REMEDY = "Set that event with set_status(), or enqueue the work only when it can run."


class Dropped(NamedTuple):
    serial: int
    kind: Kind
    site: RawSite | None
    size: int
    stamp: Stamp  # of its last use


class GatedMemory(Listener):
    def __init__(self) -> None:
        self._dropped: deque[Dropped] = deque()

    def died(self, record: Record) -> None:
        allocation = record.allocation
        if allocation is None or allocation.views or not allocation.counters.pending:
            return
        while self._dropped and is_over(self._dropped[0].stamp):
            self._dropped.popleft()
        for stamp in [stamp for stamp in allocation.unfinished() if stamp[0].is_gated()][:1]:
            entry = Dropped(record.serial, record.kind, record.site, allocation.size, stamp)
            self._dropped.append(entry)

    def waiting(self) -> list[Dropped]:
        """Return what is waiting now, oldest first."""
        if (since := gates.oldest_closed()) is None:
            return []
        later = (each for each in self._dropped.copy() if each.stamp[1] > since)
        found = [each for each in later if each.stamp[0].is_gated() and not is_over(each.stamp)]
        return sorted(found, key=lambda each: each.serial)


def left_by(memory: GatedMemory, ticks: range) -> tuple[Finding, ...]:
    """Return the finding for what a test or a block has made and left waiting, if anything."""
    accounting.catch_up(accounting.BRIEFLY)
    gates.check_all()
    waiting = [each for each in memory.waiting() if each.serial in ticks]
    return (finding_of(waiting),) if waiting else ()


def finding_of(waiting: list[Dropped], is_proved: bool = True) -> Finding:
    sizes: dict[tuple[Kind, RawSite | None], list[int]] = {}
    for each in waiting:
        sizes.setdefault((each.kind, each.site), []).append(each.size)
    sites = SiteReader()
    groups = largest_first(
        Group(kind.name, sites[site], len(some), sum(some)) for (kind, site), some in sizes.items()
    )
    return leak_finding(groups, remedies.NOT_FREED, [_HOLDER], _REMEDY, (), error_if(is_proved))
